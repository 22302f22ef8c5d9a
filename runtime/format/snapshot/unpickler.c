#include "format/snapshot/unpickler.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/inlining.h"
#include "core/numbers.h"
#include "format/lines.h"
#include "format/snapshot/opcodes.h"

#define NO_MEMO_INDEX SIZE_MAX

static void destroy(ml_unpickler *self) {
  free(self->stack.items);
  free(self->memo.items);
  free(self->contents.items);
  free(self->marks.items);
  free(self->open.items);
  free(self->text.items);
  ml_known_lists_destroy(&self->known_lists);
}

/* The memory that it and its pickle take, or will once what is on the stack has been stored. */
static uint64_t bytes_taken(const ml_unpickler *self) {
  /* A value is copied from the stack to `contents`, and from there to the heap. */
  size_t words = 3 * self->stack.count + 2 * self->contents.count + self->pickle->heap.count +
                 self->memo.count + self->marks.count;
  return words * sizeof(ml_pickle_value) + self->open.count * sizeof(ml_open_container) +
         self->pickle->condensed_bytes;
}

static bool is_open(ml_pickle_value value) { return ml_pickle_type_of(value) == ML_PICKLE_OPEN; }

static ml_open_container *container_of(const ml_unpickler *self, ml_pickle_value value) {
  return &self->open.items[ml_pickle_payload(value)];
}

static size_t count_above_mark(const ml_unpickler *self) {
  size_t floor = self->marks.count ? self->marks.items[self->marks.count - 1] : 0;
  return self->stack.count - floor;
}

static ml_status require_values(const ml_unpickler *self, size_t count) {
  if (count_above_mark(self) >= count) return ML_OK;
  return ml_fail(ML_BAD_INPUT, "the pickle is damaged: an opcode lacks its operands");
}

static ml_status finish(ml_unpickler *self, ml_pickle_type type, const ml_pickle_items *items,
                        ml_pickle_value *value) {
  if (type == ML_PICKLE_SEQUENCE) return ml_unpickler_finish_sequence(self, items, value);
  *value = ml_pickle_make(type, 0);
  if (type != ML_PICKLE_DICT) return ML_OK;
  ml_pickle_entries entries = self->pickle->entries;
  ml_pickle_enter_all(&entries, items);
  ml_status status = ml_unpickler_finish_dict(self, items->offset, value);
  ml_pickle_clear(entries);
  return status;
}

/* Replaces an open container with its final value. */
static ml_status seal(ml_unpickler *self, ml_pickle_value *value) {
  ml_open_container *container = container_of(self, *value);
  if (!container->sealed) {
    bool is_last = container == self->open.items + self->open.count - 1;
    size_t end = is_last ? self->contents.count : container[1].first_item;
    ml_pickle_items items = {self->contents.items + container->first_item,
                             end - container->first_item, container->offset};
    ML_TRY(finish(self, container->type, &items, &container->sealed));

    size_t index = container->memo_index;
    if (index != NO_MEMO_INDEX && self->memo.items[index] == *value)
      self->memo.items[index] = container->sealed;
  }
  *value = container->sealed;
  return ML_OK;
}

static ml_status push_float(ml_unpickler *self, uint64_t bits) {
  ml_pickle *pickle = self->pickle;
  ML_TRY(ml_array_append(&pickle->heap, bits));
  return ml_unpickler_push(self, ml_pickle_make(ML_PICKLE_FLOAT, pickle->heap.count - 1));
}

ml_status ml_unpickler_make_string(ml_unpickler *self, const unsigned char *bytes, size_t length,
                                   ml_pickle_value *string) {
  ML_TRY(ml_array_reserve(&self->text, length + 1));
  char *text = self->text.items;
  for (size_t i = 0; i < length; i++) text[i] = (char)(bytes[i] ? bytes[i] : '?');
  text[length] = '\0';
  uint32_t number;
  ML_TRY(ml_intern(&self->pickle->strings, text, &number));
  *string = ml_pickle_make(ML_PICKLE_STRING, number);
  return ML_OK;
}

static ml_status mark(ml_unpickler *self) {
  ML_TRY(ml_check_nesting(&self->input->limits, self->marks.count + 1));
  return ml_array_append(&self->marks, self->stack.count);
}

/* Removes the last mark, and counts the values that were above it. */
static ml_status unmark(ml_unpickler *self, size_t *count) {
  if (self->marks.count == 0)
    return ml_fail(ML_BAD_INPUT, "the pickle is damaged: an opcode lacks its mark");
  *count = self->stack.count - self->marks.items[--self->marks.count];
  return ML_OK;
}

/* Removes the top `count` values, sealed. They last until the next push. */
static ml_status pop(ml_unpickler *self, size_t count, const ml_pickle_value **values) {
  ML_TRY(require_values(self, count));
  self->stack.count -= count;
  *values = self->stack.items + self->stack.count;

  const ml_open_container *open = self->open.items;
  size_t kept = self->open.count;
  while (kept > 0 && open[kept - 1].height >= self->stack.count) kept--;
  if (kept == self->open.count) return ML_OK;
  for (size_t i = kept; i < self->open.count; i++)
    ML_TRY(seal(self, &self->stack.items[open[i].height]));
  self->contents.count = open[kept].first_item;
  self->open.count = kept;
  return ML_OK;
}

/* For when a dict comes next, which cannot be a key: seals a dict that is on top of the stack. So a
 * list's dicts are condensed in their own order. */
static ml_status close_dict(ml_unpickler *self) {
  if (count_above_mark(self) == 0) return ML_OK;
  ml_pickle_value top = self->stack.items[self->stack.count - 1];
  if (!is_open(top) || container_of(self, top)->type != ML_PICKLE_DICT) return ML_OK;
  const ml_pickle_value *sealed;
  ML_TRY(pop(self, 1, &sealed));
  return ml_unpickler_push(self, *sealed);
}

/* Only the last open container can grow, and popping what is above one makes it the last. */
static ml_status move_to_contents(ml_unpickler *self, size_t count) {
  if (count == 0) return ML_OK;
  const ml_pickle_value *values;
  ML_TRY(pop(self, count, &values));
  ML_TRY(ml_array_reserve(&self->contents, count));
  memcpy(self->contents.items + self->contents.count, values, count * sizeof *values);
  self->contents.count += count;
  return ML_OK;
}

/* Pushes a new container, into which the top `count` values move. */
static ml_status open_container(ml_unpickler *self, ml_pickle_type type, size_t count) {
  ML_TRY(move_to_contents(self, count));
  ML_TRY(
      ml_array_append(&self->open, (ml_open_container){.offset = self->offset,
                                                       .height = self->stack.count,
                                                       .first_item = self->contents.count - count,
                                                       .memo_index = NO_MEMO_INDEX,
                                                       .type = type}));
  return ml_unpickler_push(self, ml_pickle_make(ML_PICKLE_OPEN, self->open.count - 1));
}

/* Moves the top `count` values into the container below them, which must be of this type. */
static ml_status extend(ml_unpickler *self, ml_pickle_type type, size_t count) {
  ML_TRY(require_values(self, count + 1));
  ml_pickle_value target = self->stack.items[self->stack.count - count - 1];
  if (!is_open(target) || container_of(self, target)->type != type)
    return ml_fail(ML_BAD_INPUT, "the pickle is damaged: it adds items to what cannot take them");
  if (container_of(self, target)->sealed)
    return ml_fail(ML_BAD_INPUT, "not a snapshot: the pickle has a container that contains itself");
  if (type == ML_PICKLE_DICT && count % 2 != 0)
    return ml_fail(ML_BAD_INPUT, "the pickle is damaged: a key has no value");
  return move_to_contents(self, count);
}

/* Copies the top of the stack to the memo. */
static ml_status remember(ml_unpickler *self, size_t index) {
  ML_TRY(require_values(self, 1));
  if (index < self->memo.count) ml_known_lists_destroy(&self->known_lists);
  while (self->memo.count <= index) ML_TRY(ml_array_append(&self->memo, ML_PICKLE_ABSENT));
  ml_pickle_value value = self->stack.items[self->stack.count - 1];
  if (is_open(value)) {
    /* Sealing updates one entry, so a second must not need it. */
    ml_open_container *container = container_of(self, value);
    if (container->memo_index == NO_MEMO_INDEX)
      container->memo_index = index;
    else
      ML_TRY(seal(self, &value));
  }
  self->memo.items[index] = value;
  return ML_OK;
}

static ml_status recall(ml_unpickler *self, size_t index) {
  ml_pickle_value value = index < self->memo.count ? self->memo.items[index] : 0;
  if (!value)
    return ml_fail(ML_BAD_INPUT, "the pickle is damaged: its memo has no entry %zu", index);
  if (is_open(value)) ML_TRY(seal(self, &value));
  return ml_unpickler_push(self, value);
}

/* ---- Complete containers: what the condenser makes of them, or a copy in the heap ---- */

/* What is condensed counts as one level. */
static uint64_t depth_of(const ml_pickle *pickle, ml_pickle_value value) {
  unsigned type = ml_pickle_type_of(value);
  if (type != ML_PICKLE_SEQUENCE && type != ML_PICKLE_DICT) return type >= ML_PICKLE_OPAQUE;
  return pickle->heap.items[ml_pickle_payload(value) + ML_STORED_DEPTH];
}

static ml_status store(ml_unpickler *self, ml_pickle_type type, const ml_pickle_items *items,
                       ml_pickle_value *stored) {
  ml_pickle *pickle = self->pickle;
  ML_TRY(ml_array_reserve(&pickle->heap, ML_STORED_ITEMS + items->count));
  uint64_t *words = pickle->heap.items + pickle->heap.count, deepest = 0;
  for (size_t i = 0; i < items->count; i++) {
    words[ML_STORED_ITEMS + i] = items->at[i];
    deepest = ml_max(deepest, depth_of(pickle, items->at[i]));
  }
  words[ML_STORED_OFFSET] = items->offset;
  words[ML_STORED_COUNT] = items->count;
  words[ML_STORED_DEPTH] = deepest + 1;
  *stored = ml_pickle_make(type, pickle->heap.count);
  pickle->heap.count += ML_STORED_ITEMS + items->count;
  return ml_check_nesting(&self->input->limits, deepest + 1);
}

/* With one entry for each known key, looking into a dict costs little however large it was. */
ML_SELDOM static ml_status store_dict(ml_unpickler *self, uint64_t offset,
                                      ml_pickle_value *stored) {
  ml_pickle_value pairs[2 * ML_PICKLE_MOST_KEYS];
  size_t count = 0;
  const ml_pickle_entries *entries = &self->pickle->entries;
  for (size_t key = 0; key < entries->key_count; key++) {
    if (!entries->of[key]) continue;
    pairs[count++] = ml_pickle_make(ML_PICKLE_STRING, key);
    pairs[count++] = entries->of[key];
  }
  return store(self, ML_PICKLE_DICT, &(ml_pickle_items){pairs, count, offset}, stored);
}

ml_status ml_unpickler_finish_dict(ml_unpickler *self, uint64_t offset, ml_pickle_value *value) {
  *value = ML_PICKLE_ABSENT;
  ML_TRY(self->pickle->condense_dict(self->pickle->context, offset, value));
  return *value ? ML_OK : store_dict(self, offset, value);
}

ml_status ml_unpickler_finish_sequence(ml_unpickler *self, const ml_pickle_items *items,
                                       ml_pickle_value *value) {
  ml_pickle *pickle = self->pickle;
  *value = items->count == 0 ? pickle->empty_sequence : ML_PICKLE_ABSENT;
  if (items->count > 0) ML_TRY(pickle->condense_sequence(pickle->context, items, value));
  if (*value) return ML_OK;
  ML_TRY(store(self, ML_PICKLE_SEQUENCE, items, value));
  if (items->count == 0) pickle->empty_sequence = *value;
  return ML_OK;
}

/* ---- Opcodes and their arguments ---- */

enum { HIGHEST_PROTOCOL = 5, BYTES_BETWEEN_CHECKS = 4096 };

#define ONLY_DATA "a snapshot holds only data, and memlab executes nothing"

/* The bytes that follow each opcode, as a little-endian number. */
static const uint8_t argument_size[256] = {
    [PICKLE_PROTO] = 1,
    [PICKLE_FRAME] = 8,
    [PICKLE_BINPUT] = 1,
    [PICKLE_LONG_BINPUT] = 4,
    [PICKLE_BINGET] = 1,
    [PICKLE_LONG_BINGET] = 4,
    [PICKLE_BININT1] = 1,
    [PICKLE_BININT2] = 2,
    [PICKLE_BININT] = 4,
    [PICKLE_LONG1] = 1,
    [PICKLE_LONG4] = 4,
    [PICKLE_BINFLOAT] = 8,
    [PICKLE_SHORT_BINUNICODE] = 1,
    [PICKLE_BINUNICODE] = 4,
    [PICKLE_BINUNICODE8] = 8,
    [PICKLE_SHORT_BINBYTES] = 1,
    [PICKLE_BINBYTES] = 4,
    [PICKLE_BINBYTES8] = 8,
    [PICKLE_BYTEARRAY8] = 8,
};

ML_SELDOM static ml_status read_ahead(ml_unpickler *self, size_t count) {
  ml_input *input = self->input;
  ml_status status = ml_input_fill(input, count);
  if (status == ML_OK && ml_input_available(input) < count)
    status = ml_input_fail(input, ml_input_end_offset(input), "the file is cut short");
  self->is_cause_placed = status != ML_OK;
  return status;
}

static ml_status take(ml_unpickler *self, size_t count, const unsigned char **bytes) {
  if (ml_input_available(self->input) < count) ML_TRY(read_ahead(self, count));
  *bytes = self->input->next;
  self->input->next += count;
  return ML_OK;
}

/* Of at most 8 bytes that were just taken. */
static uint64_t little_endian(const ml_unpickler *self, const unsigned char *bytes, size_t count) {
  unsigned char padded[sizeof(uint64_t)] = {0};
  if (self->input->end - bytes < (ptrdiff_t)sizeof padded) bytes = memcpy(padded, bytes, count);
  return ml_low_bytes(ml_load_word(bytes), count);
}

static ml_status push(ml_unpickler *self, ml_pickle_type type, uint64_t payload) {
  return ml_unpickler_push(self, ml_pickle_make(type, payload));
}

static ml_status push_long(ml_unpickler *self, size_t length) {
  ML_TRY(ml_check_string(&self->input->limits, "a number", length));
  const unsigned char *bytes;
  ML_TRY(take(self, length, &bytes));
  uint64_t bits = little_endian(self, bytes, ml_min(length, sizeof bits));
  return ml_unpickler_push(self, ml_pickle_long(bits, length));
}

static ml_status push_string(ml_unpickler *self, size_t length) {
  ML_TRY(ml_check_string(&self->input->limits, "a string", length));
  const unsigned char *bytes;
  ml_pickle_value string;
  ML_TRY(take(self, length, &bytes));
  ML_TRY(ml_unpickler_make_string(self, bytes, length, &string));
  return ml_unpickler_push(self, string);
}

static ml_status skip_bytes(ml_unpickler *self, uint64_t length) {
  const unsigned char *bytes;
  for (uint64_t piece; (piece = ml_min(length, 4 * ML_KIB)) > 0; length -= piece)
    ML_TRY(take(self, piece, &bytes));
  return open_container(self, ML_PICKLE_OPAQUE, 0);
}

/* Picklers count up from 0 or 1, so the memo is never longer than the file so far. */
static ml_status remember_at(ml_unpickler *self, uint64_t index) {
  if (index > self->offset)
    return ml_fail(ML_BAD_INPUT, "the pickle is damaged: memo index %" PRIu64 " is out of order",
                   index);
  ML_TRY(ml_input_check_expansion(self->input, index * sizeof(ml_pickle_value)));
  return remember(self, index);
}

static ml_status open_marked(ml_unpickler *self, ml_pickle_type type) {
  size_t count;
  ML_TRY(unmark(self, &count));
  return open_container(self, type, count);
}

static ml_status extend_marked(ml_unpickler *self, ml_pickle_type type) {
  size_t count;
  ML_TRY(unmark(self, &count));
  return extend(self, type, count);
}

static ml_status drop(ml_unpickler *self, bool is_marked) {
  size_t count = 1;
  if (is_marked) ML_TRY(unmark(self, &count));
  const ml_pickle_value *dropped;
  return pop(self, count, &dropped);
}

static ml_status stop(ml_unpickler *self) {
  const ml_pickle_value *root;
  ML_TRY(pop(self, 1, &root));
  self->pickle->root = *root;
  self->has_stopped = true;
  return ML_OK;
}

static ml_status refuse_name(ml_excerpt module, ml_excerpt name) {
  return ml_fail(ML_BAD_INPUT, "the pickle names the class or function %s.%s; " ONLY_DATA,
                 module.text, name.text);
}

static ml_status refuse_name_in_lines(ml_unpickler *self) {
  if (ml_input_peek(self->input, ML_KIB) != ML_OK)
    return ml_fail(ML_BAD_INPUT, "the pickle names a class or function; " ONLY_DATA);
  ml_span rest = ml_input_text(self->input);
  ml_excerpt module = ml_excerpt_of(ml_span_take_line(&rest));
  return refuse_name(module, ml_excerpt_of(ml_span_take_line(&rest)));
}

static ml_status refuse_name_on_stack(ml_unpickler *self) {
  const ml_pickle *pickle = self->pickle;
  const ml_pickle_value *parts;
  ML_TRY(pop(self, 2, &parts));
  return refuse_name(ml_pickle_excerpt(pickle, parts[0]), ml_pickle_excerpt(pickle, parts[1]));
}

static ml_status refuse(ml_unpickler *self, unsigned char opcode) {
  static const char *const calls[256] = {
      [PICKLE_OBJ] = "OBJ",
      [PICKLE_NEWOBJ] = "NEWOBJ",
      [PICKLE_NEWOBJ_EX] = "NEWOBJ_EX",
      [PICKLE_REDUCE] = "REDUCE",
      [PICKLE_BUILD] = "BUILD",
      [PICKLE_EXT1] = "EXT1",
      [PICKLE_EXT2] = "EXT2",
      [PICKLE_EXT4] = "EXT4",
      [PICKLE_PERSID] = "PERSID",
      [PICKLE_BINPERSID] = "BINPERSID",
  };
  if (opcode == PICKLE_GLOBAL || opcode == PICKLE_INST) return refuse_name_in_lines(self);
  if (opcode == PICKLE_STACK_GLOBAL) return refuse_name_on_stack(self);
  if (calls[opcode])
    return ml_fail(ML_BAD_INPUT, "the pickle's opcode %s needs a class or function; " ONLY_DATA,
                   calls[opcode]);
  return ml_fail(ML_BAD_INPUT, "0x%02x is not an opcode for data in pickle protocols 2 to %d",
                 opcode, HIGHEST_PROTOCOL);
}

static ml_status check_protocol(uint64_t protocol) {
  if (protocol <= HIGHEST_PROTOCOL) return ML_OK;
  return ml_fail(ML_BAD_INPUT,
                 "pickle protocol %" PRIu64 " is newer than %d, the last that is read", protocol,
                 HIGHEST_PROTOCOL);
}

static ml_status execute(ml_unpickler *self, unsigned char opcode, uint64_t argument) {
  switch (opcode) {
  case PICKLE_PROTO: return check_protocol(argument);
  case PICKLE_FRAME: return ML_OK; /* It is only a hint for buffering. */
  case PICKLE_STOP: return stop(self);
  case PICKLE_MARK: return mark(self);
  case PICKLE_POP:
  case PICKLE_POP_MARK: return drop(self, opcode == PICKLE_POP_MARK);

  case PICKLE_MEMOIZE: return remember(self, self->memo.count);
  case PICKLE_BINPUT:
  case PICKLE_LONG_BINPUT: return remember_at(self, argument);
  case PICKLE_BINGET:
  case PICKLE_LONG_BINGET: return recall(self, argument);

  case PICKLE_NONE: return push(self, ML_PICKLE_NONE, 0);
  case PICKLE_NEWTRUE:
  case PICKLE_NEWFALSE: return push(self, ML_PICKLE_BOOL, opcode == PICKLE_NEWTRUE);
  case PICKLE_BININT1:
  case PICKLE_BININT2: return push(self, ML_PICKLE_NATURAL, argument);
  case PICKLE_BININT: return ml_unpickler_push(self, ml_pickle_long(argument, 4));
  case PICKLE_LONG1:
  case PICKLE_LONG4: return push_long(self, argument);
  case PICKLE_BINFLOAT: return push_float(self, __builtin_bswap64(argument));

  case PICKLE_SHORT_BINUNICODE:
  case PICKLE_BINUNICODE:
  case PICKLE_BINUNICODE8: return push_string(self, argument);
  case PICKLE_SHORT_BINBYTES:
  case PICKLE_BINBYTES:
  case PICKLE_BINBYTES8:
  case PICKLE_BYTEARRAY8: return skip_bytes(self, argument);

  case PICKLE_EMPTY_TUPLE:
  case PICKLE_EMPTY_LIST: return open_container(self, ML_PICKLE_SEQUENCE, 0);
  case PICKLE_APPEND: return extend(self, ML_PICKLE_SEQUENCE, 1);
  case PICKLE_APPENDS: return extend_marked(self, ML_PICKLE_SEQUENCE);
  case PICKLE_TUPLE1:
  case PICKLE_TUPLE2:
  case PICKLE_TUPLE3: return open_container(self, ML_PICKLE_SEQUENCE, opcode + 1U - PICKLE_TUPLE1);
  case PICKLE_TUPLE: return open_marked(self, ML_PICKLE_SEQUENCE);
  case PICKLE_EMPTY_DICT: return open_container(self, ML_PICKLE_DICT, 0);
  case PICKLE_SETITEM: return extend(self, ML_PICKLE_DICT, 2);
  case PICKLE_SETITEMS: return extend_marked(self, ML_PICKLE_DICT);
  case PICKLE_EMPTY_SET: return open_container(self, ML_PICKLE_OPAQUE, 0);
  case PICKLE_ADDITEMS: return extend_marked(self, ML_PICKLE_OPAQUE);
  case PICKLE_FROZENSET: return open_marked(self, ML_PICKLE_OPAQUE);
  default: return refuse(self, opcode);
  }
}

/* A byte can stand for 70 in memory, so the limit on unpacking is not enough. */
static ml_status check_memory(ml_unpickler *self) {
  self->next_check = self->offset + BYTES_BETWEEN_CHECKS;
  return ml_input_check_expansion(self->input, bytes_taken(self));
}

static ml_status step(ml_unpickler *self) {
  self->offset = ml_input_offset(self->input);
  if (self->offset >= self->next_check) ML_TRY(check_memory(self));
  const unsigned char *bytes;
  ML_TRY(take(self, 1, &bytes));
  if (*bytes == PICKLE_EMPTY_DICT) {
    ML_TRY(close_dict(self));
    self->input->next = bytes;
    ml_status status = ml_read_flat_dicts(self, self->input);
    self->offset = ml_input_offset(self->input);
    ML_TRY(status);
    ML_TRY(take(self, 1, &bytes));
  }
  unsigned char opcode = *bytes;
  ML_TRY(take(self, argument_size[opcode], &bytes));
  return execute(self, opcode, little_endian(self, bytes, argument_size[opcode]));
}

ml_status ml_pickle_load(ml_pickle *pickle, ml_input *input) {
  ml_unpickler self = {.pickle = pickle, .input = input};
  ml_status status = ml_array_reserve(&self.contents, 1);
  if (status == ML_OK) status = ml_array_reserve(&self.stack, 1);
  while (status == ML_OK && !self.has_stopped) status = step(&self);
  destroy(&self);
  return self.is_cause_placed ? status : ml_at_byte(input, self.offset, status);
}

void ml_pickle_destroy(ml_pickle *pickle) {
  ml_interner_destroy(&pickle->strings);
  free(pickle->heap.items);
}

double ml_pickle_float(const ml_pickle *pickle, ml_pickle_value value) {
  double number;
  memcpy(&number, &pickle->heap.items[ml_pickle_payload(value)], sizeof number);
  return number;
}

ml_excerpt ml_pickle_excerpt(const ml_pickle *pickle, ml_pickle_value value) {
  const char *text =
      ml_pickle_type_of(value) == ML_PICKLE_STRING ? ml_pickle_string(pickle, value) : "?";
  return ml_excerpt_of((ml_span){text, text + strlen(text)});
}

/* A quick way through the dicts that make up nearly all of a snapshot.
 *
 * A dict is *flat* if it is an item of a list, is filled by one SETITEMS, and holds only numbers,
 * short strings, pairs, what the memo has, and lists of what the memo has. Such a dict goes from
 * the input to the condenser without being opened on the unpickler's stack. */
#include <stdlib.h>

#include "core/error.h"
#include "core/inlining.h"
#include "core/numbers.h"
#include "format/snapshot/opcodes.h"
#include "format/snapshot/unpickler.h"

enum { HEADER_WORDS = 2, MOST_WORDS = 1 << 19, MOST_BYTES_HASHED = 1024 };

/* Only reading the opcodes could tell an APPENDS from a byte of an argument, so this stops at the
 * first that may be one. Of lists that are alike so far, only the first is known. */
static uint64_t hash_of(const unsigned char *opcodes, size_t available) {
  size_t length = ml_min(available, MOST_BYTES_HASHED);
  const unsigned char *end = memchr(opcodes, PICKLE_APPENDS, length);
  if (end) length = (size_t)(end - opcodes);
  uint64_t hash = length;
  for (; length > sizeof hash; length -= sizeof hash, opcodes += sizeof hash)
    hash = (hash << 7 | hash >> 57) + ml_load_word(opcodes);
  return (hash << 7 | hash >> 57) + ml_low_bytes(ml_load_word(opcodes), length);
}

static ml_status add_known_list(ml_known_lists *lists, const unsigned char *opcodes, size_t length,
                                ml_pickle_value value) {
  if (lists->records.count > MOST_WORDS) ml_known_lists_destroy(lists);
  uint64_t hash = hash_of(opcodes, length);
  if (ml_map_get(&lists->by_hash, hash) != ML_MAP_NONE) return ML_OK;
  size_t words = ml_round_up(length, sizeof value) / sizeof value;
  ML_TRY(ml_array_reserve(&lists->records, HEADER_WORDS + words));
  ML_TRY(ml_map_put(&lists->by_hash, hash, (uint32_t)lists->records.count));
  ml_array_push(&lists->records, value);
  ml_array_push(&lists->records, length);
  memcpy(lists->records.items + lists->records.count, opcodes, length);
  lists->records.count += words;
  return ML_OK;
}

/* The length of the known list that the opcodes start with, or 0 if there is none. */
static size_t find_known_list(const ml_known_lists *lists, const unsigned char *opcodes,
                              size_t available, ml_pickle_value *value) {
  uint32_t position = ml_map_get(&lists->by_hash, hash_of(opcodes, available));
  if (position == ML_MAP_NONE) return 0;
  const uint64_t *record = lists->records.items + position;
  size_t length = record[1];
  if (length > available || memcmp(record + HEADER_WORDS, opcodes, length) != 0) return 0;
  *value = record[0];
  return length;
}

void ml_known_lists_destroy(ml_known_lists *lists) {
  ml_map_destroy(&lists->by_hash);
  free(lists->records.items);
  *lists = (ml_known_lists){0};
}

enum {
  MEMO_ROOM = 16,      /* For what one dict adds. */
  LONGEST_LIST = 1000, /* Python starts another batch after that. */
  MARGIN = 32,         /* More than one entry reads, but for a string's text. */
};

/* Each reader below returns whether it could take what comes next. */
typedef struct cursor {
  ml_unpickler *unpickler;
  const ml_input *input;
  const unsigned char *next;
  const unsigned char *last; /* No entry or item starts at or past it. */
  ml_pickle_value *memo;     /* The unpickler counts what was added only once a dict is whole. */
  size_t memo_count;
  ml_status status; /* Not ML_OK if the reason is more than an unusual opcode. */
} cursor;

static uint64_t offset_of(const cursor *at) {
  return ml_input_offset(at->input) + (uint64_t)(at->next - at->input->next);
}

static bool succeeds(cursor *at, ml_status status) {
  at->status = status;
  return status == ML_OK;
}

static uint64_t take_argument(cursor *at, size_t size) {
  uint64_t argument = ml_low_bytes(ml_load_word(at->next + 1), size);
  at->next += 1 + size;
  return argument;
}

static bool take_opcode(cursor *at, ml_pickle_opcode opcode) {
  if (*at->next != opcode) return false;
  at->next++;
  return true;
}

/* Only at the memo's end, so that giving up has nothing to put back. */
static bool take_memoize(cursor *at, ml_pickle_value value) {
  if (*at->next != PICKLE_MEMOIZE && *at->next != PICKLE_LONG_BINPUT) return false;
  size_t size = *at->next == PICKLE_MEMOIZE ? 0 : 4;
  if (size && ml_low_bytes(ml_load_word(at->next + 1), size) != at->memo_count) return false;
  if (at->memo_count == at->unpickler->memo.capacity) return false;
  at->next += 1 + size;
  at->memo[at->memo_count++] = value;
  return true;
}

static bool is_recall(unsigned char opcode) {
  return opcode == PICKLE_BINGET || opcode == PICKLE_LONG_BINGET;
}

static bool recall(const cursor *at, uint64_t index, ml_pickle_value *value) {
  if (ML_UNLIKELY(index >= at->memo_count)) return false;
  *value = at->memo[index];
  return ML_LIKELY(ml_pickle_type_of(*value) > ML_PICKLE_OPEN);
}

static bool take_recall(cursor *at, ml_pickle_value *value) {
  return recall(at, *at->next == PICKLE_BINGET ? take_argument(at, 1) : take_argument(at, 4),
                value);
}

static bool take_long(cursor *at, ml_pickle_value *value) {
  size_t length = at->next[1];
  if (length > sizeof(uint64_t)) return false;
  *value = ml_pickle_long(ml_low_bytes(ml_load_word(at->next + 2), length), length);
  at->next += 2 + length;
  return true;
}

static bool take_string(cursor *at, ml_pickle_value *value) {
  uint64_t length = take_argument(at, *at->next == PICKLE_SHORT_BINUNICODE ? 1 : 4);
  if (at->last - at->next < (ptrdiff_t)length || length > at->input->limits.max_string)
    return false;
  if (!succeeds(at, ml_unpickler_make_string(at->unpickler, at->next, length, value))) return false;
  at->next += length;
  take_memoize(at, *value);
  return true;
}

static bool finish_sequence(cursor *at, ml_pickle_items items, ml_pickle_value *value) {
  ml_pickle_value finished; /* Only this has its address taken, so `value` can be a register. */
  if (!succeeds(at, ml_unpickler_finish_sequence(at->unpickler, &items, &finished))) return false;
  *value = finished;
  return true;
}

static ml_pickle_value take_natural(cursor *at, size_t size) {
  return ml_pickle_make(ML_PICKLE_NATURAL, take_argument(at, size));
}

static bool take_byte_or_pair(cursor *at, ml_pickle_value *value) {
  *value = take_natural(at, 1);
  if (*at->next != PICKLE_BININT1) return true;
  ml_pickle_value halves[] = {*value, take_natural(at, 1)};
  ml_pickle_items items = {halves, ML_COUNT_OF(halves), offset_of(at)};
  if (!take_opcode(at, PICKLE_TUPLE2) || !finish_sequence(at, items, value)) return false;
  take_memoize(at, *value);
  return true;
}

static bool take_items(cursor *at, uint64_t offset, ml_pickle_value *list) {
  if (at->next >= at->last) return false;
  ml_known_lists *known = &at->unpickler->known_lists;
  const unsigned char *start = at->next;
  at->next += find_known_list(known, start, (size_t)(at->last - start), list);
  if (at->next > start) return true;

  ml_pickle_value values[LONGEST_LIST];
  size_t count = 0;
  while (is_recall(*at->next) && at->next < at->last && count < LONGEST_LIST)
    if (!take_recall(at, &values[count++])) return false;
  if (!take_opcode(at, PICKLE_APPENDS) ||
      !finish_sequence(at, (ml_pickle_items){values, count, offset}, list))
    return false;
  return ml_pickle_type_of(*list) < ML_PICKLE_CONDENSED ||
         succeeds(at, add_known_list(known, start, (size_t)(at->next - start), *list));
}

/* It is complete, since a flat dict has no opcode that could add to it later. */
static bool take_list(cursor *at, ml_pickle_value *list) {
  size_t memo_index = at->memo_count;
  uint64_t offset = offset_of(at);
  at->next++;
  bool is_memoized = take_memoize(at, ML_PICKLE_ABSENT);
  bool is_taken = take_opcode(at, PICKLE_MARK)
                      ? take_items(at, offset, list)
                      : finish_sequence(at, (ml_pickle_items){.offset = offset}, list);
  if (is_taken && is_memoized) at->memo[memo_index] = *list;
  return is_taken;
}

static bool take_value(cursor *at, ml_pickle_value *value) {
  if (is_recall(*at->next)) return take_recall(at, value);
  if (*at->next == PICKLE_LONG1) return take_long(at, value);
  if (*at->next == PICKLE_BININT1) return take_byte_or_pair(at, value);
  if (*at->next == PICKLE_BININT) {
    *value = ml_pickle_long(take_argument(at, 4), 4);
    return true;
  }
  if (*at->next == PICKLE_BININT2) {
    *value = take_natural(at, 2);
    return true;
  }
  if (*at->next == PICKLE_EMPTY_LIST) return take_list(at, value);
  *value = ML_PICKLE_NONE;
  if (take_opcode(at, PICKLE_NONE)) return true;
  bool is_string = *at->next == PICKLE_SHORT_BINUNICODE || *at->next == PICKLE_BINUNICODE;
  return is_string && take_string(at, value);
}

static bool take_entries(cursor *at, ml_pickle_entries *entries) {
  while (ML_LIKELY(at->next < at->last)) {
    uint64_t index;
    if (ML_LIKELY(*at->next == PICKLE_BINGET))
      index = take_argument(at, 1);
    else if (*at->next == PICKLE_LONG_BINGET)
      index = take_argument(at, 4);
    else
      break;
    ml_pickle_value key, value;
    if (!recall(at, index, &key) || !take_value(at, &value)) return false;
    ml_pickle_enter(entries, key, value);
  }
  /* A dict cannot be a key, so before another one it has had all its entries. */
  return take_opcode(at, PICKLE_SETITEMS) &&
         (*at->next == PICKLE_EMPTY_DICT || *at->next == PICKLE_APPENDS);
}

static bool take_dict(cursor *at, ml_pickle_value *dict) {
  size_t memo_index = at->memo_count;
  uint64_t offset = offset_of(at);
  if (at->next >= at->last || !take_opcode(at, PICKLE_EMPTY_DICT)) return false;
  bool is_memoized = take_memoize(at, ML_PICKLE_ABSENT);
  ml_pickle_entries entries = at->unpickler->pickle->entries;
  bool is_taken = take_opcode(at, PICKLE_MARK) && take_entries(at, &entries) &&
                  succeeds(at, ml_unpickler_finish_dict(at->unpickler, offset, dict));
  ml_pickle_clear(entries);
  if (is_taken && is_memoized) at->memo[memo_index] = *dict;
  return is_taken;
}

ML_HOT_PATH ml_status ml_read_flat_dicts(ml_unpickler *unpickler, ml_input *input) {
  if (ml_input_available(input) <= MARGIN) return ML_OK;
  cursor at = {
      .unpickler = unpickler, .input = input, .next = input->next, .last = input->end - MARGIN};
  for (;;) {
    ML_TRY(ml_array_reserve(&unpickler->memo, MEMO_ROOM));
    at.memo = unpickler->memo.items;
    at.memo_count = unpickler->memo.count;
    ml_pickle_value dict;
    if (!take_dict(&at, &dict)) return at.status;
    unpickler->memo.count = at.memo_count;
    input->next = at.next;
    ML_TRY(ml_unpickler_push(unpickler, dict));
  }
}

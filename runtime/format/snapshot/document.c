/* Loading a snapshot's pickle. A container is condensed by its shape alone, as its place in the
 * file is not known yet. One that is malformed is kept, since it may be under an unknown key. */
#include "format/snapshot/document.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/inlining.h"

_Static_assert((int)WORD_KEY_COUNT <= ML_PICKLE_MOST_KEYS, "a dict can keep every key");
_Static_assert((int)WORD_line + 1 == ML_PICKLE_COMMON_KEYS, "events and frames have only those");

static bool has_string(const ml_fields *fields, ml_word key) {
  return ml_pickle_type_of(fields->of[key]) == ML_PICKLE_STRING;
}

static ml_status number_tag(const ml_fields *fields, ml_snapshot_event *event);

static ml_status read_action_fields(const ml_fields *fields, ml_snapshot_event *event) {
  if (event->action == WORD_snapshot) return ML_OK;
  ML_TRY(ml_fields_require(fields, WORD_size));
  ML_TRY(ml_fields_number(fields, WORD_size, &event->size));
  bool is_failure = event->action == WORD_oom;
  if (!is_failure) ML_TRY(ml_fields_require(fields, WORD_addr));
  ML_TRY(ml_fields_number(fields, is_failure ? WORD_device_free : WORD_addr, &event->address));
  ML_TRY(ml_fields_stream(fields, &event->stream));
  ML_TRY(ml_fields_pool(fields, WORD_pool_id, &event->pool));
  if (fields->of[WORD_memlab_tag]) ML_TRY(number_tag(fields, event));
  return ml_fields_stack(fields, &event->stack);
}

static ml_status condense_event(const ml_fields *fields, ml_pickle_value *condensed) {
  ML_TRY(ml_fields_require(fields, WORD_action));
  ML_TRY(ml_fields_expect(fields, WORD_action, ML_PICKLE_STRING));
  uint64_t action = ml_pickle_payload(fields->of[WORD_action]);
  if (action == WORD_annotate)
    action = WORD_snapshot; /* A note on a block changes nothing either. */
  bool is_known = action >= WORD_alloc && action <= WORD_snapshot;
  ml_document *document = fields->document;
  ML_TRY(ml_array_reserve(&document->events, 1));
  /* In its place, since copying what was just written in pieces stalls the processor. */
  ml_snapshot_event *event = &document->events.items[document->events.count];
  *event = (ml_snapshot_event){.address = is_known ? 0 : fields->of[WORD_action],
                               .time_us = ML_NO_TIME,
                               .offset = fields->offset & ((UINT64_C(1) << ML_OFFSET_BITS) - 1),
                               .action = (uint8_t)(is_known ? action : WORD_action),
                               .pool = ML_NO_POOL};
  if (is_known) ML_TRY(ml_fields_time(fields, &event->time_us));
  if (is_known) ML_TRY(read_action_fields(fields, event));
  *condensed = ml_pickle_make(ML_CONDENSED_EVENT, document->events.count++);
  return ML_OK;
}

/* A pickle can give every frame one long text, which a file that is made from it then repeats. */
static ml_status measure_frame(ml_document *document, ml_frame frame) {
  size_t length = strlen(ml_trace_text(document->trace, frame.file)) +
                  strlen(ml_trace_text(document->trace, frame.name));
  ML_TRY(ml_array_append(&document->frame_lengths, length));
  document->pickle.condensed_bytes += length;
  return ml_input_check_expansion(document->input, document->pickle.condensed_bytes);
}

static ml_status condense_frame(const ml_fields *fields, ml_pickle_value *condensed) {
  ml_frame frame = {0};
  ML_TRY(ml_fields_text(fields, WORD_filename, &frame.file));
  ML_TRY(ml_fields_text(fields, WORD_name, &frame.name));
  unsigned line_type = ml_pickle_type_of(fields->of[WORD_line]);
  if (line_type == ML_PICKLE_NATURAL || line_type == ML_PICKLE_INTEGER)
    frame.line = ml_pickle_integer(fields->of[WORD_line]);
  uint32_t number;
  ML_TRY(ml_trace_intern_frame(fields->document->trace, frame, &number));
  *condensed = ml_pickle_make(ML_CONDENSED_FRAME, number);
  bool is_new = number == fields->document->frame_lengths.count;
  return is_new ? measure_frame(fields->document, frame) : ML_OK;
}

static ml_status count_event(ml_document *document) {
  document->pickle.condensed_bytes += sizeof(ml_snapshot_event);
  return ml_check_events(document->input, document->events.count);
}

ML_HOT_PATH static ml_status condense_dict(void *document, uint64_t offset,
                                           ml_pickle_value *condensed) {
  ml_fields *fields = &((ml_document *)document)->offered;
  fields->offset = offset;
  /* Other dicts stay as they are, even if one of their unknown keys is an event's or a frame's. */
  if (fields->of[WORD_segments] || fields->of[WORD_blocks] || fields->of[WORD_state] ||
      fields->of[WORD_stage])
    return ML_OK;
  if (fields->of[WORD_action] && fields->of[WORD_size]) {
    ml_status status = condense_event(fields, condensed);
    if (status != ML_OK) return status == ML_BAD_INPUT ? ML_OK : status;
    return count_event(document);
  }
  bool is_frame = has_string(fields, WORD_filename) && has_string(fields, WORD_name);
  return is_frame ? condense_frame(fields, condensed) : ML_OK;
}

static bool is_small(ml_pickle_value value) {
  return ml_pickle_type_of(value) == ML_PICKLE_NATURAL &&
         !(ml_pickle_payload(value) >> ML_HALF_BITS);
}

static ml_status condense_stack(ml_document *document, const ml_pickle_items *items,
                                ml_pickle_value *condensed) {
  if (ml_pickle_type_of(items->at[0]) != ML_CONDENSED_FRAME) return ML_OK;
  ML_TRY(ml_array_reserve(&document->frames, items->count));
  uint32_t *frames = document->frames.items;
  ml_pickle_value other_types = 0; /* A loop with no way out is vectorised. */
  for (size_t i = 0; i < items->count; i++) {
    other_types |= items->at[i] ^ ML_CONDENSED_FRAME;
    frames[i] = (uint32_t)ml_pickle_payload(items->at[i]);
  }
  if (ml_pickle_type_of(other_types)) return ML_OK;
  uint64_t length = 0;
  for (size_t i = 0; i < items->count; i++) length += document->frame_lengths.items[frames[i]];
  ML_TRY(ml_check_string(&document->input->limits, "the text of a stack", length));
  uint32_t stack;
  ML_TRY(ml_trace_intern_stack(document->trace, frames, items->count, &stack));
  *condensed = ml_pickle_make(ML_CONDENSED_STACK, stack);
  return ML_OK;
}

static ml_status condense_sequence(void *document, const ml_pickle_items *items,
                                   ml_pickle_value *condensed) {
  const ml_pickle_value *at = items->at;
  if (items->count != 2 || !is_small(at[0]) || !is_small(at[1]))
    return condense_stack(document, items, condensed);
  *condensed = ml_pickle_make(ML_CONDENSED_PAIR,
                              ml_pickle_payload(at[0]) << ML_HALF_BITS | ml_pickle_payload(at[1]));
  return ML_OK;
}

static bool is_unclaimed_stretch(const ml_document *document, ml_pickle_items items) {
  uint64_t first = ml_pickle_payload(items.at[0]);
  for (size_t i = 0; i < items.count; i++)
    if (items.at[i] != ml_pickle_make(ML_CONDENSED_EVENT, first + i)) return false;
  return first >= document->claimed_events;
}

static ml_status append_event(ml_document *document, ml_pickle_value event, uint64_t offset) {
  if (ml_pickle_type_of(event) != ML_CONDENSED_EVENT) {
    ml_fields fields;
    ML_TRY(ml_fields_open(document, event, "an event", offset, &fields));
    return condense_event(&fields, &event);
  }
  ml_snapshot_event copy = document->events.items[ml_pickle_payload(event)];
  return ml_array_append(&document->events, copy);
}

ml_status ml_document_claim_events(ml_document *document, ml_pickle_items items, size_t *first) {
  if (is_unclaimed_stretch(document, items)) {
    *first = ml_pickle_payload(items.at[0]);
    document->claimed_events = *first + items.count;
    return ML_OK;
  }
  *first = document->events.count;
  for (size_t i = 0; i < items.count; i++)
    ML_TRY(append_event(document, items.at[i], items.offset));
  return ML_OK;
}

static ml_status add_key(ml_numbering *numbering, uint64_t key, uint16_t *number) {
  ML_TRY(ml_map_put(&numbering->numbers, key, (uint32_t)numbering->keys.count));
  *number = (uint16_t)numbering->keys.count;
  return ml_array_append(&numbering->keys, key);
}

ml_status ml_document_load(ml_document *document) {
  uint16_t zero; /* The default stream, the ordinary pool, and no tag. */
  ML_TRY(add_key(&document->streams, 0, &zero));
  ML_TRY(add_key(&document->pools, 0, &zero));
  ML_TRY(add_key(&document->tags, ML_NO_TEXT, &zero));
  document->offered = (ml_fields){.document = document, .what = "an event"};
  ml_pickle *pickle = &document->pickle;
  *pickle = (ml_pickle){.entries = {.of = document->offered.of, .key_count = WORD_KEY_COUNT},
                        .condense_dict = condense_dict,
                        .condense_sequence = condense_sequence,
                        .context = document};
  for (ml_word word = 0; word < WORD_COUNT; word++) {
    uint32_t number;
    ML_TRY(ml_intern(&pickle->strings, ml_word_text(word), &number));
  }
  return ml_pickle_load(pickle, document->input);
}

static void destroy_numbering(ml_numbering *numbering) {
  ml_map_destroy(&numbering->numbers);
  free(numbering->keys.items);
}

void ml_document_destroy(ml_document *document) {
  ml_pickle_destroy(&document->pickle);
  free(document->events.items);
  destroy_numbering(&document->streams);
  destroy_numbering(&document->pools);
  destroy_numbering(&document->tags);
  ml_map_destroy(&document->texts);
  free(document->frames.items);
  free(document->frame_lengths.items);
}

const char *ml_word_text(ml_word word) {
  static const char *const intervals[] = {"1",    "2",    "4",     "8",    "16",   "32",
                                          "64",   "128",  "256",   "512",  "1024", "2048",
                                          "4096", "8192", "16384", "32768"};
  _Static_assert(ML_COUNT_OF(intervals) == ML_TORCH_INTERVALS, "each interval has a key");
#define ML_WORD(name) [WORD_##name] = #name,
  static const char *const names[] = {ML_SNAPSHOT_KEYS(ML_WORD) ML_SNAPSHOT_OTHER_WORDS(ML_WORD)};
#undef ML_WORD
  bool is_interval = word >= WORD_FIRST_INTERVAL && word <= WORD_LAST_INTERVAL;
  return is_interval ? intervals[word - WORD_FIRST_INTERVAL] : names[word];
}

/* ---- Reading the values of dicts, with their types checked ---- */

/* About the bytes that an item of a list comes to take, as an event and its op or as a block. */
enum { ITEM_COST = 96 };

/* Leaves numbers over for stand-in streams. */
enum { MOST_NUMBERED = 1 << 15 };

static const char *const type_names[] = {
    [ML_PICKLE_ABSENT] = "nothing",
    [ML_PICKLE_NONE] = "None",
    [ML_PICKLE_BOOL] = "True or False",
    [ML_PICKLE_NATURAL] = "a whole number",
    [ML_PICKLE_INTEGER] = "a negative or huge number",
    [ML_PICKLE_FLOAT] = "a float",
    [ML_PICKLE_STRING] = "a string",
    [ML_PICKLE_SEQUENCE] = "a list",
    [ML_PICKLE_DICT] = "a dict",
    [ML_PICKLE_OPAQUE] = "bytes or a set",
    [ML_CONDENSED_FRAME] = "a frame",
    [ML_CONDENSED_STACK] = "a list of frames",
    [ML_CONDENSED_EVENT] = "an event",
    [ML_CONDENSED_PAIR] = "a pair of numbers",
};

static ml_status expect_type(const ml_document *document, ml_pickle_value value,
                             ml_pickle_type type, const char *what, uint64_t offset) {
  if (ml_pickle_type_of(value) == type) return ML_OK;
  return ml_input_fail(document->input, offset, "not a snapshot: %s should be %s, but is %s", what,
                       type_names[type], type_names[ml_pickle_type_of(value)]);
}

ml_status ml_fields_open(ml_document *document, ml_pickle_value dict, const char *what,
                         uint64_t offset, ml_fields *fields) {
  ML_TRY(expect_type(document, dict, ML_PICKLE_DICT, what, offset));
  ml_pickle_items items = ml_pickle_items_of(&document->pickle, dict);
  *fields = (ml_fields){.document = document, .what = what, .offset = items.offset};
  ml_pickle_enter_all(&(ml_pickle_entries){.of = fields->of, .key_count = WORD_KEY_COUNT}, &items);
  return ML_OK;
}

ml_status ml_document_list(ml_document *document, ml_pickle_value list, const char *what,
                           uint64_t offset, ml_pickle_items *items) {
  *items = (ml_pickle_items){.offset = offset};
  if (!list) return ML_OK;
  ML_TRY(expect_type(document, list, ML_PICKLE_SEQUENCE, what, offset));
  *items = ml_pickle_items_of(&document->pickle, list);
  document->items_read += items->count;
  if (document->items_read > ml_input_offset(document->input))
    return ml_input_fail(document->input, items->offset,
                         "not a snapshot: it repeats one list over and over, as %s", what);
  return ml_at_byte(document->input, items->offset,
                    ml_input_check_expansion(document->input, document->items_read * ITEM_COST));
}

ml_status ml_fields_require(const ml_fields *fields, ml_word key) {
  if (fields->of[key]) return ML_OK;
  return ml_fields_fail(fields, "not a snapshot: %s has no '%s'", fields->what, ml_word_text(key));
}

ml_status ml_fields_expect(const ml_fields *fields, ml_word key, ml_pickle_type type) {
  unsigned found = ml_pickle_type_of(fields->of[key]);
  if (found == type || found == ML_PICKLE_ABSENT) return ML_OK;
  return ml_fields_fail(fields, "'%s' of %s should be %s, but is %s", ml_word_text(key),
                        fields->what, type_names[type], type_names[found]);
}

ml_status ml_fields_list(const ml_fields *fields, ml_word key, ml_pickle_items *items) {
  ML_TRY(ml_fields_expect(fields, key, ML_PICKLE_SEQUENCE));
  return ml_document_list(fields->document, fields->of[key], ml_word_text(key), fields->offset,
                          items);
}

ml_status ml_fields_number(const ml_fields *fields, ml_word key, uint64_t *number) {
  ML_TRY(ml_fields_expect(fields, key, ML_PICKLE_NATURAL));
  if (fields->of[key]) *number = ml_pickle_payload(fields->of[key]);
  return ML_OK;
}

ml_status ml_fields_flag(const ml_fields *fields, ml_word key, bool *flag) {
  ML_TRY(ml_fields_expect(fields, key, ML_PICKLE_BOOL));
  if (fields->of[key]) *flag = ml_pickle_payload(fields->of[key]);
  return ML_OK;
}

ml_status ml_fields_text(const ml_fields *fields, ml_word key, uint32_t *text) {
  ML_TRY(ml_fields_expect(fields, key, ML_PICKLE_STRING));
  ml_document *document = fields->document;
  ml_pickle_value string = fields->of[key];
  if (!string) return ML_OK;
  *text = ml_map_get(&document->texts, string);
  if (*text != ML_MAP_NONE) return ML_OK;
  ML_TRY(ml_trace_intern_text(document->trace, ml_pickle_string(&document->pickle, string), text));
  return ml_map_put(&document->texts, string, *text);
}

/* A time that no clock could show is taken as none, since no statistic depends on it. */
ml_status ml_fields_time(const ml_fields *fields, uint64_t *time_us) {
  if (ml_pickle_type_of(fields->of[WORD_time_us]) == ML_PICKLE_INTEGER) return ML_OK;
  uint64_t found = ML_NO_TIME;
  ML_TRY(ml_fields_number(fields, WORD_time_us, &found));
  if (found <= UINT64_MAX / 1000) *time_us = found;
  return ML_OK;
}

ml_status ml_fields_stack(const ml_fields *fields, uint32_t *stack) {
  ml_pickle_value frames = fields->of[WORD_frames];
  if (ml_pickle_type_of(frames) == ML_CONDENSED_STACK) {
    *stack = (uint32_t)ml_pickle_payload(frames);
    return ML_OK;
  }
  ML_TRY(ml_fields_expect(fields, WORD_frames, ML_PICKLE_SEQUENCE));
  if (!frames || ml_pickle_items_of(&fields->document->pickle, frames).count == 0) return ML_OK;
  return ml_fields_fail(fields, "'frames' of %s should hold dicts with a 'filename' and a 'name'",
                        fields->what);
}

static ml_status number_key(const ml_fields *fields, ml_numbering *numbering, uint64_t key,
                            const char *things, uint16_t *number) {
  uint32_t found = ml_map_get(&numbering->numbers, key);
  if (found != ML_MAP_NONE) {
    *number = (uint16_t)found;
    return ML_OK;
  }
  if (numbering->keys.count == MOST_NUMBERED)
    return ml_fields_fail(fields, "the snapshot has more than %d %s", MOST_NUMBERED, things);
  return add_key(numbering, key, number);
}

static ml_status number_tag(const ml_fields *fields, ml_snapshot_event *event) {
  uint32_t text = ML_NO_TEXT;
  uint16_t number = 0;
  ML_TRY(ml_fields_text(fields, WORD_memlab_tag, &text));
  ML_TRY(number_key(fields, &fields->document->tags, text, "tags", &number));
  event->tag = number;
  return ML_OK;
}

/* Its id counts down from the largest, where PyTorch's count up from 1. */
ml_status ml_document_add_pool(ml_document *document, uint16_t *pool) {
  ml_numbering *pools = &document->pools;
  uint64_t key = UINT32_MAX - pools->keys.count;
  bool is_free =
      pools->keys.count < MOST_NUMBERED && ml_map_get(&pools->numbers, key) == ML_MAP_NONE;
  return is_free ? add_key(pools, key, pool) : ML_OK;
}

ml_status ml_fields_stream(const ml_fields *fields, uint16_t *stream) {
  uint64_t handle = 0;
  ML_TRY(ml_fields_number(fields, WORD_stream, &handle));
  if (handle == 0) return ML_OK;
  return number_key(fields, &fields->document->streams, handle, "streams", stream);
}

static bool is_half_of_id(ml_pickle_value value) {
  return ml_pickle_type_of(value) == ML_PICKLE_NATURAL && ml_pickle_payload(value) <= UINT32_MAX;
}

static bool find_halves(const ml_pickle *pickle, ml_pickle_value id, uint64_t *halves) {
  if (ml_pickle_type_of(id) == ML_CONDENSED_PAIR) {
    uint64_t pair = ml_pickle_payload(id);
    *halves = pair >> ML_HALF_BITS << 32 | (pair & ((1U << ML_HALF_BITS) - 1));
    return true;
  }
  if (ml_pickle_type_of(id) != ML_PICKLE_SEQUENCE) return false;
  ml_pickle_items items = ml_pickle_items_of(pickle, id);
  if (items.count != 2 || !is_half_of_id(items.at[0]) || !is_half_of_id(items.at[1])) return false;
  *halves = ml_pickle_payload(items.at[0]) << 32 | ml_pickle_payload(items.at[1]);
  return true;
}

ml_status ml_fields_pool(const ml_fields *fields, ml_word key, uint16_t *pool) {
  if (!fields->of[key]) return ML_OK;
  uint64_t halves;
  if (!find_halves(&fields->document->pickle, fields->of[key], &halves))
    return ml_fields_fail(fields, "'%s' of %s should be a pair of numbers below 2^32",
                          ml_word_text(key), fields->what);
  *pool = 0;
  if (halves == 0) return ML_OK;
  return number_key(fields, &fields->document->pools, halves, "private pools", pool);
}

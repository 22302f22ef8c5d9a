/* The data in a Python pickle. Nothing in the file is ever looked up or called.
 *
 * A *value* is one word, which holds a small datum or the number of a larger one. As each container
 * is completed it is offered to a *condenser*, which may put a record of its own in its place, also
 * in the pickle's memo. So a million dicts never exist at once. */
#ifndef ML_FORMAT_SNAPSHOT_PICKLE_H
#define ML_FORMAT_SNAPSHOT_PICKLE_H

#include <string.h>

#include "core/inlining.h"
#include "core/intern.h"
#include "format/lines.h"

typedef enum ml_pickle_type {
  ML_PICKLE_ABSENT, /* So a value of 0 is no value. */
  ML_PICKLE_OPEN,   /* Only while loading: a container that may get more items. */
  ML_PICKLE_NONE,
  ML_PICKLE_BOOL,
  ML_PICKLE_NATURAL, /* An integer from 0 to below 2^60. */
  ML_PICKLE_INTEGER, /* Any other, of which the low 60 bits are kept. */
  ML_PICKLE_FLOAT,
  ML_PICKLE_STRING,   /* Its number in `strings`. */
  ML_PICKLE_SEQUENCE, /* A list or a tuple. */
  ML_PICKLE_DICT,
  ML_PICKLE_OPAQUE,   /* Bytes or a set, whose contents are dropped. */
  ML_PICKLE_CONDENSED /* This and the rest, up to 15, are the condenser's. */
} ml_pickle_type;

typedef uint64_t ml_pickle_value;

enum { ML_PICKLE_TYPE_BITS = 4, ML_PICKLE_COMMON_KEYS = 12, ML_PICKLE_MOST_KEYS = 128 };

static inline ml_pickle_value ml_pickle_make(unsigned type, uint64_t payload) {
  return payload << ML_PICKLE_TYPE_BITS | type;
}

static inline unsigned ml_pickle_type_of(ml_pickle_value value) {
  return value & ((1U << ML_PICKLE_TYPE_BITS) - 1);
}

static inline uint64_t ml_pickle_payload(ml_pickle_value value) {
  return value >> ML_PICKLE_TYPE_BITS;
}

/* The integer of `length` bytes in two's complement, given at most the low 8 of them. */
static inline ml_pickle_value ml_pickle_long(uint64_t bits, size_t length) {
  if (length > 0 && length < sizeof bits && bits >> (8 * length - 1))
    bits |= UINT64_MAX << 8 * length;
  bool is_natural = length <= sizeof bits && bits <= ml_pickle_payload(UINT64_MAX);
  return ml_pickle_make(is_natural ? ML_PICKLE_NATURAL : ML_PICKLE_INTEGER, bits);
}

/* A dict's items are its keys and values by turns. */
typedef struct ml_pickle_items {
  const ml_pickle_value *at;
  size_t count;
  uint64_t offset; /* Where the container starts in the file. */
} ml_pickle_items;

/* A dict's values by the numbers of their keys. It keeps only the first `key_count` strings as
 * keys, at most ML_PICKLE_MOST_KEYS, and None counts as absent. Most dicts have only the first
 * ML_PICKLE_COMMON_KEYS, which are quick to clear. */
typedef struct ml_pickle_entries {
  ml_pickle_value *of;
  size_t key_count;
  bool has_uncommon;
} ml_pickle_entries;

static inline void ml_pickle_enter(ml_pickle_entries *entries, ml_pickle_value key,
                                   ml_pickle_value value) {
  /* Rotated, so that what is not a string is too large. */
  uint64_t number = key - ML_PICKLE_STRING;
  number = number >> ML_PICKLE_TYPE_BITS | number << (64 - ML_PICKLE_TYPE_BITS);
  if (ML_UNLIKELY(number >= ML_PICKLE_COMMON_KEYS)) {
    if (number >= entries->key_count) return;
    entries->has_uncommon = true;
  }
  entries->of[number] = value == ML_PICKLE_NONE ? ML_PICKLE_ABSENT : value;
}

static inline void ml_pickle_enter_all(ml_pickle_entries *entries, const ml_pickle_items *dict) {
  for (size_t i = 0; i < dict->count; i += 2)
    ml_pickle_enter(entries, dict->at[i], dict->at[i + 1]);
}

static inline void ml_pickle_clear(ml_pickle_entries entries) {
  for (size_t key = 0; key < ML_PICKLE_COMMON_KEYS; key++) entries.of[key] = ML_PICKLE_ABSENT;
  if (ML_UNLIKELY(entries.has_uncommon))
    memset(entries.of, 0, entries.key_count * sizeof *entries.of);
}

typedef struct ml_pickle {
  ml_interner strings;       /* The caller may number some beforehand. */
  ml_pickle_entries entries; /* Empty, but for a dict that is being condensed. */
  /* These leave `condensed` alone to have the container kept as it is. */
  ml_status (*condense_dict)(void *context, uint64_t offset, ml_pickle_value *condensed);
  ml_status (*condense_sequence)(void *context, const ml_pickle_items *items,
                                 ml_pickle_value *condensed);
  void *context;
  uint64_t condensed_bytes; /* What the condenser has kept, which counts towards the limits. */

  ML_ARRAY(uint64_t) heap;        /* Floats and containers. */
  ml_pickle_value empty_sequence; /* One serves for all. 0 until there is one. */
  ml_pickle_value root;
} ml_pickle;

/* Reads up to the STOP opcode. An error, or passing one of the input's limits, is ML_BAD_INPUT with
 * its byte. */
ml_status ml_pickle_load(ml_pickle *pickle, ml_input *input);
void ml_pickle_destroy(ml_pickle *pickle);

/* The words of a container in the heap. */
enum { ML_STORED_OFFSET, ML_STORED_COUNT, ML_STORED_DEPTH, ML_STORED_ITEMS };

/* Of a sequence or a dict. While loading, they last only until the condenser returns. */
static inline ml_pickle_items ml_pickle_items_of(const ml_pickle *pickle, ml_pickle_value value) {
  const uint64_t *words = pickle->heap.items + ml_pickle_payload(value);
  return (ml_pickle_items){.offset = words[ML_STORED_OFFSET],
                           .count = words[ML_STORED_COUNT],
                           .at = words + ML_STORED_ITEMS};
}

static inline const char *ml_pickle_string(const ml_pickle *pickle, ml_pickle_value value) {
  return pickle->strings.strings.items[ml_pickle_payload(value)];
}

double ml_pickle_float(const ml_pickle *pickle, ml_pickle_value value);

/* An integer of either type. Both -1 and 2^64 - 1 give UINT64_MAX. */
static inline uint64_t ml_pickle_integer(ml_pickle_value value) {
  bool is_negative = ml_pickle_type_of(value) == ML_PICKLE_INTEGER && value >> 63;
  return ml_pickle_payload(value) | (is_negative ? ~ml_pickle_payload(UINT64_MAX) : 0);
}

/* A string as a message may show it. */
ml_excerpt ml_pickle_excerpt(const ml_pickle *pickle, ml_pickle_value value);

#endif

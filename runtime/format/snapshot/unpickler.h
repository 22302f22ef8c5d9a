/* The stack, marks and memo that a pickle's opcodes work on.
 *
 * A container is *open* from its creation until it is put into another or read from the memo. Then
 * it is *sealed*: condensed or moved to the heap, never to change again. Picklers go back to a
 * sealed container only to make it contain itself, which is refused. */
#ifndef ML_FORMAT_SNAPSHOT_UNPICKLER_H
#define ML_FORMAT_SNAPSHOT_UNPICKLER_H

#include "core/error.h"
#include "core/map.h"
#include "format/snapshot/pickle.h"

/* Lists that were condensed, by the opcodes that fill them. PyTorch writes a stack anew for most
 * events, as references to its frames. That is most of a file, but a job has few stacks, and
 * comparing one's bytes is several times quicker than reading them. */
typedef struct ml_known_lists {
  ml_map by_hash;             /* To a position in `records`. */
  ML_ARRAY(uint64_t) records; /* Each is a value, a length, and that many bytes. */
} ml_known_lists;

typedef struct ml_open_container {
  uint64_t offset;
  size_t height;          /* Of the stack below it. */
  size_t first_item;      /* In `contents`. Its last is before the next container's first. */
  size_t memo_index;      /* SIZE_MAX if it has none. */
  ml_pickle_value sealed; /* 0 until then. */
  ml_pickle_type type;
} ml_open_container;

typedef struct ml_unpickler {
  ml_pickle *pickle;
  ml_input *input;
  ML_ARRAY(ml_pickle_value) stack, memo, contents;
  ML_ARRAY(size_t) marks;           /* Heights of the stack. */
  ML_ARRAY(ml_open_container) open; /* In the order that they have on the stack. */
  ML_ARRAY(char) text;              /* Room for one string. */
  ml_known_lists known_lists;       /* As the memo stands. */

  uint64_t offset; /* Of the opcode in hand. */
  uint64_t next_check;
  bool has_stopped;
  bool is_cause_placed; /* The input itself failed, and has named the byte. */
} ml_unpickler;

static inline ml_status ml_unpickler_push(ml_unpickler *self, ml_pickle_value value) {
  return ml_array_append(&self->stack, value);
}

/* A NUL among the bytes becomes a question mark. */
ml_status ml_unpickler_make_string(ml_unpickler *self, const unsigned char *bytes, size_t length,
                                   ml_pickle_value *string);

/* These give a complete container its final value: condensed, or else in the heap. A dict's
 * values are in the pickle's `entries`. */
ml_status ml_unpickler_finish_sequence(ml_unpickler *self, const ml_pickle_items *items,
                                       ml_pickle_value *value);
ml_status ml_unpickler_finish_dict(ml_unpickler *self, uint64_t offset, ml_pickle_value *value);

/* From flat.c: pushes as many flat dicts as come next in the input's buffer, which may be none.
 * What is not one, and so everything that is malformed, is left for the opcodes' own handlers. */
ml_status ml_read_flat_dicts(ml_unpickler *unpickler, ml_input *input);

void ml_known_lists_destroy(ml_known_lists *lists); /* Leaves it fit for use again. */

#endif

/* A shadow of one device: what its figures must be, worked out by brute force from the calls that
 * were made. It knows nothing of any policy, and takes only a block's placement from the pool. */
#ifndef SPEC_MODEL_H
#define SPEC_MODEL_H

#include "support.h"

enum { MODEL_BLOCKS = 96, MODEL_TAGS = 5, MODEL_WINDOWS = 3, MODEL_HAZARDS = 256 };

extern const char *const model_tags[MODEL_TAGS]; /* The first is null, for no tag. */

typedef struct held_block {
  ml_block block;
  uint64_t address, size, requested;
  size_t tag;
  ml_stream stream;
  unsigned other_users; /* A bit for each stream, by index. */
  bool is_mapping;
} held_block;

/* Freed memory that a stream may use until the event completes. */
typedef struct hazard {
  uint64_t address, size;
  ml_stream stream;
  ml_event until;
} hazard;

typedef struct open_window {
  ml_window window; /* 0 while closed. */
  ml_peaks peaks;
} open_window;

typedef struct model {
  ml_device device;
  bool is_simulated;
  held_block held[MODEL_BLOCKS];
  size_t held_count;
  hazard hazards[MODEL_HAZARDS];
  size_t hazard_count;

  uint64_t allocs, frees, adoptions, drops, failures, bank_peak;
  ml_peaks since_reset, lifetime;
  open_window windows[MODEL_WINDOWS];
  uint64_t tag_bytes_at_peak[MODEL_TAGS];
} model;

/* Notes a new block or mapping, after checking that its place is one that it may have. */
void model_add(model *shadow, held_block added);
void model_remove(model *shadow, size_t index);

/* Notes that the work now queued on the stream may still use the block. */
void model_add_hazard(model *shadow, const held_block *block, ml_stream stream);

/* Lifts the model's peaks, and compares every figure with the device's. Due after each step. */
void model_verify(model *shadow);
void model_verify_peaks(const model *shadow, ml_peaks actual, ml_peaks expected);

#endif

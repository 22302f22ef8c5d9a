/* One device's part of a recording. The caller holds the device's lock and the recorder's.
 *
 * In a replay work ends only when the trace says so. So the tape keeps a mark for each free that
 * was behind a stream's work, and writes a completion once that is seen to be reached. */
#ifndef ML_TRACE_TAPE_H
#define ML_TRACE_TAPE_H

#include "pool/device/slot.h"
#include "trace/trace.h"

typedef struct ml_taped_free {
  uint64_t ticket;
  uint32_t block;
} ml_taped_free;

typedef struct ml_taped_stream {
  ML_ARRAY(ml_taped_free) frees;
  size_t first_free;
  uint64_t idle_at;
  bool is_busy; /* As far as the trace has said. */
} ml_taped_stream;

typedef struct ml_tape {
  ml_device device;
  ml_trace *trace;
  size_t track;
  bool is_simulated;
  ml_virtual_clock clock;
  uint64_t start_ns, last_ns;
  size_t scope_depth;
  ML_ARRAY(uint32_t) blocks; /* By record. */
  ML_ARRAY(ml_taped_stream) streams;
  ML_ARRAY(uint16_t) unsettled; /* Streams with frees that have no completion yet. */
} ml_tape;

/* Adds a track with the device's settings, and with its live blocks as older ones. */
ml_status ml_tape_begin(ml_tape *tape, ml_trace *trace, const ml_slot *slot);
void ml_tape_destroy(ml_tape *tape);

/* Appends an op at the device's time. */
ml_status ml_tape_write(ml_tape *tape, const ml_slot *slot, ml_op op);

/* Needs no device. Once that has closed, no more scopes begin. */
ml_status ml_tape_scope(ml_tape *tape, ml_op op, size_t depth_outside);

ml_status ml_tape_request(ml_tape *tape, const ml_slot *slot, const ml_request *request,
                          bool is_adoption, ml_index block);
ml_status ml_tape_free(ml_tape *tape, const ml_slot *slot, ml_index index);
ml_status ml_tape_use(ml_tape *tape, const ml_slot *slot, ml_index block, uint16_t stream);
ml_status ml_tape_work(ml_tape *tape, const ml_slot *slot, uint16_t number);

/* Writes that a stream has reached a ticket; or looks for itself at every stream. */
ml_status ml_tape_completion(ml_tape *tape, const ml_slot *slot, uint16_t number, uint64_t ticket);
ml_status ml_tape_poll(ml_tape *tape, const ml_slot *slot);

static inline ml_track *ml_tape_track(const ml_tape *tape) {
  return &tape->trace->tracks.items[tape->track];
}

#endif

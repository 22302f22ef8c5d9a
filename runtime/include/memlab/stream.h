/* Streams run their work in order: on a virtual clock on `sim`, on a worker thread on `host`, and
 * on the card on `cuda`. */
#ifndef MEMLAB_STREAM_H
#define MEMLAB_STREAM_H

#include "memlab/status.h"

ML_BEGIN_DECLS

#define ML_MAX_STREAMS 65536 /* per device */

static inline ml_stream ml_default_stream(ml_device device) { return (ml_stream)device << 32; }
static inline ml_device ml_stream_device(ml_stream stream) { return (ml_device)(stream >> 32); }

/* 0 for the default stream, then 1, 2, ... in order of creation. */
static inline uint32_t ml_stream_index(ml_stream stream) { return (uint32_t)stream; }

ML_API ml_status ml_stream_create(ml_device device, ml_stream *stream);

/* Returns at once. The stream takes no more work, but what it has runs to its end, and can still be
 * waited for. The default stream cannot be destroyed. */
ML_API ml_status ml_stream_destroy(ml_stream stream);

/* Queues work that keeps the stream busy for this long. */
ML_API ml_status ml_stream_launch(ml_stream stream, uint64_t nanoseconds);

typedef struct ml_copy {
  ml_block to, from; /* Of any devices, if one is the stream's. */
  uint64_t to_offset, from_offset;
  uint64_t bytes;
} ml_copy;

/* Queues a copy, which on `sim` only takes time. On `cuda`, a copy to or from a host device's block
 * also waits, since that memory is not pinned. */
ML_API ml_status ml_stream_copy_sized(ml_stream stream, const ml_copy *copy, size_t size);
static inline ml_status ml_stream_copy(ml_stream stream, const ml_copy *copy) {
  return ml_stream_copy_sized(stream, copy, sizeof *copy);
}

/* The device that issued a block, or ML_NO_DEVICE if that is closed. */
ML_API ml_device ml_block_device(ml_block block);

/* A point in a stream's work. A plain value that needs no release; its fields are private. */
typedef struct ml_event {
  ml_stream stream;
  uint64_t ticket;
} ml_event;

/* The event completes once all work queued so far has ended. */
ML_API ml_status ml_stream_record(ml_stream stream, ml_event *event);

/* Holds up the stream's later work, not the caller. The event may be from another device with
 * the same backend and clock. */
ML_API ml_status ml_stream_wait(ml_stream stream, ml_event event);

ML_API ml_status ml_event_query(ml_event event, bool *complete);
ML_API ml_status ml_event_synchronize(ml_event event);
ML_API ml_status ml_stream_synchronize(ml_stream stream);
ML_API ml_status ml_device_synchronize(ml_device device);

ML_END_DECLS

#endif

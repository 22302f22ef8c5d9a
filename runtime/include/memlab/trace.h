/* Traces: what a program asked of its GPUs' memory, and what the allocator is known to have done.
 *
 * A trace never changes once it is made, so any number of threads may read one. It has a *track*
 * for each GPU, numbered from 0 in order of the GPUs' own indices. A track is a list of *ops*. */
#ifndef MEMLAB_TRACE_H
#define MEMLAB_TRACE_H

#include "memlab/file_limits.h"
#include "memlab/status.h"

ML_BEGIN_DECLS

typedef struct ml_trace ml_trace;

/* Reads a PyTorch snapshot, an RMM log or a .trace, whichever the content is, gzipped or not. The
 * path "-" is standard input. An error in the file is ML_BAD_INPUT, with its byte or line. A folder
 * or a zip of a job's ranks gives a track for each, whose index is the rank. */
ML_API ml_status ml_trace_load(const char *path, ml_trace **trace);

/* The same under other limits than the defaults, which null stands for. */
ML_API ml_status ml_trace_load_within_sized(const char *path, const ml_file_limits *limits,
                                            size_t size, ml_trace **trace);
static inline ml_status ml_trace_load_within(const char *path, const ml_file_limits *limits,
                                             ml_trace **trace) {
  return ml_trace_load_within_sized(path, limits, sizeof *limits, trace);
}

ML_API void ml_trace_destroy(ml_trace *trace);

/* Writes a .trace or a .pickle, by the path's extension, which .gz may follow. The file appears
 * whole or not at all. A snapshot needs addresses: see ml_trace_simulate. For a .json, see
 * ml_trace_export_perfetto. */
ML_API ml_status ml_trace_save(const ml_trace *trace, const char *path);

/* "snapshot", "rmm", "minimalloc" or "trace". */
ML_API const char *ml_trace_format(const ml_trace *trace);

/* What reading it found odd but could go past. NULL past the last. */
ML_API const char *ml_trace_warning(const ml_trace *trace, size_t index);

ML_API size_t ml_trace_track_count(const ml_trace *trace);

typedef enum ml_history {
  ML_HISTORY_NONE,     /* It has no events, only a state. */
  ML_HISTORY_PARTIAL,  /* It starts with memory already in use. */
  ML_HISTORY_COMPLETE, /* It starts from an empty allocator. */
} ml_history;

/* Byte totals count what is older than the trace too. They mean what a pool's do, so a freed
 * block is no longer requested, even while other streams may use it. */
#define ML_TRACK_FIELDS(X)                                                                         \
  X(index) /* of the GPU */                                                                        \
  X(ops)                                                                                           \
  X(allocs) /* that succeeded */                                                                   \
  X(frees)                                                                                         \
  X(ooms)                                                                                          \
  X(streams)                                                                                       \
  X(older_blocks)    /* live when it starts */                                                     \
  X(unmatched_frees) /* of blocks that are older than an RMM log */                                \
  X(duration_ns)                                                                                   \
  X(peak_requested_bytes)                                                                          \
  X(final_requested_bytes)                                                                         \
  X(peak_reserved_bytes) /* this and the next only if it has_segments */                           \
  X(final_reserved_bytes)                                                                          \
  X(capacity_bytes) /* 0 if it is not known */

typedef struct ml_track_info {
  const char *name;    /* May be null. */
  const char *policy;  /* That made it. Strings live as long as the trace. */
  const char *options; /* The policy's. */
  ml_history history;
  bool has_segments, has_times, is_capacity_estimated;
#define ML_FIELD(name) uint64_t name;
  ML_TRACK_FIELDS(ML_FIELD)
#undef ML_FIELD
  uint64_t peak_tracked_bytes,
      final_tracked_bytes; /* Through ml_track_alloc: in no other statistic. */
} ml_track_info;

ML_API ml_status ml_trace_describe_sized(const ml_trace *trace, size_t track, ml_track_info *info,
                                         size_t size);
static inline ml_status ml_trace_describe(const ml_trace *trace, size_t track,
                                          ml_track_info *info) {
  return ml_trace_describe_sized(trace, track, info, sizeof *info);
}

typedef enum ml_op_kind {
  /* What the program did. A replay does these again. */
  ML_OP_ALLOC,         /* `size` bytes become `block`, on `stream` and in `pool`, tagged `label`. */
  ML_OP_FAILED_ALLOC,  /* The same, but it was out of memory, and there is no block. */
  ML_OP_ADOPT,         /* A mapping of `size` bytes becomes `block`, tagged `label`. */
  ML_OP_FREE,          /* Of `block`, whose size, address, stream, pool and label it repeats. */
  ML_OP_RECORD_STREAM, /* `stream` uses `block`. */
  ML_OP_LAUNCH,        /* Work of `size` nanoseconds is queued on `stream`. */
  ML_OP_SYNCHRONIZE,   /* The work of `stream` has ended: all so far, or up to `block`'s free. */
  ML_OP_EMPTY_CACHE,
  ML_OP_RESET_PEAKS,
  ML_OP_RELEASE_POOL, /* The private `pool` is no longer in use. */
  ML_OP_BEGIN_SCOPE,  /* Named `label`. Scopes nest, and each that begins ends. */
  ML_OP_END_SCOPE,

  /* What the allocator did, with `size` bytes at `address` for `stream`. A replay predicts these.
   */
  ML_OP_SEGMENT_ALLOC,
  ML_OP_SEGMENT_FREE,
  ML_OP_SEGMENT_MAP,
  ML_OP_SEGMENT_UNMAP,

  /* More of what the program did. */
  ML_OP_WAIT,        /* `stream` waits for an event, which holds it up for `size` nanoseconds. */
  ML_OP_TRACK_ALLOC, /* Another allocator reports `size` bytes, as ml_track_alloc does. */
  ML_OP_TRACK_FREE,
  ML_OP_BEGIN_GRAPH, /* `stream` begins to capture one. These do not nest, and the last may not end.
                      */
  ML_OP_END_GRAPH,
  ML_OP_JOIN, /* In a capture, `stream` waits for another, and so is captured too. */
} ml_op_kind;

/* "alloc" for ML_OP_ALLOC, and so on. NULL past the last. */
ML_API const char *ml_op_kind_name(size_t kind);

ML_END_DECLS

#endif

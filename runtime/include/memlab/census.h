/* What a track asks for, and where a replay's bytes are. */
#ifndef MEMLAB_CENSUS_H
#define MEMLAB_CENSUS_H

#include "memlab/replay.h"

ML_BEGIN_DECLS

/* What holds under any allocator. Positions are ML_NO_OP where there is no such op. */
typedef struct ml_demand {
  /* The most that is live at once, with a request that failed. No allocator needs less. Mappings
   * count only where they share the device's memory. */
  uint64_t peak_bytes, peak_op;
  uint64_t older_bytes;
  uint64_t last_request, last_failure; /* The second as it was recorded. */
} ml_demand;

/* Requests whose sizes are within a sixteenth of one another. */
typedef struct ml_size_class {
  uint64_t least_size, count;
} ml_size_class;
typedef void ml_size_visitor(const ml_size_class *sizes, void *context);

/* The visitor may be null. It sees the smallest first. */
ML_API ml_status ml_trace_demand_sized(const ml_trace *trace, size_t track, ml_size_visitor *visit,
                                       void *context, ml_demand *demand, size_t size);
static inline ml_status ml_trace_demand(const ml_trace *trace, size_t track, ml_size_visitor *visit,
                                        void *context, ml_demand *demand) {
  return ml_trace_demand_sized(trace, track, visit, context, demand, sizeof *demand);
}

/* Each reserved byte is in exactly one of these. */
#define ML_BREAKDOWN_FIELDS(X)                                                                     \
  X(requested)                                                                                     \
  X(rounding)              /* what live blocks occupy beyond their requests */                     \
  X(in_flight)             /* freed, but other work may still use it */                            \
  X(free_in_used_segments) /* and at the asker's disposal, piece by piece */                       \
  X(idle_elsewhere)        /* free, but kept for another stream or by a private pool */            \
  X(releasable)            /* by emptying the cache */

typedef struct ml_census {
  uint64_t reserved_bytes;
  uint64_t largest_free_bytes; /* In one block at the asker's disposal. */
#define ML_FIELD(name) uint64_t name;
  ML_BREAKDOWN_FIELDS(ML_FIELD)
#undef ML_FIELD
} ml_census;

/* The live blocks that have one stack and one tag.
 *
 * A segment's live blocks each keep an equal share of its free bytes from being released. A block
 * that is smaller than its share is a *pin*. */
typedef struct ml_holder {
  uint64_t stack;
  const char *tag; /* May be null. Lives as long as the trace. */
  uint64_t count, bytes;
  uint64_t pin_count, pin_bytes, pinned_bytes;

  /* The pin with the largest share. Its op is ML_NO_OP if it is an older block. */
  uint64_t worst_op, worst_address, worst_size, worst_share, worst_segment_bytes;
} ml_holder;
typedef void ml_holder_visitor(const ml_holder *holder, void *context);

/* The *asker* is the stream and pool of the op at a position, or with ML_NO_OP the default ones.
 * The visitor may be null. */
ML_API ml_status ml_replay_census_sized(ml_replay *replay, uint64_t asker, ml_holder_visitor *visit,
                                        void *context, ml_census *census, size_t size);
static inline ml_status ml_replay_census(ml_replay *replay, uint64_t asker,
                                         ml_holder_visitor *visit, void *context,
                                         ml_census *census) {
  return ml_replay_census_sized(replay, asker, visit, context, census, sizeof *census);
}

ML_END_DECLS

#endif

/* The state of PyTorch's allocator.
 *
 * A *stream pool* is one stream's part of the ordinary pool or of a private one. Each has a small
 * arena and a large one, and nothing passes between any two arenas. */
#ifndef ML_POOL_POLICY_PYTORCH_ALLOCATOR_H
#define ML_POOL_POLICY_PYTORCH_ALLOCATOR_H

#include "core/map.h"
#include "pool/policy/pytorch/settings.h"
#include "pool/policy/pytorch/stats.h"

#define ML_TORCH_NO_LIMIT UINT64_MAX

typedef struct ml_torch_stream_pool {
  uint16_t stream, private_pool;
  uint32_t earlier; /* Of its private pool. Such a link is a number plus one. */
} ml_torch_stream_pool;

/* What the requests that no cached block served show of other settings: see misses.c. */
typedef struct ml_torch_misses {
  uint64_t most_ordinary;  /* The largest request or segment that was not oversize. */
  uint64_t least_oversize; /* The smallest request whose segment was, or 0 for none. */
  uint64_t most_reserved;  /* When any came. */
} ml_torch_misses;

typedef struct ml_torch_allocator {
  ml_torch_settings settings;
  ml_torch_counters stats;
  uint64_t limit;           /* From the memory fraction. */
  uint64_t rejection_limit; /* From throw_on_cudamalloc_oom. */
  uint64_t rejections;      /* How often growth was refused by that. */
  uint64_t least_rest[2];   /* That is split off a block: small, then large. */
  ML_ARRAY(ml_torch_stream_pool) stream_pools;
  ml_map stream_pool_numbers;
  ML_ARRAY(uint32_t)
  ordinary_stream_pools; /* Those numbers by stream, to spare most requests the map. */
  ml_torch_misses misses;
} ml_torch_allocator;

extern const ml_policy ml_pytorch_policy;

/* The pool's policy must be `pytorch`. */
static inline ml_torch_allocator *ml_torch_of(const ml_pool *pool) { return pool->policy_state; }

static inline bool ml_torch_is_oversize(const ml_pool *pool, uint64_t size) {
  return ML_UNLIKELY(size >= ml_torch_of(pool)->settings.max_split);
}

static inline uint64_t ml_torch_reserved(const ml_torch_allocator *self) {
  return ml_torch_value(self->stats.all.reserved_bytes);
}

/* The reserved bytes above which garbage is collected, or ML_TORCH_NO_LIMIT if it never is. */
static inline uint64_t ml_torch_collection_goal(const ml_torch_settings *settings, uint64_t limit) {
  if (settings->collection_threshold <= 0 || limit == ML_TORCH_NO_LIMIT || settings->is_expandable)
    return ML_TORCH_NO_LIMIT;
  return (uint64_t)(settings->collection_threshold * (double)limit);
}

void ml_torch_note_miss(const ml_pool *pool, uint64_t size, uint64_t segment);
bool ml_torch_stands_for(const ml_pool *pool, const void *own, const void *other);

#endif

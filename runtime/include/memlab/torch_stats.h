/* The statistics of the `pytorch` policy, with the names and meanings of
 * torch.cuda.memory_stats(). */
#ifndef MEMLAB_TORCH_STATS_H
#define MEMLAB_TORCH_STATS_H

#include "memlab/status.h"

ML_BEGIN_DECLS

typedef struct ml_torch_stat {
  uint64_t current, peak, allocated, freed;
} ml_torch_stat;

typedef struct ml_torch_pool_stat {
  ml_torch_stat all, small_pool, large_pool;
} ml_torch_pool_stat;

#define ML_TORCH_POOL_STATS(X)                                                                     \
  X(allocation)                                                                                    \
  X(allocated_bytes)                                                                               \
  X(active)                                                                                        \
  X(active_bytes)                                                                                  \
  X(requested_bytes)                                                                               \
  X(segment)                                                                                       \
  X(reserved_bytes)                                                                                \
  X(inactive_split)                                                                                \
  X(inactive_split_bytes)

#define ML_TORCH_PLAIN_STATS(X)                                                                    \
  X(oversize_allocations)                                                                          \
  X(oversize_segments)

#define ML_TORCH_COUNTS(X)                                                                         \
  X(num_alloc_retries)                                                                             \
  X(num_ooms)                                                                                      \
  X(num_sync_all_streams)                                                                          \
  X(num_device_alloc)                                                                              \
  X(num_device_free)

typedef struct ml_torch_stats {
#define ML_POOL_STAT(name) ml_torch_pool_stat name;
#define ML_PLAIN_STAT(name) ml_torch_stat name;
#define ML_COUNT(name) uint64_t name;
  ML_TORCH_POOL_STATS(ML_POOL_STAT)
  ML_TORCH_PLAIN_STATS(ML_PLAIN_STAT)
  ML_TORCH_COUNTS(ML_COUNT)
#undef ML_POOL_STAT
#undef ML_PLAIN_STAT
#undef ML_COUNT
  int64_t max_split_size; /* -1 if there is no limit */
} ml_torch_stats;

/* ML_NOT_SUPPORTED under any other policy. */
ML_API ml_status ml_get_torch_stats_sized(ml_device device, ml_torch_stats *stats, size_t size);
static inline ml_status ml_get_torch_stats(ml_device device, ml_torch_stats *stats) {
  return ml_get_torch_stats_sized(device, stats, sizeof *stats);
}

ML_END_DECLS

#endif

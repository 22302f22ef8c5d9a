/* Keeping PyTorch's own statistics beside the pool's. */
#ifndef ML_POOL_POLICY_PYTORCH_STATS_H
#define ML_POOL_POLICY_PYTORCH_STATS_H

#include "pool/policy/pytorch/allocator.h"

static inline void ml_torch_rise(ml_torch_stat *stat, uint64_t amount) {
  stat->current += amount;
  stat->allocated += amount;
  stat->peak = ml_max(stat->peak, stat->current);
}

static inline void ml_torch_fall(ml_torch_stat *stat, uint64_t amount) {
  stat->current -= amount;
  stat->freed += amount;
}

static inline uint64_t ml_torch_current(const ml_torch_gauge *gauge) {
  return gauge->current[0] + gauge->current[1];
}

/* One net move, so that the steps inside a split or a merge never show in the peak. Its direction
 * is as good as random, so it has no branch. */
static inline void ml_torch_pool_move(ml_torch_gauge *gauge, uint32_t arena, uint64_t added,
                                      uint64_t removed) {
  bool is_large = ml_torch_is_large(arena);
  gauge->current[is_large] += added - removed;
  gauge->allocated[is_large] += added - ml_min(added, removed);
  gauge->peak[is_large] = ml_max(gauge->peak[is_large], gauge->current[is_large]);
  gauge->joint_peak = ml_max(gauge->joint_peak, ml_torch_current(gauge));
}

static inline void ml_torch_pool_rise(ml_torch_gauge *gauge, uint32_t arena, uint64_t amount) {
  ml_torch_pool_move(gauge, arena, amount, 0);
}

static inline void ml_torch_pool_fall(ml_torch_gauge *gauge, uint32_t arena, uint64_t amount) {
  gauge->current[ml_torch_is_large(arena)] -= amount;
}

void ml_torch_reset_peaks(ml_torch_tally *stats);
ml_torch_stats ml_torch_read_stats(const ml_pool *pool);

/* These recompute each current value from the pool's records: to compare, or to start from. */
ml_status ml_torch_check_stats(const ml_pool *pool);
void ml_torch_recount(const ml_pool *pool);

#endif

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

static inline void ml_torch_pool_rise(ml_torch_pool_stat *stat, uint32_t arena, uint64_t amount) {
  ml_torch_rise(&stat->all, amount);
  ml_torch_rise(ml_torch_is_large(arena) ? &stat->large_pool : &stat->small_pool, amount);
}

static inline void ml_torch_pool_fall(ml_torch_pool_stat *stat, uint32_t arena, uint64_t amount) {
  ml_torch_fall(&stat->all, amount);
  ml_torch_fall(ml_torch_is_large(arena) ? &stat->large_pool : &stat->small_pool, amount);
}

/* One net move, so that the steps inside a split or a merge never show in the peak. */
static inline void ml_torch_pool_move(ml_torch_pool_stat *stat, uint32_t arena, uint64_t added,
                                      uint64_t removed) {
  if (added > removed)
    ml_torch_pool_rise(stat, arena, added - removed);
  else
    ml_torch_pool_fall(stat, arena, removed - added);
}

void ml_torch_reset_peaks(ml_torch_stats *stats);

/* These recompute each current value from the pool's records: to compare, or to start from. */
ml_status ml_torch_check_stats(const ml_pool *pool);
void ml_torch_recount(const ml_pool *pool);

#endif

/* Keeping PyTorch's own statistics beside the pool's. */
#ifndef ML_POOL_POLICY_PYTORCH_STATS_H
#define ML_POOL_POLICY_PYTORCH_STATS_H

#include "memlab/torch_stats.h"
#include "pool/pool.h"

static inline void ml_torch_rise(ml_torch_stat *stat, uint64_t amount) {
  stat->current += amount;
  stat->allocated += amount;
  stat->peak = ml_max(stat->peak, stat->current);
}

static inline void ml_torch_fall(ml_torch_stat *stat, uint64_t amount) {
  stat->current -= amount;
  stat->freed += amount;
}

/* The arenas come in pairs, a stream's small pool and then its large one. */
static inline uint32_t ml_torch_arena(uint16_t stream, bool is_large) {
  return 2U * stream + is_large;
}
static inline bool ml_torch_is_large(uint32_t arena) { return arena % 2; }
static inline uint16_t ml_torch_stream(uint32_t arena) { return (uint16_t)(arena / 2); }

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

/* Recomputes each current value from the pool's records. */
ml_status ml_torch_check_stats(const ml_pool *pool, const ml_torch_stats *stats);

/* The pool's policy must be `pytorch`. */
const ml_torch_stats *ml_torch_stats_of(const ml_pool *pool);

#endif

/* The statistics of torch.cuda.memory_stats(), as a request and a free update them. */
#ifndef ML_POOL_POLICY_PYTORCH_STATS_H
#define ML_POOL_POLICY_PYTORCH_STATS_H

#include "memlab/torch_stats.h"
#include "pool/policy/model.h"

/* A value kept as its distance under its peak, so that a rise is a subtraction and a sign test. */
typedef struct ml_torch_level {
  uint64_t peak;
  int64_t room;
} ml_torch_level;

typedef struct ml_torch_levels {
#define ML_LEVEL(name) ml_torch_level name;
  ML_TORCH_POOL_STATS(ML_LEVEL)
#undef ML_LEVEL
} ml_torch_levels;

/* The small pools, or the large ones. */
typedef struct ml_torch_side {
  ml_torch_levels levels;
  struct {
#define ML_SUM(name) uint64_t name;
    ML_TORCH_POOL_STATS(ML_SUM)
#undef ML_SUM
  } allocated;
} ml_torch_side;

/* The least from which an ml_torch_stats follows, since a request moves seven pool statistics. */
typedef struct ml_torch_counters {
  ml_torch_levels all;
  ml_torch_side sides[2]; /* Small, then large. */
#define ML_PLAIN_STAT(name) ml_torch_stat name;
#define ML_COUNT(name) uint64_t name;
  ML_TORCH_PLAIN_STATS(ML_PLAIN_STAT)
  ML_TORCH_COUNTS(ML_COUNT)
#undef ML_PLAIN_STAT
#undef ML_COUNT
  bool keeps_active; /* Until a block is freed in flight, the active ones are the allocated ones. */
} ml_torch_counters;

/* The counters that one arena's blocks move. */
typedef struct ml_torch_tally {
  ml_torch_counters *stats;
  ml_torch_side *side;
} ml_torch_tally;

static inline bool ml_torch_is_large(uint32_t arena) { return arena % 2; }

static inline ml_torch_tally ml_torch_tally_of(ml_torch_counters *stats, uint32_t arena) {
  return (ml_torch_tally){stats, &stats->sides[ml_torch_is_large(arena)]};
}

static inline void ml_torch_rise(ml_torch_stat *stat, uint64_t amount) {
  stat->current += amount;
  stat->allocated += amount;
  stat->peak = ml_max(stat->peak, stat->current);
}

static inline void ml_torch_fall(ml_torch_stat *stat, uint64_t amount) {
  stat->current -= amount;
  stat->freed += amount;
}

static inline uint64_t ml_torch_value(ml_torch_level level) {
  return level.peak - (uint64_t)level.room;
}

static inline void ml_torch_reset_level(ml_torch_level *level) {
  *level = (ml_torch_level){.peak = ml_torch_value(*level)};
}

static inline void ml_torch_raise(ml_torch_level *level, uint64_t amount) {
  level->room -= (int64_t)amount;
  if (ML_UNLIKELY(level->room < 0)) {
    /* Reading it afresh here lets the compiler subtract in place, in one instruction. */
    atomic_signal_fence(memory_order_seq_cst);
    ml_torch_reset_level(level);
  }
}

static inline void ml_torch_add(ml_torch_level *all, ml_torch_level *side, uint64_t *allocated,
                                uint64_t amount) {
  *allocated += amount;
  ml_torch_raise(side, amount);
  ml_torch_raise(all, amount);
}

static inline void ml_torch_subtract(ml_torch_level *all, ml_torch_level *side, uint64_t amount) {
  side->room += (int64_t)amount;
  all->room += (int64_t)amount;
}

/* These move one of ML_TORCH_POOL_STATS in a tally. */
#define ML_TORCH_ADD(tally, name, amount)                                                          \
  ml_torch_add(&(tally).stats->all.name, &(tally).side->levels.name,                               \
               &(tally).side->allocated.name, amount)
#define ML_TORCH_SUBTRACT(tally, name, amount)                                                     \
  ml_torch_subtract(&(tally).stats->all.name, &(tally).side->levels.name, amount)

/* ---- Inactive blocks: the free ones that are not whole segments ----
 *
 * Each counter makes one net move, so the steps inside a split or a merge never show in a peak. */

/* Before a free block gives `size` of its bytes to a request. */
static inline void ml_torch_count_taken(ml_torch_tally tally, const ml_record *block,
                                        uint64_t size) {
  bool is_split = size < block->size;
  if (!ml_is_whole_segment(block)) {
    if (!is_split) ML_TORCH_SUBTRACT(tally, inactive_split, 1);
    ML_TORCH_SUBTRACT(tally, inactive_split_bytes, size);
  } else if (is_split) {
    ML_TORCH_ADD(tally, inactive_split, 1);
    ML_TORCH_ADD(tally, inactive_split_bytes, block->size - size);
  }
}

/* After a block of `own_size` has been merged with that many free neighbours. */
static inline void ml_torch_count_merged(ml_torch_tally tally, const ml_record *block,
                                         uint64_t own_size, unsigned merges) {
  if (ml_is_whole_segment(block)) {
    ML_TORCH_SUBTRACT(tally, inactive_split, merges);
    ML_TORCH_SUBTRACT(tally, inactive_split_bytes, block->size - own_size);
    return;
  }
  ML_TORCH_ADD(tally, inactive_split_bytes, own_size);
  if (merges == 0) ML_TORCH_ADD(tally, inactive_split, 1);
  if (merges == 2) ML_TORCH_SUBTRACT(tally, inactive_split, 1);
}

/* ---- Blocks in use: allocated until they are freed, and active until they retire ---- */

static inline void ml_torch_count_allocated(ml_torch_tally tally, uint64_t size,
                                            uint64_t requested) {
  ML_TORCH_ADD(tally, allocation, 1);
  ML_TORCH_ADD(tally, allocated_bytes, size);
  ML_TORCH_ADD(tally, requested_bytes, requested);
  if (!tally.stats->keeps_active) return;
  ML_TORCH_ADD(tally, active, 1);
  ML_TORCH_ADD(tally, active_bytes, size);
}

/* Gives the active blocks counters of their own, if they have none. */
void ml_torch_part_active(ml_torch_counters *stats);

static inline void ml_torch_count_freed(ml_torch_tally tally, const ml_record *block) {
  ML_TORCH_SUBTRACT(tally, allocation, 1);
  ML_TORCH_SUBTRACT(tally, allocated_bytes, block->size);
}

static inline void ml_torch_count_retired(ml_torch_tally tally, const ml_record *block) {
  ML_TORCH_SUBTRACT(tally, requested_bytes, block->held.requested);
  if (!tally.stats->keeps_active) return;
  ML_TORCH_SUBTRACT(tally, active, 1);
  ML_TORCH_SUBTRACT(tally, active_bytes, block->size);
}

void ml_torch_reset_peaks(ml_torch_counters *stats);
ml_torch_stats ml_torch_read_stats(const ml_pool *pool);
ml_policy_statistics ml_torch_summarize_stats(const ml_pool *pool);

/* These recompute each current value from the pool's records: to compare, or to start from. */
ml_status ml_torch_check_stats(const ml_pool *pool);
void ml_torch_recount(const ml_pool *pool);

#endif

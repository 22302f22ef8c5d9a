#include "pool/policy/pytorch/allocator.h"

#include "core/error.h"
#include "core/inlining.h"
#include "pool/expandable.h"

static void reset_peak(ml_torch_stat *stat) { stat->peak = stat->current; }

static void reset_levels(ml_torch_levels *levels) {
#define RESET_LEVEL(name) ml_torch_reset_level(&levels->name);
  ML_TORCH_POOL_STATS(RESET_LEVEL)
}

static void copy_to_active(ml_torch_levels *levels) {
  levels->active = levels->allocation;
  levels->active_bytes = levels->allocated_bytes;
}

ML_SELDOM static void start_active(ml_torch_counters *stats) {
  stats->keeps_active = true;
  copy_to_active(&stats->all);
  for (ml_torch_side *side = stats->sides; side < stats->sides + 2; side++) {
    copy_to_active(&side->levels);
    side->allocated.active = side->allocated.allocation;
    side->allocated.active_bytes = side->allocated.allocated_bytes;
  }
}

void ml_torch_part_active(ml_torch_counters *stats) {
  if (!stats->keeps_active) start_active(stats);
}

/* With those of the active blocks filled in. */
static ml_torch_counters read_counters(const ml_pool *pool) {
  ml_torch_counters stats = ml_torch_of(pool)->stats;
  ml_torch_part_active(&stats);
  return stats;
}

static ml_torch_stat stat_of(ml_torch_level level, uint64_t allocated) {
  uint64_t current = ml_torch_value(level);
  return (ml_torch_stat){current, level.peak, allocated, allocated - current};
}

ml_torch_stats ml_torch_read_stats(const ml_pool *pool) {
  ml_torch_counters stats = read_counters(pool);
  const ml_torch_side *small = &stats.sides[0], *large = &stats.sides[1];
#define EXPAND(name)                                                                               \
  .name = {stat_of(stats.all.name, small->allocated.name + large->allocated.name),                 \
           stat_of(small->levels.name, small->allocated.name),                                     \
           stat_of(large->levels.name, large->allocated.name)},
#define COPY(name) .name = stats.name,
  return (ml_torch_stats){.max_split_size = (int64_t)ml_torch_of(pool)->settings.max_split,
                          ML_TORCH_POOL_STATS(EXPAND) ML_TORCH_PLAIN_STATS(COPY)
                              ML_TORCH_COUNTS(COPY)};
}

static uint64_t peak_of(ml_torch_level level) { return level.peak; }

static ml_policy_gauges gauges_of(const ml_torch_counters *stats, uint64_t read(ml_torch_level)) {
  const ml_torch_levels *all = &stats->all;
  return (ml_policy_gauges){read(all->requested_bytes), read(all->allocated_bytes),
                            read(stats->keeps_active ? all->active_bytes : all->allocated_bytes),
                            read(all->reserved_bytes), read(all->inactive_split_bytes)};
}

ml_policy_statistics ml_torch_summarize_stats(const ml_pool *pool) {
  const ml_torch_counters *stats = &ml_torch_of(pool)->stats;
  return (ml_policy_statistics){gauges_of(stats, ml_torch_value), gauges_of(stats, peak_of),
                                stats->num_alloc_retries, stats->num_ooms};
}

void ml_torch_reset_peaks(ml_torch_counters *stats) {
  reset_levels(&stats->all);
  reset_levels(&stats->sides[0].levels);
  reset_levels(&stats->sides[1].levels);
#define RESET_PLAIN_STAT(name) reset_peak(&stats->name);
  ML_TORCH_PLAIN_STATS(RESET_PLAIN_STAT)
}

static void count_block(const ml_pool *pool, ml_torch_counters *sum, const ml_record *block) {
  ml_torch_tally tally = ml_torch_tally_of(sum, block->arena);
  bool has_segments = !ml_is_expandable(pool, block->arena);
  ML_TORCH_ADD(tally, reserved_bytes, block->size);
  if (has_segments && !block->before) {
    uint64_t bytes = ml_segment_bytes(pool, block);
    ML_TORCH_ADD(tally, segment, 1);
    ml_torch_rise(&sum->oversize_segments, ml_torch_is_oversize(pool, bytes));
  }
  if (block->state == ML_LIVE) {
    ML_TORCH_ADD(tally, allocation, 1);
    ML_TORCH_ADD(tally, allocated_bytes, block->size);
    ml_torch_rise(&sum->oversize_allocations, ml_torch_is_oversize(pool, block->size));
  }
  if (block->state != ML_FREE) {
    ML_TORCH_ADD(tally, active, 1);
    ML_TORCH_ADD(tally, active_bytes, block->size);
    ML_TORCH_ADD(tally, requested_bytes, block->held.requested);
  } else if (has_segments && !ml_is_whole_segment(block)) {
    ML_TORCH_ADD(tally, inactive_split, 1);
    ML_TORCH_ADD(tally, inactive_split_bytes, block->size);
  }
}

static ml_torch_counters count_records(const ml_pool *pool) {
  ml_torch_counters sum = {.keeps_active = true};
  for (ml_index index = 1; index < pool->records.count; index++) {
    const ml_record *block = ml_pool_record(pool, index);
    if (ml_is_in_segment(block)) count_block(pool, &sum, block);
  }
  return sum;
}

void ml_torch_recount(const ml_pool *pool) { ml_torch_of(pool)->stats = count_records(pool); }

static ml_status check_levels(const ml_torch_levels *kept, const ml_torch_levels *recomputed) {
#define COMPARE(name) ML_INVARIANT(ml_torch_value(kept->name) == ml_torch_value(recomputed->name));
  ML_TORCH_POOL_STATS(COMPARE)
  return ML_OK;
}

ml_status ml_torch_check_stats(const ml_pool *pool) {
  if (pool->is_skimmed) return ML_OK;
  ml_torch_counters stats = read_counters(pool), recomputed = count_records(pool);
  ML_TRY(check_levels(&stats.sides[0].levels, &recomputed.sides[0].levels));
  ML_TRY(check_levels(&stats.sides[1].levels, &recomputed.sides[1].levels));
  return check_levels(&stats.all, &recomputed.all);
}

#include "pool/policy/pytorch/stats.h"

#include "core/error.h"
#include "pool/expandable.h"

static void reset_peak(ml_torch_stat *stat) { stat->peak = stat->current; }

static void reset_pool_peaks(ml_torch_pool_stat *stat) {
  reset_peak(&stat->all);
  reset_peak(&stat->small_pool);
  reset_peak(&stat->large_pool);
}

void ml_torch_reset_peaks(ml_torch_stats *stats) {
#define RESET_POOL_STAT(name) reset_pool_peaks(&stats->name);
#define RESET_PLAIN_STAT(name) reset_peak(&stats->name);
  ML_TORCH_POOL_STATS(RESET_POOL_STAT)
  ML_TORCH_PLAIN_STATS(RESET_PLAIN_STAT)
}

static void count_block(const ml_pool *pool, ml_torch_stats *sum, const ml_record *block) {
  uint32_t arena = block->arena;
  bool has_segments = !ml_is_expandable(pool, arena);
  ml_torch_pool_rise(&sum->reserved_bytes, arena, block->size);
  ml_torch_pool_rise(&sum->segment, arena, has_segments && !block->before);
  if (block->state == ML_LIVE) {
    ml_torch_pool_rise(&sum->allocation, arena, 1);
    ml_torch_pool_rise(&sum->allocated_bytes, arena, block->size);
    ml_torch_rise(&sum->oversize_allocations, ml_torch_is_oversize(pool, block->size));
  }
  if (block->state != ML_FREE) {
    ml_torch_pool_rise(&sum->active, arena, 1);
    ml_torch_pool_rise(&sum->active_bytes, arena, block->size);
    ml_torch_pool_rise(&sum->requested_bytes, arena, block->held.requested);
  } else if (has_segments && !ml_is_whole_segment(block)) {
    ml_torch_pool_rise(&sum->inactive_split, arena, 1);
    ml_torch_pool_rise(&sum->inactive_split_bytes, arena, block->size);
  }
}

static uint64_t segment_bytes(const ml_pool *pool, const ml_record *first) {
  const ml_record *last = first;
  while (last->after) last = ml_pool_record(pool, last->after);
  return last->address + last->size - first->address;
}

static ml_torch_stats count_records(const ml_pool *pool) {
  ml_torch_stats sum = {.max_split_size = ml_torch_of(pool)->stats.max_split_size};
  for (ml_index index = 1; index < pool->records.count; index++) {
    const ml_record *block = ml_pool_record(pool, index);
    if (block->state == ML_SPARE || block->state == ML_ADOPTED || block->state == ML_HOLE) continue;
    count_block(pool, &sum, block);
    if (!block->before && !ml_is_expandable(pool, block->arena))
      ml_torch_rise(&sum.oversize_segments, ml_torch_is_oversize(pool, segment_bytes(pool, block)));
  }
  return sum;
}

void ml_torch_recount(const ml_pool *pool) { ml_torch_of(pool)->stats = count_records(pool); }

static bool agree(const ml_torch_pool_stat *a, const ml_torch_pool_stat *b) {
  return a->all.current == b->all.current && a->small_pool.current == b->small_pool.current &&
         a->large_pool.current == b->large_pool.current;
}

ml_status ml_torch_check_stats(const ml_pool *pool) {
  const ml_torch_stats *stats = &ml_torch_of(pool)->stats;
  ml_torch_stats recomputed = count_records(pool);
#define COMPARE(name) ML_INVARIANT(agree(&stats->name, &recomputed.name));
  ML_TORCH_POOL_STATS(COMPARE)
  return ML_OK;
}

#include "analysis/breakdown.h"

#include "core/error.h"
#include "pool/expandable.h"
#include "pool/layout.h"
#include "pool/policy/model.h"

typedef struct segment {
  uint64_t start, bytes, piece_count, live_blocks;
  uint64_t stranded; /* Free, and not releasable. */
  bool is_used;
} segment;

ml_home ml_home_of(const ml_pool *pool, const ml_record *block, const ml_asker *asker) {
  ml_arena_label label = ml_policy_label(pool, block->arena);
  return (ml_home){.stream = label.has_stream ? label.stream : asker->stream,
                   .pool = label.private_pool,
                   .is_small = label.is_small};
}

/* A policy that flushes waits for blocks in flight, but does not look at them again. */
static bool came_too_late(const ml_pool *pool, const ml_record *block, const ml_asker *asker) {
  const ml_policy_model *model = pool->policy->model;
  bool is_small = model && asker->size <= model->largest_small;
  return asker->had_blocks_in_flight && pool->policy->flushes && block->size >= asker->size &&
         ml_home_of(pool, block, asker).is_small == is_small;
}

ml_cause ml_cause_of(const ml_pool *pool, const ml_record *block, const ml_asker *asker) {
  if (ml_is_held(block)) return ML_CAUSE_ROUNDING;
  if (!ml_is_unused(block)) return ML_CAUSE_IN_FLIGHT;
  ml_home home = ml_home_of(pool, block, asker);
  bool may_be_lent = pool->adaptor && !home.pool;
  if (home.pool != asker->pool && !may_be_lent) return ML_CAUSE_OTHER_POOL;
  if (home.stream != asker->stream) return ML_CAUSE_OTHER_STREAM;
  if (ml_is_whole_segment(block)) return ML_CAUSE_IDLE;
  return came_too_late(pool, block, asker) ? ML_CAUSE_IN_FLIGHT : ML_CAUSE_PINNED;
}

static uint64_t releasable_part(const ml_pool *pool, const segment *around, const ml_piece *piece) {
  const ml_record *block = &piece->block;
  if (piece->is_paged) return piece->idle_bytes;
  uint16_t private_pool = ml_policy_label(pool, block->arena).private_pool;
  if (private_pool && !ml_private_pool_at(pool, private_pool)->is_released) return 0;
  if (!ml_is_expandable(pool, block->arena)) return around->is_used ? 0 : block->size;
  uint64_t page = pool->expandable_segments.items[block->arena].page,
           offset = block->address - around->start;
  uint64_t first = ml_round_up_to_multiple(offset, page),
           end = (offset + block->size) / page * page;
  return end - ml_min(first, end);
}

static void count_block(const ml_pool *pool, const ml_asker *asker, segment *around,
                        const ml_piece *piece, ml_breakdown *sum) {
  const ml_record *block = &piece->block;
  ml_census *census = &sum->census;
  bool may_be_held = block->state == ML_FREE && pool->policy->hold_on;
  ml_hold hold = may_be_held ? pool->policy->hold_on(pool, piece->index) : ML_NOT_HELD;
  ml_cause cause =
      hold == ML_HELD_BEHIND_OTHERS ? ML_CAUSE_IN_FLIGHT : ml_cause_of(pool, block, asker);
  sum->waste[cause] += ml_waste_of(block);
  if (ml_is_held(block)) census->requested += block->held.requested;
  if (!ml_is_unused(block) || hold == ML_HELD_BEHIND_OTHERS) {
    *(ml_is_held(block) ? &census->rounding : &census->in_flight) += ml_waste_of(block);
    return;
  }
  uint64_t releasable = hold == ML_HELD_FOR_GOOD ? 0 : releasable_part(pool, around, piece);
  uint64_t rest = block->size - releasable;
  bool is_askers = cause != ML_CAUSE_OTHER_POOL && cause != ML_CAUSE_OTHER_STREAM;
  census->releasable += releasable;
  *(is_askers && around->is_used ? &census->free_in_used_segments : &census->idle_elsewhere) +=
      rest;
  around->stranded += rest;
  if (!piece->index) return; /* Unmapped pages are no block. */
  if (is_askers) census->largest_free_bytes = ml_max(census->largest_free_bytes, block->size);
  sum->largest_free = ml_max(sum->largest_free, block->size);
}

/* With every mapped stretch of its addresses. Leaves the piece at the next one's start. */
static segment measure(const ml_pool *pool, ml_piece *piece, bool *has_more) {
  ml_index first = piece->first;
  segment whole = {.start = ml_pool_record(pool, first)->address, .is_used = piece->is_paged};
  for (; *has_more && piece->first == first; *has_more = ml_next_piece(pool, piece)) {
    whole.bytes += piece->block.size;
    whole.piece_count++;
    whole.live_blocks += ml_is_held(&piece->block);
    whole.is_used |= piece->block.state != ML_FREE;
  }
  return whole;
}

/* A mapping counts as a segment of one block. */
ml_breakdown ml_break_down(const ml_pool *pool, const ml_asker *asker, ml_pin_share *shares) {
  ml_breakdown sum = {.census = {.reserved_bytes = pool->reserved_bytes}};
  ml_piece next = {0};
  for (bool has_more = ml_next_piece(pool, &next); has_more;) {
    ml_piece piece = next;
    ml_index first = piece.first;
    segment whole = measure(pool, &next, &has_more);
    for (uint64_t i = 0; i < whole.piece_count; i++, ml_next_piece(pool, &piece))
      count_block(pool, asker, &whole, &piece, &sum);
    if (!shares || whole.live_blocks == 0) continue;
    for (ml_index index = first; index; index = ml_pool_record(pool, index)->after)
      shares[index] = (ml_pin_share){whole.stranded / whole.live_blocks, whole.bytes};
  }
#define PLUS(name) +sum.census.name /* NOLINT(bugprone-macro-parentheses) */
  ML_ASSERT(0 ML_BREAKDOWN_FIELDS(PLUS) == pool->reserved_bytes);
#undef PLUS
  return sum;
}

/* The pool's validator: recomputes every total from the records and follows every link. */
#include <stdlib.h>

#include "core/error.h"
#include "pool/cache.h"
#include "pool/graph.h"
#include "pool/inflight.h"
#include "pool/layout.h"
#include "pool/page_table.h"
#include "pool/policy/policy.h"

typedef struct census {
  uint64_t blocks[ML_ADOPTED + 1], bytes[ML_ADOPTED + 1]; /* By state. */
  uint64_t requested_bytes, idle_segments, tagged_live_blocks, queued_fences;
} census;

static ml_status check_neighbours(const ml_pool *pool, ml_index index) {
  const ml_record *block = ml_pool_record(pool, index), *after = ml_pool_record(pool, block->after);
  ML_INVARIANT(!block->before || ml_pool_record(pool, block->before)->after == index);
  ML_INVARIANT(block->state != ML_ADOPTED || ml_is_whole_segment(block));
  if (!block->after) return ML_OK;
  ML_INVARIANT(after->state != ML_SPARE && after->before == index);
  ML_INVARIANT(after->address == block->address + block->size);
  ML_INVARIANT(block->state != ML_FREE || after->state != ML_FREE || after->arena != block->arena);
  ML_INVARIANT(block->state != ML_HOLE || after->state != ML_HOLE);
  return ML_OK;
}

static ml_status check_record(const ml_pool *pool, ml_index index, census *seen) {
  const ml_record *block = ml_pool_record(pool, index);
  ML_INVARIANT(block->state != ML_DETACHED && block->state <= ML_ADOPTED && block->size > 0);
  ML_TRY(check_neighbours(pool, index));
  seen->blocks[block->state]++;
  seen->bytes[block->state] += block->size;
  seen->idle_segments += block->state == ML_FREE && ml_is_whole_segment(block);

  if (ml_is_held(block)) {
    ML_INVARIANT(block->held.requested > 0 && block->held.requested <= block->size);
    ML_INVARIANT(block->held.tag < pool->tags.count && block->generation > 0);
    seen->requested_bytes += block->held.requested;
    seen->tagged_live_blocks += block->state == ML_LIVE && block->held.tag != ML_NO_TAG;
  }

  if (block->state == ML_FREE) return ML_OK;
  ML_INVARIANT(block->state == ML_LIVE || ml_is_in_flight(block) == (block->fences != 0));
  const ml_fence *fences = pool->inflight.fences.items;
  for (uint32_t fence = block->fences; fence; fence = fences[fence].next_of_block) {
    ML_INVARIANT(fences[fence].block == index);
    ML_INVARIANT(block->state != ML_ORDERED || fences[fence].stream == block->stream);
    seen->queued_fences += block->state != ML_LIVE;
  }
  return ML_OK;
}

/* Among pages, a free block is only addresses. */
static uint64_t free_bytes(const ml_pool *pool, const census *seen) {
  if (!pool->page_table) return seen->bytes[ML_FREE];
  uint64_t bytes = 0;
  for (ml_piece piece = {0}; ml_next_piece(pool, &piece);)
    if (piece.block.state == ML_FREE) bytes += piece.block.size;
  return bytes;
}

static ml_status check_totals(const ml_pool *pool, const census *seen) {
  uint64_t in_flight = seen->bytes[ML_IN_FLIGHT] + seen->bytes[ML_ORDERED];
  uint64_t cached =
      free_bytes(pool, seen) + seen->bytes[ML_PRIVATE] + seen->bytes[ML_FINISHED] + in_flight;
  ML_INVARIANT(pool->active_bytes == seen->bytes[ML_LIVE] + seen->bytes[ML_ADOPTED]);
  ML_INVARIANT(pool->reserved_bytes == pool->active_bytes + cached);
  ML_INVARIANT(pool->reserved_bytes <= pool->limit);
  ML_INVARIANT(pool->requested_bytes == seen->requested_bytes);
  ML_INVARIANT(pool->inflight.bytes == in_flight);
  ML_INVARIANT(pool->wrapped_bytes == seen->bytes[ML_ADOPTED]);
  ML_INVARIANT(pool->wrapped_allocs == seen->blocks[ML_ADOPTED]);
  ML_INVARIANT(pool->num_allocs - pool->num_frees == seen->blocks[ML_LIVE]);

  ml_peaks gauges = ml_pool_gauges(pool);
#define CHECK_PEAK(name) ML_INVARIANT(pool->peaks.recent.name >= gauges.name);
  ML_PEAKS_FIELDS(CHECK_PEAK)
#undef CHECK_PEAK
  return ML_OK;
}

static unsigned in_state(ml_record_state state) { return 1U << state; }

/* Adds the list's length to `count`. */
static ml_status check_list(const ml_pool *pool, ml_list list, unsigned states, uint64_t *count) {
  ml_index previous = ML_NONE;
  for (ml_index index = list.first; index; index = ml_pool_record(pool, index)->next) {
    ML_INVARIANT(ml_pool_record(pool, index)->previous == previous);
    ML_INVARIANT(in_state(ml_pool_record(pool, index)->state) & states);
    previous = index;
    ++*count;
  }
  ML_INVARIANT(list.last == previous);
  return ML_OK;
}

/* Adds their number to `count`. */
static ml_status check_holes(const ml_pool *pool, uint32_t arena, uint64_t *count) {
  const ml_fit_tree *holes = &pool->expandable_segments.items[arena].holes;
  for (const ml_fit *each = ml_fit_tree_first(holes, (ml_fit){0}); each;
       each = ml_fit_tree_next(holes, each), ++*count) {
    const ml_record *hole = ml_pool_record(pool, each->number);
    ML_INVARIANT(hole->state == ML_HOLE && hole->arena == arena);
    ML_INVARIANT(hole->address == each->address && hole->size <= each->size);
    ML_INVARIANT(hole->has_bound == (each->size != UINT64_MAX));
  }
  return ML_OK;
}

static ml_status check_lists(const ml_pool *pool, const census *seen) {
  uint64_t idle = 0, in_flight = 0, finished = 0, tagged = 0, holes = 0;
  ML_TRY(check_list(pool, pool->idle, in_state(ML_FREE), &idle));
  ML_TRY(check_list(pool, pool->retained, in_state(ML_FREE), &idle));
  ML_TRY(check_list(pool, pool->collectable, in_state(ML_FREE), &idle));
  ML_TRY(check_list(pool, pool->inflight.blocks, in_state(ML_IN_FLIGHT) | in_state(ML_ORDERED),
                    &in_flight));
  ML_TRY(check_list(pool, pool->inflight.finished, in_state(ML_FINISHED), &finished));
  for (size_t tag = 0; tag < pool->tags.count; tag++)
    ML_TRY(check_list(pool, pool->tags.items[tag].live, in_state(ML_LIVE), &tagged));
  for (uint32_t arena = 0; arena < pool->expandable_segments.count; arena++)
    ML_TRY(check_holes(pool, arena, &holes));
  ML_INVARIANT(holes == seen->blocks[ML_HOLE]);
  ML_INVARIANT(idle == seen->idle_segments && tagged == seen->tagged_live_blocks);
  ML_INVARIANT(in_flight == seen->blocks[ML_IN_FLIGHT] + seen->blocks[ML_ORDERED]);
  ML_INVARIANT(finished == seen->blocks[ML_FINISHED]);
  return ML_OK;
}

static ml_status check_tags(const ml_pool *pool, const census *seen) {
  ml_tag_info sum = {0};
  for (uint32_t number = 0; number < pool->tags.count; number++) {
    ml_tag_info tag = ml_tags_describe(pool, number);
    sum.bytes += tag.bytes;
    sum.count += tag.count;
    sum.bytes_at_peak += tag.bytes_at_peak;
  }
  ML_INVARIANT(sum.bytes == pool->requested_bytes);
  ML_INVARIANT(sum.count == seen->blocks[ML_LIVE] + seen->blocks[ML_ADOPTED]);
  ML_INVARIANT(sum.bytes_at_peak == ml_max(pool->peaks.lifetime.peak_requested_bytes,
                                           pool->peaks.recent.peak_requested_bytes));
  return ML_OK;
}

typedef struct membership {
  ml_record_state state;
  uint32_t number; /* Of the arena, or of the stream. */
  uint64_t count;
} membership;

static ml_status check_member(const ml_record *block, void *context) {
  membership *expected = context;
  ML_INVARIANT(block->state == expected->state);
  ML_INVARIANT((block->state == ML_FREE ? block->arena : block->stream) == expected->number);
  expected->count++;
  return ML_OK;
}

static ml_status check_arena(const ml_pool *pool, const ml_arena *arena, membership *expected) {
  return arena ? ml_arena_check(arena, pool->records.items, check_member, expected) : ML_OK;
}

static ml_status check_arenas(const ml_pool *pool, const census *seen) {
  membership cached = {.state = ML_FREE}, ordered = {.state = ML_ORDERED};
  for (; cached.number < pool->arenas.count; cached.number++) {
    const ml_arena *arena = pool->arenas.items[cached.number];
    ML_TRY(check_arena(pool, arena, &cached));
    ml_index largest = ml_cache_largest(pool, cached.number);
    ML_INVARIANT(!largest || ml_pool_record(pool, largest)->size <= arena->size_bound);
  }
  for (; ordered.number < pool->streams.count; ordered.number++)
    ML_TRY(check_arena(pool, pool->streams.items[ordered.number].ordered, &ordered));
  ML_INVARIANT(cached.count == seen->blocks[ML_FREE] && ordered.count == seen->blocks[ML_ORDERED]);
  return ML_OK;
}

static ml_status check_fence_queues(const ml_pool *pool, const census *seen) {
  const ml_fence *fences = pool->inflight.fences.items;
  uint64_t queued = ml_graph_count_fences(pool), polled = 0;
  for (uint32_t number = 0; number < pool->streams.count; number++) {
    const ml_pool_stream *stream = &pool->streams.items[number];
    uint32_t earlier = 0;
    for (uint32_t fence = stream->first_fence; fence; fence = fences[fence].later) {
      ML_INVARIANT(fences[fence].stream == number && fences[fence].earlier == earlier);
      ML_INVARIANT(fences[fence].ticket >= fences[earlier].ticket && stream->is_polled);
      earlier = fence;
      queued++;
    }
    ML_INVARIANT(stream->last_fence == earlier);
    polled += stream->is_polled;
  }
  ML_INVARIANT(queued == seen->queued_fences && polled == pool->inflight.polled.count);
  return ml_inflight_check_polled(pool);
}

typedef struct span {
  uint64_t start, end;
} span;

static int by_start(const void *a, const void *b) {
  return ml_compare(((const span *)a)->start, ((const span *)b)->start);
}

static ml_status check_blocks_apart(const ml_pool *pool) {
  span *spans = calloc(pool->records.count, sizeof *spans);
  if (!spans) return ml_fail_no_host_memory();
  size_t count = 0;
  for (ml_index index = 1; index < pool->records.count; index++) {
    const ml_record *block = ml_pool_record(pool, index);
    if (block->state != ML_SPARE)
      spans[count++] = (span){block->address, block->address + block->size};
  }
  qsort(spans, count, sizeof *spans, by_start);
  bool blocks_overlap = false;
  for (size_t i = 1; i < count; i++) blocks_overlap |= spans[i].start < spans[i - 1].end;
  free(spans);
  ML_INVARIANT(!blocks_overlap);
  return ML_OK;
}

ml_status ml_pool_check(const ml_pool *pool) {
  census seen = {0};
  ML_INVARIANT(ml_pool_record(pool, ML_NONE)->state == ML_SPARE);
  for (ml_index index = 1; index < pool->records.count; index++)
    if (ml_pool_record(pool, index)->state != ML_SPARE) ML_TRY(check_record(pool, index, &seen));
  if (pool->page_table) ML_TRY(ml_page_table_check(pool));
  ML_TRY(check_totals(pool, &seen));
  ML_TRY(check_lists(pool, &seen));
  ML_TRY(check_tags(pool, &seen));
  ML_TRY(check_arenas(pool, &seen));
  ML_TRY(check_fence_queues(pool, &seen));
  ML_TRY(check_blocks_apart(pool));
  return pool->policy->check ? pool->policy->check(pool) : ML_OK;
}

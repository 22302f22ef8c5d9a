/* The decisions of PyTorch's CUDA caching allocator, which docs/pytorch-rules.md describes. */
#include <stdlib.h>
#include <string.h>

#include "core/inlining.h"
#include "pool/expandable.h"
#include "pool/graph.h"
#include "pool/path.h"
#include "pool/policy/pytorch/allocator.h"

#define SEGMENT_STEP (2 * ML_MIB)

/* A request after rounding. */
typedef struct demand {
  uint64_t size;
  uint32_t arena;
} demand;

static const ml_torch_settings *settings_of(const ml_pool *pool) {
  return &ml_torch_of(pool)->settings;
}

static ml_torch_counters *stats_of(const ml_pool *pool) { return &ml_torch_of(pool)->stats; }

static ml_torch_tally tally_of(const ml_pool *pool, uint32_t arena) {
  return ml_torch_tally_of(stats_of(pool), arena);
}

/* ---- Where releases differ ---- */

static ml_tie_rule tie_rule(ml_torch_version version) {
  if (version < ML_TORCH_VERSION(2, 12)) return ML_TIES_BY_ADDRESS;
  return version == ML_TORCH_VERSION(2, 12) ? ML_TIES_BY_BLOCK_AGE : ML_TIES_BY_SEGMENT_AGE;
}

static bool borrows_before_releasing(ml_torch_version version) {
  return version >= ML_TORCH_VERSION(2, 11);
}

/* Such a request then neither notices finished work nor flushes the cache. */
static bool takes_private_request_for_capture(ml_torch_version version) {
  return version < ML_TORCH_VERSION(2, 13);
}

static bool expands_private_pools(ml_torch_version version) {
  return version >= ML_TORCH_VERSION(2, 5);
}

static bool lends_expandable(ml_torch_version version) { return version < ML_TORCH_VERSION(2, 10); }

static bool marks_frees_in_graphs(ml_torch_version version) {
  return version == ML_TORCH_VERSION(2, 9);
}

static bool drops_short_segments(ml_torch_version version) {
  return version >= ML_TORCH_VERSION(2, 15);
}

static bool releases_for_captured_request(ml_torch_version version) {
  return version < ML_TORCH_VERSION(2, 16);
}

/* ---- Stream pools ---- */

static ml_torch_stream_pool stream_pool_of(const ml_pool *pool, uint32_t arena) {
  return ml_torch_of(pool)->stream_pools.items[arena / 2];
}

static bool is_expandable(const ml_pool *pool, uint32_t arena) {
  const ml_torch_settings *settings = settings_of(pool);
  return settings->is_expandable &&
         (expands_private_pools(settings->version) || !stream_pool_of(pool, arena).private_pool);
}

static void add_stream_pool(ml_pool *pool, ml_torch_stream_pool stream_pool) {
  ml_torch_allocator *self = ml_torch_of(pool);
  if (stream_pool.private_pool) {
    uint32_t *last = &ml_private_pool_at(pool, stream_pool.private_pool)->last_stream_pool;
    stream_pool.earlier = *last;
    *last = (uint32_t)self->stream_pools.count + 1;
  }
  ml_array_push(&self->stream_pools, stream_pool);
}

ML_SELDOM static ml_status find_or_add(ml_pool *pool, ml_torch_stream_pool stream_pool,
                                       uint32_t *number) {
  ml_torch_allocator *self = ml_torch_of(pool);
  while (self->ordinary_stream_pools.count <= stream_pool.stream)
    ML_TRY(ml_array_append(&self->ordinary_stream_pools, ML_MAP_NONE));
  ML_TRY(ml_array_reserve(&self->stream_pools, 1));
  ML_TRY(ml_map_number(&self->stream_pool_numbers,
                       (uint64_t)stream_pool.private_pool << 16 | stream_pool.stream, number));
  if (*number == self->stream_pools.count) add_stream_pool(pool, stream_pool);
  if (!stream_pool.private_pool) self->ordinary_stream_pools.items[stream_pool.stream] = *number;
  return ML_OK;
}

static ml_status find_arena(ml_pool *pool, uint16_t stream, uint16_t private_pool, bool is_large,
                            uint32_t *arena) {
  ml_torch_allocator *self = ml_torch_of(pool);
  bool is_listed = !private_pool && stream < self->ordinary_stream_pools.count;
  uint32_t stream_pool =
      ML_LIKELY(is_listed) ? self->ordinary_stream_pools.items[stream] : ML_MAP_NONE;
  if (ML_UNLIKELY(stream_pool == ML_MAP_NONE)) {
    uint32_t found;
    ML_TRY(find_or_add(pool, (ml_torch_stream_pool){.stream = stream, .private_pool = private_pool},
                       &found));
    stream_pool = found;
  }
  *arena = 2 * stream_pool + is_large;
  return ML_OK;
}

/* ---- Getting memory: a whole segment, or pages for an expandable one ---- */

static uint64_t segment_size(const ml_pool *pool, uint64_t size) {
  if (size <= ML_TORCH_LARGEST_SMALL) return ML_TORCH_SMALL_SEGMENT;
  if (size < ML_TORCH_LEAST_WITH_OWN_SEGMENT) return settings_of(pool)->large_segment;
  return ml_round_up(size, SEGMENT_STEP);
}

static uint64_t page_size(const ml_pool *pool, uint32_t arena) {
  return ml_torch_is_large(arena) ? settings_of(pool)->large_segment : ML_TORCH_SMALL_SEGMENT;
}

/* All the addresses of one of the arena's expandable segments. */
static uint64_t span_of(const ml_pool *pool, uint32_t arena) {
  ml_torch_reserve reserve = settings_of(pool)->reserve;
  uint64_t bytes = pool->device_bytes + pool->device_bytes / 8;
  double asked = reserve.amount * (double)(reserve.is_in_gibibytes ? ML_GIB : pool->device_bytes);
  if (reserve.amount > 0 && asked < (double)bytes) bytes = (uint64_t)asked;
  return ml_round_up_to_multiple(bytes, page_size(pool, arena));
}

static void count_growth(const ml_pool *pool, uint32_t arena, uint64_t bytes) {
  stats_of(pool)->num_device_alloc++;
  ML_TORCH_ADD(tally_of(pool, arena), reserved_bytes, bytes);
}

static ml_status add_segment(ml_pool *pool, uint32_t arena, uint64_t bytes, ml_index *block) {
  ML_TRY(ml_cache_grow(pool, arena, bytes, block));
  ml_torch_counters *stats = stats_of(pool);
  count_growth(pool, arena, bytes);
  ML_TORCH_ADD(tally_of(pool, arena), segment, 1);
  if (ml_torch_is_oversize(pool, bytes)) ml_torch_rise(&stats->oversize_segments, 1);
  return ML_OK;
}

static ml_status add_expandable_segment(ml_pool *pool, demand wanted, ml_index *hole) {
  uint64_t span = span_of(pool, wanted.arena);
  if (span == 0) return ML_OUT_OF_MEMORY;
  ML_TRY(ml_expandable_reserve(pool, wanted.arena, page_size(pool, wanted.arena), span, hole));
  if (span >= wanted.size || !drops_short_segments(settings_of(pool)->version)) return ML_OK;
  ml_expandable_drop(pool, *hole);
  return ML_OUT_OF_MEMORY;
}

/* What was mapped before a failure stays mapped. */
static ml_status expand(ml_pool *pool, demand wanted, ml_index *block) {
  *block = ml_expandable_find_run(pool, wanted.arena, wanted.size);
  if (!*block) ML_TRY(add_expandable_segment(pool, wanted, block));
  for (;;) {
    const ml_record *start = ml_pool_record(pool, *block);
    uint64_t mapped = start->state == ML_FREE ? start->size : 0;
    if (mapped >= wanted.size) break;
    ml_index hole = mapped ? start->after : *block;
    if (!hole) return ML_OUT_OF_MEMORY;
    uint64_t bytes =
        ml_min(ml_pool_record(pool, hole)->size,
               ml_round_up_to_multiple(wanted.size - mapped, page_size(pool, wanted.arena)));
    ML_TRY(ml_expandable_map(pool, hole, 0, bytes, block));
    count_growth(pool, wanted.arena, bytes);
  }
  ML_TRY(ml_pool_reserve_records(pool));
  ml_cache_take(pool, *block);
  return ML_OK;
}

/* The limit is tested with a segment's size even when pages are mapped, so those can pass it. */
static ml_status grow(ml_pool *pool, demand wanted, ml_index *block) {
  ml_torch_allocator *self = ml_torch_of(pool);
  uint64_t bytes = segment_size(pool, wanted.size);
  uint64_t reserved = ml_torch_reserved(self) + bytes;
  if (reserved > self->limit) return ML_OUT_OF_MEMORY;
  if (reserved > self->rejection_limit) {
    self->rejections++;
    return ML_OUT_OF_MEMORY;
  }
  if (is_expandable(pool, wanted.arena)) return expand(pool, wanted, block);
  return add_segment(pool, wanted.arena, bytes, block);
}

/* ---- Giving cached memory back ---- */

static uint64_t release(ml_pool *pool, ml_index segment) {
  uint64_t bytes = ml_pool_record(pool, segment)->size;
  ml_cache_take(pool, segment);
  ml_cache_release(pool, segment);
  return bytes;
}

static bool collects_garbage(const ml_pool *pool) {
  const ml_torch_allocator *self = ml_torch_of(pool);
  return ml_torch_collection_goal(&self->settings, self->limit) != ML_TORCH_NO_LIMIT;
}

static bool is_in_use(const ml_pool *pool, uint32_t arena) {
  uint16_t private_pool = stream_pool_of(pool, arena).private_pool;
  return private_pool && !ml_private_pool_at(pool, private_pool)->is_released;
}

/* Chooses the list for the arena's idle segments. */
static void note_arena(ml_pool *pool, uint32_t arena) {
  bool is_collected = collects_garbage(pool) && ml_torch_is_large(arena) &&
                      !stream_pool_of(pool, arena).private_pool;
  if (is_collected) ml_cache_list_idle(pool, arena, &pool->collectable);
  if (is_in_use(pool, arena)) ml_cache_list_idle(pool, arena, &pool->retained);
}

/* Lets the private pool's cache be released from now on. */
static void note_private_release(ml_pool *pool, uint16_t number) {
  const ml_torch_stream_pool *stream_pools = ml_torch_of(pool)->stream_pools.items;
  for (uint32_t link = ml_private_pool_at(pool, number)->last_stream_pool; link;
       link = stream_pools[link - 1].earlier) {
    for (uint32_t arena = 2 * (link - 1); arena < 2 * link; arena++) {
      ml_cache_list_idle(pool, arena, &pool->idle);
      if (ml_is_expandable(pool, arena)) ml_expandable_note_refill(pool, arena);
    }
  }
}

static uint32_t age_of(const ml_pool *pool, const ml_record *block) {
  return pool->cache_clock - block->cached_at;
}

/* Releases every candidate of at least the mean age. Returns their bytes, or 0 if there is none. */
static uint64_t collect_older_half(ml_pool *pool) {
  uint64_t total_age = 0, count = 0, released = 0;
  for (ml_index each = pool->collectable.first; each; each = ml_pool_record(pool, each)->next) {
    total_age += age_of(pool, ml_pool_record(pool, each));
    count++;
  }
  for (ml_index each = pool->collectable.first, next; each; each = next) {
    const ml_record *idle = ml_pool_record(pool, each);
    next = idle->next;
    if (age_of(pool, idle) >= (double)total_age / (double)count) released += release(pool, each);
  }
  return released;
}

static void collect_garbage(ml_pool *pool) {
  const ml_torch_allocator *self = ml_torch_of(pool);
  uint64_t goal = ml_torch_collection_goal(&self->settings, self->limit);
  while (ml_torch_reserved(self) > goal && collect_older_half(pool) > 0) {
  }
}

static bool is_releasable_oversize(const ml_pool *pool, ml_index block) {
  const ml_record *record = ml_pool_record(pool, block);
  return block && ml_torch_is_oversize(pool, record->size) && ml_is_whole_segment(record);
}

/* One block that is large enough, or else oversize blocks from the largest down. Returns whether
 * enough was released to be worth growing again. */
static bool release_oversize(ml_pool *pool, demand wanted) {
  const ml_torch_settings *settings = settings_of(pool);
  if (settings->max_split == ML_TORCH_NO_MAX_SPLIT || is_expandable(pool, wanted.arena))
    return false;
  uint64_t needed = ml_max(wanted.size, settings->max_split), released = 0;
  ml_index block = ml_cache_best_fit(pool, wanted.arena, needed);
  if (!block) block = ml_cache_largest(pool, wanted.arena);
  for (; released < needed && is_releasable_oversize(pool, block);
       block = ml_cache_largest(pool, wanted.arena))
    released += release(pool, block);
  return released >= needed;
}

/* What is left of a block is smaller than a page, and so is not met again. */
static void unmap_free_blocks(ml_pool *pool, uint32_t arena) {
  ml_torch_counters *stats = stats_of(pool);
  for (ml_index block = ml_cache_best_fit(pool, arena, page_size(pool, arena)), next;
       block && !ml_pool_is_overworked(pool); block = next) {
    next = ml_cache_next_larger(pool, block);
    uint64_t bytes = ml_expandable_unmap(pool, block);
    stats->num_device_free += bytes > 0;
    ML_TORCH_SUBTRACT(tally_of(pool, arena), reserved_bytes, bytes);
  }
}

static void release_private_segments(ml_pool *pool) {
  for (ml_index each = pool->idle.first, next; each; each = next, pool->step_count++) {
    const ml_record *idle = ml_pool_record(pool, each);
    next = idle->next;
    if (stream_pool_of(pool, idle->arena).private_pool && !ml_is_expandable(pool, idle->arena))
      release(pool, each);
  }
}

ML_SELDOM static void release_unused_private_pools(ml_pool *pool) {
  release_private_segments(pool);
  for (uint32_t arena = 0; ml_expandable_take_refilled(pool, &arena); arena++, pool->step_count++) {
    if (!stream_pool_of(pool, arena).private_pool)
      ml_expandable_note_refill(pool, arena);
    else if (!is_in_use(pool, arena))
      unmap_free_blocks(pool, arena);
  }
}

/* Releases all that can be, but for private pools in use, and in a capture the ordinary pool. */
static void release_cache(ml_pool *pool) {
  if (ml_is_capturing(pool)) {
    release_unused_private_pools(pool);
    return;
  }
  for (uint32_t arena = 0; ml_expandable_take_refilled(pool, &arena); arena++)
    if (!is_in_use(pool, arena)) unmap_free_blocks(pool, arena);
  if (settings_of(pool)->is_expandable) {
    release_private_segments(pool);
    return;
  }
  while (pool->collectable.first) release(pool, pool->collectable.first);
  ml_cache_release_idle(pool);
}

/* ---- Finding a block ---- */

static ml_status demand_of(ml_pool *pool, const ml_request *request, demand *wanted) {
  wanted->size = ml_torch_round_size(settings_of(pool), request->bytes);
  return find_arena(pool, request->stream, request->private_pool,
                    wanted->size > ML_TORCH_LARGEST_SMALL, &wanted->arena);
}

static uint64_t reach_of(const ml_pool *pool, ml_index block) {
  const ml_record *record = ml_pool_record(pool, block),
                  *after = ml_pool_record(pool, record->after);
  return record->size + (after->state == ML_HOLE ? after->size : 0);
}

/* A block that could grow into a hole is passed over for as long as the next could grow less. */
static ml_index spare_growable(const ml_pool *pool, ml_index block) {
  if (ml_pool_record(pool, ml_pool_record(pool, block)->after)->state != ML_HOLE) return block;
  for (ml_index next; (next = ml_cache_next_larger(pool, block)); block = next)
    if (reach_of(pool, next) >= reach_of(pool, block)) break;
  return block;
}

/* Only one block is considered: if it is too wasteful, no other is tried. */
static ml_index search(const ml_pool *pool, demand wanted) {
  ml_index best = ml_cache_best_fit(pool, wanted.arena, wanted.size);
  if (best && settings_of(pool)->is_expandable) best = spare_growable(pool, best);
  uint64_t found = ml_pool_record(pool, best)->size;
  if (!ml_torch_is_oversize(pool, found)) return best;
  bool is_close = ml_torch_is_oversize(pool, wanted.size) &&
                  found < wanted.size + settings_of(pool)->max_non_split_rounding;
  return is_close ? best : ML_NONE;
}

static ml_status release_and_grow(ml_pool *pool, const ml_request *request, ml_index *block) {
  demand wanted;
  ML_TRY(demand_of(pool, request, &wanted));
  release_cache(pool);
  ML_TRY(ml_pool_reserve_records(pool));
  return grow(pool, wanted, block);
}

/* The cache is not searched again after the flush, so a request can fail and then succeed. */
static ml_status flush_and_grow(ml_pool *pool, ml_request *request, demand wanted,
                                ml_index *block) {
  ML_TRY(ml_wait_for_inflight(pool, request));
  stats_of(pool)->num_alloc_retries++;
  ml_status status = release_and_grow(pool, request, block);
  if (status != ML_OUT_OF_MEMORY) return status;
  /* Unlike PyTorch we let other threads in during the wait, and they may have refilled the pool. */
  return ml_wait_and_retry(pool, request, ml_room_to_grow(segment_size(pool, wanted.size)),
                           release_and_grow, block);
}

static ml_status borrow_from_private_pools(ml_pool *pool, const ml_request *request, demand wanted,
                                           ml_index *block) {
  const ml_torch_settings *settings = settings_of(pool);
  if (request->private_pool || (settings->is_expandable && !lends_expandable(settings->version)))
    return ML_OUT_OF_MEMORY;
  pool->step_count += 4 * pool->lenders.count; /* Each is a lookup and a search. */
  for (size_t i = 0; i < pool->lenders.count; i++) {
    uint16_t lender = pool->lenders.items[i];
    if (ml_private_pool_at(pool, lender)->is_released) continue;
    ML_TRY(
        find_arena(pool, request->stream, lender, ml_torch_is_large(wanted.arena), &wanted.arena));
    *block = search(pool, wanted);
    if (!*block) continue;
    ml_cache_take(pool, *block);
    return ML_OK;
  }
  return ML_OUT_OF_MEMORY;
}

static bool is_capturing(const ml_pool *pool, const ml_request *request) {
  return ml_is_for_graph(pool, request->private_pool) ||
         (request->private_pool && takes_private_request_for_capture(settings_of(pool)->version));
}

/* A recording that does not mark its captures still shows which frees completed in them. */
ML_SELDOM static void retire_for_private_request(ml_pool *pool, const ml_request *request) {
  ml_graph_retire_joined(pool, request->stream);
  if (!is_capturing(pool, request) ||
      (pool->graph.reuses_joined && ml_private_pool_at(pool, request->private_pool)->is_for_graphs))
    ml_inflight_retire(pool);
}

static bool may_release(const ml_pool *pool, const ml_request *request) {
  return releases_for_captured_request(settings_of(pool)->version) || !is_capturing(pool, request);
}

static ml_status release_and_retry(ml_pool *pool, ml_request *request, demand wanted,
                                   ml_index *block) {
  ml_status status = ML_OUT_OF_MEMORY;
  if (may_release(pool, request) && release_oversize(pool, wanted))
    status = grow(pool, wanted, block);
  if (status != ML_OUT_OF_MEMORY || is_capturing(pool, request)) return status;
  return flush_and_grow(pool, request, wanted, block);
}

static ml_status make_room(ml_pool *pool, ml_request *request, demand wanted, ml_index *block) {
  bool borrows_first = borrows_before_releasing(settings_of(pool)->version);
  ml_status status = ML_OUT_OF_MEMORY;
  if (borrows_first) status = borrow_from_private_pools(pool, request, wanted, block);
  if (status == ML_OUT_OF_MEMORY) status = release_and_retry(pool, request, wanted, block);
  if (status == ML_OUT_OF_MEMORY && !borrows_first)
    status = borrow_from_private_pools(pool, request, wanted, block);
  return status;
}

/* A request that is rejected ends at once, and PyTorch does not count it as out of memory. */
ML_SELDOM static ml_status obtain_block(ml_pool *pool, ml_request *request, demand wanted,
                                        ml_index *block) {
  const ml_torch_allocator *self = ml_torch_of(pool);
  uint64_t rejections = self->rejections;
  ml_torch_note_miss(pool, wanted.size, segment_size(pool, wanted.size));
  if (collects_garbage(pool) && may_release(pool, request)) collect_garbage(pool);
  ml_status status = grow(pool, wanted, block);
  if (status == ML_OUT_OF_MEMORY && self->rejections == rejections)
    status = make_room(pool, request, wanted, block);
  stats_of(pool)->num_ooms += status == ML_OUT_OF_MEMORY && self->rejections == rejections;
  return status;
}

static bool forbids_splitting(const ml_pool *pool, uint32_t arena) {
  uint16_t private_pool = stream_pool_of(pool, arena).private_pool;
  return private_pool && ml_private_pool_at(pool, private_pool)->options.no_split;
}

static bool is_worth_splitting(const ml_pool *pool, const ml_record *block, uint64_t size) {
  const ml_torch_allocator *self = ml_torch_of(pool);
  if (block->size - size < self->least_rest[ml_torch_is_large(block->arena)]) return false;
  if (ML_UNLIKELY(pool->private_pools.count > 0) && forbids_splitting(pool, block->arena))
    return false;
  return !ml_torch_is_oversize(pool, size) || self->settings.is_expandable;
}

/* ---- The path of a request and of a free ---- */

static void count_request(const ml_pool *pool, const ml_record *block, uint64_t size,
                          uint64_t requested) {
  ml_torch_tally tally = tally_of(pool, block->arena);
  if (!is_expandable(pool, block->arena)) ml_torch_count_taken(tally, block, size);
  ml_torch_count_allocated(tally, size, requested);
  if (ml_torch_is_oversize(pool, size)) ml_torch_rise(&stats_of(pool)->oversize_allocations, 1);
}

ML_HOT_PATH static ml_status place(ml_pool *pool, ml_request *request, ml_index *block) {
  demand wanted;
  ML_TRY(demand_of(pool, request, &wanted));
  /* Only the large ordinary pool is ever collected, so only its searches are counted. */
  if (ML_UNLIKELY(request->private_pool))
    retire_for_private_request(pool, request);
  else
    pool->cache_clock += ml_torch_is_large(wanted.arena);
  *block = search(pool, wanted);
  if (ML_LIKELY(*block)) {
    ml_cache_take(pool, *block);
  } else {
    ml_index obtained; /* Only this has its address taken, so `*block` can be a register. */
    ML_TRY(obtain_block(pool, request, wanted, &obtained));
    *block = obtained;
  }

  const ml_record *record = ml_pool_record(pool, *block);
  uint64_t size = is_worth_splitting(pool, record, wanted.size) ? wanted.size : record->size;
  if (!pool->is_skimmed) count_request(pool, record, size, request->bytes);
  if (size < record->size) ml_cache_trim(pool, *block, size);
  return ML_OK;
}

static void note_free(ml_pool *pool, const ml_record *block) {
  if (pool->is_skimmed) return;
  if (ML_UNLIKELY(block->fences)) ml_torch_part_active(stats_of(pool));
  ml_torch_count_freed(tally_of(pool, block->arena), block);
  if (ml_torch_is_oversize(pool, block->size))
    ml_torch_fall(&stats_of(pool)->oversize_allocations, 1);
}

ML_HOT_PATH static void retire(ml_pool *pool, ml_index block) {
  const ml_record *record = ml_pool_record(pool, block);
  ml_torch_tally tally = tally_of(pool, record->arena);
  uint64_t own_size = record->size;
  if (!pool->is_skimmed) ml_torch_count_retired(tally, record);
  unsigned merges = ml_cache_merge(pool, block);
  if (is_expandable(pool, record->arena))
    ml_expandable_note_free(pool, record);
  else if (!pool->is_skimmed)
    ml_torch_count_merged(tally, record, own_size, merges);
  ml_cache_insert(pool, block);
}

ML_HOT_PATH ml_status ml_inlined_alloc(ml_pool *pool, ml_request *request, ml_index *block) {
  return ml_pool_alloc_under(pool, &ml_pytorch_policy, request, block);
}

ML_HOT_PATH ml_status ml_inlined_free(ml_pool *pool, ml_index block) {
  return ml_pool_free_under(pool, &ml_pytorch_policy, block);
}

/* ---- What the pool asks and tells ---- */

static ml_status configure(void *state, const char *options) {
  ml_torch_allocator *self = state;
  return ml_torch_parse_settings(options, &self->settings);
}

static uint64_t share_of_device(const ml_pool *pool, double fraction) {
  return (uint64_t)(fraction * (double)pool->device_bytes);
}

static ml_status start(ml_pool *pool) {
  ml_torch_allocator *self = ml_torch_of(pool);
  ml_torch_settings *settings = &self->settings;
  if (!ml_torch_has_fraction_option(settings->version))
    pool->fraction_option = ML_TORCH_SET_FRACTION_OPTION;
  settings->is_fraction_set |= pool->has_fraction;
  if (pool->has_fraction) settings->fraction = pool->fraction;
  pool->fraction = settings->fraction;
  pool->has_fraction |= ml_torch_has_limit(settings);
  self->limit =
      ml_torch_has_limit(settings) ? share_of_device(pool, settings->fraction) : ML_TORCH_NO_LIMIT;
  self->rejection_limit = settings->rejects_early ? share_of_device(pool, settings->option_fraction)
                                                  : ML_TORCH_NO_LIMIT;
  self->least_rest[false] = ML_TORCH_MIN_BLOCK;
  self->least_rest[true] =
      settings->is_expandable ? ML_TORCH_MIN_BLOCK : ML_TORCH_LARGEST_SMALL + 1;
  pool->policy_limit = ml_min(self->limit, self->rejection_limit);
  pool->records.tie_rule = tie_rule(settings->version);
  pool->graph.reuses_joined = settings->reuses_in_capture;
  pool->graph.marks_frees = marks_frees_in_graphs(settings->version);
  return ML_OK;
}

static void destroy(void *state) {
  ml_torch_allocator *self = state;
  free(self->stream_pools.items);
  free(self->ordinary_stream_pools.items);
  ml_map_destroy(&self->stream_pool_numbers);
}

static void note_release(ml_pool *pool, const ml_record *segment) {
  ml_torch_counters *stats = stats_of(pool);
  stats->num_device_free++;
  ML_TORCH_SUBTRACT(tally_of(pool, segment->arena), segment, 1);
  ML_TORCH_SUBTRACT(tally_of(pool, segment->arena), reserved_bytes, segment->size);
  if (ml_torch_is_oversize(pool, segment->size)) ml_torch_fall(&stats->oversize_segments, 1);
}

static void note(ml_pool *pool, ml_pool_change change, uint32_t number) {
  switch (change) {
  case ML_ARENA_MADE: note_arena(pool, number); break;
  case ML_SEGMENT_RELEASED: note_release(pool, ml_pool_record(pool, number)); break;
  case ML_PRIVATE_POOL_RELEASED: note_private_release(pool, (uint16_t)number); break;
  case ML_WAITING_FOR_ALL: stats_of(pool)->num_sync_all_streams++; break;
  case ML_PEAKS_RESET: ml_torch_reset_peaks(stats_of(pool)); break;
  case ML_LAYOUT_RESTORED: ml_torch_recount(pool); break;
  }
}

static ml_arena_label label(const ml_pool *pool, uint32_t arena) {
  ml_torch_stream_pool owner = stream_pool_of(pool, arena);
  bool is_small = !ml_torch_is_large(arena);
  return (ml_arena_label){is_small ? "small" : "large", true, owner.stream, owner.private_pool,
                          is_small};
}

static const char *warn(const ml_pool *pool, size_t index) {
  return ml_torch_warning(settings_of(pool), index);
}

/* The collector and one of the rules for ties go by the ages of free blocks. */
static bool is_memoryless(const ml_pool *pool) {
  return !collects_garbage(pool) && pool->records.tie_rule != ML_TIES_BY_BLOCK_AGE;
}

/* ---- The model ---- */

static const ml_torch_settings *settings_in(const void *state) {
  return &((const ml_torch_allocator *)state)->settings;
}

static ml_size_rules size_rules(const void *state) {
  const ml_torch_settings *settings = settings_in(state);
  return (ml_size_rules){settings->max_split, settings->is_expandable ? settings->large_segment : 0,
                         expands_private_pools(settings->version)};
}

static uint64_t round_size(const void *state, uint64_t bytes) {
  return ml_torch_round_size(settings_in(state), bytes);
}

static uint64_t most_growth(const char *options, uint64_t bytes) {
  ml_torch_settings settings = ml_recorded_settings(options);
  return ml_torch_most_growth(&settings, bytes);
}

static bool places_alike(const void *state, const void *other) {
  const ml_torch_settings *a = settings_in(state), *b = settings_in(other);
  return a->is_expandable == b->is_expandable && a->max_split == b->max_split &&
         a->large_segment == b->large_segment &&
         memcmp(a->divisions, b->divisions, sizeof a->divisions) == 0;
}

static ml_status find_labelled_arena(ml_pool *pool, ml_arena_label wanted, ml_arena_shape *arena) {
  ML_TRY(find_arena(pool, wanted.stream, wanted.private_pool, !wanted.is_small, &arena->number));
  arena->page = page_size(pool, arena->number);
  arena->span = span_of(pool, arena->number);
  return ML_OK;
}

/* Under a fraction or with expandable segments, a smaller device differs in more than refusals. */
static bool needs_growth(const ml_pool *pool) {
  bool has_cache = pool->idle.first || pool->inflight.blocks.first ||
                   pool->inflight.finished.first || pool->lenders.count > 0;
  return !has_cache && pool->policy_limit == ML_TORCH_NO_LIMIT && !settings_of(pool)->is_expandable;
}

static const ml_policy_model model = {
    .largest_small = ML_TORCH_LARGEST_SMALL,
    .small_segment = ML_TORCH_SMALL_SEGMENT,
    .size_rules = size_rules,
    .round_size = round_size,
    .most_growth = most_growth,
    .places_alike = places_alike,
    .find_arena = find_labelled_arena,
    .needs_growth = needs_growth,
    .statistics = ml_torch_summarize_stats,
};

const ml_policy ml_pytorch_policy = {
    .name = "pytorch",
    .place = place,
    .retire = retire,
    .state_size = sizeof(ml_torch_allocator),
    .fraction_option = ML_TORCH_FRACTION_OPTION,
    .retires_lazily = true,
    .flushes = true,
    .has_private_pools = true,
    .configure = configure,
    .start = start,
    .destroy = destroy,
    .release_cache = release_cache,
    .note_free = note_free,
    .note = note,
    .label = label,
    .warn = warn,
    .check = ml_torch_check_stats,
    .torch_stats = ml_torch_read_stats,
    .is_memoryless = is_memoryless,
    .stands_for = ml_torch_stands_for,
    .own_alloc = ml_inlined_alloc,
    .own_free = ml_inlined_free,
    .model = &model,
};

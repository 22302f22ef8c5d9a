#include "pool/cache.h"

#include "core/error.h"
#include "core/inlining.h"
#include "pool/policy/policy.h"

static ml_arena *find_arena(const ml_pool *pool, uint32_t arena) {
  return ML_LIKELY(arena < pool->arenas.count) ? pool->arenas.items[arena] : NULL;
}

ml_status ml_cache_provide_arena(ml_pool *pool, uint32_t arena) {
  if (arena == ML_NO_ARENA || find_arena(pool, arena)) return ML_OK;
  while (pool->arenas.count <= arena) ML_TRY(ml_array_append(&pool->arenas, NULL));
  ML_TRY(ml_fit_tree_provide(&pool->size_bounds, pool->arenas.count));
  ML_TRY(ml_pool_create_arena(pool, &pool->arenas.items[arena]));
  pool->arenas.items[arena]->idle = &pool->idle;
  pool->arenas.items[arena]->size_bound = arena < pool->bounded_arenas ? 0 : UINT64_MAX;
  ml_policy_note(pool, ML_ARENA_MADE, arena);
  return ML_OK;
}

ml_status ml_cache_grow(ml_pool *pool, uint32_t arena, uint64_t bytes, ml_index *block) {
  if (bytes > pool->limit - pool->reserved_bytes) return ML_OUT_OF_MEMORY;
  ML_TRY(ml_cache_provide_arena(pool, arena));
  uint64_t address;
  ML_TRY(pool->backend->ops->allocate(pool->backend, bytes, &address));

  *block = ml_records_take_segment(&pool->records, address, bytes, arena);
  pool->reserved_bytes += bytes;
  ml_peaks_lift(&pool->peaks.recent, ml_pool_gauges(pool));
  return ML_OK;
}

void ml_cache_release(ml_pool *pool, ml_index block) {
  const ml_record *segment = ml_pool_record(pool, block);
  ML_ASSERT(segment->state == ML_DETACHED && ml_is_whole_segment(segment));
  ml_policy_note(pool, ML_SEGMENT_RELEASED, block);
  pool->reserved_bytes -= segment->size;
  pool->backend->ops->release(pool->backend, segment->address, segment->size);
  ml_records_recycle(&pool->records, block);
}

ML_SELDOM void ml_cache_release_idle(ml_pool *pool) {
  for (ml_index block; (block = pool->idle.first);) {
    ml_cache_take(pool, block);
    ml_cache_release(pool, block);
  }
}

void ml_cache_list_idle(ml_pool *pool, uint32_t number, ml_list *list) {
  ml_arena *arena = find_arena(pool, number);
  if (!arena) return;
  for (ml_index block = ml_cache_best_fit(pool, number, 0); block;
       block = ml_cache_next_larger(pool, block)) {
    if (!ml_is_whole_segment(ml_pool_record(pool, block))) continue;
    ml_list_remove(arena->idle, pool->records.items, block);
    ml_list_append(list, pool->records.items, block);
  }
  arena->idle = list;
}

ml_index ml_cache_best_fit(const ml_pool *pool, uint32_t arena, uint64_t size) {
  const ml_arena *found = find_arena(pool, arena);
  return ML_LIKELY(found) ? ml_arena_best_fit(found, pool->records.items, size) : ML_NONE;
}

ml_index ml_cache_largest(const ml_pool *pool, uint32_t arena) {
  const ml_arena *found = find_arena(pool, arena);
  return found ? ml_arena_largest(found, pool->records.items) : ML_NONE;
}

ml_index ml_cache_next_larger(const ml_pool *pool, ml_index block) {
  return ml_arena_next(pool->arenas.items[ml_pool_record(pool, block)->arena], pool->records.items,
                       block);
}

void ml_cache_take(ml_pool *pool, ml_index block) {
  ml_record *record = ml_pool_record(pool, block);
  ML_ASSERT(record->state == ML_FREE);
  ml_records_prefetch(&pool->records, record->after);
  ml_arena *arena = pool->arenas.items[record->arena];
  ml_arena_remove(arena, pool->records.items, block);
  if (ml_is_whole_segment(record)) ml_list_remove(arena->idle, pool->records.items, block);
  record->state = ML_DETACHED;
  record->fences = 0;
}

ML_SELDOM static void set_size_bound(ml_pool *pool, uint32_t arena, uint64_t size) {
  pool->arenas.items[arena]->size_bound = size;
  ml_fit_tree_put(&pool->size_bounds, (ml_fit){.size = size, .number = arena});
}

void ml_cache_insert(ml_pool *pool, ml_index block) {
  ml_record *record = ml_pool_record(pool, block);
  ML_ASSERT(record->state == ML_DETACHED && find_arena(pool, record->arena));
  ml_arena *arena = pool->arenas.items[record->arena];
  record->state = ML_FREE;
  record->cached_at = pool->cache_clock;
  ml_arena_insert(arena, pool->records.items, block);
  if (ml_is_whole_segment(record)) ml_list_append(arena->idle, pool->records.items, block);
  if (ML_UNLIKELY(record->size > arena->size_bound))
    set_size_bound(pool, record->arena, record->size);
}

void ml_cache_trim(ml_pool *pool, ml_index block, uint64_t size) {
  ml_cache_insert(pool, ml_records_cut_back(&pool->records, block, size));
  ml_records_rank_piece(&pool->records, block);
}

/* A neighbour is no whole segment, and so on no list. */
static bool merge_if_free(ml_pool *pool, ml_index block, ml_index neighbour) {
  const ml_record *other = ml_pool_record(pool, neighbour);
  if (other->state != ML_FREE) return false;
  ml_arena_remove(pool->arenas.items[other->arena], pool->records.items, neighbour);
  ml_records_absorb(&pool->records, block, neighbour);
  return true;
}

unsigned ml_cache_merge(ml_pool *pool, ml_index block) {
  const ml_record *record = ml_pool_record(pool, block);
  ml_records_prefetch(&pool->records, record->after);
  unsigned merges = merge_if_free(pool, block, record->before);
  return merges + merge_if_free(pool, block, record->after);
}

ML_HOT_PATH void ml_cache_put(ml_pool *pool, ml_index block) {
  ml_cache_merge(pool, block);
  ml_cache_insert(pool, block);
}

void ml_cache_put_in(ml_pool *pool, uint32_t arena, ml_index block) {
  ml_record *records = pool->records.items, *record = &records[block];
  record->arena = arena;
  if (records[record->before].arena == arena) merge_if_free(pool, block, record->before);
  if (records[record->after].arena == arena) merge_if_free(pool, block, record->after);
  ml_cache_insert(pool, block);
}

uint64_t ml_cache_headroom(const ml_pool *pool) {
  return ml_min(pool->limit - pool->reserved_bytes,
                pool->backend->ops->memory_info(pool->backend).obtainable);
}

/* Whether the arena has a block of that size. If not, its bound is lowered to what it has. */
static bool confirm_bound(ml_pool *pool, uint32_t arena, uint64_t size) {
  uint64_t largest = ml_pool_record(pool, ml_cache_largest(pool, arena))->size;
  if (largest < size) set_size_bound(pool, arena, largest);
  return largest >= size;
}

/* Most pools are never searched in this way, so an arena gets a bound only at its first search. */
static void bound_new_arenas(ml_pool *pool) {
  for (; pool->bounded_arenas < pool->arenas.count; pool->bounded_arenas++)
    if (find_arena(pool, pool->bounded_arenas))
      confirm_bound(pool, pool->bounded_arenas, UINT64_MAX);
}

uint32_t ml_cache_first_arena(ml_pool *pool, uint32_t from, uint64_t size) {
  bound_new_arenas(pool);
  ml_fit least = {.size = size, .number = from};
  for (const ml_fit *bound; (bound = ml_fit_tree_first(&pool->size_bounds, least));)
    if (confirm_bound(pool, bound->number, size)) return bound->number;
  return ML_NO_ARENA;
}

uint64_t ml_cache_largest_size(ml_pool *pool) {
  bound_new_arenas(pool);
  for (const ml_fit *bound; (bound = ml_fit_tree_largest(&pool->size_bounds));)
    if (confirm_bound(pool, bound->number, bound->size)) return bound->size;
  return 0;
}

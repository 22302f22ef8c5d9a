#include "pool/expandable.h"

#include "core/error.h"
#include "memlab/units.h"
#include "pool/cache.h"

static ml_expanse *expanse_of(const ml_pool *pool, uint32_t arena) {
  return &pool->expanses.items[arena];
}

static const ml_range_ops *ranges_of(const ml_pool *pool) { return pool->backend->ops->ranges; }

static void list_hole(ml_pool *pool, ml_index hole) {
  ml_record *records = pool->records.items;
  ml_list *holes = &expanse_of(pool, records[hole].arena)->holes;
  ml_index later = ML_NONE, earlier = holes->last;
  for (; earlier && records[earlier].address > records[hole].address;
       earlier = records[earlier].previous, pool->effort++)
    later = earlier;
  records[hole].state = ML_HOLE;
  records[hole].previous = earlier;
  records[hole].next = later;
  *(earlier ? &records[earlier].next : &holes->first) = hole;
  *(later ? &records[later].previous : &holes->last) = hole;
}

static void unlist_hole(ml_pool *pool, ml_index hole) {
  ml_record *record = ml_pool_record(pool, hole);
  ml_list_remove(&expanse_of(pool, record->arena)->holes, pool->records.items, hole);
  record->state = ML_LOOSE;
}

static ml_status check_page(ml_pool *pool, uint64_t page) {
  uint64_t granularity;
  ML_TRY(ranges_of(pool)->granularity(pool->backend, &granularity));
  if (page % granularity == 0) return ML_OK;
  return ml_fail(ML_NOT_SUPPORTED, "the device cannot map pages of %s, only multiples of %s",
                 ml_format_size(page).text, ml_format_size(granularity).text);
}

ml_status ml_expandable_reserve(ml_pool *pool, uint32_t arena, uint64_t page, uint64_t bytes,
                                ml_index *hole) {
  ML_TRY(check_page(pool, page));
  ML_TRY(ml_pool_reserve_records(pool));
  ML_TRY(ml_cache_provide_arena(pool, arena));
  while (pool->expanses.count <= arena) {
    ML_TRY(ml_array_reserve(&pool->expanses, 1));
    ml_array_push(&pool->expanses, (ml_expanse){0});
  }
  ml_expanse *expanse = expanse_of(pool, arena);
  uint64_t address;
  ML_TRY(ml_array_reserve(&expanse->starts, 1));
  ML_TRY(ranges_of(pool)->reserve(pool->backend, bytes, &address));
  expanse->page = page;
  ml_array_push(&expanse->starts, address);

  *hole = ml_records_take(&pool->records);
  ml_record *record = ml_pool_record(pool, *hole);
  record->address = address;
  record->size = bytes;
  record->arena = arena;
  ml_records_rank_segment(&pool->records, *hole);
  list_hole(pool, *hole);
  return ML_OK;
}

/* A real device can unmap only what it mapped as one piece, so it gets each page by itself. */
static uint64_t piece_size(const ml_pool *pool, uint32_t arena, uint64_t bytes) {
  return pool->backend->ops->is_simulated ? bytes : expanse_of(pool, arena)->page;
}

static void unmap_pages(const ml_pool *pool, uint32_t arena, uint64_t address, uint64_t bytes) {
  uint64_t piece = piece_size(pool, arena, bytes);
  for (uint64_t done = 0; done < bytes; done += piece)
    ranges_of(pool)->unmap(pool->backend, address + done, piece);
}

static ml_status map_pages(ml_pool *pool, uint32_t arena, uint64_t address, uint64_t bytes) {
  if (bytes > pool->limit - pool->reserved_bytes) return ML_OUT_OF_MEMORY;
  uint64_t piece = piece_size(pool, arena, bytes);
  for (uint64_t done = 0; done < bytes; done += piece) {
    ml_status status = ranges_of(pool)->map(pool->backend, address + done, piece);
    if (status == ML_OK) continue;
    unmap_pages(pool, arena, address, done);
    return status;
  }
  pool->reserved_bytes += bytes;
  ml_peaks_lift(&pool->peaks.recent, ml_pool_gauges(pool));
  return ML_OK;
}

typedef struct remains {
  ml_index front, back; /* Either may be none. */
} remains;

/* Cuts a loose block down to a part of itself. */
static remains cut_out(ml_pool *pool, ml_index block, uint64_t offset, uint64_t bytes) {
  remains left = {0};
  if (offset > 0) left.front = ml_records_cut_front(&pool->records, block, offset);
  if (bytes < ml_pool_record(pool, block)->size)
    left.back = ml_records_cut_back(&pool->records, block, bytes);
  if (left.front) ml_records_rank_piece(&pool->records, left.front);
  if (left.back) ml_records_rank_piece(&pool->records, left.back);
  return left;
}

ml_status ml_expandable_map(ml_pool *pool, ml_index hole, uint64_t offset, uint64_t bytes,
                            ml_index *block) {
  ML_TRY(ml_pool_reserve_records(pool));
  const ml_record *record = ml_pool_record(pool, hole);
  ML_TRY(map_pages(pool, record->arena, record->address + offset, bytes));
  unlist_hole(pool, hole);
  remains left = cut_out(pool, hole, offset, bytes);
  if (left.front) list_hole(pool, left.front);
  if (left.back) list_hole(pool, left.back);
  ml_cache_put(pool, hole);
  *block = hole;
  return ML_OK;
}

/* The entry for the segment that holds the address. */
static uint64_t *start_of(const ml_expanse *expanse, uint64_t address) {
  uint64_t *nearest = expanse->starts.items;
  for (size_t i = 1; i < expanse->starts.count; i++)
    if (address - expanse->starts.items[i] < address - *nearest)
      nearest = &expanse->starts.items[i];
  return nearest;
}

static void merge_if_hole(ml_pool *pool, ml_index hole, ml_index neighbour) {
  if (ml_pool_record(pool, neighbour)->state != ML_HOLE) return;
  unlist_hole(pool, neighbour);
  ml_records_absorb(&pool->records, hole, neighbour);
}

static void keep_as_hole(ml_pool *pool, ml_index hole) {
  const ml_record *record = ml_pool_record(pool, hole);
  merge_if_hole(pool, hole, record->before);
  merge_if_hole(pool, hole, record->after);
  if (!ml_is_whole_segment(record)) {
    list_hole(pool, hole);
    return;
  }
  ml_expanse *expanse = expanse_of(pool, record->arena);
  uint64_t *start = start_of(expanse, record->address);
  pool->effort += expanse->starts.count;
  *start = expanse->starts.items[--expanse->starts.count];
  ranges_of(pool)->unreserve(pool->backend, record->address, record->size);
  ml_records_recycle(&pool->records, hole);
}

void ml_expandable_drop(ml_pool *pool, ml_index hole) {
  unlist_hole(pool, hole);
  keep_as_hole(pool, hole);
}

uint64_t ml_expandable_unmap(ml_pool *pool, ml_index block) {
  if (ml_pool_reserve_records(pool) != ML_OK) {
    pool->has_lacked_memory = true;
    return 0;
  }
  const ml_record *record = ml_pool_record(pool, block);
  const ml_expanse *expanse = expanse_of(pool, record->arena);
  uint64_t page = expanse->page, position = record->address - *start_of(expanse, record->address);
  uint64_t offset = ml_round_up_to_multiple(position, page) - position;
  uint64_t bytes = (record->size - ml_min(offset, record->size)) / page * page;
  pool->effort += expanse->starts.count;
  if (bytes == 0) return 0;

  unmap_pages(pool, record->arena, record->address + offset, bytes);
  pool->reserved_bytes -= bytes;
  ml_cache_take(pool, block);
  remains left = cut_out(pool, block, offset, bytes);
  if (left.front) ml_cache_put(pool, left.front);
  if (left.back) ml_cache_put(pool, left.back);
  keep_as_hole(pool, block);
  return bytes;
}

void ml_expandable_abandon(const ml_pool *pool, const ml_record *first) {
  uint64_t mapped_from = first->address, end = first->address;
  for (const ml_record *block = first; block->state != ML_SPARE;
       block = ml_pool_record(pool, block->after)) {
    end = block->address + block->size;
    if (block->state != ML_HOLE) continue;
    unmap_pages(pool, first->arena, mapped_from, block->address - mapped_from);
    mapped_from = end;
  }
  unmap_pages(pool, first->arena, mapped_from, end - mapped_from);
  ranges_of(pool)->unreserve(pool->backend, first->address, end - first->address);
}

#include "pool/expandable.h"

#include "core/error.h"
#include "core/inlining.h"
#include "memlab/units.h"

static ml_expandable_segment *expandable_segment_of(const ml_pool *pool, uint32_t arena) {
  return &pool->expandable_segments.items[arena];
}

static const ml_range_ops *ranges_of(const ml_pool *pool) { return pool->backend->ops->ranges; }

static void set_bound(ml_pool *pool, ml_index hole, uint64_t bytes) {
  ml_record *record = ml_pool_record(pool, hole);
  record->has_bound = bytes != UINT64_MAX;
  ml_fit_tree_put(&expandable_segment_of(pool, record->arena)->holes,
                  (ml_fit){.address = record->address, .size = bytes, .number = hole});
}

ML_SELDOM void ml_expandable_forget_bound(ml_pool *pool, ml_index hole) {
  set_bound(pool, hole, UINT64_MAX);
}

ML_SELDOM void ml_expandable_note_refill(ml_pool *pool, uint32_t arena) {
  expandable_segment_of(pool, arena)->is_refilled = true;
  ml_fit_tree_put(&pool->refilled_arenas, (ml_fit){.number = arena});
}

bool ml_expandable_take_refilled(ml_pool *pool, uint32_t *arena) {
  const ml_fit *found = ml_fit_tree_first(&pool->refilled_arenas, (ml_fit){.number = *arena});
  if (!found) return false;
  *arena = found->number;
  expandable_segment_of(pool, *arena)->is_refilled = false;
  ml_fit_tree_remove(&pool->refilled_arenas, *found);
  return true;
}

/* No call adds more than one hole to those that there were. */
static ml_status reserve_hole(ml_pool *pool, uint32_t arena) {
  ML_TRY(ml_pool_reserve_records(pool));
  return ml_array_reserve(&expandable_segment_of(pool, arena)->holes, 1);
}

static void list_hole(ml_pool *pool, ml_index hole) {
  ml_pool_record(pool, hole)->state = ML_HOLE;
  ml_expandable_forget_bound(pool, hole);
}

static void unlist_hole(ml_pool *pool, ml_index hole) {
  ml_record *record = ml_pool_record(pool, hole);
  ml_fit_tree_remove(&expandable_segment_of(pool, record->arena)->holes,
                     (ml_fit){.address = record->address, .number = hole});
  record->state = ML_DETACHED;
}

ml_index ml_expandable_hole_up_to(const ml_pool *pool, uint32_t arena, uint64_t address) {
  if (!ml_is_expandable(pool, arena)) return ML_NONE;
  const ml_fit *hole = ml_fit_tree_last_up_to(&expandable_segment_of(pool, arena)->holes, address);
  return hole ? hole->number : ML_NONE;
}

static bool is_in_a_run(const ml_record *block) {
  return block->state == ML_FREE || block->state == ML_HOLE;
}

/* The start of the hole's run, if that is long enough. Otherwise its holes learn its length. */
static ml_index try_run(ml_pool *pool, ml_index hole, uint64_t size) {
  const ml_record *records = pool->records.items;
  ml_index start = hole;
  for (; is_in_a_run(&records[records[start].before]); pool->step_count++)
    start = records[start].before;
  uint64_t length = 0;
  for (ml_index each = start; is_in_a_run(&records[each]); each = records[each].after) {
    length += records[each].size;
    if (length >= size) return start;
    pool->step_count++;
  }
  for (ml_index each = start; is_in_a_run(&records[each]); each = records[each].after)
    if (records[each].state == ML_HOLE) set_bound(pool, each, length);
  return ML_NONE;
}

ml_index ml_expandable_find_run(ml_pool *pool, uint32_t arena, uint64_t size) {
  if (!ml_is_expandable(pool, arena)) return ML_NONE;
  const ml_fit_tree *holes = &expandable_segment_of(pool, arena)->holes;
  ml_index start = ML_NONE;
  for (const ml_fit *hole; !start && (hole = ml_fit_tree_first(holes, (ml_fit){.size = size}));)
    start = try_run(pool, hole->number, size);
  return start;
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
  ML_TRY(ml_cache_provide_arena(pool, arena));
  while (pool->expandable_segments.count <= arena)
    ML_TRY(ml_array_append(&pool->expandable_segments, (ml_expandable_segment){0}));
  ml_expandable_segment *expandable = expandable_segment_of(pool, arena);
  uint64_t address;
  ML_TRY(ml_fit_tree_provide(&pool->refilled_arenas, pool->expandable_segments.count));
  ML_TRY(reserve_hole(pool, arena));
  ML_TRY(ml_array_reserve(&expandable->starts, 1));
  ML_TRY(ranges_of(pool)->reserve(pool->backend, bytes, &address));
  if (bytes > UINT64_MAX - address) { /* A replay may take it from a recording. */
    ranges_of(pool)->unreserve(pool->backend, address, bytes);
    return ml_fail(ML_LIMIT_REACHED, "an expandable segment would run past the last address");
  }
  expandable->page = page;
  ml_fit_tree_put(&expandable->starts,
                  (ml_fit){.address = address, .number = ++expandable->last_number});

  *hole = ml_records_take_segment(&pool->records, address, bytes, arena);
  list_hole(pool, *hole);
  return ML_OK;
}

/* A real device can unmap only what it mapped as one piece, so it gets each page by itself. */
static uint64_t piece_size(const ml_pool *pool, uint64_t page, uint64_t bytes) {
  return pool->backend->ops->is_simulated ? bytes : page;
}

static void unmap_pages(const ml_pool *pool, uint32_t arena, uint64_t address, uint64_t bytes) {
  uint64_t page = expandable_segment_of(pool, arena)->page, piece = piece_size(pool, page, bytes);
  for (uint64_t done = 0; done < bytes; done += piece)
    ranges_of(pool)->unmap(pool->backend, address + done, piece, page);
}

static ml_status map_pages(ml_pool *pool, uint32_t arena, uint64_t address, uint64_t bytes) {
  if (bytes > pool->limit - pool->reserved_bytes) return ML_OUT_OF_MEMORY;
  uint64_t page = expandable_segment_of(pool, arena)->page, piece = piece_size(pool, page, bytes);
  for (uint64_t done = 0; done < bytes; done += piece) {
    ml_status status = ranges_of(pool)->map(pool->backend, address + done, piece, page);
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

/* Cuts a detached block down to a part of itself. */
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
  ML_TRY(reserve_hole(pool, ml_pool_record(pool, hole)->arena));
  const ml_record *record = ml_pool_record(pool, hole);
  ML_TRY(map_pages(pool, record->arena, record->address + offset, bytes));
  unlist_hole(pool, hole);
  remains left = cut_out(pool, hole, offset, bytes);
  if (left.front) list_hole(pool, left.front);
  if (left.back) list_hole(pool, left.back);
  ml_cache_put(pool, hole);
  ml_expandable_note_free(pool, ml_pool_record(pool, hole));
  *block = hole;
  return ML_OK;
}

/* The entry for the segment that holds the address. */
static ml_fit start_of(const ml_expandable_segment *expandable, uint64_t address) {
  return *ml_fit_tree_last_up_to(&expandable->starts, address);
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
  ml_expandable_segment *expandable = expandable_segment_of(pool, record->arena);
  ml_fit_tree_remove(&expandable->starts, start_of(expandable, record->address));
  ranges_of(pool)->unreserve(pool->backend, record->address, record->size);
  ml_records_recycle(&pool->records, hole);
}

void ml_expandable_drop(ml_pool *pool, ml_index hole) {
  unlist_hole(pool, hole);
  keep_as_hole(pool, hole);
}

uint64_t ml_expandable_unmap(ml_pool *pool, ml_index block) {
  if (reserve_hole(pool, ml_pool_record(pool, block)->arena) != ML_OK) {
    pool->has_lacked_memory = true;
    ml_expandable_note_refill(pool, ml_pool_record(pool, block)->arena);
    return 0;
  }
  const ml_record *record = ml_pool_record(pool, block);
  const ml_expandable_segment *expandable = expandable_segment_of(pool, record->arena);
  uint64_t page = expandable->page;
  uint64_t position = record->address - start_of(expandable, record->address).address;
  uint64_t offset = ml_round_up_to_multiple(position, page) - position;
  uint64_t bytes = (record->size - ml_min(offset, record->size)) / page * page;
  pool->step_count++;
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

#include "pool/policy/rmm/lists.h"

#include <stdlib.h>

#include "core/error.h"
#include "pool/cache.h"

void ml_rmm_lists_destroy(ml_rmm_lists *lists) {
  free(lists->by_stream.items);
  free(lists->opened.items);
}

ml_status ml_rmm_open_list(ml_pool *pool, ml_rmm_lists *lists, uint16_t stream) {
  if (ml_rmm_has_list(lists, stream)) return ML_OK;
  while (lists->by_stream.count <= stream) {
    ML_TRY(ml_array_reserve(&lists->by_stream, 1));
    ml_array_push(&lists->by_stream, (ml_rmm_list){0});
  }
  ML_TRY(ml_array_reserve(&lists->opened, 1));
  ML_TRY(ml_cache_provide_arena(pool, stream));
  ml_array_push(&lists->opened, stream);
  lists->by_stream.items[stream].is_open = true;
  return ML_OK;
}

static ml_queue *queue_of(const ml_pool *pool, uint16_t stream) {
  return pool->streams.items[stream].queue;
}

ml_status ml_rmm_mark_list(ml_pool *pool, ml_rmm_lists *lists, uint16_t stream) {
  return pool->backend->ops->record(queue_of(pool, stream), &lists->by_stream.items[stream].ticket);
}

static ml_status wait_for_list(ml_pool *pool, const ml_rmm_lists *lists, uint16_t stream,
                               uint16_t donor) {
  const ml_backend_ops *ops = pool->backend->ops;
  ml_mark last_use = {queue_of(pool, donor), lists->by_stream.items[donor].ticket};
  return ops->reached(last_use) ? ML_OK : ops->wait(queue_of(pool, stream), last_use);
}

/* The first list that has a fit wins, even if a later one has a better. */
static ml_status find_elsewhere(ml_pool *pool, const ml_rmm_lists *lists, uint16_t stream,
                                uint64_t size, ml_index *block) {
  for (size_t i = 0; i < lists->opened.count; i++) {
    uint16_t donor = lists->opened.items[i];
    pool->effort++;
    *block = ml_cache_best_fit(pool, donor, size);
    if (*block) return wait_for_list(pool, lists, stream, donor);
  }
  return ML_OK;
}

/* The new mark passes the wait on to any stream that later takes these blocks in its turn. */
static ml_status absorb_list(ml_pool *pool, ml_rmm_lists *lists, uint16_t stream, uint16_t donor) {
  ML_TRY(wait_for_list(pool, lists, stream, donor));
  ML_TRY(ml_rmm_mark_list(pool, lists, stream));
  for (ml_index block; (block = ml_cache_largest(pool, donor));) {
    ml_cache_take(pool, block);
    ml_cache_put_in(pool, stream, block);
  }
  return ML_OK;
}

static ml_status find_by_merging(ml_pool *pool, ml_rmm_lists *lists, uint16_t stream, uint64_t size,
                                 ml_index *block) {
  for (size_t i = 0; i < lists->opened.count && !*block; i++) {
    uint16_t donor = lists->opened.items[i];
    pool->effort++;
    if (donor == stream || !ml_cache_largest(pool, donor)) continue;
    ML_TRY(absorb_list(pool, lists, stream, donor));
    *block = ml_cache_best_fit(pool, stream, size);
  }
  return ML_OK;
}

ml_status ml_rmm_find_block(ml_pool *pool, ml_rmm_lists *lists, uint16_t stream, uint64_t size,
                            ml_index *block) {
  *block = ml_cache_best_fit(pool, stream, size);
  if (!*block) ML_TRY(find_elsewhere(pool, lists, stream, size, block));
  return *block ? ML_OK : find_by_merging(pool, lists, stream, size, block);
}

static bool starts_free_segment(const ml_record *records, ml_index first) {
  if (records[first].before) return false;
  for (ml_index block = first; block; block = records[block].after)
    if (records[block].state != ML_FREE) return false;
  return true;
}

static void join_segment(ml_pool *pool, ml_index first) {
  ml_cache_take(pool, first);
  for (ml_index next; (next = ml_pool_record(pool, first)->after);) {
    ml_cache_take(pool, next);
    ml_records_absorb(&pool->records, first, next);
  }
  ml_cache_put(pool, first);
}

void ml_rmm_join_free_segments(ml_pool *pool) {
  pool->effort += pool->records.count / 8; /* A scan in order is that much quicker than a walk. */
  for (ml_index index = 1; index < pool->records.count; index++)
    if (starts_free_segment(pool->records.items, index)) join_segment(pool, index);
}

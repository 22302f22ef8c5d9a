#include "pool/pool.h"

#include <stdlib.h>

#include "core/error.h"
#include "core/inlining.h"
#include "memlab/stream.h"
#include "pool/cache.h"
#include "pool/driver_costs.h"
#include "pool/expandable.h"
#include "pool/graph.h"
#include "pool/inflight.h"
#include "pool/page_table.h"
#include "pool/path.h"
#include "pool/private.h"

/* Later arenas are compact, so that thousands of streams or private pools take little memory. */
enum { FULL_ARENAS = 32 };

static ml_status apply_fraction(ml_pool *pool) {
  if (!pool->has_fraction) return ML_OK;
  if (!(pool->fraction >= 0 && pool->fraction <= 1))
    return ml_fail(ML_INVALID_ARGUMENT, "a memory fraction is from 0 to 1, not %g", pool->fraction);
  if (!pool->policy->fraction_option)
    pool->limit = ml_min(pool->limit, (uint64_t)(pool->fraction * (double)pool->device_bytes));
  return ML_OK;
}

static ml_status initialise(ml_pool *pool, const ml_pool_config *config) {
  ML_TRY(apply_fraction(pool));
  ML_TRY(ml_records_init(&pool->records, config->inherited));
  ML_TRY(ml_tags_init(&pool->tags));
  ML_TRY(ml_inflight_init(&pool->inflight));
  ML_TRY(ml_policy_configure(pool->policy, config->options ? config->options : "",
                             &pool->policy_state));
  uint16_t default_stream;
  ML_TRY(ml_pool_add_stream(pool, &default_stream));
  return pool->policy->start ? pool->policy->start(pool) : ML_OK;
}

ml_status ml_pool_create(const ml_pool_config *config, ml_pool **pool) {
  ML_TRY(ml_parse_driver_costs(config->driver_costs, &config->backend->meter.costs));
  ml_pool *created = malloc(sizeof *created);
  if (!created) return ml_fail_no_host_memory();
  *created = (ml_pool){
      .limit = config->limit ? config->limit : UINT64_MAX,
      .device_bytes = config->device_bytes,
      .policy_limit = UINT64_MAX,
      .fraction = config->fraction,
      .has_fraction = config->has_fraction,
      .fraction_option = config->policy->fraction_option,
      .backend = config->backend,
      .policy = config->policy,
      .most_steps = UINT64_MAX,
      .wait = config->wait,
      .before_wait = config->before_wait,
      .on_completion = config->on_completion,
      .foresight = config->foresight,
      .owner = config->owner,
      .history = {.due = ML_HISTORY_NEVER_DUE},
  };
  ml_status status = initialise(created, config);
  if (status == ML_OK)
    *pool = created;
  else
    ml_pool_destroy(created);
  return status;
}

static void release_everything(const ml_pool *pool) {
  const ml_backend_ops *ops = pool->backend->ops;
  for (ml_index index = 1; index < pool->records.count; index++) {
    const ml_record *first = ml_pool_record(pool, index);
    if (first->state == ML_ADOPTED) {
      ops->drop(pool->backend, first->address, first->size);
    } else if (first->state == ML_SPARE || first->before || ml_range_at(pool, first->address)) {
      continue;
    } else if (ml_is_expandable(pool, first->arena)) {
      ml_expandable_abandon(pool, first);
    } else {
      ops->release(pool->backend, first->address, ml_segment_bytes(pool, first));
    }
  }
}

void ml_pool_destroy(ml_pool *pool) {
  for (size_t i = 0; i < pool->streams.count; i++) {
    pool->backend->ops->destroy_queue(pool->streams.items[i].queue);
    free(pool->streams.items[i].ordered);
  }
  release_everything(pool);
  ml_page_table_destroy(pool);
  for (size_t i = 0; i < pool->arenas.count; i++) free(pool->arenas.items[i]);
  for (size_t i = 0; i < pool->expandable_segments.count; i++) {
    free(pool->expandable_segments.items[i].starts.items);
    free(pool->expandable_segments.items[i].holes.items);
  }
  free(pool->arenas.items);
  free(pool->size_bounds.items);
  free(pool->expandable_segments.items);
  free(pool->refilled_arenas.items);
  free(pool->private_pools.items);
  free(pool->lenders.items);
  free(pool->streams.items);
  free(pool->busy_streams.items);
  ml_peaks_destroy(&pool->peaks);
  ml_policy_destroy_state(pool->policy, pool->policy_state);
  ml_private_destroy(pool->adaptor);
  free(pool->deferred_cause);
  ml_graph_destroy(&pool->graph);
  ml_inflight_destroy(&pool->inflight);
  ml_tags_destroy(&pool->tags);
  ml_records_destroy(&pool->records);
  free(pool);
}

ml_status ml_pool_add_stream(ml_pool *pool, uint16_t *stream) {
  if (pool->streams.count == ML_MAX_STREAMS)
    return ml_fail(ML_LIMIT_REACHED, "a device has at most %d streams", ML_MAX_STREAMS);
  ML_TRY(ml_array_reserve(&pool->streams, 1));
  ML_TRY(ml_array_reserve(&pool->inflight.polled,
                          pool->streams.count + 1 - pool->inflight.polled.count));
  ML_TRY(ml_fit_tree_provide(&pool->busy_streams, pool->streams.count + 1));
  ml_queue *queue;
  ML_TRY(pool->backend->ops->create_queue(pool->backend, &queue));
  *stream = queue->number = (uint16_t)pool->streams.count;
  ml_array_push(&pool->streams, (ml_pool_stream){.queue = queue});
  return ML_OK;
}

void ml_pool_note_work(ml_pool *pool, uint16_t stream) {
  if (pool->streams.items[stream].may_be_busy) return;
  pool->streams.items[stream].may_be_busy = true;
  ml_fit_tree_put(&pool->busy_streams, (ml_fit){.number = stream});
}

bool ml_pool_find_busy_stream(ml_pool *pool, uint32_t *stream) {
  ml_fit from = {.number = *stream};
  for (const ml_fit *found; (found = ml_fit_tree_first(&pool->busy_streams, from));) {
    *stream = found->number;
    if (pool->backend->ops->is_busy(pool->streams.items[*stream].queue)) return true;
    pool->streams.items[*stream].may_be_busy = false;
    ml_fit_tree_remove(&pool->busy_streams, *found);
  }
  return false;
}

void ml_pool_destroy_stream(ml_pool *pool, uint16_t stream) {
  pool->streams.items[stream].is_destroyed = true;
  ml_inflight_trim_stream(&pool->streams.items[stream]);
}

ml_status ml_pool_create_arena(ml_pool *pool, ml_arena **arena) {
  return ml_arena_create(pool->arenas_created++ >= FULL_ARENAS, arena);
}

ml_status ml_pool_add_private(ml_pool *pool, ml_private_pool_options options, uint16_t *number) {
  if (!pool->policy->has_private_pools) ML_TRY(ml_private_adapt_policy(pool));
  if (pool->private_pools.count == ML_MAX_PRIVATE_POOLS)
    return ml_fail(ML_LIMIT_REACHED, "a device has at most %d private pools", ML_MAX_PRIVATE_POOLS);
  ML_TRY(ml_array_reserve(&pool->private_pools, 1));
  ML_TRY(ml_array_reserve(&pool->lenders, 1));
  ml_array_push(&pool->private_pools, (ml_private_pool_state){.options = options});
  *number = (uint16_t)pool->private_pools.count;
  if (options.use_on_oom) ml_array_push(&pool->lenders, *number);
  return ML_OK;
}

ml_status ml_pool_release_private(ml_pool *pool, uint16_t number) {
  if (ml_private_pool_at(pool, number)->is_released) return ML_OK;
  ml_private_pool_at(pool, number)->is_released = true;
  ml_policy_note(pool, ML_PRIVATE_POOL_RELEASED, number);
  return ml_pool_report_deferred(pool);
}

static ml_index hand_out(ml_pool *pool, ml_index detached, const ml_request *request,
                         ml_record_state state) {
  ml_index index = ml_records_renew(&pool->records, detached);
  ml_record *block = ml_pool_record(pool, index);
  ML_ASSERT(block->state == ML_DETACHED && block->size >= request->bytes);
  block->state = (uint16_t)state;
  block->stream = request->stream;
  block->held.requested = request->bytes;
  block->held.tag = request->tag;

  pool->active_bytes += block->size;
  pool->requested_bytes += request->bytes;
  ML_ASSERT(pool->active_bytes <= pool->reserved_bytes && pool->reserved_bytes <= pool->limit);
  /* The peak of reserved bytes is lifted where they grow. */
  ml_peaks *peaks = &pool->peaks.recent;
  ml_lift(&peaks->peak_active_bytes, pool->active_bytes);
  ml_tags_add(&pool->tags, request->tag, request->bytes);
  if (ML_UNLIKELY(pool->requested_bytes > peaks->peak_requested_bytes)) {
    peaks->peak_requested_bytes = pool->requested_bytes;
    ml_tags_note_total(&pool->tags, pool->requested_bytes); /* Their peaks are no more recent. */
  }
  return index;
}

static void take_back(ml_pool *pool, ml_record *block) {
  ML_ASSERT(ml_is_held(block) && block->size <= pool->active_bytes);
  block->state = ML_DETACHED;
  pool->active_bytes -= block->size;
  pool->requested_bytes -= block->held.requested;
  ml_tags_subtract(&pool->tags, block->held.tag, block->held.requested);
}

ml_index ml_pool_hand_out(ml_pool *pool, ml_index detached, const ml_request *request) {
  ml_index block = hand_out(pool, detached, request, ML_LIVE);
  if (ML_UNLIKELY(request->tag != ML_NO_TAG))
    ml_list_append(&pool->tags.items[request->tag].live, pool->records.items, block);
  pool->num_allocs++;
  return block;
}

void ml_pool_take_back(ml_pool *pool, ml_index block) {
  ml_record *record = ml_pool_record(pool, block);
  if (ML_UNLIKELY(record->held.tag != ML_NO_TAG))
    ml_list_remove(&pool->tags.items[record->held.tag].live, pool->records.items, block);
  take_back(pool, record);
  pool->num_frees++;
}

ML_HOT_PATH ml_status ml_pool_alloc(ml_pool *pool, ml_request *request, ml_index *block) {
  if (ML_LIKELY(pool->policy->own_alloc)) return pool->policy->own_alloc(pool, request, block);
  return ml_pool_alloc_under(pool, pool->policy, request, block);
}

ML_HOT_PATH ml_status ml_pool_free(ml_pool *pool, ml_index block) {
  if (ML_LIKELY(pool->policy->own_free)) return pool->policy->own_free(pool, block);
  return ml_pool_free_under(pool, pool->policy, block);
}

void ml_pool_defer(ml_pool *pool, ml_status status) {
  if (status == ML_OK || pool->deferred != ML_OK) return;
  pool->deferred = status;
  pool->deferred_cause = ml_take_cause();
}

ml_status ml_pool_report_deferred(ml_pool *pool) {
  ml_status status = pool->deferred;
  if (ML_LIKELY(status == ML_OK)) return ML_OK;
  ml_restore_cause(pool->deferred_cause);
  pool->deferred = ML_OK;
  pool->deferred_cause = NULL;
  return status;
}

static void release_cache(ml_pool *pool) {
  (pool->policy->release_cache ? pool->policy->release_cache : ml_cache_release_idle)(pool);
}

typedef struct adoption {
  ml_request request; /* First, so that an attempt can find the rest. */
  int file;
} adoption;

static ml_status map(ml_pool *pool, const adoption *wanted, ml_index *detached) {
  uint64_t bytes = wanted->request.bytes, address;
  if (bytes > pool->limit - pool->reserved_bytes) return ML_OUT_OF_MEMORY;
  /* No capacity bounds mappings on a discrete card, so this keeps their sum from overflowing. */
  if (bytes > ML_MAX_CAPACITY - pool->wrapped_bytes) return ML_OUT_OF_MEMORY;
  ML_TRY(pool->backend->ops->adopt(pool->backend, wanted->file, bytes, &address));
  *detached = ml_records_take(&pool->records);
  ml_pool_record(pool, *detached)->address = address;
  ml_pool_record(pool, *detached)->size = bytes;
  return ML_OK;
}

static ml_status release_and_map(ml_pool *pool, const ml_request *request, ml_index *detached) {
  ml_inflight_retire(pool);
  release_cache(pool);
  ML_TRY(ml_pool_reserve_records(pool));
  return map(pool, (const adoption *)request, detached);
}

ML_SELDOM ml_status ml_pool_adopt(ml_pool *pool, int file, ml_request request, ml_index *mapping) {
  adoption wanted = {request, file};
  ml_index detached;
  ML_TRY(ml_pool_reserve_records(pool));
  ml_inflight_observe(pool);
  ml_status status = map(pool, &wanted, &detached);
  if (status == ML_OUT_OF_MEMORY) status = release_and_map(pool, &wanted.request, &detached);
  if (status == ML_OUT_OF_MEMORY)
    status = ml_wait_and_retry(pool, &wanted.request, ml_room_to_grow(request.bytes),
                               release_and_map, &detached);
  if (status != ML_OK) return ml_pool_count_failure(pool, status);

  pool->reserved_bytes += request.bytes;
  ml_lift(&pool->peaks.recent.peak_reserved_bytes, pool->reserved_bytes);
  pool->wrapped_bytes += request.bytes;
  pool->wrapped_allocs++;
  *mapping = hand_out(pool, detached, &request, ML_ADOPTED);
  return ML_OK;
}

ML_SELDOM void ml_pool_drop(ml_pool *pool, ml_index mapping) {
  ml_record *record = ml_pool_record(pool, mapping);
  take_back(pool, record);
  pool->reserved_bytes -= record->size;
  pool->wrapped_bytes -= record->size;
  pool->wrapped_allocs--;
  pool->backend->ops->drop(pool->backend, record->address, record->size);
  ml_records_recycle(&pool->records, mapping);
}

ML_SELDOM ml_status ml_pool_release_cached(ml_pool *pool, uint64_t *bytes) {
  if (pool->policy->flushes && !ml_is_capturing(pool)) ML_TRY(ml_wait_for_inflight(pool, NULL));
  uint64_t before = pool->reserved_bytes;
  ml_inflight_retire(pool);
  release_cache(pool);
  *bytes = before - pool->reserved_bytes;
  return ml_pool_report_deferred(pool);
}

ml_pool_stats ml_pool_read_stats(ml_pool *pool) {
  ml_inflight_observe(pool);
  ml_peaks_fold(pool);
  ml_memory_info device = pool->backend->ops->memory_info(pool->backend);
  return (ml_pool_stats){
      .device_memory_source = device.source,
      .device_total_bytes = device.total,
      .device_free_bytes = device.free,
      .active_bytes = pool->active_bytes,
      .cached_bytes = pool->reserved_bytes - pool->active_bytes,
      .reserved_bytes = pool->reserved_bytes,
      .requested_bytes = pool->requested_bytes,
      .peak_active_bytes = pool->peaks.since_reset.peak_active_bytes,
      .peak_reserved_bytes = pool->peaks.since_reset.peak_reserved_bytes,
      .peak_requested_bytes = pool->peaks.since_reset.peak_requested_bytes,
      .num_allocs = pool->num_allocs,
      .num_frees = pool->num_frees,
      .num_oom = pool->num_oom,
      .num_inflight_park_waits = pool->num_inflight_park_waits,
      .wrapped_bytes = pool->wrapped_bytes,
      .wrapped_allocs = pool->wrapped_allocs,
      .inflight_bytes = pool->inflight.bytes,
  };
}

ML_SELDOM void ml_pool_reset_peaks(ml_pool *pool) {
  ml_inflight_observe(pool);
  ml_peaks_fold(pool);
  pool->peaks.since_reset = ml_pool_gauges(pool);
  ml_policy_note(pool, ML_PEAKS_RESET, 0);
}

/* The decisions of PyTorch 2.10's CUDA caching allocator. Each stream has a small pool and a large
 * one, and nothing passes between any two of them. */
#include "core/error.h"
#include "pool/cache.h"
#include "pool/inflight.h"
#include "pool/policy/policy.h"
#include "pool/policy/pytorch/settings.h"
#include "pool/policy/pytorch/stats.h"
#include "pool/wait.h"

#define MIN_BLOCK 512
#define LARGEST_SMALL ML_MIB
#define SMALL_SEGMENT (2 * ML_MIB)
#define SHARED_LARGE_SEGMENT (20 * ML_MIB)
#define LEAST_WITH_OWN_SEGMENT (10 * ML_MIB)
#define SEGMENT_STEP (2 * ML_MIB)

typedef struct allocator {
  ml_torch_settings settings;
  ml_torch_stats stats;
} allocator;

/* A request after rounding. */
typedef struct demand {
  uint64_t size;
  uint32_t arena;
} demand;

static const ml_torch_settings *settings_of(const ml_pool *pool) {
  return &((const allocator *)pool->policy_state)->settings;
}

static ml_torch_stats *stats_of(const ml_pool *pool) {
  return &((allocator *)pool->policy_state)->stats;
}

static bool is_oversize(const ml_pool *pool, uint64_t size) {
  return size >= settings_of(pool)->max_split;
}

static ml_status configure(void *state, const char *options) {
  allocator *self = state;
  ML_TRY(ml_torch_parse_settings(options, &self->settings));
  self->stats.max_split_size = (int64_t)self->settings.max_split;
  return ML_OK;
}

uint64_t ml_torch_round_size(const ml_torch_settings *settings, uint64_t bytes) {
  uint64_t interval = ml_min(ml_log2(bytes / ML_MIB | 1), ML_TORCH_INTERVALS - 1);
  uint64_t divisions = settings->divisions[interval];
  if (divisions > 1 && (bytes - 1) / MIN_BLOCK >= divisions)
    return ml_round_up(bytes, (UINT64_C(1) << ml_log2(bytes)) / divisions);
  return ml_round_up(bytes, MIN_BLOCK);
}

static demand demand_of(const ml_pool *pool, const ml_request *request) {
  uint64_t size = ml_torch_round_size(settings_of(pool), request->bytes);
  return (demand){size, ml_torch_arena(request->stream, size > LARGEST_SMALL)};
}

static uint64_t segment_size(uint64_t size) {
  if (size <= LARGEST_SMALL) return SMALL_SEGMENT;
  if (size < LEAST_WITH_OWN_SEGMENT) return SHARED_LARGE_SEGMENT;
  return ml_round_up(size, SEGMENT_STEP);
}

/* Only the best fit is considered: if it is too wasteful, no other is tried. */
static ml_index search(const ml_pool *pool, demand wanted) {
  ml_index best = ml_cache_best_fit(pool, wanted.arena, wanted.size);
  uint64_t found = ml_pool_record(pool, best)->size;
  bool too_large = is_oversize(pool, wanted.size)
                       ? found >= wanted.size + settings_of(pool)->max_non_split_rounding
                       : is_oversize(pool, found);
  return too_large ? ML_NONE : best;
}

static ml_status grow(ml_pool *pool, demand wanted, ml_index *block) {
  uint64_t bytes = segment_size(wanted.size);
  ML_TRY(ml_cache_grow(pool, wanted.arena, bytes, block));
  ml_torch_stats *stats = stats_of(pool);
  stats->num_device_alloc++;
  ml_torch_pool_rise(&stats->segment, wanted.arena, 1);
  ml_torch_pool_rise(&stats->reserved_bytes, wanted.arena, bytes);
  if (is_oversize(pool, bytes)) ml_torch_rise(&stats->oversize_segments, 1);
  return ML_OK;
}

static void note_release(ml_pool *pool, const ml_record *segment) {
  ml_torch_stats *stats = stats_of(pool);
  stats->num_device_free++;
  ml_torch_pool_fall(&stats->segment, segment->arena, 1);
  ml_torch_pool_fall(&stats->reserved_bytes, segment->arena, segment->size);
  if (is_oversize(pool, segment->size)) ml_torch_fall(&stats->oversize_segments, 1);
}

/* Releases one block that is large enough, or else oversize blocks from the largest down. Returns
 * whether that came to enough. A free block that is oversize is always a whole segment. */
static bool release_oversize(ml_pool *pool, demand wanted) {
  uint64_t max_split = settings_of(pool)->max_split;
  if (max_split == ML_TORCH_NO_MAX_SPLIT) return false;
  uint64_t needed = ml_max(wanted.size, max_split), released = 0;
  ml_index block = ml_cache_best_fit(pool, wanted.arena, needed);
  if (!block) block = ml_cache_largest(pool, wanted.arena);

  while (released < needed && is_oversize(pool, ml_pool_record(pool, block)->size)) {
    released += ml_pool_record(pool, block)->size;
    ml_cache_take(pool, block);
    ml_cache_release(pool, block);
    block = ml_cache_largest(pool, wanted.arena);
  }
  return released >= needed;
}

static ml_status synchronize(ml_pool *pool, ml_request *request) {
  stats_of(pool)->num_sync_all_streams++;
  ml_inflight_retire(pool);
  return ml_wait_for_inflight(pool, request);
}

static ml_status before_release(ml_pool *pool) { return synchronize(pool, NULL); }

static ml_status release_and_grow(ml_pool *pool, const ml_request *request, ml_index *block) {
  ml_cache_release_idle(pool);
  return grow(pool, demand_of(pool, request), block);
}

/* The cache is not searched again after the flush, so a request can fail and then succeed. */
static ml_status obtain_segment(ml_pool *pool, ml_request *request, demand wanted,
                                ml_index *block) {
  ml_status status = grow(pool, wanted, block);
  if (status == ML_OUT_OF_MEMORY && release_oversize(pool, wanted))
    status = grow(pool, wanted, block);
  if (status != ML_OUT_OF_MEMORY) return status;

  ML_TRY(synchronize(pool, request));
  stats_of(pool)->num_alloc_retries++;
  status = release_and_grow(pool, request, block);
  /* Unlike PyTorch we let other threads in during the wait, and they may have refilled the pool. */
  if (status == ML_OUT_OF_MEMORY)
    status = ml_wait_and_retry(pool, request, ml_room_to_grow(segment_size(wanted.size)),
                               release_and_grow, block);
  stats_of(pool)->num_ooms += status == ML_OUT_OF_MEMORY;
  return status;
}

static bool is_worth_splitting(const ml_pool *pool, demand wanted, uint64_t rest) {
  if (!ml_torch_is_large(wanted.arena)) return rest >= MIN_BLOCK;
  return !is_oversize(pool, wanted.size) && rest > LARGEST_SMALL;
}

static ml_status place(ml_pool *pool, ml_request *request, ml_index *block) {
  demand wanted = demand_of(pool, request);
  *block = search(pool, wanted);
  if (*block)
    ml_cache_take(pool, *block);
  else
    ML_TRY(obtain_segment(pool, request, wanted, block));

  const ml_record *record = ml_pool_record(pool, *block);
  uint64_t inactive_before = ml_is_whole_segment(record) ? 0 : record->size;
  uint64_t rest = record->size - wanted.size;
  if (is_worth_splitting(pool, wanted, rest))
    ml_cache_trim(pool, *block, wanted.size);
  else
    rest = 0;

  ml_torch_stats *stats = stats_of(pool);
  ml_torch_pool_move(&stats->inactive_split, wanted.arena, rest > 0, inactive_before > 0);
  ml_torch_pool_move(&stats->inactive_split_bytes, wanted.arena, rest, inactive_before);
  ml_torch_pool_rise(&stats->allocation, wanted.arena, 1);
  ml_torch_pool_rise(&stats->allocated_bytes, wanted.arena, record->size);
  ml_torch_pool_rise(&stats->active, wanted.arena, 1);
  ml_torch_pool_rise(&stats->active_bytes, wanted.arena, record->size);
  ml_torch_pool_rise(&stats->requested_bytes, wanted.arena, request->bytes);
  if (is_oversize(pool, record->size)) ml_torch_rise(&stats->oversize_allocations, 1);
  return ML_OK;
}

static void note_free(ml_pool *pool, const ml_record *block) {
  ml_torch_stats *stats = stats_of(pool);
  ml_torch_pool_fall(&stats->allocation, block->arena, 1);
  ml_torch_pool_fall(&stats->allocated_bytes, block->arena, block->size);
  if (is_oversize(pool, block->size)) ml_torch_fall(&stats->oversize_allocations, 1);
}

static void retire(ml_pool *pool, ml_index block) {
  const ml_record *record = ml_pool_record(pool, block);
  ml_torch_stats *stats = stats_of(pool);
  uint64_t own_size = record->size;
  ml_torch_pool_fall(&stats->active, record->arena, 1);
  ml_torch_pool_fall(&stats->active_bytes, record->arena, own_size);
  ml_torch_pool_fall(&stats->requested_bytes, record->arena, record->held.requested);

  uint64_t merges = (uint64_t)(ml_pool_record(pool, record->before)->state == ML_FREE) +
                    (ml_pool_record(pool, record->after)->state == ML_FREE);
  ml_cache_put(pool, block);
  uint64_t inactive_after = ml_is_whole_segment(record) ? 0 : record->size;
  ml_torch_pool_move(&stats->inactive_split, record->arena, inactive_after > 0, merges);
  ml_torch_pool_move(&stats->inactive_split_bytes, record->arena, inactive_after,
                     record->size - own_size);
}

static void note_reset(ml_pool *pool) { ml_torch_reset_peaks(stats_of(pool)); }

static ml_arena_label label(uint32_t arena) {
  return (ml_arena_label){ml_torch_is_large(arena) ? "large" : "small", true,
                          ml_torch_stream(arena)};
}

static ml_status check(const ml_pool *pool) { return ml_torch_check_stats(pool, stats_of(pool)); }

const ml_torch_stats *ml_torch_stats_of(const ml_pool *pool) { return stats_of(pool); }

const ml_policy ml_pytorch_policy = {
    .name = "pytorch",
    .state_size = sizeof(allocator),
    .retires_lazily = true,
    .configure = configure,
    .place = place,
    .retire = retire,
    .before_release = before_release,
    .note_free = note_free,
    .note_release = note_release,
    .note_reset = note_reset,
    .label = label,
    .check = check,
};

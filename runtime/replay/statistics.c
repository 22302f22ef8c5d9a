/* What a replay has come to. */
#include <stdlib.h>

#include "core/sized.h"
#include "core/unwinding.h"
#include "pool/describe.h"
#include "pool/policy/model.h"
#include "replay/replay.h"

uint64_t ml_replay_retries(const ml_replay *replay) {
  const ml_policy_model *model = replay->pool->policy->model;
  return model ? model->statistics(replay->pool).retries : replay->summary.retries;
}

static uint64_t usable_bytes(const ml_replay *replay) {
  const ml_pool *pool = replay->pool;
  uint64_t usable = pool->limit;
  if (replay->device.capacity) usable = ml_min(usable, pool->reserved_bytes + replay->device.free);
  bool is_share_of_nothing = pool->policy->fraction_option && !replay->device.capacity;
  if (pool->policy_limit == UINT64_MAX || is_share_of_nothing) return usable;
  return ml_min(usable, pool->policy_limit + pool->wrapped_bytes);
}

ml_replay_summary ml_replay_summary_of(const ml_replay *replay) {
  ml_replay_summary summary = replay->summary;
  summary.driver_allocs = replay->device.allocs;
  summary.driver_frees = replay->device.frees;
  summary.retries = ml_replay_retries(replay);

  const ml_replay_device *device = &replay->device;
  uint64_t capacity = device->capacity ? device->capacity : ML_MAX_CAPACITY;
  summary.least_alike_capacity = capacity - device->least_free;
  summary.most_alike_capacity =
      capacity + ml_min(device->least_shortfall - 1, ML_MAX_CAPACITY - capacity);
  if (replay->pool->has_shown_headroom)
    summary.least_alike_capacity = summary.most_alike_capacity = capacity;
  summary.usable_bytes = usable_bytes(replay);
  return summary;
}

ml_status ml_replay_summarize_sized(const ml_replay *replay, ml_replay_summary *result,
                                    size_t size) {
  ML_TRY(ml_finish("replay", ml_require(replay)));
  ml_replay_summary summary = ml_replay_summary_of(replay);
  return ml_finish("replay", ml_give_sized(result, size, &summary, sizeof summary));
}

ml_status ml_replay_stats_sized(ml_replay *replay, ml_pool_stats *result, size_t size) {
  ML_TRY(ml_finish("replay", ml_require(replay)));
  ml_pool_stats stats = ml_pool_read_stats(replay->pool);
  return ml_finish("replay", ml_give_sized(result, size, &stats, sizeof stats));
}

ml_status ml_replay_lifetime_peaks_sized(ml_replay *replay, ml_peaks *result, size_t size) {
  ML_TRY(ml_finish("replay", ml_require(replay)));
  ml_peaks_fold(replay->pool);
  const ml_peaks *peaks = &replay->pool->peaks.lifetime;
  return ml_finish("replay", ml_give_sized(result, size, peaks, sizeof *peaks));
}

ml_status ml_replay_driver_stats_sized(const ml_replay *replay, ml_driver_stats *result,
                                       size_t size) {
  ML_TRY(ml_finish("replay", ml_require(replay)));
  const ml_driver_stats *stats = &replay->device.base.meter.stats;
  return ml_finish("replay", ml_give_sized(result, size, stats, sizeof *stats));
}

ml_status ml_replay_visit_tags(const ml_replay *replay, ml_tag_visitor *visit, void *context) {
  ML_TRY(ml_finish("replay", ml_require(replay)));
  ML_TRY(ml_finish("replay", ml_require(visit)));
  const ml_tags *tags = &replay->pool->tags;
  for (uint32_t number = 0; number < tags->count; number++) {
    ml_tag_info tag = ml_tags_describe(replay->pool, number);
    if (tags->items[number].was_used) visit(&tag, context);
  }
  return ML_OK;
}

static ml_status visit_unfreed(const ml_replay *self, bool *is_freed, ml_live_visitor *visit,
                               void *context) {
  const ml_track *track = self->track;
  if (self->unclaimed)
    ML_TRY(
        visit(&track->ops.items[self->next_op - 1], self->next_op - 1, self->unclaimed, context));
  for (size_t position = self->next_op; position-- > 0;) {
    const ml_op *op = &track->ops.items[position];
    if (op->kind == ML_OP_FREE) is_freed[op->block] = true;
    if (ml_begins_block(op) && !is_freed[op->block] && self->blocks[op->block])
      ML_TRY(visit(op, position, self->blocks[op->block], context));
  }
  for (uint32_t block = (uint32_t)track->older_blocks.count; block-- > 0;) {
    ml_op request = ml_older_as_op(track, block);
    if (!is_freed[block] && self->blocks[block])
      ML_TRY(visit(&request, ML_NO_OP, self->blocks[block], context));
  }
  return ML_OK;
}

ml_status ml_replay_visit_live(const ml_replay *replay, ml_live_visitor *visit, void *context) {
  bool *is_freed = calloc((size_t)replay->track->block_count + 1, sizeof *is_freed);
  if (!is_freed) return ml_fail_no_host_memory();
  ml_status status = visit_unfreed(replay, is_freed, visit, context);
  free(is_freed);
  return status;
}

static ml_status note_number(const ml_op *request, uint64_t position, ml_index record,
                             void *numbers) {
  (void)position;
  if (request->kind != ML_OP_FAILED_ALLOC) ((uint32_t *)numbers)[record] = request->block + 1;
  return ML_OK;
}

static ml_block number_of(const void *numbers, ml_index record) {
  return ((const uint32_t *)numbers)[record];
}

static ml_status visit_blocks(ml_replay *replay, ml_block_visitor *visit, void *context) {
  ML_TRY(ml_require(replay));
  ML_TRY(ml_require(visit));
  ML_FREED uint32_t *numbers = calloc(replay->pool->records.count, sizeof *numbers);
  if (!numbers) return ml_fail_no_host_memory();
  ML_RELEASED_BY(ml_block_infos_destroy) ml_block_infos blocks = {0};
  /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not follow cleanups */
  ML_TRY(ml_replay_visit_live(replay, note_number, numbers));
  ML_TRY(ml_describe_blocks(replay->pool, &(ml_naming){number_of, numbers, 1}, &blocks));
  for (size_t i = 0; i < blocks.count; i++) visit(&blocks.items[i], context);
  return ML_OK;
}

ml_status ml_replay_visit_blocks(ml_replay *replay, ml_block_visitor *visit, void *context) {
  return ml_finish("replay", visit_blocks(replay, visit, context));
}

ml_status ml_replay_torch_stats_sized(const ml_replay *replay, ml_torch_stats *stats, size_t size) {
  return ml_finish("replay", replay ? ml_give_torch_stats(replay->pool, "the replay", stats, size)
                                    : ml_require(replay));
}

const char *ml_replay_warning(const ml_replay *replay, size_t index) {
  return replay && index < replay->warnings.count ? replay->warnings.items[index] : NULL;
}

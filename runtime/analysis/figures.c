/* What a replay has come to. */
#include "analysis/replay.h"
#include "core/sized.h"
#include "pool/policy/policy.h"
#include "pool/policy/pytorch/allocator.h"

const ml_torch_stats *ml_replay_torch_figures(const ml_replay *replay) {
  return replay->pool->policy == &ml_pytorch_policy ? &ml_torch_of(replay->pool)->stats : NULL;
}

ml_replay_summary ml_replay_summary_of(const ml_replay *replay) {
  ml_replay_summary summary = replay->summary;
  const ml_torch_stats *torch = ml_replay_torch_figures(replay);
  summary.driver_allocs = replay->device.allocs;
  summary.driver_frees = replay->device.frees;
  if (torch) summary.retries = torch->num_alloc_retries;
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
  ml_peak_tracker *peaks = &replay->pool->peaks;
  ml_peaks_fold(peaks, ml_pool_gauges(replay->pool));
  return ml_finish("replay", ml_give_sized(result, size, &peaks->lifetime, sizeof peaks->lifetime));
}

static ml_status give_torch_stats(const ml_replay *replay, ml_torch_stats *result, size_t size) {
  ML_TRY(ml_require(replay));
  const ml_torch_stats *stats = ml_replay_torch_figures(replay);
  if (!stats) return ml_fail(ML_NOT_SUPPORTED, "only the pytorch policy keeps these");
  return ml_give_sized(result, size, stats, sizeof *stats);
}

ml_status ml_replay_torch_stats_sized(const ml_replay *replay, ml_torch_stats *stats, size_t size) {
  return ml_finish("replay", give_torch_stats(replay, stats, size));
}

ml_status ml_replay_visit_tags(const ml_replay *replay, ml_tag_visitor *visit, void *context) {
  ML_TRY(ml_finish("replay", ml_require(replay)));
  ML_TRY(ml_finish("replay", ml_require(visit)));
  const ml_tags *tags = &replay->pool->tags;
  for (uint32_t number = 0; number < tags->count; number++) {
    ml_tag_info tag = ml_tags_describe(tags, number);
    if (tags->items[number].was_used) visit(&tag, context);
  }
  return ML_OK;
}

const char *ml_replay_warning(const ml_replay *replay, size_t index) {
  return replay && index < replay->warnings.count ? replay->warnings.items[index] : NULL;
}

#include "core/array.h"
#include "pool/policy/pytorch/settings.h"

static uint64_t most_divisions(const ml_torch_settings *settings) {
  uint64_t most = 0;
  for (size_t i = 0; i < ML_TORCH_INTERVALS; i++) most = ml_max(most, settings->divisions[i]);
  return most;
}

const char *ml_torch_warning(const ml_torch_settings *settings, size_t index) {
  bool collects = settings->collection_threshold > 0, has_limit = settings->fraction < 1;
  const struct {
    bool applies;
    const char *text;
  } warnings[] = {
      {collects && !has_limit,
       "garbage_collection_threshold has no effect without a memory fraction below 1"},
      {collects && settings->is_expandable,
       "garbage_collection_threshold has no effect with expandable_segments"},
      {settings->max_non_split_rounding != settings->large_segment &&
           settings->max_split == ML_TORCH_NO_MAX_SPLIT,
       "max_non_split_rounding_mb has no effect without max_split_size_mb"},
      {most_divisions(settings) == 1, "roundup_power2_divisions has no effect with 1 division"},
      {settings->has_ignored_unit, "a unit after a number has no effect: PyTorch reads it as MiB"},
      {settings->rejects_early && has_limit && settings->fraction <= settings->option_fraction,
       "throw_on_cudamalloc_oom has no effect with this memory fraction, which is tested first"},
      {settings->reserve.amount > 0 && !settings->is_expandable,
       "expandable_segments_reserve has no effect without expandable_segments"},
      {settings->has_ignored_reserve, "expandable_segments_reserve has no effect unless it is a "
                                      "positive fraction, or GiB as in 40G"},
      {settings->has_reserve_by_class,
       "expandable_segments_reserve_by_class has no effect: memlab's streams have no class"},
      {settings->version < ML_TORCH_OLDEST,
       "versions before 2.10 are not modelled, and decide as 2.10"},
      {settings->version > ML_TORCH_NEWEST,
       "versions after 2.16 are not modelled, and decide as 2.16"},
  };
  for (size_t i = 0; i < ML_COUNT_OF(warnings); i++)
    if (warnings[i].applies && index-- == 0) return warnings[i].text;
  return NULL;
}

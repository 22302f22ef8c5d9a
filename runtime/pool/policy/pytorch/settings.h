/* PYTORCH_CUDA_ALLOC_CONF, as PyTorch 2.10 reads it. */
#ifndef ML_POOL_POLICY_PYTORCH_SETTINGS_H
#define ML_POOL_POLICY_PYTORCH_SETTINGS_H

#include "core/numbers.h"
#include "memlab/status.h"

#define ML_TORCH_MIN_BLOCK 512
#define ML_TORCH_LARGEST_SMALL ML_MIB
#define ML_TORCH_NO_MAX_SPLIT UINT64_MAX

/* Interval i starts at 2^i MiB. The first also serves all below it, the last all above. */
enum { ML_TORCH_INTERVALS = 16 };

typedef struct ml_torch_settings {
  uint64_t max_split;              /* Blocks this large are oversize, and never cut. */
  uint64_t max_non_split_rounding; /* How much too large an oversize block may be. */
  uint64_t divisions[ML_TORCH_INTERVALS];
  double collection_threshold; /* 0 for none. */
  double fraction;
  bool is_expandable;
  bool has_ignored_unit; /* A number of mebibytes was followed by letters. */
} ml_torch_settings;

ml_status ml_torch_parse_settings(const char *text, ml_torch_settings *settings);

/* What a request of at least one byte is rounded up to. */
uint64_t ml_torch_round_size(const ml_torch_settings *settings, uint64_t bytes);

/* Whether a layout that one made could have been made by the other. */
bool ml_torch_places_alike(const ml_torch_settings *a, const ml_torch_settings *b);

/* Why a setting can have no effect, or not the one that was meant. Null past the last. */
const char *ml_torch_warning(const ml_torch_settings *settings, size_t index);

#endif

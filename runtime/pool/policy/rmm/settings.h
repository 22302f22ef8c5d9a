/* The arguments of RMM's pool_memory_resource, as options. */
#ifndef ML_POOL_POLICY_RMM_SETTINGS_H
#define ML_POOL_POLICY_RMM_SETTINGS_H

#include "memlab/status.h"

#define ML_RMM_ALIGNMENT 256
#define ML_RMM_NO_MAXIMUM UINT64_MAX

typedef struct ml_rmm_settings {
  uint64_t initial_size, maximum_size;
  bool reclaims; /* Gives up idle segments to stay under the maximum, as RMM does from 26.10. */
} ml_rmm_settings;

ml_status ml_rmm_parse_settings(const char *text, ml_rmm_settings *settings);

#endif

#include "pool/policy/rmm/settings.h"

#include <inttypes.h>
#include <strings.h>

#include "core/error.h"
#include "memlab/units.h"
#include "pool/policy/options.h"
#include "pool/policy/policy.h"

static ml_status parse_pool_size(const char *text, uint64_t *bytes) {
  ML_TRY(ml_parse_size(text, bytes));
  if (*bytes % ML_RMM_ALIGNMENT == 0) return ML_OK;
  return ml_fail(ML_INVALID_ARGUMENT, "%" PRIu64 " bytes is not a multiple of %d", *bytes,
                 ML_RMM_ALIGNMENT);
}

static ml_status set_initial_size(void *state, char *value) {
  ml_rmm_settings *settings = state;
  return parse_pool_size(value, &settings->initial_size);
}

static ml_status set_maximum_size(void *state, char *value) {
  ml_rmm_settings *settings = state;
  settings->maximum_size = ML_RMM_NO_MAXIMUM;
  return strcasecmp(value, "none") == 0 ? ML_OK : parse_pool_size(value, &settings->maximum_size);
}

static ml_status set_reclaim(void *state, char *value) {
  ml_rmm_settings *settings = state;
  settings->reclaims = strcasecmp(value, "true") == 0;
  if (settings->reclaims || strcasecmp(value, "false") == 0) return ML_OK;
  return ml_fail(ML_INVALID_ARGUMENT, "'%s' is neither true nor false", value);
}

ml_status ml_rmm_parse_settings(const char *text, ml_rmm_settings *settings) {
  static const ml_option options[] = {
      {"initial_size", set_initial_size},
      {"maximum_size", set_maximum_size},
      {"reclaim", set_reclaim},
  };
  const char *policy = ml_rmm_pool_policy.name;
  *settings = (ml_rmm_settings){.maximum_size = ML_RMM_NO_MAXIMUM, .reclaims = true};
  ML_TRY(ml_parse_options(policy, text, options, ML_COUNT_OF(options), settings));
  if (settings->initial_size <= settings->maximum_size) return ML_OK;
  return ml_fail(ML_INVALID_ARGUMENT,
                 "%s policy: initial_size (%" PRIu64 " bytes) is over maximum_size (%" PRIu64 ")",
                 policy, settings->initial_size, settings->maximum_size);
}

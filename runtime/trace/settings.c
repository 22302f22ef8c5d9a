#include "trace/settings.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/error.h"
#include "pool/policy/policy.h"

ml_status ml_note_pool_settings(ml_trace *trace, ml_track *track, const ml_pool *pool,
                                const char *options, const double *fraction) {
  track->limit = pool->limit == UINT64_MAX ? 0 : pool->limit;
  ML_TRY(ml_trace_intern_text(trace, ml_recorded_name(pool->policy), &track->policy));
  if (!fraction || !pool->policy->applies_fraction)
    return ml_trace_intern_text(trace, options, &track->options);

  /* A policy that applies the fraction itself also takes it as an option. */
  char *joined;
  if (asprintf(&joined, "%s%sper_process_memory_fraction:%.17g", options, *options ? "," : "",
               *fraction) < 0)
    return ml_fail_no_host_memory();
  ml_status status = ml_trace_intern_text(trace, joined, &track->options);
  free(joined);
  return status;
}

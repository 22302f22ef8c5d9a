/* Writing a pool's settings on a track, to be the defaults of its replay. */
#ifndef ML_TRACE_SETTINGS_H
#define ML_TRACE_SETTINGS_H

#include "pool/pool.h"
#include "trace/trace.h"

/* Notes its policy, options and limit, which between them hold any memory fraction. */
ml_status ml_note_pool_settings(ml_trace *trace, ml_track *track, const ml_pool *pool,
                                const char *options, const double *fraction);

#endif

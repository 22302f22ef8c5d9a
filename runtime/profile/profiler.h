#ifndef ML_PROFILE_PROFILER_H
#define ML_PROFILE_PROFILER_H

#include "backend/backend.h"
#include "memlab/profiler.h"

/* Records an event whose device time a stopped timer will give, and takes the timer over. */
ml_status ml_profiler_record_timed(ml_profiler *profiler, const ml_op_event *event,
                                   ml_timer *timer);

/* As ml_profiler_record, for an event of the library's own, which needs no copy. */
ml_status ml_profiler_add(ml_profiler *profiler, const ml_op_event *event);

#endif

#ifndef ML_PROFILE_PROFILER_H
#define ML_PROFILE_PROFILER_H

#include "backend/backend.h"
#include "memlab/profiler.h"

/* Records an event whose device time a stopped timer will give, and takes the timer over. */
ml_status ml_profiler_record_timed(ml_profiler *profiler, const ml_op_event *event,
                                   ml_timer *timer);

#endif

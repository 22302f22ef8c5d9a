#ifndef ML_ANALYSIS_PERFETTO_WALK_H
#define ML_ANALYSIS_PERFETTO_WALK_H

#include "analysis/perfetto/process.h"

/* Plays the process's replay from its start, and writes all its events. */
ml_status ml_process_write(ml_process *process);

#endif

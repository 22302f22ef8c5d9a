#ifndef ML_CORE_PROGRESS_H
#define ML_CORE_PROGRESS_H

#include "memlab/progress.h"

/* These come in pairs, which may nest. The name must last until the end. */
void ml_progress_begin(ml_activity activity, const char *name);
void ml_progress_end(void);

/* Does nothing unless that is the only activity under way. */
void ml_progress_update(ml_activity activity, uint64_t done, uint64_t total);

#endif

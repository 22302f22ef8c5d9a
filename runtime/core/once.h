/* A step that is tried once in the process, and whose outcome stands from then on. */
#ifndef ML_CORE_ONCE_H
#define ML_CORE_ONCE_H

#include <pthread.h>

#include "memlab/status.h"

typedef struct ml_once {
  pthread_mutex_t lock;
  bool has_run;
  ml_status status;
  char *cause;
} ml_once;

#define ML_ONCE                                                                                    \
  { .lock = PTHREAD_MUTEX_INITIALIZER }

/* If the step failed, every caller gets its status and its cause. */
ml_status ml_run_once(ml_once *once, ml_status step(void));

#endif

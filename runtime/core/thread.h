#ifndef ML_CORE_THREAD_H
#define ML_CORE_THREAD_H

#include <pthread.h>

#include "memlab/status.h"

/* The thread takes no signals, which belong to the program's own threads. */
ml_status ml_thread_start(pthread_t *thread, void *body(void *), void *argument);

#endif

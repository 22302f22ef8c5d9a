#include "core/thread.h"

#include <signal.h>
#include <string.h>

#include "core/error.h"

ml_status ml_thread_start(pthread_t *thread, void *body(void *), void *argument) {
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  int error = pthread_create(thread, NULL, body, argument);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  return error ? ml_fail(ML_SYSTEM_ERROR, "cannot start a thread: %s", strerror(error)) : ML_OK;
}

#include "core/once.h"

#include "core/error.h"

ml_status ml_run_once(ml_once *once, ml_status step(void)) {
  pthread_mutex_lock(&once->lock);
  if (!once->has_run) {
    once->status = step();
    if (once->status != ML_OK) once->cause = ml_take_cause();
    once->has_run = true;
  }
  pthread_mutex_unlock(&once->lock);
  if (once->status == ML_OK) return ML_OK;
  return once->cause ? ml_fail(once->status, "%s", once->cause) : ml_fail_no_host_memory();
}

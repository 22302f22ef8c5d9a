/* A process's slices and instants, from its ops. */
#ifndef ML_ANALYSIS_PERFETTO_THREADS_H
#define ML_ANALYSIS_PERFETTO_THREADS_H

#include "analysis/perfetto/process.h"

/* An op as it turned out, with its place in the track and in the export. */
typedef struct ml_placed_op {
  ml_op op;
  size_t position;
  uint64_t time;
} ml_placed_op;

typedef struct ml_threads {
  ml_process *process;
  uint64_t *idle_at; /* By stream: when its queued work ends. */
  ML_ARRAY(ml_placed_op) open_scopes;
  ml_placed_op largest; /* Of the requests that thinning has held back. Of size 0 if none. */
  size_t failures;
} ml_threads;

/* Destroy them even if this fails. */
ml_status ml_threads_begin(ml_threads *self, ml_process *process);
void ml_threads_destroy(ml_threads *self);

void ml_threads_add(ml_threads *self, const ml_placed_op *placed);
void ml_threads_add_retry(ml_threads *self, const ml_placed_op *request);

/* Ends a stride. */
void ml_threads_flush(ml_threads *self);

#endif

/* A host queue: a thread, started by the first job, that runs jobs in order. A ticket is the
 * number of jobs submitted before it. These are the queue operations of ml_backend_ops. */
#ifndef ML_BACKEND_HOST_WORKER_H
#define ML_BACKEND_HOST_WORKER_H

#include "backend/backend.h"

/* Workers that are abandoned together, so that none runs on because another has stopped. */
typedef struct ml_crew {
  bool is_abandoned;
  size_t running_copies;
} ml_crew;

ml_status ml_worker_create(ml_crew *crew, ml_queue **queue);
void ml_worker_abandon(ml_crew *crew);
void ml_worker_destroy(ml_queue *queue);

ml_status ml_worker_launch(ml_queue *queue, uint64_t nanoseconds);
ml_status ml_worker_copy(ml_queue *queue, const ml_transfer *transfer);
ml_status ml_worker_wait(ml_queue *queue, ml_mark mark);

bool ml_worker_is_busy(ml_queue *queue);
ml_status ml_worker_record(ml_queue *queue, uint64_t *ticket);
bool ml_worker_reached(ml_mark mark);
ml_status ml_worker_await_any(const ml_mark *marks, size_t count);

#endif

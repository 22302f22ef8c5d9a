/* Streams: each is a thread, started by its first job. Jobs are numbered across all streams. */
#ifndef FAKE_CUDA_STREAMS_H
#define FAKE_CUDA_STREAMS_H

#include "resources.h"

typedef struct stream {
  resource base;
  struct queue *queue; /* Outlives the stream until its jobs are done. */
} stream;

/* The jobs up to a number, of one stream or, if that is 0, of a whole context. */
typedef struct mark {
  const card *owner;
  uint64_t stream, number;
} mark;

/* Runs without the driver's lock, and not at all in a poisoned context. */
typedef void job_body(card *owner, const void *data);

CUresult find_stream(CUstream handle, stream **found);

/* The job gets a copy of the data. */
mark enqueue(const stream *on, job_body *body, const void *data, size_t size);

mark work_of(const card *owner);
bool is_reached(mark awaited);

/* Lets go of the driver's lock meanwhile, so any resource may be gone afterwards. Returns the
 * context's poison. */
CUresult await(mark awaited);

/* Poisons the context, for a job that holds no lock. */
void fault(card *owner, CUresult error, const char *culprit, uint64_t address);

#endif

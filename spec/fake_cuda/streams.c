#include "streams.h"

#include <inttypes.h>
#include <signal.h>
#include <stddef.h>
#include <string.h>

#include "memory.h"

typedef struct job {
  uint64_t number;
  job_body *body;
  STAILQ_ENTRY(job) link;
  max_align_t data[];
} job;

typedef struct queue {
  card *owner;
  uint64_t stream;
  STAILQ_HEAD(, job) jobs; /* A job stays first while it runs. */
  pthread_cond_t woken;
  bool is_started, is_closed;
  LIST_ENTRY(queue) link;
} queue;

static LIST_HEAD(, queue) queues;
static uint64_t last_number;
static pthread_cond_t job_ended = PTHREAD_COND_INITIALIZER;

static void free_queue(queue *freed) {
  LIST_REMOVE(freed, link);
  pthread_cond_destroy(&freed->woken);
  free(freed);
}

static void run_first_job(queue *self) {
  job *first = STAILQ_FIRST(&self->jobs);
  if (self->owner->poison == CUDA_SUCCESS) {
    pthread_mutex_unlock(&driver_lock);
    first->body(self->owner, first->data);
    pthread_mutex_lock(&driver_lock);
  }
  STAILQ_REMOVE_HEAD(&self->jobs, link);
  free(first);
  pthread_cond_broadcast(&job_ended);
}

static void *work(void *argument) {
  LOCK();
  queue *self = argument;
  for (;;) {
    while (!STAILQ_EMPTY(&self->jobs)) run_first_job(self);
    if (self->is_closed) break;
    pthread_cond_wait(&self->woken, &driver_lock);
  }
  free_queue(self);
  return NULL;
}

/* Signals belong to the program's own threads, so this one inherits a full mask. */
static void start(queue *self) {
  pthread_t thread;
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  if (pthread_create(&thread, NULL, work, self) != 0) die("cannot start", "a stream's thread");
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  pthread_detach(thread);
  self->is_started = true;
}

static mark work_on(const stream *on) {
  return (mark){on->base.owner, on->base.start, last_number};
}

mark work_of(const card *owner) { return (mark){owner, 0, last_number}; }

mark enqueue(const stream *on, job_body *body, const void *data, size_t size) {
  job *added = must(malloc(sizeof *added + size));
  added->number = ++last_number;
  added->body = body;
  memcpy(added->data, data, size);
  STAILQ_INSERT_TAIL(&on->queue->jobs, added, link);
  if (!on->queue->is_started) start(on->queue);
  pthread_cond_signal(&on->queue->woken);
  return work_on(on);
}

bool is_reached(mark awaited) {
  for (const queue *each = LIST_FIRST(&queues); each; each = LIST_NEXT(each, link)) {
    const job *first = STAILQ_FIRST(&each->jobs);
    bool is_meant = awaited.stream ? each->stream == awaited.stream : each->owner == awaited.owner;
    if (is_meant && first && first->number <= awaited.number) return false;
  }
  return true;
}

CUresult await(mark awaited) {
  while (!is_reached(awaited)) pthread_cond_wait(&job_ended, &driver_lock);
  return awaited.owner->poison;
}

void fault(card *owner, CUresult error, const char *culprit, uint64_t address) {
  LOCK();
  char rule[64];
  snprintf(rule, sizeof rule, "%s access at %#" PRIx64,
           error == CUDA_ERROR_MISALIGNED_ADDRESS ? "misaligned" : "illegal", address);
  violate(culprit, rule);
  owner->poison = error;
}

CUresult find_stream(CUstream handle, stream **found) {
  REQUIRE(handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD, INVALID_HANDLE,
          "a default stream was used");
  *found = find_start(STREAM, address_of(handle));
  REQUIRE(*found, INVALID_HANDLE, "not a live stream");
  return (*found)->base.owner->poison;
}

static void dispose(void *record) {
  queue *closed = ((stream *)record)->queue;
  detach_from(closed->stream);
  closed->is_closed = true;
  pthread_cond_signal(&closed->woken);
  if (!closed->is_started) free_queue(closed);
}

CUresult fake_cuStreamCreate(CUstream *handle, unsigned flags) {
  ENTER(StreamCreate);
  REQUIRE(flags == CU_STREAM_NON_BLOCKING, INVALID_VALUE, "a stream must be NON_BLOCKING");
  queue *jobs = must(calloc(1, sizeof *jobs));
  stream made = {{STREAM, .owner = current_card(), .dispose = dispose}, jobs};
  jobs->owner = current_card();
  jobs->stream = add_resource(&made.base, sizeof made);
  STAILQ_INIT(&jobs->jobs);
  pthread_cond_init(&jobs->woken, NULL);
  LIST_INSERT_HEAD(&queues, jobs, link);
  *handle = pointer_to(jobs->stream);
  return CUDA_SUCCESS;
}

CUresult fake_cuStreamDestroy(CUstream handle) {
  ENTER(StreamDestroy);
  resource *destroyed = find_start(STREAM, address_of(handle));
  REQUIRE(destroyed, INVALID_HANDLE, "not a live stream");
  destroy_resource(destroyed);
  return late_error();
}

CUresult fake_cuStreamQuery(CUstream handle) {
  ENTER(StreamQuery);
  stream *on;
  TRY(find_stream(handle, &on));
  return is_reached(work_on(on)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult fake_cuStreamSynchronize(CUstream handle) {
  ENTER(StreamSynchronize);
  stream *on;
  TRY(find_stream(handle, &on));
  return await(work_on(on));
}

typedef struct callback {
  CUhostFn function;
  void *argument;
} callback;

static void call_back(card *owner, const void *data) {
  (void)owner;
  const callback *called = data;
  run_callback(called->function, called->argument);
}

CUresult fake_cuLaunchHostFunc(CUstream handle, CUhostFn function, void *argument) {
  ENTER(LaunchHostFunc);
  stream *on;
  TRY(find_stream(handle, &on));
  enqueue(on, call_back, &(callback){function, argument}, sizeof(callback));
  return CUDA_SUCCESS;
}

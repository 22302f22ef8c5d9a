/* Events. One that was never recorded has a mark with no jobs, and so reads as complete. */
#include "streams.h"

typedef struct event {
  resource base;
  unsigned flags;
  mark recorded;
  uint64_t recordings, nanoseconds;
} event;

typedef struct recording {
  uint64_t event, ordinal;
} recording;

static CUresult find_event(CUevent handle, event **found) {
  *found = find_start(EVENT, address_of(handle));
  REQUIRE(*found, INVALID_HANDLE, "not a live event");
  return (*found)->base.owner->poison;
}

CUresult fake_cuEventCreate(CUevent *handle, unsigned flags) {
  ENTER(EventCreate);
  REQUIRE(flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING), INVALID_VALUE,
          "unknown flags");
  event made = {{EVENT, .owner = current_card()}, flags, .recorded.owner = current_card()};
  *handle = pointer_to(add_resource(&made.base, sizeof made));
  return CUDA_SUCCESS;
}

CUresult fake_cuEventDestroy(CUevent handle) {
  ENTER(EventDestroy);
  resource *destroyed = find_start(EVENT, address_of(handle));
  REQUIRE(destroyed, INVALID_HANDLE, "not a live event");
  destroy_resource(destroyed);
  return late_error();
}

/* The event may have been destroyed, or recorded again, since this job was queued. */
static void stamp(card *owner, const void *data) {
  (void)owner;
  LOCK();
  const recording *queued = data;
  event *stamped = find_start(EVENT, queued->event);
  if (stamped && stamped->recordings == queued->ordinal) stamped->nanoseconds = nanoseconds_now();
}

CUresult fake_cuEventRecord(CUevent handle, CUstream stream_handle) {
  ENTER(EventRecord);
  event *found;
  stream *on;
  TRY(find_event(handle, &found));
  TRY(find_stream(stream_handle, &on));
  REQUIRE(found->base.owner == on->base.owner, INVALID_HANDLE,
          "the event and the stream are of different contexts");
  recording queued = {found->base.start, ++found->recordings};
  found->recorded = enqueue(on, stamp, &queued, sizeof queued);
  return CUDA_SUCCESS;
}

CUresult fake_cuEventQuery(CUevent handle) {
  ENTER(EventQuery);
  event *found;
  TRY(find_event(handle, &found));
  return is_reached(found->recorded) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult fake_cuEventSynchronize(CUevent handle) {
  ENTER(EventSynchronize);
  event *found;
  TRY(find_event(handle, &found));
  return await(found->recorded);
}

static CUresult find_timed_event(CUevent handle, event **found) {
  TRY(find_event(handle, found));
  REQUIRE(!((*found)->flags & CU_EVENT_DISABLE_TIMING), INVALID_HANDLE, "an event has no timing");
  REQUIRE((*found)->recordings > 0, INVALID_HANDLE, "an event was never recorded");
  return CUDA_SUCCESS;
}

CUresult fake_cuEventElapsedTime(float *milliseconds, CUevent start_handle, CUevent end_handle) {
  ENTER(EventElapsedTime);
  event *start, *end;
  TRY(find_timed_event(start_handle, &start));
  TRY(find_timed_event(end_handle, &end));
  REQUIRE(start->base.owner == end->base.owner, INVALID_HANDLE,
          "the events are of different contexts");
  if (!is_reached(start->recorded) || !is_reached(end->recorded)) return CUDA_ERROR_NOT_READY;
  *milliseconds = (float)(int64_t)(end->nanoseconds - start->nanoseconds) / 1e6F;
  return CUDA_SUCCESS;
}

static void wait_for_mark(card *owner, const void *data) {
  (void)owner;
  LOCK();
  await(*(const mark *)data);
}

CUresult fake_cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned flags) {
  ENTER(StreamWaitEvent);
  event *found;
  stream *on;
  REQUIRE(flags == 0, INVALID_VALUE, "the flags must be 0");
  TRY(find_event(handle, &found));
  TRY(find_stream(stream_handle, &on));
  enqueue(on, wait_for_mark, &found->recorded, sizeof found->recorded);
  return CUDA_SUCCESS;
}

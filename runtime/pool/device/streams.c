/* Streams and events. A call that involves two devices never holds both of their locks. */
#include <inttypes.h>

#include "core/sized.h"
#include "memlab/stream.h"
#include "pool/device/handles.h"
#include "pool/wait.h"

static const ml_backend_ops *ops_of(const ml_slot *slot) { return slot->pool->backend->ops; }

static ml_status queue_of(const ml_slot *slot, ml_stream stream, ml_queue **queue) {
  uint16_t number;
  ML_TRY(ml_resolve_stream(slot, stream, &number));
  *queue = slot->pool->streams.items[number].queue;
  return ML_OK;
}

/* An event that was never recorded cannot lie beyond the stream's work, where none would end it. */
static ml_status mark_of(const ml_slot *slot, ml_event event, ml_mark *mark) {
  ML_TRY(queue_of(slot, event.stream, &mark->queue));
  ML_TRY(ops_of(slot)->record(mark->queue, &mark->ticket));
  mark->ticket = ml_min(mark->ticket, event.ticket);
  return ML_OK;
}

static ml_event end_of(ml_stream stream) { return (ml_event){stream, UINT64_MAX}; }

static ml_status create_stream(const ml_slot *slot, ml_stream *stream) {
  ML_TRY(ml_require(stream));
  uint16_t number;
  ML_TRY(ml_pool_add_stream(slot->pool, &number));
  *stream = ml_default_stream(slot->device) + number;
  return ML_OK;
}

ml_status ml_stream_create(ml_device device, ml_stream *stream) {
  ML_RETURN_LOCKED("stream_create", device, slot, create_stream(slot, stream));
}

static ml_status launch(ml_slot *slot, ml_stream stream, uint64_t nanoseconds) {
  ml_queue *queue;
  ML_TRY(queue_of(slot, stream, &queue));
  ML_TRY(ops_of(slot)->launch(queue, nanoseconds));
  ml_atomic_lift(&slot->idle_at, queue->idle_at);
  return ML_OK;
}

ml_status ml_stream_launch(ml_stream stream, uint64_t nanoseconds) {
  ML_RETURN_LOCKED("launch", ml_stream_device(stream), slot, launch(slot, stream, nanoseconds));
}

typedef struct copy_end {
  ml_device device;
  uint64_t address;
  bool is_simulated;
} copy_end;

static ml_status locate(const ml_slot *slot, ml_block block, uint64_t offset, uint64_t bytes,
                        copy_end *end) {
  ml_index index;
  ML_TRY(ml_resolve_live(slot, block, &index));
  *end = (copy_end){.device = slot->device, .is_simulated = ops_of(slot)->is_simulated};
  return ml_resolve_range(ml_pool_record(slot->pool, index), offset, bytes, &end->address);
}

static ml_status find_end(ml_block block, uint64_t offset, uint64_t bytes, copy_end *end) {
  ml_device device = ml_block_device(block);
  if (device == ML_NO_DEVICE)
    return ml_finish("copy", ml_fail(ML_INVALID_BLOCK,
                                     "0x%" PRIx64 " is not a block of any open device", block));
  ML_RETURN_LOCKED("copy", device, slot, locate(slot, block, offset, bytes, end));
}

static ml_status queue_copy(ml_slot *slot, ml_stream stream, copy_end to, copy_end from,
                            uint64_t bytes) {
  ml_queue *queue;
  ML_TRY(queue_of(slot, stream, &queue));
  if (to.device != slot->device && from.device != slot->device)
    return ml_fail(ML_INVALID_ARGUMENT, "neither block is on the stream's device, %s",
                   slot->config.name);
  if (!ops_of(slot)->is_simulated && (to.is_simulated || from.is_simulated))
    return ml_fail(ML_NOT_SUPPORTED,
                   "a simulated block holds no data: use its own device's stream");
  if (bytes == 0) return ML_OK;

  ml_transfer transfer = {to.address, from.address, bytes, ML_WITHIN_DEVICE};
  if (to.device != from.device)
    transfer.direction = to.device == slot->device ? ML_TO_DEVICE : ML_FROM_DEVICE;
  ML_TRY(ops_of(slot)->copy(queue, &transfer));
  ml_atomic_lift(&slot->idle_at, queue->idle_at);
  return ML_OK;
}

ml_status ml_stream_copy_sized(ml_stream stream, const ml_copy *copy, size_t size) {
  ml_copy wanted;
  copy_end to, from;
  ML_TRY(ml_finish("copy", ml_require(copy)));
  ml_copy_sized(&wanted, sizeof wanted, copy, size);
  ML_TRY(find_end(wanted.to, wanted.to_offset, wanted.bytes, &to));
  ML_TRY(find_end(wanted.from, wanted.from_offset, wanted.bytes, &from));
  ML_RETURN_LOCKED("copy", ml_stream_device(stream), slot,
                   queue_copy(slot, stream, to, from, wanted.bytes));
}

static ml_status record(const ml_slot *slot, ml_stream stream, ml_event *event) {
  ML_TRY(ml_require(event));
  ml_mark mark;
  ML_TRY(mark_of(slot, end_of(stream), &mark));
  *event = (ml_event){stream, mark.ticket};
  return ML_OK;
}

ml_status ml_stream_record(ml_stream stream, ml_event *event) {
  ML_RETURN_LOCKED("record", ml_stream_device(stream), slot, record(slot, stream, event));
}

static ml_status queue_wait(ml_slot *slot, ml_stream stream, const ml_slot *source, ml_mark mark) {
  ml_queue *queue;
  ML_TRY(queue_of(slot, stream, &queue));
  if (ops_of(slot) != ops_of(source))
    return ml_fail(ML_NOT_SUPPORTED, "a stream on %s cannot wait for an event on %s",
                   ops_of(slot)->name, ops_of(source)->name);
  ML_TRY(ops_of(slot)->wait(queue, mark));
  ml_atomic_lift(&slot->idle_at, queue->idle_at);
  return ML_OK;
}

static ml_status wait_on_stream(ml_stream stream, const ml_slot *source, ml_mark mark) {
  ML_RETURN_LOCKED("wait", ml_stream_device(stream), slot, queue_wait(slot, stream, source, mark));
}

static ml_status wait_for_event(ml_slot *source, ml_event event, ml_stream stream) {
  ml_mark mark;
  ML_TRY(mark_of(source, event, &mark));
  ml_slot_pin_and_unlock(source);
  ml_status status = wait_on_stream(stream, source, mark);
  ml_slot_lock_and_unpin(source);
  return status;
}

ml_status ml_stream_wait(ml_stream stream, ml_event event) {
  ML_RETURN_LOCKED("wait", ml_stream_device(event.stream), source,
                   wait_for_event(source, event, stream));
}

static ml_status query(const ml_slot *slot, ml_event event, bool *complete) {
  ML_TRY(ml_require(complete));
  ml_mark mark;
  ML_TRY(mark_of(slot, event, &mark));
  *complete = ops_of(slot)->reached(mark);
  return ML_OK;
}

ml_status ml_event_query(ml_event event, bool *complete) {
  ML_RETURN_LOCKED("query", ml_stream_device(event.stream), slot, query(slot, event, complete));
}

static ml_status await(const ml_slot *slot, ml_event event) {
  ml_mark mark;
  ML_TRY(mark_of(slot, event, &mark));
  return ops_of(slot)->reached(mark) ? ML_OK : ml_wait_for_any(slot->pool, &mark, 1);
}

ml_status ml_event_synchronize(ml_event event) {
  ML_RETURN_LOCKED("synchronize", ml_stream_device(event.stream), slot, await(slot, event));
}

ml_status ml_stream_synchronize(ml_stream stream) { return ml_event_synchronize(end_of(stream)); }

static ml_status await_every_stream(const ml_slot *slot) {
  for (size_t number = 0; number < slot->pool->streams.count; number++)
    ML_TRY(await(slot, end_of(ml_default_stream(slot->device) + number)));
  return ML_OK;
}

ml_status ml_device_synchronize(ml_device device) {
  ML_RETURN_LOCKED("synchronize", device, slot, await_every_stream(slot));
}

#include "trace/device_recorder.h"

#include <stdlib.h>

#include "pool/graph.h"
#include "pool/policy/policy.h"
#include "trace/derive.h"

typedef struct pending_free {
  uint64_t ticket;
  uint32_t block;
} pending_free;

typedef struct ml_recorded_stream {
  ML_ARRAY(pending_free) frees;
  size_t first_free;
  uint64_t idle_at;
  bool is_busy;           /* As far as the trace has said. */
  bool has_captured_work; /* Which keeps it busy under a policy that captures nothing. */
} recorded_stream;

static uint64_t clock_of(const ml_device_recorder *self) {
  return self->is_simulated ? ml_virtual_now(self->clock) : ml_real_now();
}

static uint64_t clock_at(const ml_device_recorder *self, const ml_instant *instant) {
  return self->is_simulated ? ml_virtual_time_at(instant, self->clock) : instant->real;
}

ml_track *ml_recorder_track(const ml_device_recorder *self) {
  return &self->trace->tracks.items[self->track];
}

static ml_queue *queue_of(const ml_device_state *state, uint16_t stream) {
  return state->pool->streams.items[stream].queue;
}

/* Catches up with the streams, private pools and records that the pool has gained. */
static ml_status keep_pace(ml_device_recorder *self, const ml_pool *pool) {
  ml_track *track = ml_recorder_track(self);
  while (self->streams.count < pool->streams.count) {
    if (self->streams.count > 0) ML_TRY(ml_array_append(&track->streams, self->streams.count));
    ML_TRY(ml_array_append(&self->streams, (recorded_stream){0}));
  }
  while (track->pools.count <= pool->private_pools.count) {
    ml_private_pool_options kind = ml_private_pool_at(pool, (uint16_t)track->pools.count)->options;
    ml_private_pool_id id = {0, track->pools.count, kind.no_split, kind.use_on_oom};
    ML_TRY(ml_array_append(&track->pools, id));
  }
  ML_TRY(ml_array_reserve(&self->blocks, pool->records.count - self->blocks.count));
  self->blocks.count = pool->records.count;
  return ML_OK;
}

static ml_status label_of(const ml_device_recorder *self, const ml_pool *pool, uint32_t tag,
                          uint32_t *label) {
  *label = ML_NO_TEXT;
  if (tag == ML_NO_TAG) return ML_OK;
  return ml_trace_intern_text(self->trace, ml_tag_name(&pool->tags, tag), label);
}

/* The op of this kind for a block that is held. */
static ml_status describe(const ml_device_recorder *self, const ml_pool *pool, ml_index index,
                          ml_op_kind kind, ml_op *op) {
  const ml_record *block = ml_pool_record(pool, index);
  *op = (ml_op){.kind = (uint8_t)kind,
                .block = self->blocks.items[index],
                .size = block->held.requested,
                .stream = block->stream};
  if (block->state == ML_LIVE && pool->policy->has_private_pools)
    op->pool = pool->policy->label(pool, block->arena).private_pool;
  return label_of(self, pool, block->held.tag, &op->label);
}

static ml_status add_older_blocks(ml_device_recorder *self, const ml_pool *pool) {
  ml_track *track = ml_recorder_track(self);
  for (ml_index index = 1; index < pool->records.count; index++) {
    const ml_record *block = ml_pool_record(pool, index);
    if (!ml_is_held(block)) continue;
    ml_op op;
    self->blocks.items[index] = track->block_count++;
    ML_TRY(
        describe(self, pool, index, block->state == ML_ADOPTED ? ML_OP_ADOPT : ML_OP_ALLOC, &op));
    ML_TRY(ml_track_add_older(track, &op));
  }
  return ML_OK;
}

ml_status ml_recorder_begin(ml_device_recorder *self, ml_trace *trace, const ml_device_state *state,
                            const ml_instant *start) {
  *self =
      (ml_device_recorder){.device = state->device, .trace = trace, .track = trace->tracks.count};
  self->is_simulated = state->pool->backend->ops->is_simulated;
  self->clock = state->config.clock;
  self->start_ns = clock_at(self, start);
  ml_track *track;
  ML_TRY(ml_trace_add_track(trace, (uint32_t)self->track, &track));
  track->capacity = state->config.capacity;
  track->overhead = state->config.overhead;
  track->is_unified = state->config.unified;
  track->older_tracked_bytes = self->tracked_bytes = atomic_load(&state->bank->external_bytes);
  track->has_events = track->has_times = true;
  ML_TRY(ml_trace_intern_text(trace, state->config.name, &track->name));
  const double *fraction = state->config.has_fraction ? &state->config.fraction : NULL;
  ML_TRY(ml_note_pool_settings(trace, track, state->pool, state->config.options, fraction));
  ML_TRY(keep_pace(self, state->pool));
  ML_TRY(add_older_blocks(self, state->pool));
  if (!ml_is_capturing(state->pool)) return ML_OK;
  ml_op op = {
      .kind = ML_OP_BEGIN_GRAPH, .block = ML_NO_BLOCK, .stream = state->pool->graph.first_stream};
  return ml_track_append(track, op);
}

void ml_recorder_destroy(ml_device_recorder *self) {
  for (size_t i = 0; i < self->streams.count; i++) free(self->streams.items[i].frees.items);
  free(self->streams.items);
  free(self->blocks.items);
  free(self->open_scopes.items);
  ml_map_destroy(&self->paused_scopes);
  free(self->unsettled.items);
}

static ml_status append(ml_device_recorder *self, ml_op op, uint64_t now) {
  op.time_ns = self->last_ns = ml_max(self->last_ns, now - ml_min(now, self->start_ns));
  return ml_track_append(ml_recorder_track(self), op);
}

ml_status ml_recorder_write_op(ml_device_recorder *self, const ml_device_state *state, ml_op op) {
  ML_TRY(keep_pace(self, state->pool));
  return append(self, op, clock_of(self));
}

ml_status ml_recorder_write_scope_start(ml_device_recorder *self, uint64_t serial, uint32_t name,
                                        const ml_instant *start) {
  ML_TRY(ml_array_append(&self->open_scopes, (ml_written_scope){serial, name}));
  ml_op op = {.kind = ML_OP_BEGIN_SCOPE, .block = ML_NO_BLOCK, .label = name};
  return append(self, op, clock_at(self, start));
}

ml_status ml_recorder_write_scope_end(ml_device_recorder *self, bool is_pause) {
  uint32_t name = self->open_scopes.items[--self->open_scopes.count].name;
  ml_op op = {.kind = ML_OP_END_SCOPE, .block = ML_NO_BLOCK, .label = name, .is_pause = is_pause};
  return append(self, op, clock_of(self));
}

ml_status ml_recorder_pause_every_scope(ml_device_recorder *self) {
  while (self->open_scopes.count > 0) {
    uint64_t serial = self->open_scopes.items[self->open_scopes.count - 1].serial;
    ML_TRY(ml_map_put(&self->paused_scopes, serial, 0));
    ML_TRY(ml_recorder_write_scope_end(self, true));
  }
  return ML_OK;
}

ml_status ml_recorder_write_tracked(ml_device_recorder *self, uint64_t bytes, bool is_free) {
  ml_op op = {.kind = is_free ? ML_OP_TRACK_FREE : ML_OP_TRACK_ALLOC,
              .block = ML_NO_BLOCK,
              .size = is_free ? ml_min(bytes, self->tracked_bytes) : bytes};
  self->tracked_bytes = ml_tracked_after(self->tracked_bytes, &op);
  return append(self, op, clock_of(self));
}

ml_status ml_recorder_write_request(ml_device_recorder *self, const ml_device_state *state,
                                    const ml_request *request, bool is_adoption, ml_index block) {
  ML_TRY(keep_pace(self, state->pool));
  ml_op op = {.kind = ML_OP_FAILED_ALLOC,
              .block = ML_NO_BLOCK,
              .size = ml_min(request->bytes, ML_SIZE_LIMIT - 1),
              .stream = request->stream,
              .pool = request->private_pool,
              .is_adoption = is_adoption && !block};
  ML_TRY(label_of(self, state->pool, request->tag, &op.label));
  if (block) {
    op.kind = is_adoption ? ML_OP_ADOPT : ML_OP_ALLOC;
    op.block = self->blocks.items[block] = ml_recorder_track(self)->block_count++;
  }
  return ml_recorder_write_op(self, state, op);
}

static ml_status settle(ml_device_recorder *self, const ml_device_state *state, uint16_t number) {
  recorded_stream *stream = &self->streams.items[number];
  stream->is_busy = stream->has_captured_work = false;
  stream->first_free = stream->frees.count;
  return ml_recorder_write_op(
      self, state, (ml_op){.kind = ML_OP_SYNCHRONIZE, .block = ML_NO_BLOCK, .stream = number});
}

/* A simulated ticket is a time, so a stream that is still busy need not be asked. Times that the
 * key has no room for, and all of a real device's tickets, count as the same. */
static uint64_t polling_key(const ml_device_recorder *self, uint16_t stream, uint64_t ticket) {
  return (self->is_simulated ? ml_min(ticket, UINT64_C(1) << 47) << 16 : 0) | stream;
}

static ml_status await_ticket(ml_device_recorder *self, uint16_t stream, uint64_t ticket) {
  uint64_t key = polling_key(self, stream, ticket);
  ML_TRY(ml_array_reserve(&self->unsettled, 1));
  ml_intervals_assign(&self->unsettled, (ml_interval){key, key + 1}, true);
  return ML_OK;
}

static ml_status note_free_behind(ml_device_recorder *self, const ml_device_state *state,
                                  uint16_t number, uint32_t block) {
  recorded_stream *stream = &self->streams.items[number];
  pending_free added = {.block = block};
  ML_TRY(state->pool->backend->ops->record(queue_of(state, number), &added.ticket));
  if (stream->frees.count == 0) ML_TRY(await_ticket(self, number, added.ticket));
  return ml_array_append(&stream->frees, added);
}

ml_status ml_recorder_write_work(ml_device_recorder *self, const ml_device_state *state,
                                 uint16_t number) {
  ML_TRY(keep_pace(self, state->pool));
  recorded_stream *stream = &self->streams.items[number];
  uint64_t start = ml_max(stream->idle_at, clock_of(self));
  const ml_queue *queue = queue_of(state, number);
  stream->idle_at = ml_max(queue->idle_at, start);
  stream->is_busy = true;
  ml_op op = {.kind = queue->ends_in_wait ? ML_OP_WAIT : ML_OP_LAUNCH,
              .block = ML_NO_BLOCK,
              .stream = number};
  op.size = stream->idle_at - start;
  return ml_recorder_write_op(self, state, op);
}

ml_status ml_recorder_write_free(ml_device_recorder *self, const ml_device_state *state,
                                 ml_index index) {
  const ml_pool *pool = state->pool;
  ml_op op;
  ML_TRY(keep_pace(self, pool));
  ML_TRY(describe(self, pool, index, ML_OP_FREE, &op));
  bool is_busy = pool->backend->ops->is_busy(queue_of(state, op.stream));
  const recorded_stream *said = &self->streams.items[op.stream];
  if (is_busy && !said->is_busy) ML_TRY(ml_recorder_write_work(self, state, op.stream));
  if (!is_busy && (said->is_busy || (said->has_captured_work && !ml_is_capturing(pool))))
    ML_TRY(settle(self, state, op.stream));

  if (is_busy) ML_TRY(note_free_behind(self, state, op.stream, op.block));
  const ml_fence *fences = pool->inflight.fences.items;
  for (uint32_t each = ml_pool_record(pool, index)->fences; each; each = fences[each].next_of_block)
    ML_TRY(note_free_behind(self, state, fences[each].stream, op.block));
  return ml_recorder_write_op(self, state, op);
}

ml_status ml_recorder_write_use(ml_device_recorder *self, const ml_device_state *state,
                                ml_index block, uint16_t stream) {
  ml_op op = {.kind = ML_OP_RECORD_STREAM, .block = self->blocks.items[block], .stream = stream};
  return ml_recorder_write_op(self, state, op);
}

ml_status ml_recorder_write_completion(ml_device_recorder *self, const ml_device_state *state,
                                       uint16_t number, uint64_t ticket) {
  ML_TRY(keep_pace(self, state->pool));
  recorded_stream *stream = &self->streams.items[number];
  size_t end = stream->first_free;
  while (end < stream->frees.count && stream->frees.items[end].ticket <= ticket) end++;
  if (end == stream->first_free) return ML_OK;
  if (!state->pool->backend->ops->is_busy(queue_of(state, number)))
    return settle(self, state, number);

  stream->first_free = end;
  ml_op op = {
      .kind = ML_OP_SYNCHRONIZE, .block = stream->frees.items[end - 1].block, .stream = number};
  return ml_recorder_write_op(self, state, op);
}

static ml_status poll_stream(ml_device_recorder *self, const ml_device_state *state,
                             uint16_t number) {
  const recorded_stream *stream = &self->streams.items[number];
  size_t end = stream->first_free;
  while (end < stream->frees.count &&
         state->pool->backend->ops->reached(
             (ml_mark){queue_of(state, number), stream->frees.items[end].ticket}))
    end++;
  if (end == stream->first_free) return ML_OK;
  return ml_recorder_write_completion(self, state, number, stream->frees.items[end - 1].ticket);
}

static ml_status poll_unsettled(ml_device_recorder *self, const ml_device_state *state,
                                uint64_t key) {
  uint16_t number = (uint16_t)key;
  ML_TRY(poll_stream(self, state, number));
  ML_TRY(ml_array_reserve(&self->unsettled, 1));
  ml_intervals_assign(&self->unsettled, (ml_interval){key, key + 1}, false);
  recorded_stream *stream = &self->streams.items[number];
  if (stream->first_free < stream->frees.count)
    return await_ticket(self, number, stream->frees.items[stream->first_free].ticket);
  stream->first_free = stream->frees.count = 0;
  return ML_OK;
}

ml_status ml_recorder_write_captured(ml_device_recorder *self, const ml_device_state *state,
                                     ml_capture_event_kind kind, ml_captured_step step) {
  static const uint8_t kinds[] = {[ML_CAPTURE_BEGAN] = ML_OP_BEGIN_GRAPH,
                                  [ML_CAPTURED_LAUNCH] = ML_OP_LAUNCH,
                                  [ML_CAPTURED_JOIN] = ML_OP_JOIN,
                                  [ML_CAPTURE_ENDS] = ML_OP_END_GRAPH};
  ml_op op = {.kind = kinds[kind], .block = ML_NO_BLOCK, .stream = step.stream};
  op.awaited.stream = step.awaited;
  op.awaited.steps_back = step.steps_back;
  ML_TRY(ml_recorder_write_op(self, state, op));
  self->streams.items[step.stream].has_captured_work |=
      op.kind == ML_OP_LAUNCH || op.kind == ML_OP_JOIN;
  return ML_OK;
}

ml_status ml_recorder_poll_streams(ml_device_recorder *self, const ml_device_state *state) {
  if (ml_is_capturing(state->pool)) return ML_OK;
  uint64_t last = polling_key(self, UINT16_MAX, clock_of(self));
  for (uint64_t key = 0; key <= last;) {
    ml_interval alike = {key, UINT64_MAX};
    if (ml_intervals_find(&self->unsettled, key, &alike))
      ML_TRY(poll_unsettled(self, state, key++));
    else
      key = alike.end;
  }
  return ML_OK;
}

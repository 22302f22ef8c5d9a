/* Playing ops, alone or under an observer. */
#include "core/clock.h"
#include "core/error.h"
#include "core/inlining.h"
#include "core/progress.h"
#include "pool/graph.h"
#include "pool/inflight.h"
#include "pool/path.h"
#include "replay/replay.h"

enum { OPS_BETWEEN_CHECKPOINTS = 1 << 12 };

/* The copy of pool/path.h that an op takes. It is a constant in each caller. */
typedef struct pool_path {
  ml_status (*alloc)(ml_pool *pool, ml_request *request, ml_index *block);
  ml_status (*free)(ml_pool *pool, ml_index block);
  bool counts_retries; /* Its policy's model does. */
} pool_path;

#define ANY_PATH ((pool_path){ml_pool_alloc, ml_pool_free, false})
#define INLINED_PATH ((pool_path){ml_inlined_alloc, ml_inlined_free, true})

static ml_replay_queue *queue_of(const ml_replay *self, const ml_op *op) {
  return ml_replay_queue_of(self->pool->streams.items[op->stream].queue);
}

ml_status ml_replay_request_for(ml_replay *self, const ml_op *op, ml_request *request) {
  *request = (ml_request){.bytes = op->size, .stream = op->stream};
  if (ML_UNLIKELY(op->pool) && self->pool->policy->has_private_pools)
    request->private_pool = op->pool;
  if (ML_LIKELY(op->label == ML_NO_TEXT)) return ML_OK;
  uint32_t *tag = &self->tags[op->label];
  if (ML_UNLIKELY(!*tag))
    ML_TRY(ml_tags_intern(&self->pool->tags, ml_trace_text(self->trace, op->label), tag));
  request->tag = *tag;
  return ML_OK;
}

/* That of the op in hand. For an older block it wraps around, to ML_NO_OP. */
static uint64_t position_of(const ml_replay *self) { return (uint64_t)self->next_op - 1; }

static void note_fullness(ml_replay *self) {
  ml_peaks now = ml_pool_gauges(self->pool), most = self->fullest;
  if (ML_LIKELY(now.peak_reserved_bytes == most.peak_reserved_bytes)) {
    if (ML_LIKELY(now.peak_requested_bytes <= most.peak_requested_bytes)) return;
  } else if (now.peak_reserved_bytes < most.peak_reserved_bytes) {
    return;
  }
  self->fullest = now;
  self->summary.fullest_op = position_of(self);
}

static ml_status allocate(ml_replay *self, pool_path path, const ml_op *op, ml_step *step) {
  if (ML_UNLIKELY(op->size == 0)) return ML_OK;
  ml_op_kind kind = op->kind;
  ml_request request;
  ml_index block;
  ML_TRY(ml_replay_request_for(self, op, &request));
  uint64_t refusals = self->device.refusals;
  ml_status status = ML_UNLIKELY(kind != ML_OP_ALLOC && ml_is_for_mapping(op))
                         ? ml_pool_adopt(self->pool, ML_NO_FILE, request, &block)
                         : path.alloc(self->pool, &request, &block);
  if (!path.counts_retries) self->summary.retries += self->device.refusals > refusals;
  if (ML_UNLIKELY(status == ML_OUT_OF_MEMORY)) {
    if (self->summary.ooms++ == 0) self->summary.first_failure = position_of(self);
    self->summary.last_failure = position_of(self);
    step->has_failed = true;
    return ML_OK;
  }
  ML_TRY(status);
  note_fullness(self);
  step->address = ml_pool_record(self->pool, block)->address;
  if (kind == ML_OP_FAILED_ALLOC)
    self->unclaimed = block;
  else
    self->blocks[op->block] = block;
  return ML_OK;
}

static ml_status give_back(ml_pool *pool, pool_path path, ml_index block) {
  if (ML_LIKELY(ml_pool_record(pool, block)->state != ML_ADOPTED)) return path.free(pool, block);
  ml_pool_drop(pool, block);
  return ML_OK;
}

static ml_status free_block(ml_replay *self, pool_path path, const ml_op *op, ml_step *step) {
  ml_index block = self->blocks[op->block];
  self->blocks[op->block] = (uint32_t)self->device.ticket;
  if (ML_UNLIKELY(!block)) return ML_OK;
  ml_record *record = ml_pool_record(self->pool, block);
  step->address = record->address;
  if (!record->fences)
    record->stream = op->stream; /* RMM frees on a stream of the caller's choice. */
  return give_back(self->pool, path, block);
}

/* A request that failed in the recording has no later ops, so its block is freed at once. */
ML_SELDOM static ml_status free_unclaimed(ml_replay *self) {
  ml_index block = self->unclaimed;
  self->unclaimed = ML_NONE;
  return block ? give_back(self->pool, ANY_PATH, block) : ML_OK;
}

static ml_status record_stream(const ml_replay *self, const ml_op *op, ml_step *step) {
  ml_index block = self->blocks[op->block];
  if (!block || ml_pool_record(self->pool, block)->state == ML_ADOPTED) return ML_OK;
  step->address = ml_pool_record(self->pool, block)->address;
  ML_TRY(ml_inflight_record_stream(self->pool, block, op->stream));
  if (ml_is_capturing(self->pool) && !ml_is_stand_in(self->track, op->stream))
    ml_inflight_mark_captured(self->pool, block, op->stream);
  return ML_OK;
}

static void synchronize(const ml_replay *self, const ml_op *op) {
  if (op->is_reuse) return; /* That is the policy's to decide again. */
  uint64_t ticket = op->block == ML_NO_BLOCK ? self->device.ticket : self->blocks[op->block];
  ml_replay_complete(queue_of(self, op), ticket);
  if (ml_is_capturing(self->pool) && ml_is_stand_in(self->track, op->stream))
    ml_graph_retire_used_by(self->pool, op->stream);
}

/* A policy that plans private pools captures nothing, and takes a graph's work for any other. A
 * snapshot may not show the flush before a capture, but only the frees that it completed. */
static ml_status begin_graph(const ml_replay *self, const ml_op *op) {
  if (self->pool->policy->plans_private_pools) return ML_OK;
  if (self->track->stand_in_streams > 0) ml_inflight_retire(self->pool);
  return ml_pool_begin_graph(self->pool, op->stream);
}

static ml_status queue_work(const ml_replay *self, const ml_op *op) {
  if (op->kind == ML_OP_JOIN)
    ML_TRY(ml_graph_join(self->pool, op->stream, op->awaited.stream, op->awaited.steps_back));
  /* Captured work does not run. A wait is for work outside the graph. */
  if (op->kind == ML_OP_WAIT || !ml_graph_has_stream(self->pool, op->stream))
    queue_of(self, op)->launched = self->device.ticket;
  return op->kind == ML_OP_LAUNCH ? ml_graph_launch(self->pool, op->stream) : ML_OK;
}

void ml_replay_look_ahead(void *replay) {
  ml_replay *self = replay;
  const ml_op *ops = self->track->ops.items;
  size_t next = ml_max(self->next_op, self->next_completion), first = next;
  for (; next < self->track->ops.count && ops[next].kind == ML_OP_SYNCHRONIZE &&
         ops[next].time_ns == ops[first].time_ns;
       next++)
    synchronize(self, &ops[next]);
  self->next_completion = next;
}

static void count_tracked(ml_replay_summary *summary, const ml_op *op) {
  summary->tracked_bytes = ml_tracked_after(summary->tracked_bytes, op);
  summary->peak_tracked_bytes = ml_max(summary->peak_tracked_bytes, summary->tracked_bytes);
}

ML_SELDOM static ml_status play_other(ml_replay *self, const ml_op *op, ml_step *step) {
  uint64_t released;
  switch (op->kind) {
  case ML_OP_FAILED_ALLOC:
  case ML_OP_ADOPT: return allocate(self, ANY_PATH, op, step);
  case ML_OP_RECORD_STREAM: return record_stream(self, op, step);
  case ML_OP_EMPTY_CACHE: return ml_pool_release_cached(self->pool, &released);
  case ML_OP_LAUNCH:
  case ML_OP_WAIT:
  case ML_OP_JOIN: return queue_work(self, op);
  case ML_OP_BEGIN_GRAPH: return begin_graph(self, op);
  case ML_OP_END_GRAPH: ml_pool_end_graph(self->pool); break;
  case ML_OP_SYNCHRONIZE: synchronize(self, op); break;
  case ML_OP_RESET_PEAKS: ml_pool_reset_peaks(self->pool); break;
  case ML_OP_TRACK_ALLOC:
  case ML_OP_TRACK_FREE: count_tracked(&self->summary, op); break;
  case ML_OP_RELEASE_POOL:
    if (op->pool && self->pool->policy->has_private_pools)
      return ml_pool_release_private(self->pool, op->pool);
    break;
  default: break;
  }
  return ML_OK;
}

/* The op must be one of the program's. The two common kinds skip the switch, whose jump is hard to
 * predict. */
static ml_status play(ml_replay *self, const ml_op *op, ml_step *step) {
  ml_pool_begin_event(self->pool, step->op + 1);
  if (ML_UNLIKELY(self->unclaimed)) ML_TRY(free_unclaimed(self));
  self->device.ticket = self->next_op = step->op + 1;
  self->summary.ops++;
  if (op->kind == ML_OP_ALLOC) return allocate(self, ANY_PATH, op, step);
  if (ML_LIKELY(op->kind == ML_OP_FREE)) return free_block(self, ANY_PATH, op, step);
  ml_step other = *step; /* Only this has its address taken, so a step that nobody reads is free. */
  ml_status status = play_other(self, op, &other);
  *step = other;
  return status;
}

ML_SELDOM static ml_status checkpoint(const ml_replay *self, size_t position, size_t end) {
  ml_progress_update(ML_REPLAYING, position, end);
  ML_TRY(ml_replay_check_steps(self));
  return ml_check_interrupt();
}

/* Once the host has had no memory for some part of an op, whatever followed would be wrong. */
static ml_status check_is_whole(const ml_replay *replay) {
  ML_TRY(ml_require(replay));
  bool is_whole = !replay->pool->has_lacked_memory && !replay->device.has_lost_log;
  return is_whole ? ml_replay_check_steps(replay) : ml_fail_no_host_memory();
}

static ml_status finish_playing(const ml_replay *replay, ml_status status) {
  if (status == ML_NO_HOST_MEMORY) replay->pool->has_lacked_memory = true;
  return ml_finish("replay", status == ML_OK ? check_is_whole(replay) : status);
}

/* ---- Under an observer ---- */

static ml_status play_observed(ml_replay *self, const ml_replay_observer *observer,
                               ml_outcome *outcome) {
  uint64_t position = outcome->step.op;
  if (self->summary.ops % OPS_BETWEEN_CHECKPOINTS == 0)
    ML_TRY(checkpoint(self, position, self->track->ops.count));
  bool counts_retries = observer->needs_traffic && ml_is_request(outcome->op);
  uint64_t retries = counts_retries ? ml_replay_retries(self) : 0;
  ML_TRY(play(self, outcome->op, &outcome->step));
  if (counts_retries) outcome->retries = ml_replay_retries(self) - retries;
  return self->unclaimed && !observer->keeps_unclaimed ? free_unclaimed(self) : ML_OK;
}

static ml_outcome begin_outcome(const ml_replay *self, const ml_op *op, uint64_t position) {
  return (ml_outcome){
      .op = op, .step = {.op = position}, .had_blocks_in_flight = self->pool->inflight.bytes > 0};
}

static ml_status tell(ml_replay *self, ml_replay_observer *observer, const ml_outcome *outcome) {
  ML_TRY(observer->after(observer, outcome));
  self->device.log.count = 0;
  return ML_OK;
}

ml_status ml_replay_place_older(ml_replay *self, ml_replay_observer *observer) {
  bool has_layout = self->summary.start == ML_START_LAYOUT;
  if (has_layout) {
    ML_TRY(ml_replay_restore_layout(self));
    self->fullest = ml_pool_gauges(self->pool);
  }
  self->device.keeps_log = observer && observer->needs_traffic;
  for (uint32_t block = 0; block < self->track->older_blocks.count; block++) {
    ml_op request = ml_older_as_op(self->track, block);
    ml_outcome outcome = begin_outcome(self, &request, ML_NO_OP);
    self->older_block = block;
    if (!has_layout) ML_TRY(allocate(self, ANY_PATH, &request, &outcome.step));
    ML_TRY(check_is_whole(self));
    if (observer) ML_TRY(tell(self, observer, &outcome));
    if (observer && observer->is_done) break;
  }
  return ML_OK;
}

ML_HOT_PATH ml_status ml_replay_observe(ml_replay *self, ml_replay_observer *observer) {
  ML_TRY(ml_finish("replay", check_is_whole(self)));
  self->device.keeps_log = observer->needs_traffic;
  size_t end = self->track->ops.count;
  for (size_t position = self->next_op; position < end && !observer->is_done; position++) {
    const ml_op *op = &self->track->ops.items[position];
    bool is_played = !ml_is_allocators_op(op);
    if (!is_played && !observer->sees_allocators_ops) continue;
    ml_outcome outcome = begin_outcome(self, op, position);
    if (observer->before) ML_TRY(observer->before(observer, op, position));
    if (is_played) ML_TRY(finish_playing(self, play_observed(self, observer, &outcome)));
    ML_TRY(tell(self, observer, &outcome));
  }
  return finish_playing(self, observer->keeps_unclaimed ? ML_OK : free_unclaimed(self));
}

typedef struct stepper {
  ml_replay_observer observer;
  ml_step *step;
} stepper;

static ml_status stop_at_once(ml_replay_observer *observer, const ml_outcome *outcome) {
  *((stepper *)observer)->step = outcome->step;
  observer->is_done = true;
  return ML_OK;
}

ml_status ml_replay_step(ml_replay *replay, ml_step *step) {
  ML_TRY(ml_finish("replay", ml_require(replay)));
  ML_TRY(ml_finish("replay", ml_require(step)));
  *step = (ml_step){.op = replay->track->ops.count, .is_past_end = true};
  return ml_replay_observe(replay, &(stepper){{.after = stop_at_once}, step}.observer);
}

/* ---- With none, where an op costs nothing but its playing ---- */

/* Requests and frees are nearly all of a trace. So this plays those that come next with the pool's
 * path compiled in, and with the least of what `play` does. */
ML_HOT_LOOP static ml_status play_plain_ops(ml_replay *self, size_t end) {
  const ml_op *ops = self->track->ops.items;
  for (const ml_op *op = ops + self->next_op, *last = ops + end; op < last; op++) {
    if (ML_UNLIKELY(op->kind != ML_OP_ALLOC && op->kind != ML_OP_FREE)) break;
    self->device.ticket = ++self->next_op;
    ml_step unread;
    ML_TRY(op->kind == ML_OP_ALLOC ? allocate(self, INLINED_PATH, op, &unread)
                                   : free_block(self, INLINED_PATH, op, &unread));
  }
  return ML_OK;
}

/* The rest of what `play` does, once for all those ops. */
static ml_status play_plain_stretch(ml_replay *self, size_t end) {
  ml_pool *pool = self->pool;
  if (pool->policy->own_alloc != ml_inlined_alloc || self->unclaimed) return ML_OK;
  size_t first = self->next_op;
  ml_status status = play_plain_ops(self, ml_min(end, pool->history.due - 1));
  ml_pool_begin_event(pool, self->next_op);
  self->summary.ops += self->next_op - first;
  return status;
}

ML_HOT_PATH static ml_status play_between(ml_replay *self, size_t position, size_t end) {
  for (; position < end; position = ml_max(position + 1, self->next_op)) {
    const ml_op *op = &self->track->ops.items[position];
    if (ml_is_allocators_op(op)) continue;
    ML_TRY(play(self, op, &(ml_step){.op = position}));
    ML_TRY(play_plain_stretch(self, end));
  }
  return ML_OK;
}

static ml_status play_to(ml_replay *self, size_t end) {
  for (size_t start = self->next_op; start < end; start += OPS_BETWEEN_CHECKPOINTS) {
    ML_TRY(checkpoint(self, start, end));
    ML_TRY(play_between(self, start, ml_min(end, start + OPS_BETWEEN_CHECKPOINTS)));
  }
  return ML_OK;
}

ml_status ml_replay_run_to(ml_replay *replay, uint64_t end) {
  ML_TRY(ml_finish("replay", check_is_whole(replay)));
  ml_progress_begin(ML_REPLAYING, NULL);
  ml_status status = play_to(replay, ml_min(end, replay->track->ops.count));
  ml_progress_end();
  return finish_playing(replay, status);
}

ml_status ml_replay_run(ml_replay *replay) {
  ML_TRY(ml_replay_run_to(replay, ML_NO_OP));
  return finish_playing(replay, free_unclaimed(replay));
}

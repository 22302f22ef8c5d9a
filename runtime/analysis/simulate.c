/* A replay written down as a trace of its own, with the allocator's ops and every address. */
#include <stdlib.h>

#include "core/sized.h"
#include "format/snapshot/ranges.h"
#include "pool/graph.h"
#include "pool/policy/policy.h"
#include "replay/replay.h"
#include "trace/derive.h"

typedef struct deferred_block {
  ml_index record;
  uint32_t number;
} deferred_block;

typedef struct simulation {
  ml_replay_observer observer;
  ml_replay *replay;
  ml_derivation to;
  ml_ranges held;                    /* To tell a release its stream and pool. */
  ML_ARRAY(deferred_block) deferred; /* In the capture that is under way, */
  uint64_t in_flight;                /* and the pool's bytes of that kind before the op. */
} simulation;

/* Under other policies, private pools have blocks but no segments. */
static bool has_own_pools(const ml_pool *pool) {
  return pool->policy->has_private_pools && !pool->adaptor;
}

static ml_status note_growth(simulation *self, const ml_op *cause, ml_op *op) {
  ml_older_segment segment = {.address = op->address, .size = op->size};
  op->stream = segment.stream = cause->stream;
  op->pool = segment.pool = has_own_pools(self->replay->pool) ? cause->pool : 0;
  return ml_ranges_add(&self->held, (ml_range){.segment = segment});
}

static ml_status note_release(simulation *self, ml_op *op) {
  const ml_range *owner = ml_ranges_find(&self->held, op->address, 1);
  if (!owner) return ML_OK;
  op->stream = owner->segment.stream;
  op->pool = owner->segment.pool;
  return ml_ranges_remove(&self->held, op->address, op->size);
}

static ml_status note_traffic(simulation *self, const ml_op *cause, size_t first, size_t end) {
  for (size_t i = first; i < end; i++) {
    ml_op op = self->replay->device.log.items[i];
    op.time_ns = cause->time_ns;
    op.stack = cause->stack;
    ML_TRY(ml_is_growth(&op) ? note_growth(self, cause, &op) : note_release(self, &op));
    ML_TRY(ml_derive_op(&self->to, op));
  }
  return ML_OK;
}

static ml_status note_request(simulation *self, ml_op op, ml_step step) {
  const ml_replay *replay = self->replay;
  bool had_failed = op.kind == ML_OP_FAILED_ALLOC;
  if (op.size == 0) return ML_OK;
  op.slack = 0;
  if (step.has_failed) {
    op.kind = ML_OP_FAILED_ALLOC;
    op.block = ML_NO_BLOCK;
    op.address = replay->device.capacity ? replay->device.free : 0;
    return ml_derive_op(&self->to, op);
  }

  op.kind = ML_OP_ALLOC;
  op.address = step.address;
  if (!had_failed)
    op.slack = (uint32_t)ml_min(
        ml_pool_record(replay->pool, replay->blocks[op.block])->size - op.size, UINT32_MAX);
  ML_TRY(ml_derive_op(&self->to, op));
  op.kind = ML_OP_FREE;
  return had_failed ? ml_derive_op(&self->to, op) : ML_OK;
}

static ml_status note_op(simulation *self, ml_op op, ml_step step) {
  if (ml_is_for_mapping(&op) || op.is_reuse) return ML_OK;
  if (ml_is_request(&op)) return note_request(self, op, step);
  return ml_derive_op(&self->to, op);
}

/* The traffic that an op causes comes before it, up to any release of its own block's memory. */
static size_t count_traffic_before(const ml_replay_device *device, const ml_op *op, ml_step step) {
  if (op->kind == ML_OP_EMPTY_CACHE || (op->kind == ML_OP_FREE && device->pool->page_table))
    return 0;
  const ml_op *log = device->log.items;
  for (size_t i = device->log.count; i-- > 0 && !ml_is_growth(&log[i]);)
    if (step.address - log[i].address < log[i].size) return i;
  return device->log.count;
}

static ml_status note_start(ml_replay_observer *observer, const ml_op *op, size_t position) {
  (void)position;
  simulation *self = (simulation *)observer;
  const ml_replay *replay = self->replay;
  self->in_flight = replay->pool->inflight.bytes;
  if (!ml_is_capturing(replay->pool)) {
    self->deferred.count = 0;
    return ML_OK;
  }
  ml_index freed = op->kind == ML_OP_FREE ? replay->blocks[op->block] : ML_NONE;
  if (!freed || !ml_pool_record(replay->pool, freed)->fences) return ML_OK;
  return ml_array_append(&self->deferred, ((deferred_block){freed, op->block}));
}

/* No other op shows when a capture takes a deferred block back. */
static ml_status note_reuse(simulation *self, const ml_op *cause) {
  ml_pool *pool = self->replay->pool;
  if (!ml_is_capturing(pool) || pool->inflight.bytes >= self->in_flight) return ML_OK;
  pool->step_count += self->deferred.count;
  size_t kept = 0;
  for (size_t i = 0; i < self->deferred.count; i++) {
    deferred_block each = self->deferred.items[i];
    ml_op op = {.kind = ML_OP_SYNCHRONIZE,
                .block = each.number,
                .time_ns = cause->time_ns,
                .stream = cause->stream,
                .is_reuse = true};
    if (ml_is_in_flight(ml_pool_record(pool, each.record)))
      self->deferred.items[kept++] = each;
    else
      ML_TRY(ml_derive_op(&self->to, op));
  }
  self->deferred.count = kept;
  return ML_OK;
}

static ml_status note_outcome(ml_replay_observer *observer, const ml_outcome *outcome) {
  simulation *self = (simulation *)observer;
  const ml_replay_device *device = &self->replay->device;
  ml_op op = *outcome->op;
  size_t before = count_traffic_before(device, &op, outcome->step);
  ML_TRY(note_reuse(self, &op));
  ML_TRY(note_traffic(self, &op, 0, before));
  ML_TRY(note_op(self, op, outcome->step));
  return note_traffic(self, &op, before, device->log.count);
}

/* The segments that the policy reserved as it started. */
static ml_status note_first_segments(simulation *self) {
  const ml_pool *pool = self->replay->pool;
  for (ml_index index = pool->idle.first; index; index = ml_pool_record(pool, index)->next) {
    const ml_record *segment = ml_pool_record(pool, index);
    ml_op op = {.kind = ML_OP_SEGMENT_ALLOC,
                .address = segment->address,
                .size = segment->size,
                .block = ML_NO_BLOCK};
    ML_TRY(note_growth(self, &(ml_op){0}, &op));
    ML_TRY(ml_derive_op(&self->to, op));
  }
  return ML_OK;
}

static ml_status simulate_track(simulation *self, const ml_replay_options *options,
                                ml_trace *history) {
  ml_replay *replay = self->replay;
  ML_TRY(ml_derive_track(replay->track, history, &self->to));
  ml_track *track = self->to.track;
  track->has_segments = true;
  track->capacity = replay->summary.capacity;
  track->is_capacity_estimated = replay->summary.is_capacity_estimated;
  track->overhead = replay->summary.overhead;
  ML_TRY(ml_note_pool_settings(history, track, replay->pool, replay->options,
                               options->has_fraction ? &options->fraction : NULL));
  for (size_t i = 0; i < replay->warnings.count; i++)
    ML_TRY(ml_trace_warn(history, "%s", replay->warnings.items[i]));
  ML_TRY(note_first_segments(self));
  ML_TRY(ml_replay_place_older(replay, &self->observer));
  return ml_replay_observe(replay, &self->observer);
}

static ml_status simulate(const ml_trace *trace, const ml_replay_options *each, size_t stride,
                          ml_trace *history) {
  for (size_t track = 0; track < trace->tracks.count; track++) {
    ml_replay_options options = each[track * stride];
    options.starts_empty = true;
    simulation self = {
        .observer = {.before = note_start, .after = note_outcome, .needs_traffic = true}};
    ml_status status = ml_replay_prepare(trace, track, &options, &self.replay);
    if (status == ML_OK) status = simulate_track(&self, &options, history);
    ml_derivation_end(&self.to);
    ml_replay_destroy(self.replay);
    ml_range_tree_destroy(&self.held);
    free(self.deferred.items);
    ML_TRY(status);
  }
  return ML_OK;
}

ml_status ml_trace_simulate_each(const ml_trace *trace, const ml_replay_options *options,
                                 size_t stride, ml_trace **history) {
  ML_TRY(ml_finish("simulate", ml_derive_trace(trace, true, history)));
  return ml_finish("simulate",
                   ml_keep_if_whole(simulate(trace, options, stride, *history), history));
}

ml_status ml_trace_simulate_sized(const ml_trace *trace, const ml_replay_options *options,
                                  size_t size, ml_trace **history) {
  ml_replay_options copy;
  ml_copy_sized(&copy, sizeof copy, options, size);
  return ml_trace_simulate_each(trace, &copy, 0, history);
}

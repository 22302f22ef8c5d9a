#include "replay/foresight.h"

#include <stdlib.h>

#include "replay/replay.h"

/* ---- Lifetimes, by the rules of play.c and pool/inflight.c ---- */

/* A stream's use of a block. It is on the block's list until the free, and then on the stream's.
 * Use 0 stands for "none". */
typedef struct use {
  uint32_t block, next;
  uint16_t stream;
} use;

typedef struct stream_state {
  uint32_t launched, completed; /* Events. */
  uint32_t first_use, last_use;
} stream_state;

typedef struct block_state {
  uint32_t first_use;
  uint32_t other_uses; /* Unfinished ones, by streams other than its last. */
  bool is_used_by_own;
} block_state;

typedef struct seer {
  ml_foreseen_block *blocks;
  block_state *states;
  stream_state *streams;
  ML_ARRAY(use) uses;
} seer;

static ml_foreseen_block block_of(const ml_op *request, uint32_t event) {
  return (ml_foreseen_block){.bytes = request->size,
                             .requested = event,
                             .freed = ML_NEVER,
                             .ordered = ML_NEVER,
                             .finished = ML_NEVER,
                             .stream = request->stream,
                             .last_stream = request->stream,
                             .private_pool = request->pool,
                             .is_mapping = ml_is_for_mapping(request)};
}

static ml_status add_use(seer *self, uint32_t block, uint16_t stream) {
  ML_TRY(ml_array_append(&self->uses, (use){block, self->states[block].first_use, stream}));
  self->states[block].first_use = (uint32_t)self->uses.count - 1;
  return ML_OK;
}

static void settle(const seer *self, uint32_t number, uint32_t event) {
  ml_foreseen_block *block = &self->blocks[number];
  if (self->states[number].other_uses > 0) return;
  if (block->ordered == ML_NEVER) block->ordered = event;
  if (!self->states[number].is_used_by_own) block->finished = event;
}

static ml_status free_block(seer *self, uint32_t number, uint16_t on_stream, uint32_t event) {
  ml_foreseen_block *block = &self->blocks[number];
  block_state *state = &self->states[number];
  block->freed = event;
  if (!state->first_use) block->last_stream = on_stream;
  const stream_state *own = &self->streams[block->last_stream];
  state->is_used_by_own = !block->is_mapping && own->launched > own->completed;
  if (state->is_used_by_own) ML_TRY(add_use(self, number, block->last_stream));

  for (uint32_t index = state->first_use, next; index; index = next) {
    use *each = &self->uses.items[index];
    stream_state *stream = &self->streams[each->stream];
    next = each->next;
    each->next = 0;
    *(stream->first_use ? &self->uses.items[stream->last_use].next : &stream->first_use) = index;
    stream->last_use = index;
    state->other_uses += each->stream != block->last_stream;
  }
  settle(self, number, event);
  return ML_OK;
}

static void synchronize(const seer *self, const ml_op *op, uint32_t event) {
  stream_state *stream = &self->streams[op->stream];
  uint32_t reached = op->block == ML_NO_BLOCK ? event : self->blocks[op->block].freed;
  stream->completed = (uint32_t)ml_max(stream->completed, reached);
  for (; stream->first_use; stream->first_use = self->uses.items[stream->first_use].next) {
    uint32_t block = self->uses.items[stream->first_use].block;
    if (self->blocks[block].freed > stream->completed) break;
    if (op->stream == self->blocks[block].last_stream)
      self->states[block].is_used_by_own = false;
    else
      self->states[block].other_uses--;
    settle(self, block, event);
  }
}

static ml_status follow(seer *self, const ml_track *track) {
  ML_TRY(ml_array_append(&self->uses, (use){0}));
  for (uint32_t block = 0; block < track->older_blocks.count; block++) {
    ml_op request = ml_older_as_op(track, block);
    self->blocks[block] = block_of(&request, 0);
  }
  uint32_t failure = track->block_count;
  for (uint32_t event = 1; event <= track->ops.count; event++) {
    const ml_op *op = &track->ops.items[event - 1];
    switch (op->kind) {
    case ML_OP_ALLOC:
    case ML_OP_ADOPT: self->blocks[op->block] = block_of(op, event); break;
    case ML_OP_FAILED_ALLOC:
      self->blocks[failure] = block_of(op, event);
      ML_TRY(free_block(self, failure++, op->stream, event + 1));
      break;
    case ML_OP_FREE: ML_TRY(free_block(self, op->block, op->stream, event)); break;
    case ML_OP_RECORD_STREAM:
      if (op->stream != self->blocks[op->block].stream && !self->blocks[op->block].is_mapping)
        ML_TRY(add_use(self, op->block, op->stream));
      break;
    case ML_OP_LAUNCH:
    case ML_OP_JOIN:
    case ML_OP_WAIT: self->streams[op->stream].launched = event; break;
    case ML_OP_SYNCHRONIZE:
      if (!op->is_reuse) synchronize(self, op, event);
      break;
    default: break;
    }
  }
  return ML_OK;
}

static ml_status foresee_pools(const ml_track *track, const ml_foreseen_block *blocks,
                               ml_foreseen_pool **result) {
  if (track->pools.count <= 1) return ML_OK;
  ml_foreseen_pool *pools = *result = calloc(track->pools.count, sizeof *pools);
  if (!pools) return ml_fail_no_host_memory();
  for (size_t i = 0; i < track->pools.count; i++)
    pools[i] = (ml_foreseen_pool){ML_NEVER, ML_NEVER, track->pools.items[i].use_on_oom};
  for (uint32_t event = 1; event <= track->ops.count; event++) {
    const ml_op *op = &track->ops.items[event - 1];
    if (op->kind != ML_OP_ALLOC && op->kind != ML_OP_RELEASE_POOL) continue;
    pools[op->pool].freed = pools[op->pool].finished = op->kind == ML_OP_ALLOC ? ML_NEVER : event;
  }
  for (const ml_foreseen_block *block = blocks; block < blocks + track->block_count; block++) {
    ml_foreseen_pool *own = &pools[block->private_pool];
    own->freed = (uint32_t)ml_max(own->freed, block->freed);
    own->finished = (uint32_t)ml_max(own->finished, block->finished);
  }
  return ML_OK;
}

ml_status ml_track_foresee(const ml_track *track, ml_foresight *foresight) {
  size_t count = track->block_count;
  for (size_t i = 0; i < track->ops.count; i++)
    count += track->ops.items[i].kind == ML_OP_FAILED_ALLOC;
  seer self = {.blocks = calloc(count + 1, sizeof *self.blocks),
               .states = calloc(count + 1, sizeof *self.states),
               .streams = calloc(track->streams.count, sizeof *self.streams)};
  ml_status status =
      self.blocks && self.states && self.streams ? follow(&self, track) : ml_fail_no_host_memory();
  ml_foreseen_pool *pools = NULL;
  if (status == ML_OK) status = foresee_pools(track, self.blocks, &pools);
  if (status == ML_OK)
    *foresight = (ml_foresight){.blocks = self.blocks,
                                .count = (uint32_t)count,
                                .older_count = (uint32_t)track->older_blocks.count,
                                .failed_count = (uint32_t)(count - track->block_count),
                                .last_event = (uint32_t)track->ops.count,
                                .pools = pools};
  else
    free(self.blocks);
  free(self.states);
  free(self.streams);
  free(self.uses.items);
  return status;
}

/* ---- What a policy asks ---- */

static ml_status foresee(void *owner, const ml_foresight **foresight) {
  ml_replay *replay = owner;
  *foresight = &replay->foresight.all;
  if (!(*foresight)->blocks) ML_TRY(ml_track_foresee(replay->track, &replay->foresight.all));
  replay->foresight.all.plans = &replay->trace->symbols->plans;
  return ML_OK;
}

/* Goes on from where the last request left off, so that a replay's ops are each read once. */
static ml_status catch_up(ml_replay *replay) {
  ml_replay_foresight *self = &replay->foresight;
  for (; self->ops_seen < replay->next_op; self->ops_seen++) {
    const ml_op *op = &replay->track->ops.items[self->ops_seen];
    if (op->kind == ML_OP_BEGIN_SCOPE)
      ML_TRY(ml_array_append(&self->scopes, ml_trace_text(replay->trace, op->label)));
    self->scopes.count -= op->kind == ML_OP_END_SCOPE && self->scopes.count > 0;
    self->failures_seen += op->kind == ML_OP_FAILED_ALLOC;
  }
  return ML_OK;
}

static ml_status find_origin(void *owner, ml_request_origin *origin) {
  ml_replay *replay = owner;
  const ml_track *track = replay->track;
  const ml_replay_foresight *self = &replay->foresight;
  ML_TRY(catch_up(replay));
  ml_op request = replay->next_op ? track->ops.items[replay->next_op - 1]
                                  : ml_older_as_op(track, replay->older_block);
  bool has_failed = request.kind == ML_OP_FAILED_ALLOC;
  *origin = (ml_request_origin){.event = (uint32_t)replay->next_op,
                                .block = has_failed ? track->block_count + self->failures_seen - 1
                                                    : request.block,
                                .stack = request.stack,
                                .scopes = self->scopes.items,
                                .scope_count = self->scopes.count};
  return ML_OK;
}

static bool find_frame(void *owner, uint32_t stack, size_t level, ml_origin_frame *frame) {
  const ml_trace *trace = ((const ml_replay *)owner)->trace;
  if (level >= ml_trace_stack_depth(trace, stack)) return false;
  ml_frame found = ml_trace_frame(trace, stack, level);
  *frame = (ml_origin_frame){ml_trace_text(trace, found.file), ml_trace_text(trace, found.name),
                             found.line};
  return true;
}

const ml_foresight_ops ml_replay_foresight_ops = {foresee, find_origin, find_frame};

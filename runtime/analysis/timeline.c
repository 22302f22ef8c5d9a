/* The timeline builder, an observer of a replay. */
#include "analysis/timeline.h"

#include <stdlib.h>

#include "core/error.h"
#include "core/progress.h"
#include "pool/cache.h"
#include "pool/inflight.h"
#include "pool/layout.h"
#include "pool/policy/policy.h"
#include "pool/private.h"

#define LATEST_START_NS (UINT64_C(1) << 48)
#define NEVER UINT32_MAX

typedef struct life {
  uint64_t address, requested, slack;
  uint32_t born, freed, landed; /* Moments. It has landed once it is no longer in flight. */
  uint32_t streams_ahead;
  uint32_t arena, origin;
} life;

/* The freed blocks that wait for one stream, oldest first. */
typedef struct waiting_line {
  ML_ARRAY(uint32_t) lives;
  size_t first;
} waiting_line;

typedef struct builder {
  ml_replay_observer observer;
  ml_replay *replay;
  ml_timeline *timeline;
  ml_map origin_numbers;
  uint64_t start_ns;

  bool has_map; /* The rest is for that. */
  ML_ARRAY(life) lives;
  uint32_t *life_of;   /* By block, plus one. */
  uint32_t unclaimed;  /* Likewise, for the replay's. */
  waiting_line *lines; /* By stream. */
} builder;

static void add(ml_column *column, uint64_t value) {
  enum { LONGEST = 10, MORE = 0x80 };
  if (ml_array_reserve(&column->bytes, LONGEST) != ML_OK) {
    column->has_lost = true;
    return;
  }
  for (; value >= MORE; value >>= 7) ml_array_push(&column->bytes, (unsigned char)(value | MORE));
  ml_array_push(&column->bytes, (unsigned char)value);
}

static void add_change(ml_column *column, uint64_t value) {
  uint64_t last = column->last;
  add(column, value >= last ? 2 * (value - last) : 2 * (last - value) - 1);
  column->last = value;
}

static ml_status find_origin(builder *self, const ml_op *op, uint32_t *number) {
  ml_timeline *timeline = self->timeline;
  ML_TRY(ml_map_number(&self->origin_numbers, ml_origin_key(op), number));
  if (*number == timeline->origins.count)
    ML_TRY(ml_array_append(&timeline->origins, (ml_timeline_origin){op->stack, op->label}));
  return ML_OK;
}

/* ---- Gauges, marks and scopes ---- */

/* A request can map pages, and give them back when it fails after all. */
static uint64_t most_reserved_during(const ml_replay_device *device, uint64_t reserved) {
  uint64_t most = 0;
  for (size_t i = 0; i < device->log.count; i++) {
    const ml_op *op = &device->log.items[i];
    reserved = ml_is_growth(op) ? reserved + op->size : reserved - op->size;
    if (ml_is_growth(op)) most = ml_max(most, reserved);
  }
  return most;
}

static void add_moment(const builder *self, uint64_t time_ns) {
  const ml_pool *pool = self->replay->pool;
  ml_timeline *timeline = self->timeline;
  uint64_t most = most_reserved_during(&self->replay->device, timeline->reserved_changes.last);
  add_change(&timeline->time_changes, time_ns - self->start_ns);
  add_change(&timeline->reserved_changes, pool->reserved_bytes);
  add(&timeline->spike, most - ml_min(most, pool->reserved_bytes));
  add_change(&timeline->in_flight_changes, pool->inflight.bytes);
}

static ml_status add_mark(builder *self, size_t moment, const ml_op *op, ml_timeline_mark kind) {
  ml_timeline *timeline = self->timeline;
  uint32_t origin;
  ML_TRY(find_origin(self, op, &origin));
  add_change(&timeline->mark_moment_changes, moment);
  add(&timeline->mark_kind, kind);
  add(&timeline->mark_size, op->size);
  add(&timeline->mark_origin, origin);
  return ML_OK;
}

static ml_status add_marks(builder *self, size_t moment, const ml_outcome *outcome) {
  const ml_op *op = outcome->op;
  if (outcome->retries) ML_TRY(add_mark(self, moment, op, ML_MARK_RETRY));
  if (outcome->step.has_failed) return add_mark(self, moment, op, ML_MARK_FAILURE);
  if (op->kind == ML_OP_FAILED_ALLOC) return add_mark(self, moment, op, ML_MARK_RECORDED_FAILURE);
  if (op->kind == ML_OP_EMPTY_CACHE) return add_mark(self, moment, op, ML_MARK_EMPTY_CACHE);
  if (op->kind == ML_OP_RESET_PEAKS) return add_mark(self, moment, op, ML_MARK_RESET_PEAKS);
  return ML_OK;
}

static ml_status add_scope_edge(builder *self, size_t moment, const ml_op *op) {
  uint32_t origin;
  ML_TRY(find_origin(self, &(ml_op){.label = op->label}, &origin));
  add_change(&self->timeline->scope_moment_changes, moment);
  add(&self->timeline->scope_name, op->kind == ML_OP_BEGIN_SCOPE ? origin + 1 : 0);
  return ML_OK;
}

/* ---- The map: where each segment and block was, and from when to when ---- */

static uint32_t arena_of(const ml_pool *pool, const ml_record *block) {
  if (block->state == ML_ADOPTED) return ML_TIMELINE_MAPPINGS;
  uint32_t arena = ml_placed_arena(pool, block);
  return arena == ML_NO_ARENA ? ML_TIMELINE_UNCACHED : ML_TIMELINE_FIRST_ARENA + arena;
}

/* Memory is nearly always obtained for the block that is then placed in it. */
static uint32_t arena_of_growth(const ml_pool *pool, ml_index placed, const ml_op *growth) {
  const ml_record *block = ml_pool_record(pool, placed);
  if (placed && block->address < growth->address + growth->size &&
      growth->address < block->address + block->size)
    return arena_of(pool, block);
  for (block = pool->records.items; block < pool->records.items + pool->records.count; block++)
    if (block->state != ML_SPARE && growth->address - block->address < block->size)
      return arena_of(pool, block);
  return ML_TIMELINE_UNCACHED;
}

static void add_traffic(ml_timeline *timeline, size_t moment, ml_op traffic, uint32_t arena) {
  add_change(&timeline->traffic_moment_changes, moment);
  add(&timeline->traffic_kind, traffic.kind - ML_OP_SEGMENT_ALLOC);
  add(&timeline->traffic_address, traffic.address);
  add(&timeline->traffic_size, traffic.size);
  add(&timeline->traffic_arena, arena);
}

static void add_first_segments(const builder *self) {
  const ml_pool *pool = self->replay->pool;
  for (ml_piece first = {0}; ml_next_segment(pool, &first);) {
    ml_op traffic = {.kind = first.is_expandable ? ML_OP_SEGMENT_MAP : ML_OP_SEGMENT_ALLOC,
                     .address = first.block.address,
                     .size = first.block.size};
    for (ml_piece piece = first; ml_next_piece_in_segment(pool, &piece);)
      traffic.size += piece.block.size;
    add_traffic(self->timeline, 0, traffic, arena_of(pool, &first.block));
  }
}

static ml_status add_life(const ml_op *request, uint64_t position, ml_index record, void *context) {
  builder *self = context;
  const ml_record *block = ml_pool_record(self->replay->pool, record);
  life added = {.address = block->address,
                .requested = block->held.requested,
                .slack = block->size - block->held.requested,
                .born = position == ML_NO_OP ? 0 : (uint32_t)position + 1,
                .freed = NEVER,
                .arena = arena_of(self->replay->pool, block)};
  ML_TRY(find_origin(self, request, &added.origin));
  ML_TRY(ml_array_append(&self->lives, added));
  *(request->kind == ML_OP_FAILED_ALLOC ? &self->unclaimed : &self->life_of[request->block]) =
      (uint32_t)self->lives.count;
  return ML_OK;
}

static ml_status begin_map(builder *self) {
  const ml_track *track = self->replay->track;
  self->life_of = calloc((size_t)track->block_count + 1, sizeof *self->life_of);
  self->lines = calloc(track->streams.count, sizeof *self->lines);
  if (!self->life_of || !self->lines) return ml_fail_no_host_memory();
  add_first_segments(self);
  return ml_replay_visit_live(self->replay, add_life, self);
}

static ml_status await_stream(builder *self, uint32_t number, uint16_t stream) {
  waiting_line *line = &self->lines[stream];
  ML_TRY(ml_array_append(&line->lives, number));
  self->lives.items[number].streams_ahead++;
  self->lives.items[number].landed = NEVER;
  return ML_OK;
}

static void end_life(const builder *self, uint32_t number, size_t position) {
  self->lives.items[number].freed = self->lives.items[number].landed = (uint32_t)position + 1;
}

/* A block's streams are read before its free, after which it may be merged with others. */
static ml_status end_lives(ml_replay_observer *observer, const ml_op *op, size_t position) {
  builder *self = (builder *)observer;
  const ml_pool *pool = self->replay->pool;
  if (ml_is_allocators_op(op)) return ML_OK;
  if (self->unclaimed) end_life(self, self->unclaimed - 1, position);
  self->unclaimed = 0;
  if (op->kind != ML_OP_FREE || !self->life_of[op->block]) return ML_OK;

  uint32_t number = self->life_of[op->block] - 1;
  const ml_record *block = ml_pool_record(pool, self->replay->blocks[op->block]);
  end_life(self, number, position);
  if (block->state == ML_ADOPTED) return ML_OK;
  const ml_fence *fences = pool->inflight.fences.items;
  for (uint32_t fence = block->fences; fence; fence = fences[fence].next_of_block)
    ML_TRY(await_stream(self, number, (uint16_t)fences[fence].stream));
  uint16_t own = block->fences ? block->stream : op->stream;
  bool is_behind_own = pool->policy->shares_between_streams && !ml_is_private_arena(block->arena) &&
                       pool->backend->ops->is_busy(pool->streams.items[own].queue);
  return is_behind_own ? await_stream(self, number, own) : ML_OK;
}

/* A free's ticket is its moment. */
static void land(builder *self, size_t moment) {
  for (const ml_replay_queue *queue; (queue = ml_replay_take_moved(&self->replay->device));) {
    waiting_line *line = &self->lines[queue->base.number];
    for (; line->first < line->lives.count; line->first++) {
      life *block = &self->lives.items[line->lives.items[line->first]];
      if (block->freed > queue->completed) break;
      if (--block->streams_ahead == 0) block->landed = (uint32_t)moment;
    }
    if (line->first == line->lives.count) line->first = line->lives.count = 0;
  }
}

static ml_status extend_map(builder *self, const ml_op *op, size_t position) {
  const ml_replay *replay = self->replay;
  if (op->kind == ML_OP_BEGIN_SCOPE || op->kind == ML_OP_END_SCOPE)
    ML_TRY(add_scope_edge(self, position + 1, op));
  ml_map *releases = &self->timeline->releases;
  if (op->kind == ML_OP_RELEASE_POOL && ml_map_get(releases, op->pool) == ML_MAP_NONE)
    ML_TRY(ml_map_put(releases, op->pool, (uint32_t)position + 1));
  ml_index placed = !ml_is_request(op)               ? ML_NONE
                    : op->kind == ML_OP_FAILED_ALLOC ? replay->unclaimed
                                                     : replay->blocks[op->block];
  for (size_t i = 0; i < replay->device.log.count; i++) {
    const ml_op *traffic = &replay->device.log.items[i];
    add_traffic(self->timeline, position + 1, *traffic,
                ml_is_growth(traffic) ? arena_of_growth(replay->pool, placed, traffic) : 0);
  }
  if (op->kind != ML_OP_FREE) land(self, position + 1);
  return placed ? add_life(op, position, placed, self) : ML_OK;
}

static void add_block(ml_timeline *timeline, const life *block) {
  bool has_landed = block->freed != NEVER && block->landed != NEVER;
  add_change(&timeline->block_moment_changes, block->born);
  add(&timeline->block_life, block->freed == NEVER ? 0 : block->freed - block->born);
  add(&timeline->block_flight, has_landed ? block->landed - block->freed + 1 : 0);
  add(&timeline->block_address, block->address);
  add(&timeline->block_requested, block->requested);
  add(&timeline->block_slack, block->slack);
  add(&timeline->block_arena, block->arena);
  add(&timeline->block_origin, block->origin);
}

/* ---- The whole ---- */

static ml_status add_outcome(ml_replay_observer *observer, const ml_outcome *outcome) {
  builder *self = (builder *)observer;
  const ml_op *op = outcome->op;
  if (op->kind == ML_OP_SYNCHRONIZE) ml_inflight_observe(self->replay->pool);
  add_moment(self, op->time_ns);
  ML_TRY(add_marks(self, outcome->step.op + 1, outcome));
  return self->has_map && !ml_is_allocators_op(op) ? extend_map(self, op, outcome->step.op) : ML_OK;
}

static ml_status build(builder *self) {
  ml_replay *replay = self->replay;
  uint64_t first_ns = replay->track->ops.count > 0 ? replay->track->ops.items[0].time_ns : 0;
  self->start_ns = first_ns > LATEST_START_NS ? first_ns : 0;
  if (self->has_map) ML_TRY(begin_map(self));
  add_moment(self, first_ns);
  ml_outcome of_older_blocks = {.op = &(ml_op){.kind = ML_OP_ALLOC},
                                .step = {.has_failed = replay->summary.ooms > 0},
                                .retries = ml_replay_retries(replay)};
  ML_TRY(add_marks(self, 0, &of_older_blocks));
  ML_TRY(ml_replay_observe(replay, &self->observer));
  for (size_t i = 0; i < self->lives.count; i++) add_block(self->timeline, &self->lives.items[i]);
#define CHECK(name)                                                                                \
  if (self->timeline->name.has_lost) return ml_fail_no_host_memory();
  ML_TIMELINE_COLUMNS(CHECK)
#undef CHECK
  return ML_OK;
}

ml_status ml_timeline_build(ml_replay *replay, bool has_map, ml_timeline *timeline) {
  builder self = {.observer = {.before = has_map ? end_lives : NULL,
                               .after = add_outcome,
                               .needs_traffic = true,
                               .sees_allocators_ops = true,
                               .keeps_unclaimed = true},
                  .replay = replay,
                  .timeline = timeline,
                  .has_map = has_map};
  ml_progress_begin(ML_REPLAYING, NULL);
  ml_status status = build(&self);
  ml_progress_end();
  for (size_t i = 0; self.lines && i < replay->track->streams.count; i++)
    free(self.lines[i].lives.items);
  free(self.lines);
  free(self.life_of);
  free(self.lives.items);
  ml_map_destroy(&self.origin_numbers);
  return ml_finish("report", status);
}

void ml_timeline_destroy(ml_timeline *timeline) {
#define FREE(name) free(timeline->name.bytes.items);
  ML_TIMELINE_COLUMNS(FREE)
#undef FREE
  free(timeline->origins.items);
  ml_map_destroy(&timeline->releases);
  *timeline = (ml_timeline){0};
}

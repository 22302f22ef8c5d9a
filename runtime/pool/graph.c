#include "pool/graph.h"

#include <stdlib.h>

#include "pool/inflight.h"
#include "pool/policy/policy.h"

/* A clock is a position in the graph's `clocks`, where its width is followed by that many counts of
 * launches. Every clock has reached the first, which has no width. */
#define EMPTY_CLOCK 0U
#define MOST_CLOCK_ENTRIES (1 << 26)

/* A stream after one of its steps. Its own launches are counted apart, so one needs no new clock.
 */
typedef struct ml_graph_point {
  uint32_t clock, launches;
  uint32_t common; /* The clock that each of its last nodes has reached, or one of these: */
} point;

#define NO_NODE UINT32_MAX
#define ONE_NODE (UINT32_MAX - 1)

typedef struct ml_graph_stream {
  uint16_t number;
  uint32_t last_launch;          /* Among the graph's, counted from 1. */
  ML_ARRAY(point) points;        /* The first is from before any step. */
  ML_ARRAY(uint32_t) candidates; /* Its deferred blocks that may be joined, by position. */
  size_t refused; /* So many of those were not joined, and nothing has changed that. */
} member;

typedef struct ml_deferred_block {
  ml_index block; /* ML_NONE once it has retired. */
  uint32_t clock; /* That its own stream must reach. */
} deferred_block;

static member *member_of(const ml_pool *pool, uint16_t stream) {
  return &pool->graph.streams.items[pool->streams.items[stream].graph_place - 1];
}

static point latest(const member *stream) { return stream->points.items[stream->points.count - 1]; }

static uint32_t entry_of(const ml_graph *graph, uint32_t clock, size_t place) {
  const uint32_t *entries = &graph->clocks.items[clock];
  return place < entries[0] ? entries[1 + place] : 0;
}

/* How many launches of the stream at `place` come before that point of `stream`. */
static uint32_t launches_before(const ml_graph *graph, const member *stream, point at,
                                size_t place) {
  return stream == &graph->streams.items[place] ? at.launches : entry_of(graph, at.clock, place);
}

/* The same, but before each of the stream's last nodes. It has some. */
static uint32_t launches_before_all(const ml_graph *graph, const member *stream, point at,
                                    size_t place) {
  return at.common == ONE_NODE ? launches_before(graph, stream, at, place)
                               : entry_of(graph, at.common, place);
}

/* For two clocks. */
static ml_status reserve_clocks(ml_graph *graph) {
  if (graph->clocks.count > MOST_CLOCK_ENTRIES)
    return ml_fail(ML_LIMIT_REACHED, "a graph's waits times its streams are at most %d",
                   MOST_CLOCK_ENTRIES / 2);
  return ml_array_reserve(&graph->clocks, 2 * (1 + graph->streams.count));
}

static uint32_t add_clock(ml_graph *graph) {
  uint32_t clock = (uint32_t)graph->clocks.count;
  ml_array_push(&graph->clocks, (uint32_t)graph->streams.count);
  for (size_t place = 0; place < graph->streams.count; place++) ml_array_push(&graph->clocks, 0);
  return clock;
}

/* Moves the newest clock on to a point. */
static void advance(ml_graph *graph, uint32_t clock, const member *stream, point to) {
  uint32_t *entries = &graph->clocks.items[clock + 1];
  for (size_t place = 0; place < graph->streams.count; place++)
    entries[place] = (uint32_t)ml_max(entries[place], launches_before(graph, stream, to, place));
}

/* The `common` of a stream whose last nodes are those of two points. */
static uint32_t add_common_clock(ml_graph *graph, const member *streams[2], const point at[2]) {
  if (at[0].common == NO_NODE && at[1].common == NO_NODE) return NO_NODE;
  if (!graph->marks_frees) return ONE_NODE;
  uint32_t clock = add_clock(graph);
  for (size_t place = 0; place < graph->streams.count; place++) {
    uint64_t least = UINT32_MAX;
    for (size_t i = 0; i < 2; i++)
      if (at[i].common != NO_NODE)
        least = ml_min(least, launches_before_all(graph, streams[i], at[i], place));
    graph->clocks.items[clock + 1 + place] = (uint32_t)least;
  }
  return clock;
}

static bool has_reached(const ml_graph *graph, const member *stream, uint32_t clock) {
  point now = latest(stream);
  for (size_t place = 0; place < graph->clocks.items[clock]; place++)
    if (now.common == NO_NODE ||
        launches_before_all(graph, stream, now, place) < entry_of(graph, clock, place))
      return false;
  return true;
}

/* ---- Streams and their steps ---- */

static ml_status take_in(ml_pool *pool, uint16_t stream) {
  ml_graph *graph = &pool->graph;
  if (graph->streams.count == ML_MAX_GRAPH_STREAMS)
    return ml_fail(ML_LIMIT_REACHED, "a graph has at most %d streams", ML_MAX_GRAPH_STREAMS);
  ML_TRY(ml_array_reserve(&graph->streams, 1));
  member added = {.number = stream};
  ML_TRY(ml_array_append(&added.points, (point){EMPTY_CLOCK, 0, NO_NODE}));
  ml_array_push(&graph->streams, added);
  pool->streams.items[stream].graph_place = (uint16_t)graph->streams.count;
  return ML_OK;
}

ml_status ml_pool_begin_graph(ml_pool *pool, uint16_t stream) {
  ml_pool_end_graph(pool);
  /* Reading the statistics would have, and that must change no decision. */
  if (!pool->policy->retires_lazily) ml_inflight_retire(pool);
  ml_graph *graph = &pool->graph;
  graph->clocks.count = 0;
  ML_TRY(reserve_clocks(graph));
  add_clock(graph);
  ML_TRY(take_in(pool, stream));
  graph->is_capturing = true;
  graph->first_stream = stream;
  graph->serial++;
  return ML_OK;
}

static void forget(ml_graph *graph) {
  for (size_t place = 0; place < graph->streams.count; place++) {
    free(graph->streams.items[place].points.items);
    free(graph->streams.items[place].candidates.items);
  }
  graph->streams.count = graph->launches = 0;
  ml_map_destroy(&graph->births);
  graph->births = (ml_map){0};
}

void ml_pool_end_graph(ml_pool *pool) {
  ml_graph *graph = &pool->graph;
  graph->is_capturing = false;
  for (size_t i = 0; i < graph->deferred.count; i++)
    if (graph->deferred.items[i].block) ml_inflight_resume(pool, graph->deferred.items[i].block);
  graph->deferred.count = 0;
  for (size_t place = 0; place < graph->streams.count; place++)
    pool->streams.items[graph->streams.items[place].number].graph_place = 0;
  forget(graph);
}

void ml_graph_destroy(ml_graph *graph) {
  forget(graph);
  free(graph->streams.items);
  free(graph->clocks.items);
  free(graph->deferred.items);
}

uint32_t ml_graph_steps(const ml_pool *pool, uint16_t stream) {
  return (uint32_t)member_of(pool, stream)->points.count - 1;
}

ml_status ml_graph_note_birth(ml_pool *pool, ml_index block) {
  ml_graph *graph = &pool->graph;
  return graph->launches ? ml_map_put(&graph->births, block, graph->launches) : ML_OK;
}

bool ml_graph_has_launched_since(const ml_pool *pool, uint16_t stream, ml_index block) {
  uint32_t birth = ml_map_get(&pool->graph.births, block);
  return member_of(pool, stream)->last_launch > (birth == ML_MAP_NONE ? 0 : birth);
}

/* It has room for the point. */
static void add_node(member *stream) {
  point last = latest(stream);
  ml_array_push(&stream->points, ((point){last.clock, last.launches + 1, ONE_NODE}));
  if (last.common != ONE_NODE) stream->refused = 0;
}

ml_status ml_graph_launch(ml_pool *pool, uint16_t stream) {
  if (!ml_graph_has_stream(pool, stream)) return ML_OK;
  member *working = member_of(pool, stream);
  ML_TRY(ml_array_reserve(&working->points, 1));
  add_node(working);
  working->last_launch = ++pool->graph.launches;
  return ML_OK;
}

ml_status ml_graph_join(ml_pool *pool, uint16_t stream, uint16_t awaited, uint32_t steps_back) {
  if (!ml_graph_has_stream(pool, awaited)) return ML_OK;
  if (!ml_graph_has_stream(pool, stream)) ML_TRY(take_in(pool, stream));
  ml_graph *graph = &pool->graph;
  member *waiting = member_of(pool, stream);
  const member *other = member_of(pool, awaited);
  ML_TRY(reserve_clocks(graph));
  ML_TRY(ml_array_reserve(&waiting->points, 1));

  size_t steps = other->points.count - 1;
  point at[] = {latest(waiting), other->points.items[steps - ml_min(steps_back, steps)]};
  point next = {.clock = add_clock(graph), .launches = at[0].launches};
  advance(graph, next.clock, waiting, at[0]);
  advance(graph, next.clock, other, at[1]);
  next.common = add_common_clock(graph, (const member *[]){waiting, other}, at);
  ml_array_push(&waiting->points, next);
  waiting->refused = 0;
  return ML_OK;
}

/* ---- Deferred blocks ---- */

static const ml_fence *fence_at(const ml_pool *pool, uint32_t fence) {
  return fence ? &pool->inflight.fences.items[fence] : NULL;
}

#define FOR_EACH_FENCE(fence, pool, block)                                                         \
  for (const ml_fence *fence /* NOLINT(bugprone-macro-parentheses) */ =                            \
           fence_at(pool, ml_pool_record(pool, block)->fences);                                    \
       fence; (fence) = fence_at(pool, (fence)->next_of_block))

static ml_status reserve_point(ml_pool *pool, uint16_t stream) {
  if (!ml_graph_has_stream(pool, stream)) return ML_OK;
  return ml_array_reserve(&member_of(pool, stream)->points, 1);
}

ml_status ml_graph_prepare_to_defer(ml_pool *pool, ml_index block) {
  uint16_t own = ml_pool_record(pool, block)->stream;
  if (ml_graph_has_stream(pool, own))
    ML_TRY(ml_array_reserve(&member_of(pool, own)->candidates, 1));
  ML_TRY(reserve_point(pool, own));
  FOR_EACH_FENCE(fence, pool, block) ML_TRY(reserve_point(pool, fence->stream));
  ML_TRY(reserve_clocks(&pool->graph));
  return ml_array_reserve(&pool->graph.deferred, 1);
}

/* What a free finds of its block's streams. */
typedef struct uses {
  uint32_t clock;
  bool are_captured, have_work;
} uses;

static void step_for_free(ml_pool *pool, uint16_t stream, uses *found) {
  if (!ml_graph_has_stream(pool, stream)) {
    found->are_captured = false;
    return;
  }
  member *user = member_of(pool, stream);
  point last = latest(user);
  if (pool->graph.marks_frees && found->are_captured)
    add_node(user);
  else
    ml_array_push(&user->points, last);
  advance(&pool->graph, found->clock, user, latest(user));
  found->have_work |= latest(user).common != NO_NODE;
}

/* As in PyTorch, a block is never joined if one of its streams is outside the capture, or if none
 * has any work. */
void ml_graph_defer(ml_pool *pool, ml_index block) {
  ml_graph *graph = &pool->graph;
  uint16_t own = ml_pool_record(pool, block)->stream;
  uses found = {.clock = add_clock(graph), .are_captured = true};
  step_for_free(pool, own, &found);
  FOR_EACH_FENCE(fence, pool, block) {
    if (fence->stream != own) step_for_free(pool, fence->stream, &found);
  }
  if (found.are_captured && found.have_work)
    ml_array_push(&member_of(pool, own)->candidates, (uint32_t)graph->deferred.count);
  ml_array_push(&graph->deferred, ((deferred_block){block, found.clock}));
}

static void retire(ml_pool *pool, deferred_block *deferred) {
  ml_inflight_retire_deferred(pool, deferred->block);
  deferred->block = ML_NONE;
}

void ml_graph_retire_joined(ml_pool *pool, uint16_t stream) {
  if (!pool->graph.reuses_joined || !ml_graph_has_stream(pool, stream)) return;
  member *own = member_of(pool, stream);
  pool->step_count += own->candidates.count - own->refused;
  for (size_t i = own->refused; i < own->candidates.count; i++) {
    deferred_block *each = &pool->graph.deferred.items[own->candidates.items[i]];
    if (each->block && has_reached(&pool->graph, own, each->clock)) retire(pool, each);
    if (each->block) own->candidates.items[own->refused++] = own->candidates.items[i];
  }
  own->candidates.count = own->refused;
}

void ml_graph_retire_used_by(ml_pool *pool, uint16_t stream) {
  if (!pool->graph.reuses_joined) return;
  pool->step_count += pool->graph.deferred.count;
  for (size_t i = 0; i < pool->graph.deferred.count; i++) {
    deferred_block *each = &pool->graph.deferred.items[i];
    const ml_fence *use = fence_at(pool, ml_pool_record(pool, each->block)->fences);
    if (use && use->stream == stream && !use->next_of_block) retire(pool, each);
  }
}

uint64_t ml_graph_count_fences(const ml_pool *pool) {
  uint64_t count = 0;
  for (size_t i = 0; i < pool->graph.deferred.count; i++) {
    FOR_EACH_FENCE(fence, pool, pool->graph.deferred.items[i].block) count++;
  }
  return count;
}

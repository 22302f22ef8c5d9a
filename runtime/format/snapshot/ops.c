/* Turning a GPU's events into ops. Rewinding has checked them, so each free finds its block. */
#include <stdlib.h>

#include "core/error.h"
#include "core/inlining.h"
#include "core/numbers.h"
#include "core/pages.h"
#include "format/snapshot/gpu.h"

enum { EVENTS_FORGOTTEN_AT_ONCE = 1 << 16 };

typedef struct builder {
  ml_gpu *gpu;
  ml_track *track;
  uint64_t time_ns; /* The latest so far. */

  size_t next_annotation;
  bool is_capturing;
  size_t streamless_graph; /* The op after a graph's first, until a request shows its stream. */
  ML_ARRAY(uint32_t) open; /* The names of the open scopes, outermost first. */
  ml_map open_by_name;     /* How many have it. */

  /* From a live block's address to its number if it is older than the trace, and otherwise to the
   * count of older blocks plus the position of its op. */
  ml_map origins;
  size_t unsettled_tails; /* Live older blocks that may have one. */
  size_t first_stand_in, pending_count;
  uint16_t awaited; /* The stand-in that the next request's retry waits for, or 0. */
  ml_map released_pools;
  size_t end_of_traffic; /* Of the last stretch of it that was searched for such pools. */
  size_t forgotten_events;
} builder;

static ml_status append(builder *build, ml_op op) {
  op.time_ns = build->time_ns;
  return ml_track_append(build->track, op);
}

/* ---- Annotations as scopes ----
 *
 * Only time links the two, and an event at the very time of a scope's start or end is inside it.
 * Annotations come from all threads, so they need not nest: an end also ends the scopes inside its
 * own, and one that has no start is dropped. */

static void set_time(builder *build, uint64_t time_us) {
  uint64_t epoch_ns = build->gpu->document->trace->epoch_ns;
  build->time_ns = ml_max(build->time_ns + epoch_ns, time_us * 1000) - epoch_ns;
}

static uint32_t count_open(const builder *build, uint32_t name) {
  uint32_t count = ml_map_get(&build->open_by_name, name);
  return count == ML_MAP_NONE ? 0 : count;
}

static ml_status append_scope(builder *build, ml_op_kind kind, uint32_t name) {
  return append(build, (ml_op){.kind = (uint8_t)kind, .block = ML_NO_BLOCK, .label = name});
}

static ml_status begin_scope(builder *build, uint32_t name) {
  ML_TRY(ml_array_append(&build->open, name));
  ML_TRY(ml_map_put(&build->open_by_name, name, count_open(build, name) + 1));
  return append_scope(build, ML_OP_BEGIN_SCOPE, name);
}

static ml_status end_innermost(builder *build) {
  /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a name that is counted is in `open` */
  uint32_t name = build->open.items[--build->open.count];
  ML_TRY(ml_map_put(&build->open_by_name, name, count_open(build, name) - 1));
  return append_scope(build, ML_OP_END_SCOPE, name);
}

static ml_status mark_graph(builder *build, bool begins) {
  if (begins == build->is_capturing) return ML_OK;
  build->is_capturing = begins;
  build->streamless_graph = begins ? build->track->ops.count + 1 : 0;
  return append_scope(build, begins ? ML_OP_BEGIN_GRAPH : ML_OP_END_GRAPH, ML_NO_TEXT);
}

static void learn_graphs_stream(builder *build, const ml_op *request) {
  if (!build->streamless_graph || !request->pool) return;
  build->track->ops.items[build->streamless_graph - 1].stream = request->stream;
  build->streamless_graph = 0;
}

/* The pool has the document's number. */
static ml_status release_pool(builder *build, uint16_t pool) {
  ML_TRY(ml_gpu_number_pool(build->gpu, &pool));
  if (ml_map_get(&build->released_pools, pool) != ML_MAP_NONE) return ML_OK;
  ML_TRY(ml_map_put(&build->released_pools, pool, 0));
  return append(build, (ml_op){.kind = ML_OP_RELEASE_POOL, .block = ML_NO_BLOCK, .pool = pool});
}

ML_SELDOM static ml_status apply(builder *build, const ml_annotation *annotation) {
  set_time(build, annotation->time_us);
  if (annotation->released_pool) return release_pool(build, annotation->released_pool);
  if (annotation->is_of_graph) return mark_graph(build, annotation->is_start);
  if (annotation->is_start) return begin_scope(build, annotation->name);
  uint32_t count = count_open(build, annotation->name);
  while (count > 0 && count_open(build, annotation->name) == count) ML_TRY(end_innermost(build));
  return ML_OK;
}

static ml_status apply_before(builder *build, uint64_t time_us) {
  for (; build->next_annotation < build->gpu->annotations.count; build->next_annotation++) {
    const ml_annotation *next = &build->gpu->annotations.items[build->next_annotation];
    if (next->time_us > time_us || (next->time_us == time_us && !next->is_start)) break;
    ML_TRY(apply(build, next));
  }
  return ML_OK;
}

/* Appends what comes before an event of this time, and moves `time_ns` on to it. */
static ml_status advance_scopes(builder *build, uint64_t time_us) {
  if (time_us == ML_NO_TIME) return ML_OK;
  ML_TRY(apply_before(build, time_us));
  set_time(build, time_us);
  return ML_OK;
}

/* Appends the rest, and ends the scopes that are still open. */
static ml_status finish_scopes(builder *build) {
  ML_TRY(apply_before(build, ML_NO_TIME));
  while (build->open.count > 0) ML_TRY(end_innermost(build));
  return ML_OK;
}

/* ---- What traffic shows of the program ---- */

/* Oversize segments are also released with no flush, but never one that fits the request. */
static bool needs_flush(const ml_gpu *gpu, const ml_snapshot_event *release,
                        const ml_snapshot_event *request) {
  if (gpu->is_expandable || release->size < gpu->settings.max_split) return true;
  return release->stream != request->stream ||
         release->size - request->size < gpu->settings.max_non_split_rounding;
}

/* Whether the events from `first` on are a retry: a flush, and the request that caused it. */
static bool is_retry_at(const ml_gpu *gpu, size_t first) {
  size_t end = first;
  while (ml_action_releases(ml_action_at(gpu, end))) end++;
  size_t request = end;
  while (ml_action_grows(ml_action_at(gpu, request))) request++;
  if (ml_action_at(gpu, request) != WORD_alloc) return ml_action_at(gpu, request) == WORD_oom;
  for (size_t i = first; i < end; i++)
    if (needs_flush(gpu, ml_gpu_event(gpu, i), ml_gpu_event(gpu, request))) return true;
  return false;
}

/* Frees complete just after a release only when that was not enough, and a flush came next. */
static bool follows_release(const ml_gpu *gpu, size_t position) {
  while (position > 0 && ml_action_at(gpu, position) == WORD_free_completed) position--;
  return ml_action_releases(ml_action_at(gpu, position));
}

/* A private pool keeps its segments until the program lets go of it, which is no event. Only for a
 * request of its own does it give up an oversize one. `cause` is the end of the event's traffic. */
static bool shows_released_pool(const ml_gpu *gpu, size_t position, size_t cause) {
  if (!ml_action_releases(ml_action_at(gpu, position)) || !gpu->hindsight[position]) return false;
  bool is_request = ml_action_at(gpu, cause) == WORD_alloc || ml_action_at(gpu, cause) == WORD_oom;
  return !is_request || gpu->hindsight[cause] != gpu->hindsight[position] ||
         ml_gpu_event(gpu, position)->size < gpu->settings.max_split;
}

/* ---- Events as ops ---- */

static ml_status append_for_stand_in(builder *build, ml_op_kind kind, uint16_t stand_in,
                                     uint32_t block) {
  uint16_t stream = (uint16_t)(build->first_stand_in + stand_in - 1);
  return append(build, (ml_op){.kind = (uint8_t)kind, .block = block, .stream = stream});
}

/* An op is filled in its place, since copying what was just written in pieces stalls the processor.
 * It lasts until the next is added. */
static ml_status add_op(builder *build, ml_op **op) {
  ML_TRY(ml_array_reserve(&build->track->ops, 1));
  *op = &build->track->ops.items[build->track->ops.count++];
  return ML_OK;
}

static ml_status add_op_for(builder *build, size_t position, ml_op_kind kind, ml_op **added) {
  const ml_snapshot_event *event = ml_gpu_event(build->gpu, position);
  ML_TRY(add_op(build, added));
  ml_op *op = *added;
  *op = (ml_op){.kind = (uint8_t)kind, .block = ML_NO_BLOCK};
  op->size = event->size;
  op->address = event->address;
  op->time_ns = build->time_ns;
  op->stack = event->stack;
  op->label = (uint32_t)build->gpu->document->tags.keys.items[event->tag];
  op->stream = event->stream;
  op->pool = build->gpu->hindsight[position];
  ML_TRY(ml_gpu_number_stream(build->gpu, &op->stream));
  ML_TRY(ml_gpu_number_pool(build->gpu, &op->pool));
  if (kind == ML_OP_ALLOC || kind == ML_OP_FAILED_ALLOC) learn_graphs_stream(build, op);
  return ML_OK;
}

static ml_status add_plain(builder *build, size_t position, ml_op_kind kind) {
  ml_op *op;
  return add_op_for(build, position, kind, &op);
}

static ml_status finish_request(builder *build) {
  uint16_t awaited = build->awaited;
  build->awaited = 0;
  return awaited ? append_for_stand_in(build, ML_OP_SYNCHRONIZE, awaited, ML_NO_BLOCK) : ML_OK;
}

static void learn_tail(builder *build, uint64_t address) {
  ml_older_block *block = ml_find_revealed_block(build->track, address);
  if (!block ||
      ml_map_get(&build->origins, block->address) != block - build->track->older_blocks.items)
    return;
  block->size = address - block->address;
  block->may_have_tail = false;
  build->unsettled_tails--;
}

static uint32_t take_slack(ml_gpu *gpu, size_t position, uint64_t requested) {
  size_t count = gpu->known_sizes.count;
  if (count == 0 || gpu->known_sizes.items[count - 1].event != position) return 0;
  uint64_t size = gpu->known_sizes.items[--gpu->known_sizes.count].size;
  return size - requested <= UINT32_MAX ? (uint32_t)(size - requested) : 0;
}

/* So the events and the ops never both take their full room. Nothing looks back past an alloc. */
static void forget_events_before(builder *build, size_t position) {
  size_t count = position - build->forgotten_events;
  if (count < EVENTS_FORGOTTEN_AT_ONCE || ml_action_at(build->gpu, position) != WORD_alloc) return;
  ml_pages_forget(build->gpu->events.items, position * sizeof(ml_snapshot_event));
  build->forgotten_events = position;
}

static ml_status add_alloc(builder *build, size_t position) {
  ml_track *track = build->track;
  uint32_t origin = (uint32_t)(track->older_blocks.count + track->ops.count);
  ml_op *op;
  ML_TRY(add_op_for(build, position, ML_OP_ALLOC, &op));
  op->block = track->block_count++;
  op->slack = take_slack(build->gpu, position, op->size);
  if (build->unsettled_tails > 0) learn_tail(build, op->address);
  if (op->pool) ml_map_take(&build->released_pools, op->pool);
  ML_TRY(ml_map_put(&build->origins, op->address, origin));
  return finish_request(build);
}

static ml_status add_free(builder *build, uint64_t address, uint32_t stack, uint16_t stand_in) {
  const ml_track *track = build->track;
  size_t origin = ml_map_get(&build->origins, address), older = track->older_blocks.count;
  if (stand_in) {
    uint32_t block = origin < older ? (uint32_t)origin : track->ops.items[origin - older].block;
    ML_TRY(append_for_stand_in(build, ML_OP_RECORD_STREAM, stand_in, block));
  }
  ml_op *op;
  ML_TRY(add_op(build, &op));
  if (origin < older)
    *op = ml_older_as_op(track, (uint32_t)origin);
  else
    *op = track->ops.items[origin - older];
  op->kind = ML_OP_FREE;
  op->address = address;
  op->time_ns = build->time_ns;
  op->slack = 0;
  op->stack = stack;
  build->pending_count++;
  return ML_OK;
}

/* A retry waits for all pending frees, so those were not complete when its request was made. */
static ml_status complete_free(builder *build, size_t position) {
  const ml_gpu *gpu = build->gpu;
  uint32_t origin = ml_map_take(&build->origins, ml_gpu_event(gpu, position)->address);
  if (origin < build->track->older_blocks.count)
    build->unsettled_tails -= build->track->older_blocks.items[origin].may_have_tail;

  build->pending_count--;
  uint16_t stand_in = gpu->hindsight[position];
  if (!stand_in || ml_action_at(gpu, position + 1) == WORD_free_completed) return ML_OK;
  if (build->pending_count > 0 || build->is_capturing ||
      !(is_retry_at(gpu, position + 1) || follows_release(gpu, position)))
    return append_for_stand_in(build, ML_OP_SYNCHRONIZE, stand_in, ML_NO_BLOCK);
  build->awaited = stand_in;
  return ML_OK;
}

/* The program cannot act between what one call asks of the driver, so this comes before it all. */
static ml_status release_pools(builder *build, size_t position) {
  size_t end = position;
  while (ml_action_is_in_traffic(ml_action_at(build->gpu, end))) end++;
  build->end_of_traffic = end;
  for (; position < end; position++)
    if (shows_released_pool(build->gpu, position, end))
      ML_TRY(release_pool(build, build->gpu->hindsight[position]));
  return ML_OK;
}

ML_SELDOM static ml_status add_traffic(builder *build, size_t position, ml_op_kind kind) {
  if (position >= build->end_of_traffic) ML_TRY(release_pools(build, position));
  return add_plain(build, position, kind);
}

static ml_status add_event(builder *build, size_t position) {
  const ml_snapshot_event *event = ml_gpu_event(build->gpu, position);
  ML_TRY(advance_scopes(build, event->time_us));
  switch (event->action) {
  case WORD_alloc: return add_alloc(build, position);
  case WORD_free_requested:
    return add_free(build, event->address, event->stack, build->gpu->hindsight[position]);
  case WORD_free_completed: return complete_free(build, position);
  case WORD_segment_alloc: return add_traffic(build, position, ML_OP_SEGMENT_ALLOC);
  case WORD_segment_map: return add_traffic(build, position, ML_OP_SEGMENT_MAP);
  case WORD_segment_free: return add_traffic(build, position, ML_OP_SEGMENT_FREE);
  case WORD_segment_unmap: return add_traffic(build, position, ML_OP_SEGMENT_UNMAP);
  case WORD_oom:
    ML_TRY(add_plain(build, position, ML_OP_FAILED_ALLOC));
    return finish_request(build);
  default: return ML_OK;
  }
}

/* Stand-ins come last, so every real stream is numbered first. Their handles only have to differ
 * from the real ones. */
static ml_status list_streams(builder *build) {
  ml_gpu *gpu = build->gpu;
  ml_track *track = build->track;
  if (gpu->stand_in_count == 0) return ML_OK;
  for (size_t i = 0; i < gpu->events.count; i++) {
    uint16_t stream = ml_gpu_event(gpu, i)->stream;
    ML_TRY(ml_gpu_number_stream(gpu, &stream));
  }
  uint64_t handle = 0;
  for (size_t i = 0; i < track->streams.count; i++)
    handle = ml_max(handle, track->streams.items[i]);
  build->first_stand_in = track->streams.count;
  track->stand_in_streams = gpu->stand_in_count;
  ML_TRY(ml_array_reserve(&track->streams, gpu->stand_in_count));
  for (size_t i = 0; i < gpu->stand_in_count; i++) ml_array_push(&track->streams, ++handle);
  return ML_OK;
}

/* A free that completes before anything else happens was not delayed, as far as the trace shows. */
static void settle_opening_frees(builder *build) {
  ml_gpu *gpu = build->gpu;
  size_t count = 0;
  while (ml_action_at(gpu, count) == WORD_free_completed) count++;
  if (is_retry_at(gpu, count)) return;
  for (size_t i = 0; i < count; i++) {
    uint32_t older = ml_map_get(&build->origins, ml_gpu_event(gpu, i)->address);
    if (older != ML_MAP_NONE) gpu->blocks.items[older].stand_in = 0;
    gpu->hindsight[i] = 0;
  }
}

static ml_status add_older_blocks(builder *build) {
  for (uint32_t number = 0; number < build->track->older_blocks.count; number++) {
    const ml_older_block *older = &build->track->older_blocks.items[number];
    build->unsettled_tails += older->may_have_tail;
    ML_TRY(ml_map_put(&build->origins, older->address, number));
  }
  settle_opening_frees(build);
  for (uint32_t number = 0; number < build->track->older_blocks.count; number++) {
    const ml_held_block *held = &build->gpu->blocks.items[number];
    if (held->is_pending) ML_TRY(add_free(build, held->block.address, ML_NO_STACK, held->stand_in));
  }
  return ML_OK;
}

ML_HOT_PATH static ml_status add_events(builder *build) {
  for (size_t position = 0; position < build->gpu->events.count; position++) {
    ML_TRY(add_event(build, position));
    forget_events_before(build, position);
  }
  return ML_OK;
}

static ml_status add_all(builder *build) {
  ML_TRY(ml_array_reserve(&build->track->ops, build->gpu->events.count));
  ML_TRY(list_streams(build));
  if (build->gpu->events.count > 0)
    ML_TRY(advance_scopes(build, ml_gpu_event(build->gpu, 0)->time_us));
  ML_TRY(add_older_blocks(build));
  ML_TRY(add_events(build));
  return build->track->has_times ? finish_scopes(build) : ML_OK;
}

ml_status ml_gpu_make_ops(ml_gpu *gpu) {
  builder build = {.gpu = gpu, .track = gpu->track};
  ml_status status = add_all(&build);
  free(build.open.items);
  ml_map_destroy(&build.open_by_name);
  ml_map_destroy(&build.origins);
  ml_map_destroy(&build.released_pools);
  return status;
}

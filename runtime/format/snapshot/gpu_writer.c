#include "format/snapshot/gpu_writer.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/error.h"
#include "format/snapshot/document.h"

typedef struct ml_written_block {
  const ml_op *origin; /* Its allocation, or null if it is older than the track. */
  enum { BLOCK_ABSENT, BLOCK_LIVE, BLOCK_PENDING } state;
} written_block;

/* ---- The events ---- */

void ml_gpu_writer_destroy(ml_gpu_writer *gpu) {
  ml_range_tree_destroy(&gpu->segments);
  ml_range_tree_destroy(&gpu->occupied);
  free(gpu->blocks);
  ml_waiting_destroy(&gpu->waiting);
  free(gpu->pending.items);
  free(gpu->scopes.items);
}

/* The op that made the block, or one like it for an older block. */
static ml_op origin_of(const ml_gpu_writer *gpu, uint32_t block) {
  if (gpu->blocks[block].origin) return *gpu->blocks[block].origin;
  const ml_older_block *older = &gpu->track->older_blocks.items[block];
  ml_op op = ml_older_as_op(gpu->track, block);
  op.address = older->address;
  if (older->size > op.size) op.slack = (uint32_t)ml_min(older->size - op.size, UINT32_MAX);
  return op;
}

void ml_gpu_put_pool(const ml_gpu_writer *gpu, ml_word key, uint16_t pool) {
  ml_private_pool_id id = gpu->track->pools.items[pool];
  ml_put_pair(gpu->pickler, key, id.first, id.first || id.second ? id.second : pool);
}

/* Only time says which events are in a scope, and a tie counts as inside. So the clock is pushed on
 * by a microsecond wherever a scope's edge would tie with an event outside it. */
static uint64_t tick(ml_gpu_writer *gpu, uint64_t least_us) {
  gpu->time_us = ml_max(gpu->time_us, least_us);
  return gpu->time_us;
}

static ml_status note_scope(ml_gpu_writer *gpu, const ml_op *op, ml_word stage) {
  bool is_start = stage == WORD_START || stage == WORD_BEGIN_GRAPH;
  uint64_t time_us = tick(gpu, is_start ? gpu->after_events_us : 0);
  if (!is_start) gpu->after_ends_us = time_us + 1;
  return ml_array_append(&gpu->scopes, (ml_scope_edge){time_us, op->label, stage, op->pool});
}

/* An ordinary request that a use_on_oom pool met. */
static bool is_borrowed(const ml_gpu_writer *gpu, const ml_op *op) {
  if (gpu->track->pools.count == 1) return false;
  uint16_t lender = ml_ranges_find(&gpu->segments, op->address, 1)->segment.pool;
  return gpu->track->pools.items[lender].use_on_oom;
}

/* A capture's tags have a key of their own. Another tag stands for the stack, if there is none. */
static ml_status put_origin(const ml_gpu_writer *gpu, const ml_op *op) {
  bool has_key = gpu->track->is_captured && op->label != ML_EMPTY_CACHE_LABEL;
  if (has_key && op->label) ML_TRY(ml_put_text(gpu->pickler, WORD_memlab_tag, op->label));
  return ml_put_frames(gpu->pickler, op->stack, has_key ? ML_NO_TEXT : op->label);
}

static ml_status write_event(ml_gpu_writer *gpu, ml_word action, const ml_op *op) {
  if (!gpu->track->has_events) return ML_OK; /* Its ops only say which blocks are pending. */
  ml_pickler *pickler = gpu->pickler;
  ml_pickler_begin_item(&gpu->events);
  ml_pickler_begin_dict(pickler);
  ml_put_word(pickler, WORD_action, action);
  ml_put_number(pickler, action == WORD_oom ? WORD_device_free : WORD_addr, op->address);
  ml_put_number(pickler, WORD_size, op->size);
  ml_put_number(pickler, WORD_stream, gpu->track->streams.items[op->stream]);
  if (op->pool || (action == WORD_alloc && is_borrowed(gpu, op)))
    ml_gpu_put_pool(gpu, WORD_pool_id, op->pool);
  if (gpu->has_times) {
    ml_put_number(pickler, WORD_time_us, tick(gpu, gpu->after_ends_us));
    gpu->after_events_us = gpu->time_us + 1;
  }
  ML_TRY(put_origin(gpu, op));
  ml_pickler_end_dict(pickler);
  return ML_OK;
}

static ml_status complete_as(ml_gpu_writer *gpu, const ml_op *op) {
  gpu->blocks[op->block].state = BLOCK_ABSENT;
  ML_TRY(ml_ranges_remove(&gpu->occupied, op->address, op->size));
  return write_event(gpu, WORD_free_completed, op);
}

static ml_status complete_pending(void *context, uint32_t block) {
  ml_gpu_writer *gpu = context;
  if (gpu->blocks[block].state != BLOCK_PENDING) return ML_OK;
  ml_op op = origin_of(gpu, block);
  op.stack = ML_NO_STACK;
  return complete_as(gpu, &op);
}

/* Nothing is waited for while a graph is captured. */
static ml_status complete_all(ml_gpu_writer *gpu) {
  if (gpu->waiting.is_capturing) return ML_OK;
  for (size_t i = 0; i < gpu->pending.count; i++)
    ML_TRY(complete_pending(gpu, gpu->pending.items[i]));
  gpu->pending.count = 0;
  return ML_OK;
}

/* Memory that is reused or released was waited for, whether or not an op says so. */
static ml_status vacate(ml_gpu_writer *gpu, const ml_op *op) {
  for (const ml_range *used; (used = ml_ranges_find(&gpu->occupied, op->address, op->size));) {
    if (gpu->blocks[used->block].state == BLOCK_LIVE)
      return ml_fail(ML_CORRUPT, "the block at 0x%" PRIx64 " is still live", used->segment.address);
    ML_TRY(complete_pending(gpu, used->block));
  }
  return ML_OK;
}

static ml_status occupy(ml_gpu_writer *gpu, const ml_op *op) {
  ML_TRY(vacate(gpu, op));
  if (!ml_ranges_find(&gpu->segments, op->address, 1))
    return ml_fail(ML_CORRUPT, "the block at 0x%" PRIx64 " is in no segment", op->address);
  gpu->blocks[op->block].state = BLOCK_LIVE;
  ml_range range = {.segment = {.address = op->address, .size = op->size}, .block = op->block};
  return ml_ranges_add(&gpu->occupied, range);
}

static ml_status write_alloc(ml_gpu_writer *gpu, const ml_op *op) {
  if (op->size == 0) return ML_OK;
  gpu->blocks[op->block].origin = op;
  ML_TRY(occupy(gpu, op));
  return write_event(gpu, WORD_alloc, op);
}

static ml_status write_free(ml_gpu_writer *gpu, const ml_op *given) {
  if (gpu->blocks[given->block].state != BLOCK_LIVE) return ML_OK;
  ml_op op = origin_of(gpu, given->block);
  op.stack = given->stack;
  ML_TRY(write_event(gpu, WORD_free_requested, &op));
  if (!ml_is_waiting(&gpu->waiting, op.block)) return complete_as(gpu, &op);
  gpu->blocks[op.block].state = BLOCK_PENDING;
  return ml_array_append(&gpu->pending, op.block);
}

static bool is_request(const ml_op *op) {
  return op->kind == ML_OP_ALLOC || op->kind == ML_OP_FAILED_ALLOC;
}

static bool is_for_large_request(ml_gpu_writer *gpu, size_t position) {
  const ml_track *track = gpu->track;
  size_t next = ml_max(gpu->next_request, position);
  while (next < track->ops.count && !is_request(&track->ops.items[next])) next++;
  gpu->next_request = next;
  return next == track->ops.count || track->ops.items[next].size > ML_TORCH_LARGEST_SMALL;
}

static ml_status write_growth(ml_gpu_writer *gpu, const ml_op *op) {
  bool is_map = op->kind == ML_OP_SEGMENT_MAP;
  ml_older_segment segment = {.address = op->address,
                              .size = op->size,
                              .stack = op->stack,
                              .stream = op->stream,
                              .pool = op->pool,
                              .is_large =
                                  is_for_large_request(gpu, (size_t)(op - gpu->track->ops.items)),
                              .is_expandable = is_map};
  ML_TRY(ml_ranges_add(&gpu->segments, (ml_range){.segment = segment}));
  return write_event(gpu, is_map ? WORD_segment_map : WORD_segment_alloc, op);
}

/* Its stack is all that can tell a reader that the program asked for a release. */
static ml_status write_release(ml_gpu_writer *gpu, ml_op op) {
  bool was_in_flight = ml_ranges_find(&gpu->occupied, op.address, op.size);
  if (op.size < gpu->flushed_below || (was_in_flight && gpu->flushed_below > 0))
    ML_TRY(complete_all(gpu));
  ML_TRY(vacate(gpu, &op));
  ML_TRY(ml_ranges_remove(&gpu->segments, op.address, op.size));
  if (gpu->is_emptying_cache) op.label = ML_EMPTY_CACHE_LABEL;
  return write_event(gpu, op.kind == ML_OP_SEGMENT_FREE ? WORD_segment_free : WORD_segment_unmap,
                     &op);
}

/* A retry has waited for every stream, but before 2.13 a private pool's request makes none. */
static ml_status write_failure(ml_gpu_writer *gpu, const ml_op *op) {
  if (!op->pool) ML_TRY(complete_all(gpu));
  return write_event(gpu, WORD_oom, op);
}

static ml_status write_op(ml_gpu_writer *gpu, const ml_op *op) {
  tick(gpu, gpu->pickler->trace->epoch_ns / 1000 + op->time_ns / 1000);
  if (op->kind == ML_OP_END_GRAPH)
    ML_TRY(note_scope(gpu, op, WORD_END_GRAPH)); /* Frees end after. */
  ML_TRY(ml_waiting_step(&gpu->waiting, gpu->track, op));
  if (!ml_is_release(op) && !ml_is_aside(op))
    gpu->is_emptying_cache = op->kind == ML_OP_EMPTY_CACHE;
  switch (op->kind) {
  case ML_OP_ALLOC: return write_alloc(gpu, op);
  case ML_OP_FAILED_ALLOC: return write_failure(gpu, op);
  case ML_OP_FREE: return write_free(gpu, op);
  case ML_OP_EMPTY_CACHE: return complete_all(gpu);
  case ML_OP_BEGIN_SCOPE: return note_scope(gpu, op, WORD_START);
  case ML_OP_END_SCOPE: return note_scope(gpu, op, WORD_END);
  case ML_OP_BEGIN_GRAPH: return note_scope(gpu, op, WORD_BEGIN_GRAPH);
  case ML_OP_RELEASE_POOL: return op->pool ? note_scope(gpu, op, WORD_RELEASE_POOL) : ML_OK;
  case ML_OP_SEGMENT_ALLOC:
  case ML_OP_SEGMENT_MAP: return write_growth(gpu, op);
  case ML_OP_SEGMENT_FREE:
  case ML_OP_SEGMENT_UNMAP: return write_release(gpu, *op);
  default: return ML_OK;
  }
}

static ml_status start(ml_gpu_writer *gpu) {
  const ml_track *track = gpu->track;
  gpu->blocks = calloc(track->block_count + (size_t)1, sizeof *gpu->blocks);
  if (!gpu->blocks) return ml_fail_no_host_memory();
  gpu->waiting = (ml_waiting){.on_synchronized = complete_pending, .context = gpu};
  ml_torch_settings settings =
      ml_recorded_settings(ml_trace_text(gpu->pickler->trace, track->options));
  gpu->flushed_below = settings.collection_threshold > 0 ? 0 : settings.max_split;
  if (settings.is_expandable) gpu->flushed_below = UINT64_MAX;
  gpu->has_times = track->has_times;
  for (size_t i = 0; i < track->ops.count; i++)
    gpu->has_times |= track->ops.items[i].kind == ML_OP_BEGIN_SCOPE ||
                      track->ops.items[i].kind == ML_OP_BEGIN_GRAPH ||
                      track->ops.items[i].kind == ML_OP_RELEASE_POOL;

  for (size_t i = 0; i < track->older_segments.count; i++)
    ML_TRY(ml_ranges_add(&gpu->segments, (ml_range){.segment = track->older_segments.items[i]}));
  for (uint32_t block = 0; block < track->older_blocks.count; block++) {
    ml_op op = origin_of(gpu, block);
    if (op.kind == ML_OP_ALLOC && op.size > 0) ML_TRY(occupy(gpu, &op));
  }
  return ML_OK;
}

ml_status ml_gpu_write_events(ml_gpu_writer *gpu) {
  ML_TRY(start(gpu));
  gpu->events = ml_pickler_begin_list(gpu->pickler);
  for (size_t i = 0; i < gpu->track->ops.count; i++)
    ML_TRY(write_op(gpu, &gpu->track->ops.items[i]));
  /* A marker shows that history was being recorded, though nothing happened. */
  if (gpu->events.count == 0) ML_TRY(write_event(gpu, WORD_snapshot, &(ml_op){0}));
  ml_pickler_end_list(&gpu->events);
  return ML_OK;
}

/* ---- The segments that it ends with, each tiled by its blocks ---- */

typedef struct tiling {
  ml_gpu_writer *gpu;
  const ml_older_segment *next, *end; /* What blocks requested, in order of address. */
  ml_pickled_list blocks;
  uint64_t covered_to, allocated, active, requested;
} tiling;

static ml_status add_block(tiling *tiles, ml_word state, uint64_t size, const ml_op *origin) {
  if (size == 0) return ML_OK;
  ml_pickler *pickler = tiles->gpu->pickler;
  ml_pickler_begin_item(&tiles->blocks);
  ml_pickler_begin_dict(pickler);
  ml_put_number(pickler, WORD_address, tiles->covered_to);
  ml_put_number(pickler, WORD_size, size);
  ml_put_number(pickler, WORD_requested_size, origin->size);
  ml_put_word(pickler, WORD_state, state);
  ML_TRY(put_origin(tiles->gpu, origin));
  ml_pickler_end_dict(pickler);
  tiles->covered_to += size;
  tiles->requested += origin->size;
  if (state != WORD_inactive) tiles->active += size;
  if (state == WORD_active_allocated) tiles->allocated += size;
  return ML_OK;
}

static ml_status add_gap(tiling *tiles, uint64_t end) {
  return add_block(tiles, WORD_inactive, end - tiles->covered_to, &(ml_op){0});
}

static ml_status add_next_block(tiling *tiles, uint64_t segment_end) {
  const ml_gpu_writer *gpu = tiles->gpu;
  uint64_t address = tiles->next++->address;
  uint32_t block = ml_ranges_find(&gpu->occupied, address, 1)->block;
  ml_op origin = origin_of(gpu, block);
  uint64_t limit =
      ml_min(segment_end, tiles->next < tiles->end ? tiles->next->address : UINT64_MAX);
  if (origin.size > limit - address)
    return ml_fail(ML_CORRUPT, "the block at 0x%" PRIx64 " runs past its segment", address);

  uint64_t size =
      origin.slack ? origin.size + origin.slack : ml_round_up(origin.size, ML_TORCH_MIN_BLOCK);
  bool is_live = gpu->blocks[block].state == BLOCK_LIVE;
  ML_TRY(add_gap(tiles, address));
  return add_block(tiles, is_live ? WORD_active_allocated : WORD_active_pending_free,
                   ml_min(size, limit - address), &origin);
}

static ml_status put_blocks(tiling *tiles, const ml_older_segment *segment) {
  ml_pickler *pickler = tiles->gpu->pickler;
  uint64_t end = segment->address + segment->size;
  tiles->covered_to = segment->address;
  tiles->allocated = tiles->active = tiles->requested = 0;
  ml_pickler_word(pickler, WORD_blocks);
  tiles->blocks = ml_pickler_begin_list(pickler);
  while (tiles->next < tiles->end && tiles->next->address < end) ML_TRY(add_next_block(tiles, end));
  ML_TRY(add_gap(tiles, end));
  ml_pickler_end_list(&tiles->blocks);
  ml_put_number(pickler, WORD_allocated_size, tiles->allocated);
  ml_put_number(pickler, WORD_active_size, tiles->active);
  ml_put_number(pickler, WORD_requested_size, tiles->requested);
  return ML_OK;
}

static ml_status write_segment(tiling *tiles, const ml_older_segment *segment) {
  const ml_gpu_writer *gpu = tiles->gpu;
  ml_pickler *pickler = gpu->pickler;
  ml_pickler_begin_dict(pickler);
  ml_put_number(pickler, WORD_device, gpu->device);
  ml_put_number(pickler, WORD_address, segment->address);
  ml_put_number(pickler, WORD_total_size, segment->size);
  ml_put_number(pickler, WORD_stream, gpu->track->streams.items[segment->stream]);
  ml_put_word(pickler, WORD_segment_type, segment->is_large ? WORD_large : WORD_small);
  ml_gpu_put_pool(gpu, WORD_segment_pool_id, segment->pool);
  ml_put_flag(pickler, WORD_is_expandable, segment->is_expandable);
  ML_TRY(ml_put_frames(pickler, segment->stack, ML_NO_TEXT));
  ML_TRY(put_blocks(tiles, segment));
  ml_pickler_end_dict(pickler);
  return ML_OK;
}

ml_status ml_gpu_write_segments(ml_gpu_writer *gpu, ml_pickled_list *list) {
  ml_older_segment *segments =
      calloc(gpu->segments.count + gpu->occupied.count + 1, sizeof *segments);
  if (!segments) return ml_fail_no_host_memory();
  size_t count = ml_ranges_list(&gpu->segments, segments);
  ml_older_segment *used = segments + count;
  tiling tiles = {.gpu = gpu, .next = used, .end = used + ml_ranges_list(&gpu->occupied, used)};
  ml_status status = ML_OK;
  for (size_t i = 0; i < count && status == ML_OK; i++) {
    ml_pickler_begin_item(list);
    status = write_segment(&tiles, &segments[i]);
  }
  free(segments);
  return status;
}

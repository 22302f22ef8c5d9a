/* What programs can ask of a trace: a track's statistics, an op, or a stack. */
#include <inttypes.h>

#include "core/inlining.h"
#include "core/numbers.h"
#include "core/sized.h"
#include "memlab/trace_edit.h"
#include "trace/store.h"
#include "trace/walker.h"

static void lift_peaks(const ml_walker *walker, ml_track_info *info) {
  info->peak_tracked_bytes = ml_max(info->peak_tracked_bytes, walker->tracked);
  if (info->has_segments)
    info->peak_reserved_bytes = ml_max(info->peak_reserved_bytes, ml_walker_reserved(walker));
}

ML_HOT_PATH static ml_status walk(const ml_track *track, ml_track_info *info) {
  ml_walker walker = ml_walker_of(track);
  for (lift_peaks(&walker, info); ml_walker_next(&walker);) {
    ml_op_kind kind = walker.op->kind;
    if (kind == ML_OP_FREE) {
      info->frees++;
      continue;
    }
    info->peak_requested_bytes = ml_max(info->peak_requested_bytes, ml_clamp_bytes(walker.live));
    if (kind == ML_OP_ALLOC) {
      info->allocs += !ml_walker_is_at_older(&walker);
    } else {
      info->ooms += kind == ML_OP_FAILED_ALLOC;
      lift_peaks(&walker, info);
    }
  }
  info->final_requested_bytes = ml_clamp_bytes(walker.live);
  info->final_tracked_bytes = walker.tracked;
  if (info->has_segments) info->final_reserved_bytes = ml_walker_reserved(&walker);
  return ml_walker_end(&walker);
}

ML_HOT_PATH ml_failures ml_track_failures(const ml_track *track) {
  ml_failures found = {0};
  ml_walker walker = ml_walker_of(track);
  while (track->has_segments && ml_walker_next(&walker)) {
    const ml_op *op = walker.op;
    if (op->kind != ML_OP_FAILED_ALLOC) continue;
    uint64_t usable = ml_clamp_bytes(walker.segments + op->address);
    found = (ml_failures){ml_max(found.most_usable, usable), op->address, op->size};
  }
  ml_walker_end(&walker); /* Only a mapping can make it fail, and an allocator records none. */
  return found;
}

static ml_history history_of(const ml_track *track) {
  if (!track->has_events) return ML_HISTORY_NONE;
  bool has_past =
      track->older_blocks.count || track->older_segments.count || track->unmatched_frees;
  return has_past ? ML_HISTORY_PARTIAL : ML_HISTORY_COMPLETE;
}

static uint64_t duration_of(const ml_track *track) {
  const ml_op *ops = track->ops.items;
  return track->ops.count > 0 ? ops[track->ops.count - 1].time_ns - ops[0].time_ns : 0;
}

bool ml_trace_takes_time(const ml_trace *trace) {
  const ml_op *first = NULL;
  for (size_t i = 0; i < trace->tracks.count; i++) {
    const ml_track *track = &trace->tracks.items[i];
    for (size_t position = 0; track->has_times && position < track->ops.count; position++) {
      const ml_op *op = &track->ops.items[position];
      if (!first) first = op;
      if (op->time_ns != first->time_ns || (ml_has_duration(op->kind) && op->size > 0)) return true;
    }
  }
  return false;
}

static ml_track_info settings_of(const ml_trace *trace, const ml_track *track) {
  return (ml_track_info){
      .name = track->name == ML_NO_TEXT ? NULL : ml_trace_text(trace, track->name),
      .policy = ml_trace_text(trace, track->policy),
      .options = ml_trace_text(trace, track->options),
      .history = history_of(track),
      .has_segments = track->has_segments,
      .has_times = track->has_times,
      .is_capacity_estimated = track->is_capacity_estimated,
      .index = track->index,
      .ops = track->ops.count,
      .streams = track->streams.count - track->stand_in_streams,
      .older_blocks = track->older_blocks.count,
      .unmatched_frees = track->unmatched_frees,
      .duration_ns = duration_of(track),
      .capacity_bytes = track->capacity,
  };
}

static ml_status describe(const ml_trace *trace, size_t track, ml_track_info *info, size_t size) {
  ML_TRY(ml_require(trace));
  if (track >= trace->tracks.count)
    return ml_fail(ML_INVALID_ARGUMENT, "there is no track %zu: the trace has %zu", track,
                   trace->tracks.count);
  ml_store_turn_to(trace, &trace->tracks.items[track]);
  ml_track_info found = settings_of(trace, &trace->tracks.items[track]);
  ML_TRY(walk(&trace->tracks.items[track], &found));
  return ml_give_sized(info, size, &found, sizeof found);
}

ml_status ml_trace_describe_sized(const ml_trace *trace, size_t track, ml_track_info *info,
                                  size_t size) {
  return ml_finish("trace_describe", describe(trace, track, info, size));
}

static ml_status get_op(const ml_trace *trace, size_t number, uint64_t position, ml_op_info *result,
                        size_t size) {
  const ml_track *track;
  ML_TRY(ml_find_track(trace, number, &track));
  if (position >= track->ops.count)
    return ml_fail(ML_INVALID_ARGUMENT, "the track has only %zu ops", track->ops.count);
  const ml_op *op = &track->ops.items[position];
  ml_op_info info = {.kind = op->kind,
                     .has_block = op->block != ML_NO_BLOCK,
                     .block = op->block == ML_NO_BLOCK ? 0 : op->block,
                     .size = op->kind == ML_OP_JOIN ? 0 : op->size,
                     .awaited_stream = op->kind == ML_OP_JOIN ? op->awaited.stream : 0,
                     .stream = op->stream,
                     .pool = op->pool,
                     .time_ns = op->time_ns,
                     .address = op->kind == ML_OP_FAILED_ALLOC ? 0 : op->address,
                     .stack = op->stack,
                     .label = op->label == ML_NO_TEXT ? NULL : ml_trace_text(trace, op->label)};
  return ml_give_sized(result, size, &info, sizeof info);
}

ml_status ml_trace_get_op_sized(const ml_trace *trace, size_t track, uint64_t position,
                                ml_op_info *op, size_t size) {
  return ml_finish("trace_get_op", get_op(trace, track, position, op, size));
}

static ml_status visit_stack(const ml_trace *trace, uint64_t stack, ml_frame_visitor *visit,
                             void *context) {
  ML_TRY(ml_require(trace));
  ML_TRY(ml_require(visit));
  if (stack >= ml_trace_stack_count(trace))
    return ml_fail(ML_INVALID_ARGUMENT, "the trace has no stack %" PRIu64, stack);
  for (size_t level = 0; level < ml_trace_stack_depth(trace, (uint32_t)stack); level++) {
    ml_frame frame = ml_trace_frame(trace, (uint32_t)stack, level);
    visit(ml_trace_text(trace, frame.file), ml_trace_text(trace, frame.name), frame.line, context);
  }
  return ML_OK;
}

ml_status ml_trace_visit_stack(const ml_trace *trace, uint64_t stack, ml_frame_visitor *visit,
                               void *context) {
  return ml_finish("trace_visit_stack", visit_stack(trace, stack, visit, context));
}

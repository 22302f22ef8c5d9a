/* A track's figures, from one pass over its ops. */
#include "core/map.h"
#include "core/numbers.h"
#include "core/sized.h"
#include "trace/waiting.h"

typedef struct survey {
  ml_track_info info;
  ml_byte_sum live, reserved;
  ml_waiting waiting;
  ml_map mappings; /* A set of blocks. They count as reserved too. */
} survey;

static void take_readings(survey *s) {
  ml_track_info *info = &s->info;
  info->final_requested_bytes = ml_clamp_bytes(s->live + s->waiting.bytes);
  info->peak_requested_bytes = ml_max(info->peak_requested_bytes, info->final_requested_bytes);
  if (!info->has_segments) return;
  info->final_reserved_bytes = ml_clamp_bytes(s->reserved);
  info->peak_reserved_bytes = ml_max(info->peak_reserved_bytes, info->final_reserved_bytes);
}

static ml_status count_block(survey *s, uint32_t block, uint64_t size, bool is_mapping) {
  s->live += size;
  if (!is_mapping) return ML_OK;
  s->reserved += size;
  return ml_map_put(&s->mappings, block, 0);
}

static ml_status count_op(survey *s, const ml_op *op) {
  switch (op->kind) {
  case ML_OP_ALLOC: s->info.allocs++; return count_block(s, op->block, op->size, false);
  case ML_OP_ADOPT: return count_block(s, op->block, op->size, true);
  case ML_OP_FAILED_ALLOC: s->info.ooms++; break;
  case ML_OP_FREE:
    s->info.frees++;
    s->live -= op->size;
    if (ml_map_take(&s->mappings, op->block) != ML_MAP_NONE) s->reserved -= op->size;
    break;
  case ML_OP_SEGMENT_ALLOC:
  case ML_OP_SEGMENT_MAP: s->reserved += op->size; break;
  case ML_OP_SEGMENT_FREE:
  case ML_OP_SEGMENT_UNMAP: s->reserved -= op->size; break;
  default: break;
  }
  return ML_OK;
}

static ml_status walk(const ml_track *track, survey *s) {
  for (size_t i = 0; i < track->older_segments.count; i++)
    s->reserved += track->older_segments.items[i].size;
  for (uint32_t i = 0; i < track->older_blocks.count; i++) {
    const ml_older_block *block = &track->older_blocks.items[i];
    ML_TRY(count_block(s, i, block->requested, block->is_mapping));
  }
  take_readings(s);
  for (size_t i = 0; i < track->ops.count; i++) {
    ML_TRY(count_op(s, &track->ops.items[i]));
    ML_TRY(ml_waiting_step(&s->waiting, track, &track->ops.items[i]));
    take_readings(s);
  }
  return ML_OK;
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
  survey s = {.info = settings_of(trace, &trace->tracks.items[track])};
  ml_status status = walk(&trace->tracks.items[track], &s);
  ml_waiting_destroy(&s.waiting);
  ml_map_destroy(&s.mappings);
  return status == ML_OK ? ml_give_sized(info, size, &s.info, sizeof s.info) : status;
}

ml_status ml_trace_describe_sized(const ml_trace *trace, size_t track, ml_track_info *info,
                                  size_t size) {
  return ml_finish("trace_describe", describe(trace, track, info, size));
}

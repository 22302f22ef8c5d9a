/* A trace's ops and stacks as programs see them. */
#include <inttypes.h>

#include "core/sized.h"
#include "memlab/trace_edit.h"
#include "trace/trace.h"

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
                     .size = op->size,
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

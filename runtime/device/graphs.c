#include "device/graphs.h"

#include "core/sized.h"
#include "device/observer.h"
#include "memlab/graph.h"
#include "pool/inflight.h"

static ml_status begin(ml_device_state *state, ml_graph_options options, ml_private_pool *handle) {
  ML_TRY(ml_require(handle));
  ml_pool *pool = state->pool;
  if (ml_is_capturing(pool))
    return ml_fail(ML_INVALID_ARGUMENT, "%s is already capturing a graph", state->config.name);
  uint16_t stream, number = 0;
  ML_TRY(ml_resolve_stream(state, options.stream, &stream));
  if (options.pool) ML_TRY(ml_resolve_private_pool(state, options.pool, &number));

  ML_NOTIFY(beginning_graph, state);
  ML_TRY(ml_pool_begin_graph(pool, stream));
  ml_status status = ML_OK;
  if (number)
    ml_private_pool_at(pool, number)->other_users++;
  else
    status = ml_pool_add_private(pool, (ml_private_pool_options){0}, &number);
  if (status != ML_OK) ml_pool_end_graph(pool);
  ML_TRY(status);
  state->graph_pool = number;
  *handle = ml_private_pool_handle(state, number);
  ML_NOTIFY(captured, state, ML_CAPTURE_BEGAN, (ml_captured_step){.stream = stream});
  return ML_OK;
}

ml_status ml_graph_begin_sized(ml_device device, const ml_graph_options *options, size_t size,
                               ml_private_pool *pool) {
  ml_graph_options copy;
  ml_copy_sized(&copy, sizeof copy, options, size);
  ML_RETURN_LOCKED("graph", device, state, begin(state, copy, pool));
}

static ml_status end(ml_device_state *state) {
  if (!ml_is_capturing(state->pool))
    return ml_fail(ML_INVALID_ARGUMENT, "%s is not capturing a graph", state->config.name);
  ML_NOTIFY(captured, state, ML_CAPTURE_ENDS, (ml_captured_step){0});
  ml_pool_end_graph(state->pool);
  return ML_OK;
}

ml_status ml_graph_end(ml_device device) {
  ML_RETURN_LOCKED("end_graph", device, state, end(state));
}

bool ml_is_captured(const ml_device_state *state, ml_stream stream) {
  bool is_own = stream == 0 || ml_stream_device(stream) == state->device;
  return ml_is_capturing(state->pool) && is_own &&
         ml_stream_index(stream) < state->pool->streams.count &&
         ml_graph_has_stream(state->pool, (uint16_t)ml_stream_index(stream));
}

ml_status ml_refuse_if_captured(const ml_device_state *state, uint16_t stream, const char *words) {
  if (!ml_graph_has_stream(state->pool, stream)) return ML_OK;
  return ml_fail(ML_INVALID_ARGUMENT, "stream %d of %s is capturing a graph, so it cannot %s",
                 stream, state->config.name, words);
}

static ml_status launch(ml_device_state *state, uint16_t stream) {
  ML_TRY(ml_graph_launch(state->pool, stream));
  ML_NOTIFY(captured, state, ML_CAPTURED_LAUNCH, (ml_captured_step){.stream = stream});
  return ML_OK;
}

static ml_status join(ml_device_state *state, ml_captured_step step) {
  ML_TRY(ml_graph_join(state->pool, step.stream, step.awaited, step.steps_back));
  ML_NOTIFY(captured, state, ML_CAPTURED_JOIN, step);
  return ML_OK;
}

ml_status ml_capture_work(ml_device_state *state, ml_stream stream) {
  uint16_t number;
  ML_TRY(ml_resolve_stream(state, stream, &number));
  return launch(state, number);
}

/* An event's ticket has this above its stream's steps. That is beyond any backend's tickets, so
 * after the capture the event stands for all of the stream's work. */
static uint64_t mark_of_capture(const ml_pool *pool) {
  return UINT64_C(0xF0000000) | (pool->graph.serial & 0x7FFFFFF);
}

ml_event ml_capture_event(const ml_device_state *state, ml_stream stream) {
  uint16_t number = (uint16_t)ml_stream_index(stream);
  return (ml_event){ml_default_stream(state->device) + number,
                    mark_of_capture(state->pool) << 32 | ml_graph_steps(state->pool, number)};
}

bool ml_is_captured_event(const ml_device_state *state, ml_event event) {
  return ml_is_captured(state, event.stream) && event.ticket >> 32 == mark_of_capture(state->pool);
}

ml_status ml_capture_wait(ml_device_state *state, ml_stream stream, ml_event event) {
  ml_captured_step step = {.awaited = (uint16_t)ml_stream_index(event.stream)};
  if (stream && ml_stream_device(stream) != state->device)
    return ml_fail(ML_NOT_SUPPORTED, "the graph that %s is capturing cannot span devices",
                   state->config.name);
  ML_TRY(ml_resolve_stream(state, stream, &step.stream));
  uint32_t steps = ml_graph_steps(state->pool, step.awaited);
  step.steps_back = steps - (uint32_t)ml_min((uint32_t)event.ticket, steps);
  return join(state, step);
}

/* A script need not launch its kernels. But a stream that uses a block has run one in the graph,
 * after a wait for the block's own stream. */
ml_status ml_capture_use(ml_device_state *state, ml_index block, uint16_t stream) {
  ml_pool *pool = state->pool;
  uint16_t own = ml_pool_record(pool, block)->stream;
  if (stream == own) return ML_OK;
  ml_inflight_mark_captured(pool, block, stream);
  if (ml_graph_has_stream(pool, stream) && ml_graph_has_launched_since(pool, stream, block))
    return ML_OK;
  uint16_t awaited = ml_graph_has_stream(pool, own) ? own : pool->graph.first_stream;
  ML_TRY(join(state, (ml_captured_step){.stream = stream, .awaited = awaited}));
  return launch(state, stream);
}

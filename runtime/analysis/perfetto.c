/* A trace as events for Perfetto, in which each GPU is a *process*. A recording has neither active
 * bytes nor retries, so a replay runs beside it even where its own statistics are shown. */
#include "memlab/perfetto.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/clock.h"
#include "core/sized.h"
#include "format/chrome_event.h"
#include "format/formats.h"
#include "replay/replay.h"
#include "trace/walker.h"

/* Each makes up to five events. A trace with more ops is thinned to about this many strides. */
enum { MOST_OPS_IN_FULL = 100000 };

/* A reader takes times as doubles, in microseconds. Far above this, those lose nanoseconds. */
#define LATEST_START_NS (UINT64_C(1) << 48)

/* How long an op takes where no time passes, so that 7 µs is event 7. */
enum { UNTIMED_OP_NS = 1000 };

/* A stack can take kilobytes, and a job on too small a card may fail at every request. */
enum { FAILURES_WITH_STACKS = 100 };

enum { REQUESTED, ACTIVE, RESERVED, IN_FLIGHT, GAUGE_COUNT };

typedef struct gauges {
  uint64_t bytes[GAUGE_COUNT];
} gauges;

typedef struct sample {
  uint64_t time, bytes;
} sample;

/* Between two flushes it keeps only these, at their own times, so thinning hides no peak. */
typedef struct counter {
  sample lowest, highest, latest;
  bool has_changed; /* Since the last flush. */
} counter;

/* An op as it turned out, with its place in the track and in the export. */
typedef struct placed_op {
  ml_op op;
  size_t position;
  uint64_t time;
} placed_op;

typedef struct process {
  ml_replay_observer observer;
  ml_replay *replay;
  yajl_gen json;
  ml_status status; /* Writing never fails on the spot: the first failure stays here. */
  bool is_recorded; /* Its statistics, as far as the track has them. */
  bool is_timed;    /* Otherwise each op takes UNTIMED_OP_NS. */
  size_t stride;    /* Of so many ops, only the extremes are shown. */

  int64_t id; /* Also that of the thread with its scopes. */
  int64_t segment_thread, first_stream_thread;

  uint64_t origin_ns; /* The trace's time at the export's 0. */
  uint64_t next_tick;

  ml_walker recorded;
  ml_waiting waiting;
  gauges now;
  counter counters[GAUGE_COUNT];

  uint64_t *idle_at; /* By stream: when its queued work ends. */
  ML_ARRAY(placed_op) open_scopes;
  placed_op largest; /* Of the requests that thinning has held back. Of size 0 if none. */
  size_t failures;
} process;

/* ---- A process's clock, names and events ---- */

static void note(process *self, ml_status status) {
  if (self->status == ML_OK) self->status = status;
}

static uint64_t time_of(const process *self, size_t position) {
  const ml_track *track = self->replay->track;
  return self->is_timed ? track->ops.items[position].time_ns - self->origin_ns
                        : (position + 1) * UNTIMED_OP_NS;
}

/* The first nanosecond from `time` on that no earlier call has given. A viewer cannot order events
 * that share a time, and would show only the last of their values. */
static uint64_t tick(process *self, uint64_t time) {
  time = ml_max(time, self->next_tick);
  note(self, ml_time_after(time, 1, &self->next_tick));
  return time;
}

/* End it with ml_chrome_end_event. Without a thread it goes on the first. */
static void begin_event(process *self, uint64_t time, ml_chrome_event event) {
  event.time_ns = (int64_t)time;
  event.process = self->id;
  if (!event.thread) event.thread = self->id;
  note(self, ml_chrome_begin_event(self->json, event));
}

/* Likewise. Marks have the process's own row, where thousands of requests cannot bury them. */
static void begin_mark(process *self, uint64_t time, const char *name) {
  begin_event(
      self, time,
      (ml_chrome_event){.kind = ML_CHROME_PROCESS_INSTANT, .name = name, .category = "mark"});
}

static void give_name(process *self, const char *what, int64_t thread, const char *name) {
  begin_event(
      self, 0,
      (ml_chrome_event){
          .kind = ML_CHROME_METADATA, .name = what, .category = "__metadata", .thread = thread});
  note(self, ml_json_put_text(self->json, "name", name));
  ml_chrome_end_event(self->json);
}

/* Perfetto shows no other metadata beside a track, so the name says what a reader must know. */
static void name_process(process *self) {
  const ml_track *track = self->replay->track;
  const char *device = ml_trace_text(self->replay->trace, track->name);
  const char *times = self->is_timed     ? ""
                      : track->ops.count ? "; no times, so 1 us is one event"
                                         : "; no events";
  char *name;
  if (asprintf(&name, "GPU %" PRIu32 " (%s%s%s%s%s%s)", track->index, device, *device ? "; " : "",
               self->is_recorded ? "as recorded" : "replayed under ",
               self->is_recorded ? "" : self->replay->summary.policy, times,
               self->stride > 1 ? "; only the largest requests" : "") < 0) {
    note(self, ml_fail_no_host_memory());
    return;
  }
  give_name(self, "process_name", self->id, name);
  free(name);
}

static void name_threads(process *self) {
  const ml_track *track = self->replay->track;
  give_name(self, "thread_name", self->id, "scopes");
  give_name(self, "thread_name", self->segment_thread, "segments");
  size_t known = track->streams.count - track->stand_in_streams;
  for (size_t stream = 0; stream < track->streams.count; stream++) {
    char name[sizeof "unknown user 18446744073709551615"];
    snprintf(name, sizeof name, "%s %zu", stream < known ? "stream" : "unknown user", stream);
    give_name(self, "thread_name", self->first_stream_thread + (int64_t)stream, name);
  }
}

static void put_flag(yajl_gen json, const char *key, bool value) {
  ml_json_word(json, key);
  yajl_gen_bool(json, value);
}

static void mark_start(process *self, uint64_t time) {
  const ml_replay_summary *settings = &self->replay->summary;
  begin_mark(self, time, "start");
  ml_json_put_unsigned(self->json, "gpu", self->replay->track->index);
  note(self, ml_json_put_text(self->json, "policy", settings->policy));
  note(self, ml_json_put_text(self->json, "options", settings->options));
  put_flag(self->json, "replayed", !self->is_recorded);
  put_flag(self->json, "has_times", self->is_timed);
  put_flag(self->json, "capacity_is_estimated", settings->is_capacity_estimated);
  ml_json_put_unsigned(self->json, "stride", self->stride);
  ml_json_put_unsigned(self->json, "origin_ns", self->origin_ns);
  ml_chrome_end_event(self->json);
}

/* Says how its statistics were made, and how many older blocks did not fit. */
static void introduce(process *self, uint64_t time) {
  name_process(self);
  name_threads(self);
  mark_start(self, time);
  if (self->is_recorded || self->replay->summary.ooms == 0) return;
  begin_mark(self, time, "out of memory");
  ml_json_put_unsigned(self->json, "older_blocks", self->replay->summary.ooms);
  ml_chrome_end_event(self->json);
}

/* ---- Counters ---- */

/* Perfetto adds the name of the series, which is "bytes". */
static const char *const gauge_names[GAUGE_COUNT] = {"requested", "active", "reserved",
                                                     "in-flight"};

static void write_sample(process *self, const char *name, sample taken) {
  begin_event(self, taken.time,
              (ml_chrome_event){.kind = ML_CHROME_COUNTER, .name = name, .category = "memory"});
  ml_json_put_unsigned(self->json, "bytes", taken.bytes);
  ml_chrome_end_event(self->json);
}

/* Each call has a later time than the one before. */
static void sample_counters(process *self, uint64_t time, gauges values) {
  for (size_t gauge = 0; gauge < GAUGE_COUNT; gauge++) {
    counter *each = &self->counters[gauge];
    sample taken = {time, values.bytes[gauge]};
    if (taken.bytes == each->latest.bytes) continue;
    if (!each->has_changed || taken.bytes < each->lowest.bytes) each->lowest = taken;
    if (!each->has_changed || taken.bytes > each->highest.bytes) each->highest = taken;
    each->latest = taken;
    each->has_changed = true;
  }
}

static void flush_counters(process *self) {
  for (size_t gauge = 0; gauge < GAUGE_COUNT; gauge++) {
    counter *each = &self->counters[gauge];
    if (!each->has_changed) continue;
    bool rose = each->lowest.time < each->highest.time;
    sample first = rose ? each->lowest : each->highest,
           second = rose ? each->highest : each->lowest;
    write_sample(self, gauge_names[gauge], first);
    if (second.time > first.time) write_sample(self, gauge_names[gauge], second);
    if (each->latest.time > second.time) write_sample(self, gauge_names[gauge], each->latest);
    each->has_changed = false;
  }
}

/* Flushes, and writes every gauge and the capacity whether they have changed or not. */
static void anchor_counters(process *self, uint64_t time) {
  flush_counters(self);
  for (size_t gauge = 0; gauge < GAUGE_COUNT; gauge++) {
    self->counters[gauge].latest = (sample){time, self->now.bytes[gauge]};
    write_sample(self, gauge_names[gauge], self->counters[gauge].latest);
  }
  uint64_t capacity = self->replay->summary.capacity;
  if (capacity) write_sample(self, "capacity", (sample){time, capacity});
}

static gauges choose_gauges(const process *self, ml_peaks replayed) {
  if (self->is_recorded)
    return (gauges){{ml_clamp_bytes(self->recorded.live), replayed.peak_active_bytes,
                     ml_walker_reserved(&self->recorded), ml_clamp_bytes(self->waiting.bytes)}};
  return (gauges){{replayed.peak_requested_bytes, replayed.peak_active_bytes,
                   replayed.peak_reserved_bytes, self->replay->pool->inflight.bytes}};
}

static bool is_spike(gauges before, gauges during, gauges after) {
  for (size_t gauge = 0; gauge < GAUGE_COUNT; gauge++)
    if (during.bytes[gauge] > ml_max(before.bytes[gauge], after.bytes[gauge])) return true;
  return false;
}

/* Updates `now`. A peak that came and went within one op, as when a request maps pages and then
 * gives them up, gets a sample of its own. */
static void read_gauges(process *self, uint64_t time) {
  ml_pool *pool = self->replay->pool;
  ml_peaks highest = pool->peaks.recent;
  ml_pool_read_stats(pool); /* It notes finished work, and restarts `recent`. */
  gauges during = choose_gauges(self, highest), after = choose_gauges(self, ml_pool_gauges(pool));
  if (is_spike(self->now, during, after)) sample_counters(self, tick(self, time), during);
  self->now = after;
}

/* ---- Slices and instants ---- */

static int64_t thread_of(const process *self, const ml_op *op) {
  return ml_is_allocators_op(op) ? self->segment_thread : self->first_stream_thread + op->stream;
}

static void put_position(process *self, const placed_op *placed) {
  ml_json_put_unsigned(self->json, "event", placed->position + 1);
}

static void begin_for(process *self, const placed_op *placed, ml_chrome_event event) {
  begin_event(self, placed->time, event);
  put_position(self, placed);
}

static void put_memory(process *self, const ml_op *op) {
  if (op->size) ml_json_put_unsigned(self->json, "bytes", op->size);
  if (op->pool) ml_json_put_unsigned(self->json, "pool", op->pool);
  if (op->label != ML_NO_TEXT) {
    const char *tag = ml_trace_text(self->replay->trace, op->label);
    note(self, ml_json_put_text(self->json, "tag", tag));
  }
  if (op->address && op->kind != ML_OP_FAILED_ALLOC) {
    char address[sizeof "0xffffffffffffffff"];
    snprintf(address, sizeof address, "0x%" PRIx64, op->address);
    ml_json_put_word(self->json, "address", address);
  }
}

static void put_stack(process *self, uint32_t stack) {
  const ml_trace *trace = self->replay->trace;
  ml_json_word(self->json, "stack");
  yajl_gen_array_open(self->json);
  for (size_t level = 0; level < ml_trace_stack_depth(trace, stack); level++) {
    ml_frame frame = ml_trace_frame(trace, stack, level);
    char *text;
    int length = asprintf(&text, "%s:%" PRIu64 " %s", ml_trace_text(trace, frame.file),
                          frame.line > UINT32_MAX ? 0 : frame.line, /* A snapshot's "unknown". */
                          ml_trace_text(trace, frame.name));
    note(self,
         length < 0 ? ml_fail_no_host_memory() : ml_json_text(self->json, text, (size_t)length));
    if (length >= 0) free(text);
  }
  yajl_gen_array_close(self->json);
}

static void write_instant(process *self, const placed_op *placed) {
  const ml_op *op = &placed->op;
  begin_for(self, placed,
            (ml_chrome_event){.kind = ML_CHROME_THREAD_INSTANT,
                              .name = ml_op_kind_name(op->kind),
                              .category = ml_is_allocators_op(op) ? "segment" : "stream",
                              .thread = thread_of(self, op)});
  put_memory(self, op);
  ml_chrome_end_event(self->json);
}

static void write_mark(process *self, const placed_op *placed, const char *name, uint32_t stack) {
  begin_mark(self, placed->time, name);
  put_position(self, placed);
  put_memory(self, &placed->op);
  if (ml_is_request(&placed->op)) ml_json_put_unsigned(self->json, "stream", placed->op.stream);
  if (stack != ML_NO_STACK) put_stack(self, stack);
  ml_chrome_end_event(self->json);
}

static void write_failure(process *self, const placed_op *request) {
  bool has_stack = self->failures++ < FAILURES_WITH_STACKS;
  write_instant(self, request);
  write_mark(self, request, "out of memory", has_stack ? request->op.stack : ML_NO_STACK);
}

/* A launch or a wait. A stream takes them in turn, which keeps these slices from overlapping. */
static void write_queued(process *self, placed_op queued) {
  uint64_t *idle_at = &self->idle_at[queued.op.stream];
  uint64_t duration = self->is_timed ? queued.op.size : UNTIMED_OP_NS;
  queued.time = ml_max(*idle_at, time_of(self, queued.position));
  note(self, ml_time_after(queued.time, duration, idle_at));
  begin_for(self, &queued,
            (ml_chrome_event){.kind = ML_CHROME_SLICE,
                              .name = ml_op_kind_name(queued.op.kind),
                              .category = "stream",
                              .duration_ns = (int64_t)duration,
                              .thread = thread_of(self, &queued.op)});
  ml_json_put_unsigned(self->json, "duration_ns", queued.op.size);
  ml_chrome_end_event(self->json);
}

static void close_scope(process *self, uint64_t time) {
  const placed_op *start = &self->open_scopes.items[--self->open_scopes.count];
  begin_for(self, start,
            (ml_chrome_event){.kind = ML_CHROME_SLICE,
                              .name = ml_trace_text(self->replay->trace, start->op.label),
                              .category = "scope",
                              .duration_ns = (int64_t)(time - start->time)});
  ml_chrome_end_event(self->json);
}

static void add_routine(process *self, const placed_op *placed) {
  if (self->stride == 1)
    write_instant(self, placed);
  else if (ml_is_request(&placed->op) && placed->op.size > self->largest.op.size)
    self->largest = *placed;
}

static void write_op(process *self, const placed_op *placed) {
  switch ((ml_op_kind)placed->op.kind) {
  case ML_OP_ALLOC:
  case ML_OP_ADOPT:
  case ML_OP_FREE:
  case ML_OP_RECORD_STREAM:
  case ML_OP_JOIN:
  case ML_OP_SYNCHRONIZE: add_routine(self, placed); break;
  case ML_OP_FAILED_ALLOC: write_failure(self, placed); break;
  case ML_OP_LAUNCH:
  case ML_OP_WAIT: write_queued(self, *placed); break;
  case ML_OP_TRACK_ALLOC:
  case ML_OP_TRACK_FREE:
  case ML_OP_EMPTY_CACHE:
  case ML_OP_RESET_PEAKS:
  case ML_OP_RELEASE_POOL:
  case ML_OP_BEGIN_GRAPH:
  case ML_OP_END_GRAPH:
    write_mark(self, placed, ml_op_kind_name(placed->op.kind), ML_NO_STACK);
    break;
  case ML_OP_BEGIN_SCOPE: note(self, ml_array_append(&self->open_scopes, *placed)); break;
  case ML_OP_END_SCOPE: close_scope(self, placed->time); break;
  case ML_OP_SEGMENT_ALLOC:
  case ML_OP_SEGMENT_FREE:
  case ML_OP_SEGMENT_MAP:
  case ML_OP_SEGMENT_UNMAP: write_instant(self, placed); break;
  }
}

/* ---- One pass over a track ---- */

/* Makes the op say what came of it in the replay. False if nothing did. */
static bool take_outcome(ml_op *op, ml_step step) {
  op->address = step.address;
  if (step.has_failed)
    op->kind = ML_OP_FAILED_ALLOC;
  else if (op->kind == ML_OP_FAILED_ALLOC)
    op->kind = op->is_adoption ? ML_OP_ADOPT : ML_OP_ALLOC;
  bool needs_block = op->kind == ML_OP_RECORD_STREAM || (op->kind == ML_OP_FREE && op->size);
  return step.address || !needs_block;
}

/* Thinning stops at these, so that the gauges at each, and the peaks between them, are exact. */
static bool is_landmark(const ml_op *op) {
  return op->kind == ML_OP_FAILED_ALLOC || op->kind == ML_OP_RESET_PEAKS ||
         op->kind == ML_OP_BEGIN_SCOPE || op->kind == ML_OP_END_SCOPE;
}

static void add_op(process *self, const ml_outcome *outcome) {
  placed_op placed = {*outcome->op, outcome->step.op, time_of(self, outcome->step.op)};
  read_gauges(self, placed.time);
  placed.time = tick(self, placed.time);
  sample_counters(self, placed.time, self->now);
  bool has_happened = self->is_recorded || take_outcome(&placed.op, outcome->step);
  if (is_landmark(&placed.op)) flush_counters(self);
  for (uint64_t i = 0; i < outcome->retries; i++) write_mark(self, &placed, "retry", ML_NO_STACK);
  const ml_replay_device *device = &self->replay->device;
  for (size_t i = 0; i < device->log.count && !self->is_recorded; i++)
    write_instant(self, &(placed_op){device->log.items[i], placed.position, placed.time});
  if (has_happened) write_op(self, &placed);
}

static ml_status add_outcome(ml_replay_observer *observer, const ml_outcome *outcome) {
  process *self = (process *)observer;
  const ml_track *track = self->replay->track;
  if (self->is_recorded) {
    if (!ml_walker_next(&self->recorded)) return self->recorded.status;
    ML_TRY(ml_waiting_step(&self->waiting, track, outcome->op));
  }
  if (self->is_recorded || !ml_is_allocators_op(outcome->op)) add_op(self, outcome);

  size_t seen = outcome->step.op + 1;
  if (seen % self->stride == 0 || seen == track->ops.count) {
    flush_counters(self);
    if (self->largest.op.size) write_instant(self, &self->largest);
    self->largest.op.size = 0;
  }
  return self->status;
}

static ml_status write_events(process *self) {
  const ml_track *track = self->replay->track;
  self->idle_at = calloc(track->streams.count, sizeof *self->idle_at);
  if (!self->idle_at) return ml_fail_no_host_memory();
  while (self->recorded.steps < track->older_blocks.count)
    if (!ml_walker_next(&self->recorded)) return self->recorded.status;

  uint64_t start = self->is_timed ? time_of(self, 0) : 0;
  introduce(self, start);
  read_gauges(self, start);
  anchor_counters(self, tick(self, start));
  ML_TRY(ml_replay_observe(self->replay, &self->observer));

  /* A counter's last value has no width without a sample after it. */
  anchor_counters(self, tick(self, self->is_timed ? 0 : time_of(self, track->ops.count)));
  return self->status;
}

/* ---- The file, and what its processes share ---- */

typedef struct job {
  const ml_trace *trace;
  ml_figure_source source;
  const char *options; /* Null, or `options_size` bytes for each track. */
  size_t options_size;
} job;

static size_t choose_stride(const ml_trace *trace) {
  size_t ops = 0;
  for (size_t i = 0; i < trace->tracks.count; i++) ops += trace->tracks.items[i].ops.count;
  return ml_max(1, (ops + MOST_OPS_IN_FULL - 1) / MOST_OPS_IN_FULL);
}

static bool has_timed_ops(const ml_track *track) {
  return track->has_times && track->ops.count > 0;
}

/* Times stay the trace's own, unless they are as large as Unix times are. */
static uint64_t choose_origin(const ml_trace *trace) {
  uint64_t start = UINT64_MAX;
  for (size_t i = 0; i < trace->tracks.count; i++)
    if (has_timed_ops(&trace->tracks.items[i]))
      start = ml_min(start, trace->tracks.items[i].ops.items[0].time_ns);
  return start > LATEST_START_NS && start != UINT64_MAX ? start : 0;
}

static ml_status write_process(const job *given, size_t track, process self) {
  ml_replay_options options;
  ml_copy_sized(&options, sizeof options,
                given->options ? given->options + track * given->options_size : NULL,
                given->options_size);
  ML_TRY(ml_replay_create(given->trace, track, &options, &self.replay));
  self.is_recorded = given->source == ML_FIGURES_RECORDED && self.replay->track->has_segments;
  self.recorded = ml_walker_of(self.replay->track);
  ml_status status = write_events(&self);
  ml_walker_end(&self.recorded);
  ml_waiting_destroy(&self.waiting);
  free(self.idle_at);
  free(self.open_scopes.items);
  ml_replay_destroy(self.replay);
  return status;
}

/* Perfetto tells threads apart by their own numbers alone, so no two processes share one. */
static ml_status write_processes(const job *given, yajl_gen json) {
  const ml_trace *trace = given->trace;
  bool takes_time = ml_trace_takes_time(trace);
  process next = {
      .observer = {.after = add_outcome, .needs_traffic = true, .sees_allocators_ops = true},
      .json = json,
      .stride = choose_stride(trace),
      .origin_ns = takes_time ? choose_origin(trace) : 0};
  int64_t next_thread = (int64_t)trace->tracks.count + 1;
  for (size_t track = 0; track < trace->tracks.count; track++) {
    next.id = (int64_t)track + 1;
    next.is_timed = takes_time && has_timed_ops(&trace->tracks.items[track]);
    next.segment_thread = next_thread++;
    next.first_stream_thread = next_thread;
    next_thread += (int64_t)trace->tracks.items[track].streams.count;
    ML_TRY(write_process(given, track, next));
  }
  return ML_OK;
}

static void write_bytes(void *output, const char *text, size_t length) {
  ml_output_bytes(output, text, length);
}

static void print_to(void *output, const char *text, size_t length) {
  ml_json_print(write_bytes, output, text, length);
}

static ml_status write_document(ml_output *output, const void *given) {
  yajl_gen json;
  ML_TRY(ml_json_open_with(print_to, output, &json));
  yajl_gen_map_open(json);
  ml_json_word(json, "otherData");
  yajl_gen_map_open(json);
  ml_json_put_word(json, "generator", "memlab");
  yajl_gen_map_close(json);
  ml_json_put_word(json, "displayTimeUnit", "ns");
  ml_json_word(json, "traceEvents");
  yajl_gen_array_open(json);
  ml_status status = write_processes(given, json);
  yajl_gen_array_close(json);
  yajl_gen_map_close(json);
  yajl_gen_free(json);
  ml_output_byte(output, '\n');
  return status;
}

static ml_status export_to(const char *path, const job *given) {
  const ml_trace *trace = given->trace;
  const ml_format *format;
  bool is_gzipped;
  ML_TRY(ml_require(trace));
  ML_TRY(ml_choose_output_format(path, &format, &is_gzipped));
  if (format != &ml_perfetto_format)
    return ml_fail(ML_INVALID_ARGUMENT, "%s: the name must end in .json or .json.gz", path);
  if (given->source != ML_FIGURES_RECORDED && given->source != ML_FIGURES_REPLAYED)
    return ml_fail(ML_INVALID_ARGUMENT, "%d is no source of figures", (int)given->source);
  return ml_write_output(path, is_gzipped, write_document, given);
}

ml_status ml_trace_export_perfetto_sized(const ml_trace *trace, const char *path,
                                         ml_figure_source source, const ml_replay_options *options,
                                         size_t size) {
  job given = {trace, source, (const char *)options, size};
  return ml_finish("export_perfetto", export_to(path, &given));
}

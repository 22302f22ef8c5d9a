/* The process's one recording: an observer that gives each device a recorder. Its lock is taken
 * after a device's. A failure never disturbs the program, and is reported when the recording stops.
 *
 * A track's scopes must nest, and those of several tasks do not. So when one task uses a device,
 * any other's scopes pause on that track, and begin again when their task next uses it or closes
 * them. */
#include "trace/recorder.h"

#include <stdlib.h>
#include <string.h>

#include "device/observer.h"
#include "memlab/trace_edit.h"
#include "profile/profile.h"
#include "trace/derive.h"
#include "trace/device_recorder.h"

static _Thread_local ml_recorded_request request_in_hand;

typedef struct ml_recorded_scope {
  uint64_t serial;
  uint32_t name;
  ml_device subject;
  bool is_written;
  ml_instant start;
} recorded_scope;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t recordings_begun;

static struct recording {
  ml_trace *trace; /* Null while nothing is recorded. */
  pthread_t thread;
  ML_ARRAY(ml_device_recorder) recorders;
  size_t recorder_of_device[ML_MAX_DEVICES];
  ml_instant start;
  ml_recorded_scopes scopes; /* Those that are open in the running task. */
  uint64_t scopes_opened;
  ml_status status;
  char *cause;
} current;

static bool is_about(const recorded_scope *scope, const ml_device_recorder *recorder) {
  return scope->subject == ML_NO_DEVICE || scope->subject == recorder->device;
}

/* A scope goes on a track only once that device is used inside it. */
static ml_status offer_scopes(ml_device_recorder *recorder) {
  uint64_t outermost = current.scopes.count > 0 ? current.scopes.items[0].serial : 0;
  if (outermost != recorder->outermost_seen) {
    ML_TRY(ml_recorder_pause_every_scope(recorder));
    recorder->outermost_seen = outermost;
    recorder->scopes_seen = 0;
  }
  size_t first = current.scopes.count;
  while (first > 0 && current.scopes.items[first - 1].serial > recorder->scopes_seen) first--;
  recorder->scopes_seen = current.scopes_opened;
  for (size_t i = first; i < current.scopes.count; i++) {
    recorded_scope *scope = &current.scopes.items[i];
    if (!is_about(scope, recorder)) continue;
    scope->is_written = true;
    ML_TRY(ml_recorder_write_scope_start(recorder, scope->serial, scope->name, &scope->start));
  }
  return ML_OK;
}

static ml_status find_recorder(const ml_device_state *state, ml_device_recorder **recorder) {
  if (state->pool->backend->is_shared)
    return ml_fail(ML_NOT_SUPPORTED,
                   "%s shares its card, and a trace gives each device its own, so it cannot be "
                   "recorded or analysed; run the script at each capacity instead",
                   state->config.name);
  size_t *number = &current.recorder_of_device[ml_device_slot(state->device)];
  if (*number < current.recorders.count &&
      current.recorders.items[*number].device == state->device) {
    *recorder = &current.recorders.items[*number];
    return offer_scopes(*recorder);
  }
  ML_TRY(ml_array_reserve(&current.recorders, 1));
  *number = current.recorders.count++;
  *recorder = &current.recorders.items[*number];
  ML_TRY(ml_recorder_begin(*recorder, current.trace, state, &current.start));
  return offer_scopes(*recorder);
}

static bool is_recording(void) { return current.trace && current.status == ML_OK; }

static void note_outcome(ml_status status) {
  current.status = status;
  if (status != ML_OK) current.cause = ml_take_cause();
}

/* Evaluates the expression, a status, with the device's recorder in the named variable. */
#define WITH_RECORDER(state, recorder, expression)                                                 \
  do {                                                                                             \
    ml_device_recorder *recorder; /* NOLINT(bugprone-macro-parentheses) */                         \
    pthread_mutex_lock(&lock);                                                                     \
    if (is_recording() && (state)->device != ML_NO_DEVICE) {                                       \
      ml_status found = find_recorder(state, &(recorder));                                         \
      note_outcome(found == ML_OK ? (expression) : found);                                         \
    }                                                                                              \
    pthread_mutex_unlock(&lock);                                                                   \
  } while (0)

static void requesting(ml_device_state *state) {
  request_in_hand.has_waited = false;
  WITH_RECORDER(state, recorder, ml_recorder_poll_streams(recorder, state));
}

static ml_status note_wait(const ml_device_recorder *recorder) {
  if (request_in_hand.has_waited) return ML_OK;
  request_in_hand.has_waited = true;
  request_in_hand.recording = recordings_begun;
  request_in_hand.position = ml_recorder_track(recorder)->ops.count;
  return ML_OK;
}

static void waiting(ml_device_state *state) { WITH_RECORDER(state, recorder, note_wait(recorder)); }

/* It stops at another thread's ops, which it may have needed. */
static void move_before_wait(const ml_track *track) {
  if (!request_in_hand.has_waited || request_in_hand.recording != recordings_begun) return;
  ml_op *ops = track->ops.items;
  for (size_t i = track->ops.count - 1;
       i > request_in_hand.position && ops[i - 1].kind == ML_OP_SYNCHRONIZE; i--) {
    ml_op request = ops[i];
    request.time_ns = ops[i - 1].time_ns;
    ops[i] = ops[i - 1];
    ops[i - 1] = request;
  }
}

static ml_status note_request(ml_device_recorder *recorder, const ml_device_state *state,
                              const ml_request *request, bool is_adoption, ml_index block) {
  ML_TRY(ml_recorder_write_request(recorder, state, request, is_adoption, block));
  move_before_wait(ml_recorder_track(recorder));
  return ML_OK;
}

static void requested(ml_device_state *state, const ml_request *request, bool is_adoption,
                      ml_status status, ml_index block) {
  if (status == ML_OK || status == ML_OUT_OF_MEMORY)
    WITH_RECORDER(
        state, recorder,
        note_request(recorder, state, request, is_adoption, status == ML_OK ? block : ML_NONE));
}

static void freeing(ml_device_state *state, ml_index block) {
  WITH_RECORDER(state, recorder, ml_recorder_write_free(recorder, state, block));
}

/* The free is already written, so the recording is untrue. The cause stays the caller's too. */
static void failed_to_free(ml_status status) {
  pthread_mutex_lock(&lock);
  if (is_recording()) {
    current.status = status;
    current.cause = strdup(ml_last_error_cause());
  }
  pthread_mutex_unlock(&lock);
}

static void using(ml_device_state *state, ml_index block, uint16_t stream) {
  WITH_RECORDER(state, recorder, ml_recorder_write_use(recorder, state, block, stream));
}

static void queued(ml_device_state *state, uint16_t stream) {
  WITH_RECORDER(state, recorder, ml_recorder_write_work(recorder, state, stream));
}

/* A new track must start from the state before the capture. */
static void beginning_graph(ml_device_state *state) { WITH_RECORDER(state, recorder, ML_OK); }

static void captured(ml_device_state *state, ml_capture_event_kind kind, ml_captured_step step) {
  WITH_RECORDER(state, recorder, ml_recorder_write_captured(recorder, state, kind, step));
}

static void saw_completion(ml_device_state *state, uint16_t stream, uint64_t ticket) {
  WITH_RECORDER(state, recorder, ml_recorder_write_completion(recorder, state, stream, ticket));
}

static void note_plain(ml_device_state *state, ml_op_kind kind, uint16_t pool) {
  ml_op op = {.kind = (uint8_t)kind, .block = ML_NO_BLOCK, .pool = pool};
  WITH_RECORDER(state, recorder, ml_recorder_write_op(recorder, state, op));
}

static void emptied_cache(ml_device_state *state) { note_plain(state, ML_OP_EMPTY_CACHE, 0); }
static void reset_peaks(ml_device_state *state) { note_plain(state, ML_OP_RESET_PEAKS, 0); }
static void released_pool(ml_device_state *state, uint16_t pool) {
  note_plain(state, ML_OP_RELEASE_POOL, pool);
}

static ml_status track_locked(ml_device_state *state, uint64_t bytes, bool is_free) {
  WITH_RECORDER(state, recorder, ML_OK); /* A new track starts from the bytes before this change. */
  ML_TRY(ml_bank_track(state->device, bytes, is_free));
  WITH_RECORDER(state, recorder, ml_recorder_write_tracked(recorder, bytes, is_free));
  return ML_OK;
}

static ml_status track(ml_device device, uint64_t bytes, bool is_free) {
  ML_RETURN_LOCKED(is_free ? "track_free" : "track_alloc", device, state,
                   track_locked(state, bytes, is_free));
}

static ml_status open_scope(const char *name, ml_device subject) {
  ML_TRY(ml_array_reserve(&current.scopes, 1));
  recorded_scope *opened = &current.scopes.items[current.scopes.count++];
  opened->serial = ++current.scopes_opened;
  opened->subject = subject;
  opened->is_written = false;
  ml_read_clocks(&opened->start);
  return ml_trace_intern_text(current.trace, name, &opened->name);
}

/* One in which no device was used goes on every open device that it could be about. */
static ml_status close_scope(void) {
  if (current.scopes.count == 0) return ML_OK;
  const recorded_scope *closing = &current.scopes.items[current.scopes.count - 1];
  bool is_empty = !closing->is_written;
  for (size_t i = 0; i < current.recorders.count; i++) {
    ml_device_recorder *recorder = &current.recorders.items[i];
    bool has_paused = ml_map_take(&recorder->paused_scopes, closing->serial) != ML_MAP_NONE;
    if ((is_empty || has_paused) && is_about(closing, recorder) && ml_is_open(recorder->device))
      ML_TRY(offer_scopes(recorder));
    size_t depth = recorder->open_scopes.count;
    if (depth > 0 && recorder->open_scopes.items[depth - 1].serial == closing->serial)
      ML_TRY(ml_recorder_write_scope_end(recorder, false));
  }
  current.scopes.count--;
  return ML_OK;
}

/* A scope may be all that is known of its device. */
static void provide_track(ml_device device) {
  ml_device_state *state;
  if (!ml_is_open(device) || ml_device_state_lock(device, &state) != ML_OK) return;
  WITH_RECORDER(state, recorder, ML_OK);
  ml_device_state_unlock(state);
}

static bool hears_scopes(void) {
  return is_recording() && pthread_equal(current.thread, pthread_self());
}

static void scope(const char *name) {
  ml_device subject = ml_innermost_scope_subject();
  pthread_mutex_lock(&lock);
  bool closes = !name && hears_scopes() && current.scopes.count > 0;
  if (name && hears_scopes()) note_outcome(open_scope(name, subject));
  pthread_mutex_unlock(&lock);
  if (!closes) return;

  provide_track(subject);
  pthread_mutex_lock(&lock);
  if (hears_scopes()) note_outcome(close_scope());
  pthread_mutex_unlock(&lock);
}

void ml_recorder_state_swap(ml_recorder_state *other) {
  ml_recorded_request request = request_in_hand;
  request_in_hand = other->request;
  other->request = request;
  if (!ml_find_observer()) return;

  pthread_mutex_lock(&lock);
  if (hears_scopes()) {
    ml_recorded_scopes scopes = current.scopes;
    current.scopes = other->scopes;
    if (other->recording != recordings_begun) current.scopes.count = 0;
    other->scopes = scopes;
    other->recording = recordings_begun;
  }
  pthread_mutex_unlock(&lock);
}

void ml_recorder_state_destroy(ml_recorder_state *state) {
  free(state->scopes.items);
  *state = (ml_recorder_state){0};
}

static const ml_observer observer = {
    .requesting = requesting,
    .requested = requested,
    .freeing = freeing,
    .failed_to_free = failed_to_free,
    .using = using,
    .waiting = waiting,
    .beginning_graph = beginning_graph,
    .queued = queued,
    .captured = captured,
    .emptied_cache = emptied_cache,
    .reset_peaks = reset_peaks,
    .released_pool = released_pool,
    .saw_completion = saw_completion,
    .scope = scope,
    .track = track,
};

static ml_status start(void) {
  if (current.trace) return ml_fail(ML_INVALID_ARGUMENT, "a recording is already being made");
  ML_TRY(ml_trace_create("trace", NULL, &current.trace));
  current.thread = pthread_self();
  recordings_begun++;
  ml_read_clocks(&current.start);
  ml_current_observer = &observer;
  return ML_OK;
}

ml_status ml_recording_start(void) {
  pthread_mutex_lock(&lock);
  ml_status status = start();
  pthread_mutex_unlock(&lock);
  return ml_finish("recording_start", status);
}

static ml_status stop(ml_trace **trace) {
  ML_TRY(ml_require(trace));
  if (!current.trace) return ml_fail(ML_INVALID_ARGUMENT, "no recording is being made");
  ml_current_observer = NULL;
  while (is_recording() && current.scopes.count > 0) note_outcome(close_scope());
  for (size_t i = 0; is_recording() && i < current.recorders.count; i++)
    note_outcome(ml_recorder_pause_every_scope(&current.recorders.items[i]));
  ml_status status = current.status;
  if (status != ML_OK) ml_restore_cause(current.cause);

  *trace = current.trace;
  for (size_t i = 0; i < current.recorders.count; i++)
    ml_recorder_destroy(&current.recorders.items[i]);
  free(current.recorders.items);
  free(current.scopes.items);
  memset(&current, 0, sizeof current);
  return ml_keep_if_whole(status, trace);
}

ml_status ml_recording_stop(ml_trace **trace) {
  pthread_mutex_lock(&lock);
  ml_status status = stop(trace);
  pthread_mutex_unlock(&lock);
  return ml_finish("recording_stop", status);
}

#include "profile/profile.h"

#include <unistd.h>

#include "core/bank.h"
#include "core/error.h"
#include "core/inlining.h"
#include "device/observer.h"

#define NO_FRAME SIZE_MAX

/* What ml_scope's storage holds. */
typedef struct __attribute__((may_alias)) open_scope {
  struct open_scope *outer;
  size_t frames_outside; /* The error context's depth at opening, or NO_FRAME. */
  ml_profiler *sink;     /* Null if the scope only holds a frame. */
  ml_device subject;     /* Of a scope that holds a frame. */
  ml_op_event event;

  ml_bank *bank; /* Null with no sink or no device. */
  ml_watcher watcher;
  ml_virtual_clock clock;
  uint64_t bytes_at_opening, idle_at_opening;
  ml_timer *timer; /* On a backend whose idle time has to be measured. */
} open_scope;

_Static_assert(sizeof(open_scope) <= sizeof(((ml_scope *)0)->storage), "ml_scope is too small");

__thread ml_profiler *ml_thread_profiler;

/* In a shared library each mention of a thread's variable is a call, so one call finds them all. */
ML_SELDOM static ml_scope_state *this_thread(void) {
  static _Thread_local ml_scope_state state;
  return &state;
}

void ml_scope_state_swap(ml_scope_state *other) {
  ml_scope_state *own = this_thread(), before = *own;
  *own = *other;
  *other = before;
}

void ml_set_current_profiler(ml_profiler *profiler) { ml_thread_profiler = profiler; }

ml_profiler *ml_current_profiler(void) { return ml_thread_profiler; }

static open_scope *state_of(ml_scope *scope) { return (open_scope *)scope->storage; }

ML_SELDOM static ml_status start_timer(open_scope *self, const ml_timer_ops *timers) {
  ML_RETURN_LOCKED("scope_open", self->event.device, state,
                   timers->start(state->pool->backend, &self->timer));
}

static ml_status stop_timer(const open_scope *self) {
  ML_RETURN_LOCKED("scope_close", self->event.device, state,
                   self->timer->ops->stop(state->pool->backend, self->timer));
}

/* The event is recorded even if its device time is lost. */
ML_SELDOM static ml_status record_timed(const open_scope *self) {
  ml_status status = stop_timer(self);
  if (status == ML_OK) return ml_profiler_record_timed(self->sink, &self->event, self->timer);
  if (status == ML_INVALID_DEVICE) status = ML_OK;
  ML_FINALLY(status, ml_timer_destroy(self->timer));
  ML_FINALLY(status, ml_profiler_add(self->sink, &self->event));
  return status;
}

static void measure_device(open_scope *self, uint64_t now) {
  /* A device closed meanwhile freed all it held, and its bank may be another's by now. */
  bool is_open = ml_is_open(self->event.device);
  uint64_t bytes = is_open ? ml_bank_total(self->bank) : 0;
  uint64_t highest = ml_max(ml_watcher_end(self->watcher), ml_max(bytes, self->bytes_at_opening));

  self->event.memory_delta_bytes = (int64_t)(bytes - self->bytes_at_opening);
  self->event.peak_delta_bytes = (int64_t)(highest - self->bytes_at_opening);
  if (is_open && !self->timer)
    self->event.device_time_ns =
        (int64_t)(ml_device_idle_time(self->event.device, now) - self->idle_at_opening);
  if (self->event.is_simulated)
    self->event.virtual_time_ns =
        (int64_t)ml_virtual_now(self->clock) - self->event.virtual_start_ns;
}

static ml_status watch_device(open_scope *self) {
  ML_TRY(ml_counters_for(self->event.device, &self->bank));
  ML_TRY(ml_watcher_begin(self->bank, self->event.device, &self->watcher));
  self->bytes_at_opening = ml_bank_total(self->bank);
  const ml_device_state *state = ml_device_state_of(self->event.device);
  const ml_backend_ops *ops = atomic_load(&state->ops);
  self->event.is_simulated = ops->is_simulated;
  self->clock = atomic_load(&state->clock);
  ml_status status = ops->timers ? start_timer(self, ops->timers) : ML_OK;
  if (status != ML_OK) ml_watcher_end(self->watcher);
  return status;
}

static ml_status start_event(open_scope *self, ml_scope_state *thread, const char *name,
                             ml_device device, ml_dtype dtype, const int64_t *shape, size_t rank) {
  ML_TRY(ml_require(name));
  if (rank > 0) ML_TRY(ml_require(shape));
  if (!thread->thread) thread->thread = gettid();
  /* Field by field, since clearing the whole event first was the slowest step here. */
  ml_op_event *event = &self->event;
  event->name = name;
  event->shape = shape;
  event->rank = rank;
  event->device = device;
  event->dtype = dtype;
  event->thread = thread->thread;
  event->memory_delta_bytes = event->peak_delta_bytes = event->device_time_ns = 0;
  event->virtual_start_ns = event->virtual_time_ns = event->device_start_ns = 0;
  event->is_simulated = false;
  self->timer = NULL;
  if (device != ML_NO_DEVICE) ML_TRY(watch_device(self));

  uint64_t now = ml_real_now();
  self->event.start_ns = (int64_t)now;
  if (self->bank) self->idle_at_opening = ml_device_idle_time(device, now);
  if (event->is_simulated) {
    event->virtual_start_ns = (int64_t)ml_virtual_now(self->clock);
    event->device_start_ns = (int64_t)self->idle_at_opening;
  }
  return ML_OK;
}

static ml_profiler *active_profiler(void) {
  ml_profiler *profiler = ml_thread_profiler;
  return ml_profiler_is_active(profiler) ? profiler : NULL;
}

/* The caller has set the scope's sink and frame. */
static ml_status enter(ml_scope *scope, const char *name, ml_device device, ml_dtype dtype,
                       const int64_t *shape, size_t rank) {
  open_scope *self = state_of(scope);
  ml_scope_state *thread = this_thread();
  self->outer = thread->innermost;
  self->bank = NULL;
  self->event.depth = self->outer ? self->outer->event.depth + 1 : 0;
  if (self->sink) ML_TRY(start_event(self, thread, name, device, dtype, shape, rank));
  scope->flops = 0;
  scope->needs_closing = true;
  thread->innermost = self;
  return ML_OK;
}

ML_HOT_PATH ml_status ml_scope_begin(ml_scope *scope, const char *name, ml_device device,
                                     ml_dtype dtype, const int64_t *shape, size_t rank) {
  ML_TRY(ml_finish("scope_open", ml_require(scope)));
  ml_profiler *sink = active_profiler();
  if (!sink) return ML_OK;
  state_of(scope)->sink = sink;
  state_of(scope)->frames_outside = NO_FRAME;
  return ml_finish("scope_open", enter(scope, name, device, dtype, shape, rank));
}

static ml_status open_full(ml_scope *scope, ml_device subject, const char *name, ml_device device,
                           ml_dtype dtype, const int64_t *shape, size_t rank) {
  ML_TRY(ml_require(scope));
  scope->needs_closing = false;
  size_t frames_outside = ml_error_context_depth();
  ML_TRY(ml_error_context_push(name));
  state_of(scope)->sink = active_profiler();
  state_of(scope)->frames_outside = frames_outside;
  state_of(scope)->subject = subject;
  ml_status status = enter(scope, name, device, dtype, shape, rank);
  if (status == ML_OK)
    ML_NOTIFY(scope, name);
  else
    ml_error_context_unwind(frames_outside);
  return status;
}

ml_status ml_scope_open_about(ml_scope *scope, ml_device subject, const char *name,
                              ml_device device, ml_dtype dtype, const int64_t *shape, size_t rank) {
  return ml_finish("scope_open", open_full(scope, subject, name, device, dtype, shape, rank));
}

ml_status ml_scope_open_full(ml_scope *scope, const char *name, ml_device device, ml_dtype dtype,
                             const int64_t *shape, size_t rank) {
  return ml_scope_open_about(scope, device, name, device, dtype, shape, rank);
}

ml_device ml_innermost_scope_subject(void) { return this_thread()->innermost->subject; }

ML_HOT_PATH ml_status ml_scope_end(ml_scope *scope) {
  ML_TRY(ml_finish("scope_close", ml_require(scope)));
  open_scope *self = state_of(scope);
  ml_scope_state *thread = this_thread();
  if (self != thread->innermost)
    return ml_finish("scope_close", ml_fail(ML_OUT_OF_ORDER, "the scope is not the innermost one "
                                                             "open on this thread, or is a copy"));
  ml_status status = ML_OK;
  if (self->sink) {
    uint64_t now = ml_real_now();
    self->event.time_ns = (int64_t)now - self->event.start_ns;
    self->event.flops = scope->flops;
    if (self->bank) measure_device(self, now);
    status = self->timer ? ml_finish("scope_close", record_timed(self))
                         : ml_profiler_add(self->sink, &self->event);
  }
  if (self->frames_outside != NO_FRAME) {
    ml_error_context_unwind(self->frames_outside);
    ML_NOTIFY(scope, NULL);
  }
  thread->innermost = self->outer;
  scope->needs_closing = false;
  return status;
}

#include "calls.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "cards.h"
#include "fake_cuda.h"
#include "helpers.h"

#define ROW(name, version, rules) {"cu" #name, rules},
static const struct {
  const char *name;
  int rules;
} calls[] = {CALLS(ROW)};

pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;

static int counts[CALL_COUNT];

static struct {
  call_id call; /* CALL_COUNT stands for any. */
  int countdown;
  CUresult code;
  const char *struck;
} failure;

static _Thread_local call_id current_call;
static _Thread_local CUresult injected;
static _Thread_local bool in_callback;

/* Where a test also has spec/fake_host, the driver's own memory is not memlab's to answer for. */
__attribute__((weak, visibility("default"))) void fake_host_spare_thread(bool is_spared);

void lock_driver(void) {
  if (fake_host_spare_thread) fake_host_spare_thread(true);
  pthread_mutex_lock(&driver_lock);
}

void unlock_driver(const CUresult *unused) {
  (void)unused;
  pthread_mutex_unlock(&driver_lock);
  if (fake_host_spare_thread) fake_host_spare_thread(false);
}

void violate_here(const char *format, ...) {
  char rule[200];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(rule, sizeof rule, format, arguments); // NOLINT(clang-analyzer-valist.Uninitialized)
  va_end(arguments);
  violate(calls[current_call].name, rule);
}

static CUresult take_failure(call_id call) {
  bool matches = failure.call == call || failure.call == CALL_COUNT;
  if (!matches || failure.countdown <= 0 || --failure.countdown > 0) return CUDA_SUCCESS;
  failure.struck = calls[call].name;
  return failure.code;
}

CUresult admit(call_id call) {
  int rules = calls[call].rules;
  read_settings();
  current_call = call;
  counts[call]++;
  REQUIRE(!in_callback, NOT_PERMITTED, "called from a host callback");
  REQUIRE(is_initialised || (rules & BEFORE_INIT), NOT_INITIALIZED, "cuInit has not succeeded");
  if (rules & IN_CONTEXT) {
    REQUIRE(current_card(), INVALID_CONTEXT, "no context is current");
    REQUIRE(current_card()->retains > 0, CONTEXT_IS_DESTROYED, "the context has been released");
  }
  injected = take_failure(call);
  return rules & GIVES_BACK ? CUDA_SUCCESS : late_error();
}

CUresult late_error(void) {
  if (injected == CUDA_SUCCESS && (calls[current_call].rules & IN_CONTEXT))
    return current_card()->poison;
  return injected;
}

void run_callback(CUhostFn callback, void *argument) {
  in_callback = true;
  callback(argument);
  in_callback = false;
}

static call_id call_named(const char *name) {
  if (!name) return CALL_COUNT;
  for (call_id call = 0; call < CALL_COUNT; call++)
    if (strcmp(calls[call].name, name) == 0) return call;
  die("there is no call named", name);
}

void arm_failure(const char *name, int nth, int code) {
  failure.call = call_named(name);
  failure.countdown = nth;
  failure.code = (CUresult)code;
  failure.struck = NULL;
}

void fake_cuda_fail(const char *name, int nth, int code) {
  LOCK();
  arm_failure(name, nth, code);
}

const char *fake_cuda_failed_call(void) {
  LOCK();
  return failure.struck;
}

int fake_cuda_calls(const char *name) {
  LOCK();
  if (name) return counts[call_named(name)];
  int total = 0;
  for (call_id call = 0; call < CALL_COUNT; call++) total += counts[call];
  return total;
}

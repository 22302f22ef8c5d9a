#include "scopes.h"

#include <stdio.h>
#include <time.h>

#include "churn.h"

enum { CALLS = 100000 };

static void read_clock(ml_device device, size_t calls) {
  (void)device;
  struct timespec now;
  for (size_t i = 0; i < calls; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}

static void open_and_close_scopes(ml_device device, size_t calls) {
  static const int64_t shape[] = {4096, 4096};
  for (size_t i = 0; i < calls; i++) {
    ml_scope scope;
    require_ok(ml_scope_open(&scope, "matmul", device, ML_F16, shape, 2));
    /* Stands for the op, and keeps the compiler from hoisting the scope out of the loop. */
    __asm__ volatile("" : : "r"(&scope) : "memory");
    require_ok(ml_scope_close(&scope));
  }
}

static const struct {
  const char *name;
  void (*run)(ml_device device, size_t calls);
  bool is_profiled;
} cases[SCOPE_CASES] = {
    [UNPROFILED_SCOPE] = {"scope, no profiler", open_and_close_scopes, false},
    [PROFILED_SCOPE] = {"scope, profiled", open_and_close_scopes, true},
    [CLOCK_READING] = {"clock_gettime", read_clock, false},
};

static ml_profiler *started_profiler(void) {
  ml_profiler *profiler;
  require_ok(ml_profiler_create(&profiler));
  ml_profiler_start(profiler);
  return profiler;
}

void profile_scopes(size_t count) {
  ml_device device = open_roomy_device(NULL);
  ml_set_current_profiler(started_profiler());
  open_and_close_scopes(device, count);
  ml_profiler_destroy(ml_current_profiler());
  require_ok(ml_device_close(device));
}

void time_scopes(samples times[SCOPE_CASES]) {
  ml_device device = open_roomy_device(NULL);
  ml_profiler *profiler = started_profiler();
  for (size_t repeat = 0; repeat < REPEATS; repeat++) {
    for (size_t i = 0; i < SCOPE_CASES; i++) {
      ml_profiler_clear(profiler);
      ml_set_current_profiler(cases[i].is_profiled ? profiler : NULL);
      uint64_t start = ml_real_now();
      cases[i].run(device, CALLS);
      times[i].values[repeat] = (double)(ml_real_now() - start) / CALLS;
    }
  }
  ml_profiler_destroy(profiler);
  require_ok(ml_device_close(device));
}

bool report_scopes(void) {
  samples times[SCOPE_CASES];
  time_scopes(times);
  puts("\nNanoseconds per op scope (no target)");
  for (size_t i = 0; i < SCOPE_CASES; i++) {
    printf("  %-19s", cases[i].name);
    print_samples(times[i], 1);
    putchar('\n');
  }
  return true;
}

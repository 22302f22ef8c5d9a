/* Small helpers. The fake shares no code with the runtime that it judges. */
#ifndef FAKE_CUDA_HELPERS_H
#define FAKE_CUDA_HELPERS_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define EXPORT __attribute__((visibility("default")))

/* For a mistake in the test itself, which must not pass for a failure of the driver. */
static inline _Noreturn void die(const char *problem, const char *subject) {
  fprintf(stderr, "fake cuda: %s %s\n", problem, subject);
  abort();
}

static inline void *must(void *allocated) {
  if (!allocated) die("ran out of", "host memory");
  return allocated;
}

static inline void *pointer_to(uint64_t address) {
  return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

static inline uint64_t address_of(const void *pointer) { return (uintptr_t)pointer; }
static inline uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t round_up(uint64_t n, uint64_t unit) { return (n + unit - 1) / unit * unit; }

static inline uint64_t nanoseconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

#endif

/* What it costs the host to simulate a sweep of an oversubscribed region, beside a real memset. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"

#define GIB (UINT64_C(1) << 30)
#define CARD (80 * GIB)
#define REGION (100 * GIB)

enum { MOST_MEMSETS = 5, MOST_MEGABYTES = 100 };

typedef struct sweep {
  const char *name;
  bool is_written_by_host, is_second;
  uint64_t batch;
} sweep;

static const sweep sweeps[] = {
    {.name = "fresh"},
    {.name = "written by the host", .is_written_by_host = true},
    {.name = "second sweep", .is_written_by_host = true, .is_second = true},
    {.name = "batched", .is_written_by_host = true, .batch = ML_MAX_FAULT_BATCH},
};

enum { SWEEPS = sizeof sweeps / sizeof *sweeps };

static double milliseconds_since(uint64_t start) { return (double)(ml_real_now() - start) / 1e6; }

static double time_sweep(const sweep *chosen) {
  ml_device device;
  ml_region region;
  ml_touch_options options = {.batch = chosen->batch};
  require_ok(ml_device_open(&(ml_device_config){.capacity = CARD}, &device));
  require_ok(ml_managed_allocate(device, REGION, NULL, &region));
  if (chosen->is_written_by_host)
    require_ok(ml_region_touch(region, ML_HOST, &(ml_touch_options){.writes = true}));
  if (chosen->is_second) require_ok(ml_region_touch(region, device, &options));
  require_ok(ml_reset_managed_stats(device));

  ml_managed_stats stats;
  uint64_t start = ml_real_now();
  require_ok(ml_region_touch(region, device, &options));
  require_ok(ml_get_managed_stats(device, &stats));
  double elapsed = milliseconds_since(start);

  require(stats.evicted_bytes >= REGION - CARD, "the sweep did not overflow the card");
  require_ok(ml_device_close(device));
  return elapsed;
}

static double time_memset(void *memory) {
  uint64_t start = ml_real_now();
  memset(memory, 1, GIB);
  __asm__ volatile("" : : "r"(memory) : "memory");
  return milliseconds_since(start);
}

/* The peak resident size of a whole process that makes the sweep, with what it inherits. */
static double peak_megabytes(const sweep *chosen) {
  fflush(stdout);
  malloc_trim(0);
  pid_t child = fork();
  require(child >= 0, "cannot fork");
  if (child == 0) {
    time_sweep(chosen);
    _exit(EXIT_SUCCESS);
  }
  int status;
  struct rusage usage;
  require(wait4(child, &status, 0, &usage) == child && status == 0, "the sweep failed");
  return (double)usage.ru_maxrss * 1024 / 1e6;
}

bool report_paging(void) {
  double megabytes[SWEEPS];
  for (size_t i = 0; i < SWEEPS; i++) megabytes[i] = peak_megabytes(&sweeps[i]);

  void *memory = malloc(GIB);
  require(memory != NULL, "cannot allocate 1 GiB");
  time_memset(memory);
  samples memsets, times[SWEEPS];
  for (size_t repeat = 0; repeat < REPEATS; repeat++) {
    memsets.values[repeat] = time_memset(memory);
    for (size_t i = 0; i < SWEEPS; i++) times[i].values[repeat] = time_sweep(&sweeps[i]);
  }
  free(memory);

  printf("\nSweeping 100 GiB on an 80 GiB card (target: at most %d memsets, in under %d MB)\n",
         MOST_MEMSETS, MOST_MEGABYTES);
  printf("  %-20s%-24s%-24s%s\n", "region", "     ms", "   memsets", "peak MB");
  printf("  %-20s", "memset of 1 GiB");
  print_samples(memsets, 1);
  putchar('\n');
  bool is_met = true;
  for (size_t i = 0; i < SWEEPS; i++) {
    samples ratios = ratios_of(times[i], memsets);
    printf("  %-20s", sweeps[i].name);
    print_samples(times[i], 1);
    print_samples(ratios, 2);
    printf("%7.1f    ", megabytes[i]);
    is_met &= print_verdict(median(ratios) <= MOST_MEMSETS && megabytes[i] < MOST_MEGABYTES);
  }
  return is_met;
}

/* What a warm bounce buffer costs to get and release, beside an uncontended mutex. */
#include <pthread.h>
#include <stdio.h>

#include "churn.h"

/* A sample is far shorter than a time slice, so that few of them include another process. */
enum { PAIRS = 10000, MOST_MUTEX_PAIRS = 3 };

static void lock_and_unlock(ml_bounce_policy pool, ml_device device) {
  (void)pool, (void)device;
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  for (int i = 0; i < PAIRS; i++) {
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
  }
}

static void use_pool(ml_bounce_policy pool, ml_device device) {
  for (int i = 0; i < PAIRS; i++) {
    ml_buffer buffer;
    require_ok(ml_bounce_get(pool, device, &buffer));
    require_ok(ml_buffer_release(&buffer));
  }
}

static void use_cache(ml_bounce_policy pool, ml_device device) {
  for (int i = 0; i < PAIRS; i++) {
    ml_buffer buffer;
    require_ok(ml_bounce_cache_try_get(pool, device, &buffer));
    require_ok(ml_bounce_cache_recycle_now(&buffer));
  }
}

/* The first is what the others are measured against. */
static const struct {
  const char *name;
  void (*run)(ml_bounce_policy pool, ml_device device);
  ml_bounce_policy pool;
} cases[] = {
    {"mutex", lock_and_unlock, ML_BOUNCE_PINNED},
    {"pinned", use_pool, ML_BOUNCE_PINNED},
    {"page_aligned", use_pool, ML_BOUNCE_PAGE_ALIGNED},
    {"page_aligned_pinned", use_pool, ML_BOUNCE_PAGE_ALIGNED_PINNED},
    {"cache", use_cache, ML_BOUNCE_PINNED},
};

enum { CASES = sizeof cases / sizeof *cases };

static bool report_rows(const char *threads, ml_device device) {
  for (size_t i = 0; i < CASES; i++) cases[i].run(cases[i].pool, device);

  samples times[CASES];
  for (size_t repeat = 0; repeat < REPEATS; repeat++) {
    for (size_t i = 0; i < CASES; i++) {
      uint64_t start = ml_real_now();
      cases[i].run(cases[i].pool, device);
      times[i].values[repeat] = (double)(ml_real_now() - start) / PAIRS;
    }
  }

  bool is_met = true;
  for (size_t i = 0; i < CASES; i++) {
    printf("  %-15s %-20s", threads, cases[i].name);
    print_samples(times[i], 1);
    if (i == 0) {
      putchar('\n');
      continue;
    }
    samples ratios = ratios_of(times[i], times[0]);
    print_samples(ratios, 2);
    is_met &= print_verdict(median(ratios) <= MOST_MUTEX_PAIRS);
  }
  return is_met;
}

static void *do_nothing(void *argument) { return argument; }

bool report_bounce(void) {
  printf("\nNanoseconds per warm get and release (target: at most %d mutex pairs)\n",
         MOST_MUTEX_PAIRS);
  printf("  %-15s %-20s%-24s%s\n", "other threads", "pair", "     ns", "   mutex pairs");
  ml_device device = open_roomy_device(NULL);

  /* glibc's mutex uses no atomic instruction until the process has had a second thread. */
  bool is_met = report_rows("never", device);
  pthread_t thread;
  require(pthread_create(&thread, NULL, do_nothing, NULL) == 0, "cannot start a thread");
  pthread_join(thread, NULL);
  is_met &= report_rows("one has ended", device);

  require_ok(ml_device_close(device));
  return is_met;
}

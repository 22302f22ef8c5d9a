/* How the cost of a call grows with the number of live blocks. */
#include <stdio.h>

#include "churn.h"

enum { FEW = 10000, MANY = 100000, SETTLING_ROUNDS = 30, HIGHEST_RATIO = 3 };

/* Both sizes make the same number of calls in a sample. */
enum { ROUNDS_OF_MANY = 3, ROUNDS_OF_FEW = ROUNDS_OF_MANY * MANY / FEW };

static churn settled(const char *policy, size_mix mix, size_t live) {
  churn workload = churn_create(live, mix);
  workload.device = open_roomy_device(policy);
  churn_grow_to(&workload, live);
  for (int round = 0; round < SETTLING_ROUNDS; round++) churn_round(&workload);
  return workload;
}

static double nanoseconds_per_call(churn *workload, int rounds) {
  churn_round(workload); /* The other pool has just had the processor's caches. */
  double total = 0;
  for (int round = 0; round < rounds; round++) total += churn_round(workload);
  return total / rounds;
}

typedef struct comparison {
  samples few, many;
} comparison;

static bool print_row(const char *policy, const char *sizes, const comparison *taken) {
  samples ratios = ratios_of(taken->many, taken->few);
  printf("  %-9s %-9s", policy, sizes);
  print_samples(taken->few, 1);
  print_samples(taken->many, 1);
  print_samples(ratios, 2);
  return print_verdict(median(ratios) <= HIGHEST_RATIO);
}

static bool report_row(const char *policy, size_mix mix) {
  churn few = settled(policy, mix, FEW), many = settled(policy, mix, MANY);
  comparison taken;
  for (size_t i = 0; i < REPEATS; i++) {
    taken.few.values[i] = nanoseconds_per_call(&few, ROUNDS_OF_FEW);
    taken.many.values[i] = nanoseconds_per_call(&many, ROUNDS_OF_MANY);
  }
  churn_destroy(&few);
  churn_destroy(&many);
  return print_row(policy, size_mix_name(mix), &taken);
}

/* A pool at its limit with every block in flight, so that each request waits for the oldest. */
static double nanoseconds_per_wait(size_t in_flight) {
  enum { BYTES = 1024, WORK_NS = 1000 };
  ml_device device;
  ml_stream side;
  ml_block block;
  require_ok(ml_device_open(&(ml_device_config){.limit = in_flight * BYTES}, &device));
  require_ok(ml_stream_create(device, &side));
  require_ok(ml_alloc(device, in_flight * BYTES, NULL, &block)); /* One segment, to be cut up. */
  require_ok(ml_free(device, block));

  uint64_t start = 0;
  for (size_t step = 0; step < 2 * in_flight; step++) {
    if (step == in_flight) start = ml_real_now();
    require_ok(ml_alloc(device, BYTES, NULL, &block));
    require_ok(ml_stream_launch(side, WORK_NS));
    require_ok(ml_record_stream(device, block, side));
    require_ok(ml_free(device, block));
  }
  double each = (double)(ml_real_now() - start) / (double)in_flight;
  require_ok(ml_device_close(device));
  return each;
}

static bool report_waiting(void) {
  comparison taken;
  for (size_t i = 0; i < REPEATS; i++) {
    taken.few.values[i] = nanoseconds_per_wait(FEW);
    taken.many.values[i] = nanoseconds_per_wait(MANY);
  }
  printf("\nNanoseconds per request that waits, with that many blocks in flight (same target)\n");
  return print_row("caching", size_mix_name(ONE_SIZE), &taken);
}

bool report_scaling(void) {
  printf("\nNanoseconds per alloc or free, freeing at random (target: ratio at most %d)\n",
         HIGHEST_RATIO);
  printf("  %-9s %-9s   %-24s%-24s%s\n", "policy", "sizes", "10,000 live", "100,000 live", "ratio");
  bool is_met = true;
  for (size_t i = 0; ml_policy_name(i); i++)
    for (size_mix mix = 0; mix < SIZE_MIXES; mix++) is_met &= report_row(ml_policy_name(i), mix);
  return report_waiting() && is_met;
}

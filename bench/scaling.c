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

static bool report_row(const char *policy, size_mix mix) {
  churn few = settled(policy, mix, FEW), many = settled(policy, mix, MANY);
  samples with_few, with_many, ratios;
  for (size_t i = 0; i < REPEATS; i++) {
    with_few.values[i] = nanoseconds_per_call(&few, ROUNDS_OF_FEW);
    with_many.values[i] = nanoseconds_per_call(&many, ROUNDS_OF_MANY);
    ratios.values[i] = with_many.values[i] / with_few.values[i];
  }
  churn_destroy(&few);
  churn_destroy(&many);

  printf("  %-9s %-9s", policy, size_mix_name(mix));
  print_samples(with_few, 1);
  print_samples(with_many, 1);
  print_samples(ratios, 2);
  return print_verdict(median(ratios) <= HIGHEST_RATIO);
}

bool report_scaling(void) {
  printf("\nNanoseconds per alloc or free, freeing at random (target: ratio at most %d)\n",
         HIGHEST_RATIO);
  printf("  %-9s %-9s   %-24s%-24s%s\n", "policy", "sizes", "10,000 live", "100,000 live", "ratio");
  bool is_met = true;
  for (size_t i = 0; ml_policy_name(i); i++)
    for (size_mix mix = 0; mix < SIZE_MIXES; mix++) is_met &= report_row(ml_policy_name(i), mix);
  return is_met;
}

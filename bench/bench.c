#include "bench.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum { SAMPLES_WIDTH = 24 };

static int ascending(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

static double quartile_of(double *values, size_t count, size_t which) {
  qsort(values, count, sizeof *values, ascending);
  return values[count * which / 4];
}

static double quartile(samples taken, size_t which) {
  return quartile_of(taken.values, REPEATS, which);
}

double median_of(double *values, size_t count) { return quartile_of(values, count, 2); }

double median(samples taken) { return quartile(taken, 2); }

samples ratios_of(samples taken, samples peer) {
  for (size_t i = 0; i < REPEATS; i++) taken.values[i] /= peer.values[i];
  return taken;
}

void print_samples(samples taken, int decimals) {
  int width = printf("%7.*f (%.*f-%.*f)", decimals, median(taken), decimals, quartile(taken, 1),
                     decimals, quartile(taken, 3));
  printf("%*s", width < SAMPLES_WIDTH ? SAMPLES_WIDTH - width : 0, "");
}

bool print_verdict(bool is_met) {
  puts(is_met ? "ok" : "MISSED");
  fflush(stdout);
  return is_met;
}

void fail(const char *problem) {
  fprintf(stderr, "%s: %s\n", program_invocation_short_name, problem);
  exit(2);
}

void require_ok(ml_status status) {
  if (status != ML_OK) fail(ml_last_error());
}

void *zeroed_array(size_t count, size_t size) {
  void *array = calloc(count, size);
  require(array, "out of host memory");
  return array;
}

/* Checks the runtime against its targets for speed and memory. Exits 1 if one is missed. */
#include "bench.h"

#include <stdio.h>
#include <stdlib.h>

enum { SAMPLES_WIDTH = 24 };

static int ascending(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

static double quartile(samples taken, size_t which) {
  qsort(taken.values, REPEATS, sizeof *taken.values, ascending);
  return taken.values[REPEATS * which / 4];
}

double median(samples taken) { return quartile(taken, 2); }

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

void require_ok(ml_status status) {
  if (status == ML_OK) return;
  fprintf(stderr, "memlab_bench: %s\n", ml_last_error());
  exit(2);
}

int main(void) {
  printf("memlab %s on the sim backend. Times are medians of %d repeats, with quartiles.\n",
         ML_VERSION, REPEATS);
  bool is_met = report_scaling();
  is_met &= report_bookkeeping();
  report_scopes();
  puts(is_met ? "\nEvery target is met." : "\nA target was missed.");
  return is_met ? EXIT_SUCCESS : EXIT_FAILURE;
}

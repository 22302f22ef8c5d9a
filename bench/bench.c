/* Checks the runtime against its targets for speed and memory. Exits 1 if one is missed.
 * Given the name of a section, it runs that one alone. */
#include "bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

void require(bool holds, const char *problem) {
  if (holds) return;
  fprintf(stderr, "memlab_bench: %s\n", problem);
  exit(2);
}

void require_ok(ml_status status) {
  if (status != ML_OK) require(false, ml_last_error());
}

/* `bounce` is last because it starts a thread, after which every lock costs more. */
static const struct {
  const char *name;
  bool (*report)(void);
} sections[] = {
    {"scaling", report_scaling}, {"bookkeeping", report_bookkeeping}, {"scopes", report_scopes},
    {"paging", report_paging},   {"bounce", report_bounce},
};

enum { SECTIONS = sizeof sections / sizeof *sections };

static size_t section_named(const char *name) {
  size_t index = 0;
  while (index < SECTIONS && strcmp(name, sections[index].name) != 0) index++;
  return index;
}

static int print_usage(void) {
  fputs("usage: memlab_bench [", stderr);
  for (size_t i = 0; i < SECTIONS; i++)
    fprintf(stderr, "%s%s", sections[i].name, i + 1 < SECTIONS ? " | " : "]\n");
  return 2;
}

int main(int argc, char **argv) {
  size_t first = argc > 1 ? section_named(argv[1]) : 0, end = argc > 1 ? first + 1 : SECTIONS;
  if (argc > 2 || first == SECTIONS) return print_usage();

  printf("memlab %s on the sim backend. Times are medians of %d repeats, with quartiles.\n",
         ML_VERSION, REPEATS);
  bool is_met = true;
  for (size_t i = first; i < end; i++) is_met &= sections[i].report();
  puts(is_met ? "\nEvery target is met." : "\nA target was missed.");
  return is_met ? EXIT_SUCCESS : EXIT_FAILURE;
}

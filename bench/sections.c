/* Checks the runtime against its targets for speed and memory. Exits 1 if one is missed.
 * Given the name of a section, it runs that one alone. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"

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

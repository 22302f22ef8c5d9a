/* The benchmark's sections, and what they share. */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include "memlab/memlab.h"

/* Cases take turns within each repeat, so that a busy spell on the machine slows them alike. */
enum { REPEATS = 15 };

typedef struct samples {
  double values[REPEATS];
} samples;

double median(samples taken);

/* Sorts them. */
double median_of(double *values, size_t count);

/* Repeat by repeat. */
samples ratios_of(samples taken, samples peer);

/* The median, then the lower and upper quartiles in brackets. */
void print_samples(samples taken, int decimals);

/* Ends a table row. Returns `is_met`. */
bool print_verdict(bool is_met);

/* Exits with status 2. */
_Noreturn void fail(const char *problem);

/* These fail unless the condition holds, the call succeeded, or there is memory. */
static inline void require(bool holds, const char *problem) {
  if (!holds) fail(problem);
}
void require_ok(ml_status status);
void *zeroed_array(size_t count, size_t size);

/* Each prints a table, and returns whether its target, if any, was met. */
bool report_scaling(void);
bool report_bookkeeping(void);
bool report_scopes(void);
bool report_paging(void);
bool report_bounce(void);

#endif

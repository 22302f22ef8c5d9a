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

/* The median, then the lower and upper quartiles in brackets. */
void print_samples(samples taken, int decimals);

/* Ends a table row. Returns `is_met`. */
bool print_verdict(bool is_met);

/* Exits with status 2 unless the call succeeded. */
void require_ok(ml_status status);

/* Each prints a table. The first two return whether their target was met. */
bool report_scaling(void);
bool report_bookkeeping(void);
void report_scopes(void);

#endif

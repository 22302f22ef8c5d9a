/* What an op scope costs, beside one reading of the clock. */
#ifndef BENCH_SCOPES_H
#define BENCH_SCOPES_H

#include "bench.h"

enum { UNPROFILED_SCOPE, PROFILED_SCOPE, CLOCK_READING, SCOPE_CASES };

/* Nanoseconds for each call. */
void time_scopes(samples times[SCOPE_CASES]);

/* Opens and closes that many under a profiler, for their instructions to be counted. */
void profile_scopes(size_t count);

#endif

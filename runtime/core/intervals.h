/* A set of numbers, as sorted intervals that neither overlap nor touch. */
#ifndef ML_CORE_INTERVALS_H
#define ML_CORE_INTERVALS_H

#include "core/array.h"

typedef struct ml_interval {
  uint64_t first, end; /* The end is not part of it. */
} ml_interval;

typedef ML_ARRAY(ml_interval) ml_intervals;

/* Adds the interval to the set, or takes it out. Needs room for one more item. */
void ml_intervals_assign(ml_intervals *set, ml_interval interval, bool is_member);

/* Whether the number is in the set. Narrows `alike`, which holds it, to numbers with that answer.
 */
bool ml_intervals_find(const ml_intervals *set, uint64_t number, ml_interval *alike);

#endif

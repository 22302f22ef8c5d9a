/* A set of numbers, as intervals that neither overlap nor touch. Zero-initialise to start. */
#ifndef ML_CORE_INTERVALS_H
#define ML_CORE_INTERVALS_H

#include "core/array.h"

typedef struct ml_interval {
  uint64_t first, end; /* The end is not part of it. */
} ml_interval;

typedef struct ml_interval_node {
  ml_interval interval;
  size_t lower, higher;
} ml_interval_node;

/* It is reserved and freed as an ML_ARRAY is, but its items are in no order, and some are spare. */
typedef struct ml_intervals {
  ml_interval_node *items;
  size_t count, capacity, root, first_spare;
} ml_intervals;

/* Adds the interval to the set, or takes it out. Needs room for one more item. */
void ml_intervals_assign(ml_intervals *set, ml_interval interval, bool is_member);

/* Whether the number is in the set. Narrows `alike`, which holds it, to numbers with that answer.
 */
bool ml_intervals_find(const ml_intervals *set, uint64_t number, ml_interval *alike);

#endif

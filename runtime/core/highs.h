/* The highest value of a series from any position on, for any number of watchers who each began at
 * a position of their own. Only a value that is above all later ones can be an answer, so only
 * those are kept. Zero-initialise to start, and reserve and free it as any ML_ARRAY. */
#ifndef ML_CORE_HIGHS_H
#define ML_CORE_HIGHS_H

#include "core/array.h"

typedef struct ml_high {
  uint64_t position, value;
} ml_high;

typedef ML_ARRAY(ml_high) ml_highs;

/* Positions only rise. It must have room for one more. */
static inline void ml_highs_add(ml_highs *highs, uint64_t position, uint64_t value) {
  while (highs->count > 0 && highs->items[highs->count - 1].value <= value) highs->count--;
  ml_array_push(highs, ((ml_high){position, value}));
}

/* 0 if it has none after that position. */
static inline uint64_t ml_highest_after(const ml_highs *highs, uint64_t position) {
  if (highs->count == 0 || highs->items[highs->count - 1].position <= position) return 0;
  return highs->items[ml_array_lower_bound(highs, position, position + 1)].value;
}

#endif

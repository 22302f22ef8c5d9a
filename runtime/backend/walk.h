/* The accesses of one touch, which every backend makes in the same order. */
#ifndef ML_BACKEND_WALK_H
#define ML_BACKEND_WALK_H

#include "core/numbers.h"
#include "memlab/managed.h"

#define ML_PAGE_SIZE (4 * ML_KIB)

typedef struct ml_walk {
  uint64_t first, last; /* The addresses of the first and the last byte. */
  uint64_t count, stride;
  uint64_t key, mask; /* Of the shuffle. The mask is 0 for a walk in order. */
  uint32_t shift;
  uint32_t batch;
  bool writes;
} ml_walk;

/* Over at least one byte. */
ml_walk ml_plan_walk(uint64_t start, uint64_t bytes, const ml_touch_options *options);

/* Each step of the shuffle permutes the numbers within the mask, so it needs no table, and a kernel
 * can follow it too. Repeating it until the result is in range leaves a permutation of the range.
 */
static inline uint64_t ml_walk_address(const ml_walk *walk, uint64_t access) {
  while (walk->mask) {
    for (uint64_t key = walk->key; key; key >>= 16) {
      access = (access * UINT64_C(0x9E3779B97F4A7C15) + key) & walk->mask;
      access ^= access >> walk->shift;
    }
    if (access < walk->count) break;
  }
  return ml_min(walk->first + access * walk->stride, walk->last);
}

#endif

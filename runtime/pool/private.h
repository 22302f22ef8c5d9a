/* Private pools, for a policy that has none of its own.
 *
 * A graph uses its pool's addresses again at every launch, so no other request may have them, even
 * once they are freed. Such a pool therefore takes blocks from the policy, as *loans*, and keeps
 * them until it is released. To the policy a loan is one live block. Meanwhile the pool cuts and
 * merges its loans to serve its own requests by the best fit, with a cache for each stream.
 *
 * This is an adaptor around the policy. It takes the policy's place when the first private pool is
 * made, so a job that has none pays nothing. */
#ifndef ML_POOL_PRIVATE_H
#define ML_POOL_PRIVATE_H

#include "pool/cache.h"

/* The blocks of loans have arenas from here on, one for each cache. */
#define ML_FIRST_PRIVATE_ARENA (UINT32_C(1) << 31)

ml_status ml_private_adapt_policy(ml_pool *pool);
void ml_private_destroy(struct ml_private_adaptor *self); /* May be null. */

static inline bool ml_is_private_arena(uint32_t arena) {
  return arena >= ML_FIRST_PRIVATE_ARENA && arena != ML_NO_ARENA;
}

/* The arena in which the policy placed the block, or its loan. */
uint32_t ml_placed_arena(const ml_pool *pool, const ml_record *block);

#endif

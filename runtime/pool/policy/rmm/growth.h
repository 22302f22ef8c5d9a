/* How RMM's pool grows. The device, under the pool's limit, stands for its upstream resource. */
#ifndef ML_POOL_POLICY_RMM_GROWTH_H
#define ML_POOL_POLICY_RMM_GROWTH_H

#include "pool/policy/rmm/settings.h"
#include "pool/pool.h"

/* A new segment of at least `size` bytes, as in ml_cache_grow. */
ml_status ml_rmm_grow(ml_pool *pool, const ml_rmm_settings *settings, uint32_t arena, uint64_t size,
                      ml_index *block);

#endif

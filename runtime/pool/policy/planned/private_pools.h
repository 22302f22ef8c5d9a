/* A CUDA graph is replayed at the addresses that it was captured at, so the bytes of its freed
 * blocks are not free. A snapshot does not say which private pools are graphs'. So each that does
 * not lend is planned by itself, and is then one block of the job, from its first request until it
 * is released and all of its blocks are free. A pool that is still growing at the job's peak would
 * take too much too soon, so it is cut there into *parts*, if that lowers the peak. Each part is
 * then planned as a pool is. */
#ifndef ML_POOL_POLICY_PLANNED_PRIVATE_POOLS_H
#define ML_POOL_POLICY_PLANNED_PRIVATE_POOLS_H

#include "pool/policy/planned/layout.h"

/* As ml_lay_out. */
ml_status ml_lay_out_with_pools(const ml_foresight *foresight, ml_plan_goal goal,
                                uint64_t alignment, ml_layout *layout);

#endif

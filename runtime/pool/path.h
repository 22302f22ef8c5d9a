/* The path of a request and of a free, written once for any policy.
 *
 * ml_pool_alloc and ml_pool_free give it the pool's policy, whose hooks are then indirect calls. A
 * policy may instead name itself to it, in `own_alloc` and `own_free`. The compiler then makes a
 * copy with that policy's hooks inlined and its flags folded away. */
#ifndef ML_POOL_PATH_H
#define ML_POOL_PATH_H

#include "core/inlining.h"
#include "pool/inflight.h"
#include "pool/policy/policy.h"

static inline ml_status ml_pool_count_failure(ml_pool *pool, ml_status status) {
  pool->num_oom += status == ML_OUT_OF_MEMORY;
  return status;
}

/* Whether a request in a private pool may poll is for the policy to say. */
static inline ml_status ml_pool_place(ml_pool *pool, const ml_policy *policy, ml_request *request,
                                      ml_index *detached) {
  if (ML_UNLIKELY(request->bytes >= ML_SIZE_LIMIT)) return ML_OUT_OF_MEMORY;
  ML_TRY(ml_pool_reserve_records(pool));
  if (ML_UNLIKELY(ml_inflight_may_retire(pool)) && !request->private_pool) ml_inflight_retire(pool);
  return policy->place(pool, request, detached);
}

static inline ml_status ml_pool_alloc_under(ml_pool *pool, const ml_policy *policy,
                                            ml_request *request, ml_index *block) {
  ml_index detached;
  ml_status status = ml_pool_place(pool, policy, request, &detached);
  if (ML_UNLIKELY(status != ML_OK)) return ml_pool_count_failure(pool, status);
  *block = ml_pool_hand_out(pool, detached, request);
  return ML_OK;
}

static inline ml_status ml_pool_free_under(ml_pool *pool, const ml_policy *policy, ml_index block) {
  ml_record *record = ml_pool_record(pool, block);
  if (ML_UNLIKELY(record->fences) || policy->shares_between_streams)
    ML_TRY(ml_inflight_arm(pool, block));
  ml_pool_take_back(pool, block);

  if (policy->note_free) policy->note_free(pool, record);
  if (ML_UNLIKELY(record->fences))
    ml_inflight_enter(pool, block);
  else
    policy->retire(pool, block);
  return ml_pool_report_deferred(pool);
}

/* The one such copy that is compiled into a replay's loop in turn. The policy that searches try
 * most defines it, and must have a model. */
ml_status ml_inlined_alloc(ml_pool *pool, ml_request *request, ml_index *block);
ml_status ml_inlined_free(ml_pool *pool, ml_index block);

#endif

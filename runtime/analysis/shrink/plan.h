/* A *plan* is a small program whose last action is the request that is meant to fail.
 *
 * Its blocks are numbered from 0 in order of their requests, and an action names only a live one.
 */
#ifndef ML_ANALYSIS_SHRINK_PLAN_H
#define ML_ANALYSIS_SHRINK_PLAN_H

#include "trace/trace.h"

typedef struct ml_action {
  uint64_t size;  /* Of a request. */
  uint32_t block; /* ML_NO_BLOCK if it has none. */
  uint16_t stream, pool;
  uint8_t kind; /* One of the program's ml_op_kinds, but never ML_OP_FAILED_ALLOC. */
} ml_action;

typedef struct ml_plan {
  ML_ARRAY(ml_action) actions;
  uint32_t block_count;
} ml_plan;

static inline bool ml_action_is_request(const ml_action *action) {
  return action->kind == ML_OP_ALLOC || action->kind == ML_OP_ADOPT;
}

/* A request gets the next number, whatever its `block`. */
ml_status ml_plan_add(ml_plan *plan, ml_action action);

/* Adds the free of a request that is in the plan. */
ml_status ml_plan_add_free(ml_plan *plan, ml_action request);

/* The request that a recorded op made, whether or not it failed. */
ml_action ml_action_of_request(const ml_op *op, bool has_private_pools);

ml_status ml_plan_copy(const ml_plan *plan, ml_plan *copy);

/* Both leave it empty, and the first keeps its storage. */
void ml_plan_clear(ml_plan *plan);
void ml_plan_destroy(ml_plan *plan);

#endif

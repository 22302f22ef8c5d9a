/* The search for a reproducer. Its *evaluator* replays plans under the original's settings, and
 * ranks those that fail as it does. */
#ifndef ML_ANALYSIS_SHRINK_SEARCH_H
#define ML_ANALYSIS_SHRINK_SEARCH_H

#include "analysis/shrink/shrink.h"

enum { ML_SHORT_PLAN = 40 }; /* Actions that fit on a screen. */

/* A request gets the next number, whatever its `block`. What a script could not do in a capture, or
 * outside one, is left out, and a request that it could not make there ends the capture. */
ml_status ml_shrink_plan_add(ml_shrink_plan *plan, ml_op action);
ml_status ml_shrink_plan_add_all(ml_shrink_plan *plan, const ml_shrink_plan *more);

/* Adds the free of a request that is in the plan. */
ml_status ml_shrink_plan_add_free(ml_shrink_plan *plan, ml_op request);

/* The request that a recorded op made, whether or not it failed. */
ml_op ml_action_of_request(const ml_op *op);

/* Both leave it empty, and the first keeps its storage. */
void ml_shrink_plan_clear(ml_shrink_plan *plan);
void ml_shrink_plan_destroy(ml_shrink_plan *plan);

typedef struct ml_evaluator {
  const ml_shrunk *original;
  const ml_track *source; /* For its private pools. */
  ml_trace *trace;        /* Of the plan on trial. */
  uint64_t step_count;    /* Spent so far, in ops replayed. */
} ml_evaluator;

ml_status ml_evaluator_init(ml_evaluator *evaluator, const ml_shrunk *original,
                            const ml_track *source);
void ml_evaluator_destroy(ml_evaluator *evaluator);

typedef enum ml_trial {
  ML_TRIAL_FITS,      /* No request failed. */
  ML_TRIAL_TOO_TIGHT, /* An earlier one did, or the last made a fragmented pool full. */
  ML_TRIAL_TOO_LOOSE, /* The last one failed, but a full pool was only fragmented. */
  ML_TRIAL_ALIKE,
} ml_trial;

/* If the candidate's plan is alike, this sets the rest of it. */
ml_status ml_evaluator_try(ml_evaluator *evaluator, ml_reproducer *candidate, ml_trial *trial);

/* Copies an alike candidate over the best so far, if it is better. An empty plan loses to any. */
ml_status ml_evaluator_keep_better(const ml_evaluator *evaluator, const ml_reproducer *candidate,
                                   ml_reproducer *best, bool *was_better);

bool ml_evaluator_prefers(const ml_evaluator *evaluator, const ml_reproducer *a,
                          const ml_reproducer *b);

/* Whether it is short, and has the original's cause and a margin that is more than an accident. */
bool ml_evaluator_approves(const ml_evaluator *evaluator, const ml_reproducer *candidate);

/* ---- The ways to come by a reproducer. Each replaces `best` only with a better one. ---- */

/* These two read the original's pool, as its failure left it. The first draws a few equal holes
 * that add up to its waste. The second copies its most wasteful segments. */
ml_status ml_shrink_from_seed(ml_evaluator *evaluator, const ml_pool *pool, ml_reproducer *best);
ml_status ml_shrink_by_layout(ml_evaluator *evaluator, const ml_pool *pool, ml_reproducer *best);

/* Drops and merges actions until none can go, or it has taken a fixed number of steps. */
ml_status ml_shrink_by_reducing(ml_evaluator *evaluator, ml_reproducer *best);

#endif

#include "analysis/shrink/shrink.h"

#include <stdlib.h>
#include <string.h>

#include "analysis/shrink/search.h"
#include "core/error.h"
#include "pool/policy/policy.h"

/* A history of this many actions costs so little that it is reduced even if it is not needed. */
enum { CHEAP_HISTORY = 500 };

/* ---- Replaying the original as far as its failure ---- */

typedef struct original_run {
  ml_replay_observer observer;
  uint64_t failure;       /* As in the query. */
  ml_replay *replay;      /* Stopped at the failure. */
  ml_shrink_plan history; /* What led there, from an empty pool. */
  uint32_t *numbers;      /* By the track's block: its number in the history plus one, or 0. */
  uint64_t ops;           /* Played so far, counting older blocks. */
  bool has_failed;
  ml_failure_state state;
} original_run;

/* A request that failed only in the recording is freed at once, as in a replay. */
static ml_status note_request(original_run *self, const ml_op *op) {
  if (op->size == 0) return ML_OK;
  ml_op request = ml_action_of_request(op);
  request.block = self->history.block_count;
  ML_TRY(ml_shrink_plan_add(&self->history, request));
  if (op->kind == ML_OP_FAILED_ALLOC) return ml_shrink_plan_add_free(&self->history, request);
  self->numbers[op->block] = request.block + 1;
  return ML_OK;
}

static ml_status note(original_run *self, const ml_op *op) {
  const ml_policy *policy = self->replay->pool->policy;
  ml_op action = {.kind = op->kind, .block = ML_NO_BLOCK, .stream = op->stream};
  switch (op->kind) {
  case ML_OP_ALLOC:
  case ML_OP_FAILED_ALLOC:
  case ML_OP_ADOPT: return note_request(self, op);
  case ML_OP_FREE:
  case ML_OP_RECORD_STREAM:
    if (!self->numbers[op->block]) return ML_OK;
    action.block = self->numbers[op->block] - 1;
    break;
  case ML_OP_RELEASE_POOL:
    if (!op->pool) return ML_OK;
    action.pool = op->pool;
    break;
  case ML_OP_JOIN:
    if (self->history.is_capturing) {
      action.awaited.stream = op->awaited.stream;
      break;
    }
    /* fall through */
  case ML_OP_LAUNCH:
  case ML_OP_WAIT: /* Either keeps the stream busy, which outside a graph is all that a pool sees.
                    */
    if (!policy->shares_between_streams && !self->history.is_capturing) return ML_OK;
    action.kind = ML_OP_LAUNCH;
    break;
  case ML_OP_BEGIN_GRAPH:
  case ML_OP_END_GRAPH:
  case ML_OP_SYNCHRONIZE:
  case ML_OP_EMPTY_CACHE: break;
  default: return ML_OK;
  }
  return ml_shrink_plan_add(&self->history, action);
}

static ml_status follow(ml_replay_observer *observer, const ml_outcome *outcome) {
  original_run *self = (original_run *)observer;
  self->ops++;
  if (!outcome->step.has_failed) return note(self, outcome->op);
  if (self->failure != ML_NO_OP && self->failure != outcome->step.op) return ML_OK;
  observer->is_done = self->has_failed = true;
  self->state = ml_failure_state_of(self->replay, outcome);
  return ml_shrink_plan_add(&self->history, self->state.request);
}

/* It needs destroying whatever the status. */
static ml_status play_original(const ml_shrink_query *query, original_run *self) {
  *self = (original_run){.observer = {.after = follow}, .failure = query->failure};
  ML_TRY(ml_replay_prepare(query->trace, query->track, &query->options, &self->replay));
  self->numbers = calloc(self->replay->track->block_count + 1, sizeof *self->numbers);
  if (!self->numbers) return ml_fail_no_host_memory();
  ML_TRY(ml_replay_place_older(self->replay, &self->observer));
  return ml_replay_observe(self->replay, &self->observer);
}

static void destroy_original(original_run *self) {
  ml_replay_destroy(self->replay);
  ml_shrink_plan_destroy(&self->history);
  free(self->numbers);
}

typedef struct rerun {
  ml_replay_observer observer;
  uint64_t ops_left;
  bool has_failed; /* At the latest op. */
} rerun;

static ml_status count_down(ml_replay_observer *observer, const ml_outcome *outcome) {
  rerun *self = (rerun *)observer;
  self->has_failed = outcome->step.has_failed;
  observer->is_done = --self->ops_left == 0;
  return ML_OK;
}

/* Whether the request that failed would succeed under these options, and no other fail anew. */
static ml_status try_remedy(const original_run *self, const ml_shrink_query *query,
                            const char *options, bool *is_cured) {
  ml_replay_options remedied = query->options;
  remedied.options = options;
  rerun again = {{.after = count_down}, .ops_left = self->ops};
  ml_replay *replay;
  ml_status status = ml_replay_prepare(query->trace, query->track, &remedied, &replay);
  if (status == ML_OK) status = ml_replay_place_older(replay, &again.observer);
  if (status == ML_OK) status = ml_replay_observe(replay, &again.observer);
  *is_cured =
      status == ML_OK && !again.has_failed && replay->summary.ooms < self->replay->summary.ooms;
  ml_replay_destroy(replay);
  return status;
}

/* ---- The search ---- */

/* A fraction among the policy's options is stated too, so that no other can override it. */
static ml_status settle_options(const ml_shrink_query *query, const ml_replay *replay,
                                ml_shrunk *result) {
  const ml_replay_options *given = &query->options;
  bool is_bounded = replay->summary.capacity > 0;
  result->is_unified = replay->track->is_unified;
  result->options = (ml_replay_options){
      .policy = given->policy ? given->policy : replay->summary.policy,
      .options = strdup(replay->summary.options),
      .capacity = is_bounded ? replay->summary.capacity : replay->pool->device_bytes,
      .limit = given->limit ? given->limit : replay->track->limit,
      .overhead = replay->summary.overhead,
      .has_fraction = replay->pool->has_fraction,
      .fraction = replay->pool->fraction,
  };
  return result->options.options ? ML_OK : ml_fail_no_host_memory();
}

static ml_status find_remedy(const ml_shrink_query *query, const original_run *original,
                             ml_shrunk *result) {
  bool is_hopeless = ml_failure_state_is_full(&original->state);
  for (size_t i = 0; i < query->remedy_count && !is_hopeless && !result->remedy; i++) {
    bool is_cured;
    ML_TRY(try_remedy(original, query, query->remedies[i], &is_cured));
    if (is_cured) result->remedy = query->remedies[i];
  }
  return ML_OK;
}

static ml_status shrink_history(ml_evaluator *evaluator, original_run *original,
                                ml_reproducer *best) {
  best->plan = original->history;
  original->history = (ml_shrink_plan){0};
  ml_trial trial;
  ML_TRY(ml_evaluator_try(evaluator, best, &trial));
  if (trial != ML_TRIAL_ALIKE) ml_shrink_plan_destroy(&best->plan);
  return ml_shrink_by_reducing(evaluator, best);
}

static void rank(const ml_evaluator *evaluator, ml_shrunk *result) {
  ml_reproducer *found = result->reproducers;
  for (size_t i = 0; i < ML_ORIGINS; i++) {
    result->count += found[i].plan.actions.count > 0;
    for (size_t j = i; j > 0 && ml_evaluator_prefers(evaluator, &found[j], &found[j - 1]); j--) {
      ml_reproducer better = found[j];
      found[j] = found[j - 1];
      found[j - 1] = better;
    }
  }
}

static ml_status search(ml_evaluator *evaluator, original_run *original, ml_shrunk *result) {
  ml_reproducer *seed = &result->reproducers[ML_FROM_SEED];
  ml_reproducer *layout = &result->reproducers[ML_FROM_LAYOUT];
  ML_TRY(ml_shrink_from_seed(evaluator, original->replay->pool, seed));
  ML_TRY(ml_shrink_by_reducing(evaluator, seed));
  ML_TRY(ml_shrink_by_layout(evaluator, original->replay->pool, layout));
  ML_TRY(ml_shrink_by_reducing(evaluator, layout));
  bool is_done = ml_evaluator_approves(evaluator, seed) || ml_evaluator_approves(evaluator, layout);
  if (!is_done || original->history.actions.count <= CHEAP_HISTORY)
    ML_TRY(shrink_history(evaluator, original, &result->reproducers[ML_FROM_HISTORY]));
  rank(evaluator, result);
  return ML_OK;
}

static ml_status shrink_failure(const ml_shrink_query *query, original_run *original,
                                ml_shrunk *result) {
  *result = (ml_shrunk){.has_failed = true, .state = original->state, .ops = original->ops};
  ML_TRY(settle_options(query, original->replay, result));
  ML_TRY(find_remedy(query, original, result));
  ml_evaluator evaluator;
  ml_status status = ml_evaluator_init(&evaluator, result, original->replay->track);
  if (status == ML_OK) status = search(&evaluator, original, result);
  ml_evaluator_destroy(&evaluator);
  return status;
}

ml_status ml_shrink(const ml_shrink_query *query, ml_shrunk *result) {
  *result = (ml_shrunk){0};
  original_run original;
  ml_status status = play_original(query, &original);
  if (status == ML_OK && original.has_failed) status = shrink_failure(query, &original, result);
  destroy_original(&original);
  return ml_finish("shrink", status);
}

void ml_shrunk_destroy(ml_shrunk *result) {
  for (size_t i = 0; i < ML_ORIGINS; i++) ml_shrink_plan_destroy(&result->reproducers[i].plan);
  free((char *)result->options.options);
  *result = (ml_shrunk){0};
}

/* Plans, and trying them. */
#include "analysis/shrink/search.h"

#include <stdlib.h>

#include "core/error.h"
#include "pool/graph.h"
#include "pool/policy/policy.h"

enum {
  READABLE_PLAN = 150, /* Actions that someone might still read. */
  CLOSE = 8,           /* Two amounts are close if they differ by at most one part in this many. */
  TRIVIAL = 16,        /* A margin this many times smaller than it was is an accident. */
  STEPS_OF_A_POOL = 500,
};

static bool is_out_of_place(const ml_shrink_plan *plan, ml_op_kind kind) {
  return plan->is_capturing ? kind == ML_OP_BEGIN_GRAPH || kind == ML_OP_SYNCHRONIZE
                            : kind == ML_OP_END_GRAPH || kind == ML_OP_JOIN;
}

ml_status ml_shrink_plan_add(ml_shrink_plan *plan, ml_op action) {
  if (is_out_of_place(plan, action.kind)) return ML_OK;
  if (plan->is_capturing && action.kind == ML_OP_ALLOC && !action.pool &&
      action.stream == plan->graph_stream) {
    ML_TRY(
        ml_array_append(&plan->actions, ((ml_op){.kind = ML_OP_END_GRAPH, .block = ML_NO_BLOCK})));
    plan->is_capturing = false;
  }
  if (action.kind == ML_OP_BEGIN_GRAPH) plan->graph_stream = action.stream;
  plan->is_capturing = ml_captures_after(plan->is_capturing, &action);
  if (ml_begins_block(&action)) action.block = plan->block_count++;
  return ml_array_append(&plan->actions, action);
}

ml_status ml_shrink_plan_add_free(ml_shrink_plan *plan, ml_op request) {
  request.kind = ML_OP_FREE;
  return ml_shrink_plan_add(plan, request);
}

ml_op ml_action_of_request(const ml_op *op) {
  if (ml_is_for_mapping(op)) return (ml_op){.kind = ML_OP_ADOPT, .size = op->size};
  return (ml_op){.kind = ML_OP_ALLOC, .size = op->size, .stream = op->stream, .pool = op->pool};
}

ml_status ml_shrink_plan_add_all(ml_shrink_plan *plan, const ml_shrink_plan *more) {
  for (size_t i = 0; i < more->actions.count; i++)
    ML_TRY(ml_shrink_plan_add(plan, more->actions.items[i]));
  return ML_OK;
}

void ml_shrink_plan_clear(ml_shrink_plan *plan) {
  plan->actions.count = plan->block_count = 0;
  plan->is_capturing = false;
}

void ml_shrink_plan_destroy(ml_shrink_plan *plan) {
  free(plan->actions.items);
  *plan = (ml_shrink_plan){0};
}

ml_status ml_evaluator_init(ml_evaluator *evaluator, const ml_shrunk *original,
                            const ml_track *source) {
  *evaluator = (ml_evaluator){.original = original, .source = source};
  ml_track *track;
  ML_TRY(ml_trace_create("trace", NULL, &evaluator->trace));
  ML_TRY(ml_trace_add_track(evaluator->trace, 0, &track));
  track->is_unified = original->is_unified;
  return ML_OK;
}

void ml_evaluator_destroy(ml_evaluator *evaluator) { ml_trace_destroy(evaluator->trace); }

static ml_status load(ml_evaluator *evaluator, const ml_shrink_plan *plan) {
  ml_track *track = evaluator->trace->tracks.items;
  track->ops.count = 0;
  track->streams.count = track->pools.count = 1;
  track->block_count = plan->block_count;
  for (size_t i = 0; i < plan->actions.count; i++) {
    ml_op action = plan->actions.items[i];
    ML_TRY(ml_track_append(track, action));
    uint16_t awaited = action.kind == ML_OP_JOIN ? action.awaited.stream : 0;
    for (size_t stream = track->streams.count; stream <= ml_max(action.stream, awaited); stream++)
      ML_TRY(ml_array_append(&track->streams, stream));
    for (size_t pool = track->pools.count; pool <= action.pool; pool++) {
      ml_private_pool_id id = evaluator->source->pools.items[pool];
      id.first = 0; /* A plan has no captures but those that it begins. */
      ML_TRY(ml_array_append(&track->pools, id));
    }
  }
  evaluator->step_count += track->ops.count / 4;
  return ML_OK;
}

ml_failure_state ml_failure_state_of(const ml_replay *replay, const ml_outcome *failure) {
  const ml_pool *pool = replay->pool;
  uint64_t usable = ml_replay_summary_of(replay).usable_bytes;
  ml_op request = ml_action_of_request(failure->op);
  ml_asker asker = {request.size, request.stream, request.pool, failure->had_blocks_in_flight};
  ml_failure_state state = {.request = request,
                            .asker = asker,
                            /* A device has a capacity even where a replay has none. */
                            .usable = ml_min(usable, pool->device_bytes + pool->wrapped_bytes),
                            .live = pool->requested_bytes,
                            .mapped = pool->wrapped_bytes,
                            .reserved = pool->reserved_bytes,
                            .breakdown = ml_break_down(pool, &asker, NULL)};
  state.is_in_graph = ml_is_for_graph(pool, request.pool);
  const uint64_t *waste = state.breakdown.waste;
  for (ml_cause cause = 0; cause < ML_CAUSE_COUNT; cause++)
    if (waste[cause] > waste[state.cause]) state.cause = cause;
  return state;
}

typedef struct attempt {
  ml_replay_observer observer;
  ml_replay *replay;
  ml_trial trial;
  ml_failure_state *state; /* Is set only if the first failure is the last request's. */
} attempt;

static ml_status stop_at_failure(ml_replay_observer *observer, const ml_outcome *outcome) {
  attempt *self = (attempt *)observer;
  if (!outcome->step.has_failed) return ML_OK;
  observer->is_done = true;
  bool is_last = outcome->step.op + 1 == self->replay->track->ops.count;
  self->trial = is_last ? ML_TRIAL_ALIKE : ML_TRIAL_TOO_TIGHT;
  if (is_last) *self->state = ml_failure_state_of(self->replay, outcome);
  return ML_OK;
}

static ml_status play_under(ml_evaluator *evaluator, const char *text, ml_trial *trial,
                            ml_failure_state *state) {
  ml_replay_options options = evaluator->original->options;
  options.options = text;
  ml_replay *replay;
  ML_TRY(ml_replay_create(evaluator->trace, 0, &options, &replay));
  attempt played = {{.after = stop_at_failure}, replay, ML_TRIAL_FITS, state};
  ml_status status = ml_replay_observe(replay, &played.observer);
  *trial = played.trial;
  evaluator->step_count += STEPS_OF_A_POOL + replay->summary.ops + replay->pool->streams.count +
                           replay->pool->private_pools.count;
  ml_replay_destroy(replay);
  return status;
}

ml_status ml_evaluator_try(ml_evaluator *evaluator, ml_reproducer *candidate, ml_trial *trial) {
  const ml_shrunk *original = evaluator->original;
  ML_TRY(load(evaluator, &candidate->plan));
  ML_TRY(play_under(evaluator, original->options.options, trial, &candidate->state));
  if (*trial != ML_TRIAL_ALIKE) return ML_OK;
  bool is_full = ml_failure_state_is_full(&candidate->state);
  if (is_full != ml_failure_state_is_full(&original->state))
    *trial = is_full ? ML_TRIAL_TOO_TIGHT : ML_TRIAL_TOO_LOOSE;

  ml_trial remedied = ML_TRIAL_ALIKE;
  ml_failure_state unused;
  if (*trial == ML_TRIAL_ALIKE && original->remedy)
    ML_TRY(play_under(evaluator, original->remedy, &remedied, &unused));
  candidate->is_cured = remedied == ML_TRIAL_FITS;
  return ML_OK;
}

static bool is_trivial(const ml_failure_state *then, const ml_failure_state *now) {
  return ml_failure_state_margin(now) <
         ml_min(ml_failure_state_margin(then), then->request.size) / TRIVIAL;
}

static bool has_other_cause(const ml_failure_state *then, const ml_failure_state *now) {
  return !ml_failure_state_is_full(then) &&
         (now->cause != then->cause || now->is_in_graph != then->is_in_graph);
}

/* How far the live bytes, and so the margin, are from the original's: 0 if not at all, 1 if they
 * are close, and then a step for each halving of what is kept. */
static uint64_t drift_of(const ml_failure_state *then, const ml_failure_state *now) {
  uint64_t drift = ml_distance(then->live, now->live);
  uint64_t scale = ml_min(ml_failure_state_margin(then), then->live);
  if (drift <= scale / CLOSE) return drift > 0;
  return drift < scale ? 2 + ml_log2(scale / (scale - drift)) : UINT64_MAX;
}

/* The cache must still look as if it could have served the request, if it did. */
static bool has_other_waste(const ml_failure_state *then, const ml_failure_state *now) {
  if (ml_failure_state_is_full(then)) return false;
  uint64_t was = then->breakdown.waste[then->cause], is = now->breakdown.waste[then->cause];
  return ml_distance(was, is) > was / CLOSE ||
         (was >= then->request.size && is < now->request.size);
}

bool ml_evaluator_approves(const ml_evaluator *evaluator, const ml_reproducer *candidate) {
  const ml_failure_state *then = &evaluator->original->state, *now = &candidate->state;
  size_t length = candidate->plan.actions.count;
  return length > 0 && length <= ML_SHORT_PLAN && !is_trivial(then, now) &&
         !has_other_cause(then, now);
}

/* What counts against a reproducer, the gravest first. */
typedef struct flaws {
  uint64_t in_order[9];
} flaws;

static flaws flaws_of(const ml_evaluator *evaluator, const ml_reproducer *candidate) {
  const ml_failure_state *then = &evaluator->original->state, *now = &candidate->state;
  size_t length = candidate->plan.actions.count;
  bool is_short = length <= ML_SHORT_PLAN;
  return (flaws){{
      length == 0,
      length > READABLE_PLAN,
      is_trivial(then, now),
      has_other_cause(then, now),
      !is_short,
      !candidate->is_cured,
      is_short ? drift_of(then, now) : 0,
      is_short && has_other_waste(then, now),
      length,
  }};
}

bool ml_evaluator_prefers(const ml_evaluator *evaluator, const ml_reproducer *a,
                          const ml_reproducer *b) {
  flaws of_a = flaws_of(evaluator, a), of_b = flaws_of(evaluator, b);
  for (size_t i = 0; i < ML_COUNT_OF(of_a.in_order); i++)
    if (of_a.in_order[i] != of_b.in_order[i]) return of_a.in_order[i] < of_b.in_order[i];
  return false;
}

ml_status ml_evaluator_keep_better(const ml_evaluator *evaluator, const ml_reproducer *candidate,
                                   ml_reproducer *best, bool *was_better) {
  *was_better = ml_evaluator_prefers(evaluator, candidate, best);
  if (!*was_better) return ML_OK;
  best->state = candidate->state;
  best->is_cured = candidate->is_cured;
  ml_shrink_plan_clear(&best->plan);
  return ml_shrink_plan_add_all(&best->plan, &candidate->plan);
}

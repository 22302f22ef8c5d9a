#include "replay/skim.h"

#include "pool/policy/policy.h"

typedef struct stopper {
  ml_replay_observer observer;
  uint64_t end;
} stopper;

static ml_status stop_at_failure(ml_replay_observer *observer, const ml_outcome *outcome) {
  observer->is_done =
      outcome->step.has_failed || outcome->step.op + 1 >= ((stopper *)observer)->end;
  return ML_OK;
}

static bool has_stopped(const ml_replay *self, ml_trial_end stop) {
  return stop == ML_TO_FIRST_FAILURE && self->summary.ooms > 0;
}

static ml_status play_to(ml_replay *self, uint64_t end, ml_trial_end stop) {
  if (stop == ML_TO_LAST_OP) return ml_replay_run_to(self, end);
  ml_replay_observer observer = {.after = stop_at_failure,
                                 .sees_allocators_ops = true,
                                 .is_done = has_stopped(self, stop) || self->next_op >= end};
  return ml_replay_observe(self, &(stopper){observer, end}.observer);
}

/* It rises with each. A request that grows nothing and yet is met has taken steps to borrow. */
static uint64_t disturbances(const ml_replay *self) {
  return self->device.base.meter.stats.driver_calls + self->device.refusals + self->summary.ooms +
         self->pool->step_count;
}

static size_t undisturbed_from(ml_replay *self) {
  uint64_t now = disturbances(self);
  if (now != self->skim.disturbances) self->skim.undisturbed_from = self->next_op;
  self->skim.disturbances = now;
  return self->skim.undisturbed_from;
}

static void skip(ml_replay *self, const ml_repeat *repeat) {
  self->device.ticket = self->next_op = repeat->end;
  self->summary.ops += repeat->played;
  self->skim.skipped_ops += repeat->played;
}

static ml_status skip_repeats(ml_replay *self, const ml_repeats *repeats, uint64_t end,
                              ml_trial_end stop) {
  for (size_t i = ml_array_lower_bound(repeats, begin, self->next_op); i < repeats->count; i++) {
    const ml_repeat *repeat = &repeats->items[i];
    if (repeat->begin >= end) break;
    if (repeat->begin < self->next_op || repeat->original < self->skim.undisturbed_from) continue;
    if (repeat->begin > self->next_op) ML_TRY(play_to(self, repeat->begin, stop));
    if (has_stopped(self, stop)) break;
    if (repeat->original >= undisturbed_from(self)) skip(self, repeat);
  }
  return ML_OK;
}

ml_status ml_replay_skim_to(ml_replay *self, const ml_repeats *repeats, uint64_t end,
                            ml_trial_end stop) {
  const ml_policy *policy = self->pool->policy;
  self->pool->is_skimmed |= repeats != NULL;
  if (repeats && policy->is_memoryless && policy->is_memoryless(self->pool))
    ML_TRY(skip_repeats(self, repeats, end, stop));
  return play_to(self, end, stop);
}

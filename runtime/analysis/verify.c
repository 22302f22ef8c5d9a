/* Holding a replay's decisions against the recorded ones. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "core/sized.h"
#include "memlab/policy.h"
#include "memlab/units.h"
#include "pool/policy/policy.h"
#include "replay/replay.h"

#define LONGEST_TAIL ML_MIB

/* What passed between an allocator and its driver. The order of releases is of no consequence, so
 * their places are compared through a sum. */
typedef struct traffic {
  uint64_t obtained, released, released_places;
} traffic;

typedef struct verifier {
  ml_replay_observer observer;
  const ml_replay *replay;
  ml_verification *result;
  size_t unchecked;  /* The first recorded op whose traffic has not been counted. */
  size_t last_op;    /* The last of the program's that can have traffic. */
  traffic predicted; /* Since the last comparison. */
} verifier;

static traffic add_traffic(traffic sum, const ml_op *ops, size_t count) {
  for (size_t i = 0; i < count; i++) {
    const ml_op *op = &ops[i];
    if (ml_is_growth(op)) sum.obtained += op->size;
    if (!ml_is_release(op)) continue;
    uint64_t first = op->address / ML_MIB, last = (op->address + op->size) / ML_MIB;
    sum.released += op->size;
    sum.released_places += last * last - first * first;
  }
  return sum;
}

/* The releases of an empty_cache follow it. All others come before their cause. */
static size_t end_of_effects(const ml_track *track, size_t cause) {
  const ml_op *ops = track->ops.items;
  size_t end = cause + 1;
  while (ops[cause].kind == ML_OP_EMPTY_CACHE && end < track->ops.count &&
         (ml_is_aside(&ops[end]) || ml_is_release(&ops[end])))
    end++;
  return end;
}

__attribute__((format(printf, 2, 3))) static void differ(ml_verification *result,
                                                         const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it misses va_start after one file. */
  vsnprintf(result->difference, sizeof result->difference, format, arguments);
  va_end(arguments);
  result->verdict = ML_DIVERGED;
}

static void compare(const ml_op *op, ml_step step, traffic recorded, traffic predicted,
                    ml_verification *result) {
  bool had_failed = op->kind == ML_OP_FAILED_ALLOC;
  if (had_failed != step.has_failed)
    differ(result, "the request %s, but in the model it %s", had_failed ? "failed" : "was met",
           had_failed ? "is met" : "fails");
  else if (recorded.released != predicted.released)
    differ(result, "%s went back to the driver, but the model releases %s",
           ml_format_size(recorded.released).text, ml_format_size(predicted.released).text);
  else if (recorded.released_places != predicted.released_places)
    differ(result, "the model releases other segments, of the same %s",
           ml_format_size(predicted.released).text);
  else if (recorded.obtained != predicted.obtained)
    differ(result, "%s came from the driver, but the model asks for %s",
           ml_format_size(recorded.obtained).text, ml_format_size(predicted.obtained).text);
  else if (op->kind == ML_OP_ALLOC && op->address != step.address)
    differ(result, "the block went to 0x%" PRIx64 ", but the model puts it at 0x%" PRIx64,
           op->address, step.address);
}

static bool is_live_before(const ml_track *track, uint32_t block, size_t position) {
  for (size_t i = 0; i < position; i++)
    if (track->ops.items[i].kind == ML_OP_FREE && track->ops.items[i].block == block) return false;
  return true;
}

/* An unsplit tail would have shortened the free block that one side or the other took. */
static void blame_hidden_tail(const ml_track *track, ml_verification *result) {
  for (uint32_t block = 0; block < track->older_blocks.count; block++) {
    const ml_older_block *older = &track->older_blocks.items[block];
    uint64_t end = older->address + older->size;
    bool is_next =
        result->predicted_address == end || result->recorded_address - end <= LONGEST_TAIL;
    if (!older->may_have_tail || !is_next || !is_live_before(track, block, result->op)) continue;
    differ(result,
           "the recording does not determine the size of the block at 0x%" PRIx64
           ", which is older than it and may have an unsplit tail",
           older->address);
    result->verdict = ML_UNDETERMINED;
    return;
  }
}

/* A snapshot has no streams' work. It shows which frees were delayed by another stream, but only as
 * exactly as its own allocator needs, and not at all those that their own stream delayed. */
static void blame_hidden_work(const ml_replay *replay, ml_verification *result) {
  bool has_delays = replay->track->stand_in_streams > 0;
  if (strcmp(replay->trace->format, "snapshot") != 0) return;
  if (!has_delays && !replay->pool->policy->shares_between_streams) return;
  size_t used = strlen(result->difference);
  snprintf(result->difference + used, sizeof result->difference - used,
           "; a snapshot does not show when streams were busy, which a .trace does");
  if (has_delays) result->verdict = ML_UNDETERMINED;
}

static ml_status check_op(ml_replay_observer *observer, const ml_outcome *outcome) {
  verifier *self = (verifier *)observer;
  const ml_track *track = self->replay->track;
  const ml_replay_device *device = &self->replay->device;
  ml_verification *result = self->result;
  const ml_op *op = outcome->op;
  self->predicted = add_traffic(self->predicted, device->log.items, device->log.count);
  if (ml_is_aside(op)) return ML_OK;

  /* With no model it is not known when a policy releases, so traffic adds up to each request. */
  bool has_model = self->replay->pool->policy->model, is_last = outcome->step.op == self->last_op;
  if (!has_model && !is_last && !ml_is_request(op)) return ML_OK;
  size_t end = end_of_effects(track, outcome->step.op);
  if (!has_model && is_last) end = track->ops.count;
  const ml_op *recorded = &track->ops.items[self->unchecked];
  compare(op, outcome->step, add_traffic((traffic){0}, recorded, end - self->unchecked),
          self->predicted, result);
  self->predicted = (traffic){0};
  self->unchecked = end;
  if (result->verdict == ML_MATCHED) {
    result->matched += op->kind == ML_OP_ALLOC;
    return ML_OK;
  }
  observer->is_done = true;
  result->op = outcome->step.op;
  result->recorded_address = op->kind == ML_OP_ALLOC ? op->address : 0;
  result->predicted_address = outcome->step.address;
  if (op->kind == ML_OP_ALLOC) blame_hidden_tail(track, result);
  if (!has_model) blame_hidden_work(self->replay, result);
  return ML_OK;
}

/* A policy with no model cannot start from a layout, but what it records starts from none. The file
 * of a caller's own policy may have been found by another path. */
static bool can_follow_from_empty(const ml_replay *self) {
  const ml_policy *policy = self->pool->policy;
  const ml_track *track = self->track;
  const char *recorded = ml_trace_text(self->trace, track->policy);
  bool is_own = policy->recorded_name
                    ? strncmp(recorded, ML_CUSTOM_PREFIX, strlen(ML_CUSTOM_PREFIX)) == 0
                    : strcmp(recorded, policy->name) == 0;
  return is_own && !policy->model && track->older_segments.count + track->older_blocks.count == 0;
}

static ml_status verify(ml_replay *self, ml_verification *result) {
  ML_TRY(ml_require(self));
  const ml_track *track = self->track;
  if (!track->has_segments)
    return ml_fail(ML_INVALID_ARGUMENT,
                   "the trace has requests alone, and none of an allocator's "
                   "decisions to check; 'memlab convert' with --capacity adds those");
  if (self->next_op > 0) return ml_fail(ML_INVALID_ARGUMENT, "the replay has already begun");
  if (can_follow_from_empty(self)) self->device.followed = track;
  if (!self->device.followed)
    return ml_fail(ML_INVALID_ARGUMENT,
                   "these settings could not have made the recorded layout: they are the %s policy "
                   "with options '%s', and the recording has %s with '%s'",
                   self->summary.policy, self->options, ml_trace_text(self->trace, track->policy),
                   ml_trace_text(self->trace, track->options));

  verifier checking = {
      {.after = check_op, .needs_traffic = true}, .replay = self, .result = result};
  /* What a policy reserved as it started is the first of a recording's traffic. */
  if (!self->pool->policy->model) checking.predicted.obtained = self->pool->reserved_bytes;
  for (size_t i = 0; i < track->ops.count; i++) {
    const ml_op *op = &track->ops.items[i];
    result->allocs += op->kind == ML_OP_ALLOC;
    if (!ml_is_allocators_op(op) && !ml_is_aside(op)) checking.last_op = i;
  }
  return ml_replay_observe(self, &checking.observer);
}

ml_status ml_replay_verify_sized(ml_replay *replay, ml_verification *result, size_t size) {
  ml_verification found = {.op = ML_NO_OP};
  ml_status status = verify(replay, &found);
  return ml_finish("verify",
                   status == ML_OK ? ml_give_sized(result, size, &found, sizeof found) : status);
}

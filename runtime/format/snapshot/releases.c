/* Why a recorded allocator gave memory back.
 *
 * A *run* is a stretch of releases. One that comes just before the allocator grows or fails may be
 * a retry, which needs a capacity too small for what was reserved plus that growth. No capacity is
 * below the peak of reserved bytes, or far below what a failure saw, so a run that needs one was
 * the program's own. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/numbers.h"
#include "memlab/device.h"
#include "memlab/policy.h"
#include "pool/policy/pytorch/settings.h"
#include "trace/trace.h"

/* Other users of a card move its free memory, and are allowed this share of it. */
enum { DRIFT_DIVISOR = 16 };

typedef struct run {
  size_t first, end;
  uint64_t refused_total; /* What was reserved plus the growth, if it may be a retry; else 0. */
} run;

enum { UNASKED, NO, YES };

typedef struct findings {
  ML_ARRAY(run) runs;
  uint64_t peak_reserved;
  uint64_t usable_at_failure; /* The most that any failure saw reserved and free together. */
  uint64_t least_failed_total;
  uint64_t known_usable; /* 0 unless it is a capture. */
  bool collects;         /* Garbage, which releases before a growth that would have succeeded. */
  uint64_t least_collected_from; /* The least that was reserved before such a run. */
  /* Whether each tells of an empty_cache. Every run may have the same huge stack or name. */
  uint8_t *of_stacks, *of_texts;
} findings;

static bool could_collect_garbage(const ml_torch_settings *settings) {
  return settings->collection_threshold > 0 && !settings->is_expandable;
}

static bool names_empty_cache(const ml_trace *trace, findings *found, uint32_t text) {
  if (found->of_texts[text] == UNASKED) {
    const char *name = ml_trace_text(trace, text);
    found->of_texts[text] =
        strcmp(name, "empty_cache") == 0 || strstr(name, "emptyCache") ? YES : NO;
  }
  return found->of_texts[text] == YES;
}

static bool calls_empty_cache(const ml_trace *trace, findings *found, uint32_t stack) {
  if (found->of_stacks[stack] == UNASKED) {
    bool calls = false;
    for (size_t level = 0; level < ml_trace_stack_depth(trace, stack) && !calls; level++)
      calls = names_empty_cache(trace, found, ml_trace_frame(trace, stack, level).name);
    found->of_stacks[stack] = calls ? YES : NO;
  }
  return found->of_stacks[stack] == YES;
}

/* Had the cache still held this segment, the request would have taken it. */
static bool would_have_served(const ml_torch_settings *settings, const ml_op *release,
                              const ml_op *request) {
  if (release->stream != request->stream || release->pool != request->pool) return false;
  uint64_t size = ml_torch_round_size(settings, request->size);
  if (release->size < size || settings->max_split != ML_TORCH_NO_MAX_SPLIT) return false;
  if (release->kind == ML_OP_SEGMENT_UNMAP)
    return release->size > size && release->size % (20 * ML_MIB) == 0 && size > 20 * ML_MIB;
  return (release->size == ML_TORCH_SMALL_SEGMENT) == (size <= ML_TORCH_LARGEST_SMALL);
}

/* How much the allocator asked for next, or 0 if the run cannot have been a retry. */
static uint64_t growth_after(const ml_track *track, const ml_torch_settings *settings, run found) {
  const ml_op *ops = track->ops.items, *end = ops + track->ops.count, *next = ops + found.end;
  uint64_t growth = 0;
  for (; next < end && (ml_is_aside(next) || ml_is_growth(next)); next++)
    growth += ml_is_growth(next) ? next->size : 0;
  if (next == end) return 0;
  if (next->kind == ML_OP_FAILED_ALLOC) return UINT64_MAX / 2;
  if (next->kind != ML_OP_ALLOC) return 0;
  /* A segment that the request had to wait for was not in the cache when it searched. */
  if (next + 1 < end && next[1].kind == ML_OP_SYNCHRONIZE) return growth;
  for (size_t i = found.first; i < found.end; i++)
    if (ml_is_release(&ops[i]) && would_have_served(settings, &ops[i], next)) return 0;
  return growth;
}

/* A caller's policy may move its pages, and then all that it unmaps is mapped again before the next
 * op of the program's. Gives the end of the allocator's ops from `first` on, and says so. */
static size_t look_for_move(const ml_track *track, size_t first, bool *is_move) {
  const ml_op *ops = track->ops.items;
  ml_byte_sum mapped = 0, unmapped = 0;
  size_t end = first;
  for (; end < track->ops.count && ml_is_allocators_op(&ops[end]); end++)
    *(ops[end].kind == ML_OP_SEGMENT_MAP ? &mapped : &unmapped) += ops[end].size;
  *is_move = mapped >= unmapped;
  return end;
}

static ml_status survey(const ml_trace *trace, const ml_track *track,
                        const ml_torch_settings *settings, findings *found) {
  const ml_op *ops = track->ops.items;
  uint64_t reserved = 0;
  for (size_t i = 0; i < track->older_segments.count; i++)
    reserved += track->older_segments.items[i].size;
  found->peak_reserved = reserved;
  const char *policy = ml_trace_text(trace, track->policy);
  bool may_move = strncmp(policy, ML_CUSTOM_PREFIX, strlen(ML_CUSTOM_PREFIX)) == 0, is_move = false;

  for (size_t i = 0, judged = 0; i < track->ops.count; i++) {
    if (may_move && i >= judged) judged = look_for_move(track, i, &is_move);
    if (ml_is_growth(&ops[i])) {
      reserved += ops[i].size;
      found->peak_reserved = ml_max(found->peak_reserved, reserved);
    } else if (ops[i].kind == ML_OP_FAILED_ALLOC) {
      found->least_failed_total =
          ml_min(found->least_failed_total, reserved + ml_torch_most_growth(settings, ops[i].size));
    } else if (ml_is_release(&ops[i]) && is_move) {
      reserved -= ops[i].size;
    } else if (ml_is_release(&ops[i])) {
      run next = {.first = i};
      uint64_t before = reserved;
      for (size_t j = i; j < track->ops.count && (ml_is_release(&ops[j]) || ml_is_aside(&ops[j]));
           j++) {
        if (!ml_is_release(&ops[j])) continue;
        reserved -= ops[j].size;
        next.end = j + 1;
      }
      uint64_t growth =
          calls_empty_cache(trace, found, ops[i].stack) ? 0 : growth_after(track, settings, next);
      next.refused_total = growth ? before + growth : 0;
      if (growth) found->least_collected_from = ml_min(found->least_collected_from, before);
      ML_TRY(ml_array_append(&found->runs, next));
      i = next.end - 1;
    }
  }
  return ML_OK;
}

static bool is_retry(const findings *found, run each) {
  uint64_t usable = found->usable_at_failure;
  bool explains_failures = usable < found->least_failed_total;
  if (found->known_usable) return each.refused_total > found->known_usable;
  return each.refused_total > found->peak_reserved &&
         (!explains_failures || each.refused_total > usable - usable / DRIFT_DIVISOR);
}

/* Only large segments went, from inside the call that then grew the cache, and not for a retry. */
static bool is_collection(const ml_track *track, const findings *found, run each) {
  if (each.refused_total == 0 || is_retry(found, each)) return false;
  const ml_op *op = &track->ops.items[each.first];
  uint32_t stack = op->stack;
  for (; !ml_is_request(op); op++)
    if (ml_is_release(op) && op->size == ML_TORCH_SMALL_SEGMENT) return false;
  return stack != ML_NO_STACK && stack == op->stack;
}

/* The collector runs only under a fraction, and the options omit one that the program set. */
static ml_status look_for_collections(ml_trace *trace, const ml_track *track, findings *found) {
  for (size_t i = 0; i < found->runs.count && !found->collects; i++)
    found->collects = is_collection(track, found, found->runs.items[i]);
  if (!found->collects) return ML_OK;
  return ml_trace_warn(trace,
                       "GPU %u collected garbage under a memory fraction that is not recorded, so "
                       "a replay is exact only with that --fraction and the card's --capacity",
                       track->index);
}

static bool is_programs_own(const findings *found, run each) {
  return found->collects ? each.refused_total == 0 : !is_retry(found, each);
}

/* A failure tells what was usable then, unless a memory fraction caused it. Retries only bound the
 * capacity, so the least that fits is taken. */
static uint64_t estimate_capacity(const findings *found) {
  uint64_t ceiling = found->least_failed_total;
  bool is_bounded = ceiling != UINT64_MAX;
  for (size_t i = 0; i < found->runs.count; i++) {
    if (!is_retry(found, found->runs.items[i])) continue;
    is_bounded = true;
    ceiling = ml_min(ceiling, found->runs.items[i].refused_total);
  }
  if (!is_bounded) return 0;
  return found->usable_at_failure < ceiling ? ml_max(found->usable_at_failure, found->peak_reserved)
                                            : found->peak_reserved;
}

/* Collection starts above a share of what is usable, so the most that fits is taken. */
static uint64_t estimate_usable(const findings *found, const ml_torch_settings *settings) {
  bool has_failures = found->least_failed_total != UINT64_MAX;
  if (!found->collects || has_failures || found->least_collected_from == UINT64_MAX)
    return estimate_capacity(found);
  double usable = ((double)found->least_collected_from - ML_MIB) / settings->collection_threshold;
  return (uint64_t)fmin(fmax(usable, (double)found->peak_reserved), (double)ML_MAX_CAPACITY);
}

/* A replay applies the recording's own fraction again. The card then has what a failure saw, or
 * the least whose share holds what was reserved. */
static uint64_t estimate_card(const findings *found, const ml_torch_settings *settings) {
  uint64_t usable = estimate_usable(found, settings);
  if (usable == 0 || settings->fraction <= 0 || settings->fraction >= 1) return usable;
  double share = (double)(found->usable_at_failure ? found->peak_reserved : usable);
  double card = fmax(share / settings->fraction + 1, (double)found->usable_at_failure);
  return (uint64_t)fmin(card, (double)ML_MAX_CAPACITY);
}

static ml_status mark_own_releases(ml_track *track, const findings *found) {
  size_t own = 0;
  for (size_t i = 0; i < found->runs.count; i++)
    own += is_programs_own(found, found->runs.items[i]);
  ML_TRY(ml_array_reserve(&track->ops, own));

  ml_op *ops = track->ops.items;
  size_t end = track->ops.count;
  track->ops.count += own;
  for (size_t i = found->runs.count; own > 0 && i-- > 0;) {
    run each = found->runs.items[i];
    if (!is_programs_own(found, each)) continue;
    ml_op first = ops[each.first];
    memmove(ops + each.first + own, ops + each.first, (end - each.first) * sizeof *ops);
    ops[each.first + --own] = (ml_op){.kind = ML_OP_EMPTY_CACHE,
                                      .block = ML_NO_BLOCK,
                                      .time_ns = first.time_ns,
                                      .stack = first.stack};
    end = each.first;
  }
  return ML_OK;
}

static uint64_t known_usable(const ml_track *track) {
  uint64_t usable = track->capacity - ml_min(track->overhead, track->capacity);
  return track->limit ? ml_min(usable, track->limit) : usable;
}

ml_status ml_track_explain_releases(ml_trace *trace, ml_track *track) {
  ml_torch_settings settings;
  const char *options = ml_trace_text(trace, track->options);
  if (ml_torch_parse_settings(options, &settings) != ML_OK)
    settings = ml_recorded_settings(options);
  findings found = {.least_failed_total = UINT64_MAX,
                    .known_usable = known_usable(track),
                    .least_collected_from = UINT64_MAX,
                    .collects = could_collect_garbage(&settings) && ml_torch_has_limit(&settings),
                    .of_stacks = calloc(ml_trace_stack_count(trace), 1),
                    .of_texts = calloc(trace->symbols->texts.strings.count, 1)};
  ml_status status = found.of_stacks && found.of_texts ? survey(trace, track, &settings, &found)
                                                       : ml_fail_no_host_memory();
  if (found.least_failed_total != UINT64_MAX)
    found.usable_at_failure = ml_track_failures(track).most_usable;
  if (status == ML_OK && could_collect_garbage(&settings) && !found.collects)
    status = look_for_collections(trace, track, &found);
  if (status == ML_OK) status = mark_own_releases(track, &found);
  if (!track->is_captured) {
    track->capacity = estimate_card(&found, &settings);
    track->is_capacity_estimated = track->capacity > 0;
  }
  free(found.runs.items);
  free(found.of_stacks);
  free(found.of_texts);
  return status;
}

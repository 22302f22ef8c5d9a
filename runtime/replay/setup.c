/* From a recording's settings and a caller's, to a replay that is ready to play. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/options.h"
#include "core/sized.h"
#include "format/input.h"
#include "memlab/units.h"
#include "replay/replay.h"
#include "trace/walker.h"

#define PLAIN_CAPACITY (80 * ML_GIB)

/* With no bound, this sizes the address ranges of expandable segments. */
#define LARGEST_DEVICE (UINT64_C(1) << 44)

/* Steps that any trace may take, however short. They are a fraction of a second. */
#define FREE_STEPS (UINT64_C(1) << 26)

static ml_status warn(ml_replay *self, const char *lead, const char *text) {
  char *warning;
  ML_TRY(ml_array_reserve(&self->warnings, 1));
  if (asprintf(&warning, "%s%s", lead, text) < 0) return ml_fail_no_host_memory();
  ml_array_push(&self->warnings, warning);
  return ML_OK;
}

/* Only a lack of memory is a failure. The cause of a refusal is the last error's. */
static ml_status try_options(const ml_policy *policy, const char *options, bool *are_accepted) {
  void *state;
  ml_status status = ml_policy_configure(policy, options, &state);
  if (status == ML_OK && policy->vet_recorded) status = policy->vet_recorded(state);
  ml_policy_destroy_state(policy, state);
  *are_accepted = status == ML_OK;
  return status == ML_NO_HOST_MEMORY ? status : ML_OK;
}

/* A recording may come from a newer allocator, so an option that is refused is only left out. */
static ml_status keep_known_options(ml_replay *self, const ml_policy *policy, char **kept) {
  const char *recorded = ml_trace_text(self->trace, self->track->options);
  char *items = strdup(recorded), *rest = items;
  *kept = calloc(strlen(recorded) + 2, 1);
  bool are_accepted = false;
  ml_status status =
      items && *kept ? try_options(policy, recorded, &are_accepted) : ml_fail_no_host_memory();
  if (are_accepted) {
    memcpy(*kept, recorded, strlen(recorded) + 1);
    *rest = '\0';
  }
  for (char *end = *kept; status == ML_OK && *rest;) {
    char *longer = stpcpy(end > *kept ? stpcpy(end, ",") : end, ml_next_option(&rest));
    status = try_options(policy, *kept, &are_accepted);
    if (status == ML_OK && are_accepted)
      end = longer;
    else if (status == ML_OK)
      status = warn(self, "a setting of the recording is left out: ", ml_last_error_cause());
    *end = '\0';
  }
  free(items);
  return status;
}

/* A job that turned expandable segments on midway has both kinds, which no one setting makes. */
static bool has_only(const ml_track *track, ml_size_rules rules) {
  for (size_t i = 0; i < track->older_segments.count; i++) {
    const ml_older_segment *segment = &track->older_segments.items[i];
    if (segment->is_expandable !=
        (rules.page > 0 && (!segment->pool || rules.expands_private_pools)))
      return false;
  }
  return true;
}

/* Options that are refused are the pool's to report. */
static ml_status compare_options(const ml_replay *self, const ml_policy *policy,
                                 const char *recorded, bool *places_alike) {
  void *then, *now = NULL;
  ml_status status = ml_policy_configure(policy, recorded, &then);
  if (status == ML_OK) status = ml_policy_configure(policy, self->options, &now);
  *places_alike = status == ML_OK && policy->model->places_alike(then, now) &&
                  has_only(self->track, policy->model->size_rules(now));
  ml_policy_destroy_state(policy, then);
  ml_policy_destroy_state(policy, now);
  return status == ML_NO_HOST_MEMORY ? status : ML_OK;
}

/* Sets the replay's options, and says whether they would have made the recorded layout. */
static ml_status choose_options(ml_replay *self, const ml_policy *policy, const char *given,
                                bool *places_alike) {
  *places_alike = false;
  bool is_own_policy =
      strcmp(ml_recorded_name(policy), ml_trace_text(self->trace, self->track->policy)) == 0;
  char *recorded = NULL;
  ml_status status = is_own_policy ? keep_known_options(self, policy, &recorded) : ML_OK;
  self->options = strdup(given ? given : recorded ? recorded : "");
  if (status == ML_OK && !self->options) status = ml_fail_no_host_memory();
  if (status == ML_OK && recorded && policy->model)
    status = compare_options(self, policy, recorded, places_alike);
  free(recorded);
  return status;
}

static ml_status choose_capacity(ml_replay *self, ml_replay_options *options) {
  const ml_track *track = self->track;
  self->summary.is_capacity_estimated = !options->capacity && track->is_capacity_estimated;
  if (!options->capacity) options->capacity = track->capacity;
  if (!options->capacity && ml_track_is_plain(self->trace, track))
    options->capacity = PLAIN_CAPACITY;
  if (!options->limit) options->limit = track->limit;
  if (!options->overhead) options->overhead = track->overhead;
  if (options->overhead == ML_NO_OVERHEAD) options->overhead = 0;
  self->summary.capacity = options->capacity;

  if (!options->capacity)
    return options->has_fraction || options->overhead
               ? warn(self, "", "a fraction or an overhead has no effect without a capacity")
               : ML_OK;
  self->summary.overhead = options->overhead;
  if (options->capacity > ML_MAX_CAPACITY)
    return ml_fail(ML_INVALID_ARGUMENT, "a capacity of %s is over the limit of %s",
                   ml_format_size(options->capacity).text, ml_format_size(ML_MAX_CAPACITY).text);
  uint64_t usable;
  return ml_usable_capacity(
      &(ml_device_config){.capacity = options->capacity, .overhead = options->overhead}, &usable);
}

/* The device follows the recording if the settings allow and the layout fits. */
static void create_device(ml_replay *self, const ml_replay_options *options, bool may_follow) {
  const ml_track *track = self->track;
  uint64_t needed = ml_clamp_bytes(ml_walker_of(track).segments);
  uint64_t room = options->capacity ? options->capacity - options->overhead : ML_MAX_CAPACITY;
  may_follow &= !options->limit || needed <= options->limit;
  bool follows = may_follow && needed <= room;
  if (track->older_blocks.count + track->older_segments.count > 0)
    self->summary.start = follows ? ML_START_LAYOUT : ML_START_EMPTY_CACHE;
  self->device = ml_replay_device_of(options->capacity, options->overhead, follows ? track : NULL);
  self->device.is_unified = track->is_unified;
  if (may_follow && !follows) self->device.least_shortfall = needed - room;
}

/* A card is larger than what a job could use of it, and a range is an eighth longer again. */
static ml_status choose_card_size(const ml_replay *self, const ml_policy *policy, uint64_t capacity,
                                  uint64_t *bytes) {
  uint64_t run = 0;
  if (self->summary.is_capacity_estimated && self->device.followed)
    ML_TRY(ml_longest_mapped_run(policy->model, self->track, &run));
  *bytes = capacity ? ml_max(capacity, run / 9 * 8) : LARGEST_DEVICE;
  return ML_OK;
}

static uint64_t most_steps(const ml_replay *self) {
  const ml_track *track = self->track;
  uint64_t for_each = self->trace->symbols->max_expansion, most;
  size_t items = track->ops.count + track->older_blocks.count + track->older_segments.count;
  if (!for_each || __builtin_mul_overflow(for_each, items, &most)) return UINT64_MAX;
  return ml_max(most, FREE_STEPS);
}

ml_status ml_replay_check_steps(const ml_replay *self) {
  if (!ml_pool_is_overworked(self->pool)) return ML_OK;
  return ml_fail(
      ML_LIMIT_REACHED,
      "the trace has so many lending pools, holes or blocks in flight that an event takes over "
      "%" PRIu64 " steps" ML_RAISED_BY("--max-expansion"),
      self->trace->symbols->max_expansion);
}

static ml_status create_pool(ml_replay *self, const ml_policy *policy,
                             const ml_replay_options *options) {
  const ml_track *track = self->track;
  ml_pool_config config = {.backend = &self->device.base,
                           .policy = policy,
                           .options = self->options,
                           .driver_costs = options->driver_costs,
                           .limit = options->limit,
                           .fraction = options->fraction,
                           .has_fraction = options->has_fraction,
                           .before_wait = track->has_times ? ml_replay_look_ahead : NULL,
                           .foresight = &ml_replay_foresight_ops,
                           .owner = self};
  ML_TRY(choose_card_size(self, policy, options->capacity, &config.device_bytes));
  ML_TRY(ml_pool_create(&config, &self->pool));
  self->device.pool = self->pool;
  self->pool->most_steps = most_steps(self);
  uint16_t number;
  for (size_t i = 1; i < track->streams.count; i++) ML_TRY(ml_pool_add_stream(self->pool, &number));
  for (size_t i = 1; i < track->pools.count && !policy->plans_private_pools; i++) {
    ml_private_pool_options kind = {track->pools.items[i].no_split,
                                    track->pools.items[i].use_on_oom};
    ML_TRY(ml_pool_add_private(self->pool, kind, &number));
    ml_private_pool_at(self->pool, number)->is_for_graphs = track->pools.items[i].first != 0;
  }
  const char *warning;
  for (size_t i = 0; policy->warn && (warning = policy->warn(self->pool, i)); i++)
    ML_TRY(warn(self, "", warning));
  return ML_OK;
}

static ml_status prepare(ml_replay *self, ml_replay_options options) {
  const ml_track *track = self->track;
  if (track->ops.count >= UINT32_MAX)
    return ml_fail(ML_LIMIT_REACHED, "a replay has fewer than 2^32 ops");
  const ml_policy *policy;
  bool places_alike;
  ML_TRY(ml_find_policy(options.policy ? options.policy : ml_trace_text(self->trace, track->policy),
                        &policy));
  ML_TRY(choose_options(self, policy, options.options, &places_alike));
  ML_TRY(choose_capacity(self, &options));
  self->summary.policy = policy->name;
  self->summary.peak_tracked_bytes = self->summary.tracked_bytes = self->track->older_tracked_bytes;
  self->summary.options = self->options;

  create_device(self, &options, track->has_segments && places_alike && !options.starts_empty);

  self->blocks = calloc(track->block_count + 1, sizeof *self->blocks);
  self->tags = calloc(self->trace->symbols->texts.strings.count, sizeof *self->tags);
  return self->blocks && self->tags ? create_pool(self, policy, &options)
                                    : ml_fail_no_host_memory();
}

ml_status ml_replay_prepare(const ml_trace *trace, size_t track, const ml_replay_options *options,
                            ml_replay **replay) {
  ML_TRY(ml_require(replay));
  *replay = NULL;
  const ml_track *played;
  ML_TRY(ml_find_track(trace, track, &played));
  *replay = malloc(sizeof **replay);
  if (!*replay) return ml_fail_no_host_memory();
  **replay = (ml_replay){
      .trace = trace,
      .track = played,
      .summary = {.first_failure = ML_NO_OP, .last_failure = ML_NO_OP, .fullest_op = ML_NO_OP}};
  return prepare(*replay, *options);
}

ml_status ml_replay_create_sized(const ml_trace *trace, size_t track,
                                 const ml_replay_options *options, size_t size,
                                 ml_replay **replay) {
  ml_replay_options copy;
  ml_copy_sized(&copy, sizeof copy, options, size);
  ml_status status = ml_replay_prepare(trace, track, &copy, replay);
  if (status == ML_OK) status = ml_replay_place_older(*replay, NULL);
  if (status != ML_OK && replay) {
    ml_replay_destroy(*replay);
    *replay = NULL;
  }
  return ml_finish("replay", status);
}

void ml_replay_destroy(ml_replay *replay) {
  if (!replay) return;
  replay->device.keeps_log = false;
  replay->device.followed = NULL;
  if (replay->pool) ml_pool_destroy(replay->pool);
  ml_replay_device_destroy(&replay->device);
  for (size_t i = 0; i < replay->warnings.count; i++) free(replay->warnings.items[i]);
  free(replay->warnings.items);
  free(replay->options);
  free(replay->blocks);
  free(replay->tags);
  free(replay->foresight.all.blocks);
  free(replay->foresight.all.pools);
  free(replay->foresight.scopes.items);
  free(replay);
}

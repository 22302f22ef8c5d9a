/* The yardstick: one segment, in which each block goes where a plan made with foresight put it. */
#include <stdio.h>
#include <stdlib.h>

#include "core/options.h"
#include "memlab/device.h"
#include "memlab/units.h"
#include "pool/cache.h"
#include "pool/inflight.h"
#include "pool/policy/planned/private_pools.h"
#include "pool/policy/policy.h"

#define DEFAULT_BUDGET UINT64_C(500000000) /* A second or two. */
#define MOST_BUDGET 1e12
#define MOST_RECORDED_BUDGET (10 * DEFAULT_BUDGET)
#define MOST_ALIGNMENT ML_GIB

enum { ARENA, RECORDS_FOR_A_REQUEST = 4 }; /* A segment, two cuts and a spent record. */

typedef struct planned {
  uint64_t budget, alignment;
  ml_layout layout;
  bool has_private_pools;
  char warning[256];

  uint64_t base;      /* The segment's address, or 0 while there is none. */
  ml_fit_tree unheld; /* Its blocks that are not live, numbered by record. */
  uint64_t offset;    /* Of the request in hand. */
} planned;

/* ---- Settings, and the plan ---- */

static ml_status set_budget(void *state, char *value) {
  char *end;
  double steps = strtod(value, &end);
  if (end == value || *end || !(steps >= 0 && steps <= MOST_BUDGET))
    return ml_fail(ML_INVALID_ARGUMENT, "'%s' is not a number of steps from 0 to 1e12", value);
  ((planned *)state)->budget = (uint64_t)steps;
  return ML_OK;
}

static ml_status set_alignment(void *state, char *value) {
  uint64_t *alignment = &((planned *)state)->alignment;
  ML_TRY(ml_parse_size(value, alignment));
  if (*alignment > 0 && *alignment <= MOST_ALIGNMENT) return ML_OK;
  return ml_fail(ML_INVALID_ARGUMENT, "'%s' is not from 1 byte to 1 GiB", value);
}

static ml_status configure(void *state, const char *text) {
  static const ml_option options[] = {{"budget", set_budget}, {"alignment", set_alignment}};
  *(planned *)state = (planned){.budget = DEFAULT_BUDGET, .alignment = 1};
  return ml_parse_options(text, options, ML_COUNT_OF(options), state);
}

static ml_status vet_recorded(const void *state) {
  if (((const planned *)state)->budget <= MOST_RECORDED_BUDGET) return ML_OK;
  return ml_fail(ML_LIMIT_REACHED,
                 "a file may ask for a budget of 5e9 steps at most; for more, use --options");
}

static void describe_gap(planned *self) {
  const ml_plan *plan = &self->layout.plan;
  if (plan->height == plan->bound || plan->is_for_capacity || !self->layout.is_complete) return;
  uint64_t gap = plan->height - plan->bound;
  snprintf(self->warning, sizeof self->warning,
           "the plan ran out of its budget of %" PRIu64
           " steps, and is %s (%.2f%%) above the bound of "
           "%" PRIu64 " bytes; a larger budget:STEPS in the options may get closer",
           self->budget, ml_format_size(gap).text, 100.0 * (double)gap / (double)plan->bound,
           plan->bound);
}

static ml_status start(ml_pool *pool) {
  planned *self = pool->policy_state;
  if (!pool->foresight)
    return ml_fail(ML_NOT_SUPPORTED,
                   "the planned policy needs foresight, which only a replay has" ML_HOW_TO_REPLAY);
  const ml_foresight *foresight;
  ML_TRY(pool->foresight->foresee(pool->owner, &foresight));
  ml_plan_goal goal = {ml_min(ml_cache_headroom(pool), ML_MAX_CAPACITY), self->budget};
  self->has_private_pools = foresight->pools != NULL;
  ML_TRY(ml_lay_out_with_pools(foresight, goal, self->alignment, &self->layout));
  const ml_plan *plan = &self->layout.plan;
  pool->has_shown_headroom =
      !self->layout.is_complete || plan->is_for_capacity || plan->height > goal.capacity;
  describe_gap(self);
  return ML_OK;
}

static const char *warn(const ml_pool *pool, size_t index) {
  const planned *self = pool->policy_state;
  return index == 0 && *self->warning ? self->warning : NULL;
}

static void destroy(void *state) {
  planned *self = state;
  free(self->layout.plan.offsets);
  free(self->unheld.items);
}

/* ---- Finding blocks by address ---- */

static ml_fit entry_of(const ml_pool *pool, ml_index block) {
  return (ml_fit){.address = ml_pool_record(pool, block)->address, .number = block};
}

static void list(ml_pool *pool, ml_index block) {
  ml_fit_tree_put(&((planned *)pool->policy_state)->unheld, entry_of(pool, block));
}

static void unlist(ml_pool *pool, ml_index block) {
  ml_fit_tree_remove(&((planned *)pool->policy_state)->unheld, entry_of(pool, block));
}

static void note_free(ml_pool *pool, const ml_record *block) {
  if (block->fences) list(pool, (ml_index)(block - pool->records.items));
}

static void retire(ml_pool *pool, ml_index block) {
  const ml_record *record = ml_pool_record(pool, block);
  unlist(pool, block);
  if (ml_pool_record(pool, record->before)->state == ML_FREE) unlist(pool, record->before);
  if (ml_pool_record(pool, record->after)->state == ML_FREE) unlist(pool, record->after);
  ml_cache_put(pool, block);
  list(pool, block);
}

static void note(ml_pool *pool, ml_pool_change change, uint32_t number) {
  if (change != ML_SEGMENT_RELEASED) return;
  unlist(pool, number);
  ((planned *)pool->policy_state)->base = 0;
}

/* ---- Placing ---- */

typedef enum vacancy { TAKEN, IN_FLIGHT, VACANT } vacancy;

/* `first` is the block that has the address, if that is not live. */
static vacancy look_at(ml_pool *pool, uint64_t address, uint64_t size, uint16_t stream,
                       ml_index *first) {
  const ml_fit *found = ml_fit_tree_last_up_to(&((planned *)pool->policy_state)->unheld, address);
  vacancy result = VACANT;
  *first = found ? found->number : ML_NONE;
  for (ml_index block = *first; block; pool->step_count++) {
    const ml_record *record = ml_pool_record(pool, block);
    if (record->state == ML_LIVE) break;
    if (record->state != ML_FREE && !ml_inflight_is_ordered_on(pool, block, stream))
      result = IN_FLIGHT;
    if (record->address + record->size >= address + size) return result;
    block = record->after;
  }
  return TAKEN;
}

/* Detaches up to `size` bytes of a vacant block from the address on. */
static ml_index take_part(ml_pool *pool, ml_index block, uint64_t address, uint64_t size) {
  const ml_record *record = ml_pool_record(pool, block);
  uint64_t skipped = address - record->address;
  size = ml_min(size, record->size - skipped);
  unlist(pool, block);
  if (record->state != ML_FREE) {
    if (skipped > 0) list(pool, ml_inflight_cut_front(pool, block, skipped));
    ml_index part = ml_inflight_reclaim(pool, block, size);
    if (part != block) list(pool, block);
    return part;
  }
  ml_cache_take(pool, block);
  if (skipped > 0) retire(pool, ml_records_cut_front(&pool->records, block, skipped));
  if (record->size > size) retire(pool, ml_records_cut_back(&pool->records, block, size));
  return block;
}

static ml_index take_range(ml_pool *pool, ml_index first, uint64_t address, uint64_t size) {
  ml_index block = take_part(pool, first, address, size);
  for (const ml_record *taken = ml_pool_record(pool, block); taken->size < size;)
    ml_records_absorb(&pool->records, block,
                      take_part(pool, taken->after, address + taken->size, size - taken->size));
  return block;
}

static uint64_t size_of(const planned *self, const ml_request *request) {
  return ml_round_up_to_multiple(request->bytes, self->alignment);
}

/* A block's place is taken, or beyond the segment, only if the plan does not fit. The best fit then
 * stands in, so that the first failure is one that no free range could have met. But a private pool
 * may still need what seems free. */
static ml_status place_now(ml_pool *pool, const ml_request *request, ml_index *block) {
  const planned *self = pool->policy_state;
  uint64_t size = size_of(self, request), address = self->base + self->offset;
  ml_index first;
  vacancy found =
      self->offset == ML_UNPLANNED ? TAKEN : look_at(pool, address, size, request->stream, &first);
  if (found == TAKEN) {
    if (self->has_private_pools) return ML_OUT_OF_MEMORY;
    first = ml_cache_best_fit(pool, ARENA, size);
    address = ml_pool_record(pool, first)->address;
  }
  if (found == IN_FLIGHT || !first) return ML_OUT_OF_MEMORY;
  *block = take_range(pool, first, address, size);
  return ML_OK;
}

/* As much of the plan as there is room for. */
static ml_status provide_segment(ml_pool *pool, uint64_t needed) {
  planned *self = pool->policy_state;
  if (self->base) return ML_OK;
  uint64_t room = ml_cache_headroom(pool), size = self->layout.plan.height;
  pool->has_shown_headroom |= room < size;
  size = ml_min(size, room);
  if (size < needed) return ML_OUT_OF_MEMORY;
  ml_index segment;
  ML_TRY(ml_cache_grow(pool, ARENA, size, &segment));
  self->base = ml_pool_record(pool, segment)->address;
  retire(pool, segment);
  return ML_OK;
}

static ml_status place(ml_pool *pool, ml_request *request, ml_index *block) {
  planned *self = pool->policy_state;
  ml_request_origin origin;
  ML_TRY(pool->foresight->origin(pool->owner, &origin));
  ML_TRY(ml_records_reserve(&pool->records, RECORDS_FOR_A_REQUEST));
  ML_TRY(ml_fit_tree_provide(&self->unheld, pool->records.count));
  ML_TRY(ml_inflight_reserve_fence(pool));
  ML_TRY(provide_segment(pool, size_of(self, request)));

  self->offset = self->layout.plan.offsets[origin.block];
  ml_status status = place_now(pool, request, block);
  if (status != ML_OUT_OF_MEMORY) return status;
  ml_room needed = {.block = size_of(self, request), .growth = UINT64_MAX};
  return ml_wait_and_retry(pool, request, needed, place_now, block);
}

const ml_policy ml_planned_policy = {
    .name = "planned",
    .state_size = sizeof(planned),
    .needs_foresight = true,
    .plans_private_pools = true,
    .shares_between_streams = true,
    .retires_lazily = true,
    .configure = configure,
    .vet_recorded = vet_recorded,
    .start = start,
    .destroy = destroy,
    .place = place,
    .retire = retire,
    .note_free = note_free,
    .note = note,
    .warn = warn,
};

#include "pool/policy/planned/private_pools.h"

#include <stdlib.h>
#include <string.h>

#include "core/array.h"

enum { MOST_CUTS = 4 }; /* Each has the pools planned again. */

/* A block of a private pool. */
typedef struct member {
  uint64_t offset; /* In its part. */
  uint32_t block;
  uint32_t leader; /* The part's first block, which stands for all of it in the job's plan. */
  uint16_t pool;
  uint8_t cut; /* The number of the one that falls just before it, or 0. */
} member;

typedef struct pooled_job {
  const ml_foresight *whole;
  ml_foresight outer; /* With blocks of its own. */
  ml_plan_goal goal;
  uint64_t alignment;
  ML_ARRAY(member) members;       /* By pool, and then in order. */
  uint8_t cuts;                   /* Those with higher numbers have been taken back. */
  uint64_t highest_bound, excess; /* Of the parts' plans: how far they are above those in all. */
} pooled_job;

typedef struct peak {
  uint64_t bytes;
  uint32_t event;
} peak;

/* ---- A plan for each part ---- */

static int by_pool(const void *a, const void *b) {
  const member *one = a, *other = b;
  return one->pool != other->pool ? ml_compare(one->pool, other->pool)
                                  : ml_compare(one->block, other->block);
}

/* A request that failed in the recording is none, or its whole part might find no room. */
static ml_status list_members(pooled_job *self) {
  for (uint32_t i = 0; i < self->whole->count - self->whole->failed_count; i++) {
    const ml_foreseen_block *block = &self->whole->blocks[i];
    if (block->private_pool && !self->whole->pools[block->private_pool].lends && block->bytes > 0)
      ML_TRY(ml_array_append(&self->members, (member){.block = i, .pool = block->private_pool}));
  }
  if (self->members.count > 0)
    qsort(self->members.items, self->members.count, sizeof(member), by_pool);
  return ML_OK;
}

static void merge(pooled_job *self, member *members, uint32_t count, const ml_plan *plan) {
  ml_foreseen_block *whole = &self->outer.blocks[members->block];
  const ml_foreseen_pool *pool = &self->outer.pools[members->pool];
  for (uint32_t i = 0; i < count; i++) {
    ml_foreseen_block *block = &self->outer.blocks[members[i].block];
    members[i].offset = plan->offsets[i];
    members[i].leader = members->block;
    block->bytes = 0;
  }
  whole->bytes = plan->height;
  whole->freed = pool->freed;
  whole->ordered = whole->finished = pool->finished;
  self->highest_bound = ml_max(self->highest_bound, plan->bound);
  self->excess = ml_min(self->excess + plan->height - plan->bound, ML_HIGHEST_PLAN);
}

static ml_status plan_part(pooled_job *self, member *members, uint32_t count) {
  ml_foresight inner = {
      .blocks = calloc(count, sizeof *inner.blocks), .count = count, .plans = self->outer.plans};
  if (!inner.blocks) return ml_fail_no_host_memory();
  for (uint32_t i = 0; i < count; i++) inner.blocks[i] = self->outer.blocks[members[i].block];
  ml_plan_goal goal = {ML_NO_CAPACITY, self->goal.budget / self->outer.count * count};
  ml_layout layout;
  ml_status status = ml_lay_out(&inner, goal, self->alignment, &layout);
  if (status == ML_OK) merge(self, members, count, &layout.plan);
  free(layout.plan.offsets);
  free(inner.blocks);
  return status;
}

static bool continues_part(const pooled_job *self, const member *each) {
  return each->pool == each[-1].pool && (each->cut == 0 || each->cut > self->cuts);
}

static ml_status plan_parts(pooled_job *self) {
  memcpy(self->outer.blocks, self->whole->blocks, self->outer.count * sizeof *self->outer.blocks);
  self->highest_bound = self->excess = 0;
  member *members = self->members.items;
  uint32_t count = (uint32_t)self->members.count;
  for (uint32_t first = 0, end = 0; first < count; first = end) {
    for (end++; end < count && continues_part(self, &members[end]);) end++;
    ML_TRY(plan_part(self, members + first, end - first));
  }
  return ML_OK;
}

/* ---- Where to cut the pools ---- */

/* The last, so that a cut there helps at any that are as high. */
static ml_status find_peak(const ml_foresight *job, peak *found) {
  uint64_t *changes = calloc((size_t)job->last_event + 2, sizeof *changes), live = 0;
  if (!changes) return ml_fail_no_host_memory();
  for (const ml_foreseen_block *block = job->blocks; block < job->blocks + job->count; block++) {
    if (block->is_mapping) continue;
    changes[block->requested] += block->bytes;
    if (block->freed != ML_NEVER) changes[block->freed] -= block->bytes;
  }
  *found = (peak){0};
  for (uint32_t event = 0; event <= job->last_event; event++) {
    live += changes[event];
    if (changes[event] && live >= found->bytes) *found = (peak){live, event};
  }
  free(changes);
  return ML_OK;
}

/* False if no part has requests on both sides of the event. */
static bool cut_after(pooled_job *self, uint32_t event) {
  const ml_foreseen_block *blocks = self->whole->blocks;
  bool has_cut = false;
  for (size_t i = 1; i < self->members.count; i++) {
    member *each = &self->members.items[i];
    if (continues_part(self, each) && blocks[each[-1].block].requested <= event &&
        blocks[each->block].requested > event) {
      each->cut = (uint8_t)(self->cuts + 1);
      has_cut = true;
    }
  }
  return has_cut;
}

static ml_status cut_while_it_helps(pooled_job *self) {
  peak before, after;
  ML_TRY(find_peak(&self->outer, &before));
  for (; self->cuts < MOST_CUTS && cut_after(self, before.event); before = after) {
    self->cuts++;
    ML_TRY(plan_parts(self));
    ML_TRY(find_peak(&self->outer, &after));
    if (after.bytes < before.bytes) continue;
    self->cuts--;
    return plan_parts(self);
  }
  return ML_OK;
}

/* ---- The job's plan ---- */

static ml_status lay_out(pooled_job *self, ml_layout *layout) {
  ML_TRY(list_members(self));
  ML_TRY(plan_parts(self));
  ML_TRY(cut_while_it_helps(self));
  ML_TRY(ml_lay_out(&self->outer, self->goal, self->alignment, layout));

  const member *members = self->members.items;
  uint64_t *offsets = layout->plan.offsets;
  for (size_t i = self->members.count; i-- > 0;) /* So that each leader goes last. */
    if (offsets[members[i].leader] != ML_UNPLANNED)
      offsets[members[i].block] = offsets[members[i].leader] + members[i].offset;
  /* Lower parts could lower the job's plan by as much, and no more. */
  layout->plan.bound =
      ml_max(layout->plan.bound - ml_min(self->excess, layout->plan.bound), self->highest_bound);
  return ML_OK;
}

ml_status ml_lay_out_with_pools(const ml_foresight *foresight, ml_plan_goal goal,
                                uint64_t alignment, ml_layout *layout) {
  if (!foresight->pools) return ml_lay_out(foresight, goal, alignment, layout);
  *layout = (ml_layout){0};
  pooled_job self = {.whole = foresight, .outer = *foresight, .goal = goal, .alignment = alignment};
  self.outer.blocks = calloc((size_t)foresight->count + 1, sizeof *foresight->blocks);
  if (!self.outer.blocks) return ml_fail_no_host_memory();
  ml_status status = lay_out(&self, layout);
  free(self.outer.blocks);
  free(self.members.items);
  return status;
}

#include "pool/policy/planned/private_pools.h"

#include <stdlib.h>
#include <string.h>

#include "core/array.h"

/* A block of a private pool. */
typedef struct member {
  uint64_t offset; /* In that pool. */
  uint32_t block;
  uint32_t leader; /* The pool's first block, which stands for all of it in the job's plan. */
  uint16_t pool;
} member;

typedef struct pooled_job {
  ml_foresight outer; /* With blocks of its own. */
  ml_plan_goal goal;
  uint64_t alignment;
  ML_ARRAY(member) members;       /* By pool, and then in order. */
  uint64_t highest_bound, excess; /* Of the pools' plans: how far they are above those in all. */
} pooled_job;

static int by_pool(const void *a, const void *b) {
  const member *one = a, *other = b;
  return one->pool != other->pool ? ml_compare(one->pool, other->pool)
                                  : ml_compare(one->block, other->block);
}

static ml_status list_members(pooled_job *self) {
  for (uint32_t i = 0; i < self->outer.count - self->outer.failed_count; i++) {
    const ml_foreseen_block *block = &self->outer.blocks[i];
    if (block->private_pool && !self->outer.pools[block->private_pool].lends && block->bytes > 0)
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

static ml_status plan_pool(pooled_job *self, member *members, uint32_t count) {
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

static ml_status lay_out(pooled_job *self, ml_layout *layout) {
  ML_TRY(list_members(self));
  member *members = self->members.items;
  uint32_t count = (uint32_t)self->members.count;
  for (uint32_t first = 0, end = 0; first < count; first = end) {
    while (end < count && members[end].pool == members[first].pool) end++;
    ML_TRY(plan_pool(self, members + first, end - first));
  }
  ML_TRY(ml_lay_out(&self->outer, self->goal, self->alignment, layout));

  uint64_t *offsets = layout->plan.offsets;
  for (uint32_t i = count; i-- > 0;) /* So that each leader goes last. */
    if (offsets[members[i].leader] != ML_UNPLANNED)
      offsets[members[i].block] = offsets[members[i].leader] + members[i].offset;
  /* Lower pools could lower the job's plan by as much, and no more. */
  layout->plan.bound =
      ml_max(layout->plan.bound - ml_min(self->excess, layout->plan.bound), self->highest_bound);
  return ML_OK;
}

ml_status ml_lay_out_with_pools(const ml_foresight *foresight, ml_plan_goal goal,
                                uint64_t alignment, ml_layout *layout) {
  if (!foresight->pools) return ml_lay_out(foresight, goal, alignment, layout);
  *layout = (ml_layout){0};
  pooled_job self = {.outer = *foresight, .goal = goal, .alignment = alignment};
  size_t size = foresight->count * sizeof *foresight->blocks;
  self.outer.blocks = malloc(size);
  if (!self.outer.blocks) return ml_fail_no_host_memory();
  memcpy(self.outer.blocks, foresight->blocks, size);
  ml_status status = lay_out(&self, layout);
  free(self.outer.blocks);
  free(self.members.items);
  return status;
}

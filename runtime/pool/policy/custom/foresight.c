/* What a policy may learn of a request beyond its size, and in a replay of those to come. */
#include <string.h>

#include "core/sized.h"
#include "pool/policy/custom/placer.h"

static ml_status append_text(ml_placer *self, const char *text) {
  size_t length = strlen(text);
  ML_TRY(ml_array_reserve(&self->scope, length + 1));
  memcpy(self->scope.items + self->scope.count, text, length + 1);
  self->scope.count += length;
  return ML_OK;
}

/* As the error context has them when a program runs. */
static ml_status join_scopes(ml_placer *self, const ml_request_origin *origin) {
  self->scope.count = 0;
  ML_TRY(append_text(self, ""));
  for (size_t i = 0; i < origin->scope_count; i++) {
    if (i > 0) ML_TRY(append_text(self, " > "));
    ML_TRY(append_text(self, origin->scopes[i]));
  }
  return ML_OK;
}

static ml_status find_origin(ml_placer *self, ml_policy_origin *result, size_t size) {
  ML_TRY(ml_placer_require_request(self));
  const ml_pool *pool = self->pool;
  ml_policy_origin found = {
      .block = pool->num_allocs, .event = pool->history.event, .scope = ml_error_context_trace()};
  if (pool->foresight) {
    ml_request_origin origin;
    ML_TRY(pool->foresight->origin(pool->owner, &origin));
    ML_TRY(join_scopes(self, &origin));
    found = (ml_policy_origin){origin.block, origin.event, origin.stack, self->scope.items};
    self->highest_stack = (uint32_t)ml_max(self->highest_stack, origin.stack);
  }
  return ml_give_sized(result, size, &found, sizeof found);
}

ml_status ml_placer_origin_sized(ml_placer *pool, ml_policy_origin *origin, size_t size) {
  return ml_finish("request", find_origin(pool, origin, size));
}

bool ml_placer_frame(const ml_placer *pool, uint64_t stack, size_t level, ml_policy_frame *frame) {
  if (!pool || !frame || stack == 0 || stack > pool->highest_stack) return false;
  ml_origin_frame found;
  if (!pool->pool->foresight->frame(pool->pool->owner, (uint32_t)stack, level, &found))
    return false;
  *frame = (ml_policy_frame){found.file, found.name, found.line};
  return true;
}

static ml_status foresee(const ml_placer *self, const ml_foresight **foresight) {
  ML_TRY(ml_require(self));
  const ml_pool *pool = self->pool;
  if (pool->foresight) return pool->foresight->foresee(pool->owner, foresight);
  return ml_fail(ML_NOT_SUPPORTED, "only a replay knows what is to come" ML_HOW_TO_REPLAY);
}

static ml_status count_blocks(const ml_placer *self, uint64_t *count) {
  const ml_foresight *foresight;
  ML_TRY(ml_require(count));
  ML_TRY(foresee(self, &foresight));
  *count = foresight->count;
  return ML_OK;
}

ml_status ml_placer_foresee(ml_placer *pool, uint64_t *block_count) {
  return ml_finish("foresight", count_blocks(pool, block_count));
}

static uint64_t public_event(uint32_t event) { return event == ML_NEVER ? ML_NO_EVENT : event; }

static ml_status find_lifetime(const ml_placer *self, uint64_t number, ml_lifetime *result,
                               size_t size) {
  const ml_foresight *foresight;
  ML_TRY(foresee(self, &foresight));
  if (number >= foresight->count)
    return ml_fail(ML_INVALID_ARGUMENT, "the replay has only %" PRIu32 " blocks", foresight->count);
  const ml_foreseen_block *block = &foresight->blocks[number];
  ml_lifetime found = {.bytes = block->bytes,
                       .allocated = block->requested,
                       .freed = public_event(block->freed),
                       .reusable =
                           public_event(self->hooks->per_stream ? block->ordered : block->finished),
                       .stream = block->stream,
                       .is_adopted = block->is_mapping};
  if (block->private_pool) { /* The policy gets it back only from that pool. */
    found.freed = public_event(foresight->pools[block->private_pool].freed);
    found.reusable = public_event(foresight->pools[block->private_pool].finished);
  }
  return ml_give_sized(result, size, &found, sizeof found);
}

ml_status ml_placer_lifetime_sized(ml_placer *pool, uint64_t block, ml_lifetime *lifetime,
                                   size_t size) {
  return ml_finish("foresight", find_lifetime(pool, block, lifetime, size));
}

/* Copies of a device's blocks and tags, for visitors. */
#include <stdlib.h>

#include "core/sized.h"
#include "core/unwinding.h"
#include "device/state.h"
#include "memlab/stream.h"
#include "pool/describe.h"
#include "pool/policy/policy.h"

static ml_block handle_of(const void *state, ml_index index) { return ml_handle_of(state, index); }

static ml_naming naming_of(const ml_device_state *state) {
  return (ml_naming){handle_of, state, ml_default_stream(state->device)};
}

static ml_status get_block(const ml_device_state *state, ml_block block, ml_block_info *result,
                           size_t size) {
  ml_index index;
  ML_TRY(ml_resolve_held(state, block, &index));
  ml_naming naming = naming_of(state);
  ml_block_info info = ml_describe_held(state->pool, &naming, index);
  return ml_give_sized(result, size, &info, sizeof info);
}

ml_status ml_get_block_sized(ml_device device, ml_block block, ml_block_info *info, size_t size) {
  ML_RETURN_LOCKED("block", device, state, get_block(state, block, info, size));
}

/* A visit has the device pinned, and not locked. Only a visitor that unwinds leaves it so. */
static void unpin_if_left(ml_device_state **visited) {
  if (!*visited) return;
  ml_device_state_lock_and_unpin(*visited);
  ml_device_state_unlock(*visited);
}

static ml_device_state *begin_visit(ml_device_state *state) {
  ml_device_state_pin_and_unlock(state);
  return state;
}

static ml_status end_visit(ml_device_state **visited) {
  ml_device_state_lock_and_unpin(*visited);
  *visited = NULL;
  return ML_OK;
}

static ml_status visit_blocks(ml_device_state *state, ml_block_visitor *visit, void *context) {
  ML_TRY(ml_require(visit));
  ml_naming naming = naming_of(state);
  ML_RELEASED_BY(ml_block_infos_destroy) ml_block_infos blocks = {0};
  ML_TRY(ml_describe_blocks(state->pool, &naming, &blocks));
  ML_RELEASED_BY(unpin_if_left) ml_device_state *visited = begin_visit(state);
  for (size_t i = 0; i < blocks.count; i++) visit(&blocks.items[i], context);
  return end_visit(&visited);
}

ml_status ml_visit_blocks(ml_device device, ml_block_visitor *visit, void *context) {
  ML_RETURN_LOCKED("blocks", device, state, visit_blocks(state, visit, context));
}

static ml_status visit_tags(ml_device_state *state, ml_tag_visitor *visit, void *context) {
  ML_TRY(ml_require(visit));
  const ml_tags *tags = &state->pool->tags;
  ML_FREED ml_tag_info *copies = calloc(tags->count, sizeof *copies);
  if (!copies) return ml_fail_no_host_memory();
  size_t count = 0;
  for (uint32_t number = 0; number < tags->count; number++)
    if (tags->items[number].was_used) copies[count++] = ml_tags_describe(state->pool, number);

  ML_RELEASED_BY(unpin_if_left) ml_device_state *visited = begin_visit(state);
  for (size_t i = 0; i < count; i++) visit(&copies[i], context);
  /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not follow cleanups */
  return end_visit(&visited);
}

ml_status ml_visit_tags(ml_device device, ml_tag_visitor *visit, void *context) {
  ML_RETURN_LOCKED("tags", device, state, visit_tags(state, visit, context));
}

static ml_status check(const ml_device_state *state) {
  ML_INVARIANT(ml_bank_total(state->bank) >= state->pool->requested_bytes);
  return ml_pool_check(state->pool);
}

ml_status ml_device_check(ml_device device) {
  ML_RETURN_LOCKED("check", device, state, check(state));
}

const char *ml_device_warning(ml_device device, size_t index) {
  ml_device_state *state;
  if (ml_device_state_lock(device, &state) != ML_OK) return NULL;
  const ml_policy *policy = state->pool->policy;
  const char *warning = policy->warn ? policy->warn(state->pool, index) : NULL;
  ml_device_state_unlock(state);
  return warning;
}

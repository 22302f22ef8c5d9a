#include "analysis/shrink/scene.h"

#include "pool/policy/policy.h"
#include "pool/policy/pytorch/allocator.h"

const ml_torch_settings *ml_torch_settings_of(const ml_pool *pool) {
  return pool->policy == &ml_pytorch_policy ? &ml_torch_of(pool)->settings : NULL;
}

ml_home ml_home_of(const ml_pool *pool, const ml_record *block, const ml_action *request) {
  ml_arena_label label = {0};
  if (pool->policy->label) label = pool->policy->label(pool, block->arena);
  return (ml_home){.stream = label.has_stream ? label.stream : request->stream,
                   .pool = label.private_pool,
                   .is_small = ml_torch_settings_of(pool) && !ml_torch_is_large(block->arena)};
}

/* PyTorch waits for blocks in flight, but does not look at them again. */
static bool came_too_late(const ml_pool *pool, const ml_record *block, const ml_scene *scene) {
  const ml_action *request = &scene->request;
  return scene->had_blocks_in_flight && ml_torch_settings_of(pool) &&
         block->size >= request->size &&
         ml_home_of(pool, block, request).is_small == (request->size <= ML_TORCH_LARGEST_SMALL);
}

ml_cause ml_cause_of(const ml_pool *pool, const ml_record *block, const ml_scene *scene) {
  if (block->state == ML_LIVE) return ML_CAUSE_ROUNDING;
  if (block->state != ML_FREE) return ML_CAUSE_IN_FLIGHT;
  ml_home home = ml_home_of(pool, block, &scene->request);
  if (home.pool != scene->request.pool) return ML_CAUSE_OTHER_POOL;
  if (home.stream != scene->request.stream) return ML_CAUSE_OTHER_STREAM;
  if (ml_is_whole_segment(block)) return ML_CAUSE_IDLE;
  return came_too_late(pool, block, scene) ? ML_CAUSE_IN_FLIGHT : ML_CAUSE_PINNED;
}

ml_scene ml_scene_of(const ml_replay *replay, ml_action request, bool had_blocks_in_flight) {
  const ml_pool *pool = replay->pool;
  uint64_t usable = ml_replay_summary_of(replay).usable_bytes;
  ml_scene scene = {.request = request,
                    /* A device has a capacity even where a replay has none. */
                    .usable = ml_min(usable, pool->device_bytes + pool->wrapped_bytes),
                    .live = pool->requested_bytes,
                    .mapped = pool->wrapped_bytes,
                    .reserved = pool->reserved_bytes,
                    .had_blocks_in_flight = had_blocks_in_flight};
  for (ml_index index = 1; index < pool->records.count; index++) {
    const ml_record *block = ml_pool_record(pool, index);
    if (!ml_is_in_segment(block)) continue;
    scene.waste[ml_cause_of(pool, block, &scene)] += ml_waste_of(block);
    if (block->state == ML_FREE) scene.largest_free = ml_max(scene.largest_free, block->size);
  }
  for (ml_cause cause = 0; cause < ML_CAUSE_COUNT; cause++)
    if (scene.waste[cause] > scene.waste[scene.cause]) scene.cause = cause;
  return scene;
}

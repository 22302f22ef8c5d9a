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

/* A mapping counts against the pool's limit, but against the device only if that is unified, and
 * never against PyTorch's fraction. */
static void find_bound(const ml_replay *replay, ml_scene *scene) {
  const ml_pool *pool = replay->pool;
  bool is_unified = replay->device.is_unified, is_mapping = scene->request.kind == ML_OP_ADOPT;
  uint64_t segments = pool->reserved_bytes - pool->wrapped_bytes;
  scene->mapped = is_unified || is_mapping || pool->limit != UINT64_MAX ? pool->wrapped_bytes : 0;
  scene->reserved = segments + scene->mapped;
  scene->live = pool->requested_bytes - pool->wrapped_bytes + scene->mapped;
  scene->usable = ml_min(pool->limit, ML_MAX_CAPACITY);
  if (is_unified || !is_mapping)
    scene->usable = ml_min(scene->usable, scene->reserved + replay->device.free);
  if (ml_torch_settings_of(pool) && !is_mapping) {
    uint64_t share = ml_min(ml_torch_of(pool)->limit, ml_torch_of(pool)->rejection_limit);
    scene->usable = ml_min(scene->usable, ml_min(share, ML_MAX_CAPACITY) + scene->mapped);
  }
}

ml_scene ml_scene_of(const ml_replay *replay, ml_action request, bool had_blocks_in_flight) {
  const ml_pool *pool = replay->pool;
  ml_scene scene = {.request = request, .had_blocks_in_flight = had_blocks_in_flight};
  find_bound(replay, &scene);
  for (ml_index index = 1; index < pool->records.count; index++) {
    const ml_record *block = ml_pool_record(pool, index);
    if (block->state == ML_SPARE || block->state == ML_HOLE || block->state == ML_ADOPTED) continue;
    uint64_t requested = block->state == ML_LIVE ? block->held.requested : 0;
    scene.waste[ml_cause_of(pool, block, &scene)] += block->size - requested;
    if (block->state == ML_FREE) scene.largest_free = ml_max(scene.largest_free, block->size);
  }
  for (ml_cause cause = 0; cause < ML_CAUSE_COUNT; cause++)
    if (scene.waste[cause] > scene.waste[scene.cause]) scene.cause = cause;
  return scene;
}

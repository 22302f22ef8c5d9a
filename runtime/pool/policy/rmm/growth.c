#include "pool/policy/rmm/growth.h"

#include "pool/cache.h"

static uint64_t pool_size(const ml_pool *pool) {
  return pool->reserved_bytes - pool->wrapped_bytes;
}

/* Halving makes segments of any size. RMM rounds the room up, so the pool can pass its maximum by
 * less than the alignment. */
static uint64_t room_to_grow(const ml_pool *pool, uint64_t maximum) {
  return ml_round_up(maximum - ml_min(maximum, pool_size(pool)), ML_RMM_ALIGNMENT);
}

static ml_index lowest_idle_segment(const ml_pool *pool) {
  const ml_record *records = pool->records.items;
  ml_index lowest = pool->idle.first;
  for (ml_index index = lowest; index; index = records[index].next)
    if (records[index].address < records[lowest].address) lowest = index;
  return lowest;
}

/* RMM does not ask first whether the idle segments would be enough. It gives up none once the pool
 * has passed its maximum, since its count of the room wraps around. */
static void reclaim(ml_pool *pool, uint64_t maximum, uint64_t size) {
  if (size > maximum || pool_size(pool) > maximum) return;
  while (pool->idle.first && maximum - pool_size(pool) < size) {
    ml_index segment = lowest_idle_segment(pool);
    ml_cache_take(pool, segment);
    ml_cache_release(pool, segment);
  }
}

static ml_status grow_between(ml_pool *pool, uint32_t arena, uint64_t least, uint64_t preferred,
                              ml_index *block) {
  for (uint64_t bytes = preferred; bytes > least; bytes /= 2) {
    ml_status status = ml_cache_grow(pool, arena, bytes, block);
    if (status != ML_OUT_OF_MEMORY) return status;
  }
  return ml_cache_grow(pool, arena, least, block);
}

ml_status ml_rmm_grow(ml_pool *pool, const ml_rmm_settings *settings, uint32_t arena, uint64_t size,
                      ml_index *block) {
  uint64_t maximum = settings->maximum_size;
  if (maximum == ML_RMM_NO_MAXIMUM) return grow_between(pool, arena, size, pool_size(pool), block);

  if (settings->reclaims && room_to_grow(pool, maximum) < size) reclaim(pool, maximum, size);
  uint64_t room = room_to_grow(pool, maximum);
  return room < size ? ML_OUT_OF_MEMORY : grow_between(pool, arena, size, room / 2, block);
}

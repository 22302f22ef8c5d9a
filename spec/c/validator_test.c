/* The validator that other tests rely on must itself be able to fail. */
#include "device/state.h"
#include "pool/policy/pytorch/allocator.h"
#include "support.h"

/* One pool with a block in each state. */
typedef struct specimen {
  ml_device device;
  ml_pool *pool;
  ml_bank *bank;
  ml_record *live, *free, *in_flight, *mapping;
} specimen;

#define assert_noticed(healthy, field, wrong_value)                                                \
  do {                                                                                             \
    __typeof__(field) right_value = (field);                                                       \
    (field) = (wrong_value);                                                                       \
    ml_status verdict = ml_device_check((healthy).device);                                         \
    (field) = right_value;                                                                         \
    assert_status(verdict, ML_CORRUPT);                                                            \
    assert_ok(ml_device_check((healthy).device));                                                  \
  } while (0)

static specimen prepare(const char *policy) {
  ml_device device = open_device((ml_device_config){.policy = policy});
  ml_block blocks[4];
  for (size_t i = 0; i < 3; i++)
    assert_ok(ml_alloc(device, 1000, &(ml_alloc_options){.tag = "weights"}, &blocks[i]));
  assert_ok(ml_adopt(device, 5000, NULL, &blocks[3]));
  ml_stream user = new_stream(device);
  assert_ok(ml_stream_launch(user, SECOND));
  assert_ok(ml_record_stream(device, blocks[2], user));

  ml_device_state *slot;
  ml_record *records[4];
  assert_ok(ml_device_state_lock(device, &slot));
  for (size_t i = 0; i < 4; i++) {
    ml_index index;
    assert_ok(ml_resolve_held(slot, blocks[i], &index));
    records[i] = ml_pool_record(slot->pool, index);
  }
  ml_device_state_unlock(slot);
  assert_ok(ml_free(device, blocks[1]));
  assert_ok(ml_free(device, blocks[2]));
  assert_ok(ml_device_check(device));
  return (specimen){device, slot->pool, slot->bank, records[0], records[1], records[2], records[3]};
}

TEST(a_wrong_total_is_noticed_and_named) {
  specimen healthy = prepare("caching");
  ml_pool *pool = healthy.pool;
  assert_noticed(healthy, pool->active_bytes, pool->active_bytes - 1);
  assert_error_mentions("active_bytes");
  assert_noticed(healthy, pool->reserved_bytes, pool->reserved_bytes - 1);
  assert_noticed(healthy, pool->requested_bytes, pool->requested_bytes - 1);
  assert_noticed(healthy, pool->wrapped_bytes, 0);
  assert_noticed(healthy, pool->wrapped_allocs, 0);
  assert_noticed(healthy, pool->inflight.bytes, 0);
  assert_noticed(healthy, pool->num_frees, 0);
  assert_noticed(healthy, pool->limit, 1);
  assert_noticed(healthy, pool->peaks.recent.peak_active_bytes, 0);
  assert_noticed(healthy, healthy.bank->current_bytes, 0);
}

TEST(a_damaged_block_is_noticed) {
  specimen healthy = prepare("caching");
  assert_noticed(healthy, healthy.live->size, healthy.live->size + 256);
  assert_noticed(healthy, healthy.live->held.requested, 999);
  assert_noticed(healthy, healthy.live->after, ML_NONE);
  assert_noticed(healthy, healthy.live->state, ML_DETACHED);
  assert_noticed(healthy, healthy.free->state, ML_FINISHED);
  assert_noticed(healthy, healthy.free->arena, 1);
  assert_noticed(healthy, healthy.in_flight->fences, 0);
}

TEST(blocks_that_overlap_are_noticed) {
  specimen healthy = prepare("caching");
  assert_noticed(healthy, healthy.mapping->address, healthy.live->address + 1);
  assert_error_mentions("overlap");
}

TEST(a_damaged_index_or_list_is_noticed) {
  specimen healthy = prepare("caching");
  ml_pool *pool = healthy.pool;
  assert_noticed(healthy, healthy.free->tree.parent, 1);
  assert_noticed(healthy, pool->arenas.items[0]->words_in_use, 0);
  assert_noticed(healthy, pool->inflight.blocks.first, ML_NONE);
  assert_noticed(healthy, pool->streams.items[1].first_fence, 0);
  assert_noticed(healthy, pool->streams.items[1].is_polled, false);
}

TEST(a_wrong_figure_for_a_tag_is_noticed) {
  specimen healthy = prepare("caching");
  ml_tag *tag = &healthy.pool->tags.items[healthy.live->held.tag];
  assert_noticed(healthy, tag->bytes, 1);
  assert_noticed(healthy, tag->count, 0);
  assert_noticed(healthy, tag->notes[ML_LIFETIME].bytes, 1);
  assert_noticed(healthy, tag->live.first, ML_NONE);
}

TEST(a_wrong_statistic_of_the_policys_own_is_noticed) {
  specimen healthy = prepare("pytorch");
  ml_torch_counters *stats = &ml_torch_of(healthy.pool)->stats;
  assert_noticed(healthy, stats->sides[0].levels.inactive_split_bytes.peak, 1);
}

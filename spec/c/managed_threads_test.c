/* Managed regions used from several threads, while devices come and go. */
#include <sched.h>
#include <string.h>

#include "support.h"

enum { THREADS = 4 };

#define BYTES (256 * KIB)

typedef struct shared {
  ml_device owner, peer;
  ml_region region;
  atomic_size_t count;
} shared;

static shared open_pair(ml_device_config config) {
  ml_device owner = open_device(config);
  config.index = strcmp(config.backend, "cuda") == 0;
  return (shared){owner, open_device(config), new_region(owner, BYTES), 0};
}

static ml_status use_pool(ml_device device) {
  ml_block block;
  ml_status status = ml_alloc(device, 3 * MIB, NULL, &block);
  if (status == ML_OK) status = ml_free(device, block);
  if (status == ML_OK) status = ml_release_cached_memory(device, NULL);
  return status == ML_OUT_OF_MEMORY ? ML_OK : status;
}

static ml_status use_own_region(ml_device device, ml_device user) {
  ML_UNIQUE_REGION owner = {0};
  ml_status status = ml_make_unique_region(device, BYTES, ML_TO_ALL_DEVICES, &owner);
  return status == ML_OK ? ml_region_prefetch(owner.held, user, 0) : status;
}

/* Each thread keeps to its own quarter of the region. */
static ml_status take_step(const shared *with, size_t thread, uint64_t *seed) {
  ml_region part = with->region;
  part.size /= THREADS;
  part.start += thread * part.size;
  ml_device device = random_below(seed, 2) ? with->owner : with->peer, place;
  ml_managed_stats stats;
  uint64_t number;
  size_t count;
  switch (random_below(seed, 12)) {
  case 0: return ml_region_touch(part, device, NULL);
  case 1: return ml_region_touch(part, ML_HOST, NULL);
  case 2:
    return ml_region_touch(part, device, &(ml_touch_options){.stream = ml_default_stream(device)});
  case 3: return ml_region_prefetch(part, device, 0);
  case 4: return ml_region_set_preferred_location(part, device);
  case 5: return ml_region_advise_expected_access_by(part, device);
  case 6: return ml_region_expected_accessors(part, &place, 1, &count);
  case 7: return ml_region_resident_bytes(part, device, &number);
  case 8: return ml_get_managed_stats(device, &stats);
  case 9: return ml_region_attach(with->region, ml_default_stream(device), ML_ATTACH_GLOBAL);
  case 10: return use_pool(device);
  default: return use_own_region(with->owner, device);
  }
}

static void use_until_closed(void *context, size_t thread) {
  shared *with = context;
  uint64_t seed = thread + with->owner;
  ml_status status;
  while ((status = take_step(with, thread, &seed)) == ML_OK) with->count++;
  if (status != ML_INVALID_BLOCK) assert_status(status, ML_INVALID_DEVICE);
}

static void close_in_use(shared *with, ml_device closed) {
  team users;
  start_threads(&users, THREADS, use_until_closed, with);
  while (with->count < 100) sched_yield();
  assert_ok(ml_device_close(closed));
  join_threads(&users);
}

TEST_ON(MANAGED_MEMORY, closing_a_device_takes_its_regions_from_under_their_users) {
  config.capacity = 8 * MIB;
  for (int round = 0; round < 15; round++) {
    shared with = open_pair(config);
    close_in_use(&with, with.owner);
    assert_int_equal(ml_region_device(with.region), ML_NO_DEVICE);
    assert_int_equal(stats_of(with.peer).device_free_bytes,
                     config.capacity - stats_of(with.peer).reserved_bytes);
    assert_ok(ml_device_close(with.peer));
  }
}

TEST_ON(MANAGED_MEMORY, closing_a_peer_in_use_leaves_the_region_whole) {
  static uint8_t written[BYTES], read_back[BYTES];
  memset(written, 0x5a, BYTES);
  config.capacity = 8 * MIB;
  for (int round = 0; round < 15; round++) {
    shared with = open_pair(config);
    assert_ok(ml_region_write(with.region, ML_HOST, written));
    close_in_use(&with, with.peer);
    assert_ok(ml_device_synchronize(with.owner));
    assert_ok(ml_region_read(with.region, ML_HOST, read_back));
    assert_int_equal(memcmp(read_back, written, BYTES), 0);
    assert_int_equal(counters_of(with.owner).current_bytes,
                     BYTES + stats_of(with.owner).requested_bytes);
    assert_ok(ml_device_close(with.owner));
  }
}

static void exchange_values(void *context, size_t thread) {
  const shared *with = context;
  ml_region slot;
  assert_ok(ml_region_sub(with->region, thread * sizeof(uint64_t), sizeof(uint64_t), &slot));
  const ml_device places[] = {ML_HOST, with->owner, with->peer};
  for (uint64_t round = 0; round < 100; round++) {
    uint64_t written = round << 8 | thread, read_back;
    assert_ok(ml_region_write(slot, places[round % 3], &written));
    assert_ok(ml_region_read(slot, places[round / 3 % 3], &read_back));
    assert_int_equal(read_back, written);
  }
}

TEST_ON(MANAGED_MEMORY, threads_that_share_a_page_each_read_what_they_wrote) {
  shared with = open_pair(config);
  run_threads(THREADS, exchange_values, &with);
}

static void free_the_region(void *context, size_t thread) {
  shared *with = context;
  ml_status status =
      thread % 2 ? ml_region_touch(with->region, with->peer, NULL) : ml_region_free(with->region);
  if (status != ML_OK)
    assert_status(status, ML_INVALID_BLOCK);
  else if (thread % 2 == 0)
    with->count++;
}

TEST_ON(MANAGED_MEMORY, of_several_threads_that_free_a_region_in_use_exactly_one_succeeds) {
  shared with = open_pair(config);
  for (size_t round = 1; round <= 40; round++) {
    run_threads(THREADS, free_the_region, &with);
    assert_int_equal(with.count, round);
    with.region = new_region(with.owner, BYTES);
  }
  assert_counters(with.owner, BYTES, BYTES, 41, 40);
}

static void read_figures_behind_endless_work(void *context, size_t thread) {
  (void)thread;
  shared *with = context;
  ml_managed_stats stats;
  with->count++;
  ml_status status = ml_get_managed_stats(with->owner, &stats);
  assert_status(status, ML_INVALID_DEVICE);
}

TEST_ON("cuda", a_call_that_waits_for_a_device_holds_up_neither_other_regions_nor_its_closing) {
  shared with = open_pair(config);
  assert_ok(ml_stream_launch(ml_default_stream(with.owner), HOUR));
  team waiter;
  start_threads(&waiter, 1, read_figures_behind_endless_work, &with);
  while (with.count == 0) sched_yield();
  assert_ok(ml_real_sleep(20 * MILLISECOND));
  assert_ok(ml_region_touch(new_region(with.peer, 1), with.peer, NULL));
  assert_ok(ml_device_close(with.owner));
  join_threads(&waiter);
}

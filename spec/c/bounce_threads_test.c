/* Bounce pools, and the caches above them, used from several threads. */
#include <sched.h>
#include <string.h>

#include "support.h"

#define PINNED ML_BOUNCE_PINNED

typedef struct shared {
  ml_device device;
  ml_stream stream;
  ml_buffer buffer;
  atomic_size_t count;
} shared;

static void take_from_cache(void *context, size_t thread) {
  (void)thread;
  shared *with = context;
  with->buffer = try_get_buffer(PINNED, with->device);
}

static void release_it(void *context, size_t thread) {
  (void)thread;
  shared *with = context;
  ml_buffer copy = with->buffer;
  ml_status status = ml_buffer_release(&copy);
  if (status == ML_OK)
    with->count++;
  else
    assert_status(status, ML_INVALID_BLOCK);
}

TEST_ON(EVERY_BACKEND, at_its_cap_a_cache_is_empty_while_other_threads_and_devices_are_served) {
  shared with = {.device = open_device(config)};
  assert_ok(ml_bounce_cache_set_cap(PINNED, 2));
  ml_buffer held[4] = {try_get_buffer(PINNED, with.device), try_get_buffer(PINNED, with.device)};
  assert_null(try_get_buffer(PINNED, with.device).data);
  run_threads(1, take_from_cache, &with);
  held[2] = with.buffer;
  held[3] = try_get_buffer(PINNED, open_device(config));
  assert_null(try_get_buffer(PINNED, with.device).data);
  for (size_t i = 0; i < COUNT_OF(held); i++) {
    assert_non_null(held[i].data);
    assert_ok(ml_bounce_cache_recycle_now(&held[i]));
  }
}

TEST_ON(EVERY_BACKEND, a_buffer_that_another_thread_releases_returns_to_its_own_cache) {
  shared with = {.device = open_device(config)};
  with.buffer = try_get_buffer(PINNED, with.device);
  run_threads(1, release_it, &with);
  assert_buffers(cache_stats_of(PINNED, with.device), 1, 0, 0);
  ml_buffer again = try_get_buffer(PINNED, with.device);
  assert_ptr_equal(again.data, with.buffer.data);
  assert_ok(ml_buffer_release(&again));
}

TEST(of_several_threads_that_release_one_buffer_exactly_one_succeeds) {
  shared with = {.device = open_sim()};
  for (size_t round = 1; round <= 50; round++) {
    with.buffer = round % 2 ? get_buffer(PINNED, with.device) : try_get_buffer(PINNED, with.device);
    run_threads(4, release_it, &with);
    assert_int_equal(with.count, round);
  }
}

static void leave_one_of_each_kind(void *context, size_t thread) {
  shared *with = context;
  ml_buffer idle = try_get_buffer(PINNED, with->device);
  ml_buffer in_flight = try_get_buffer(PINNED, with->device);
  take_from_cache(with, thread);
  assert_ok(ml_bounce_cache_recycle_now(&idle));
  assert_ok(ml_bounce_cache_recycle_after(&in_flight, with->stream));
  assert_buffers(cache_stats_of(PINNED, with->device), 1, 1, 1);
}

TEST_ON(EVERY_BACKEND, an_ended_threads_buffers_pass_to_the_pool_as_they_are) {
  shared with = {.device = open_device(config)};
  with.stream = new_stream(with.device);
  gate work = block_stream(with.stream);
  run_threads(1, leave_one_of_each_kind, &with);
  assert_buffers(bounce_stats_of(PINNED), 1, 1, 1);
  assert_ok(ml_buffer_release(&with.buffer));
  assert_buffers(bounce_stats_of(PINNED), 2, 0, 1);
  lift_gate(work);
  assert_ok(ml_stream_synchronize(with.stream));
  assert_buffers(bounce_stats_of(PINNED), 3, 0, 0);
}

enum { ROUNDS = 64, CAP = 3, PIECE = 256 };

/* A buffer that was reused too early would put a later round's bytes in the block. */
static void upload_rounds(void *context, size_t thread) {
  ml_device device = ((shared *)context)->device;
  ml_stream stream = new_stream(device);
  ml_block block = allocate_on(stream, (uint64_t)ROUNDS * PIECE);
  for (size_t round = 0; round < ROUNDS; round++) {
    ml_buffer buffer;
    while (!(buffer = try_get_buffer(PINNED, device)).data)
      assert_ok(ml_stream_synchronize(stream));
    memset(buffer.data, (int)(round * 3 + thread), PIECE);
    assert_ok(ml_stream_launch(stream, 20 * MICROSECOND));
    assert_ok(ml_buffer_upload(&buffer, stream, &(ml_buffer_copy){block, round * PIECE, 0, PIECE}));
    assert_ok(ml_bounce_cache_recycle_after(&buffer, stream));
  }
  assert_ok(ml_stream_synchronize(stream));
  ml_bounce_stats stats = cache_stats_of(PINNED, device);
  assert_int_equal(stats.hits + stats.misses, ROUNDS);
  assert_in_range(stats.peak_held_bytes, BUFFER_SIZE, CAP * BUFFER_SIZE);
  if (strcmp(backend_of(device), "sim") == 0) return;
  for (size_t round = 0; round < ROUNDS; round++) {
    uint8_t value;
    assert_ok(ml_read(device, block, round * PIECE + PIECE - 1, &value, 1));
    assert_int_equal(value, round * 3 + thread);
  }
}

TEST_ON(EVERY_BACKEND, eight_threads_recycle_behind_their_streams_for_64_rounds) {
  assert_ok(ml_bounce_cache_set_cap(PINNED, CAP));
  run_threads(8, upload_rounds, &(shared){.device = open_device(config)});
  ml_bounce_stats stats = bounce_stats_of(PINNED);
  assert_buffers(stats, stats.held_bytes / BUFFER_SIZE, 0, 0);
  assert_in_range(stats.num_free_buffers, 1, 8 * CAP);
}

enum { USERS = 4, HELD = 4, STEPS = 3000 };

static void check_and_release(ml_buffer *buffer, uint8_t mark, ml_stream stream) {
  if (!buffer->data) return;
  assert_int_equal(((uint8_t *)buffer->data)[0], mark);
  assert_int_equal(((uint8_t *)buffer->data)[buffer->size - 1], mark);
  assert_ok(stream ? ml_buffer_release_after(buffer, stream) : ml_buffer_release(buffer));
}

static void use_buffers(void *context, size_t thread) {
  shared *with = context;
  uint64_t seed = thread;
  ml_buffer held[HELD] = {0};
  for (int step = 0; step < STEPS; step++) {
    uint64_t i = random_below(&seed, HELD);
    uint8_t mark = (uint8_t)(thread * HELD + i);
    if (step % 64 == 0) assert_ok(ml_stream_launch(with->stream, 50 * MICROSECOND));
    check_and_release(&held[i], mark, step % 8 ? 0 : with->stream);
    ml_bounce_policy pool = (ml_bounce_policy)random_below(&seed, 3);
    held[i] = (random_below(&seed, 2) ? get_buffer : try_get_buffer)(pool, with->device);
    if (held[i].data) memset(held[i].data, mark, held[i].size);
    if (step % 500 == 0) assert_ok(ml_bounce_cache_clear(pool));
  }
  for (size_t i = 0; i < HELD; i++) check_and_release(&held[i], (uint8_t)(thread * HELD + i), 0);
  with->count++;
}

TEST_ON(EVERY_BACKEND, resizing_and_clearing_under_load_share_no_buffer_and_lose_none) {
  shared with = {.device = open_device(config)};
  with.stream = new_stream(with.device);
  team users;
  assert_ok(ml_bounce_set_buffer_size(1000));
  start_threads(&users, USERS, use_buffers, &with);
  for (uint64_t seed = 0; with.count < USERS; sched_yield()) {
    ml_bounce_policy pool = (ml_bounce_policy)random_below(&seed, 3);
    assert_ok(ml_bounce_set_buffer_size(1000 + 4000 * random_below(&seed, 2)));
    assert_ok(ml_bounce_cache_set_cap(pool, 1 + random_below(&seed, 4)));
    assert_ok(ml_bounce_clear(pool, NULL));
    ml_bounce_stats stats = bounce_stats_of(pool);
    uint64_t count = stats.num_free_buffers + stats.num_in_use + stats.num_in_flight;
    assert_in_range(stats.held_bytes, 1000 * count, 5000 * count);
  }
  join_threads(&users);
  assert_ok(ml_stream_synchronize(with.stream));
  FOR_EACH_BOUNCE_POOL(pool) {
    assert_ok(ml_bounce_clear(pool, NULL));
    assert_buffers(bounce_stats_of(pool), 0, 0, 0);
    assert_int_equal(bounce_stats_of(pool).held_bytes, 0);
  }
}

static void recycle_until_closed(void *context, size_t thread) {
  (void)thread;
  shared *with = context;
  ml_buffer buffer;
  ml_status status;
  while ((status = ml_bounce_cache_try_get(PINNED, with->device, &buffer)) == ML_OK) {
    status = ml_stream_launch(with->stream, MICROSECOND);
    if (status == ML_OK) status = ml_bounce_cache_recycle_after(&buffer, with->stream);
    if (status != ML_OK) assert_ok(ml_buffer_release(&buffer));
    if (status == ML_OK) status = ml_stream_synchronize(with->stream);
    if (status != ML_OK) break;
    with->count++;
  }
  assert_status(status, ML_INVALID_DEVICE);
}

TEST_ON(EVERY_BACKEND, closing_a_device_under_its_caches_loses_no_buffer) {
  for (int round = 0; round < 10; round++) {
    shared with = {.device = open_device(config)};
    with.stream = new_stream(with.device);
    team users;
    start_threads(&users, USERS, recycle_until_closed, &with);
    while (with.count < 20) sched_yield();
    assert_ok(ml_device_close(with.device));
    join_threads(&users);
    ml_bounce_stats stats = bounce_stats_of(PINNED);
    assert_buffers(stats, stats.held_bytes / BUFFER_SIZE, 0, 0);
  }
}

/* Counter banks, from several threads. */
#include <sched.h>

#include "support.h"

enum { THREADS = 8, ROUNDS = 1000, TRACKED_ROUNDS = 20000 };

static void allocate_and_free_pages(void *context, size_t thread) {
  (void)thread;
  ml_device host;
  assert_ok(ml_host_device(&host));
  assert_int_equal(host, *(ml_device *)context);
  for (int i = 0; i < ROUNDS; i++) assert_ok(ml_free(host, allocate(host, 4096)));
}

TEST(eight_threads_on_host_memory_raise_both_counts_equally) {
  ml_device host;
  assert_ok(ml_host_device(&host));
  allocate(host, 10);
  run_threads(THREADS, allocate_and_free_pages, &host);

  ml_counters after = counters_of(host);
  assert_int_equal(after.alloc_count, 1 + 8000);
  assert_int_equal(after.free_count, 8000);
  assert_int_equal(after.current_bytes, 10);
  assert_in_range(after.peak_bytes, 10 + 4096, 10 + 8 * 4096);
  assert_ok(ml_device_close(host));
}

static void write_at_both_ends(void *context, size_t thread) {
  ml_device device = *(ml_device *)context;
  for (uint64_t i = 0; i < ROUNDS; i++) {
    uint64_t bytes = 64 + 1024 * (i % 16);
    ml_block block = allocate(device, bytes);
    assert_int_not_equal(block, ML_NULL_BLOCK);
    uint8_t mine = (uint8_t)(thread + 1), first, last;
    assert_ok(ml_write(device, block, 0, &mine, 1));
    assert_ok(ml_write(device, block, bytes - 1, &mine, 1));
    sched_yield();
    assert_ok(ml_read(device, block, 0, &first, 1));
    assert_ok(ml_read(device, block, bytes - 1, &last, 1));
    assert_int_equal(first, mine);
    assert_int_equal(last, mine);
    assert_ok(ml_free(device, block));
  }
}

TEST_EVERY_POLICY("host", eight_threads_get_blocks_that_are_writable_at_both_ends) {
  ml_device device = open_device(config);
  run_threads(THREADS, write_at_both_ends, &device);
  assert_int_equal(counters_of(device).free_count, 8000);
  assert_int_equal(counters_of(device).current_bytes, 0);
}

static void track_ever_more(void *context, size_t thread) {
  (void)thread;
  ml_device device = *(ml_device *)context;
  uint64_t last_peak = 0;
  for (uint64_t bytes = 1; bytes <= TRACKED_ROUNDS; bytes++) {
    assert_ok(ml_track_alloc(bytes, device));
    uint64_t peak = counters_of(device).peak_bytes;
    assert_true(peak >= larger(last_peak, bytes));
    last_peak = peak;
    assert_ok(ml_track_free(bytes, device));
  }
}

TEST(tracking_from_many_threads_loses_no_update_and_the_peak_never_falls) {
  ml_device device = open_sim();
  run_threads(THREADS, track_ever_more, &device);
  ml_counters after = counters_of(device);
  assert_int_equal(after.current_bytes, 0);
  assert_int_equal(after.alloc_count, THREADS * TRACKED_ROUNDS);
  assert_int_equal(after.free_count, THREADS * TRACKED_ROUNDS);
  assert_in_range(after.peak_bytes, TRACKED_ROUNDS, THREADS * TRACKED_ROUNDS);
}

typedef struct race {
  ml_device device;
  atomic_size_t arrivals;
} race;

/* A barrier for two that spins at first, so that both leave within nanoseconds of each other. */
static void meet(race *shared) {
  size_t both = (atomic_fetch_add(&shared->arrivals, 1) | 1) + 1;
  for (int spins = 0; atomic_load(&shared->arrivals) < both; spins++)
    if (spins > 2000) sched_yield();
}

static void reset_or_allocate(void *context, size_t thread) {
  race *shared = context;
  uint64_t seed = thread;
  for (uint64_t total = 1; total <= 50000; total++) {
    meet(shared);
    for (uint64_t delay = random_below(&seed, 64); delay > 0; delay--) ml_is_open(shared->device);
    assert_ok(thread == 0 ? ml_reset_peak(shared->device) : ml_track_alloc(1, shared->device));
    meet(shared);
    assert_counters(shared->device, total, total, total, 0);
  }
}

TEST(a_reset_that_races_an_allocation_leaves_the_peak_no_lower_than_the_total) {
  race shared = {.device = open_sim()};
  run_threads(2, reset_or_allocate, &shared);
}

static void free_until_refused(void *context, size_t thread) {
  (void)thread;
  ml_status status;
  do status = ml_track_free(3, *(ml_device *)context);
  while (status == ML_OK);
  assert_status(status, ML_INVALID_ARGUMENT);
}

TEST(racing_frees_never_take_the_total_below_zero) {
  ml_device device = open_sim();
  assert_ok(ml_track_alloc(300002, device));
  run_threads(THREADS, free_until_refused, &device);
  assert_counters(device, 2, 300002, 1, 100000);
}

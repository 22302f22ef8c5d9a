/* Devices, streams and blocks are numbers, and a stale or invented one is always refused. */
#include <stdlib.h>

#include "support.h"

/* A record has 65535 generations, so this spends two and begins a third. */
enum { REUSES = 2 * 65535 + 10 };

#define DOUBLE_LIMIT (UINT64_C(1) << 53)

static int ascending(const void *left, const void *right) {
  ml_block a = *(const ml_block *)left, b = *(const ml_block *)right;
  return (a > b) - (a < b);
}

static void assert_distinct_and_exact_in_a_double(ml_block *blocks, size_t count) {
  qsort(blocks, count, sizeof *blocks, ascending);
  for (size_t i = 0; i < count; i++)
    assert_in_range(blocks[i], i == 0 ? 1 : blocks[i - 1] + 1, DOUBLE_LIMIT - 1);
}

TEST_EVERY_POLICY("sim", a_block_is_never_issued_twice_however_often_its_record_is_reused) {
  static ml_block issued[REUSES];
  ml_device device = open_device(config);
  allocate(device, 512); /* A neighbour, which a replacement record must be linked to. */
  for (size_t i = 0; i < REUSES; i++) {
    issued[i] = allocate(device, 512);
    if (i > 0) assert_status(ml_free(device, issued[i < 65535 ? 0 : i - 65535]), ML_INVALID_BLOCK);
    assert_ok(ml_free(device, issued[i]));
  }
  assert_ok(ml_device_check(device));
  assert_counters(device, 512, 1024, REUSES + 1, REUSES);
  assert_distinct_and_exact_in_a_double(issued, REUSES);
}

TEST(a_block_that_a_busy_stream_reuses_is_never_issued_twice) {
  static ml_block issued[REUSES];
  ml_device device = open_device((ml_device_config){.limit = 512});
  assert_ok(ml_stream_launch(ml_default_stream(device), HOUR));
  for (size_t i = 0; i < REUSES; i++) {
    issued[i] = allocate(device, 512);
    assert_ok(ml_free(device, issued[i]));
  }
  assert_int_equal(stats_of(device).inflight_bytes, 512);
  assert_ok(ml_device_check(device));
  assert_distinct_and_exact_in_a_double(issued, REUSES);
}

TEST(a_block_is_never_issued_twice_across_closing_and_reopening) {
  enum { PER_DEVICE = 1000 };
  static ml_block issued[REUSES];
  for (size_t count = 0; count < REUSES;) {
    ml_device device = open_sim();
    for (size_t i = 0; i < PER_DEVICE && count < REUSES; i++) {
      issued[count] = allocate(device, 512);
      assert_ok(ml_free(device, issued[count++]));
    }
    assert_ok(ml_device_close(device));
  }
  assert_distinct_and_exact_in_a_double(issued, REUSES);
}

TEST_EVERY_POLICY(EVERY_BACKEND, a_closed_devices_blocks_are_refused_by_the_devices_after_it) {
  enum { BLOCKS = 50 };
  ml_block stale[BLOCKS];
  ml_device closed = open_device(config);
  for (size_t i = 0; i < BLOCKS; i++) stale[i] = allocate(closed, 100);
  assert_ok(ml_device_close(closed));
  assert_ok(ml_device_close(open_device(config))); /* One that uses fewer records in between. */

  ml_device device = open_device(config);
  for (size_t i = 0; i < BLOCKS; i++) allocate(device, 100);
  for (size_t i = 0; i < BLOCKS; i++) {
    assert_status(ml_free(closed, stale[i]), ML_INVALID_DEVICE);
    assert_status(ml_free(device, stale[i]), ML_INVALID_BLOCK);
  }
  assert_counters(device, 100 * BLOCKS, 100 * BLOCKS, BLOCKS, 0);
}

TEST(a_block_names_its_device_only_while_that_is_open) {
  ml_device device = open_sim();
  ml_block block = allocate(device, 100);
  assert_int_equal(ml_block_device(block), device);
  assert_ok(ml_free(device, block));
  assert_int_equal(ml_block_device(block), device);
  assert_ok(ml_device_close(device));
  assert_int_equal(ml_block_device(block), ML_NO_DEVICE);

  ml_device successor = open_sim();
  assert_int_equal(ml_block_device(allocate(successor, 100)), successor);
  assert_int_equal(ml_block_device(block), ML_NO_DEVICE);
  assert_int_equal(ml_block_device(ML_NULL_BLOCK), ML_NO_DEVICE);
}

TEST(a_number_one_bit_away_from_a_block_is_refused) {
  ml_device device = open_host();
  ml_block block = allocate(device, 100);
  for (unsigned bit = 0; bit < 64; bit++) {
    ml_block forged = block ^ UINT64_C(1) << bit;
    ml_block_info info;
    assert_status(ml_free(device, forged), ML_INVALID_BLOCK);
    assert_status(ml_drop(device, forged), ML_INVALID_BLOCK);
    assert_status(ml_get_block(device, forged, &info), ML_INVALID_BLOCK);
    assert_status(ml_fill(device, forged, 0, 0, 1), ML_INVALID_BLOCK);
    assert_status(ml_record_stream(device, forged, 0), ML_INVALID_BLOCK);
  }
  assert_counters(device, 100, 100, 1, 0);
}

TEST(a_stream_that_is_stale_foreign_or_invented_is_refused) {
  ml_device closed = open_sim();
  ml_stream stale = new_stream(closed);
  ml_event stale_event = event_on(stale);
  assert_ok(ml_device_close(closed));
  ml_device device = open_sim();
  ml_stream last = new_stream(device);

  assert_status(ml_stream_launch(stale, 1), ML_INVALID_DEVICE);
  assert_status(ml_stream_wait(last, stale_event), ML_INVALID_DEVICE);
  const ml_stream wrong[] = {stale, new_stream(open_sim()), last + 1, last + ML_MAX_STREAMS};
  for (size_t i = 0; i < COUNT_OF(wrong); i++) {
    ml_block block;
    ml_alloc_options options = {.stream = wrong[i]};
    assert_status(ml_alloc(device, 1, &options, &block), ML_INVALID_ARGUMENT);
  }
}

TEST(an_invented_event_cannot_wait_for_work_that_was_never_queued) {
  ml_stream stream = ml_default_stream(open_sim());
  assert_ok(ml_stream_launch(stream, SECOND));
  assert_ok(ml_event_synchronize((ml_event){stream, HOUR}));
  assert_int_equal(ml_virtual_now(0), SECOND);
}

TEST(a_device_has_a_limited_number_of_streams_and_the_last_one_works) {
  ml_device device = open_sim();
  ml_stream last = 0, refused;
  for (int i = 1; i < ML_MAX_STREAMS; i++) last = new_stream(device);
  assert_status(ml_stream_create(device, &refused), ML_LIMIT_REACHED);
  assert_int_equal(info_of(device, allocate_on(last, 1)).stream, last);
}

TEST(only_so_many_devices_are_open_at_once_and_closing_one_makes_room) {
  static ml_block blocks[ML_MAX_DEVICES];
  ml_device last = ML_NO_DEVICE, another;
  for (size_t i = 0; i < ML_MAX_DEVICES; i++) {
    last = open_sim();
    blocks[i] = allocate(last, 1);
    assert_int_equal(ml_block_device(blocks[i]), last);
  }
  assert_distinct_and_exact_in_a_double(blocks, ML_MAX_DEVICES);
  assert_status(ml_device_open(NULL, &another), ML_LIMIT_REACHED);

  assert_ok(ml_device_close(last));
  assert_ok(ml_device_open(NULL, &another));
  assert_int_not_equal(another, last);
  assert_status(ml_device_close(last), ML_INVALID_DEVICE);
  assert_ok(ml_device_close(another));
}

TEST(a_device_that_fails_to_open_uses_up_none_of_that_room) {
  ml_device device;
  for (size_t i = 0; i <= ML_MAX_DEVICES; i++)
    assert_status(ml_device_open(&(ml_device_config){.options = "no:1"}, &device),
                  ML_INVALID_ARGUMENT);
  assert_true(ml_is_open(open_sim()));
}

TEST(the_host_device_is_the_same_one_until_it_is_closed) {
  ml_device first, again, next;
  assert_ok(ml_host_device(&first));
  assert_ok(ml_host_device(&again));
  assert_int_equal(again, first);
  assert_ok(ml_device_close(first));
  assert_ok(ml_host_device(&next));
  assert_int_not_equal(next, first);
  assert_ok(ml_device_close(next));
}

static void close_and_read_tag(const ml_block_info *block, void *context) {
  ml_device_close(*(ml_device *)context);
  assert_string_equal(block->tag, "weights");
}

TEST(a_visitor_may_close_the_device_that_it_is_visiting) {
  ml_device device = open_device((ml_device_config){.policy = "direct"});
  ml_block block;
  for (int i = 0; i < 3; i++)
    assert_ok(ml_alloc(device, 100, &(ml_alloc_options){.tag = "weights"}, &block));
  assert_ok(ml_visit_blocks(device, close_and_read_tag, &device));
  assert_false(ml_is_open(device));
}

TEST(a_window_of_one_device_cannot_close_anothers) {
  ml_device first = open_sim(), second = open_sim();
  ml_window of_first, of_second;
  ml_peaks peaks;
  assert_ok(ml_window_open(first, &of_first));
  assert_ok(ml_window_open(second, &of_second));
  assert_status(ml_window_close(second, of_first, &peaks), ML_INVALID_ARGUMENT);
  assert_ok(ml_window_close(second, of_second, &peaks));
}

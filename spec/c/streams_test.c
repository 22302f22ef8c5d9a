/* Streams that reach across devices, and memory that goes away under queued work. */
#include "support.h"

#define BYTES (256 * KIB)

static ml_block filled(ml_device device, uint8_t value) {
  ml_block block = allocate(device, BYTES);
  assert_ok(ml_fill(device, block, 0, value, BYTES));
  return block;
}

static uint8_t byte_at(ml_device device, ml_block block, uint64_t offset) {
  uint8_t value;
  assert_ok(ml_read(device, block, offset, &value, 1));
  return value;
}

static ml_status copy_whole(ml_stream stream, ml_block to, ml_block from) {
  return ml_stream_copy(stream, &(ml_copy){.to = to, .from = from, .bytes = BYTES});
}

TEST(a_copy_between_host_devices_moves_only_its_range) {
  ml_device here = open_host(), there = open_host();
  ml_block from = filled(there, 1), to = filled(here, 0);
  assert_ok(ml_fill(there, from, 100, 7, 10));
  ml_copy copy = {.to = to, .from = from, .to_offset = 20, .from_offset = 100, .bytes = 10};
  assert_ok(ml_stream_copy(ml_default_stream(here), &copy));
  assert_ok(ml_device_synchronize(here));
  for (uint64_t offset = 0; offset < 200; offset++)
    assert_int_equal(byte_at(here, to, offset), offset >= 20 && offset < 30 ? 7 : 0);
}

TEST(a_host_stream_waits_for_another_devices_event_without_holding_up_the_caller) {
  ml_device producer = open_host(), consumer = open_host();
  ml_stream producing = new_stream(producer), consuming = new_stream(consumer);
  ml_block source = filled(producer, 7), staging = filled(producer, 0);
  ml_block result = filled(consumer, 0);

  gate work = block_stream(producing);
  assert_ok(copy_whole(producing, staging, source));
  assert_ok(ml_stream_wait(consuming, event_on(producing)));
  assert_ok(copy_whole(consuming, result, staging));
  assert_ok(ml_real_sleep(5 * MILLISECOND)); /* Time for a stream that ignored the wait to run. */
  assert_false(is_complete(event_on(consuming)));

  lift_gate(work);
  assert_ok(ml_stream_synchronize(consuming));
  assert_int_equal(byte_at(consumer, result, BYTES - 1), 7);
}

TEST(a_simulated_stream_starts_later_work_when_another_devices_event_completes) {
  ml_stream first = ml_default_stream(open_sim()), second = ml_default_stream(open_sim());
  assert_ok(ml_stream_launch(first, 5 * MILLISECOND));
  assert_ok(ml_stream_wait(second, event_on(first)));
  assert_ok(ml_stream_launch(first, HOUR));
  assert_ok(ml_stream_launch(second, 2 * MILLISECOND));
  assert_int_equal(ml_virtual_now(0), 0);
  assert_ok(ml_stream_synchronize(second));
  assert_int_equal(ml_virtual_now(0), 7 * MILLISECOND);
}

TEST(devices_on_different_virtual_clocks_do_not_move_each_other) {
  ml_stream shared = ml_default_stream(open_sim());
  ml_stream apart = ml_default_stream(open_device((ml_device_config){.clock = 9}));
  assert_ok(ml_stream_launch(shared, SECOND));
  assert_ok(ml_stream_launch(apart, HOUR));
  assert_ok(ml_stream_synchronize(apart));
  assert_int_equal(ml_virtual_now(9), HOUR);
  assert_false(is_complete(event_on(shared)));
  assert_status(ml_stream_wait(apart, event_on(shared)), ML_NOT_SUPPORTED);
}

TEST(a_wait_or_a_real_copy_cannot_cross_from_one_backend_to_the_other) {
  ml_device sim = open_sim(), host = open_host();
  ml_stream simulated = ml_default_stream(sim), real = ml_default_stream(host);
  assert_status(ml_stream_wait(simulated, event_on(real)), ML_NOT_SUPPORTED);
  assert_status(ml_stream_wait(real, event_on(simulated)), ML_NOT_SUPPORTED);
  assert_status(copy_whole(real, filled(host, 0), allocate(sim, BYTES)), ML_NOT_SUPPORTED);
  assert_status(copy_whole(real, allocate(sim, BYTES), filled(host, 0)), ML_NOT_SUPPORTED);
}

TEST(a_simulated_copy_takes_the_links_time_and_leaves_real_memory_alone) {
  ml_device sim = open_device((ml_device_config){.link = "pcie3"}), host = open_host();
  ml_block real = filled(host, 7);
  ml_copy copy = {.to = real, .from = allocate(sim, BYTES), .bytes = 120000};
  assert_ok(ml_stream_copy(ml_default_stream(sim), &copy));
  assert_ok(ml_device_synchronize(sim));
  assert_int_equal(ml_virtual_now(0), 10 * MICROSECOND); /* at 12 GB/s */
  assert_int_equal(byte_at(host, real, 0), 7);
}

TEST(a_copy_is_refused_outside_its_blocks_or_on_a_third_device) {
  ml_device device = open_host();
  ml_stream stream = ml_default_stream(device);
  ml_block to = filled(device, 0), from = filled(device, 1);
  const ml_copy outside[] = {
      {to, from, 0, 0, BYTES + 1},
      {to, from, 1, 0, BYTES},
      {to, from, 0, UINT64_MAX, 2},
      {to, from, 2, 2, UINT64_MAX},
  };
  for (size_t i = 0; i < COUNT_OF(outside); i++)
    assert_status(ml_stream_copy(stream, &outside[i]), ML_INVALID_ARGUMENT);
  assert_status(copy_whole(ml_default_stream(open_host()), to, from), ML_INVALID_ARGUMENT);
}

TEST(a_copy_refuses_the_null_block_and_a_closed_devices_block_as_invalid_blocks) {
  ml_device device = open_host(), closed = open_host();
  ml_block live = filled(device, 0), orphan = filled(closed, 0);
  assert_ok(ml_device_close(closed));
  assert_status(copy_whole(ml_default_stream(device), live, orphan), ML_INVALID_BLOCK);
  assert_status(copy_whole(ml_default_stream(device), ML_NULL_BLOCK, live), ML_INVALID_BLOCK);
}

TEST_EVERY_POLICY("host", a_queued_copy_outlives_the_freeing_of_its_source) {
  ml_device device = open_device(config), other = open_device(config);
  ml_block to = filled(device, 0), from = filled(other, 7);
  gate work = block_stream(ml_default_stream(device));
  assert_ok(copy_whole(ml_default_stream(device), to, from));
  assert_ok(ml_free(other, from));
  assert_ok(ml_release_cached_memory(other, NULL));
  assert_int_equal(stats_of(other).reserved_bytes, 0);
  filled(other, 9);

  lift_gate(work);
  assert_ok(ml_device_synchronize(device));
  assert_int_equal(byte_at(device, to, 0), 7);
  assert_int_equal(byte_at(device, to, BYTES - 1), 7);
}

TEST_EVERY_POLICY("host", a_queued_copy_outlives_the_closing_of_the_other_device) {
  ml_device device = open_device(config), other = open_device(config);
  ml_stream stream = ml_default_stream(device);
  ml_block result = filled(device, 0), doomed = filled(other, 0);
  gate work = block_stream(stream);
  assert_ok(copy_whole(stream, doomed, filled(device, 7)));
  assert_ok(copy_whole(stream, result, doomed));
  assert_ok(ml_device_close(other));
  ml_device successor = open_device(config);
  ml_block bystander = filled(successor, 9);

  lift_gate(work);
  assert_ok(ml_device_synchronize(device));
  assert_int_equal(byte_at(device, result, BYTES - 1), 7);
  assert_int_equal(byte_at(successor, bystander, BYTES - 1), 9);
}

TEST_EVERY_POLICY("host", closing_a_device_abandons_its_queued_copies) {
  ml_device device = open_device(config), other = open_device(config);
  ml_block to = filled(other, 0);
  assert_ok(ml_stream_launch(ml_default_stream(device), HOUR));
  assert_ok(copy_whole(ml_default_stream(device), to, filled(device, 7)));
  assert_ok(ml_device_close(device));
  assert_int_equal(byte_at(other, to, 0), 0);
}

TEST(closing_a_device_abandons_a_copy_that_waited_for_another_of_its_streams) {
  for (int round = 0; round < 50; round++) {
    ml_device device = open_host(), other = open_host();
    ml_stream follower = new_stream(device);
    ml_block to = filled(other, 0);
    assert_ok(ml_stream_launch(ml_default_stream(device), HOUR));
    assert_ok(ml_stream_wait(follower, event_on(ml_default_stream(device))));
    assert_ok(copy_whole(follower, to, filled(device, 7)));
    assert_ok(ml_device_close(device));
    assert_int_equal(byte_at(other, to, 0), 0);
    assert_ok(ml_device_close(other));
  }
}

static void wait_for_the_other_device(void *context, size_t thread) {
  const ml_stream *streams = context;
  ml_stream mine = streams[thread], theirs = streams[1 - thread];
  ml_block to = allocate_on(mine, BYTES), from = allocate_on(theirs, BYTES);
  for (int round = 0; round < 500; round++) {
    assert_ok(ml_stream_wait(mine, event_on(theirs)));
    assert_ok(ml_stream_copy(mine, &(ml_copy){.to = to, .from = from, .bytes = 64}));
  }
  assert_ok(ml_stream_synchronize(mine));
}

TEST_EVERY_POLICY(EVERY_BACKEND, two_devices_that_wait_and_copy_both_ways_do_not_deadlock) {
  ml_stream streams[] = {new_stream(open_device(config)), new_stream(open_device(config))};
  run_threads(2, wait_for_the_other_device, streams);
  assert_true(is_complete(event_on(streams[0])) && is_complete(event_on(streams[1])));
}

TEST(a_scopes_device_time_includes_waiting_for_another_device) {
  ml_device producer = open_sim(), consumer = open_sim();
  ml_profiler *profiler = start_profiling();
  assert_ok(ml_stream_launch(ml_default_stream(producer), 5 * MILLISECOND));
  ml_scope scope;
  assert_ok(ml_scope_open(&scope, "wait", consumer, ML_DTYPE_NONE, NULL, 0));
  assert_ok(ml_stream_wait(ml_default_stream(consumer), event_on(ml_default_stream(producer))));
  assert_ok(ml_scope_close(&scope));
  assert_int_equal(events_of(profiler).at[0].device_time_ns, 5 * MILLISECOND);
}

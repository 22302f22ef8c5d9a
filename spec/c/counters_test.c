/* Counter banks, from one thread. */
#include "core/bank.h"
#include "support.h"

TEST(a_new_device_counts_from_zero_even_in_a_used_bank) {
  ml_device first = open_sim();
  assert_counters(first, 0, 0, 0, 0);
  assert_ok(ml_free(first, allocate(first, 100)));
  assert_ok(ml_track_alloc(50, first));
  assert_ok(ml_device_close(first));

  ml_device second = open_sim();
  assert_counters(second, 0, 0, 0, 0);
  assert_status(ml_track_free(50, second), ML_INVALID_ARGUMENT);
}

TEST(work_on_one_bank_leaves_the_others_alone) {
  ml_device busy = open_sim(), quiet = open_sim(), host;
  assert_ok(ml_host_device(&host));
  assert_ok(ml_track_alloc(7, quiet));
  assert_ok(ml_track_free(7, quiet));
  assert_ok(ml_track_alloc(100, busy));
  assert_ok(ml_reset_peak(busy));
  assert_counters(quiet, 0, 7, 1, 1);
  assert_counters(host, 0, 0, 0, 0);
  assert_ok(ml_device_close(host));
}

TEST(tracking_an_allocation_lifts_the_peak_only_to_a_higher_total) {
  ml_device device = open_sim();
  assert_ok(ml_track_alloc(100, device));
  assert_counters(device, 100, 100, 1, 0);
  assert_ok(ml_track_free(100, device));
  assert_counters(device, 0, 100, 1, 1);
  assert_ok(ml_track_alloc(60, device));
  assert_counters(device, 60, 100, 2, 1);
  assert_ok(ml_track_alloc(41, device));
  assert_counters(device, 101, 101, 3, 1);
}

TEST(a_reset_restarts_the_peak_at_the_current_total) {
  ml_device device = open_sim();
  assert_ok(ml_track_alloc(100, device));
  assert_ok(ml_track_alloc(50, device));
  assert_ok(ml_track_free(100, device));
  assert_counters(device, 50, 150, 2, 1);
  assert_ok(ml_reset_peak(device));
  assert_counters(device, 50, 50, 2, 1);
  assert_ok(ml_track_alloc(10, device));
  assert_counters(device, 60, 60, 3, 1);
}

TEST(the_accessor_yields_the_same_live_bank_every_time) {
  ml_device device = open_sim(), other = open_sim();
  ml_bank *bank, *again, *others;
  assert_ok(ml_counters_for(device, &bank));
  ml_counters copy = counters_of(device);
  allocate(device, 100);
  assert_ok(ml_counters_for(device, &again));
  assert_ok(ml_counters_for(other, &others));

  assert_ptr_equal(again, bank);
  assert_ptr_not_equal(others, bank);
  assert_int_equal(atomic_load(&bank->current_bytes), 100);
  assert_int_equal(copy.current_bytes, 0);
  assert_true(atomic_is_lock_free(&bank->current_bytes));
}

TEST_EVERY_POLICY(EVERY_BACKEND, a_bank_counts_the_size_asked_for_until_its_owner_returns_it) {
  ml_device device = open_device(config);
  ml_block block = allocate(device, 1001);
  assert_counters(device, 1001, 1001, 1, 0);
  assert_ok(ml_free(device, block));
  assert_counters(device, 0, 1001, 1, 1);
}

TEST(tracked_bytes_share_the_bank_with_the_pool_but_stay_out_of_its_figures) {
  ml_device device = open_sim();
  allocate(device, 100);
  assert_ok(ml_track_alloc(50, device));
  assert_counters(device, 150, 150, 2, 0);
  assert_int_equal(stats_of(device).requested_bytes, 100);
  assert_int_equal(stats_of(device).num_allocs, 1);
  assert_ok(ml_device_check(device));
}

TEST(zero_bytes_give_the_null_block_and_move_no_counter) {
  ml_device device = open_sim();
  assert_int_equal(allocate(device, 0), ML_NULL_BLOCK);
  assert_ok(ml_free(device, ML_NULL_BLOCK));
  assert_ok(ml_track_alloc(0, device));
  assert_ok(ml_track_free(0, device));
  assert_counters(device, 0, 0, 0, 0);
}

TEST_EVERY_POLICY(EVERY_BACKEND, a_failed_request_moves_no_counter_and_names_the_figures) {
  config.name = "the card";
  config.capacity = 4 * MIB;
  ml_device device = open_device(config);
  assert_ok(ml_free(device, allocate(device, 300)));
  ml_block block = allocate(device, 200);

  assert_status(ml_alloc(device, 5000000, NULL, &block), ML_OUT_OF_MEMORY);
  assert_error_mentions("5000000 bytes");
  assert_error_mentions("the card");
  assert_error_mentions("current 200 B");
  assert_error_mentions("peak 300 B");
  assert_int_equal(block, ML_NULL_BLOCK);
  assert_status(ml_alloc(device, UINT64_MAX, NULL, &block), ML_OUT_OF_MEMORY);
  assert_counters(device, 200, 300, 2, 1);
}

TEST_EVERY_POLICY("host", host_blocks_are_aligned_to_64_bytes) {
  ml_device device = open_device(config);
  for (uint64_t bytes = 1; bytes < 4 * MIB; bytes = 3 * bytes + 1)
    assert_int_equal(info_of(device, allocate(device, bytes)).address % 64, 0);
}

TEST(a_double_or_foreign_free_is_refused_before_any_counter_moves) {
  ml_device device = open_sim(), other = open_sim();
  ml_block freed = allocate(device, 100), foreign = allocate(other, 30);
  assert_ok(ml_free(device, freed));
  allocate(device, 100);

  assert_status(ml_free(device, freed), ML_INVALID_BLOCK);
  assert_status(ml_free(device, foreign), ML_INVALID_BLOCK);
  assert_counters(device, 100, 100, 2, 1);
  assert_counters(other, 30, 30, 1, 0);
}

TEST(freeing_more_than_was_tracked_is_refused_even_if_the_pool_holds_that_much) {
  ml_device device = open_sim();
  allocate(device, 1000);
  assert_ok(ml_track_alloc(100, device));
  assert_status(ml_track_free(101, device), ML_INVALID_ARGUMENT);
  assert_ok(ml_track_free(100, device));
  assert_status(ml_track_free(100, device), ML_INVALID_ARGUMENT);
  assert_counters(device, 1000, 1100, 2, 1);
}

TEST(tracking_more_than_any_device_holds_is_refused_so_the_total_cannot_wrap) {
  ml_device device = open_sim();
  assert_status(ml_track_alloc(UINT64_MAX, device), ML_INVALID_ARGUMENT);
  assert_ok(ml_track_alloc(ML_MAX_CAPACITY, device));
  assert_status(ml_track_alloc(1, device), ML_INVALID_ARGUMENT);
  assert_counters(device, ML_MAX_CAPACITY, ML_MAX_CAPACITY, 1, 0);
}

TEST(an_unknown_device_has_no_bank) {
  ml_device closed = open_sim();
  assert_ok(ml_device_close(closed));
  ml_device successor = open_sim();
  const ml_device unknown[] = {ML_NO_DEVICE, closed, UINT32_MAX};
  for (size_t i = 0; i < COUNT_OF(unknown); i++) {
    ml_counters counters;
    ml_bank *bank;
    assert_status(ml_track_alloc(1, unknown[i]), ML_INVALID_DEVICE);
    assert_status(ml_track_free(1, unknown[i]), ML_INVALID_DEVICE);
    assert_status(ml_reset_peak(unknown[i]), ML_INVALID_DEVICE);
    assert_status(ml_get_stats(unknown[i], &counters), ML_INVALID_DEVICE);
    assert_status(ml_counters_for(unknown[i], &bank), ML_INVALID_DEVICE);
  }
  assert_counters(successor, 0, 0, 0, 0);
}

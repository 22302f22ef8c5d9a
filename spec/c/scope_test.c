/* Op scopes, from one thread. */
#include <sys/mman.h>
#include <unistd.h>

#include "support.h"

static void begin(ml_scope *scope, const char *name, ml_device device) {
  assert_ok(ml_scope_open(scope, name, device, ML_F32, NULL, 0));
}

/* Closes the scope, and gives the event that it recorded. */
static ml_op_event finish(ml_scope *scope) {
  size_t before = events_of(ml_current_profiler()).count;
  assert_ok(ml_scope_close(scope));
  event_list events = events_of(ml_current_profiler());
  assert_int_equal(events.count, before + 1);
  return events.at[before];
}

TEST(a_scope_records_one_event_with_copies_of_its_name_and_shape) {
  ml_profiler *profiler = start_profiling();
  ml_device device = open_sim();
  char name[] = "matmul";
  int64_t shape[] = {128, 64};
  ml_scope scope;
  assert_ok(ml_scope_open(&scope, name, device, ML_BF16, shape, 2));
  assert_int_equal(events_of(profiler).count, 0);
  assert_ok(ml_scope_close(&scope));
  assert_ok(ml_scope_close(&scope));
  name[0] = 'x';
  shape[0] = 0;

  event_list events = events_of(profiler);
  assert_int_equal(events.count, 1);
  assert_string_equal(events.at[0].name, "matmul");
  assert_int_equal(events.at[0].device, device);
  assert_int_equal(events.at[0].dtype, ML_BF16);
  assert_int_equal(events.at[0].rank, 2);
  assert_memory_equal(events.at[0].shape, ((int64_t[]){128, 64}), sizeof shape);
  assert_int_equal(events.at[0].memory_delta_bytes, 0);
  assert_int_equal(events.at[0].flops, 0);
  assert_int_equal(events.at[0].thread, gettid());
}

TEST(a_scope_times_the_host_from_opening_to_closing) {
  start_profiling();
  ml_scope scope;
  uint64_t before = ml_real_now();
  begin(&scope, "op", ML_NO_DEVICE);
  uint64_t opened = ml_real_now();
  assert_ok(ml_real_sleep(2 * MILLISECOND));
  ml_op_event event = finish(&scope);
  assert_in_range(event.start_ns, before, opened);
  assert_in_range(event.start_ns + event.time_ns, opened + 2 * MILLISECOND, ml_real_now());
}

TEST(device_time_is_the_work_that_the_scope_added) {
  start_profiling();
  ml_device device = open_sim();
  assert_ok(ml_stream_launch(ml_default_stream(device), SECOND));
  ml_scope scope;
  begin(&scope, "op", device);
  assert_ok(ml_stream_launch(ml_default_stream(device), HOUR));
  assert_int_equal(finish(&scope).device_time_ns, HOUR);
}

TEST(the_memory_delta_is_the_net_change_on_the_scopes_own_device) {
  start_profiling();
  ml_device device = open_sim(), other = open_sim();
  ml_scope scope;
  begin(&scope, "keep", device);
  ml_block kept = allocate(device, 4096);
  assert_int_equal(finish(&scope).memory_delta_bytes, 4096);

  begin(&scope, "transient", device);
  assert_ok(ml_free(device, allocate(device, 4096)));
  assert_int_equal(finish(&scope).memory_delta_bytes, 0);

  begin(&scope, "free", device);
  assert_ok(ml_free(device, kept));
  assert_int_equal(finish(&scope).memory_delta_bytes, -4096);

  begin(&scope, "elsewhere", device);
  allocate(other, 4096);
  assert_int_equal(finish(&scope).memory_delta_bytes, 0);
}

TEST(the_peak_delta_is_the_highest_point_above_entry_whatever_is_reset) {
  start_profiling();
  ml_device device = open_sim();
  assert_ok(ml_free(device, allocate(device, GIB)));
  allocate(device, 1000);
  ml_scope outer, between, inner;
  begin(&outer, "outer", device);
  assert_ok(ml_free(device, allocate(device, 500)));
  assert_ok(ml_reset_peak_memory_stats(device));
  begin(&between, "on another device", open_sim());
  begin(&inner, "inner", device);
  assert_ok(ml_free(device, allocate(device, 200)));
  assert_ok(ml_reset_peak(device));

  assert_int_equal(finish(&inner).peak_delta_bytes, 200);
  assert_int_equal(finish(&between).peak_delta_bytes, 0);
  assert_int_equal(finish(&outer).peak_delta_bytes, 500);
}

TEST(a_device_closed_inside_a_scope_has_freed_all_that_it_held) {
  start_profiling();
  ml_device device = open_sim();
  allocate(device, 1000);
  ml_scope scope;
  begin(&scope, "op", device);
  allocate(device, 200);
  assert_ok(ml_device_close(device));
  allocate(open_sim(), GIB);

  ml_op_event event = finish(&scope);
  assert_int_equal(event.memory_delta_bytes, -1000);
  assert_int_equal(event.peak_delta_bytes, 200);
}

TEST(the_last_flops_set_before_closing_count) {
  ml_profiler *profiler = start_profiling();
  ml_scope scope;
  assert_ok(ml_scope_open_full(&scope, "matmul", ML_NO_DEVICE, ML_F16, NULL, 0));
  ml_scope_set_flops(&scope, 1);
  ml_scope_set_flops(&scope, INT64_C(2) * 4096 * 4096 * 4096);
  assert_ok(ml_scope_close(&scope));
  ml_scope_set_flops(&scope, 3);
  assert_int_equal(events_of(profiler).at[0].flops, 137438953472);

  begin(&scope, "the same scope again", ML_NO_DEVICE);
  assert_int_equal(finish(&scope).flops, 0);
}

TEST(with_no_running_profiler_a_scope_looks_at_none_of_its_arguments) {
  void *unreadable = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (int round = 0; round < 2; round++) {
    ml_scope scope = {0};
    const ml_scope blank = {0};
    assert_ok(ml_scope_open(&scope, unreadable, UINT32_MAX, ML_F32, unreadable, 4));
    assert_memory_equal(scope.storage, blank.storage, sizeof blank.storage);
    assert_ok(ml_scope_close(&scope));
    ml_set_current_profiler(new_profiler());
  }
  munmap(unreadable, 1);
}

TEST(a_scope_records_only_if_the_profiler_runs_at_both_its_ends) {
  ml_profiler *profiler = new_profiler();
  ml_set_current_profiler(profiler);
  ml_scope scope;
  begin(&scope, "opened too early", ML_NO_DEVICE);
  ml_profiler_start(profiler);
  assert_ok(ml_scope_close(&scope));

  begin(&scope, "closed too late", ML_NO_DEVICE);
  ml_profiler_stop(profiler);
  assert_ok(ml_scope_close(&scope));
  assert_int_equal(events_of(profiler).count, 0);
}

TEST(changing_the_profiler_inside_a_scope_does_not_redirect_its_event) {
  ml_profiler *first = start_profiling();
  ml_scope scope;
  begin(&scope, "op", ML_NO_DEVICE);
  ml_profiler *second = start_profiling();
  assert_ok(ml_scope_close(&scope));
  assert_int_equal(events_of(first).count, 1);
  assert_int_equal(events_of(second).count, 0);
}

TEST(an_outer_scope_follows_its_inner_one_and_includes_all_but_its_flops) {
  ml_profiler *profiler = start_profiling();
  ml_device device = open_sim();
  ml_scope scopes[2];
  begin(&scopes[0], "outer", device);
  allocate(device, 100);
  begin(&scopes[1], "inner", device);
  ml_scope_set_flops(&scopes[1], 9);
  allocate(device, 20);
  assert_ok(ml_scope_close(&scopes[1]));
  assert_ok(ml_scope_close(&scopes[0]));

  event_list events = events_of(profiler);
  assert_int_equal(events.count, 2);
  ml_op_event inner = events.at[0], outer = events.at[1];
  assert_string_equal(inner.name, "inner");
  assert_int_equal(inner.depth, 1);
  assert_int_equal(inner.memory_delta_bytes, 20);
  assert_int_equal(outer.depth, 0);
  assert_int_equal(outer.memory_delta_bytes, 120);
  assert_int_equal(outer.peak_delta_bytes, 120);
  assert_int_equal(outer.flops, 0);
  assert_true(outer.start_ns <= inner.start_ns);
  assert_true(outer.start_ns + outer.time_ns >= inner.start_ns + inner.time_ns);
}

TEST(a_copy_of_a_scope_cannot_be_closed) {
  ml_profiler *profiler = start_profiling();
  ml_scope scope;
  begin(&scope, "op", open_sim());
  ml_scope copy = scope;
  assert_status(ml_scope_close(&copy), ML_OUT_OF_ORDER);
  assert_ok(ml_scope_close(&scope));
  assert_status(ml_scope_close(&copy), ML_OUT_OF_ORDER);
  assert_int_equal(events_of(profiler).count, 1);
}

TEST(closing_out_of_order_is_an_error_that_changes_nothing) {
  ml_profiler *profiler = start_profiling();
  ml_scope outer, inner;
  assert_ok(ml_scope_open_full(&outer, "outer", ML_NO_DEVICE, ML_F32, NULL, 0));
  assert_ok(ml_scope_open_full(&inner, "inner", ML_NO_DEVICE, ML_F32, NULL, 0));
  assert_status(ml_scope_close(&outer), ML_OUT_OF_ORDER);
  assert_int_equal(events_of(profiler).count, 0);
  assert_string_equal(ml_error_context_trace(), "outer > inner");
  assert_string_equal(finish(&inner).name, "inner");
  assert_string_equal(finish(&outer).name, "outer");
}

TEST(a_scope_that_fails_to_open_is_closed) {
  ml_profiler *profiler = start_profiling();
  ml_scope scope;
  assert_status(ml_scope_open(&scope, NULL, ML_NO_DEVICE, ML_F32, NULL, 0), ML_INVALID_ARGUMENT);
  assert_status(ml_scope_open(&scope, "op", ML_NO_DEVICE, ML_F32, NULL, 2), ML_INVALID_ARGUMENT);
  assert_status(ml_scope_open(&scope, "op", UINT32_MAX, ML_F32, NULL, 0), ML_INVALID_DEVICE);
  assert_ok(ml_scope_close(&scope));
  assert_int_equal(events_of(profiler).count, 0);

  begin(&scope, "next", ML_NO_DEVICE);
  assert_int_equal(finish(&scope).depth, 0);
}

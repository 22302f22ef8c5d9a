/* A profiler's own calls, and key_averages. */
#include <stdio.h>

#include "support.h"

enum { MAX_ROWS = 4, MAX_NAME = 40 };

static void record(ml_profiler *profiler, ml_op_event event) {
  assert_ok(ml_profiler_record(profiler, &event));
}

TEST(a_profiler_starts_stopped_and_discards_events_whenever_it_is) {
  ml_profiler *profiler = new_profiler();
  assert_false(ml_profiler_is_active(profiler));
  record(profiler, (ml_op_event){.name = "too early"});
  ml_profiler_start(profiler);
  assert_true(ml_profiler_is_active(profiler));
  record(profiler, (ml_op_event){.name = "first"});
  ml_profiler_stop(profiler);
  record(profiler, (ml_op_event){.name = "in the pause"});
  ml_profiler_start(profiler);
  record(profiler, (ml_op_event){.name = "second"});

  event_list events = events_of(profiler);
  assert_int_equal(events.count, 2);
  assert_string_equal(events.at[0].name, "first");
  assert_string_equal(events.at[1].name, "second");
}

TEST(clearing_drops_the_events_and_keeps_the_running_state) {
  ml_profiler *profiler = start_profiling();
  record(profiler, (ml_op_event){.name = "op"});
  ml_profiler_clear(profiler);
  assert_int_equal(events_of(profiler).count, 0);
  assert_true(ml_profiler_is_active(profiler));
  ml_profiler_stop(profiler);
  ml_profiler_clear(profiler);
  assert_false(ml_profiler_is_active(profiler));
}

TEST(names_and_shapes_of_every_length_come_back_whole) {
  ml_profiler *profiler = start_profiling();
  static const char letters[] = "abcdefghijklmnopqrstuvwxyz";
  static const int64_t extents[] = {INT64_MAX, 0, -1, 7};
  for (size_t i = 0; i < sizeof letters; i++)
    record(profiler, (ml_op_event){.name = letters + i, .shape = extents, .rank = i % 5});

  event_list events = events_of(profiler);
  assert_int_equal(events.count, sizeof letters);
  for (size_t i = 0; i < events.count; i++) {
    assert_string_equal(events.at[i].name, letters + i);
    assert_int_equal(events.at[i].rank, i % 5);
    assert_memory_equal(events.at[i].shape, extents, i % 5 * sizeof *extents);
  }
}

static void replace_with_copies(const ml_op_event *event, void *profiler) {
  ml_profiler_clear(profiler);
  for (int i = 0; i < 100; i++) record(profiler, *event);
}

TEST(a_visitor_sees_a_copy_and_may_change_the_profiler) {
  ml_profiler *profiler = start_profiling();
  record(profiler, (ml_op_event){.name = "first"});
  record(profiler, (ml_op_event){.name = "second"});
  assert_ok(ml_profiler_events(profiler, replace_with_copies, profiler));
  event_list events = events_of(profiler);
  assert_int_equal(events.count, 100);
  assert_string_equal(events.at[0].name, "second");
}

TEST(destroying_the_current_profiler_uninstalls_it) {
  ml_profiler *profiler;
  assert_ok(ml_profiler_create(&profiler));
  ml_set_current_profiler(profiler);
  ml_profiler_destroy(profiler);
  assert_null(ml_current_profiler());
}

typedef struct table {
  size_t count;
  ml_op_average rows[MAX_ROWS];
  char names[MAX_ROWS][MAX_NAME];
} table;

static void keep_row(const ml_op_average *row, void *context) {
  table *kept = context;
  assert_true(kept->count < MAX_ROWS);
  snprintf(kept->names[kept->count], MAX_NAME, "%s", row->name);
  kept->rows[kept->count++] = *row;
}

static table averages_of(ml_profiler *profiler) {
  table kept = {0};
  assert_ok(ml_profiler_key_averages(profiler, keep_row, &kept));
  return kept;
}

TEST(key_averages_has_a_row_for_each_name_with_the_longest_total_first) {
  ml_profiler *profiler = start_profiling();
  assert_int_equal(averages_of(profiler).count, 0);
  record(profiler, (ml_op_event){.name = "add", .time_ns = 1});
  record(profiler, (ml_op_event){.name = "relu", .time_ns = 40});
  record(profiler, (ml_op_event){.name = "matmul", .time_ns = 50});
  record(profiler, (ml_op_event){.name = "relu", .time_ns = 35});

  table averages = averages_of(profiler);
  assert_int_equal(averages.count, 3);
  assert_string_equal(averages.names[0], "relu");
  assert_string_equal(averages.names[1], "matmul");
  assert_string_equal(averages.names[2], "add");
  assert_int_equal(averages.rows[0].count, 2);
  assert_int_equal(averages.rows[0].total_time_ns, 75);
  assert_true(averages.rows[0].mean_time_ns == 37.5);
}

TEST(a_row_sums_flops_memory_and_device_time_but_keeps_the_highest_peak) {
  ml_profiler *profiler = start_profiling();
  ml_op_event event = {.name = "op", .flops = 10, .device_time_ns = 7};
  event.memory_delta_bytes = 100;
  event.peak_delta_bytes = 900;
  record(profiler, event);
  event.memory_delta_bytes = -130;
  event.peak_delta_bytes = 200;
  record(profiler, event);

  ml_op_average row = averages_of(profiler).rows[0];
  assert_int_equal(row.total_flops, 20);
  assert_int_equal(row.device_time_ns, 14);
  assert_int_equal(row.memory_delta_bytes, -30);
  assert_int_equal(row.peak_delta_bytes, 900);
}

TEST(sums_stop_at_the_ends_of_their_range) {
  ml_profiler *profiler = start_profiling();
  ml_op_event event = {.name = "op", .flops = INT64_MAX - 1, .memory_delta_bytes = INT64_MIN + 1};
  record(profiler, event);
  record(profiler, event);
  assert_int_equal(averages_of(profiler).rows[0].total_flops, INT64_MAX);
  assert_int_equal(averages_of(profiler).rows[0].memory_delta_bytes, INT64_MIN);
}

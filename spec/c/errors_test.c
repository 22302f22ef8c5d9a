/* The error context, and how an error reads. */
#include <stdio.h>
#include <string.h>

#include "support.h"

static void fail_to_parse(void) {
  uint64_t bytes;
  assert_status(ml_parse_size("-1", &bytes), ML_INVALID_ARGUMENT);
}

static ml_status open_full(ml_scope *scope, const char *name) {
  return ml_scope_open_full(scope, name, ML_NO_DEVICE, ML_F32, NULL, 0);
}

TEST(the_trace_runs_outermost_first_and_holds_copies) {
  char name[] = "outer";
  assert_string_equal(ml_error_context_trace(), "");
  assert_ok(ml_error_context_push(name));
  name[0] = 'x';
  assert_ok(ml_error_context_push("inner"));
  assert_string_equal(ml_error_context_trace(), "outer > inner");
  ml_error_context_pop();
  assert_string_equal(ml_error_context_trace(), "outer");
}

TEST(popping_an_empty_context_is_harmless) {
  assert_ok(ml_error_context_push("outer"));
  assert_ok(ml_error_context_push("inner"));
  ml_error_context_reset();
  ml_error_context_pop();
  assert_string_equal(ml_error_context_trace(), "");
  assert_ok(ml_error_context_push("next"));
  assert_string_equal(ml_error_context_trace(), "next");
}

TEST(a_name_that_looks_like_two_frames_pops_as_one) {
  assert_ok(ml_error_context_push("outer"));
  assert_ok(ml_error_context_push("a > b"));
  ml_error_context_pop();
  assert_string_equal(ml_error_context_trace(), "outer");
}

TEST(a_deep_context_is_reported_whole) {
  enum { DEPTH = 10000 };
  for (int i = 0; i < DEPTH; i++) assert_ok(ml_error_context_push("op"));
  assert_int_equal(strlen(ml_error_context_trace()), 2 * DEPTH + 3 * (DEPTH - 1));
  fail_to_parse();
  assert_non_null(strstr(ml_last_error(), ml_error_context_trace()));
}

TEST(an_error_reads_as_op_and_cause_with_a_bracket_only_for_a_trace) {
  char expected[200];
  fail_to_parse();
  assert_error_mentions("negative");
  snprintf(expected, sizeof expected, "parse_size: %s", ml_last_error_cause());
  assert_string_equal(ml_last_error(), expected);

  assert_ok(ml_error_context_push("outer"));
  assert_ok(ml_error_context_push("inner"));
  fail_to_parse();
  snprintf(expected, sizeof expected, "parse_size: %s [trace=outer > inner]",
           ml_last_error_cause());
  assert_string_equal(ml_last_error(), expected);
}

TEST(an_error_outlasts_its_frames_and_later_successes) {
  assert_ok(ml_error_context_push("step"));
  fail_to_parse();
  ml_error_context_pop();
  allocate(open_sim(), 1);
  assert_error_mentions("[trace=step]");
}

TEST(every_status_has_a_name_of_its_own) {
  assert_string_equal(ml_status_name(ML_OUT_OF_MEMORY), "out_of_memory");
  for (int a = ML_OK; a <= ML_CORRUPT; a++)
    for (int b = a + 1; b <= ML_CORRUPT + 1; b++)
      assert_string_not_equal(ml_status_name((ml_status)a), ml_status_name((ml_status)b));
}

TEST(only_a_full_scope_holds_a_frame_and_it_needs_no_profiler) {
  ml_device device = open_device((ml_device_config){.capacity = MIB});
  for (int round = 0; round < 2; round++) {
    ml_scope outer, plain, inner;
    ml_block block;
    assert_ok(open_full(&outer, "step"));
    assert_ok(ml_scope_open(&plain, "plain", device, ML_F32, NULL, 0));
    assert_ok(open_full(&inner, "matmul"));
    assert_status(ml_alloc(device, GIB, NULL, &block), ML_OUT_OF_MEMORY);
    assert_error_mentions(" [trace=step > matmul]");
    assert_ok(ml_scope_close(&inner));
    assert_ok(ml_scope_close(&inner));
    assert_ok(ml_scope_close(&plain));
    assert_string_equal(ml_error_context_trace(), "step");
    assert_ok(ml_scope_close(&outer));
    assert_string_equal(ml_error_context_trace(), "");
    start_profiling();
  }
}

TEST(a_full_scope_pops_its_frame_only_after_recording) {
  static const int64_t too_many_extents[100000];
  start_profiling();
  ml_scope scope;
  assert_ok(ml_scope_open_full(&scope, "op", ML_NO_DEVICE, ML_F32, too_many_extents,
                               COUNT_OF(too_many_extents)));
  assert_status(ml_scope_close(&scope), ML_INVALID_ARGUMENT);
  assert_error_mentions("[trace=op]");
  assert_string_equal(ml_error_context_trace(), "");
}

TEST(closing_a_full_scope_also_pops_frames_that_were_left_inside_it) {
  ml_scope scope;
  assert_ok(ml_error_context_push("outside"));
  assert_ok(open_full(&scope, "op"));
  assert_ok(ml_error_context_push("forgotten"));
  assert_ok(ml_scope_close(&scope));
  assert_string_equal(ml_error_context_trace(), "outside");
}

TEST(a_full_scope_that_fails_to_open_leaves_no_frame) {
  start_profiling();
  ml_scope scope;
  assert_status(ml_scope_open_full(&scope, "op", UINT32_MAX, ML_F32, NULL, 0), ML_INVALID_DEVICE);
  assert_status(open_full(&scope, NULL), ML_INVALID_ARGUMENT);
  assert_string_equal(ml_error_context_trace(), "");
}

/* Recording and replay through the public API. */
#include "support.h"

enum { THREADS = 4, ROUNDS = 500, HELD = 8 };

static void churn(void *context, size_t thread) {
  ml_device device = *(ml_device *)context;
  uint64_t seed = thread + 1;
  ml_stream stream = new_stream(device);
  ml_block held[HELD] = {0};
  for (int i = 0; i < ROUNDS; i++) {
    ml_block *block = &held[random_below(&seed, HELD)];
    if (*block) {
      assert_ok(ml_stream_launch(stream, random_below(&seed, MICROSECOND)));
      assert_ok(ml_record_stream(device, *block, stream));
      assert_ok(ml_free(device, *block));
    }
    *block = allocate(device, random_size(&seed, 22));
    if (i % 16 == 0) assert_ok(ml_stream_synchronize(stream));
  }
}

static ml_trace *record_churn(ml_device device, size_t threads) {
  ml_trace *trace;
  assert_ok(ml_recording_start());
  run_threads(threads, churn, &device);
  assert_ok(ml_recording_stop(&trace));
  return trace;
}

static ml_pool_stats replayed(const ml_trace *trace) {
  ml_replay *replay;
  ml_pool_stats stats;
  assert_ok(ml_replay_create(trace, 0, NULL, &replay));
  assert_ok(ml_replay_run(replay));
  assert_ok(ml_replay_stats(replay, &stats));
  ml_replay_destroy(replay);
  assert_consistent(stats);
  return stats;
}

static void assert_same_requests(ml_pool_stats actual, ml_pool_stats expected) {
  assert_int_equal(actual.num_allocs, expected.num_allocs);
  assert_int_equal(actual.num_frees, expected.num_frees);
  assert_int_equal(actual.requested_bytes, expected.requested_bytes);
  assert_int_equal(actual.peak_requested_bytes, expected.peak_requested_bytes);
}

TEST_EVERY_POLICY(EVERY_BACKEND, a_recording_of_several_threads_has_every_request_in_order) {
  ml_device device = open_device(config);
  ml_trace *trace = record_churn(device, THREADS);
  ml_track_info info;
  assert_int_equal(ml_trace_track_count(trace), 1);
  assert_ok(ml_trace_describe(trace, 0, &info));
  assert_int_equal(info.allocs, THREADS * ROUNDS);
  assert_int_equal(info.frees, THREADS * (ROUNDS - HELD));
  assert_same_requests(replayed(trace), stats_of(device));
  ml_trace_destroy(trace);
}

typedef struct run {
  ml_trace *trace;
  ml_pool_stats live;
} run;

static void replay_and_compare(void *context, size_t thread) {
  (void)thread;
  const run *recorded = context;
  ml_pool_stats stats = replayed(recorded->trace);
  assert_same_requests(stats, recorded->live);
  assert_int_equal(stats.peak_active_bytes, recorded->live.peak_active_bytes);
  assert_int_equal(stats.peak_reserved_bytes, recorded->live.peak_reserved_bytes);
}

TEST_EVERY_POLICY("sim", several_threads_replay_one_trace_to_the_figures_of_its_run) {
  ml_device device = open_device(config);
  run recorded = {.trace = record_churn(device, 1)};
  recorded.live = stats_of(device);
  run_threads(THREADS, replay_and_compare, &recorded);
  ml_trace_destroy(recorded.trace);
}

static ml_trace *record_one_request(void) {
  ml_trace *trace;
  assert_ok(ml_recording_start());
  allocate(open_sim(), MIB);
  assert_ok(ml_recording_stop(&trace));
  return trace;
}

#define assert_invalid(call) assert_status(call, ML_INVALID_ARGUMENT)

TEST(a_null_argument_to_a_replay_is_refused) {
  ml_trace *trace = record_one_request();
  ml_replay *replay;
  assert_invalid(ml_replay_create(NULL, 0, NULL, &replay));
  assert_invalid(ml_replay_create(trace, 0, NULL, NULL));
  assert_invalid(ml_replay_create(trace, 1, NULL, &replay));
  assert_null(replay);
  assert_invalid(ml_replay_run(NULL));
  assert_invalid(ml_replay_step(NULL, &(ml_step){0}));
  assert_invalid(ml_replay_write_steps(NULL, "-"));
  assert_invalid(ml_replay_summarize(NULL, &(ml_replay_summary){0}));
  assert_invalid(ml_replay_stats(NULL, &(ml_pool_stats){0}));
  assert_invalid(ml_replay_lifetime_peaks(NULL, &(ml_peaks){0}));
  assert_invalid(ml_replay_torch_stats(NULL, &(ml_torch_stats){0}));
  assert_invalid(ml_replay_verify(NULL, &(ml_verification){0}));
  assert_null(ml_replay_warning(NULL, 0));
  ml_replay_destroy(NULL);

  assert_ok(ml_replay_create(trace, 0, &(ml_replay_options){.policy = "pytorch"}, &replay));
  assert_invalid(ml_replay_step(replay, NULL));
  assert_invalid(ml_replay_write_steps(replay, NULL));
  assert_invalid(ml_replay_summarize(replay, NULL));
  assert_invalid(ml_replay_stats(replay, NULL));
  assert_invalid(ml_replay_lifetime_peaks(replay, NULL));
  assert_invalid(ml_replay_torch_stats(replay, NULL));
  assert_invalid(ml_replay_visit_tags(replay, NULL, NULL));
  assert_invalid(ml_replay_verify(replay, NULL));
  ml_replay_destroy(replay);
  ml_trace_destroy(trace);
}

TEST(a_null_argument_to_an_edit_is_refused) {
  ml_trace *trace = record_one_request(), *edited;
  const ml_trace *sources[] = {NULL, trace};
  ml_trace **results[] = {&edited, NULL};
  for (size_t i = 0; i < 2; i++) {
    assert_invalid(ml_trace_filter(sources[i], &(ml_selection){0}, results[i]));
    assert_invalid(ml_trace_scale(sources[i], 2, NULL, results[i]));
    assert_invalid(ml_trace_slice(sources[i], &(ml_slice){0}, results[i]));
    assert_invalid(ml_trace_repeat(sources[i], 2, results[i]));
    assert_invalid(ml_trace_extract(sources[i], 0, results[i]));
    assert_invalid(ml_trace_simulate(sources[i], NULL, results[i]));
    assert_invalid(ml_trace_get_op(sources[i], 0, 0, NULL));
    assert_invalid(ml_trace_visit_stack(sources[i], 0, NULL, NULL));
  }
  assert_invalid(ml_trace_get_op(trace, 0, 1, &(ml_op_info){0}));
  ml_trace_destroy(trace);
}

TEST(a_recording_must_start_once_before_it_stops) {
  ml_trace *trace;
  assert_invalid(ml_recording_stop(&trace));
  assert_ok(ml_recording_start());
  assert_invalid(ml_recording_start());
  assert_invalid(ml_recording_stop(NULL));
  assert_ok(ml_recording_stop(&trace));
  assert_int_equal(ml_trace_track_count(trace), 0);
  ml_trace_destroy(trace);
}

TEST(a_replay_stays_past_its_end) {
  ml_trace *trace = record_one_request();
  ml_replay *replay;
  ml_replay_summary summary;
  ml_step step;
  assert_ok(ml_replay_create(trace, 0, NULL, &replay));
  for (int i = 0; i < 3; i++) {
    assert_ok(ml_replay_step(replay, &step));
    assert_int_equal(step.is_past_end, i > 0);
  }
  assert_ok(ml_replay_summarize(replay, &summary));
  assert_int_equal(summary.ops, 1);
  assert_int_equal(summary.first_failure, ML_NO_OP);
  ml_replay_destroy(replay);
  ml_trace_destroy(trace);
}

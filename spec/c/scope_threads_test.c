/* Scopes, profilers and errors, from several threads. */
#include <unistd.h>

#include "support.h"

enum { THREADS = 8, SCOPES = 1000 };

static void start_from_nothing(void *context, size_t thread) {
  (void)thread;
  assert_null(ml_current_profiler());
  assert_string_equal(ml_error_context_trace(), "");
  assert_string_equal(ml_last_error(), "");

  ml_scope scope;
  assert_ok(ml_scope_open_full(&scope, "unprofiled", ML_NO_DEVICE, ML_F32, NULL, 0));
  assert_status(ml_device_close(ML_NO_DEVICE), ML_INVALID_DEVICE);
  assert_error_mentions("[trace=unprofiled]");
  assert_ok(ml_scope_close(&scope));
  assert_ok(ml_error_context_push("left at exit"));
  ml_set_current_profiler(context);
}

TEST(each_thread_has_its_own_profiler_context_and_last_error) {
  ml_profiler *profiler = start_profiling();
  assert_ok(ml_error_context_push("main"));
  assert_status(ml_error_context_push(NULL), ML_INVALID_ARGUMENT);
  run_threads(THREADS, start_from_nothing, new_profiler());

  assert_ptr_equal(ml_current_profiler(), profiler);
  assert_int_equal(events_of(profiler).count, 0);
  assert_string_equal(ml_error_context_trace(), "main");
  assert_error_mentions("[trace=main]");
}

static void close_foreign_scope(void *context, size_t thread) {
  (void)thread;
  assert_status(ml_scope_close(context), ML_OUT_OF_ORDER);
}

TEST(a_scope_cannot_be_closed_from_another_thread) {
  ml_profiler *profiler = start_profiling();
  ml_scope scope;
  assert_ok(ml_scope_open(&scope, "op", ML_NO_DEVICE, ML_F32, NULL, 0));
  run_threads(1, close_foreign_scope, &scope);
  assert_ok(ml_scope_close(&scope));
  assert_int_equal(events_of(profiler).count, 1);
}

typedef struct sharing {
  ml_profiler *profiler;
  ml_device device;
  int64_t thread_ids[THREADS];
  pthread_barrier_t turn;
} sharing;

static void record_numbered_scopes(void *context, size_t thread) {
  sharing *shared = context;
  shared->thread_ids[thread] = gettid();
  ml_set_current_profiler(shared->profiler);
  for (int64_t number = 0; number < SCOPES; number++) {
    const int64_t shape[] = {(int64_t)thread, number};
    ml_scope scope;
    assert_ok(ml_scope_open(&scope, "op", shared->device, ML_F32, shape, 2));
    assert_ok(ml_free(shared->device, allocate(shared->device, 100)));
    assert_ok(ml_scope_close(&scope));
  }
}

/* Each thread's events are whole, in order and without a gap. */
static size_t check_numbered_events(sharing *shared) {
  event_list events = events_of(shared->profiler);
  int64_t next[THREADS] = {0};
  for (size_t i = 0; i < events.count; i++) {
    const ml_op_event *event = &events.at[i];
    assert_in_range(event->shape[0], 0, THREADS - 1);
    assert_int_equal(event->shape[1], next[event->shape[0]]++);
    assert_int_equal(event->thread, shared->thread_ids[event->shape[0]]);
    assert_int_equal(event->depth, 0);
    assert_in_range(event->peak_delta_bytes, 0, 100 * THREADS);
  }
  return events.count;
}

TEST(threads_share_a_profiler_without_losing_events_while_it_is_read) {
  sharing shared = {.profiler = start_profiling(), .device = open_sim()};
  team workers;
  start_threads(&workers, THREADS, record_numbered_scopes, &shared);
  for (int reading = 0; reading < 20; reading++) check_numbered_events(&shared);
  join_threads(&workers);
  assert_int_equal(check_numbered_events(&shared), THREADS * SCOPES);
}

TEST(a_profiler_can_be_stopped_and_cleared_while_threads_record) {
  sharing shared = {.profiler = start_profiling(), .device = open_sim()};
  team workers;
  start_threads(&workers, THREADS, record_numbered_scopes, &shared);
  for (int round = 0; round < 200; round++) {
    ml_profiler_stop(shared.profiler);
    ml_profiler_clear(shared.profiler);
    ml_profiler_start(shared.profiler);
    event_list events = events_of(shared.profiler);
    for (size_t i = 0; i < events.count; i++) assert_string_equal(events.at[i].name, "op");
  }
  join_threads(&workers);
}

/* In turn, each thread opens a scope, makes a transient smaller than the one before, resets the
 * peak and keeps 1 byte. Then they close, oldest first, so that no two scopes nest. */
static void overlap_in_turn(void *context, size_t thread) {
  sharing *shared = context;
  ml_set_current_profiler(shared->profiler);
  ml_scope scope = {0};
  for (size_t turn = 0; turn < 2 * (size_t)THREADS; turn++) {
    if (turn == thread) {
      assert_ok(ml_scope_open(&scope, "op", shared->device, ML_F32, NULL, 0));
      assert_ok(ml_free(shared->device, allocate(shared->device, 1000 * (THREADS - thread))));
      assert_ok(ml_reset_peak(shared->device));
      allocate(shared->device, 1);
    }
    if (turn == THREADS + thread) assert_ok(ml_scope_close(&scope));
    pthread_barrier_wait(&shared->turn);
  }
}

TEST(scopes_open_on_several_threads_each_see_the_peak_of_their_own_period) {
  sharing shared = {.profiler = start_profiling(), .device = open_sim()};
  pthread_barrier_init(&shared.turn, NULL, THREADS);
  for (int round = 0; round < 2; round++) {
    ml_profiler_clear(shared.profiler);
    run_threads(THREADS, overlap_in_turn, &shared);
    event_list events = events_of(shared.profiler);
    assert_int_equal(events.count, THREADS);
    for (size_t i = 0; i < events.count; i++) {
      assert_int_equal(events.at[i].peak_delta_bytes, 1000 * (THREADS - i));
      assert_int_equal(events.at[i].memory_delta_bytes, THREADS - i);
    }
  }
  pthread_barrier_destroy(&shared.turn);
}

static void keep_a_little_of_a_lot(void *context, size_t thread) {
  (void)thread;
  ml_device device = *(ml_device *)context;
  assert_ok(ml_track_alloc(5000, device));
  assert_ok(ml_track_free(5000, device));
  allocate(device, 300);
}

TEST(a_scope_includes_what_other_threads_do_on_its_device) {
  ml_profiler *profiler = start_profiling();
  ml_device device = open_sim();
  ml_scope scope;
  assert_ok(ml_scope_open(&scope, "op", device, ML_F32, NULL, 0));
  run_threads(1, keep_a_little_of_a_lot, &device);
  assert_ok(ml_scope_close(&scope));
  assert_int_equal(events_of(profiler).at[0].memory_delta_bytes, 300);
  assert_int_equal(events_of(profiler).at[0].peak_delta_bytes, 5000);
}

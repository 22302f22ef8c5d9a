#include "pool/peaks.h"

#include <stdlib.h>

#include "core/inlining.h"
#include "pool/pool.h"

void ml_peaks_destroy(ml_peak_tracker *tracker) {
  ml_map_destroy(&tracker->windows);
#define FREE(name) free(tracker->earlier.name.items);
  ML_PEAKS_FIELDS(FREE)
#undef FREE
}

void ml_peaks_fold(ml_pool *pool) {
  ml_peak_tracker *tracker = &pool->peaks;
  ml_peaks_lift(&tracker->since_reset, tracker->recent);
  ml_peaks_lift(&tracker->lifetime, tracker->recent);
  ml_peaks_lift(&tracker->lap, tracker->recent);
  ml_peaks_lift(&tracker->since_window, tracker->recent);
  tracker->recent = ml_pool_gauges(pool);
}

ml_status ml_peaks_open_window(ml_pool *pool, ml_window *window) {
  static _Atomic ml_window last_window; /* Of any device, so that none can close another's. */
  ml_peak_tracker *tracker = &pool->peaks;
#define RESERVE(name) ML_TRY(ml_array_reserve(&tracker->earlier.name, 1));
  ML_PEAKS_FIELDS(RESERVE)
#undef RESERVE
  ml_window id = atomic_fetch_add(&last_window, 1) + 1;
  ML_TRY(ml_map_put(&tracker->windows, id, 0));
  ml_peaks_fold(pool);
#define ADD(name) ml_highs_add(&tracker->earlier.name, id, tracker->since_window.name);
  ML_PEAKS_FIELDS(ADD)
#undef ADD
  tracker->since_window = ml_pool_gauges(pool);
  *window = id;
  return ML_OK;
}

ml_status ml_peaks_close_window(ml_pool *pool, ml_window window, ml_peaks *peaks) {
  ml_peak_tracker *tracker = &pool->peaks;
  if (ml_map_take(&tracker->windows, window) == ML_MAP_NONE)
    return ml_fail(ML_INVALID_ARGUMENT, "the window is not open");
  ml_peaks_fold(pool);
  *peaks = tracker->since_window;
#define LIFT(name)                                                                                 \
  ml_lift(&peaks->name, ml_highest_after(&tracker->earlier.name, window));                         \
  if (tracker->windows.count == 0) tracker->earlier.name.count = 0;
  ML_PEAKS_FIELDS(LIFT)
#undef LIFT
  return ML_OK;
}

static ml_period joined(ml_period a, ml_period b) {
  return (ml_period){ml_max(a.requested_bytes, b.requested_bytes),
                     ml_max(a.reserved_bytes, b.reserved_bytes), a.failures + b.failures};
}

static void halve(ml_pool_history *history) {
  ml_period *periods = history->periods;
  for (size_t i = 0; i < ML_HISTORY_PERIODS; i++)
    periods[i] =
        2 * i < ML_HISTORY_PERIODS ? joined(periods[2 * i], periods[2 * i + 1]) : (ml_period){0};
  history->shift++;
}

void ml_history_start(ml_pool *pool) {
  if (pool->history.event == 0) pool->history.due = 1;
}

void ml_history_settle(ml_pool *pool) {
  ml_pool_history *history = &pool->history;
  ml_peaks_fold(pool);
  ml_peaks peaks = pool->peaks.lap;
  pool->peaks.lap = ml_pool_gauges(pool);
  if (peaks.peak_requested_bytes == history->inherited.peak_requested_bytes)
    peaks.peak_requested_bytes = pool->requested_bytes;
  if (peaks.peak_reserved_bytes == history->inherited.peak_reserved_bytes)
    peaks.peak_reserved_bytes = pool->reserved_bytes;
  history->inherited = (ml_peaks){0};

  ml_period *latest = &history->periods[history->event >> history->shift];
  *latest = joined(*latest, (ml_period){peaks.peak_requested_bytes, peaks.peak_reserved_bytes,
                                        pool->num_oom - history->failures});
  history->failures = pool->num_oom;
}

ML_SELDOM void ml_history_advance(ml_pool *pool, uint64_t event) {
  ml_pool_history *history = &pool->history;
  ml_history_settle(pool);
  while (event >> history->shift >= ML_HISTORY_PERIODS) halve(history);

  /* Events that the owner skips change nothing. */
  uint64_t latest = history->event >> history->shift, next = event >> history->shift;
  for (uint64_t skipped = latest + 1; skipped << history->shift < event; skipped++)
    history->periods[skipped] = (ml_period){pool->requested_bytes, pool->reserved_bytes, 0};

  /* A period's first event is settled alone, so that the peak before it is not counted twice. */
  if (next > latest) history->inherited = ml_pool_gauges(pool);
  history->due = next > latest ? event + 1 : (next + 1) << history->shift;
}

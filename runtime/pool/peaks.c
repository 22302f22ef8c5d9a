#include "pool/peaks.h"

#include "core/error.h"

void ml_peaks_fold(ml_peak_tracker *tracker, ml_peaks now) {
  ml_peaks_lift(&tracker->since_reset, tracker->recent);
  ml_peaks_lift(&tracker->lifetime, tracker->recent);
  ml_peaks_lift(&tracker->lap, tracker->recent);
  for (size_t i = 0; i < tracker->windows.count; i++)
    ml_peaks_lift(&tracker->windows.items[i].peaks, tracker->recent);
  tracker->recent = now;
}

void ml_peaks_reset(ml_peak_tracker *tracker, ml_peaks now) {
  ml_peaks_fold(tracker, now);
  tracker->since_reset = now;
}

ml_peaks ml_peaks_take_lap(ml_peak_tracker *tracker, ml_peaks now) {
  ml_peaks_fold(tracker, now);
  ml_peaks lap = tracker->lap;
  tracker->lap = now;
  return lap;
}

ml_status ml_peaks_open_window(ml_peak_tracker *tracker, ml_peaks now, ml_window *window) {
  static _Atomic ml_window last_window; /* Of any device, so that none can close another's. */
  ML_TRY(ml_array_reserve(&tracker->windows, 1));
  ml_peaks_fold(tracker, now);
  *window = atomic_fetch_add(&last_window, 1) + 1;
  ml_array_push(&tracker->windows, ((ml_open_window){*window, now}));
  return ML_OK;
}

ml_status ml_peaks_close_window(ml_peak_tracker *tracker, ml_peaks now, ml_window window,
                                ml_peaks *peaks) {
  ml_peaks_fold(tracker, now);
  for (size_t i = 0; i < tracker->windows.count; i++) {
    ml_open_window *open = &tracker->windows.items[i];
    if (open->id != window) continue;
    *peaks = open->peaks;
    *open = tracker->windows.items[--tracker->windows.count];
    return ML_OK;
  }
  return ml_fail(ML_INVALID_ARGUMENT, "the window is not open");
}

/* The three peaks, over any number of overlapping periods.
 *
 * An allocation lifts only `recent`. Before any period starts, ends or is read, `recent` is folded
 * into all of them and restarted, so allocating costs the same however many are open. */
#ifndef ML_POOL_PEAKS_H
#define ML_POOL_PEAKS_H

#include "core/array.h"
#include "core/numbers.h"
#include "memlab/telemetry.h"

typedef struct ml_open_window {
  ml_window id;
  ml_peaks peaks;
} ml_open_window;

typedef struct ml_peak_tracker {
  ml_peaks recent, since_reset, lifetime, lap;
  ML_ARRAY(ml_open_window) windows;
} ml_peak_tracker;

static inline void ml_peaks_lift(ml_peaks *peaks, ml_peaks other) {
#define LIFT(name) peaks->name = ml_max(peaks->name, other.name);
  ML_PEAKS_FIELDS(LIFT)
#undef LIFT
}

/* `now` holds the gauges' present values. */
void ml_peaks_fold(ml_peak_tracker *tracker, ml_peaks now);
void ml_peaks_reset(ml_peak_tracker *tracker, ml_peaks now);
ml_peaks ml_peaks_take_lap(ml_peak_tracker *tracker, ml_peaks now); /* And starts the next. */
ml_status ml_peaks_open_window(ml_peak_tracker *tracker, ml_peaks now, ml_window *window);
ml_status ml_peaks_close_window(ml_peak_tracker *tracker, ml_peaks now, ml_window window,
                                ml_peaks *peaks);

#endif

/* The three peaks, over any number of overlapping windows, and over the pool's history.
 *
 * An allocation lifts only `recent`. Before any window starts, ends or is read, `recent` is folded
 * into the others and restarted. No step goes through the windows, so any number may be open. */
#ifndef ML_POOL_PEAKS_H
#define ML_POOL_PEAKS_H

#include "core/highs.h"
#include "core/map.h"
#include "core/numbers.h"
#include "memlab/telemetry.h"

typedef struct ml_pool ml_pool;

typedef struct ml_peak_tracker {
  ml_peaks recent, since_reset, lifetime;
  ml_peaks lap;          /* Since the history was last settled. */
  ml_map windows;        /* The open ones. */
  ml_peaks since_window; /* The latest that was opened. */
  struct {
#define ML_FIELD(name) ml_highs name;
    ML_PEAKS_FIELDS(ML_FIELD)
#undef ML_FIELD
  } earlier; /* What that was as each window opened, by its id. */
} ml_peak_tracker;

static inline void ml_lift(uint64_t *peak, uint64_t value) {
  if (ML_UNLIKELY(value > *peak)) *peak = value;
}

static inline void ml_peaks_lift(ml_peaks *peaks, ml_peaks other) {
#define LIFT(name) ml_lift(&peaks->name, other.name);
  ML_PEAKS_FIELDS(LIFT)
#undef LIFT
}

void ml_peaks_destroy(ml_peak_tracker *tracker);
void ml_peaks_fold(ml_pool *pool);
ml_status ml_peaks_open_window(ml_pool *pool, ml_window *window);
ml_status ml_peaks_close_window(ml_pool *pool, ml_window window, ml_peaks *peaks);

/* The *history* is the requested and reserved bytes over a pool's whole life, in constant space.
 *
 * Its owner numbers the events from 1, and event 0 is the start. Each *period* has the peaks of a
 * run of events. When the periods run out they merge in pairs, so no peak is ever lost. The peak
 * tracker does the watching, and so most events cost the history one comparison. */
enum { ML_HISTORY_PERIODS = 512 };

typedef struct ml_period {
  uint64_t requested_bytes, reserved_bytes, failures;
} ml_period;

typedef struct ml_pool_history {
  uint64_t event;     /* The latest to have begun. */
  uint64_t due;       /* The next that must not begin until the periods are up to date. */
  uint64_t failures;  /* Those that the periods have. */
  unsigned shift;     /* Event n is in period n >> shift. */
  ml_peaks inherited; /* During a period's first event, what the one before left. Otherwise 0. */
  ml_period periods[ML_HISTORY_PERIODS];
} ml_pool_history;

/* A new pool keeps none, so that a search's many short replays do not pay for it. Starting one has
 * no effect after the first event. */
#define ML_HISTORY_NEVER_DUE UINT64_MAX
void ml_history_start(ml_pool *pool);

/* Brings the periods up to date, as a reader must. The history must have been started. */
void ml_history_settle(ml_pool *pool);

/* The slow part of ml_pool_begin_event. */
void ml_history_advance(ml_pool *pool, uint64_t event);

#endif

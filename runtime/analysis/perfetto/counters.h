/* A process's counter tracks. Between two flushes each keeps only its lowest, highest and latest
 * value, at their own times, so thinning hides no peak. Zero-initialise to start. */
#ifndef ML_ANALYSIS_PERFETTO_COUNTERS_H
#define ML_ANALYSIS_PERFETTO_COUNTERS_H

#include "analysis/perfetto/process.h"

enum { ML_REQUESTED_GAUGE, ML_ACTIVE_GAUGE, ML_RESERVED_GAUGE, ML_INFLIGHT_GAUGE, ML_GAUGE_COUNT };

typedef struct ml_gauges {
  uint64_t bytes[ML_GAUGE_COUNT];
} ml_gauges;

typedef struct ml_sample {
  uint64_t time, bytes;
} ml_sample;

typedef struct ml_counter_track {
  ml_sample lowest, highest, latest;
  bool has_changed; /* Since the last flush. */
} ml_counter_track;

typedef struct ml_counter_tracks {
  ml_counter_track of[ML_GAUGE_COUNT];
} ml_counter_tracks;

/* Each call has a later time than the one before. */
void ml_counters_sample(ml_counter_tracks *counters, uint64_t time, ml_gauges gauges);

void ml_counters_flush(ml_counter_tracks *counters, ml_process *process);

/* Flushes, and writes every gauge and the capacity whether they have changed or not. */
void ml_counters_anchor(ml_counter_tracks *counters, ml_process *process, uint64_t time,
                        ml_gauges gauges);

#endif

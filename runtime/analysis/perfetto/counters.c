#include "analysis/perfetto/counters.h"

/* Perfetto adds the name of the series, which is "bytes". */
static const char *const names[ML_GAUGE_COUNT] = {[ML_REQUESTED_GAUGE] = "requested",
                                                  [ML_ACTIVE_GAUGE] = "active",
                                                  [ML_RESERVED_GAUGE] = "reserved",
                                                  [ML_INFLIGHT_GAUGE] = "in-flight"};

static void write_sample(ml_process *process, const char *name, ml_sample sample) {
  ml_process_begin_event(
      process, sample.time,
      (ml_chrome_event){.kind = ML_CHROME_COUNTER, .name = name, .category = "memory"});
  ml_json_put_unsigned(process->json, "bytes", sample.bytes);
  ml_chrome_end_event(process->json);
}

void ml_counters_sample(ml_counter_tracks *counters, uint64_t time, ml_gauges gauges) {
  for (size_t gauge = 0; gauge < ML_GAUGE_COUNT; gauge++) {
    ml_counter_track *track = &counters->of[gauge];
    ml_sample sample = {time, gauges.bytes[gauge]};
    if (sample.bytes == track->latest.bytes) continue;
    if (!track->has_changed || sample.bytes < track->lowest.bytes) track->lowest = sample;
    if (!track->has_changed || sample.bytes > track->highest.bytes) track->highest = sample;
    track->latest = sample;
    track->has_changed = true;
  }
}

void ml_counters_flush(ml_counter_tracks *counters, ml_process *process) {
  for (size_t gauge = 0; gauge < ML_GAUGE_COUNT; gauge++) {
    ml_counter_track *track = &counters->of[gauge];
    if (!track->has_changed) continue;
    bool rose = track->lowest.time < track->highest.time;
    ml_sample first = rose ? track->lowest : track->highest,
              second = rose ? track->highest : track->lowest;
    write_sample(process, names[gauge], first);
    if (second.time > first.time) write_sample(process, names[gauge], second);
    if (track->latest.time > second.time) write_sample(process, names[gauge], track->latest);
    track->has_changed = false;
  }
}

void ml_counters_anchor(ml_counter_tracks *counters, ml_process *process, uint64_t time,
                        ml_gauges gauges) {
  ml_counters_flush(counters, process);
  for (size_t gauge = 0; gauge < ML_GAUGE_COUNT; gauge++) {
    counters->of[gauge].latest = (ml_sample){time, gauges.bytes[gauge]};
    write_sample(process, names[gauge], counters->of[gauge].latest);
  }
  uint64_t capacity = process->replay->summary.capacity;
  if (capacity) write_sample(process, "capacity", (ml_sample){time, capacity});
}

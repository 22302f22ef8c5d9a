/* Writes what one device does as a track. The caller holds the recording's lock and that of any
 * `state`.
 *
 * In a replay work ends only when the trace says so. So a device's recorder keeps a mark for each
 * free that was behind a stream's work, and writes a completion once that is seen to be reached. */
#ifndef ML_TRACE_DEVICE_RECORDER_H
#define ML_TRACE_DEVICE_RECORDER_H

#include "core/clock.h"
#include "core/intervals.h"
#include "core/map.h"
#include "device/observer.h"
#include "device/state.h"
#include "trace/trace.h"

typedef struct ml_written_scope {
  uint64_t serial;
  uint32_t name;
} ml_written_scope;

typedef struct ml_device_recorder {
  ml_device device;
  ml_trace *trace;
  size_t track;
  bool is_simulated;
  ml_virtual_clock clock;
  uint64_t start_ns, last_ns;
  uint64_t tracked_bytes;
  uint64_t scopes_seen;    /* The serial number of the latest that it was offered. */
  uint64_t outermost_seen; /* That of the outermost then, which tells whose they are. */
  ML_ARRAY(ml_written_scope) open_scopes;
  ml_map paused_scopes;      /* A set of serial numbers. */
  ML_ARRAY(uint32_t) blocks; /* By record. */
  ML_ARRAY(struct ml_recorded_stream) streams;
  ml_intervals unsettled; /* Streams with frees that have no completion yet, by when to poll. */
} ml_device_recorder;

/* Adds a track with the device's settings, and with its live blocks as older ones. Its times count
 * from `start`. */
ml_status ml_recorder_begin(ml_device_recorder *self, ml_trace *trace, const ml_device_state *state,
                            const ml_instant *start);

void ml_recorder_destroy(ml_device_recorder *self);
ml_track *ml_recorder_track(const ml_device_recorder *self);

/* Appends an op at the device's time. */
ml_status ml_recorder_write_op(ml_device_recorder *self, const ml_device_state *state, ml_op op);

/* A scope may have opened earlier, though not before the track's last op. */
ml_status ml_recorder_write_scope_start(ml_device_recorder *self, uint64_t serial, uint32_t name,
                                        const ml_instant *start);

ml_status ml_recorder_write_scope_end(ml_device_recorder *self, bool is_pause);
ml_status ml_recorder_pause_every_scope(ml_device_recorder *self);

/* Bytes that another thread tracked just as the recording began may be missing from the track. */
ml_status ml_recorder_write_tracked(ml_device_recorder *self, uint64_t bytes, bool is_free);

ml_status ml_recorder_write_request(ml_device_recorder *self, const ml_device_state *state,
                                    const ml_request *request, bool is_adoption, ml_index block);
ml_status ml_recorder_write_work(ml_device_recorder *self, const ml_device_state *state,
                                 uint16_t number);
ml_status ml_recorder_write_free(ml_device_recorder *self, const ml_device_state *state,
                                 ml_index index);
ml_status ml_recorder_write_use(ml_device_recorder *self, const ml_device_state *state,
                                ml_index block, uint16_t stream);

/* Writes that a stream has reached a ticket. */
ml_status ml_recorder_write_completion(ml_device_recorder *self, const ml_device_state *state,
                                       uint16_t number, uint64_t ticket);

ml_status ml_recorder_write_captured(ml_device_recorder *self, const ml_device_state *state,
                                     ml_capture_event_kind kind, ml_captured_step step);

/* Looks for itself at every stream, but not at the work of a graph that is being captured. */
ml_status ml_recorder_poll_streams(ml_device_recorder *self, const ml_device_state *state);

#endif

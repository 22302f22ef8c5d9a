/* Snapshots in the notation of notation.h, and the one file and trace that they pass through. */
#ifndef SPEC_SNAPSHOT_FIXTURES_H
#define SPEC_SNAPSHOT_FIXTURES_H

#include <stdio.h>

#include "support.h"
#include "trace/trace.h"

/* clang-format off */
#define SNAPSHOT(segments, events, rest)                                                           \
  "{segments [" segments "] device_traces [[" events "]] " rest "}"
#define SEGMENT_WITH(at, size, rest, blocks)                                                       \
  "{address " #at " total_size " #size " " rest " blocks [" blocks "]}"
#define SEGMENT(at, size, blocks) SEGMENT_WITH(at, size, "", blocks)
#define HELD(size, asked) "{size " #size " requested_size " #asked " state active_allocated}"
#define PENDING(size) "{size " #size " requested_size " #size " state active_pending_free}"
#define GAP(size) "{size " #size " requested_size 99M state inactive}"
#define IDLE SEGMENT(100M, 20M, GAP(20M))
#define EVENT_WITH(action, at, size, rest) "{action " #action " addr " #at " size " #size " " rest "}"
#define EVENT(action, at, size) EVENT_WITH(action, at, size, "")
#define ALLOC(at, size) EVENT(alloc, at, size)
#define ASK(at, size) EVENT(free_requested, at, size)
#define DONE(at, size) EVENT(free_completed, at, size)
#define FREE(at, size) ASK(at, size) DONE(at, size)
#define AT(time, action) EVENT_WITH(action, 100M, 2M, "time_us " #time)
#define NOTE(time, stage, name) "{time_us " #time " stage " #stage " name " #name " device 0}"
#define FRAME(name) "{filename 'a.py' name " #name " line 7}"
#define SETTINGS(text, rest) "allocator_settings {PYTORCH_CUDA_ALLOC_CONF '" text "' " rest "}"
#define ONE_BLOCK SNAPSHOT(IDLE, ALLOC(100M, 2M) FREE(100M, 2M), "")
/* clang-format on */

#define PATH_TEMPLATE P_tmpdir "/memlab-snapshot-XXXXXX.pickle"

extern char path[sizeof PATH_TEMPLATE];
extern ml_trace *trace;

ml_status reload(void);
ml_status try_load(const char *notation);
ml_track *load(const char *notation);
ml_track *write_and_reload(void);
ml_track_info describe(size_t track);

/* Each op as its kind, then its label, #block, @stream and /pool where it has them. */
const char *ops_of(const ml_track *track);

const char *frame_name(uint32_t stack, size_t level);

#define assert_refused(notation, cause)                                                            \
  do {                                                                                             \
    assert_status(try_load(notation), ML_BAD_INPUT);                                               \
    assert_error_mentions(": byte ");                                                              \
    assert_error_mentions(cause);                                                                  \
  } while (0)

/* What is written must read back the same. */
#define assert_ops(notation, expected)                                                             \
  do {                                                                                             \
    assert_string_equal(ops_of(load(notation)), expected);                                         \
    ml_track_info before = describe(0);                                                            \
    assert_string_equal(ops_of(write_and_reload()), expected);                                     \
    assert_int_equal(describe(0).peak_requested_bytes, before.peak_requested_bytes);               \
    assert_int_equal(describe(0).peak_reserved_bytes, before.peak_reserved_bytes);                 \
    assert_int_equal(describe(0).history, before.history);                                         \
  } while (0)

#endif

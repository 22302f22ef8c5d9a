/* A snapshot's events and settings as a track's, whatever was left out or changed meanwhile. */
#include <string.h>

#include "fixtures.h"
#include "notation.h"

static const char *options_of(const char *notation) {
  const ml_track *track = load(notation);
  return ml_trace_text(trace, track->options);
}

/* clang-format off */

TEST(a_complete_history_becomes_ops) {
  assert_ops(SNAPSHOT(SEGMENT_WITH(100M, 20M, "stream 77", HELD(3M, 2M+1) GAP(17M)),
                      EVENT_WITH(segment_alloc, 100M, 20M, "stream 77")
                      EVENT_WITH(alloc, 100M, 2M+1, "stream 77") ALLOC(103M, 4M) FREE(103M, 4M)
                      "{action snapshot} {action oom size 50M device_free 9M}", ""),
             "segment_alloc@1 alloc#0@1 alloc#1 free#1 failed_alloc");
  const ml_track *track = trace->tracks.items;
  assert_int_equal(track->streams.items[1], 77);
  assert_int_equal(track->ops.items[1].slack, MIB - 1);
  assert_int_equal(track->ops.items[4].address, 9 * MIB);
  assert_int_equal(describe(0).history, ML_HISTORY_COMPLETE);
  assert_int_equal(describe(0).peak_requested_bytes, 6 * MIB + 1);
  assert_int_equal(describe(0).capacity_bytes, 29 * MIB);
  assert_string_equal(describe(0).policy, "pytorch");
}

TEST(each_gpu_with_events_or_segments_has_a_track) {
  load("{device_traces [[] [{action snapshot}] []]"
       " segments [" SEGMENT_WITH(100M, 2M, "device 3", GAP(2M)) "]}");
  for (int pass = 0; pass < 2; pass++, write_and_reload()) {
    assert_int_equal(trace->tracks.count, 2);
    assert_int_equal(describe(0).index, 1);
    assert_int_equal(describe(0).history, ML_HISTORY_COMPLETE);
    assert_int_equal(describe(1).index, 3);
    assert_int_equal(describe(1).history, ML_HISTORY_NONE);
  }
  load(SNAPSHOT("", "", ""));
  assert_int_equal(trace->tracks.count, 0);
}

TEST(unknown_keys_are_ignored_whatever_they_hold) {
  load(SNAPSHOT(SEGMENT_WITH(100M, 2M, "action alloc size 1 filename a name b", GAP(2M)), "",
                "a {action alloc size text} b <43 02 00 01> c <8f 28 4b 01 90> d <28 4e 91>"
                " e <96 01 00 00 00 00 00 00 00 07> f <8b 09 00 00 00 1 2 3 4 5 6 7 8 9>"
                " (1 2) <4b 01 85 29 4e 87> g <4e 4e 30 28 4e 31>"));
  assert_int_equal(describe(0).peak_reserved_bytes, 2 * MIB);
  assert_null(ml_trace_warning(trace, 0));
}

TEST(an_unknown_action_gives_one_warning) {
  load(SNAPSHOT(IDLE, "{action defragment}" EVENT(defragment, 1, 2), ""));
  assert_non_null(strstr(ml_trace_warning(trace, 0), "'defragment'"));
  assert_null(ml_trace_warning(trace, 1));
}

TEST(a_state_must_agree_with_itself) {
  assert_refused("[" IDLE IDLE "]", "overlap");
  assert_refused("[" SEGMENT(100M, 2M, GAP(1M)) "]", "uncovered");
  assert_refused("[" SEGMENT(100M, 2M, GAP(3M)) "]", "does not fit");
  assert_refused("[" SEGMENT(100M, 2M, HELD(2M, 3M)) "]", "holds a request");
}

TEST(events_must_agree_with_each_other) {
  assert_refused(SNAPSHOT(IDLE, ALLOC(100M, 2M) ALLOC(100M, 2M) FREE(100M, 2M), ""),
                 "event 0 of GPU 0, alloc at 0x6400000");
  assert_refused(SNAPSHOT(IDLE, ALLOC(100M, 2M) ASK(100M, 2M) FREE(100M, 2M), ""), "never completed");
  assert_refused(SNAPSHOT(IDLE, ALLOC(100M, 2M) FREE(100M, 2M) FREE(100M, 2M), ""),
                 "no alloc in between");
  assert_refused(SNAPSHOT(IDLE, FREE(100M, 3M) FREE(102M, 2M) ALLOC(100M, 2M), ""), "no room");
}

static void assert_read_as(const char *notation, const char *ops, const char *warning) {
  assert_string_equal(ops_of(load(notation)), ops);
  const char *given = ml_trace_warning(trace, 0);
  if (warning)
    assert_non_null(strstr(given ? given : "", warning));
  else
    assert_null(given);
}

#define LATE "changed after its last event"

TEST(what_another_thread_did_during_the_dump_is_left_out) {
  assert_read_as(SNAPSHOT(IDLE, ALLOC(100M, 2M), ""), "alloc#0", LATE);
  assert_read_as(SNAPSHOT(SEGMENT(100M, 20M, PENDING(2M) GAP(18M)), ALLOC(100M, 2M), ""), "alloc#0", LATE);
  assert_read_as(SNAPSHOT(IDLE, ALLOC(100M, 2M) ASK(100M, 2M) FREE(104M, 2M), ""),
                 "alloc#1 record_stream#1@1 free#1 free#0", LATE);

  const char *later_blocks[] = {
      SNAPSHOT(SEGMENT(100M, 20M, HELD(2M, 2M) GAP(16M) HELD(2M, 2M)), ALLOC(100M, 6M) FREE(100M, 6M), ""),
      SNAPSHOT(SEGMENT(100M, 20M, GAP(4M) HELD(4M, 4M) GAP(10M) HELD(2M, 2M)), ALLOC(100M, 6M) FREE(100M, 6M), "")};
  for (size_t i = 0; i < COUNT_OF(later_blocks); i++) {
    assert_read_as(later_blocks[i], "alloc#1 free#1", LATE);
    assert_int_equal(describe(0).peak_requested_bytes, 8 * MIB);
  }
}

TEST(segments_too_may_change_during_the_dump) {
  assert_read_as(SNAPSHOT(SEGMENT(50M, 30M, HELD(30M, 30M)),
                          EVENT(segment_free, 60M, 2M) EVENT(segment_alloc, 100M, 20M)
                          ALLOC(100M, 2M) FREE(100M, 2M), ""),
                 "segment_free segment_alloc alloc#0 free#0", LATE);
  assert_int_equal(describe(0).peak_reserved_bytes, 20 * MIB);
  assert_read_as(SNAPSHOT(SEGMENT_WITH(100M, 60M, "is_expandable True", HELD(20M, 20M) HELD(40M, 40M)),
                          EVENT(segment_unmap, 120M, 40M), ""),
                 "empty_cache segment_unmap", LATE);
  assert_int_equal(describe(0).peak_requested_bytes, 20 * MIB);
  assert_int_equal(describe(0).final_reserved_bytes, 20 * MIB);
}

TEST(either_step_of_a_free_may_be_skipped) {
  assert_read_as(SNAPSHOT(IDLE, DONE(110M, 2M) ALLOC(100M, 2M) DONE(100M, 2M), ""),
                 "free#0 alloc#1 free#1", NULL);
  assert_read_as(SNAPSHOT(IDLE, ASK(110M, 2M) ALLOC(100M, 2M) ASK(100M, 2M), ""),
                 "free#0 alloc#1 free#1", "no free_completed");
}

TEST(without_allocations_or_frees_only_the_state_is_read) {
  const char *skipped[] = {SNAPSHOT(IDLE, FREE(100M, 2M) FREE(100M, 2M), ""),
                           SNAPSHOT(IDLE, ALLOC(100M, 2M) ALLOC(100M, 2M), "")};
  for (size_t i = 0; i < COUNT_OF(skipped); i++) {
    assert_read_as(skipped[i], "", "only its final state");
    assert_int_equal(describe(0).history, ML_HISTORY_NONE);
  }
}

TEST(without_releases_only_the_requests_are_read) {
  assert_read_as(SNAPSHOT(SEGMENT_WITH(300M, 20M, "stream 7", HELD(20M, 19M)),
                          EVENT(segment_alloc, 100M, 20M) ALLOC(100M, 2M) FREE(100M, 2M), ""),
                 "alloc#1 free#1", "only its requests");
  assert_false(describe(0).has_segments);
  assert_int_equal(describe(0).peak_requested_bytes, 21 * MIB);
  assert_int_equal(trace->tracks.items->older_blocks.items[0].stream, 1);
}

#define TWO_IDLE SEGMENT(100M, 40M, GAP(40M)) SEGMENT(200M, 30M, GAP(30M))

TEST(a_segment_that_would_have_fitted_better_was_not_there_yet) {
  assert_read_as(SNAPSHOT(TWO_IDLE, ALLOC(100M, 40M) FREE(100M, 40M) ALLOC(100M, 25M) ALLOC(200M, 30M)
                                    FREE(100M, 25M) FREE(200M, 30M), ""),
                 "segment_alloc alloc#0 free#0 alloc#1 segment_alloc alloc#2 free#1 free#2", NULL);
  assert_read_as(SNAPSHOT(TWO_IDLE, ALLOC(100M, 40M) FREE(100M, 40M) ALLOC(200M, 30M) FREE(200M, 30M), ""),
                 "alloc#0 free#0 alloc#1 free#1", NULL);
}

TEST(a_note_on_a_block_is_no_op) {
  assert_read_as(SNAPSHOT(IDLE, ALLOC(100M, 2M) EVENT_WITH(annotate, 100M, 2M, "user_metadata saved")
                                FREE(100M, 2M), ""),
                 "alloc#0 free#0", NULL);
}

TEST(a_second_dump_in_one_file_is_not_passed_over_in_silence) {
  load(SNAPSHOT(IDLE, "", ""));
  FILE *file = fopen(path, "ab");
  assert_non_null(file);
  write_pickle(file, SNAPSHOT("", "", ""));
  fclose(file);
  assert_ok(reload());
  assert_int_equal(trace->tracks.count, 1);
  assert_non_null(strstr(ml_trace_warning(trace, 0), "only the file's first dump"));
}

TEST(annotations_become_scopes_that_include_ties) {
  assert_ops(SNAPSHOT(IDLE, AT(10, alloc) AT(20, free_requested) AT(20, free_completed),
                      "external_annotations [" NOTE(15, START, b) NOTE(20, END, b)
                      NOTE(10, START, a) NOTE(10, END, a) "]"),
             "begin_scope:a alloc#0 end_scope:a begin_scope:b free#0 end_scope:b");
  assert_int_equal(trace->epoch_ns, 10 * MICROSECOND);
  assert_int_equal(describe(0).duration_ns, 10 * MICROSECOND);
}

TEST(scopes_nest_even_if_annotations_do_not) {
  assert_ops(SNAPSHOT(SEGMENT(100M, 2M, HELD(2M, 2M)), AT(9, alloc),
                      "external_annotations [" NOTE(1, END, early) NOTE(2, START, a)
                      NOTE(3, START, b) NOTE(4, END, a) NOTE(5, START, late) NOTE(6, END, b) "]"),
             "begin_scope:a begin_scope:b end_scope:b end_scope:a begin_scope:late alloc#0 "
             "end_scope:late");
}

#define OPTIONS(text, values) options_of(SNAPSHOT(IDLE, "", SETTINGS(text, values)))

TEST(the_values_of_settings_override_their_text) {
  assert_string_equal(OPTIONS("new_thing:[1,2], max_split_size_mb:64",
                              "max_split_size 64M expandable_segments False"
                              " garbage_collection_threshold 0.0 roundup_power2_divisions {'1' 0}"),
                      "new_thing:[1,2],max_split_size_mb:64");
  assert_string_equal(OPTIONS("max_split_size_mb:64,new_thing:1,expandable_segments:True",
                              "max_split_size -1 expandable_segments False"),
                      "new_thing:1");
  const char *expected =
      "max_split_size_mb:128,garbage_collection_threshold:0.6,expandable_segments:True,"
      "roundup_power2_divisions:[1:0,2:4,4:0,8:0,16:0,32:0,64:0,128:0,256:0,512:0,1024:0,2048:0,"
      "4096:0,8192:0,16384:0,32768:0]";
  assert_string_equal(OPTIONS("", "max_split_size 128M garbage_collection_threshold 0.6"
                                  " expandable_segments True roundup_power2_divisions {'2' 4}"),
                      expected);
  write_and_reload();
  assert_string_equal(describe(0).options, expected);
}

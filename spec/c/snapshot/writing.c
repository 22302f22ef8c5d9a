/* Writing traces that no snapshot would have given. */
#include <string.h>
#include <unistd.h>

#include "fixtures.h"

TEST(a_tag_is_written_as_a_frame_of_valid_text) {
  ml_op *alloc = load(ONE_BLOCK)->ops.items;
  assert_ok(ml_trace_intern_text(trace, "caf\xc3\xa9 \xff", &alloc->label));
  alloc = write_and_reload()->ops.items;
  assert_string_equal(frame_name(alloc->stack, 0), "caf\xc3\xa9 ?");
}

TEST(numbers_that_could_not_be_read_back_are_not_written) {
  for (int which = 0; which < 3; which++) {
    ml_track *track = load(ONE_BLOCK);
    uint64_t *numbers[] = {track->streams.items, &track->older_segments.items->size,
                           &track->pools.items->second};
    *numbers[which] = UINT64_C(1) << (which < 2 ? 60 : 32);
    assert_status(ml_trace_save(trace, path), ML_INVALID_ARGUMENT);
    assert_error_mentions("too large for a snapshot");
  }
}

TEST(scopes_are_written_with_times_that_keep_their_ops) {
  ml_track *track = load(ONE_BLOCK);
  ml_op alloc = track->ops.items[0], release = track->ops.items[1];
  ml_op begin = {.kind = ML_OP_BEGIN_SCOPE}, end = {.kind = ML_OP_END_SCOPE};
  ml_op ops[] = {begin, alloc, end, begin, end, release, begin, end};
  track->ops.count = 0;
  for (size_t i = 0; i < COUNT_OF(ops); i++) assert_ok(ml_track_append(track, ops[i]));
  assert_string_equal(
      ops_of(write_and_reload()),
      "begin_scope alloc#0 end_scope begin_scope end_scope free#0 begin_scope end_scope");
}

TEST(a_history_with_overlaps_is_not_written_as_text) {
  const char *histories[] = {
      SNAPSHOT(IDLE, ALLOC(100M, 4M) ALLOC(102M, 4M) FREE(100M, 4M) FREE(102M, 4M), ""),
      SNAPSHOT("", EVENT(segment_alloc, 100M, 2M) EVENT(segment_free, 100M, 4M), "")};
  char text_path[sizeof path + sizeof ".trace"];
  stpcpy(stpcpy(text_path, path), ".trace");
  for (size_t i = 0; i < COUNT_OF(histories); i++) {
    load(histories[i]);
    assert_status(ml_trace_save(trace, text_path), ML_INVALID_ARGUMENT);
    assert_error_mentions("contradict each other");
    assert_int_not_equal(access(text_path, F_OK), 0);
  }
}

TEST(writing_needs_addresses_that_agree) {
  load(ONE_BLOCK)->has_segments = false;
  assert_status(ml_trace_save(trace, path), ML_INVALID_ARGUMENT);
  assert_error_mentions("needs addresses");
  load(ONE_BLOCK)->ops.items[0].address = GIB;
  assert_status(ml_trace_save(trace, path), ML_INVALID_ARGUMENT);
  assert_error_mentions("in no segment");
}

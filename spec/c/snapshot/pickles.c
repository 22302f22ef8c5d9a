/* A snapshot's pickle: its memo, and files that are damaged, costly or no snapshot. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fixtures.h"

/* clang-format off */

TEST(the_memo_gives_back_what_was_condensed) {
  const ml_track *track = load(SNAPSHOT(
      IDLE,
      "<7d 71 00> action alloc <73> addr 100M <73> size 2M <73>"
      "  frames <5d 94>" FRAME(inner) "<94 61 68 02 61>" FRAME(outer) "<61 73>"
      EVENT_WITH(free_requested, 100M, 2M, "frames <68 01>") "<94>" DONE(100M, 2M) "<94>"
      "<68 00 6a 03 00 00 00 68 04>", ""));
  assert_string_equal(ops_of(track), "alloc#0 free#0 alloc#1 free#1");
  uint32_t stack = track->ops.items[0].stack;
  assert_int_equal(track->ops.items[3].stack, stack);
  assert_int_equal(ml_trace_stack_depth(trace, stack), 3);
  assert_string_equal(frame_name(stack, 1), "inner");
  assert_string_equal(frame_name(stack, 2), "outer");
}

/* Events as Python writes them, with their keys in the memo. Its entries 7 to 9 are frames. */
#define WITH_MEMO(events)                                                                          \
  "{memo [action <94> oom <94> size <94> frames <94> pool_id <94> stream <94> time_us <94>"        \
  FRAME(a) "<94>" FRAME(b) "<94>" FRAME(c) "<94>] segments [] device_traces [[" events "]]"        \
  " 'what follows is long enough for the quick way through dicts' None}"
#define FAILURE(size, rest) "{<68 00 68 01 68 02>" size " " rest "}"
#define FAILURE_AT(frames) FAILURE("1", "<68 03> [" frames "]")

TEST(events_with_keys_from_the_memo_have_every_kind_of_value) {
  const ml_track *track = load(WITH_MEMO(
      FAILURE("<4b ff>", "<68 04 4b 03 4b 04 86 94> <68 06 4a ff ff ff ff>")
      FAILURE("<4d ff ff>", "<68 04 68 0a> <68 05> None <68 07> text <94> <68 03 5d 94>")
      FAILURE("<4a ff ff ff 7f>", "<68 05 8a 05 00 00 00 80 00> <68 03 68 0c>")
      FAILURE("1", "<68 02 8a 08 ff ff ff ff ff ff ff 0f>")
      FAILURE("1", "") "<28 68 02> 7 <75>"
      "<7d 94 28 68 00 68 01 68 02 4b 09 75>" FAILURE("8", "") "<68 0d>"));
  uint64_t sizes[] = {255, 65535, INT32_MAX, ML_MAX_OP_SIZE, 7, 9, 8, 9};
  assert_int_equal(track->ops.count, COUNT_OF(sizes));
  for (size_t i = 0; i < COUNT_OF(sizes); i++) assert_int_equal(track->ops.items[i].size, sizes[i]);
  assert_int_equal(track->ops.items[1].pool, 1);
  assert_int_equal(track->pools.items[1].first, 3);
  assert_int_equal(track->pools.items[1].second, 4);
  assert_int_equal(track->streams.items[1], 2 * GIB);
  assert_false(track->has_times);

  assert_refused(WITH_MEMO(FAILURE("<8a 01 80>", "")), "negative");
  assert_refused(WITH_MEMO(FAILURE("<68 20>", "")), "no entry 32");
  assert_refused(WITH_MEMO(FAILURE("1", "<68 03>")), "a key has no value");
  assert_refused(WITH_MEMO(FAILURE("1", "<68 03 5d 94 28 68 0a 65>")), "contains itself");
}

static const char *names_at_level(const ml_track *track, size_t level) {
  static char names[16];
  for (size_t i = 0; i < track->ops.count; i++)
    names[i] = *frame_name(track->ops.items[i].stack, level);
  names[track->ops.count] = '\0';
  return names;
}

TEST(a_stack_that_is_written_again_means_what_the_memo_then_has) {
  const ml_track *track = load(WITH_MEMO(
      FAILURE_AT("<68 07>") FAILURE_AT("<68 08>") FAILURE_AT("<68 07>")
      "<68 09 71 07 30>" FAILURE_AT("<68 07>")));
  assert_string_equal(names_at_level(track, 0), "abac");
}

TEST(stacks_may_differ_only_after_a_byte_that_looks_like_their_end) {
  const ml_track *track = load(WITH_MEMO(
      "<68 07 71 65 30>" FAILURE_AT("<68 65 68 08>") FAILURE_AT("<68 65 68 09>")
      FAILURE_AT("<68 65 68 08>") FAILURE_AT("<68 65 68 09>")));
  assert_string_equal(names_at_level(track, 1), "bcbc");
}

TEST(gpus_may_share_a_long_list_of_events) {
  enum { COUNT = 200000 };
  char *notation;
  size_t size;
  FILE *text = open_memstream(&notation, &size);
  fputs("{segments [" IDLE SEGMENT_WITH(100M, 20M, "device 1", GAP(20M)) "] device_traces [[", text);
  for (int i = 0; i < COUNT / 3; i++) fputs(ALLOC(100M, 2M) FREE(100M, 2M), text);
  fputs("] <94 68 00>]}", text);
  fclose(text);
  load(notation);
  free(notation);
  for (size_t track = 0; track < 2; track++) {
    assert_int_equal(describe(track).allocs, COUNT / 3);
    assert_int_equal(describe(track).frees, COUNT / 3);
  }
}

TEST(a_line_may_need_all_64_bits) {
  load("[" SEGMENT_WITH(100M, 2M,
                        "frames [{filename a name b line <8a 09 ff ff ff ff ff ff ff ff 00>}]",
                        GAP(2M)) "]");
  const ml_track *track = write_and_reload();
  assert_int_equal(ml_trace_frame(trace, track->older_segments.items[0].stack, 0).line, UINT64_MAX);
}

TEST(a_class_or_function_is_refused_by_name) {
  assert_refused("<63 6f 73 0a 67 65 74 70 69 64 0a>", "os.getpid");
  assert_refused("collections OrderedDict <93>", "collections.OrderedDict");
  assert_refused("a () <52>", "REDUCE");
  assert_refused("a <51>", "BINPERSID");
  assert_refused("<8a 0a 6c fc 9c 46 f9 20 6a a8 50 19>", "torch.save");
}

TEST(a_damaged_pickle_is_refused) {
  assert_refused("<ff>", "byte 2: 0xff is not an opcode");
  assert_refused("<80 06>", "protocol 6");
  assert_refused("<68 05>", "no entry 5");
  assert_refused("<65>", "lacks its mark");
  assert_refused("[<61>]", "lacks its operands");
  assert_refused("{key}", "a key has no value");
  assert_refused("1 2 <61>", "cannot take them");
}

TEST(a_small_file_cannot_cost_much) {
  assert_refused("None <72 ff ff ff ff>", "memo index");
  assert_refused("<8d ff ff ff ff ff ff ff ff>", "a string is longer than");
  assert_refused("<8e ff ff ff ff ff ff ff 7f>", "cut short");
  assert_refused("<5d 94 68 00 61>", "contains itself");

  char notation[4096], *end = stpcpy(notation, "{segments [] device_traces [[{action snapshot} <94>");
  for (int i = 0; i < 200; i++) end = stpcpy(end, "<68 00>");
  end = stpcpy(end, "] <94>");
  for (int i = 0; i < 200; i++) end = stpcpy(end, "<68 01>");
  stpcpy(end, "]}");
  assert_refused(notation, "over and over");
}

TEST(a_file_that_stops_anywhere_is_cut_short) {
  load(SNAPSHOT(SEGMENT(100M, 2M, HELD(2M, 5)), ALLOC(100M, 5), ""));
  write_and_reload();
  FILE *file = fopen(path, "rb");
  fseek(file, 0, SEEK_END);
  long size = ftell(file);
  fclose(file);
  while (--size > 0) {
    assert_int_equal(truncate(path, size), 0);
    assert_status(reload(), ML_BAD_INPUT);
    assert_error_mentions("cut short");
  }
}

TEST(other_data_is_not_a_snapshot) {
  assert_refused("12", "not a snapshot");
  assert_refused("{weights [0.5]}", "has no 'segments'");
  assert_refused("[1]", "a segment should be a dict");
  assert_refused("{segments 1}", "'segments' of the pickled object should be a list");
  assert_refused(SNAPSHOT(IDLE, ALLOC(100M, big), ""), "'size' of an event should be a whole");
  assert_refused(SNAPSHOT(IDLE, ALLOC(100M, -1), ""), "negative");
  assert_refused(SNAPSHOT(IDLE, "{action alloc size 1}", ""), "has no 'addr'");
  assert_refused(SNAPSHOT(IDLE, EVENT_WITH(alloc, 1, 1, "frames [1]"), ""), "'frames'");
  assert_refused("[" SEGMENT_WITH(100M, 2M, "device 1000", GAP(2M)) "]", "GPU 1000");
}

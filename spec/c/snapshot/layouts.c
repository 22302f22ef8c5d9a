/* What is worked out from a snapshot: its starting layout, its private pools, and its waits. */
#include "fixtures.h"

static ml_older_block first_older_block(const char *notation) {
  return load(notation)->older_blocks.items[0];
}

/* clang-format off */

TEST(the_oldest_layout_and_a_bare_list_are_read) {
  ml_older_block block = first_older_block(
      "[" SEGMENT(100M, 2M, GAP(1M) "{size 1M state active_allocated"
                                    " history [{real_size 5 frames [" FRAME(old) "]}]}") "]");
  assert_int_equal(block.address, 101 * MIB);
  assert_int_equal(block.requested, 5);
  assert_string_equal(frame_name(block.stack, 0), "old");
}

TEST(the_starting_layout_is_rebuilt) {
  const ml_track *track = load(SNAPSHOT(
      SEGMENT(100M, 20M, GAP(17M) HELD(3M, 2M+1)) SEGMENT(300M, 2M, GAP(2M)),
      FREE(50M, 100) EVENT(segment_free, 50M, 2M) EVENT(segment_alloc, 300M, 2M), ""));
  assert_int_equal(describe(0).history, ML_HISTORY_PARTIAL);
  assert_int_equal(track->older_segments.count, 2);
  assert_int_equal(track->older_segments.items[0].address, 50 * MIB);
  assert_false(track->older_segments.items[0].is_large);
  assert_int_equal(track->older_blocks.count, 2);
  assert_int_equal(track->older_blocks.items[0].size, 512);
  assert_false(track->older_blocks.items[0].may_have_tail);
  assert_int_equal(track->older_blocks.items[1].size, 3 * MIB);
}

TEST(an_older_block_is_given_its_tail) {
  ml_older_block block = first_older_block(SNAPSHOT(IDLE, FREE(100M, 19M), ""));
  assert_int_equal(block.size, 20 * MIB);
  assert_false(block.may_have_tail);

  block = first_older_block(SNAPSHOT(SEGMENT(100M, 44M, GAP(44M)), FREE(100M, 32M),
                                     SETTINGS("max_split_size_mb:32", "")));
  assert_int_equal(block.size, 44 * MIB);

  block = first_older_block(SNAPSHOT(IDLE, FREE(100M, 4M+1),
                                     SETTINGS("unheard_of:1,roundup_power2_divisions:4", "")));
  assert_int_equal(block.size, 5 * MIB);
  assert_true(block.may_have_tail);
}

TEST(an_allocation_reveals_a_tail_only_while_the_block_is_live) {
  ml_older_block block = first_older_block(
      SNAPSHOT(IDLE, ALLOC(104M+1024, 2M) FREE(104M+1024, 2M) FREE(100M, 4M), ""));
  assert_int_equal(block.size, 4 * MIB + 1024);
  assert_false(block.may_have_tail);

  block = first_older_block(SNAPSHOT(IDLE, FREE(100M, 4M) ALLOC(100M, 5M) ALLOC(105M, 2M)
                                           FREE(100M, 5M) FREE(105M, 2M), ""));
  assert_int_equal(block.size, 4 * MIB);
  assert_true(block.may_have_tail);
}

TEST(expandable_stretches_merge_and_split) {
  load(SNAPSHOT(SEGMENT_WITH(100M, 20M, "is_expandable True", GAP(20M))
                SEGMENT_WITH(140M, 40M, "is_expandable True", GAP(40M)),
                EVENT(segment_map, 160M, 20M) EVENT(segment_unmap, 120M, 20M), ""));
  const ml_track *track = write_and_reload();
  assert_int_equal(track->older_segments.count, 1);
  assert_int_equal(track->older_segments.items[0].size, 60 * MIB);
  assert_string_equal(describe(0).options, "expandable_segments:True");
}

TEST(a_private_pool_is_known_by_its_segments_or_events) {
  assert_ops(SNAPSHOT(SEGMENT_WITH(100M, 20M, "segment_pool_id (0 5)", GAP(20M)),
                      EVENT(segment_alloc, 100M, 20M) ALLOC(100M, 2M) FREE(100M, 2M)
                      EVENT_WITH(segment_free, 50M, 2M, "pool_id (3 0)"), ""),
             "segment_alloc/2 alloc#0/2 free#0/2 release_pool/1 empty_cache segment_free/1");
  assert_int_equal(trace->tracks.items->pools.items[1].first, 3);
  assert_int_equal(trace->tracks.items->pools.items[2].second, 5);
}

TEST(how_a_private_pool_was_made_is_kept) {
  load(SNAPSHOT(SEGMENT_WITH(100M, 2M, "segment_pool_id (0 5)", GAP(2M))
                SEGMENT_WITH(200M, 2M, "segment_pool_id (0 6)", GAP(2M)), "",
                "memlab_pools [{pool_id (0 6) no_split True} {pool_id (0 5) use_on_oom True}"
                "              {pool_id (0 7) no_split True} {device 1 pool_id (0 5) no_split True}]"));
  const ml_private_pool_id *pools = write_and_reload()->pools.items;
  assert_true(pools[1].use_on_oom && !pools[1].no_split);
  assert_true(pools[2].no_split && !pools[2].use_on_oom);
}

TEST(frees_that_complete_together_share_a_stand_in_stream) {
  assert_ops(SNAPSHOT(IDLE, ASK(100M, 2M) ASK(102M, 2M) DONE(100M, 2M) DONE(102M, 2M)
                            ASK(104M, 2M) FREE(106M, 2M) DONE(104M, 2M), ""),
             "record_stream#0@1 free#0 record_stream#1@1 free#1 synchronize@1 "
             "record_stream#2@1 free#2 free#3 synchronize@1");
  assert_int_equal(trace->tracks.items->stand_in_streams, 1);

  assert_ops(SNAPSHOT(IDLE, ASK(100M, 2M) ASK(102M, 2M) DONE(100M, 2M) FREE(104M, 2M)
                            ALLOC(100M, 2M) DONE(102M, 2M) FREE(100M, 2M), ""),
             "record_stream#0@2 free#0 record_stream#1@1 free#1 synchronize@2 free#2 alloc#3 "
             "synchronize@1 free#3");
}

TEST(a_block_may_be_pending_at_the_start_or_the_end) {
  assert_ops(SNAPSHOT(SEGMENT(100M, 20M, GAP(18M) PENDING(2M)),
                      ALLOC(102M, 2M) DONE(100M, 2M) FREE(102M, 2M) ASK(118M, 2M), ""),
             "record_stream#0@1 free#0 alloc#2 synchronize@1 free#2 record_stream#1@1 free#1");
  assert_int_equal(describe(0).final_requested_bytes, 0);
  assert_ops("[" SEGMENT(100M, 2M, PENDING(2M)) "]", "record_stream#0@1 free#0");
}

TEST(frees_that_a_retry_waited_for_complete_after_its_request) {
  assert_ops(SNAPSHOT(SEGMENT(200M, 30M, HELD(30M, 30M)),
                      ASK(100M, 10M) FREE(110M, 10M) DONE(100M, 10M) EVENT(segment_free, 100M, 20M)
                      EVENT(segment_alloc, 200M, 30M) ALLOC(200M, 30M), ""),
             "record_stream#0@1 free#0 free#1 segment_free segment_alloc alloc#2 synchronize@1");
  assert_int_equal(describe(0).peak_requested_bytes, 30 * MIB);
}

TEST(releasing_an_oversize_segment_waits_for_nothing) {
  assert_ops(SNAPSHOT(SEGMENT(200M, 90M, HELD(90M, 90M)),
                      ASK(100M, 30M) ALLOC(300M, 2M) FREE(300M, 2M) DONE(100M, 30M)
                      EVENT(segment_free, 100M, 30M) EVENT(segment_free, 300M, 20M)
                      EVENT(segment_alloc, 200M, 90M) ALLOC(200M, 90M),
                      SETTINGS("max_split_size_mb:20", "")),
             "record_stream#0@1 free#0 alloc#1 free#1 synchronize@1 segment_free segment_free "
             "segment_alloc alloc#2");
}

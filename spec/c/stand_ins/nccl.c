/* NCCL's buffers, and the values that one rank gets from peers that do not exist. */
#include "program.h"

ATTACHED_TEST(nccl_takes_its_buffers_once_and_only_with_peers) {
  join(1, 0);
  assert_int_equal(free_bytes(), CAPACITY - OVERHEAD);
  word all = allocate(free_bytes()), parent, child;
  assert_int_equal(CALL(ncclCommInitRankScalable, AT(&parent), 8, 5), ncclUnhandledCudaError);
  OK(cudaFree, all);

  int ranks;
  mlc_expect_ranks(2);
  OK(ncclCommSplit, join(8, 5), 0, 1, AT(&child));
  OK(ncclCommCount, child, AT(&ranks));
  assert_int_equal(ranks, 2);
  assert_int_equal(free_bytes(), CAPACITY - OVERHEAD - NCCL_BYTES);
  assert_string_equal(notices[MLC_GUESS].text, "nccl_buffers");
}

ATTACHED_TEST(every_peer_holds_what_this_rank_holds) {
  word group = join(3, 1), from = block_of((int32_t[]){5, -6, 7}, 12), to = new_block(512);
  OK(ncclAllGather, from, to, 2, ncclInt32, group);
  assert_holds(to, 5, -6, 5, -6, 5, -6, 0);
  assert_int_equal(mlc_values_at(to), MLC_GUESSED);
  OK(ncclAllReduce, from, to, 3, ncclInt32, ncclSum, group);
  assert_holds(to, 15, -18, 21);
  OK(ncclAllReduce, from, to, 3, ncclInt32, ncclMax, group);
  assert_holds(to, 5, -6, 7);
  OK(ncclReduceScatter, from, to, 1, ncclInt32, ncclSum, group);
  assert_holds(to, -18);
}

ATTACHED_TEST(a_collective_stays_within_its_block) {
  word to = new_block(512), from = block_of((int32_t[]){1}, 4);
  OK(ncclAllGather, from, to, 1, ncclInt32, join(1000, 0));
  assert_holds(to + 508, 1, 0);
}

ATTACHED_TEST(what_a_group_receives_mirrors_what_it_sends) {
  word group = join(3, 0), from = block_of((int32_t[]){1, 2, 3}, 12);
  word to = block_of((int32_t[]){9, 9, 9, 9, 9}, 20);
  OK(ncclGroupStart, 0);
  OK(ncclRecv, to, 1, ncclInt32, 2, group);
  OK(ncclRecv, to + 4, 1, ncclInt32, 1, group);
  OK(ncclRecv, to + 8, 1, ncclInt32, 1, group);
  OK(ncclSend, from, 1, ncclInt32, 1, group);
  OK(ncclSend, from + 4, 1, ncclInt32, 2, group);
  OK(ncclBcast, from + 8, 1, ncclInt32, 0, group);
  OK(ncclBcast, to + 12, 1, ncclInt32, 1, group);
  OK(ncclGroupEnd, 0);
  OK(ncclBcast, to + 16, 1, ncclInt32, 1, group);
  assert_holds(to, 2, 1, 0, 3, 9);
}

/* PyTorch's blocks, and how well their values are known. */
#include <string.h>
#include <sys/mman.h>

#include "program.h"

ATTACHED_TEST(blocks_are_found_by_when_they_came) {
  word segment = allocate(2 * MIB);
  report(segment, 512, ON_CUDA, 3);
  report(segment, 512, ON_CPU, 3);
  report(segment, -512, ON_CUDA, 3);
  report(segment + 512, 1024, ON_CUDA, 3);
  assert_true(mlc_positions[3] == 3 && mlc_positions[0] == 0);
  assert_int_equal(mlc_find_block(segment), -1);
  assert_int_equal(mlc_find_block(segment + 1535), 2 * MLC_MOST_DEVICES + 3);
  assert_int_equal(mlc_find_block(segment + 1536), -1);
}

ATTACHED_TEST(small_copies_carry_values_and_how_well_they_are_known) {
  int64_t values[] = {3, 4}, read[2];
  word known = block_of(values, sizeof values), copy = new_block(512), unknown = new_block(512);
  OK(cudaMemcpyAsync, copy, known, sizeof values);
  OK(cudaMemcpyAsync, AT(read), copy, sizeof read);
  assert_memory_equal(read, values, sizeof values);
  assert_int_equal(notices[MLC_READ_BACK].count, 0);

  OK(cudaMemcpyAsync, copy, unknown, 8);
  assert_int_equal(mlc_values_at(copy), MLC_GUESSED);
  OK(cudaMemcpyAsync, AT(read), copy, sizeof read);
  assert_true(read[0] == 0 && read[1] == 4);
  assert_true(notices[MLC_READ_BACK].count == 1 && notices[MLC_READ_BACK].number == sizeof read);

  OK(cudaMemcpyAsync, copy, unknown, sizeof values);
  assert_int_equal(mlc_values_at(copy), MLC_UNKNOWN);
  assert_int_equal(((int64_t *)pointer_to(copy))[1], 0);
  assert_int_equal(resident_pages(unknown, 2 * MIB), 0);
}

ATTACHED_TEST(a_part_that_is_written_leaves_a_guess) {
  word block = new_block(4096);
  OK(cudaMemsetAsync, block + 1024, 7, 3);
  assert_int_equal(mlc_values_at(block), MLC_GUESSED);
  assert_memory_equal(pointer_to(block + 1023), "\0\7\7\7\0", 5);
  mlc_note_written(block, 4096 - 512, MLC_KNOWN);
  assert_int_equal(mlc_values_at(block), MLC_GUESSED);
  mlc_note_written(block, 4096 - 511, MLC_KNOWN);
  mlc_note_written(block + 8, 8, MLC_KNOWN);
  assert_int_equal(mlc_values_at(block), MLC_KNOWN);
  mlc_note_written(block, 4096, MLC_UNKNOWN_TRUE);
  assert_int_equal(mlc_values_at(block), MLC_UNKNOWN_TRUE);
  assert_int_equal(*(char *)pointer_to(block + 1024), 0);
}

ATTACHED_TEST(a_block_that_goes_leaves_zeros_and_no_pages) {
  word block = new_block(MIB);
  OK(cudaMemsetAsync, block, 1, MIB);
  report(block, -(int64_t)MIB, ON_CUDA, 0);
  assert_int_equal(resident_pages(block, MIB), 0);
  report(block, MIB, ON_CUDA, 0);
  assert_int_equal(mlc_values_at(block), MLC_UNKNOWN);
  assert_int_equal(*(char *)pointer_to(block + MIB - 1), 0);
}

static char *map_ones(size_t bytes, int sharing) {
  return memset(mmap(NULL, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0), 1,
                bytes);
}

ATTACHED_TEST(large_copies_touch_no_memory_unless_they_read_values) {
  const size_t bytes = 8 * MIB;
  char *private = map_ones(bytes, MAP_PRIVATE), *shared = map_ones(bytes, MAP_SHARED);
  word block = new_block(bytes);
  OK(cudaMemcpyAsync, block, AT(private), bytes);
  assert_int_equal(mlc_values_at(block), MLC_UNKNOWN);
  assert_int_equal(resident_pages(block, bytes), 0);

  OK(cudaMemcpyAsync, AT(private + 1), block, bytes - 2);
  assert_int_equal(resident_pages(AT(private), bytes), 2);
  assert_memory_equal(private, "\1\0", 2);
  assert_memory_equal(private + bytes - 2, "\0\1", 2);
  OK(cudaMemcpyAsync, AT(shared), block, bytes);
  assert_null(memchr(shared, 1, bytes));

  OK(cudaMemsetAsync, block + 4 * MIB, 9, 1);
  OK(cudaMemcpyAsync, AT(private), block, bytes);
  assert_int_equal(private[4 * MIB], 9);
}

ATTACHED_TEST(an_expected_count_answers_one_read) {
  word block = new_block(512);
  int32_t counts[2] = {-1, -1};
  mlc_expect_count(77);
  OK(cudaMemcpyAsync, AT(counts), block, 4);
  assert_true(counts[0] == 77 && counts[1] == -1 && notices[MLC_READ_BACK].count == 0);
  OK(cudaMemcpyAsync, AT(counts), block, 4);
  assert_true(counts[0] == 0 && notices[MLC_READ_BACK].count == 1);
}

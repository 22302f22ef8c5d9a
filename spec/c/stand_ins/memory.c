/* Allocations, and a card's account of them. */
#include "program.h"

ATTACHED_TEST(memory_ascends_in_steps_until_the_card_is_full) {
  word first = allocate(1), second = allocate(3 * MIB), failed;
  assert_int_equal(second, first + 2 * MIB);
  assert_int_equal(free_bytes(), CAPACITY - OVERHEAD - 6 * MIB);
  assert_int_equal(allocate(free_bytes()), second + 4 * MIB);
  assert_int_equal(CALL(cudaMalloc, AT(&failed), 1), cudaErrorMemoryAllocation);
  assert_int_equal(CALL(cudaMallocManaged, AT(&failed), 1), cudaErrorMemoryAllocation);
  assert_int_equal(CALL(cudaMalloc, AT(&failed), UINT64_MAX), cudaErrorMemoryAllocation);

  OK(cudaFree, second);
  assert_int_equal(CALL(cudaFree, second), cudaErrorInvalidValue);
  assert_int_equal(free_bytes(), 4 * MIB);
  assert_true(allocate(4 * MIB) > second);
}

ATTACHED_TEST(the_runtimes_last_error_stays_until_it_is_taken) {
  word failed;
  assert_int_equal(CALL(cuMemAlloc_v2, AT(&failed), CAPACITY), cudaErrorMemoryAllocation);
  OK(cudaPeekAtLastError, 0);
  CALL(cudaMalloc, AT(&failed), CAPACITY);
  allocate(1);
  assert_int_equal(CALL(cudaPeekAtLastError, 0), cudaErrorMemoryAllocation);
  assert_int_equal(CALL(cudaGetLastError, 0), cudaErrorMemoryAllocation);
  OK(cudaGetLastError, 0);
}

ATTACHED_TEST(addresses_are_used_again_after_the_last_but_never_while_live) {
  const uint64_t tebibyte = MIB * MIB;
  word kept = allocate(1), range = 0, earlier;
  do {
    earlier = range;
    OK(cuMemAddressReserve, AT(&range), tebibyte / 16);
    OK(cuMemAddressFree, range, tebibyte / 16);
  } while (range > earlier);
  assert_int_equal(range, kept + 2 * MIB);
}

ATTACHED_TEST(mapped_memory_counts_until_it_is_both_unmapped_and_released) {
  CUmemAllocationProp kind = {.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  word range, memory;
  OK(cuMemAddressReserve, AT(&range), 2 * CAPACITY);
  assert_int_equal(CALL(cuMemCreate, AT(&memory), CAPACITY, AT(&kind)), cudaErrorMemoryAllocation);
  OK(cuMemCreate, AT(&memory), 20 * MIB, AT(&kind));
  OK(cuMemMap, range, 20 * MIB, 0, memory);
  assert_int_equal(CALL(cuMemMap, range, 20 * MIB, 0, memory), cudaErrorInvalidValue);
  report(range, 512, ON_CUDA, 0);
  OK(cuMemRelease, memory);
  assert_int_equal(free_bytes(), CAPACITY - OVERHEAD - 20 * MIB);
  OK(cuMemUnmap, range, 20 * MIB);
  assert_int_equal(free_bytes(), CAPACITY - OVERHEAD);
  assert_int_equal(mlc_outside_bytes(0), OVERHEAD);
}

ATTACHED_TEST(what_never_holds_a_block_is_outside_the_allocator) {
  word passing = allocate(10 * MIB);
  allocate(4 * MIB);
  new_block(200 * MIB);
  OK(cudaFree, passing);
  allocate(2 * MIB);
  assert_int_equal(mlc_outside_bytes(0), OVERHEAD + 14 * MIB);
}

ATTACHED_TEST(pinned_memory_is_known_and_untouched) {
  word pinned;
  cudaPointerAttributes attributes;
  OK(cudaHostAlloc, AT(&pinned), 64 * MIB);
  assert_int_equal(resident_pages(pinned, 64 * MIB), 0);
  OK(cudaPointerGetAttributes, AT(&attributes), pinned + MIB);
  assert_int_equal(attributes.type, cudaMemoryTypeHost);
  assert_int_equal(CALL(cudaHostRegister, pinned, 8), cudaErrorHostMemoryAlreadyRegistered);
  assert_int_equal(CALL(cudaFree, pinned), cudaErrorInvalidValue);
  OK(cudaFreeHost, pinned);
  OK(cudaPointerGetAttributes, AT(&attributes), pinned);
  assert_int_equal(attributes.type, cudaMemoryTypeUnregistered);
}

/* The cards, and which of them CUDA shows. */
#include <stdlib.h>

#include "program.h"

ATTACHED_TEST(both_layouts_of_the_properties_describe_the_card) {
  setenv("MEMLAB_CARD", "rtx4090", true);
  cudaDeviceProp_12 old;
  cudaDeviceProp_13 new;
  OK(cudaGetDeviceProperties_v2, AT(&old), 0);
  OK(cudaGetDeviceProperties, AT(&new), 0);
  assert_string_equal(old.name, "NVIDIA GeForce RTX 4090");
  assert_string_equal(new.name, old.name);
  assert_true(old.major == 8 && old.minor == 9 && new.major == 8 && new.minor == 9);
  assert_true(old.multiProcessorCount == 128 && new.multiProcessorCount == 128);
  assert_true(old.maxThreadsPerMultiProcessor == 1536 && new.maxThreadsPerMultiProcessor == 1536);
  assert_true(old.totalGlobalMem == CAPACITY && new.totalGlobalMem == CAPACITY);
}

ATTACHED_TEST(a_slice_has_its_share_of_the_multiprocessors) {
  setenv("MEMLAB_CARD", "a100-40gb-3g.20gb", true);
  int count;
  OK(cudaDeviceGetAttribute, AT(&count), cudaDevAttrMultiProcessorCount, 0);
  assert_int_equal(count, 42);
}

ATTACHED_TEST(cuda_shows_the_cards_that_were_named_when_it_was_first_asked) {
  int count;
  OK(nvmlDeviceGetCount_v2, AT(&count));
  assert_int_equal(count, 16);
  setenv("CUDA_VISIBLE_DEVICES", "5,GPU-03,16,1", true);
  OK(cudaGetDeviceCount, AT(&count));
  assert_int_equal(count, 2);
  setenv("CUDA_VISIBLE_DEVICES", "0,1,2", true);
  assert_int_equal(CALL(cudaSetDevice, 2), cudaErrorInvalidDevice);

  OK(cudaSetDevice, 1);
  allocate(2 * MIB);
  word card;
  nvmlMemory_t memory;
  OK(nvmlDeviceGetHandleByIndex_v2, 2, AT(&card));
  OK(nvmlDeviceGetMemoryInfo, card, AT(&memory));
  assert_int_equal(memory.used, OVERHEAD + 2 * MIB);
  OK(cudaSetDevice, 0);
  assert_int_equal(free_bytes(), CAPACITY - OVERHEAD);
}

ATTACHED_TEST(with_no_card_named_there_is_no_device) {
  setenv("CUDA_VISIBLE_DEVICES", "", true);
  int count;
  assert_int_equal(CALL(cudaGetDeviceCount, AT(&count)), cudaErrorNoDevice);
  assert_int_equal(count, 0);
}

ATTACHED_TEST(a_list_that_is_longer_than_the_machine_shows_all_its_cards) {
  setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17", true);
  int count;
  OK(cudaGetDeviceCount, AT(&count));
  assert_int_equal(count, 16);
}

/* One round of use, under threads, across forks, and on a host that runs out of memory. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fake_host.h"
#include "program.h"

#define EMPTY_CARD (CAPACITY - OVERHEAD - NCCL_BYTES)

static bool failure_lasts;

static void use_libraries(void) {
  word handle, tensor, network, matrix;
  OK(cudnnCreate, AT(&handle));
  OK(cudnnCreateTensorDescriptor, AT(&tensor));
  OK(cudnnCreateRNNDescriptor, AT(&network));
  OK(cusparseCreateCsr, AT(&matrix), 2, 2, 1);
  OK(cusparseDestroySpMat, matrix);
  OK(cudnnDestroyRNNDescriptor, network);
  OK(cudnnDestroyTensorDescriptor, tensor);
  OK(cudnnDestroy, handle);
}

/* The block starts with the value. */
static void use_nccl(word block, int32_t value) {
  word group = join(2, 0);
  OK(ncclAllReduce, block, block + 4, 1, ncclInt32, ncclSum, group);
  OK(ncclAllGather, block, block + 8, 1, ncclInt32, group);
  OK(ncclGroupStart, 0);
  OK(ncclSend, block + 4, 1, ncclInt32, 1, group);
  OK(ncclRecv, block + 16, 1, ncclInt32, 1, group);
  OK(ncclGroupEnd, 0);
  assert_holds(block, value, 2 * value, value, value, 2 * value);
  OK(ncclCommDestroy, group);
}

/* Makes each kind of record that the stand-ins keep, and gives it all back. */
static void use_and_give_back(int32_t value) {
  word block = block_of(&value, sizeof value), range, page, pinned;
  int32_t copy;
  OK(cudaMemcpyAsync, AT(&copy), block, sizeof copy);
  assert_int_equal(copy, value);
  use_libraries();
  use_nccl(block, value);

  CUmemAllocationProp kind = {.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  OK(cuMemAddressReserve, AT(&range), 4 * MIB);
  OK(cuMemCreate, AT(&page), 2 * MIB, AT(&kind));
  OK(cuMemMap, range, 2 * MIB, 0, page);
  OK(cudaHostRegister, AT(&copy), sizeof copy);

  word stream, event, graph;
  OK(cudaStreamCreate, AT(&stream));
  OK(cudaEventCreate, AT(&event));
  OK(cudaStreamBeginCapture, stream);
  OK(cudaMemsetAsync, block, 0, sizeof value, stream);
  OK(cudaEventRecord, event, stream);
  OK(cudaStreamEndCapture, stream, AT(&graph));
  OK(cudaEventDestroy, event);
  OK(cudaStreamDestroy, stream);

  OK(cudaHostUnregister, AT(&copy));
  OK(cuMemUnmap, range, 2 * MIB);
  OK(cuMemRelease, page);
  OK(cuMemAddressFree, range);
  report(block, -512, ON_CUDA, 0);
  OK(cudaFree, block);

  /* The program's own memory is its own to lack, as on a real machine. */
  int error = CALL(cudaHostAlloc, AT(&pinned), MIB);
  if (error && !failure_lasts) assert_string_equal(fake_host_failed_call(), "mmap");
  OK(cudaFreeHost, pinned);
}

/* A child leaves by _exit, so LeakSanitizer never looks at it. */
ATTACHED_TEST(what_is_given_back_leaves_nothing_on_the_host) {
  use_and_give_back(1);
  fake_host_fail(0, false);
  use_and_give_back(2);
  size_t size;
  const char *call = fake_host_leak(&size);
  if (call) fail_msg("%s of %zu bytes", call, size);
}

static void *use_repeatedly(void *value) {
  for (int i = 0; i < 200; i++) use_and_give_back(*(int32_t *)value);
  return NULL;
}

ATTACHED_TEST(threads_keep_their_own_values_and_leave_the_card_empty) {
  pthread_t threads[4];
  int32_t values[] = {1, 2, 3, 4};
  for (size_t i = 0; i < COUNT_OF(threads); i++)
    assert_int_equal(pthread_create(&threads[i], NULL, use_repeatedly, &values[i]), 0);
  for (size_t i = 0; i < COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
  assert_int_equal(free_bytes(), EMPTY_CARD);
}

static void *fail_on_another_device(__attribute__((unused)) void *argument) {
  word failed;
  OK(cudaSetDevice, 1);
  assert_int_equal(CALL(cudaMalloc, AT(&failed), CAPACITY), cudaErrorMemoryAllocation);
  return NULL;
}

ATTACHED_TEST(each_thread_has_its_own_device_and_last_error) {
  setenv("CUDA_VISIBLE_DEVICES", "0,1", true);
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, fail_on_another_device, NULL), 0);
  pthread_join(thread, NULL);
  int device;
  OK(cudaGetDevice, AT(&device));
  assert_int_equal(device, 0);
  OK(cudaGetLastError, 0);
}

static atomic_bool is_allocating;

/* It uses the host's heap only under the stand-ins' lock, since ASan's does not survive a fork. */
static void *allocate_until_told(__attribute__((unused)) void *argument) {
  OK(cudaFree, allocate(1));
  for (is_allocating = true; is_allocating;) OK(cudaFree, allocate(1));
  return NULL;
}

static void use_after_fork(__attribute__((unused)) const char *argument) {
  alarm(60); /* A lock that was copied while it was held would hang it. */
  use_and_give_back(-1);
}

ATTACHED_TEST(a_child_that_is_forked_during_an_allocation_can_allocate) {
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, allocate_until_told, NULL), 0);
  while (!is_allocating) sched_yield();
  for (int i = 0; i < 20; i++) assert_int_equal(run_child(use_after_fork, NULL), 0);
  is_allocating = false;
  pthread_join(thread, NULL);
}

enum { NOTHING_FAILED = 3 };
static long failing_turn;

static void use_on_a_failing_host(__attribute__((unused)) const char *argument) {
  fake_host_fail(failing_turn, failure_lasts);
  attach();
  use_and_give_back(7);
  assert_int_equal(convolution_workspace(10, 0), 30 * MIB);
  assert_int_equal(free_bytes(), EMPTY_CARD);
  if (!fake_host_failed_call()) _exit(NOTHING_FAILED);
}

static void fail_each_turn(bool lasts) {
  failure_lasts = lasts;
  int status = 0, refusals = 0;
  for (failing_turn = 1; status != NOTHING_FAILED; failing_turn++) {
    int ending = run_child(use_on_a_failing_host, NULL);
    if (!WIFEXITED(ending)) fail_msg("turn %ld ended in signal %d", failing_turn, WTERMSIG(ending));
    status = WEXITSTATUS(ending);
    if (status == 0 || status == NOTHING_FAILED) continue;
    assert_int_equal(status, 2);
    assert_true(strstr(log_text, "the host has no memory left") ||
                (lasts && strstr(log_text, "the host does not allow the address space")));
    refusals++;
  }
  assert_true(refusals > 20);
}

TEST(a_host_with_no_memory_is_refused_and_never_taken_for_a_full_card) { fail_each_turn(false); }

TEST(the_refusal_needs_no_memory_itself) { fail_each_turn(true); }

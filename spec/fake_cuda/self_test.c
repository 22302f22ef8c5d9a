/* Shows that the fake's checks can fail, and runs the backend's kernels through its interpreter. */
#include <setjmp.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>
#include <cupti_activity.h>

#include "calls.h"
#include "fake_cuda.h"
#include "helpers.h"

#define PAGE UINT64_C(4096)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)
#define MAPPED (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)

#define TEST(name) static void name(__attribute__((unused)) void **state)
#define assert_ok(call) assert_int_equal(call, 0)
#define assert_fails(call, error) assert_int_equal(call, CUDA_ERROR_##error)
#define assert_refused(call, error)                                                                \
  do {                                                                                             \
    assert_fails(call, error);                                                                     \
    assert_int_equal(fake_cuda_violations(), ++expected_violations);                               \
  } while (0)

#define FIELD(name, version, rules) PFN_cu##name##_v##version name;
static struct { CALLS(FIELD) } cu;

static int expected_violations;
static CUcontext context;
static CUstream stream;
static CUmodule module;
static atomic_uint *stop;

static const CUmemLocation host = {CU_MEM_LOCATION_TYPE_HOST, 0};
static CUmemLocation on_card(int id) { return (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, id}; }

static CUresult look_up(const char *name, int version, void *function) {
  return cuGetProcAddress(name, function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL);
}

static void enter_card(int ordinal) {
  static char kernels[32768];
  FILE *file = must(fopen(KERNELS_PATH, "re"));
  assert_in_range(fread(kernels, 1, sizeof kernels, file), 1, sizeof kernels - 1);
  fclose(file);
  assert_ok(cu.DevicePrimaryCtxRetain(&context, ordinal));
  assert_ok(cu.CtxPushCurrent(context));
  assert_ok(cu.StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  assert_ok(cu.ModuleLoadData(&module, kernels));
  assert_ok(cu.MemHostAlloc((void **)&stop, sizeof *stop, MAPPED));
}

static int set_up(__attribute__((unused)) void **state) {
  enter_card(0);
  return 0;
}

static int tear_down(__attribute__((unused)) void **state) {
  assert_ok(cu.MemFreeHost(stop));
  assert_ok(cu.ModuleUnload(module));
  assert_ok(cu.StreamDestroy(stream));
  assert_ok(cu.CtxPopCurrent(NULL));
  assert_int_equal(fake_cuda_live(NULL), 1);
  assert_ok(cu.DevicePrimaryCtxRelease(0));
  assert_int_equal(fake_cuda_violations(), expected_violations);
  return 0;
}

/* On a little-endian host, a narrow parameter reads the low half of its value. */
#define LAUNCH(name, blocks, threads, ...) launch(name, blocks, threads, (uint64_t[9]){__VA_ARGS__})

static void launch(const char *name, unsigned blocks, unsigned threads, uint64_t values[9]) {
  CUfunction kernel;
  void *arguments[9];
  for (size_t i = 0; i < COUNT_OF(arguments); i++) arguments[i] = &values[i];
  assert_ok(cu.ModuleGetFunction(&kernel, module, name));
  assert_ok(cu.LaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, NULL));
}

static void block_stream(void) {
  atomic_store(stop, 0);
  LAUNCH("spin", 1, 1, UINT64_C(1) << 42, address_of(stop));
}

static CUdeviceptr new_managed(size_t size) {
  CUdeviceptr address;
  assert_ok(cu.MemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
  return address;
}

static size_t used_bytes(void) {
  size_t free_bytes, total_bytes;
  assert_ok(cu.MemGetInfo(&free_bytes, &total_bytes));
  return total_bytes - free_bytes;
}

TEST(the_wrong_form_of_a_call_is_a_trap) {
  CUresult (*found)(void);
  assert_ok(look_up("cuMemAlloc", 3010, &found));
  assert_refused(found(), INVALID_VALUE);
  assert_ok(look_up("cuCtxSynchronize", 13000, &found));
  assert_refused(found(), INVALID_VALUE);
  assert_ok(cuGetProcAddress("cuStreamQuery", (void **)&found, 2000, 0, NULL));
  assert_refused(found(), INVALID_VALUE);
  assert_ok(look_up("cuNothing", 13000, &found));
  assert_true(found == NULL);
  assert_fails(look_up("cuInit", 13010, &found), INVALID_VALUE);
}

TEST(contexts_are_checked_and_their_last_release_destroys_leaks) {
  CUcontext other;
  CUevent event;
  assert_ok(cu.CtxPopCurrent(NULL));
  assert_refused(cu.MemFree(0), INVALID_CONTEXT);
  assert_string_equal(fake_cuda_last_violation(), "cuMemFree: no context is current");
  assert_ok(cu.DevicePrimaryCtxRetain(&other, 1));
  assert_ok(cu.CtxPushCurrent(other));
  assert_ok(cu.EventCreate(&event, 0));
  assert_refused(cu.EventRecord(event, stream), INVALID_HANDLE);
  assert_ok(cu.DevicePrimaryCtxRelease(1));
  assert_int_equal(fake_cuda_leaks(), 1);
  assert_refused(cu.EventDestroy(event), CONTEXT_IS_DESTROYED);
  assert_ok(cu.CtxPopCurrent(NULL));
  assert_ok(cu.CtxPushCurrent(context));
}

TEST(a_card_fills_in_granules_and_a_failed_free_still_frees) {
  CUdeviceptr small, large, refused;
  assert_refused(cu.MemAlloc(&refused, 0), INVALID_VALUE);
  assert_ok(cu.MemAlloc(&small, 1));
  assert_ok(cu.MemAlloc(&large, 15 * GIB + 1));
  assert_int_equal(used_bytes(), 15 * GIB + 4 * MIB);
  assert_fails(cu.MemAlloc(&refused, GIB), OUT_OF_MEMORY);
  assert_refused(cu.MemsetD8Async(small, 0, 2, stream), INVALID_VALUE);
  fake_cuda_fail(NULL, 2, CUDA_ERROR_UNKNOWN);
  assert_ok(cu.MemFree(small));
  assert_fails(cu.MemFree(large), UNKNOWN);
  assert_string_equal(fake_cuda_failed_call(), "cuMemFree");
  assert_refused(cu.MemFree(large), INVALID_VALUE);
}

TEST(virtual_memory_needs_access_and_lasts_until_it_is_unmapped) {
  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = on_card(0)};
  CUmemAccessDesc access = {on_card(0), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle handle;
  CUdeviceptr range;
  unsigned char seam[2];
  assert_refused(cu.MemCreate(&handle, MIB, &properties, 0), INVALID_VALUE);
  assert_ok(cu.MemAddressReserve(&range, 8 * MIB, 0, 0, 0));
  for (uint64_t offset = 0; offset < 8 * MIB; offset += 4 * MIB) {
    assert_ok(cu.MemCreate(&handle, 4 * MIB, &properties, 0));
    assert_ok(cu.MemMap(range + offset, 4 * MIB, 0, handle, 0));
    assert_ok(cu.MemRelease(handle));
  }
  assert_refused(cu.MemsetD8Async(range, 7, 1, stream), INVALID_VALUE);
  assert_ok(cu.MemSetAccess(range, 8 * MIB, &access, 1));
  assert_ok(cu.MemsetD8Async(range + 1, 7, 5 * MIB, stream));
  assert_ok(cu.MemcpyAsync(address_of(seam), range + 4 * MIB - 1, 2, stream));
  assert_memory_equal(seam, "\7\7", 2);
  assert_refused(cu.MemUnmap(range, 2 * MIB), INVALID_VALUE);
  assert_refused(cu.MemAddressFree(range, 8 * MIB), INVALID_VALUE);
  assert_int_equal(used_bytes(), 8 * MIB);
  assert_ok(cu.MemUnmap(range, 8 * MIB));
  assert_int_equal(used_bytes(), 0);
  assert_ok(cu.MemAddressFree(range, 8 * MIB));
}

TEST(registered_memory_has_another_address_and_must_outlive_its_registration) {
  void *pages = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  unsigned flags = MAPPED | CU_MEMHOSTREGISTER_READ_ONLY;
  CUdeviceptr alias;
  assert_refused(cu.MemHostRegister(pages, PAGE, MAPPED), INVALID_VALUE);
  assert_ok(cu.MemHostRegister(pages, PAGE, flags));
  assert_int_equal(fake_cuda_flags(address_of(pages)), flags);
  assert_refused(cu.MemHostRegister(pages, 1, flags), HOST_MEMORY_ALREADY_REGISTERED);
  assert_ok(cu.MemHostGetDevicePointer(&alias, pages, 0));
  assert_int_not_equal(alias, address_of(pages));
  assert_refused(cu.MemsetD8Async(alias, 0, 1, stream), INVALID_VALUE);
  mprotect(pages, PAGE, PROT_NONE); /* After munmap, something else could take the place. */
  assert_ok(cu.MemHostUnregister(pages));
  expected_violations++;
  munmap(pages, PAGE);
}

TEST(advice_covers_whole_pages_and_attachment_ends_with_its_stream) {
  CUdeviceptr start = new_managed(2 * MIB);
  CUmem_advise advice = CU_MEM_ADVISE_SET_ACCESSED_BY;
  CUmem_range_attribute attribute = CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY;
  int32_t slots[3], expected[3] = {1, -1, -2};
  assert_refused(cu.MemAdvise(start, 1, advice, on_card(-1)), INVALID_DEVICE);
  assert_ok(cu.MemAdvise(start + PAGE - 1, 2, advice, host));
  assert_ok(cu.MemAdvise(start, 2 * MIB, advice, on_card(1)));
  assert_ok(cu.MemAdvise(start, PAGE, advice, on_card(0)));
  assert_ok(cu.MemRangeGetAttribute(slots, sizeof slots, attribute, start, 2 * PAGE));
  assert_memory_equal(slots, expected, sizeof slots);
  assert_refused(cu.MemRangeGetAttribute(slots, 6, attribute, start, 1), INVALID_VALUE);
  assert_refused(cu.MemPrefetchAsync(start, 1, host, 1, stream), INVALID_VALUE);

  CUstream side;
  assert_ok(cu.StreamCreate(&side, CU_STREAM_NON_BLOCKING));
  assert_ok(cu.StreamAttachMemAsync(side, start, 0, CU_MEM_ATTACH_SINGLE));
  assert_int_equal(fake_cuda_attachment(start), CU_MEM_ATTACH_SINGLE);
  assert_ok(cu.StreamDestroy(side));
  assert_int_equal(fake_cuda_attachment(start), CU_MEM_ATTACH_GLOBAL);
  assert_ok(cu.MemFree(start));
}

static void call_driver(void *result) { *(CUresult *)result = cu.CtxSynchronize(); }

TEST(work_is_asynchronous_and_outlives_its_stream) {
  CUstream side;
  CUevent start, end;
  CUresult from_callback = CUDA_SUCCESS;
  float milliseconds;
  assert_refused(cu.StreamCreate(&side, 0), INVALID_VALUE);
  assert_refused(cu.StreamQuery(NULL), INVALID_HANDLE);
  assert_ok(cu.StreamCreate(&side, CU_STREAM_NON_BLOCKING));
  assert_ok(cu.EventCreate(&start, 0));
  assert_ok(cu.EventCreate(&end, 0));
  assert_ok(cu.EventQuery(end));
  assert_refused(cu.EventElapsedTime(&milliseconds, start, end), INVALID_HANDLE);

  block_stream();
  assert_ok(cu.EventRecord(start, stream));
  assert_ok(cu.EventRecord(end, stream));
  assert_ok(cu.StreamWaitEvent(side, end, 0));
  assert_ok(cu.LaunchHostFunc(side, call_driver, &from_callback));
  assert_fails(cu.StreamQuery(side), NOT_READY);
  assert_fails(cu.EventElapsedTime(&milliseconds, start, end), NOT_READY);
  assert_ok(cu.StreamDestroy(side));
  atomic_store(stop, 1);
  assert_ok(cu.MemFree(new_managed(1)));
  assert_refused(from_callback, NOT_PERMITTED);
  assert_ok(cu.EventElapsedTime(&milliseconds, start, end));
  assert_ok(cu.EventDestroy(start));
  assert_ok(cu.EventDestroy(end));
}

TEST(spin_takes_its_time) {
  uint64_t start = nanoseconds_now();
  atomic_store(stop, 0);
  LAUNCH("spin", 1, 1, 5000000, address_of(stop));
  assert_ok(cu.StreamSynchronize(stream));
  assert_true(nanoseconds_now() - start >= 5000000);
}

TEST(a_shuffled_touch_visits_each_page_once) {
  enum { COUNT = 50 };
  CUdeviceptr first = new_managed(COUNT * PAGE);
  uint64_t loads[COUNT], visited = 0;
  LAUNCH("touch", 2, 4, first, first + COUNT * PAGE - 1, COUNT, PAGE, 0xC0FFEE1234, 63, 3, 1,
         0 /* Too few accesses to read `stop`. */);
  assert_ok(cu.MemFree(first));
  assert_int_equal(fake_cuda_launch_blocks(), 2);
  assert_int_equal(fake_cuda_launch_block_threads(), 4);
  assert_int_equal(fake_cuda_launch_loads(loads, COUNT), COUNT);
  for (size_t i = 0; i < COUNT; i++) visited |= UINT64_C(1) << ((loads[i] - first) / PAGE);
  assert_int_equal(visited, (UINT64_C(1) << COUNT) - 1);
}

TEST(a_kernel_copies_what_was_staged_from_pageable_memory) {
  char text[] = "some bytes";
  CUdeviceptr from, to = new_managed(sizeof text);
  assert_ok(cu.MemAlloc(&from, sizeof text));
  block_stream();
  assert_ok(cu.MemcpyAsync(from, address_of(text), sizeof text, stream));
  text[0] = '?';
  LAUNCH("copy_bytes", 2, 2, to, from, sizeof text);
  atomic_store(stop, 1);
  assert_ok(cu.MemFree(from));
  assert_string_equal(pointer_to(to), "some bytes");
  assert_ok(cu.MemFree(to));
}

#define assert_adds(type, is_float, left, right, sum)                                              \
  do {                                                                                             \
    CUdeviceptr at = new_managed(3 * sizeof(type));                                                \
    memcpy(pointer_to(at), (__typeof__(type)[]){0, left, right}, 3 * sizeof(type));                \
    LAUNCH("add_elements", 1, 2, at, at + sizeof(type), at + 2 * sizeof(type), 1, sizeof(type),    \
           is_float);                                                                              \
    assert_ok(cu.StreamSynchronize(stream));                                                       \
    assert_true(*(type *)pointer_to(at) == (sum));                                                 \
    assert_ok(cu.MemFree(at));                                                                     \
  } while (0)

TEST(elements_of_each_type_add_up) {
  assert_adds(int32_t, false, -5, 7, 2);
  assert_adds(uint64_t, false, 3 * GIB, 5 * GIB, 8 * GIB);
  assert_adds(float, true, 1.5F, 2.25F, 3.75F);
  assert_adds(double, true, 0.1, 0.2, 0.1 + 0.2);
}

TEST(unknown_ptx_is_refused) {
  CUmodule refused;
  assert_refused(cu.ModuleLoadData(&refused, ".version 6.3 .target sm_60 .address_size 64 "
                                             ".visible .entry k(.param .u64 p) { trap; }"),
                 INVALID_PTX);
}

static uint64_t counted_bytes;

static void lend_buffer(uint8_t **buffer, size_t *size, size_t *most_records) {
  *size = 2 * sizeof(CUpti_ActivityUnifiedMemoryCounter3);
  *buffer = malloc(*size);
  *most_records = 0;
}

static void read_buffer(__attribute__((unused)) CUcontext from, __attribute__((unused)) uint32_t id,
                        uint8_t *buffer, __attribute__((unused)) size_t size, size_t used) {
  CUpti_Activity *record = NULL;
  while (cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS)
    counted_bytes += ((CUpti_ActivityUnifiedMemoryCounter3 *)record)->value;
  free(buffer);
}

TEST(cupti_delivers_the_configured_kinds) {
  CUpti_ActivityKind counters = CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER;
  CUpti_ActivityUnifiedMemoryCounterConfig config = {
      CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES,
      CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD, .enable = 1};
  size_t dropped;
  assert_ok(cuptiActivityRegisterCallbacks(lend_buffer, read_buffer));
  assert_int_equal(cuptiActivityEnable(counters), CUPTI_ERROR_NOT_READY);
  expected_violations++;
  assert_ok(cuptiActivityConfigureUnifiedMemoryCounter(&config, 1));
  assert_ok(cuptiActivityEnable(counters));
  for (int i = 0; i < 6; i++) fake_cupti_queue(1 + i % 2, PAGE, 0, 0, 0, 0);
  fake_cupti_drop(4);
  assert_ok(cuptiActivityFlushAll(0));
  assert_int_equal(counted_bytes, 3 * PAGE);
  assert_ok(cuptiActivityGetNumDroppedRecords(NULL, 0, &dropped));
  assert_int_equal(dropped, 4);
  assert_ok(cuptiActivityGetNumDroppedRecords(NULL, 0, &dropped));
  assert_int_equal(dropped, 0);
}

/* What needs a process of its own. Returns the last result. */
static CUresult run_child(const char *scenario) {
  TRY(cuInit(0));
  enter_card(1);
  CUdeviceptr address = 0;
  cu.MemAllocManaged(&address, PAGE, CU_MEM_ATTACH_GLOBAL); /* The card may not support it. */
  if (strcmp(scenario, "overrun") == 0) {
    fake_cuda_expect_problems();
    LAUNCH("copy_bytes", 1, 1, address, address, PAGE + 1);
    assert_refused(cu.StreamSynchronize(stream), ILLEGAL_ADDRESS);
    return cu.MemAlloc(&address, 1);
  }
  if (strcmp(scenario, "leak") != 0) cu.MemFree(address);
  if (strcmp(scenario, "violate") == 0) cu.MemFree(address);
  cu.StreamDestroy(stream);
  return cu.ModuleUnload(module);
}

static int exit_status_of(char *scenario, char *setting) {
  pid_t child;
  int status;
  char *arguments[] = {"/proc/self/exe", scenario, NULL}, *environment[] = {setting, NULL};
  assert_ok(posix_spawn(&child, arguments[0], NULL, NULL, arguments, environment));
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_true(WIFEXITED(status));
  return WEXITSTATUS(status);
}

TEST(a_process_may_keep_pinned_memory_and_nothing_else) {
  assert_int_equal(exit_status_of("tidy", NULL), 0);
  assert_int_equal(exit_status_of("leak", NULL), 99);
  assert_int_equal(exit_status_of("violate", NULL), 99);
}

TEST(an_overrun_poisons_the_context) {
  assert_int_equal(exit_status_of("overrun", NULL), CUDA_ERROR_ILLEGAL_ADDRESS % 256);
}

TEST(the_environment_describes_the_machine) {
  assert_fails(exit_status_of("tidy", "FAKE_CUDA_CARDS=0"), NO_DEVICE);
  assert_fails(exit_status_of("tidy", "FAKE_CUDA_INIT_RESULT=34"), STUB_LIBRARY);
  assert_fails(exit_status_of("tidy", "FAKE_CUDA_FAIL=cuModuleUnload:1:4"), DEINITIALIZED);
  assert_int_equal(exit_status_of("leak", "FAKE_CUDA_ATTRIBUTES=89=0,1:83=0"), 0);
  assert_int_equal(exit_status_of("leak", "FAKE_CUDA_ATTRIBUTES=0:83=0"), 99);
}

#define LOOK_UP(name, version, rules) look_up("cu" #name, version, &cu.name);
#define ON_CARD(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(int count, char **arguments) {
  CALLS(LOOK_UP)
  if (count > 1) return (int)run_child(arguments[1]);
  fake_cuda_expect_problems();
  assert_refused(cu.DeviceGetCount(&count), NOT_INITIALIZED);
  assert_ok(cuInit(0));
  const struct CMUnitTest tests[] = {
      ON_CARD(the_wrong_form_of_a_call_is_a_trap),
      ON_CARD(contexts_are_checked_and_their_last_release_destroys_leaks),
      ON_CARD(a_card_fills_in_granules_and_a_failed_free_still_frees),
      ON_CARD(virtual_memory_needs_access_and_lasts_until_it_is_unmapped),
      ON_CARD(registered_memory_has_another_address_and_must_outlive_its_registration),
      ON_CARD(advice_covers_whole_pages_and_attachment_ends_with_its_stream),
      ON_CARD(work_is_asynchronous_and_outlives_its_stream),
      ON_CARD(spin_takes_its_time),
      ON_CARD(a_shuffled_touch_visits_each_page_once),
      ON_CARD(a_kernel_copies_what_was_staged_from_pageable_memory),
      ON_CARD(elements_of_each_type_add_up),
      ON_CARD(unknown_ptx_is_refused),
      ON_CARD(cupti_delivers_the_configured_kinds),
      ON_CARD(a_process_may_keep_pinned_memory_and_nothing_else),
      ON_CARD(an_overrun_poisons_the_context),
      ON_CARD(the_environment_describes_the_machine),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "backend/host/ranges.h"

#include <errno.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "backend/backend.h"
#include "core/error.h"

enum { ALIGNMENT = 512 }; /* The coarsest that any policy promises its blocks. */

typedef struct range {
  uint64_t address, bytes;
  uint32_t references;
  bool is_mapping;
} range;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *ranges; /* A tsearch tree, in which ranges that overlap compare equal. */

static int compare_ranges(const void *left, const void *right) {
  const range *a = left, *b = right;
  return (a->address >= b->address + b->bytes) - (b->address >= a->address + a->bytes);
}

static range *find(uint64_t address) {
  range **found = tfind(&(range){.address = address, .bytes = 1}, &ranges, compare_ranges);
  return found ? *found : NULL;
}

static void give_back(void *memory, uint64_t bytes, bool is_mapping) {
  if (is_mapping)
    munmap(memory, bytes);
  else
    free(memory);
}

static ml_status add(void *memory, uint64_t bytes, bool is_mapping, uint64_t *address) {
  *address = (uintptr_t)memory;
  range *added = malloc(sizeof *added);
  if (added) {
    *added = (range){*address, bytes, 1, is_mapping};
    pthread_mutex_lock(&lock);
    bool listed = tsearch(added, &ranges, compare_ranges) != NULL;
    pthread_mutex_unlock(&lock);
    if (listed) return ML_OK; /* NOLINT(clang-analyzer-unix.Malloc): the tree owns it */
  }
  free(added);
  give_back(memory, bytes, is_mapping);
  return ml_fail_no_host_memory();
}

ml_status ml_range_allocate(uint64_t bytes, uint64_t *address) {
  void *memory;
  if (posix_memalign(&memory, ALIGNMENT, bytes) != 0) return ML_OUT_OF_MEMORY;
  return add(memory, bytes, false, address);
}

ml_status ml_range_map(int file, uint64_t bytes, uint64_t *address) {
  int flags = MAP_PRIVATE | (file == ML_NO_FILE ? MAP_ANONYMOUS : 0);
  void *memory = mmap(NULL, bytes, PROT_READ, flags, file, 0);
  if (memory != MAP_FAILED) return add(memory, bytes, true, address);
  if (errno == ENOMEM) return ML_OUT_OF_MEMORY;
  return ml_fail(ML_SYSTEM_ERROR, "cannot map the file: %s", strerror(errno));
}

ml_status ml_range_reserve(uint64_t bytes, uint64_t *address) {
  void *memory = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, ML_NO_FILE, 0);
  return memory == MAP_FAILED ? ML_OUT_OF_MEMORY : add(memory, bytes, true, address);
}

ml_status ml_range_hold(uint64_t address, uint64_t bytes) {
  pthread_mutex_lock(&lock);
  range *held = find(address);
  bool covered = held && address + bytes <= held->address + held->bytes;
  if (covered) held->references++;
  pthread_mutex_unlock(&lock);
  return covered ? ML_OK : ml_fail(ML_INVALID_BLOCK, "the block's memory is already released");
}

void ml_range_release(uint64_t address) {
  pthread_mutex_lock(&lock);
  range *held = find(address);
  bool unused = held && --held->references == 0;
  if (unused) tdelete(held, &ranges, compare_ranges);
  pthread_mutex_unlock(&lock);

  if (!unused) return;
  give_back(ml_pointer_to(held->address), held->bytes, held->is_mapping);
  free(held);
}

#include "memory.h"

#include <string.h>
#include <sys/mman.h>

#include "fake_cuda.h"
#include "streams.h"

CUresult map_backing(uint64_t size, uint64_t alignment, backing *mapped) {
  if (size >= ALIAS_OFFSET) return CUDA_ERROR_OUT_OF_MEMORY;
  mapped->length = size + (alignment == PAGE ? 0 : alignment);
  mapped->pages = mmap(NULL, mapped->length, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped->pages == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  uint64_t first = address_of(mapped->pages);
  mapped->bytes = pointer_to(alignment < PAGE ? first + alignment : round_up(first, alignment));
  /* The driver does not clear memory. Soiling all of it would cost its whole size. */
  memset(mapped->bytes, 0xA5, smaller(size, 64));
  return CUDA_SUCCESS;
}

void unmap_backing(const backing *mapped) { munmap(mapped->pages, mapped->length); }

void allow_every_card(memory *shared, CUmemAccess_flags access) {
  for (int i = 0; i < card_count; i++) shared->access[i] = access;
}

bool free_after_work(resource_kind kind, uint64_t start) {
  resource *freed = find_start(kind, start);
  if (!freed) return false;
  await(work_of(freed->owner));
  freed = find_start(kind, start); /* Another thread may have freed it meanwhile. */
  if (freed) destroy_resource(freed);
  return freed != NULL;
}

/* By the address that the host would use, or that the allocating call returned. */
static const memory *memory_at(uint64_t address) {
  static const resource_kind kinds[] = {DEVICE, MAPPING, MANAGED, PINNED, REGISTERED};
  const memory *found = NULL;
  for (size_t i = 0; !found && i < COUNT_OF(kinds); i++) found = find_overlap(kinds[i], address, 1);
  return found;
}

static window window_on(const memory *seen, uint64_t offset, CUmemAccess_flags access) {
  if (access == CU_MEM_ACCESS_FLAGS_PROT_NONE) return (window){0};
  return (window){.start = seen->base.start + offset,
                  .size = seen->base.size,
                  .bytes = seen->backing.bytes,
                  .kind = seen->base.kind,
                  .is_writable = access == CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
}

window kernel_window(const card *user, uint64_t address) {
  const memory *seen = find_overlap(REGISTERED, address - ALIAS_OFFSET, 1);
  if (seen) return window_on(seen, ALIAS_OFFSET, seen->access[user->ordinal]);
  seen = memory_at(address);
  if (!seen || seen->base.kind == REGISTERED) return (window){0};
  return window_on(seen, 0, seen->access[user->ordinal]);
}

static CUmemAccess_flags copy_access(const memory *seen) {
  if (seen->base.kind == REGISTERED && (seen->flags & CU_MEMHOSTREGISTER_READ_ONLY))
    return CU_MEM_ACCESS_FLAGS_PROT_READ;
  if (seen->base.kind != MAPPING) return CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  CUmemAccess_flags widest = CU_MEM_ACCESS_FLAGS_PROT_NONE;
  for (int i = 0; i < card_count; i++) widest |= seen->access[i];
  return widest;
}

window copy_window(uint64_t address) {
  const memory *seen = find_overlap(REGISTERED, address - ALIAS_OFFSET, 1);
  if (seen) return window_on(seen, ALIAS_OFFSET, copy_access(seen));
  seen = memory_at(address);
  return seen ? window_on(seen, 0, copy_access(seen)) : (window){0};
}

bool is_pageable(uint64_t address) {
  return address >= PAGE && address < ALIAS_OFFSET && !memory_at(address);
}

int fake_cuda_flags(uint64_t address) {
  LOCK();
  const memory *found = address < ALIAS_OFFSET ? memory_at(address) : NULL;
  return found ? (int)found->flags : -1;
}

/* A card's capacity, and plain allocations from it. */
#include "memory.h"

static bool is_small(uint64_t size) { return size <= GRANULE / 2; }

static uint64_t *tally_for(card *owner, uint64_t size) {
  return is_small(size) ? &owner->small_bytes : &owner->large_bytes;
}

static uint64_t charge_for(uint64_t size) {
  return round_up(size, is_small(size) ? SMALL_ALIGNMENT : GRANULE);
}

static uint64_t used_bytes(const card *owner) {
  return round_up(owner->small_bytes, GRANULE) + owner->large_bytes;
}

CUresult take_card_memory(card *owner, uint64_t size, backing *taken) {
  if (size > card_capacity) return CUDA_ERROR_OUT_OF_MEMORY;
  *tally_for(owner, size) += charge_for(size);
  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  if (used_bytes(owner) <= card_capacity) result = map_backing(size, PAGE, taken);
  if (result != CUDA_SUCCESS) *tally_for(owner, size) -= charge_for(size);
  return result;
}

void return_card_memory(card *owner, uint64_t size, const backing *taken) {
  *tally_for(owner, size) -= charge_for(size);
  unmap_backing(taken);
}

CUresult fake_cuMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
  ENTER(MemGetInfo);
  *free_bytes = card_capacity - used_bytes(current_card());
  *total_bytes = card_capacity;
  return CUDA_SUCCESS;
}

static void dispose(void *record) {
  memory *freed = record;
  return_card_memory(freed->base.owner, freed->base.size, &freed->backing);
}

CUresult fake_cuMemAlloc(CUdeviceptr *address, size_t size) {
  ENTER(MemAlloc);
  REQUIRE(size > 0, INVALID_VALUE, "the size is 0");
  memory made = {.base = {DEVICE, .size = size, .owner = current_card(), .dispose = dispose}};
  TRY(take_card_memory(current_card(), size, &made.backing));
  made.base.start = make_up_address(size, is_small(size) ? SMALL_ALIGNMENT : GRANULE);
  made.access[current_card()->ordinal] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  *address = add_resource(&made.base, sizeof made);
  return CUDA_SUCCESS;
}

CUresult fake_cuMemFree(CUdeviceptr address) {
  ENTER(MemFree);
  REQUIRE(address == 0 || free_after_work(DEVICE, address) || free_after_work(MANAGED, address),
          INVALID_VALUE, "no device or managed allocation starts at %#llx", address);
  return late_error();
}

/* Address ranges, the handles that hold a card's memory, and the mappings between them. */
#include "memory.h"

/* Lives until it is both released and unmapped. */
typedef struct physical {
  card *owner;
  uint64_t size;
  backing backing;
  int references;
} physical;

/* A handle or a mapping. */
typedef struct view {
  memory memory;
  physical *physical;
} view;

static void dispose(void *record) {
  physical *held = ((view *)record)->physical;
  if (--held->references > 0) return;
  return_card_memory(held->owner, held->size, &held->backing);
  free(held);
}

static uint64_t add_view(resource_kind kind, uint64_t start, uint64_t size, physical *held) {
  view made = {{.base = {kind, start, size, .dispose = dispose}, .backing = held->backing}, held};
  held->references++;
  return add_resource(&made.memory.base, sizeof made);
}

static CUresult check_granules(uint64_t start, uint64_t size) {
  REQUIRE(size > 0, INVALID_VALUE, "the size is 0");
  REQUIRE((start | size) % GRANULE == 0, INVALID_VALUE, "not a multiple of the granularity");
  return CUDA_SUCCESS;
}

static CUresult check_location(CUmemLocation location) {
  REQUIRE(location.type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE, "the location is no card");
  TRY(check_ordinal(location.id));
  bool is_supported = HAS(&cards[location.id], VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
  return is_supported ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult check_properties(const CUmemAllocationProp *properties) {
  REQUIRE(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE,
          "the type is not PINNED");
  REQUIRE(!properties->requestedHandleTypes && !properties->win32HandleMetaData &&
              !properties->allocFlags.compressionType && !properties->allocFlags.usage,
          INVALID_VALUE, "the unused properties are not zero");
  return check_location(properties->location);
}

static CUresult check_whole_mappings(uint64_t start, uint64_t size) {
  TRY(check_granules(start, size));
  for (uint64_t done = 0; done < size;) {
    const resource *mapping = find_start(MAPPING, start + done);
    REQUIRE(mapping && mapping->size <= size - done, INVALID_VALUE, "not a run of whole mappings");
    done += mapping->size;
  }
  return CUDA_SUCCESS;
}

CUresult fake_cuMemGetAllocationGranularity(size_t *granularity,
                                            const CUmemAllocationProp *properties,
                                            CUmemAllocationGranularity_flags option) {
  ENTER(MemGetAllocationGranularity);
  REQUIRE(option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED, INVALID_VALUE, "unknown option");
  TRY(check_properties(properties));
  *granularity = GRANULE;
  return CUDA_SUCCESS;
}

CUresult fake_cuMemAddressReserve(CUdeviceptr *start, size_t size, size_t alignment,
                                  CUdeviceptr hint, unsigned long long flags) {
  ENTER(MemAddressReserve);
  REQUIRE(flags == 0, INVALID_VALUE, "the flags must be 0");
  REQUIRE((alignment & (alignment - 1)) == 0, INVALID_VALUE, "the alignment is no power of two");
  TRY(check_granules(hint, size));
  if ((size | alignment) >= ALIAS_OFFSET) return CUDA_ERROR_OUT_OF_MEMORY;
  uint64_t address = make_up_address(size, alignment > GRANULE ? alignment : GRANULE);
  *start = add_resource(&(resource){RANGE, .start = address, .size = size}, sizeof(resource));
  return CUDA_SUCCESS;
}

CUresult fake_cuMemAddressFree(CUdeviceptr start, size_t size) {
  ENTER(MemAddressFree);
  resource *range = find_start(RANGE, start);
  REQUIRE(range && range->size == size, INVALID_VALUE, "not exactly a reserved range");
  REQUIRE(!find_overlap(MAPPING, start, size), INVALID_VALUE, "the range still has mappings");
  destroy_resource(range);
  return late_error();
}

CUresult fake_cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                          const CUmemAllocationProp *properties, unsigned long long flags) {
  ENTER(MemCreate);
  REQUIRE(flags == 0, INVALID_VALUE, "the flags must be 0");
  TRY(check_granules(0, size));
  TRY(check_properties(properties));
  physical made = {.owner = &cards[properties->location.id], .size = size};
  TRY(take_card_memory(made.owner, size, &made.backing));
  physical *held = must(malloc(sizeof made));
  *held = made;
  *handle = add_view(HANDLE, 0, 0, held);
  return CUDA_SUCCESS;
}

CUresult fake_cuMemRelease(CUmemGenericAllocationHandle handle) {
  ENTER(MemRelease);
  resource *released = find_start(HANDLE, handle);
  REQUIRE(released, INVALID_VALUE, "not a live handle");
  destroy_resource(released);
  return late_error();
}

CUresult fake_cuMemMap(CUdeviceptr start, size_t size, size_t offset,
                       CUmemGenericAllocationHandle handle, unsigned long long flags) {
  ENTER(MemMap);
  REQUIRE(offset == 0 && flags == 0, INVALID_VALUE, "the offset and the flags must be 0");
  TRY(check_granules(start, size));
  const view *source = find_start(HANDLE, handle);
  REQUIRE(source, INVALID_VALUE, "not a live handle");
  REQUIRE(size == source->physical->size, NOT_SUPPORTED, "the size is not that of the handle");
  REQUIRE(find_holder(RANGE, start, size), INVALID_VALUE, "not within a reserved range");
  REQUIRE(!find_overlap(MAPPING, start, size), INVALID_VALUE, "already mapped");
  add_view(MAPPING, start, size, source->physical);
  return CUDA_SUCCESS;
}

/* The driver does not promise to wait here, so work that still needs the memory faults. */
CUresult fake_cuMemUnmap(CUdeviceptr start, size_t size) {
  ENTER(MemUnmap);
  TRY(check_whole_mappings(start, size));
  for (resource *mapping; (mapping = find_overlap(MAPPING, start, size));)
    destroy_resource(mapping);
  return late_error();
}

CUresult fake_cuMemSetAccess(CUdeviceptr start, size_t size, const CUmemAccessDesc *grants,
                             size_t count) {
  ENTER(MemSetAccess);
  REQUIRE(count > 0, INVALID_VALUE, "no access is described");
  TRY(check_whole_mappings(start, size));
  for (size_t i = 0; i < count; i++) {
    TRY(check_location(grants[i].location));
    REQUIRE(grants[i].flags <= CU_MEM_ACCESS_FLAGS_PROT_READ ||
                grants[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
            INVALID_VALUE, "unknown flags");
  }
  pthread_rwlock_wrlock(&layout_lock);
  for (uint64_t done = 0; done < size;) {
    memory *mapping = find_start(MAPPING, start + done);
    for (size_t i = 0; i < count; i++) mapping->access[grants[i].location.id] = grants[i].flags;
    done += mapping->base.size;
  }
  pthread_rwlock_unlock(&layout_lock);
  return CUDA_SUCCESS;
}

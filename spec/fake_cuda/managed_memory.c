/* Managed memory. Advice is kept for each page, but nothing moves: it is all host memory. */
#include "fake_cuda.h"
#include "memory.h"
#include "streams.h"

/* A place is a processor's id less CU_DEVICE_INVALID, so that a zeroed page has no advice. */
enum { NOWHERE, HOST_PLACE, FIRST_CARD_PLACE };

typedef struct advice {
  uint16_t accessors; /* A bit for each place. */
  uint8_t preferred, last_prefetch;
  bool is_read_mostly;
} advice;

typedef struct managed {
  memory memory;
  advice *pages;
  unsigned attachment;
  uint64_t attached_stream;
} managed;

typedef struct page_run {
  advice *first, *end;
} page_run;

static int32_t id_of(int place) { return place + CU_DEVICE_INVALID; }

static void dispose(void *record) {
  managed *freed = record;
  unmap_backing(&freed->memory.backing);
  free(freed->pages);
}

CUresult fake_cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
  ENTER(MemAllocManaged);
  REQUIRE(size > 0, INVALID_VALUE, "the size is 0");
  REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST, INVALID_VALUE,
          "the flags must be ATTACH_GLOBAL or ATTACH_HOST");
  if (!HAS(current_card(), MANAGED_MEMORY)) return CUDA_ERROR_NOT_SUPPORTED;
  managed made = {
      {{MANAGED, .size = size, .owner = current_card(), .dispose = dispose}, .flags = flags},
      .attachment = flags};
  TRY(map_backing(size, size <= GRANULE / 2 ? SMALL_ALIGNMENT : GRANULE, &made.memory.backing));
  made.memory.base.start = address_of(made.memory.backing.bytes);
  made.pages = must(calloc(size / PAGE + 2, sizeof *made.pages));
  allow_every_card(&made.memory, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  *address = add_resource(&made.memory.base, sizeof made);
  return CUDA_SUCCESS;
}

static CUresult find_pages(uint64_t start, uint64_t size, page_run *run) {
  REQUIRE(size > 0, INVALID_VALUE, "the size is 0");
  const managed *holder = find_holder(MANAGED, start, size);
  REQUIRE(holder, INVALID_VALUE, "not within a managed allocation");
  uint64_t first_page = holder->memory.base.start / PAGE;
  run->first = holder->pages + (start / PAGE - first_page);
  run->end = holder->pages + (round_up(start + size, PAGE) / PAGE - first_page);
  return CUDA_SUCCESS;
}

static CUresult find_place(CUmemLocation location, uint8_t *place) {
  *place = HOST_PLACE;
  if (location.type == CU_MEM_LOCATION_TYPE_HOST) return CUDA_SUCCESS;
  REQUIRE(location.type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE,
          "the location's type is neither DEVICE nor HOST");
  TRY(check_ordinal(location.id));
  if (!HAS(&cards[location.id], CONCURRENT_MANAGED_ACCESS)) return CUDA_ERROR_INVALID_DEVICE;
  *place = (uint8_t)(FIRST_CARD_PLACE + location.id);
  return CUDA_SUCCESS;
}

CUresult fake_cuMemAdvise(CUdeviceptr start, size_t size, CUmem_advise given,
                          CUmemLocation location) {
  ENTER(MemAdvise);
  page_run run;
  uint8_t place = NOWHERE;
  TRY(find_pages(start, size, &run));
  if (given == CU_MEM_ADVISE_SET_PREFERRED_LOCATION || given == CU_MEM_ADVISE_SET_ACCESSED_BY ||
      given == CU_MEM_ADVISE_UNSET_ACCESSED_BY)
    TRY(find_place(location, &place));
  for (advice *page = run.first; page < run.end; page++) {
    switch (given) {
    case CU_MEM_ADVISE_SET_READ_MOSTLY: page->is_read_mostly = true; break;
    case CU_MEM_ADVISE_UNSET_READ_MOSTLY: page->is_read_mostly = false; break;
    case CU_MEM_ADVISE_SET_PREFERRED_LOCATION:
    case CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION: page->preferred = place; break;
    case CU_MEM_ADVISE_SET_ACCESSED_BY: page->accessors |= (uint16_t)(1U << place); break;
    case CU_MEM_ADVISE_UNSET_ACCESSED_BY: page->accessors &= (uint16_t) ~(1U << place); break;
    default: return REFUSE(INVALID_VALUE, "unknown advice");
    }
  }
  return CUDA_SUCCESS;
}

CUresult fake_cuMemPrefetchAsync(CUdeviceptr start, size_t size, CUmemLocation location,
                                 unsigned flags, CUstream handle) {
  ENTER(MemPrefetchAsync);
  stream *on;
  page_run run;
  uint8_t place;
  REQUIRE(flags == 0, INVALID_VALUE, "the flags must be 0");
  TRY(find_stream(handle, &on));
  TRY(find_pages(start, size, &run));
  TRY(find_place(location, &place));
  if (!HAS(on->base.owner, CONCURRENT_MANAGED_ACCESS)) return CUDA_ERROR_INVALID_DEVICE;
  for (advice *page = run.first; page < run.end; page++) page->last_prefetch = place;
  return CUDA_SUCCESS;
}

static advice common_advice(page_run run) {
  advice common = *run.first;
  for (const advice *page = run.first; page < run.end; page++) {
    common.accessors &= page->accessors;
    common.is_read_mostly &= page->is_read_mostly;
    if (page->preferred != common.preferred) common.preferred = NOWHERE;
    if (page->last_prefetch != common.last_prefetch) common.last_prefetch = NOWHERE;
  }
  return common;
}

/* The driver promises no order, so this one is neither rising nor falling: 1, -1, 0, 2, 3... */
static void list_accessors(unsigned accessors, int32_t *slots, size_t count) {
  static const int first_places[] = {FIRST_CARD_PLACE + 1, HOST_PLACE, FIRST_CARD_PLACE};
  size_t used = 0;
  for (size_t i = 0; i <= MAX_CARDS && used < count; i++) {
    int place = i < COUNT_OF(first_places) ? first_places[i] : HOST_PLACE + (int)i;
    if (accessors & (1U << place)) slots[used++] = id_of(place);
  }
  while (used < count) slots[used++] = id_of(NOWHERE);
}

CUresult fake_cuMemRangeGetAttribute(void *data, size_t data_size, CUmem_range_attribute attribute,
                                     CUdeviceptr start, size_t size) {
  ENTER(MemRangeGetAttribute);
  int32_t *slots = data;
  page_run run;
  bool is_list = attribute == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY;
  REQUIRE(is_list ? data_size > 0 && data_size % 4 == 0 : data_size == 4, INVALID_VALUE,
          "the attribute does not take %zu bytes", data_size);
  TRY(find_pages(start, size, &run));
  advice all = common_advice(run);
  switch (attribute) {
  case CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY: *slots = all.is_read_mostly; break;
  case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION: *slots = id_of(all.preferred); break;
  case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION: *slots = id_of(all.last_prefetch); break;
  case CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY:
    list_accessors(all.accessors, slots, data_size / 4);
    break;
  default: return REFUSE(INVALID_VALUE, "unknown attribute");
  }
  return CUDA_SUCCESS;
}

CUresult fake_cuStreamAttachMemAsync(CUstream handle, CUdeviceptr start, size_t size,
                                     unsigned flags) {
  ENTER(StreamAttachMemAsync);
  stream *on;
  TRY(find_stream(handle, &on));
  managed *attached = find_start(MANAGED, start);
  REQUIRE(attached && (size == 0 || size == attached->memory.base.size), INVALID_VALUE,
          "not a whole managed allocation");
  REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST ||
              flags == CU_MEM_ATTACH_SINGLE,
          INVALID_VALUE, "unknown flags");
  attached->attachment = flags;
  attached->attached_stream = flags == CU_MEM_ATTACH_SINGLE ? on->base.start : 0;
  return CUDA_SUCCESS;
}

void detach_from(uint64_t stream_handle) {
  for (resource *each = LIST_FIRST(&resources[MANAGED]); each; each = LIST_NEXT(each, link)) {
    managed *attached = (managed *)each;
    if (attached->attached_stream == stream_handle) attached->attachment = attached->memory.flags;
  }
}

int fake_cuda_attachment(uint64_t address) {
  LOCK();
  const managed *found = find_overlap(MANAGED, address, 1);
  return found ? (int)found->attachment : -1;
}

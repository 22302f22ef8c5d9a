/* Pinned and registered memory. Their PORTABLE and DEVICEMAP flags have the same values. */
#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "memory.h"

/* What the kernel says of a span of this process. */
typedef struct host_span {
  bool is_readable, is_writable, is_shared_disk_file;
} host_span;

static bool is_disk_file(const char *path) {
  struct statfs system;
  return path && statfs(path, &system) == 0 && system.f_type != TMPFS_MAGIC;
}

static host_span inspect(uint64_t start, uint64_t size) {
  host_span span = {.is_writable = true};
  uint64_t next = start;
  FILE *maps = fopen("/proc/self/maps", "re");
  if (!maps) die("cannot open", "/proc/self/maps");
  for (char line[4352], *rest; next - start < size && fgets(line, sizeof line, maps);) {
    uint64_t low = strtoull(line, &rest, 16), high = strtoull(rest + 1, &rest, 16);
    const char *mode = rest + 1; /* Such as "rw-p". */
    if (high <= next) continue;
    if (low > next || mode[0] != 'r') break;
    line[strcspn(line, "\n")] = '\0';
    span.is_writable &= mode[1] == 'w';
    span.is_shared_disk_file |= mode[3] == 's' && is_disk_file(strchr(line, '/'));
    next = high;
  }
  fclose(maps);
  span.is_readable = next - start >= size;
#ifdef __SANITIZE_ADDRESS__
  /* Only ASan knows of a block that free() has kept mapped. */
  if (__asan_address_is_poisoned(pointer_to(start))) span.is_readable = false;
#endif
  return span;
}

static uint64_t add_host_memory(memory *made, CUmemAccess_flags access) {
  if (made->flags & CU_MEMHOSTALLOC_DEVICEMAP) {
    made->access[made->base.owner->ordinal] = access;
    if (made->flags & CU_MEMHOSTALLOC_PORTABLE) allow_every_card(made, access);
  }
  made->base.start = address_of(made->backing.bytes);
  return add_resource(&made->base, sizeof *made);
}

static void dispose(void *record) { unmap_backing(&((memory *)record)->backing); }

CUresult fake_cuMemHostAlloc(void **pointer, size_t size, unsigned flags) {
  ENTER(MemHostAlloc);
  REQUIRE(size > 0, INVALID_VALUE, "the size is 0");
  REQUIRE(flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED, INVALID_VALUE, "unknown flags");
  memory made = {{PINNED, .size = size, .owner = current_card(), .dispose = dispose},
                 .flags = flags};
  TRY(map_backing(size, size < PAGE ? SMALL_ALIGNMENT : PAGE, &made.backing));
  *pointer = pointer_to(add_host_memory(&made, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
  return CUDA_SUCCESS;
}

CUresult fake_cuMemFreeHost(void *pointer) {
  ENTER(MemFreeHost);
  REQUIRE(!pointer || free_after_work(PINNED, address_of(pointer)), INVALID_VALUE,
          "no pinned allocation starts at %p", pointer);
  return late_error();
}

static CUresult check_pinnable(uint64_t start, uint64_t size, bool is_read_only) {
  const card *owner = current_card();
  if (!HAS(owner, HOST_REGISTER_SUPPORTED)) return CUDA_ERROR_NOT_SUPPORTED;
  if (is_read_only && !HAS(owner, READ_ONLY_HOST_REGISTER_SUPPORTED))
    return CUDA_ERROR_NOT_SUPPORTED;
  host_span span = inspect(start, size);
  REQUIRE(span.is_readable, INVALID_VALUE, "the memory is not all mapped");
  if (is_read_only || HAS(owner, PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)) return CUDA_SUCCESS;
  REQUIRE(span.is_writable, INVALID_VALUE, "a read-only mapping needs READ_ONLY");
  REQUIRE(!span.is_shared_disk_file, INVALID_VALUE, "Linux refuses writable pins on shared files");
  return CUDA_SUCCESS;
}

CUresult fake_cuMemHostRegister(void *pointer, size_t size, unsigned flags) {
  ENTER(MemHostRegister);
  uint64_t start = address_of(pointer);
  bool is_read_only = flags & CU_MEMHOSTREGISTER_READ_ONLY;
  REQUIRE(size > 0, INVALID_VALUE, "the size is 0");
  REQUIRE(flags < 2 * CU_MEMHOSTREGISTER_READ_ONLY, INVALID_VALUE, "unknown flags");
  REQUIRE(!(flags & CU_MEMHOSTREGISTER_IOMEMORY), INVALID_VALUE, "this is not I/O memory");
  REQUIRE(!find_overlap(REGISTERED, start, size), HOST_MEMORY_ALREADY_REGISTERED,
          "the memory is already registered");
  REQUIRE(!find_overlap(PINNED, start, size) && !find_overlap(MANAGED, start, size), INVALID_VALUE,
          "the memory is the driver's own");
  TRY(check_pinnable(start, size, is_read_only));
  memory made = {{REGISTERED, .size = size, .owner = current_card()},
                 .backing.bytes = pointer,
                 .flags = flags};
  add_host_memory(&made, is_read_only ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                      : CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  return CUDA_SUCCESS;
}

CUresult fake_cuMemHostUnregister(void *pointer) {
  ENTER(MemHostUnregister);
  REQUIRE(pointer, INVALID_VALUE, "the pointer is null");
  const resource *found = find_start(REGISTERED, address_of(pointer));
  /* The driver would not notice, but would have held on to pages that are no longer these. */
  if (found && !inspect(found->start, found->size).is_readable)
    violate_here("the memory was unmapped or freed first");
  REQUIRE(free_after_work(REGISTERED, address_of(pointer)), HOST_MEMORY_NOT_REGISTERED,
          "no registered memory starts at %p", pointer);
  return late_error();
}

CUresult fake_cuMemHostGetDevicePointer(CUdeviceptr *address, void *pointer, unsigned flags) {
  ENTER(MemHostGetDevicePointer);
  REQUIRE(flags == 0, INVALID_VALUE, "the flags must be 0");
  const memory *found = find_overlap(PINNED, address_of(pointer), 1);
  if (!found) found = find_overlap(REGISTERED, address_of(pointer), 1);
  REQUIRE(found, INVALID_VALUE, "%p is neither pinned nor registered", pointer);
  REQUIRE(found->access[current_card()->ordinal], INVALID_VALUE,
          "the memory needs DEVICEMAP, and in another context PORTABLE");
  *address = address_of(pointer) + (found->base.kind == REGISTERED ? ALIAS_OFFSET : 0);
  return CUDA_SUCCESS;
}

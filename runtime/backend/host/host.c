/* The host's own memory as a device, with threads for streams. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <sys/uio.h>
#include <unistd.h>

#include "backend/backend.h"
#include "backend/host/ranges.h"
#include "backend/host/worker.h"
#include "core/error.h"
#include "core/numbers.h"

typedef struct host_device {
  ml_backend base;
  uint64_t capacity, unused;
  bool is_capped; /* A share of the host's memory, which other programs' use does not move. */
  ml_crew crew;
} host_device;

static ml_memory_info system_memory(void) {
  struct sysinfo system = {0};
  sysinfo(&system);
  return (ml_memory_info){.total = (uint64_t)system.totalram * system.mem_unit,
                          .free = (uint64_t)system.freeram * system.mem_unit};
}

static ml_status open_device(ml_device_config *config, ml_backend **backend) {
  uint64_t physical = system_memory().total, usable;
  config->capacity = config->capacity ? ml_min(config->capacity, physical) : physical;
  ML_TRY(ml_usable_capacity(config, &usable));

  host_device *host = malloc(sizeof *host);
  if (!host) return ml_fail_no_host_memory();
  *host = (host_device){.base = {.ops = &ml_host_backend},
                        .capacity = config->capacity,
                        .unused = usable,
                        .is_capped = config->capacity < physical};
  *backend = &host->base;
  return ML_OK;
}

static ml_status close_device(ml_backend *backend) {
  free(backend);
  return ML_OK;
}

static void abandon(ml_backend *backend) { ml_worker_abandon(&((host_device *)backend)->crew); }

static ml_memory_info memory_info(ml_backend *backend) {
  const host_device *host = (const host_device *)backend;
  uint64_t free = host->is_capped ? host->unused : ml_min(host->unused, system_memory().free);
  return (ml_memory_info){host->capacity, free, host->unused, ML_SOURCE_SYSTEM};
}

static ml_status allocate(ml_backend *backend, uint64_t bytes, uint64_t *address) {
  host_device *host = (host_device *)backend;
  if (bytes > host->unused) return ML_OUT_OF_MEMORY;
  ML_TRY(ml_range_allocate(bytes, address));
  host->unused -= bytes;
  return ML_OK;
}

static void release(ml_backend *backend, uint64_t address, uint64_t bytes) {
  ml_range_release(address);
  ((host_device *)backend)->unused += bytes;
}

/* A mapping's pages are the system's to evict, so they take none of the capacity. */
static ml_status adopt(ml_backend *backend, int file, uint64_t bytes, uint64_t *address) {
  (void)backend;
  return ml_range_map(file, bytes, address);
}

static void drop(ml_backend *backend, uint64_t address, uint64_t bytes) {
  (void)backend;
  (void)bytes;
  ml_range_release(address);
}

static ml_status read_memory(ml_backend *backend, uint64_t address, void *data, uint64_t bytes) {
  (void)backend;
  memmove(data, ml_pointer_to(address), bytes);
  return ML_OK;
}

/* Touching a mapping past the end of a file that has since shrunk raises SIGBUS. The kernel makes
 * the same access with an error in its place. */
static ml_status read_mapping(ml_backend *backend, uint64_t address, void *data, uint64_t bytes) {
  (void)backend;
  for (uint64_t done = 0; done < bytes;) {
    struct iovec to = {(char *)data + done, bytes - done},
                 from = {ml_pointer_to(address + done), bytes - done};
    ssize_t moved = process_vm_readv(getpid(), &to, 1, &from, 1, 0);
    if (moved <= 0)
      return ml_fail(ML_SYSTEM_ERROR, "cannot read the mapping: %s",
                     errno == EFAULT ? "its file has been cut short" : strerror(errno));
    done += (uint64_t)moved;
  }
  return ML_OK;
}

static ml_status write_memory(ml_backend *backend, uint64_t address, const void *data,
                              uint64_t bytes) {
  (void)backend;
  memmove(ml_pointer_to(address), data, bytes);
  return ML_OK;
}

static ml_status fill(ml_backend *backend, uint64_t address, uint8_t value, uint64_t bytes) {
  (void)backend;
  memset(ml_pointer_to(address), value, bytes);
  return ML_OK;
}

static ml_status create_queue(ml_backend *backend, ml_queue **queue) {
  return ml_worker_create(&((host_device *)backend)->crew, queue);
}

static ml_status granularity(ml_backend *backend, uint64_t *bytes) {
  (void)backend;
  *bytes = 2 * ML_MIB;
  return ML_OK;
}

static ml_status reserve(ml_backend *backend, uint64_t bytes, uint64_t *address) {
  (void)backend;
  return ml_range_reserve(bytes, address);
}

static ml_status map(ml_backend *backend, uint64_t address, uint64_t bytes) {
  host_device *host = (host_device *)backend;
  if (bytes > host->unused || mprotect(ml_pointer_to(address), bytes, PROT_READ | PROT_WRITE) != 0)
    return ML_OUT_OF_MEMORY;
  host->unused -= bytes;
  return ML_OK;
}

/* The pages stay accessible, since a queued copy may still hold the range. */
static void unmap(ml_backend *backend, uint64_t address, uint64_t bytes) {
  madvise(ml_pointer_to(address), bytes, MADV_DONTNEED);
  ((host_device *)backend)->unused += bytes;
}

static const ml_range_ops ranges = {granularity, reserve, drop, map, unmap};

const ml_backend_ops ml_host_backend = {
    .name = "host",
    .open = open_device,
    .close = close_device,
    .abandon = abandon,
    .memory_info = memory_info,
    .allocate = allocate,
    .release = release,
    .adopt = adopt,
    .drop = drop,
    .read = read_memory,
    .read_mapping = read_mapping,
    .write = write_memory,
    .fill = fill,
    .create_queue = create_queue,
    .destroy_queue = ml_worker_destroy,
    .launch = ml_worker_launch,
    .copy = ml_worker_copy,
    .wait = ml_worker_wait,
    .is_busy = ml_worker_is_busy,
    .record = ml_worker_record,
    .reached = ml_worker_reached,
    .await_any = ml_worker_await_any,
    .ranges = &ranges,
};

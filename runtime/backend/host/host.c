/* The host's own memory as a device, with threads for streams. */
#include <stdlib.h>
#include <sys/sysinfo.h>

#include "backend/backend.h"
#include "backend/host/ranges.h"
#include "backend/host/worker.h"
#include "core/error.h"
#include "core/numbers.h"

typedef struct host_device {
  ml_backend base;
  uint64_t capacity, unused;
  bool is_capped;    /* A share of the host's memory, which other programs' use does not move. */
  bool is_abandoned; /* Its workers' to read and write. */
} host_device;

static ml_memory_info system_memory(void) {
  struct sysinfo system = {0};
  sysinfo(&system);
  return (ml_memory_info){.total = (uint64_t)system.totalram * system.mem_unit,
                          .free = (uint64_t)system.freeram * system.mem_unit};
}

static ml_status open_device(const ml_device_config *config, ml_backend **backend) {
  uint64_t physical = system_memory().total;
  host_device settings = {
      .base = {&ml_host_backend},
      .capacity = config->capacity ? ml_min(config->capacity, physical) : physical,
  };
  settings.is_capped = settings.capacity < physical;
  ML_TRY(ml_usable_capacity(config, settings.capacity, &settings.unused));

  host_device *host = malloc(sizeof *host);
  if (!host) return ml_fail_no_host_memory();
  *host = settings;
  *backend = &host->base;
  return ML_OK;
}

static void close_device(ml_backend *backend) { free(backend); }

static void abandon(ml_backend *backend) {
  ml_worker_abandon(&((host_device *)backend)->is_abandoned);
}

static ml_memory_info memory_info(const ml_backend *backend) {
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

static ml_status create_queue(ml_backend *backend, ml_queue **queue) {
  return ml_worker_create(&((host_device *)backend)->is_abandoned, queue);
}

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
    .create_queue = create_queue,
    .destroy_queue = ml_worker_destroy,
    .launch = ml_worker_launch,
    .copy = ml_worker_copy,
    .wait = ml_worker_wait,
    .is_busy = ml_worker_is_busy,
    .record = ml_worker_record,
    .reached = ml_worker_reached,
    .await_any = ml_worker_await_any,
};

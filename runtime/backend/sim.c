/* A device of any size with no memory behind it. A ticket is the virtual time at which the work
 * before it ends. */
#include <stdlib.h>

#include "backend/backend.h"
#include "backend/hardware.h"
#include "core/clock.h"
#include "core/error.h"
#include "core/numbers.h"

#define DEFAULT_CAPACITY (80 * ML_GIB)

/* Addresses come from one counter and are never reused. Below the last, a double holds every
 * multiple of 256 exactly. */
#define FIRST_ADDRESS (UINT64_C(1) << 40)
#define LAST_ADDRESS (UINT64_C(1) << 61)
#define ADDRESS_STEP (2 * ML_MIB)

/* A copy within the device crosses no link. This is a round figure, not any one card's. */
#define DEVICE_BYTES_PER_MICROSECOND UINT64_C(1000000)

typedef struct sim_device {
  ml_backend base;
  uint64_t capacity, free, next_address;
  const ml_link *link;
  ml_virtual_clock clock;
  bool unified;
} sim_device;

typedef struct sim_queue {
  ml_queue base;
  const sim_device *device;
} sim_queue;

static const sim_device *device_of(const ml_queue *queue) {
  return ((const sim_queue *)queue)->device;
}

static ml_status open_device(const ml_device_config *config, ml_backend **backend) {
  sim_device settings = {
      .base = {&ml_sim_backend},
      .capacity = config->capacity ? config->capacity : DEFAULT_CAPACITY,
      .next_address = FIRST_ADDRESS,
      .clock = config->clock,
      .unified = config->unified,
  };
  ML_TRY(ml_usable_capacity(config, settings.capacity, &settings.free));
  ML_TRY(ml_find_link(config->link, &settings.link));

  sim_device *sim = malloc(sizeof *sim);
  if (!sim) return ml_fail_no_host_memory();
  *sim = settings;
  *backend = &sim->base;
  return ML_OK;
}

static void close_device(ml_backend *backend) { free(backend); }

static ml_memory_info memory_info(const ml_backend *backend) {
  const sim_device *sim = (const sim_device *)backend;
  return (ml_memory_info){sim->capacity, sim->free, sim->free, ML_SOURCE_SIMULATED};
}

static ml_status take_addresses(sim_device *sim, uint64_t bytes, uint64_t *address) {
  if (bytes > LAST_ADDRESS - sim->next_address)
    return ml_fail(ML_LIMIT_REACHED, "the simulated device has handed out all 2^61 addresses");
  *address = sim->next_address;
  sim->next_address += ml_round_up(bytes, ADDRESS_STEP);
  return ML_OK;
}

static ml_status allocate(ml_backend *backend, uint64_t bytes, uint64_t *address) {
  sim_device *sim = (sim_device *)backend;
  if (bytes > sim->free) return ML_OUT_OF_MEMORY;
  ML_TRY(take_addresses(sim, bytes, address));
  sim->free -= bytes;
  return ML_OK;
}

static void release(ml_backend *backend, uint64_t address, uint64_t bytes) {
  (void)address;
  ((sim_device *)backend)->free += bytes;
}

/* On a discrete card a mapping stays in host memory. */
static ml_status adopt(ml_backend *backend, int file, uint64_t bytes, uint64_t *address) {
  (void)file;
  sim_device *sim = (sim_device *)backend;
  return sim->unified ? allocate(backend, bytes, address) : take_addresses(sim, bytes, address);
}

static void drop(ml_backend *backend, uint64_t address, uint64_t bytes) {
  if (((sim_device *)backend)->unified) release(backend, address, bytes);
}

static ml_status create_queue(ml_backend *backend, ml_queue **queue) {
  sim_queue *created = malloc(sizeof *created);
  if (!created) return ml_fail_no_host_memory();
  *created = (sim_queue){.device = (sim_device *)backend};
  *queue = &created->base;
  return ML_OK;
}

static void destroy_queue(ml_queue *queue) { free(queue); }

static uint64_t now(const ml_queue *queue) { return ml_virtual_now(device_of(queue)->clock); }

static ml_status launch(ml_queue *queue, uint64_t nanoseconds) {
  uint64_t end;
  ML_TRY(ml_time_after(ml_max(now(queue), queue->idle_at), nanoseconds, &end));
  queue->idle_at = end;
  return ML_OK;
}

static ml_status copy(ml_queue *queue, const ml_transfer *transfer) {
  const ml_link *link = device_of(queue)->link;
  uint64_t bytes_per_microsecond = DEVICE_BYTES_PER_MICROSECOND;
  if (transfer->direction == ML_TO_DEVICE) bytes_per_microsecond = link->to_device;
  if (transfer->direction == ML_FROM_DEVICE) bytes_per_microsecond = link->from_device;
  return launch(queue,
                (transfer->bytes * 1000 + bytes_per_microsecond - 1) / bytes_per_microsecond);
}

static ml_status wait_for(ml_queue *queue, ml_mark mark) {
  if (device_of(queue)->clock != device_of(mark.queue)->clock)
    return ml_fail(ML_NOT_SUPPORTED, "the event follows another virtual clock than the stream");
  queue->idle_at = ml_max(queue->idle_at, mark.ticket);
  return ML_OK;
}

static bool is_busy(const ml_queue *queue) {
  return queue->idle_at > 0 && queue->idle_at > now(queue);
}

static ml_status record(ml_queue *queue, uint64_t *ticket) {
  *ticket = queue->idle_at;
  return ML_OK;
}

static bool reached(ml_mark mark) { return mark.ticket <= now(mark.queue); }

static ml_status await_any(const ml_mark *marks, size_t count) {
  uint64_t earliest = marks[0].ticket;
  for (size_t i = 1; i < count; i++) earliest = ml_min(earliest, marks[i].ticket);
  ml_virtual_advance_to(device_of(marks[0].queue)->clock, earliest);
  return ML_OK;
}

const ml_backend_ops ml_sim_backend = {
    .name = "sim",
    .is_simulated = true,
    .open = open_device,
    .close = close_device,
    .memory_info = memory_info,
    .allocate = allocate,
    .release = release,
    .adopt = adopt,
    .drop = drop,
    .create_queue = create_queue,
    .destroy_queue = destroy_queue,
    .launch = launch,
    .copy = copy,
    .wait = wait_for,
    .is_busy = is_busy,
    .record = record,
    .reached = reached,
    .await_any = await_any,
};

/* The one interface to a device.
 *
 * A *queue* is the backend's side of a stream. A *mark* is a point in a queue's work: tickets never
 * decrease along a queue, and marks are reached in order. Marks are values, so recording one needs
 * no release.
 *
 * The owner serialises calls on one backend. The exceptions, which any thread may make at any
 * time, are `reached` and `await_any`, and naming a queue in another backend's `wait`. */
#ifndef ML_BACKEND_BACKEND_H
#define ML_BACKEND_BACKEND_H

#include "memlab/device.h"
#include "memlab/telemetry.h"

typedef struct ml_backend_ops ml_backend_ops;

/* Each backend's own structs begin with these. */
typedef struct ml_backend {
  const ml_backend_ops *ops;
} ml_backend;

typedef struct ml_queue {
  uint64_t idle_at; /* When its launches will have ended, on the device's clock. */
} ml_queue;

typedef struct ml_mark {
  ml_queue *queue;
  uint64_t ticket;
} ml_mark;

typedef struct ml_memory_info {
  uint64_t total, free;
  uint64_t obtainable; /* The most that `allocate` would grant now. */
  ml_memory_source source;
} ml_memory_info;

typedef enum ml_direction { ML_WITHIN_DEVICE, ML_TO_DEVICE, ML_FROM_DEVICE } ml_direction;

typedef struct ml_transfer {
  uint64_t to, from, bytes;
  ml_direction direction;
} ml_transfer;

#define ML_NO_FILE (-1)

struct ml_backend_ops {
  const char *name;
  bool is_simulated; /* Its clock is virtual, and there is nothing behind its addresses. */

  ml_status (*open)(const ml_device_config *config, ml_backend **backend);
  void (*close)(ml_backend *backend); /* After its memory and queues have been given back. */

  /* Drops the work of all its queues at one instant, which ends every wait for it. May be null. */
  void (*abandon)(ml_backend *backend);

  ml_memory_info (*memory_info)(const ml_backend *backend);

  /* A full device answers ML_OUT_OF_MEMORY with no cause: pools meet that often, and recover. */
  ml_status (*allocate)(ml_backend *backend, uint64_t bytes, uint64_t *address);
  void (*release)(ml_backend *backend, uint64_t address, uint64_t bytes);

  /* Makes a mapping of the file, or of zeros, visible to the device. */
  ml_status (*adopt)(ml_backend *backend, int file, uint64_t bytes, uint64_t *address);
  void (*drop)(ml_backend *backend, uint64_t address, uint64_t bytes);

  ml_status (*create_queue)(ml_backend *backend, ml_queue **queue);
  void (*destroy_queue)(ml_queue *queue); /* Abandons its work. */

  ml_status (*launch)(ml_queue *queue, uint64_t nanoseconds);
  ml_status (*copy)(ml_queue *queue, const ml_transfer *transfer);
  ml_status (*wait)(ml_queue *queue, ml_mark mark); /* The mark is of the same kind of backend. */

  bool (*is_busy)(const ml_queue *queue);
  ml_status (*record)(ml_queue *queue, uint64_t *ticket);
  bool (*reached)(ml_mark mark);
  ml_status (*await_any)(const ml_mark *marks, size_t count);
};

extern const ml_backend_ops ml_sim_backend, ml_host_backend;

/* The configuration must name its backend and link. */
ml_status ml_backend_open(const ml_device_config *config, ml_backend **backend);

/* What is left of `capacity` for memory, once the configured overhead is taken. */
ml_status ml_usable_capacity(const ml_device_config *config, uint64_t capacity, uint64_t *usable);

/* For an address on a backend that is not simulated. */
static inline void *ml_pointer_to(uint64_t address) {
  return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

#endif

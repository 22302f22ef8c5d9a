/* Lets a later layer see what programs do to devices. The process has at most one observer. It is
 * called with the device locked, and must not call the device back. */
#ifndef ML_POOL_DEVICE_OBSERVER_H
#define ML_POOL_DEVICE_OBSERVER_H

#include "pool/device/slot.h"

typedef struct ml_observer {
  /* A request may wait, and let other threads in, between these two. */
  void (*requesting)(ml_slot *slot);
  void (*requested)(ml_slot *slot, const ml_request *request, bool is_adoption, ml_status status,
                    ml_index block);

  /* These come before the pool acts, */
  void (*freeing)(ml_slot *slot, ml_index block);
  void (*failed_to_free)(ml_status status); /* After `freeing`, of a block that is still live. */
  void (*using)(ml_slot *slot, ml_index block, uint16_t stream);
  void (*waiting)(ml_slot *slot);

  /* and these after. */
  void (*queued)(ml_slot *slot, uint16_t stream);
  void (*emptied_cache)(ml_slot *slot);
  void (*reset_peaks)(ml_slot *slot);
  void (*released_pool)(ml_slot *slot, uint16_t private_pool);
  void (*saw_completion)(ml_slot *slot, uint16_t stream, uint64_t ticket);

  /* These have no device. The name is null when a scope closes. */
  void (*scope)(const char *name);
} ml_observer;

extern const ml_observer *_Atomic ml_current_observer;

static inline const ml_observer *ml_find_observer(void) {
  return atomic_load_explicit(&ml_current_observer, memory_order_acquire);
}

#define ML_NOTIFY(event, ...)                                                                      \
  do {                                                                                             \
    const ml_observer *ml_observing = ml_find_observer();                                          \
    if (ml_observing) ml_observing->event(__VA_ARGS__);                                            \
  } while (0)

#endif

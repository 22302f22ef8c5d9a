/* A lock for work of a few nanoseconds, where a mutex would be most of the cost. Releasing it is a
 * plain store and wakes no one, so a waiter yields and then naps. */
#ifndef ML_CORE_BRIEF_LOCK_H
#define ML_CORE_BRIEF_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>

/* Zero-initialise to start. */
typedef struct ml_brief_lock {
  atomic_bool is_held;
} ml_brief_lock;

__attribute__((cold)) void ml_brief_wait(ml_brief_lock *lock);

static inline void ml_brief_acquire(ml_brief_lock *lock) {
  while (atomic_exchange_explicit(&lock->is_held, true, memory_order_acquire)) ml_brief_wait(lock);
}

static inline void ml_brief_release(ml_brief_lock *lock) {
  atomic_store_explicit(&lock->is_held, false, memory_order_release);
}

#endif

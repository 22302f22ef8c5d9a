#include "core/brief_lock.h"

#include "core/clock.h"

void ml_brief_wait(ml_brief_lock *lock) {
  for (uint64_t start = ml_real_now(); atomic_load_explicit(&lock->is_held, memory_order_relaxed);)
    ml_back_off(start);
}

/* Counter banks: static, lock-free, one per device slot.
 *
 * A device's number is its slot with a count of the slot's uses above it. The bank holds the number
 * of the device that has the slot now, which is how every layer recognises a stale one. */
#ifndef ML_CORE_BANK_H
#define ML_CORE_BANK_H

#include <pthread.h>

#include "core/error.h"
#include "core/highs.h"
#include "core/numbers.h"
#include "memlab/counters.h"
#include "memlab/device.h"

/* The highest total since a thread's latest watcher began, whatever was reset. A bank has one for
 * each thread that ever watched it at the same time as the others, however many scopes and tasks
 * that has. They are never freed, so that allocators can walk the list with no lock. */
typedef struct ml_watch {
  _Alignas(ML_CACHE_LINE) _Atomic uint64_t highest; /* UINT64_MAX, which no total lifts, if idle. */
  _Atomic ml_device device; /* The last that it was claimed for. A scope can outlast its device. */
  struct ml_watch *next;
  _Atomic pthread_t thread; /* 0 if it is idle. The rest is that thread's alone. */
  uint64_t watchers, last_number;
  ml_highs earlier; /* What `highest` was as each watcher began, by that one's number. */
} ml_watch;

typedef struct ml_watcher {
  ml_watch *watch;
  uint64_t number;
} ml_watcher;

typedef struct ml_bank {
  _Alignas(ML_CACHE_LINE) _Atomic ml_device device;
#define ML_FIELD(name) _Atomic uint64_t name;
  ML_COUNTER_FIELDS(ML_FIELD)
#undef ML_FIELD
  _Atomic uint64_t external_bytes; /* The part of the total that came through ml_track_alloc. */
  ml_watch *_Atomic watches;
} ml_bank;

static inline size_t ml_device_slot(ml_device device) { return device % ML_MAX_DEVICES; }

ml_bank *ml_bank_at(size_t slot);

/* Zeroes the slot's bank and gives it to the device. */
void ml_bank_open(ml_device device);
void ml_bank_close(ml_device device);

/* The device's live bank, the same on every call. */
ml_status ml_counters_for(ml_device device, ml_bank **bank);

static inline ml_status ml_fail_no_device(ml_device device) {
  return ml_fail(ML_INVALID_DEVICE, "device %u is closed or was never opened", (unsigned)device);
}

static inline uint64_t ml_bank_total(ml_bank *bank) { return atomic_load(&bank->current_bytes); }

static inline void ml_bank_add(ml_bank *bank, uint64_t bytes) {
  /* Sequentially consistent, so that a racing reset sees this total or we see its peak. */
  uint64_t total = atomic_fetch_add(&bank->current_bytes, bytes) + bytes;
  atomic_fetch_add_explicit(&bank->alloc_count, 1, memory_order_relaxed);
  ml_atomic_lift(&bank->peak_bytes, total);
  for (ml_watch *watch = atomic_load(&bank->watches); watch; watch = watch->next)
    if (atomic_load(&watch->device) == atomic_load(&bank->device))
      ml_atomic_lift(&watch->highest, total);
}

static inline void ml_bank_subtract(ml_bank *bank, uint64_t bytes) {
  ML_ASSERT(ml_bank_total(bank) >= bytes);
  atomic_fetch_sub_explicit(&bank->current_bytes, bytes, memory_order_relaxed);
  atomic_fetch_add_explicit(&bank->free_count, 1, memory_order_relaxed);
}

/* What ml_track_alloc and ml_track_free do to the bank. */
ml_status ml_bank_track(ml_device device, uint64_t bytes, bool is_free);

/* Restarts a peak or a watch at the present total, and returns what it held. */
uint64_t ml_bank_restart(ml_bank *bank, _Atomic uint64_t *highest);

/* A watcher misses no total that comes after the caller's next reading. It ends on the same thread,
 * in any order among the others, and gives the highest that it saw, which may be 0. */
ml_status ml_watcher_begin(ml_bank *bank, ml_device device, ml_watcher *watcher);
uint64_t ml_watcher_end(ml_watcher watcher);

#endif

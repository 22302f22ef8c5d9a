#include "core/bank.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/error.h"
#include "core/sized.h"

static ml_bank banks[ML_MAX_DEVICES];

ml_bank *ml_bank_at(size_t slot) { return &banks[slot]; }

void ml_bank_open(ml_device device) {
  ml_bank *bank = &banks[ml_device_slot(device)];
#define ZERO(name) atomic_store(&bank->name, 0);
  ML_COUNTER_FIELDS(ZERO)
#undef ZERO
  atomic_store(&bank->external_bytes, 0);
  atomic_store(&bank->device, device);
}

void ml_bank_close(ml_device device) {
  atomic_store(&banks[ml_device_slot(device)].device, ML_NO_DEVICE);
}

bool ml_is_open(ml_device device) {
  return device != ML_NO_DEVICE && atomic_load(&banks[ml_device_slot(device)].device) == device;
}

ml_status ml_counters_for(ml_device device, ml_bank **bank) {
  *bank = &banks[ml_device_slot(device)];
  return ml_is_open(device) ? ML_OK : ml_fail_no_device(device);
}

uint64_t ml_bank_restart(ml_bank *bank, _Atomic uint64_t *highest) {
  uint64_t before = atomic_exchange(highest, ml_bank_total(bank));
  /* An allocation may have lifted the old value between our read and our write. */
  ml_atomic_lift(highest, atomic_load(&bank->current_bytes));
  return before;
}

static ml_status claim(ml_bank *bank, ml_device device, ml_watch **watch) {
  for (*watch = atomic_load(&bank->watches); *watch; *watch = (*watch)->next) {
    uint64_t idle = UINT64_MAX;
    if (!atomic_compare_exchange_strong(&(*watch)->highest, &idle, 0)) continue;
    if (atomic_load(&(*watch)->device) != device) atomic_store(&(*watch)->device, device);
    return ML_OK;
  }

  ml_watch *added = aligned_alloc(_Alignof(ml_watch), sizeof *added);
  if (!added) return ml_fail_no_host_memory();
  *added = (ml_watch){.device = device, .next = atomic_load(&bank->watches)};
  while (!atomic_compare_exchange_weak(&bank->watches, &added->next, added)) {
  }
  *watch = added;
  return ML_OK;
}

static ml_watch *watch_of(ml_bank *bank, ml_device device, pthread_t thread) {
  ml_watch *watch = atomic_load(&bank->watches);
  while (watch && (atomic_load(&watch->thread) != thread || atomic_load(&watch->device) != device))
    watch = watch->next;
  return watch;
}

ml_status ml_watcher_begin(ml_bank *bank, ml_device device, ml_watcher *watcher) {
  pthread_t thread = pthread_self();
  ml_watch *watch = watch_of(bank, device, thread);
  if (watch) {
    ML_TRY(ml_array_reserve(&watch->earlier, 1));
    ml_highs_add(&watch->earlier, ++watch->last_number, ml_bank_restart(bank, &watch->highest));
  } else {
    ML_TRY(claim(bank, device, &watch));
    atomic_store_explicit(&watch->thread, thread, memory_order_relaxed);
  }
  watch->watchers++;
  *watcher = (ml_watcher){watch, watch->last_number};
  return ML_OK;
}

uint64_t ml_watcher_end(ml_watcher watcher) {
  ml_watch *watch = watcher.watch;
  uint64_t highest =
      ml_max(atomic_load(&watch->highest), ml_highest_after(&watch->earlier, watcher.number));
  if (--watch->watchers > 0) return highest;
  watch->earlier.count = 0;
  atomic_store_explicit(&watch->thread, 0, memory_order_relaxed);
  atomic_store_explicit(&watch->highest, UINT64_MAX, memory_order_release);
  return highest;
}

static ml_status get_stats(ml_device device, ml_counters *result, size_t size) {
  ml_bank *bank;
  ML_TRY(ml_counters_for(device, &bank));
#define READ(name) .name = atomic_load_explicit(&bank->name, memory_order_relaxed),
  ml_counters counters = {ML_COUNTER_FIELDS(READ)};
#undef READ
  return ml_give_sized(result, size, &counters, sizeof counters);
}

ml_status ml_get_stats_sized(ml_device device, ml_counters *counters, size_t size) {
  return ml_finish("get_stats", get_stats(device, counters, size));
}

ml_status ml_reset_peak(ml_device device) {
  ml_bank *bank;
  ml_status status = ml_counters_for(device, &bank);
  if (status == ML_OK) ml_bank_restart(bank, &bank->peak_bytes);
  return ml_finish("reset_peak", status);
}

static ml_status track_alloc(ml_bank *bank, uint64_t bytes) {
  if (bytes > ML_MAX_CAPACITY || atomic_load(&bank->external_bytes) > ML_MAX_CAPACITY - bytes)
    return ml_fail(ML_INVALID_ARGUMENT, "another %" PRIu64 " bytes is more than any device holds",
                   bytes);
  ml_bank_add(bank, bytes);
  atomic_fetch_add(&bank->external_bytes, bytes);
  return ML_OK;
}

static ml_status track_free(ml_bank *bank, uint64_t bytes) {
  uint64_t tracked = atomic_load(&bank->external_bytes);
  do {
    if (bytes > tracked)
      return ml_fail(ML_INVALID_ARGUMENT,
                     "cannot free %" PRIu64 " bytes when only %" PRIu64 " are tracked", bytes,
                     tracked);
  } while (!atomic_compare_exchange_weak(&bank->external_bytes, &tracked, tracked - bytes));
  ml_bank_subtract(bank, bytes);
  return ML_OK;
}

ml_status ml_bank_track(ml_device device, uint64_t bytes, bool is_free) {
  ml_bank *bank;
  ML_TRY(ml_counters_for(device, &bank));
  if (bytes == 0) return ML_OK;
  return is_free ? track_free(bank, bytes) : track_alloc(bank, bytes);
}

#include "pool/device/slot.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/hardware.h"
#include "core/sized.h"
#include "memlab/units.h"
#include "pool/policy/policy.h"

#define DEFAULT_BACKEND "sim"
#define DEFAULT_LINK "pcie4"
#define LAST_USE (UINT32_MAX / ML_MAX_DEVICES)

static ml_slot slots[ML_MAX_DEVICES];

static pthread_mutex_t vacancy_lock = PTHREAD_MUTEX_INITIALIZER;
static ml_slot *first_vacant;
static size_t slots_ever_used;

static size_t number_of(const ml_slot *slot) { return (size_t)(slot - slots); }

static ml_slot *occupy_slot(void) {
  pthread_mutex_lock(&vacancy_lock);
  ml_slot *slot = first_vacant;
  if (slot) {
    first_vacant = slot->next_vacant;
  } else if (slots_ever_used < ML_MAX_DEVICES) {
    slot = &slots[slots_ever_used++];
    slot->bank = ml_bank_at(number_of(slot));
    pthread_mutex_init(&slot->lock, NULL);
  }
  pthread_mutex_unlock(&vacancy_lock);
  return slot;
}

/* A slot that cannot pass its generations on is retired, or stale blocks could come back to life.
 */
static void vacate_slot(ml_slot *slot) {
  bool is_reusable = slot->uses < LAST_USE;
  if (slot->pool) {
    ml_backend *backend = slot->pool->backend;
    is_reusable &= ml_records_bequeath(&slot->pool->records, &slot->generations) == ML_OK;
    ml_pool_destroy(slot->pool);
    backend->ops->close(backend);
    slot->pool = NULL;
  }
  free((char *)slot->config.name);
  free((char *)slot->config.options);
  slot->config = (ml_device_config){0};
  if (!is_reusable) return;

  pthread_mutex_lock(&vacancy_lock);
  slot->next_vacant = first_vacant;
  first_vacant = slot;
  pthread_mutex_unlock(&vacancy_lock);
}

ml_status ml_slot_lock(ml_device device, ml_slot **slot) {
  if (!ml_is_open(device)) return ml_fail_no_device(device); /* Its lock may not exist yet. */
  *slot = &slots[ml_device_slot(device)];
  pthread_mutex_lock(&(*slot)->lock);
  if ((*slot)->device == device) return ML_OK;
  pthread_mutex_unlock(&(*slot)->lock);
  return ml_fail_no_device(device);
}

void ml_slot_unlock(ml_slot *slot) {
  bool is_last_out = slot->device == ML_NO_DEVICE && slot->pins == 0;
  pthread_mutex_unlock(&slot->lock);
  if (is_last_out) vacate_slot(slot);
}

void ml_slot_pin_and_unlock(ml_slot *slot) {
  slot->pins++;
  pthread_mutex_unlock(&slot->lock);
}

void ml_slot_lock_and_unpin(ml_slot *slot) {
  pthread_mutex_lock(&slot->lock);
  slot->pins--;
}

static ml_status wait_unlocked(void *owner, const ml_mark *marks, size_t count) {
  ml_slot *slot = owner;
  ml_slot_pin_and_unlock(slot);
  ml_status status = slot->pool->backend->ops->await_any(marks, count);
  ml_slot_lock_and_unpin(slot);
  if (slot->device != ML_NO_DEVICE) return status;
  return ml_fail(ML_INVALID_DEVICE, "%s was closed during the wait", slot->config.name);
}

static ml_status create_pool(ml_slot *slot, const ml_device_config *config) {
  ml_pool_config pool = {.options = config->options,
                         .limit = config->limit,
                         .inherited = &slot->generations,
                         .wait = wait_unlocked,
                         .owner = slot};
  ML_TRY(ml_find_policy(config->policy, &pool.policy));
  ML_TRY(ml_backend_open(config, &pool.backend));
  ml_status status = ml_pool_create(&pool, &slot->pool);
  if (status != ML_OK) pool.backend->ops->close(pool.backend);
  return status;
}

static ml_status keep_config(ml_slot *slot, ml_device_config config) {
  const ml_backend *backend = slot->pool->backend;
  const ml_link *link;
  ML_TRY(ml_find_link(config.link, &link));
  ml_short_text numbered;
  snprintf(numbered.text, sizeof numbered.text, "%s:%zu", backend->ops->name, number_of(slot));

  config.name = strdup(config.name ? config.name : numbered.text);
  config.options = strdup(config.options ? config.options : "");
  config.backend = backend->ops->name;
  config.policy = slot->pool->policy->name;
  config.link = link->name;
  config.capacity = backend->ops->memory_info(backend).total;
  slot->config = config;
  return config.name && config.options ? ML_OK : ml_fail_no_host_memory();
}

static ml_device publish(ml_slot *slot) {
  ml_device device = (ml_device)((size_t)++slot->uses * ML_MAX_DEVICES + number_of(slot));
  atomic_store(&slot->idle_at, 0);
  atomic_store(&slot->is_simulated, slot->pool->backend->ops->is_simulated);
  atomic_store(&slot->clock, slot->config.clock);
  pthread_mutex_lock(&slot->lock);
  slot->device = device;
  ml_bank_open(device);
  pthread_mutex_unlock(&slot->lock);
  return device;
}

static ml_status open_device(ml_device_config config, ml_device *device) {
  ML_TRY(ml_require(device));
  if (!config.backend) config.backend = DEFAULT_BACKEND;
  if (!config.link) config.link = DEFAULT_LINK;
  ml_slot *slot = occupy_slot();
  if (!slot)
    return ml_fail(ML_LIMIT_REACHED, "at most %d devices can be open at once", ML_MAX_DEVICES);

  ml_status status = create_pool(slot, &config);
  if (status == ML_OK) status = keep_config(slot, config);
  if (status == ML_OK)
    *device = publish(slot);
  else
    vacate_slot(slot);
  return status;
}

ml_status ml_device_open_sized(const ml_device_config *config, size_t size, ml_device *device) {
  ml_device_config copy;
  ml_copy_sized(&copy, sizeof copy, config, size);
  return ml_finish("device_open", open_device(copy, device));
}

static ml_status close_device(ml_slot *slot) {
  ml_bank_close(slot->device);
  slot->device = ML_NO_DEVICE;
  ml_backend *backend = slot->pool->backend;
  if (backend->ops->abandon) backend->ops->abandon(backend);
  return ML_OK;
}

ml_status ml_device_close(ml_device device) {
  ML_RETURN_LOCKED("device_close", device, slot, close_device(slot));
}

ml_status ml_host_device(ml_device *device) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static ml_device host;
  ml_status status = ml_require(device);
  pthread_mutex_lock(&lock);
  if (status == ML_OK && !ml_is_open(host))
    status = open_device((ml_device_config){.name = "host", .backend = "host"}, &host);
  if (status == ML_OK) *device = host;
  pthread_mutex_unlock(&lock);
  return ml_finish("host_device", status);
}

ml_status ml_device_get_config_sized(ml_device device, ml_device_config *config, size_t size) {
  ML_RETURN_LOCKED("device_get_config", device, slot,
                   ml_give_sized(config, size, &slot->config, sizeof slot->config));
}

uint64_t ml_device_idle_time(ml_device device, uint64_t real_now) {
  ml_slot *slot = &slots[ml_device_slot(device)];
  uint64_t now =
      atomic_load(&slot->is_simulated) ? ml_virtual_now(atomic_load(&slot->clock)) : real_now;
  return ml_max(now, atomic_load(&slot->idle_at));
}

#include <strings.h>

#include "backend/backend.h"
#include "backend/hardware.h"
#include "core/array.h"
#include "core/error.h"
#include "core/names.h"
#include "memlab/units.h"

static const ml_backend_ops *const backends[] = {&ml_sim_backend, &ml_host_backend};

const char *ml_backend_name(size_t index) {
  return index < ML_COUNT_OF(backends) ? backends[index]->name : NULL;
}

bool ml_is_backend_available(const char *name) {
  for (size_t i = 0; name && i < ML_COUNT_OF(backends); i++)
    if (strcasecmp(name, backends[i]->name) == 0) return true;
  return false;
}

static ml_status find_backend(const char *name, const ml_backend_ops **ops) {
  if (strcasecmp(name, "cuda") == 0 || strncasecmp(name, "cuda:", sizeof "cuda:" - 1) == 0)
    return ml_fail(ML_NOT_SUPPORTED, "cannot use '%s': this build has no cuda backend", name);

  const char *names[ML_COUNT_OF(backends)];
  for (size_t i = 0; i < ML_COUNT_OF(backends); i++) names[i] = backends[i]->name;
  size_t index;
  ML_TRY(ml_find_name(ml_name_list(names, ML_COUNT_OF(names)), "backend", name, &index));
  *ops = backends[index];
  return ML_OK;
}

ml_status ml_backend_open(const ml_device_config *config, ml_backend **backend) {
  const ml_backend_ops *ops;
  const ml_link *link;
  ML_TRY(find_backend(config->backend, &ops));
  ML_TRY(ml_find_link(config->link, &link));
  if (config->capacity > ML_MAX_CAPACITY)
    return ml_fail(ML_INVALID_ARGUMENT, "a capacity of %s is over the limit of %s",
                   ml_format_size(config->capacity).text, ml_format_size(ML_MAX_CAPACITY).text);
  return ops->open(config, backend);
}

ml_status ml_usable_capacity(const ml_device_config *config, uint64_t capacity, uint64_t *usable) {
  if (config->overhead > capacity)
    return ml_fail(ML_INVALID_ARGUMENT, "an overhead of %s is more than the capacity of %s",
                   ml_format_size(config->overhead).text, ml_format_size(capacity).text);
  *usable = capacity - config->overhead;
  return ML_OK;
}

const char *ml_memory_source_name(ml_memory_source source) {
  switch (source) {
  case ML_SOURCE_DRIVER: return "Driver";
  case ML_SOURCE_SYSTEM: return "System";
  case ML_SOURCE_SIMULATED: return "Simulated";
  case ML_SOURCE_UNKNOWN: break;
  }
  return "Unknown";
}

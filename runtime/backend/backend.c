/* What all backends do alike. */
#include "backend/backend.h"

#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "memlab/units.h"

ml_status ml_usable_capacity(const ml_device_config *config, uint64_t *usable) {
  if (config->overhead > config->capacity)
    return ml_fail(ML_INVALID_ARGUMENT, "an overhead of %s is more than the capacity of %s",
                   ml_format_size(config->overhead).text, ml_format_size(config->capacity).text);
  *usable = config->capacity - config->overhead;
  return ML_OK;
}

void ml_backend_note(ml_backend *backend, ml_status status) {
  if (status == ML_OK) return;
  char *none = NULL, *cause = strdup(ml_last_error_cause());
  if (!atomic_compare_exchange_strong(&backend->fault, &none, cause)) free(cause);
}

ml_status ml_backend_take_fault(ml_backend *backend) {
  char *cause = atomic_exchange(&backend->fault, NULL);
  ml_status status = cause ? ml_fail(ML_DRIVER_ERROR, "%s", cause) : ML_OK;
  free(cause);
  return status;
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

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "backend/backend.h"
#include "backend/hardware.h"
#include "core/array.h"
#include "core/error.h"
#include "core/names.h"
#include "memlab/units.h"

/* Those that may be unavailable come last, so that listing the others loads no driver. */
static const ml_backend_ops *const backends[] = {&ml_sim_backend, &ml_host_backend,
                                                 &ml_cuda_backend};

static ml_status check(const ml_backend_ops *ops, uint32_t card) {
  return ops->check ? ops->check(card) : ML_OK;
}

const char *ml_backend_name(size_t index) {
  return index < ML_COUNT_OF(backends) && check(backends[index], 0) == ML_OK ? backends[index]->name
                                                                             : NULL;
}

static ml_status parse_index(const char *text, uint32_t *index) {
  char *end;
  unsigned long long number = strtoull(text, &end, 10);
  if (!isdigit((unsigned char)*text) || *end || number > INT32_MAX)
    return ml_fail(ML_INVALID_ARGUMENT, "'%s' is not the number of a card, as in cuda:0", text);
  *index = (uint32_t)number;
  return ML_OK;
}

static ml_status find_backend(const char *name, const ml_backend_ops **ops, uint32_t *index) {
  ML_TRY(ml_require(name));
  if (strncasecmp(name, "cuda:", strlen("cuda:")) == 0) {
    ML_TRY(parse_index(name + strlen("cuda:"), index));
    *ops = &ml_cuda_backend;
  } else {
    const char *names[ML_COUNT_OF(backends)];
    for (size_t i = 0; i < ML_COUNT_OF(backends); i++) names[i] = backends[i]->name;
    size_t found;
    ML_TRY(ml_find_name(ml_name_list(names, ML_COUNT_OF(names)), "backend", name, &found));
    *ops = backends[found];
  }
  return check(*ops, *index);
}

ml_status ml_check_backend(const char *name) {
  const ml_backend_ops *ops;
  uint32_t index = 0;
  return ml_finish("check_backend", find_backend(name, &ops, &index));
}

bool ml_is_backend_available(const char *name) { return ml_check_backend(name) == ML_OK; }

ml_status ml_backend_open(ml_device_config *config, ml_backend **backend) {
  const ml_backend_ops *ops;
  const ml_link *link;
  ml_status status = find_backend(config->backend, &ops, &config->index);
  if (status == ML_NOT_SUPPORTED)
    ml_set_cause("cannot use '%s': %s", config->backend, ml_last_error_cause());
  ML_TRY(status);
  ML_TRY(ml_find_link(config->link, &link));
  if (config->capacity > ML_MAX_CAPACITY)
    return ml_fail(ML_INVALID_ARGUMENT, "a capacity of %s is over the limit of %s",
                   ml_format_size(config->capacity).text, ml_format_size(ML_MAX_CAPACITY).text);
  config->backend = ops->name;
  config->link = link->name;
  config->no_managed_memory |= !ops->managed;
  ML_TRY(ops->open(config, backend));
  config->no_concurrent_access |= config->no_managed_memory;
  return ML_OK;
}

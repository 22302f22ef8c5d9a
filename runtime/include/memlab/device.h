/* A device joins a backend (where memory and streams come from), a pool with its policy (which
 * decides placement and growth) and a counter bank. */
#ifndef MEMLAB_DEVICE_H
#define MEMLAB_DEVICE_H

#include "memlab/clock.h"

ML_BEGIN_DECLS

#define ML_MAX_DEVICES 4096 /* open at once */

/* 8 PiB, so that every figure is exact in a double. */
#define ML_MAX_CAPACITY (UINT64_C(1) << 53)

typedef struct ml_device_config {
  const char *name;    /* For messages. Default: the backend's name and a number. */
  const char *backend; /* "sim" (default) or "host". */
  const char *policy;  /* "caching" (default), "pytorch" or "direct". */
  const char *options; /* The policy's settings, as "key:value,key:value". */
  const char *link;    /* What a simulated copy crosses. Default: "pcie4". */
  uint64_t capacity;   /* Default: 80 GiB on sim. On host, physical memory, and never more. */
  uint64_t limit;      /* Caps the pool's reserved bytes. Default: none. */
  uint64_t overhead;   /* Capacity that the CUDA context takes. */
  ml_virtual_clock clock;
  bool unified;      /* On sim: adopted mappings use up device memory. */
  bool cannot_adopt; /* Refuse to adopt mappings, as some devices do. */
} ml_device_config;

/* A null configuration gives every default. Strings are copied. */
ML_API ml_status ml_device_open_sized(const ml_device_config *config, size_t size,
                                      ml_device *device);
static inline ml_status ml_device_open(const ml_device_config *config, ml_device *device) {
  return ml_device_open_sized(config, sizeof *config, device);
}

/* Frees what is live and abandons queued work. A call that waits for that work, on another thread,
 * ends with ML_INVALID_DEVICE. */
ML_API ml_status ml_device_close(ml_device device);

ML_API bool ml_is_open(ml_device device);

/* Host memory as a device, which owns the host's bank: the same one until it is closed. */
ML_API ml_status ml_host_device(ml_device *device);

/* The configuration with its defaults filled in. Its strings live until the device closes. */
ML_API ml_status ml_device_get_config_sized(ml_device device, ml_device_config *config,
                                            size_t size);
static inline ml_status ml_device_get_config(ml_device device, ml_device_config *config) {
  return ml_device_get_config_sized(device, config, sizeof *config);
}

ML_API bool ml_is_backend_available(const char *name);

/* A size as ml_parse_size reads it, or the name of a card such as "a100-40gb". */
ML_API ml_status ml_parse_capacity(const char *text, uint64_t *bytes);

/* The registries. Each gives NULL past its last entry. */
ML_API const char *ml_backend_name(size_t index);
ML_API const char *ml_policy_name(size_t index);
ML_API const char *ml_card_name(size_t index);

ML_END_DECLS

#endif

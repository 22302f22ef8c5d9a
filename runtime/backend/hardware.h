/* Published figures for cards and links. docs/devices.md says what each rests on. */
#ifndef ML_BACKEND_HARDWARE_H
#define ML_BACKEND_HARDWARE_H

#include "memlab/status.h"

typedef struct ml_link {
  const char *name;
  uint64_t to_device, from_device; /* MB/s, which is also bytes per microsecond */
} ml_link;

ml_status ml_find_link(const char *name, const ml_link **link);

#endif

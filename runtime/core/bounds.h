#ifndef ML_CORE_BOUNDS_H
#define ML_CORE_BOUNDS_H

#include <inttypes.h>

#include "core/error.h"

/* Fails unless the range lies within `size` bytes. `what` is "block", "buffer" or the like. */
static inline ml_status ml_check_bounds(uint64_t offset, uint64_t bytes, const char *what,
                                        uint64_t size) {
  if (offset <= size && bytes <= size - offset) return ML_OK;
  return ml_fail(ML_INVALID_ARGUMENT,
                 "%" PRIu64 " bytes at offset %" PRIu64 " run past the end of a %s of %" PRIu64
                 " bytes",
                 bytes, offset, what, size);
}

#endif

/* Exchanging a public struct with a caller that was compiled against another version of it. */
#ifndef ML_CORE_SIZED_H
#define ML_CORE_SIZED_H

#include <string.h>

#include "core/error.h"

/* Fields that only one side knows read as zero, and so does all of a null `from`. */
static inline void ml_copy_sized(void *to, size_t to_size, const void *from, size_t from_size) {
  if (from && from_size == to_size) {
    memcpy(to, from, to_size); /* The usual case has a constant size, so it is inlined. */
    return;
  }
  memset(to, 0, to_size);
  if (from) memcpy(to, from, from_size < to_size ? from_size : to_size);
}

/* Fills in the caller's result. */
static inline ml_status ml_give_sized(void *result, size_t result_size, const void *value,
                                      size_t value_size) {
  ML_TRY(ml_require(result));
  ml_copy_sized(result, result_size, value, value_size);
  return ML_OK;
}

#endif

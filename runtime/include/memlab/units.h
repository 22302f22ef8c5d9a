/* Sizes, durations and element types, to and from text. */
#ifndef MEMLAB_UNITS_H
#define MEMLAB_UNITS_H

#include "memlab/status.h"

ML_BEGIN_DECLS

/* "1.5GiB", "40 MB", "512". KiB to PiB and bare K to P are binary, kB to PB decimal, in any
 * letter case. A fraction rounds up to a byte. */
ML_API ml_status ml_parse_size(const char *text, uint64_t *bytes);

/* "5ms", "1.5 s", "250". The units are ns, us, ms, s, min and h; a bare number is nanoseconds. */
ML_API ml_status ml_parse_duration(const char *text, uint64_t *nanoseconds);

/* Returned by value, so that `ml_format_size(n).text` can stand in an argument list. */
typedef struct ml_short_text {
  char text[32];
} ml_short_text;

ML_API ml_short_text ml_format_size(uint64_t bytes);           /* "512 B", "1.50 GiB" */
ML_API ml_short_text ml_format_duration(uint64_t nanoseconds); /* "250 ns", "5.00 ms" */

typedef enum ml_dtype {
  ML_DTYPE_NONE = 0,
  ML_BOOL,
  ML_I8,
  ML_I16,
  ML_I32,
  ML_I64,
  ML_F16,
  ML_F32,
  ML_F64,
  ML_C64,
  ML_BF16,
  ML_C128
} ml_dtype;

/* Names are "bool", "i8", "f16" and so on, read in any letter case. */
ML_API ml_status ml_parse_dtype(const char *name, ml_dtype *dtype);
ML_API const char *ml_dtype_name(ml_dtype dtype); /* NULL if there is no such type */
ML_API size_t ml_dtype_size(ml_dtype dtype);      /* 0 if there is no such type */

ML_END_DECLS

#endif

/* A list of numbers in few bytes: seven bits to a byte, the lowest first, with the top bit set on
 * all but a number's last. Zero-initialise to start. */
#ifndef ML_ANALYSIS_COLUMN_H
#define ML_ANALYSIS_COLUMN_H

#include "core/array.h"

typedef struct ml_column {
  ML_ARRAY(unsigned char) bytes;
  uint64_t last; /* That ml_column_add_change was given. */
  bool has_lost; /* For want of memory. Adding never fails on the spot. */
} ml_column;

static inline void ml_column_add(ml_column *column, uint64_t value) {
  enum { LONGEST = 10, MORE = 0x80 };
  if (ml_array_reserve(&column->bytes, LONGEST) != ML_OK) {
    column->has_lost = true;
    return;
  }
  for (; value >= MORE; value >>= 7) ml_array_push(&column->bytes, (unsigned char)(value | MORE));
  ml_array_push(&column->bytes, (unsigned char)value);
}

/* Adds how far the value is from the last: twice a rise, or one less than twice a fall. */
static inline void ml_column_add_change(ml_column *column, uint64_t value) {
  uint64_t last = column->last;
  ml_column_add(column, value >= last ? 2 * (value - last) : 2 * (last - value) - 1);
  column->last = value;
}

#endif

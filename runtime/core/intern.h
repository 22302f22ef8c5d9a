/* Numbers strings 0, 1, 2, ... in order of first appearance. Zero-initialise to start. */
#ifndef ML_CORE_INTERN_H
#define ML_CORE_INTERN_H

#include "core/array.h"

typedef struct ml_interner {
  ML_ARRAY(char *) strings; /* By number. The strings themselves never move. */
  uint32_t *slots;          /* Open addressing: a number plus one, or 0 if empty. */
  size_t slot_count;
} ml_interner;

ml_status ml_intern(ml_interner *interner, const char *text, uint32_t *number);
bool ml_intern_find(const ml_interner *interner, const char *text, uint32_t *number);
void ml_interner_destroy(ml_interner *interner);

#endif

/* Owners of managed memory. An owner is moved, never copied, and all zero is an empty one. */
#ifndef MEMLAB_OWNERS_H
#define MEMLAB_OWNERS_H

#include "memlab/managed.h"

ML_BEGIN_DECLS

typedef struct ml_unique_region {
  ml_region held;
} ml_unique_region;

typedef struct ml_unique_span {
  ml_unique_region owner;
  uint64_t count;
  size_t element_size;
} ml_unique_span;

/* The device may be ML_NO_DEVICE, for the current one. Elements are not initialised. */
ML_API ml_status ml_make_unique_region(ml_device device, uint64_t bytes, ml_visibility visibility,
                                       ml_unique_region *owner);
ML_API ml_status ml_make_unique_span(ml_device device, uint64_t count, size_t element_size,
                                     ml_visibility visibility, ml_unique_span *span);

static inline ml_region ml_unique_region_get(const ml_unique_region *owner) { return owner->held; }

/* Gives the region up without freeing it. */
ML_API ml_region ml_unique_region_release(ml_unique_region *owner);

/* These free what was held. A move leaves `from` empty. */
ML_API ml_status ml_unique_region_reset(ml_unique_region *owner);
ML_API ml_status ml_unique_region_move(ml_unique_region *to, ml_unique_region *from);
ML_API ml_status ml_unique_span_reset(ml_unique_span *span);
ML_API ml_status ml_unique_span_move(ml_unique_span *to, ml_unique_span *from);

/* For variables that are reset when they leave their scope: `ML_UNIQUE_REGION owner = {0};` */
#define ML_UNIQUE_REGION __attribute__((cleanup(ml_unique_region_reset))) ml_unique_region
#define ML_UNIQUE_SPAN __attribute__((cleanup(ml_unique_span_reset))) ml_unique_span

ML_END_DECLS

#endif

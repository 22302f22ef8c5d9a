#include "memlab/owners.h"

#include <inttypes.h>

#include "core/error.h"

ml_status ml_make_unique_region(ml_device device, uint64_t bytes, ml_visibility visibility,
                                ml_unique_region *owner) {
  ML_TRY(ml_finish("make_unique_region", ml_require(owner)));
  ml_managed_options options = {.visibility = visibility};
  return ml_finish("make_unique_region",
                   ml_managed_allocate(device, bytes, &options, &owner->held));
}

static ml_status make_span(ml_device device, uint64_t count, size_t element_size,
                           ml_visibility visibility, ml_unique_span *span) {
  ML_TRY(ml_require(span));
  *span = (ml_unique_span){0};
  uint64_t bytes;
  if (__builtin_mul_overflow(count, element_size, &bytes))
    return ml_fail(ML_INVALID_ARGUMENT, "%" PRIu64 " elements of %zu bytes overflow a size", count,
                   element_size);
  ML_TRY(ml_make_unique_region(device, bytes, visibility, &span->owner));
  span->count = count;
  span->element_size = element_size;
  return ML_OK;
}

ml_status ml_make_unique_span(ml_device device, uint64_t count, size_t element_size,
                              ml_visibility visibility, ml_unique_span *span) {
  return ml_finish("make_unique_span", make_span(device, count, element_size, visibility, span));
}

ml_region ml_unique_region_release(ml_unique_region *owner) {
  if (!owner) return (ml_region){0};
  ml_region held = owner->held;
  *owner = (ml_unique_region){0};
  return held;
}

/* An owner may outlive its device, which took the region with it. */
ml_status ml_unique_region_reset(ml_unique_region *owner) {
  ML_TRY(ml_finish("reset", ml_require(owner)));
  ml_region held = ml_unique_region_release(owner);
  return ml_region_device(held) == ML_NO_DEVICE ? ML_OK : ml_region_free(held);
}

ml_status ml_unique_region_move(ml_unique_region *to, ml_unique_region *from) {
  ML_TRY(ml_finish("move", ml_require(to)));
  ML_TRY(ml_finish("move", ml_require(from)));
  ml_region moved = ml_unique_region_release(from);
  ml_status status = ml_unique_region_reset(to);
  to->held = moved;
  return status;
}

ml_status ml_unique_span_reset(ml_unique_span *span) {
  ml_unique_span empty = {0};
  return ml_unique_span_move(span, &empty);
}

ml_status ml_unique_span_move(ml_unique_span *to, ml_unique_span *from) {
  ML_TRY(ml_finish("move", ml_require(to)));
  ML_TRY(ml_finish("move", ml_require(from)));
  ml_unique_span moved = *from;
  *from = (ml_unique_span){0};
  ml_status status = ml_unique_region_reset(&to->owner);
  *to = moved;
  return status;
}

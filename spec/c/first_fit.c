#include "first_fit.h"

ml_status place_first_fit(void *state, ml_placer *pool, const ml_policy_request *request,
                          ml_extent *block) {
  (void)state;
  ml_status status = ml_placer_first_fit(pool, request->bytes, NULL, NULL, block);
  if (status == ML_OUT_OF_MEMORY)
    status = ml_placer_grow(pool, larger(request->bytes, MIB), NULL, block);
  block->size = request->bytes;
  return status;
}

const char *define_first_fit(bool per_stream) {
  ml_policy_definition definition = {.name = per_stream ? "first fit by stream" : "first fit",
                                     .place = place_first_fit,
                                     .per_stream = per_stream};
  assert_ok(ml_define_policy(&definition));
  return definition.name;
}

#include "core/error.h"
#include "core/inlining.h"
#include "pool/policy/pytorch/allocator.h"

ML_SELDOM static ml_status add_lane(ml_torch_allocator *self, uint16_t stream,
                                    uint16_t private_pool) {
  while (self->first_lanes.count <= stream) {
    ML_TRY(ml_array_reserve(&self->first_lanes, 1));
    ml_array_push(&self->first_lanes, 0);
  }
  ML_TRY(ml_array_reserve(&self->lanes, 1));
  uint32_t *first = &self->first_lanes.items[stream];
  ml_array_push(&self->lanes, ((ml_torch_lane){stream, private_pool, *first}));
  *first = (uint32_t)self->lanes.count;
  return ML_OK;
}

ml_status ml_torch_find_arena(ml_pool *pool, uint16_t stream, uint16_t private_pool, bool is_large,
                              uint32_t *arena) {
  ml_torch_allocator *self = ml_torch_of(pool);
  uint32_t lane = stream < self->first_lanes.count ? self->first_lanes.items[stream] : 0;
  while (lane && self->lanes.items[lane - 1].private_pool != private_pool)
    lane = self->lanes.items[lane - 1].next_of_stream;
  if (!lane) {
    ML_TRY(add_lane(self, stream, private_pool));
    lane = (uint32_t)self->lanes.count;
  }
  *arena = 2 * (lane - 1) + is_large;
  return ML_OK;
}

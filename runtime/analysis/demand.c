/* What a track asks for, whatever serves it. */
#include "core/map.h"
#include "core/numbers.h"
#include "core/sized.h"
#include "memlab/census.h"
#include "trace/waiting.h"

enum { CLASS_BITS = 4, CLASS_COUNT = 64 << CLASS_BITS };

typedef struct survey {
  const ml_track *track;
  ml_demand demand;
  ml_byte_sum live, peak;
  ml_map weightless; /* A set of blocks: mappings that take none of the device's memory. */
  ml_size_class classes[CLASS_COUNT];
} survey;

static size_t class_of(uint64_t size) {
  unsigned power = ml_log2(size), shift = power > CLASS_BITS ? power - CLASS_BITS : 0;
  return ((size_t)shift << CLASS_BITS) + (size_t)(size >> shift);
}

static ml_status count_request(survey *self, const ml_op *op) {
  bool is_mapping = op->kind == ML_OP_ADOPT || op->is_adoption;
  bool has_block = op->kind != ML_OP_FAILED_ALLOC;
  if (is_mapping && !self->track->is_unified)
    return has_block ? ml_map_put(&self->weightless, op->block, 0) : ML_OK;

  if (self->live + op->size > self->peak) self->peak = self->live + op->size;
  if (has_block) self->live += op->size;
  if (is_mapping || op->size == 0) return ML_OK;
  ml_size_class *sizes = &self->classes[class_of(op->size)];
  sizes->least_size = sizes->count++ ? ml_min(sizes->least_size, op->size) : op->size;
  return ML_OK;
}

static ml_status walk(survey *self) {
  const ml_track *track = self->track;
  for (uint32_t block = 0; block < track->older_blocks.count; block++) {
    ml_op request = ml_older_as_op(track, block);
    ML_TRY(count_request(self, &request));
  }
  self->demand.older_bytes = ml_clamp_bytes(self->live);

  for (size_t i = 0; i < track->ops.count; i++) {
    const ml_op *op = &track->ops.items[i];
    if (op->kind == ML_OP_FREE && ml_map_take(&self->weightless, op->block) == ML_MAP_NONE)
      self->live -= op->size;
    if (!ml_is_request(op)) continue;
    ml_byte_sum peak_before = self->peak;
    ML_TRY(count_request(self, op));
    if (self->peak > peak_before) self->demand.peak_op = i;
    self->demand.last_request = i;
    if (op->kind == ML_OP_FAILED_ALLOC) self->demand.last_failure = i;
  }
  self->demand.peak_bytes = ml_clamp_bytes(self->peak);
  return ML_OK;
}

ml_status ml_trace_demand_sized(const ml_trace *trace, size_t track, ml_size_visitor *visit,
                                void *context, ml_demand *demand, size_t size) {
  survey self = {
      .demand = {.peak_op = ML_NO_OP, .last_request = ML_NO_OP, .last_failure = ML_NO_OP}};
  ml_status status = ml_find_track(trace, track, &self.track);
  if (status == ML_OK) status = walk(&self);
  ml_map_destroy(&self.weightless);
  if (status == ML_OK) status = ml_give_sized(demand, size, &self.demand, sizeof self.demand);
  for (size_t i = 0; i < CLASS_COUNT && visit && status == ML_OK; i++)
    if (self.classes[i].count > 0) visit(&self.classes[i], context);
  return ml_finish("demand", status);
}

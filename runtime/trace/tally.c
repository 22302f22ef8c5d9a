#include "trace/tally.h"

#include "core/error.h"

static ml_status count_block(ml_tally *tally, uint32_t block, uint64_t size, bool is_mapping) {
  tally->live += size;
  if (!is_mapping) return ML_OK;
  tally->reserved += size;
  return ml_map_put(&tally->mappings, block, 0);
}

ml_status ml_tally_begin(ml_tally *tally, const ml_track *track) {
  *tally = (ml_tally){0};
  for (size_t i = 0; i < track->older_segments.count; i++)
    tally->reserved += track->older_segments.items[i].size;
  for (uint32_t i = 0; i < track->older_blocks.count; i++) {
    const ml_older_block *block = &track->older_blocks.items[i];
    ML_TRY(count_block(tally, i, block->requested, block->is_mapping));
  }
  return ML_OK;
}

ml_status ml_tally_step(ml_tally *tally, const ml_track *track, const ml_op *op) {
  switch (op->kind) {
  case ML_OP_ALLOC:
  case ML_OP_ADOPT: return count_block(tally, op->block, op->size, op->kind == ML_OP_ADOPT);
  case ML_OP_FREE:
    tally->live -= op->size;
    if (ml_map_take(&tally->mappings, op->block) != ML_MAP_NONE) tally->reserved -= op->size;
    break;
  case ML_OP_SEGMENT_ALLOC:
  case ML_OP_SEGMENT_MAP: tally->reserved += op->size; break;
  case ML_OP_SEGMENT_FREE:
  case ML_OP_SEGMENT_UNMAP: tally->reserved -= op->size; break;
  default: break;
  }
  return ml_waiting_step(&tally->waiting, track, op);
}

void ml_tally_destroy(ml_tally *tally) {
  ml_waiting_destroy(&tally->waiting);
  ml_map_destroy(&tally->mappings);
}

#include "analysis/iterations.h"

#include <stdlib.h>

#include "core/error.h"

size_t ml_count_work(const ml_track *track) {
  size_t frees = 0, work = 0;
  for (size_t i = 0; i < track->ops.count; i++) {
    frees += track->ops.items[i].kind == ML_OP_FREE;
    if (ml_begins_block(&track->ops.items[i])) work = frees;
  }
  return work;
}

ml_status ml_add_division(ml_divisions *found, ml_iterations iterations, ml_division **division) {
  ML_TRY(ml_array_reserve(found, 1));
  ml_array_push(found, ((ml_division){.iterations = iterations}));
  *division = &found->items[found->count - 1];
  return ml_array_reserve(&(*division)->ends, iterations.count);
}

void ml_divisions_destroy(ml_divisions *divisions) {
  for (size_t i = 0; i < divisions->count; i++) free(divisions->items[i].ends.items);
  free(divisions->items);
}

ml_status ml_divide_by_resets(const ml_track *track, ml_divisions *found) {
  ml_iterations iterations = {.marker = ML_BY_RESET, .is_declared = true, .is_even = true};
  ml_division *division;
  ML_TRY(ml_add_division(found, iterations, &division));
  size_t frees = 0, spanned = 0;
  bool is_repeat = false; /* Resets with no request between them are one. */
  for (size_t i = 0; i < track->ops.count; i++) {
    const ml_op *op = &track->ops.items[i];
    frees += op->kind == ML_OP_FREE && division->ends.count > 0;
    if (ml_begins_block(op)) is_repeat = false;
    if (op->kind != ML_OP_RESET_PEAKS || is_repeat) continue;
    ML_TRY(ml_array_reserve(&division->ends, 1));
    ml_array_push(&division->ends, i);
    spanned = frees;
    is_repeat = true;
  }
  division->iterations.count = division->ends.count;
  if (division->ends.count > 1 && ml_spans(spanned, ml_count_work(track))) return ML_OK;
  free(division->ends.items);
  found->count--;
  return ML_OK;
}

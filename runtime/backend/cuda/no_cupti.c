/* Stands in for cupti.c in a build without the headers of CUPTI 13. */
#include "backend/cuda/cupti.h"
#include "core/error.h"

ml_status ml_cupti_start(void) {
  return ml_fail(ML_NOT_SUPPORTED, "this build was made without the headers of CUPTI 13");
}

ml_card_counts ml_cupti_read(uint32_t card) {
  (void)card;
  return (ml_card_counts){.is_counting = false};
}

ml_status ml_cupti_watch(uint64_t start, uint64_t bytes, uint32_t card) {
  (void)start, (void)bytes, (void)card;
  return ML_OK;
}

void ml_cupti_unwatch(uint64_t start) { (void)start; }

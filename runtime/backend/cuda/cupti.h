/* Faults and migrations as the driver reports them through CUPTI, if that loads. */
#ifndef ML_BACKEND_CUDA_CUPTI_H
#define ML_BACKEND_CUDA_CUPTI_H

#include "memlab/managed.h"

typedef struct ml_card_counts {
  bool is_counting; /* Only once a record has come: CUPTI can start, yet stay silent. */
  uint64_t losses;  /* Totals can be compared only while this stays the same. */
  ml_managed_stats totals;
} ml_card_counts;

/* After the driver has loaded. Tries once; later calls give the same reason. */
ml_status ml_cupti_start(void);

/* A card's counts since the start, with those that CUPTI was still holding. */
ml_card_counts ml_cupti_read(uint32_t card);

/* The host's faults name only an address, so these say whose that is. */
ml_status ml_cupti_watch(uint64_t start, uint64_t bytes, uint32_t card);
void ml_cupti_unwatch(uint64_t start);

#endif

/* The workload: a number of live blocks, freed at random and replaced. */
#ifndef BENCH_CHURN_H
#define BENCH_CHURN_H

#include "bench.h"

typedef enum size_mix { MIXED_SIZES, ONE_SIZE, SIZE_MIXES } size_mix;

const char *size_mix_name(size_mix mix);

typedef struct churn {
  ml_device device;
  size_mix mix;
  uint64_t seed;
  size_t live;
  ml_block *blocks;
  uint64_t *sizes; /* For the next round's requests. */
} churn;

/* Takes all the heap memory that the workload itself will need. The caller sets `device`. */
churn churn_create(size_t most_live, size_mix mix);
void churn_destroy(churn *self);

ml_device open_roomy_device(const char *policy);

void churn_grow_to(churn *self, size_t live);

/* Frees a random tenth of the blocks, then allocates as many. Returns the nanoseconds per call. */
double churn_round(churn *self);

#endif

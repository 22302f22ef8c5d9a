#include "churn.h"

#include <stdlib.h>

/* Replacing one block at a time would refill each hole at once, and never let the cache grow. */
enum { REPLACED_ONE_IN = 10 };

enum { SMALLEST_BITS = 9, OCTAVES = 15, THE_ONE_SIZE = 4096 };

const char *size_mix_name(size_mix mix) { return mix == ONE_SIZE ? "one size" : "mixed"; }

/* SplitMix64. */
static uint64_t random_below(churn *self, uint64_t bound) {
  uint64_t mixed = self->seed += UINT64_C(0x9e3779b97f4a7c15);
  mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
  return (mixed ^ mixed >> 31) % bound;
}

/* Mixed sizes run from 512 B to 16 MiB, with every octave as likely as any other. */
static uint64_t next_size(churn *self) {
  if (self->mix == ONE_SIZE) return THE_ONE_SIZE;
  uint64_t octave = UINT64_C(1) << (SMALLEST_BITS + random_below(self, OCTAVES));
  return octave + random_below(self, octave);
}

churn churn_create(size_t most_live, size_mix mix) {
  return (churn){.mix = mix,
                 .blocks = zeroed_array(most_live, sizeof(ml_block)),
                 .sizes = zeroed_array(most_live / REPLACED_ONE_IN, sizeof(uint64_t))};
}

void churn_destroy(churn *self) {
  require_ok(ml_device_close(self->device));
  free(self->blocks);
  free(self->sizes);
}

ml_device open_roomy_device(const char *policy) {
  ml_device device;
  ml_device_config config = {.backend = "sim", .policy = policy, .capacity = ML_MAX_CAPACITY};
  require_ok(ml_device_open(&config, &device));
  return device;
}

void churn_grow_to(churn *self, size_t live) {
  for (; self->live < live; self->live++)
    require_ok(ml_alloc(self->device, next_size(self), NULL, &self->blocks[self->live]));
}

double churn_round(churn *self) {
  /* The victims move to the front before the clock starts, so that the timed loops draw no random
   * number and read their own arrays in order. The only scattered reads are the pool's. */
  size_t count = self->live / REPLACED_ONE_IN;
  for (size_t i = 0; i < count; i++) {
    ml_block *victim = &self->blocks[i + random_below(self, self->live - i)], displaced = *victim;
    *victim = self->blocks[i];
    self->blocks[i] = displaced;
    self->sizes[i] = next_size(self);
  }

  uint64_t start = ml_real_now();
  for (size_t i = 0; i < count; i++) require_ok(ml_free(self->device, self->blocks[i]));
  for (size_t i = 0; i < count; i++)
    require_ok(ml_alloc(self->device, self->sizes[i], NULL, &self->blocks[i]));
  return (double)(ml_real_now() - start) / (double)(2 * count);
}

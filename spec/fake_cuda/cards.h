/* The machine that the environment describes. A card has one context, its primary one, and a
 * CUcontext points to the card. */
#ifndef FAKE_CUDA_CARDS_H
#define FAKE_CUDA_CARDS_H

#include <stdint.h>

#include "calls.h"

enum { MAX_CARDS = 8, MAX_BLOCK_THREADS = 1024 };

typedef struct card {
  int ordinal;
  int attributes[CU_DEVICE_ATTRIBUTE_MAX];
  uint64_t small_bytes, large_bytes; /* In use. Small allocations share granules. */
  int retains;
  CUresult poison; /* The fault that fails every later call in the context. */
} card;

#define HAS(owner, attribute) ((owner)->attributes[CU_DEVICE_ATTRIBUTE_##attribute] != 0)

extern card cards[MAX_CARDS];
extern int card_count, driver_version;
extern uint64_t card_capacity;
extern const char *hidden_symbol;
extern bool is_initialised, is_forked;

/* Does nothing after the first time. */
void read_settings(void);

CUresult check_ordinal(int ordinal);

/* NULL if this thread has no context. */
card *current_card(void);

#endif

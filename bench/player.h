/* Makes a trace's calls on a new `caching` device, through the public API. */
#ifndef BENCH_PLAYER_H
#define BENCH_PLAYER_H

#include "plain_trace.h"

typedef struct player {
  const plain_trace *trace;
  ml_device device;
  ml_block *blocks;
  ml_alloc_options *on_stream;
} player;

player player_create(const plain_trace *trace, uint64_t capacity);

/* A request that fails is counted by the device, and later ops on its block do nothing. */
void player_run(const player *self);

/* Returns how many requests failed. */
uint64_t player_finish(player *self);

#endif

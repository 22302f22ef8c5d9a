/* What a replay can tell a policy beyond a request's size: where the request comes from, and every
 * block that is to come. Nothing is worked out until a policy asks.
 *
 * Time is counted in *events*. Those are the positions of a track's ops plus one, and older blocks
 * are requested at event 0. */
#ifndef ML_POOL_FORESIGHT_H
#define ML_POOL_FORESIGHT_H

#include "core/error.h"

#define ML_NEVER UINT32_MAX

/* Ends the error of a policy that has no foresight. */
#define ML_HOW_TO_REPLAY "; give the script to 'memlab replay', which records it first"

/* Each event is no earlier than the one above it. They are those of a pool that never waits, and
 * waiting only brings the last two forward. */
typedef struct ml_foreseen_block {
  uint64_t bytes; /* May be 0. */
  uint32_t requested, freed;
  uint32_t ordered;  /* From then on, only `last_stream` may still be using it. */
  uint32_t finished; /* From then on, no stream is. */
  uint16_t stream, last_stream, private_pool;
  bool is_mapping; /* No policy places it. */
} ml_foreseen_block;

/* A private pool may hold its memory until it has been released and all of its blocks are freed,
 * and finished. */
typedef struct ml_foreseen_pool {
  uint32_t freed, finished;
  bool lends;
} ml_foreseen_pool;

/* A track's blocks by their numbers, which is in the order of their requests. After them come the
 * requests that failed in the recording, which a replay frees at the next event. */
typedef struct ml_foresight {
  ml_foreseen_block *blocks;
  uint32_t count; /* Of both kinds. */
  uint32_t older_count, failed_count;
  uint32_t last_event;
  ml_foreseen_pool *pools;    /* By number. Null if the track has no private one. */
  struct ml_plan_memo *plans; /* Shared by the replays of one trace. */
} ml_foresight;

/* The request that a pool is placing. The texts last as long as the replay. */
typedef struct ml_request_origin {
  uint32_t event;
  uint32_t block;            /* Among the foreseen ones. */
  uint32_t stack;            /* The same for the same frames, and 0 for none. */
  const char *const *scopes; /* The open ones, outermost first, until the next request. */
  size_t scope_count;
} ml_request_origin;

typedef struct ml_origin_frame {
  const char *file, *name;
  uint64_t line;
} ml_origin_frame;

/* Each takes the pool's owner. */
typedef struct ml_foresight_ops {
  /* The result is the owner's, and never changes. A policy may ask from `start` on. */
  ml_status (*foresee)(void *owner, const ml_foresight **foresight);

  /* Only during `place`. */
  ml_status (*origin)(void *owner, ml_request_origin *origin);

  /* Level 0 is the innermost. False past the last. */
  bool (*frame)(void *owner, uint32_t stack, size_t level, ml_origin_frame *frame);
} ml_foresight_ops;

#endif

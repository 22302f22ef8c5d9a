/* A policy decides placement and growth, through cache.h and inflight.h. It knows nothing of the
 * backend, and the pool keeps all the telemetry. To add one, write a file that defines an ml_policy
 * and give it a row in registry.c. custom/ serves those that a caller defines. */
#ifndef ML_POOL_POLICY_POLICY_H
#define ML_POOL_POLICY_POLICY_H

#include "memlab/torch_stats.h"
#include "pool/pool.h"

/* The requests that an arena serves. */
typedef struct ml_arena_label {
  const char *pool; /* May be null. */
  bool has_stream;
  uint16_t stream, private_pool;
  bool is_small; /* See ml_policy_model. */
} ml_arena_label;

/* What the pool tells a policy that keeps accounts of its own, and the number that comes with it.
 */
typedef enum ml_pool_change {
  ML_ARENA_MADE,            /* The arena, which is still empty. */
  ML_SEGMENT_RELEASED,      /* Its record, just before. */
  ML_PRIVATE_POOL_RELEASED, /* The private pool. */
  ML_WAITING_FOR_ALL,       /* Blocks in flight. This and the rest have no number. */
  ML_PEAKS_RESET,
  ML_LAYOUT_RESTORED, /* A replay has made segments and blocks without asking the policy. */
} ml_pool_change;

/* Why emptying the cache would not give back a free block, though its segment is idle. */
typedef enum ml_hold {
  ML_NOT_HELD,
  ML_HELD_BEHIND_OTHERS, /* The policy has yet to see that it is no longer in flight. */
  ML_HELD_FOR_GOOD,
} ml_hold;

struct ml_policy {
  const char *name;

  /* Finds a detached block of at least the requested size. Finished blocks have just been retired.
   */
  ml_status (*place)(ml_pool *pool, ml_request *request, ml_index *block);

  /* Takes back a detached block that nothing uses any more. */
  void (*retire)(ml_pool *pool, ml_index block);

  /* ---- The rest may be left out. ---- */

  const char *recorded_name; /* In a trace, if that is another. */
  size_t state_size;         /* Of pool->policy_state, which starts zeroed. */

  /* The option by which it applies a memory fraction itself. Otherwise one lowers the pool's limit.
   */
  const char *fraction_option;

  /* Any stream may get any block, so a block freed while its own stream is busy is in flight. */
  bool shares_between_streams;

  /* record_stream counts for the stream that asked for the block, as for any other. */
  bool records_own_stream;

  /* Each block retires as it was placed, unmerged, and only at a request or a release. */
  bool retires_lazily;

  /* It waits for every block in flight before it empties the cache. A request that made it do so
   * does not search those blocks. */
  bool flushes;

  bool has_private_pools;   /* Of its own. Otherwise it gets those of pool/private.h. */
  bool needs_foresight;     /* So no device can have it. */
  bool plans_private_pools; /* It keeps them apart by foresight, so a replay makes none. */

  ml_status (*configure)(void *state, const char *options); /* Without it, it has no options. */
  ml_status (*vet_recorded)(const void *state); /* Refuses options that only a user may give. */
  ml_status (*start)(ml_pool *pool);    /* Once it is configured and has its default stream. */
  void (*destroy)(void *state);         /* Even if it never started. */
  void (*release_cache)(ml_pool *pool); /* In place of releasing every idle segment. */
  void (*note_free)(ml_pool *pool, const ml_record *block);
  void (*note)(ml_pool *pool, ml_pool_change change, uint32_t number);
  ml_hold (*hold_on)(const ml_pool *pool, ml_index block);
  ml_arena_label (*label)(const ml_pool *pool, uint32_t arena);
  const char *(*warn)(const ml_pool *pool, size_t index); /* Of idle options, until null. */
  ml_status (*check)(const ml_pool *pool);
  ml_torch_stats (*torch_stats)(const ml_pool *pool);

  /* Whether its choices depend only on where its segments and held blocks are, and not on what it
   * placed and retired since they last were there. A search then skips the repeats of a trace. */
  bool (*is_memoryless)(const ml_pool *pool);

  /* Whether the pool, which started empty, would have made every choice the same with the options
   * of `other` in place of its `own`. Both are states that have only been configured. */
  bool (*stands_for)(const ml_pool *pool, const void *own, const void *other);

  /* Only for speed: copies of the pool's path that are compiled for this policy. See path.h. */
  ml_status (*own_alloc)(ml_pool *pool, ml_request *request, ml_index *block);
  ml_status (*own_free)(ml_pool *pool, ml_index block);

  const struct ml_policy_model *model; /* See model.h. */
};

/* As ml_policy_name, but with those that only a replay can have. */
const char *ml_replay_policy_name(size_t index);

/* A null name gives the default. */
ml_status ml_find_policy(const char *name, const ml_policy **policy);

/* Or fails, naming the policy that keeps them and the pool's `user`. */
ml_status ml_give_torch_stats(const ml_pool *pool, const char *user, ml_torch_stats *result,
                              size_t size);

/* A new state with these options, which must be destroyed even if they are refused. */
ml_status ml_policy_configure(const ml_policy *policy, const char *options, void **state);
void ml_policy_destroy_state(const ml_policy *policy, void *state);

static inline const char *ml_recorded_name(const ml_policy *policy) {
  return policy->recorded_name ? policy->recorded_name : policy->name;
}

static inline void ml_policy_note(ml_pool *pool, ml_pool_change change, uint32_t number) {
  if (pool->policy->note) pool->policy->note(pool, change, number);
}

static inline ml_arena_label ml_policy_label(const ml_pool *pool, uint32_t arena) {
  return pool->policy->label ? pool->policy->label(pool, arena) : (ml_arena_label){0};
}

#endif

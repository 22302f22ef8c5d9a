/* The pool: blocks, telemetry and the limit, under any policy and on any backend.
 *
 * A *segment* is one range from the backend, tiled by blocks. The pool has no lock, no counter bank
 * and no handles, and it trusts its caller: runtime/device/ adds all that for programs and scripts.
 * Policies work through cache.h and inflight.h. */
#ifndef ML_POOL_POOL_H
#define ML_POOL_POOL_H

#include "backend/backend.h"
#include "core/map.h"
#include "memlab/graph.h"
#include "pool/arena.h"
#include "pool/fit_tree.h"
#include "pool/foresight.h"
#include "pool/peaks.h"
#include "pool/tags.h"

typedef struct ml_policy ml_policy;

typedef struct ml_request {
  uint64_t bytes; /* Not 0. */
  uint32_t tag;
  uint16_t stream;
  uint16_t private_pool; /* 0 for the ordinary one. */
  bool has_waited;       /* The pool's to set. */
} ml_request;

/* Lets the pool's owner give up its lock while the pool waits for any of the marks. */
typedef ml_status ml_waiter(void *owner, const ml_mark *marks, size_t count);

/* Lets the owner end some work itself, before the pool chooses what to wait for. */
typedef void ml_wait_hook(void *owner);

/* Tells the owner that the pool has seen a stream reach a ticket. */
typedef void ml_completion_hook(void *owner, uint16_t stream, uint64_t ticket);

typedef struct ml_pool_config {
  ml_backend *backend; /* Borrowed. */
  const ml_policy *policy;
  const char *options;
  const char *driver_costs; /* May be null. */
  uint64_t limit;           /* 0 for none. */
  uint64_t device_bytes;
  double fraction; /* Of those, if it has_fraction. */
  bool has_fraction;
  const ml_generations *inherited;   /* Borrowed; may be null. */
  ml_waiter *wait;                   /* May be null. */
  ml_wait_hook *before_wait;         /* May be null. */
  ml_completion_hook *on_completion; /* May be null. */
  const ml_foresight_ops *foresight; /* Null outside a replay. */
  void *owner;
} ml_pool_config;

/* Ties a block to a stream. While the block is live, it notes that the stream uses it. Once the
 * block is freed, it stands in the stream's queue until the ticket is reached. */
typedef struct ml_fence {
  uint64_t ticket;
  ml_index block;
  uint16_t stream;
  bool is_captured; /* The use is a graph's: see graph.h. */
  uint32_t previous_of_block, next_of_block;
  uint32_t earlier, later; /* In the stream's queue. Fence 0 stands for "none". */
} ml_fence;

typedef struct ml_pool_stream {
  ml_queue *queue;
  uint32_t first_fence, last_fence;
  uint32_t poll_position;
  uint16_t graph_place; /* Among the streams of a capture, counted from 1. 0 if it is in none. */
  bool is_polled, is_destroyed, may_be_busy;
  ml_arena *ordered; /* Its ML_ORDERED blocks. May be null if it has none. */
} ml_pool_stream;

/* A stream that may have fences: see inflight.c. */
typedef struct ml_polled_stream {
  uint64_t ticket; /* No higher than its first fence's. */
  uint64_t turn;   /* Rises with each stream that joins. */
  uint16_t stream;
} ml_polled_stream;

typedef struct ml_inflight {
  ML_ARRAY(ml_fence) fences;
  uint32_t first_spare_fence;
  ml_map older_uses; /* By block and stream: those of a live block's fences that are far down. */
  ML_ARRAY(ml_polled_stream) polled; /* Has room for every stream. */
  uint64_t last_turn;
  uint64_t epoch_seen; /* The backend's, at the last poll. */
  ml_list blocks, finished;
  uint64_t bytes;
} ml_inflight;

/* The capture of a graph: see graph.h. */
typedef struct ml_graph {
  bool is_capturing;
  bool reuses_joined; /* Blocks, before the capture ends. This and the next are the policy's. */
  bool marks_frees;   /* With nodes of their own. */
  uint16_t first_stream;
  uint32_t serial; /* Rises with each capture. */
  ML_ARRAY(struct ml_graph_stream) streams;
  ML_ARRAY(uint32_t) clocks;
  ML_ARRAY(struct ml_deferred_block) deferred;
  uint32_t launches; /* In all. */
  ml_map births;     /* By block: how many of those came before it, if any did. */
} ml_graph;

/* An arena's expandable segments: see expandable.h. */
typedef struct ml_expandable_segment {
  uint64_t page;      /* 0 if it has never had one. */
  ml_fit_tree starts; /* Of the segments, each with a number of its own. */
  uint32_t last_number;
  bool is_refilled;  /* It may have gained a free page since it was last unmapped. */
  ml_fit_tree holes; /* Numbered by record. */
} ml_expandable_segment;

typedef struct ml_private_pool_state {
  ml_private_pool_options options;
  bool is_released;
  bool is_for_graphs;        /* A recording says so, but not when they were captured. */
  uint64_t other_users;      /* Beyond the first. Its owner's to count. */
  uint32_t last_stream_pool; /* The policy's to keep. */
} ml_private_pool_state;

typedef struct ml_pool {
  ml_records records;
  ML_ARRAY(ml_arena *) arenas; /* Numbered by the policy. Null until first used. */
  ml_fit_tree size_bounds;     /* By arena: no block there is larger. Only a search lowers one. */
  uint32_t bounded_arenas;     /* Those from here on are not among them yet. */
  uint64_t arenas_created;
  ML_ARRAY(ml_pool_stream) streams;
  ml_fit_tree busy_streams; /* Those that may be. */
  ml_list idle;             /* Free blocks that are whole segments, but for those below. */
  ml_list collectable;      /* Those of the arenas whose policy releases them by age. */
  ml_list retained;         /* Those of private pools that are in use. */
  ml_inflight inflight;
  uint32_t cache_clock;                                /* The policy's to advance. */
  ML_ARRAY(ml_expandable_segment) expandable_segments; /* By arena. */
  ml_fit_tree refilled_arenas;                         /* Those that are marked so. */
  struct ml_page_table *page_table; /* Null until the policy uses virtual memory. */
  ML_ARRAY(ml_private_pool_state) private_pools;
  ML_ARRAY(uint16_t) lenders; /* Those with use_on_oom. */

  uint64_t active_bytes, reserved_bytes, requested_bytes, wrapped_bytes;
  uint64_t num_allocs, num_frees, num_oom, num_inflight_park_waits, wrapped_allocs;
  ml_peak_tracker peaks;
  ml_tags tags;

  uint64_t limit, device_bytes;
  uint64_t policy_limit; /* Its own bound on segments, or UINT64_MAX. The policy's to set. */
  double fraction;       /* A policy that takes it from its options puts it here. */
  bool has_fraction;
  const char *fraction_option; /* Its policy's, which may choose another as it starts. */
  ml_backend *backend;
  const ml_policy *policy;
  void *policy_state;
  ml_status deferred; /* See ml_pool_defer. */
  char *deferred_cause;
  bool has_shown_headroom; /* To a policy, whose choices may then hang on any byte of capacity. */
  bool is_skimmed;         /* So its policy need keep no statistics of blocks: see replay/skim.h. */
  bool has_lacked_memory;  /* The host's, so it has not done all that its policy would. */
  /* Most calls take a few steps, but a failure may go through every lender or block in flight, and
   * a release through the free blocks. Those are counted, so that a replay can refuse a file of
   * them. */
  uint64_t step_count, most_steps;
  ml_waiter *wait;
  ml_wait_hook *before_wait;
  ml_completion_hook *on_completion;
  const ml_foresight_ops *foresight;
  void *owner;
  ml_graph graph;
  struct ml_private_adaptor *adaptor; /* Null unless it stands for the policy: see private.h. */
  ml_pool_history history;            /* Last, since it is large and mostly cold. */
} ml_pool;

/* A new pool has its default stream, number 0. Destroying one releases all that it holds. */
ml_status ml_pool_create(const ml_pool_config *config, ml_pool **pool);
void ml_pool_destroy(ml_pool *pool);

ml_status ml_pool_add_stream(ml_pool *pool, uint16_t *stream);

/* The pool knows which streams were given work, so that nobody need ask about the others. */
void ml_pool_note_work(ml_pool *pool, uint16_t stream);

/* Finds the first stream from `*stream` on that is busy. */
bool ml_pool_find_busy_stream(ml_pool *pool, uint32_t *stream);

/* It keeps its number, and its work goes on. */
void ml_pool_destroy_stream(ml_pool *pool, uint16_t stream);

ml_status ml_pool_create_arena(ml_pool *pool, ml_arena **arena);

/* Private pools are numbered from 1. */
ml_status ml_pool_add_private(ml_pool *pool, ml_private_pool_options options, uint16_t *number);
ml_status ml_pool_release_private(ml_pool *pool, uint16_t number);

static inline ml_private_pool_state *ml_private_pool_at(const ml_pool *pool, uint16_t number) {
  return &pool->private_pools.items[number - 1];
}

/* ML_OUT_OF_MEMORY comes with no cause, since describing it is work that a replay can skip. */
ml_status ml_pool_alloc(ml_pool *pool, ml_request *request, ml_index *block);
ml_status ml_pool_adopt(ml_pool *pool, int file, ml_request request, ml_index *mapping);

/* Makes a detached block live, for a caller that has placed it itself. */
ml_index ml_pool_hand_out(ml_pool *pool, ml_index detached, const ml_request *request);

/* The reverse: a live block is detached, and the policy is not told. */
void ml_pool_take_back(ml_pool *pool, ml_index block);

/* If it is the policy that fails, the block has been freed. */
ml_status ml_pool_free(ml_pool *pool, ml_index block);
void ml_pool_drop(ml_pool *pool, ml_index mapping);

/* For a policy that fails in a call that cannot say so. The pool goes on, and reports the first
 * such error when it has finished. */
void ml_pool_defer(ml_pool *pool, ml_status status);
ml_status ml_pool_report_deferred(ml_pool *pool);

ml_status ml_pool_release_cached(ml_pool *pool, uint64_t *bytes);

/* Notes finished work, which changes no later placement, and reads the statistics. */
ml_pool_stats ml_pool_read_stats(ml_pool *pool);
void ml_pool_reset_peaks(ml_pool *pool);

ml_status ml_pool_check(const ml_pool *pool);

static inline ml_record *ml_pool_record(const ml_pool *pool, ml_index index) {
  return &pool->records.items[index];
}

static inline uint64_t ml_segment_bytes(const ml_pool *pool, const ml_record *first) {
  const ml_record *last = first;
  while (last->after) last = ml_pool_record(pool, last->after);
  return last->address + last->size - first->address;
}

static inline ml_peaks ml_pool_gauges(const ml_pool *pool) {
  return (ml_peaks){.peak_active_bytes = pool->active_bytes,
                    .peak_reserved_bytes = pool->reserved_bytes,
                    .peak_requested_bytes = pool->requested_bytes};
}

static inline bool ml_pool_is_overworked(const ml_pool *pool) {
  return pool->step_count > pool->most_steps;
}

/* The owner calls one of these before each event, for the history. Numbers only rise. */
static inline void ml_pool_begin_event(ml_pool *pool, uint64_t event) {
  if (ML_UNLIKELY(event >= pool->history.due)) ml_history_advance(pool, event);
  pool->history.event = event;
}

static inline void ml_pool_begin_next_event(ml_pool *pool) {
  ml_pool_begin_event(pool, pool->history.event + 1);
}

/* A request can take one record for a new segment, one for a cut and one for a spent record. */
#define ML_RECORDS_FOR_A_REQUEST 3

static inline ml_status ml_pool_reserve_records(ml_pool *pool) {
  return ml_records_reserve(&pool->records, ML_RECORDS_FOR_A_REQUEST);
}

#endif

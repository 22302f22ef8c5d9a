/* Blocks freed behind unfinished work.
 *
 * A freed block gets a fence on each stream that may still use it. It is *finished* once the pool
 * has seen them all reached, and *retired* once the policy has it back. Reading the statistics only
 * finishes blocks under a policy that retires lazily, so looking never changes a decision. */
#ifndef ML_POOL_INFLIGHT_H
#define ML_POOL_INFLIGHT_H

#include "pool/pool.h"

ml_status ml_inflight_init(ml_inflight *inflight);
void ml_inflight_destroy(ml_inflight *inflight);

/* Notes that a stream uses a live block. Repeats are ignored, and as a rule its own stream. */
ml_status ml_inflight_record_stream(ml_pool *pool, ml_index block, uint16_t stream);

/* Notes that such a use is part of a graph. It is forgotten if the block is freed in a capture. */
void ml_inflight_mark_captured(ml_pool *pool, ml_index block, uint16_t stream);

/* Freeing takes two steps, of which only the first can fail: take the tickets while the block is
 * live, then, if it has any fence, queue it. */
ml_status ml_inflight_arm(ml_pool *pool, ml_index block);
void ml_inflight_enter(ml_pool *pool, ml_index block);

/* The first step, for a detached block that only its own stream uses, up to a known ticket. */
ml_status ml_inflight_arm_behind(ml_pool *pool, ml_index block, uint64_t ticket);

/* The two ends of a block that a capture deferred: it goes behind the fences that are not
 * forgotten, or it retires at once. */
void ml_inflight_resume(ml_pool *pool, ml_index block);
void ml_inflight_retire_deferred(ml_pool *pool, ml_index block);

/* Finishes what can be finished. The first retires it if the policy allows, the second always.
 * During a capture neither does anything. */
void ml_inflight_observe(ml_pool *pool);
void ml_inflight_retire(ml_pool *pool);

/* If not, retiring would do nothing. */
bool ml_inflight_may_retire(const ml_pool *pool);

/* Frees what a destroyed stream needs only while it has fences. */
void ml_inflight_trim_stream(ml_pool_stream *stream);

/* The best fit among the stream's ordered blocks, and taking the low `size` bytes of one. */
ml_index ml_inflight_best_fit(const ml_pool *pool, uint16_t stream, uint64_t size);
ml_index ml_inflight_reclaim(ml_pool *pool, ml_index block, uint64_t size);

/* For a policy that retires lazily, and so has no ML_ORDERED blocks: whether a block in flight is
 * behind only its own stream, and that is this one. Such a block may be reclaimed too. */
bool ml_inflight_is_ordered_on(const ml_pool *pool, ml_index block, uint16_t stream);

/* Cuts such a block, and returns the low `size` bytes, which stay in flight as well. That takes a
 * record and a fence, which must have been reserved. */
ml_index ml_inflight_cut_front(ml_pool *pool, ml_index block, uint64_t size);
static inline ml_status ml_inflight_reserve_fence(ml_pool *pool) {
  return ml_array_reserve(&pool->inflight.fences, 1);
}

/* Notes that the stream may have reached a ticket that others have not. */
void ml_inflight_note_progress(ml_pool *pool, uint16_t number);

ml_status ml_inflight_check_polled(const ml_pool *pool);

/* ---- Waiting. Other threads may change the pool meanwhile, so a policy must hold no detached
 * block and no pointer to a record across these calls. ---- */

/* Waits until one of the marks is reached. */
ml_status ml_wait_for_any(ml_pool *pool, const ml_mark *marks, size_t count);

/* Waits for every block that is in flight now, and retires them. The request may be null. */
ml_status ml_wait_for_inflight(ml_pool *pool, ml_request *request);

/* Either of these would meet a request. */
typedef struct ml_room {
  uint64_t block;  /* A free block of this size. */
  uint64_t growth; /* This much headroom. */
} ml_room;

/* For a request that no cached block can serve. */
static inline ml_room ml_room_to_grow(uint64_t bytes) { return (ml_room){UINT64_MAX, bytes}; }

/* Tries again each time some work ends, for as long as in-flight memory could make that room. Fails
 * without waiting if it could not. */
typedef ml_status ml_attempt(ml_pool *pool, const ml_request *request, ml_index *block);
ml_status ml_wait_and_retry(ml_pool *pool, ml_request *request, ml_room needed, ml_attempt *attempt,
                            ml_index *block);

#endif

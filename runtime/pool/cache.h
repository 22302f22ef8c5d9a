/* What a policy does with segments and free blocks. Blocks pass between the calls detached. Only
 * growing can fail. */
#ifndef ML_POOL_CACHE_H
#define ML_POOL_CACHE_H

#include "pool/pool.h"

/* For a segment that is never cached. */
#define ML_NO_ARENA UINT32_MAX

ml_status ml_cache_provide_arena(ml_pool *pool, uint32_t arena);

/* A new segment as one block. ML_OUT_OF_MEMORY if the limit or the device refuses. */
ml_status ml_cache_grow(ml_pool *pool, uint32_t arena, uint64_t bytes, ml_index *block);

/* Gives back a block that is a whole segment. */
void ml_cache_release(ml_pool *pool, ml_index block);
void ml_cache_release_idle(ml_pool *pool);

/* Chooses the list for the arena's idle segments, those that it has now included. */
void ml_cache_list_idle(ml_pool *pool, uint32_t number, ml_list *list);

/* As in arena.h. The block stays free until it is taken. */
ml_index ml_cache_best_fit(const ml_pool *pool, uint32_t arena, uint64_t size);
ml_index ml_cache_largest(const ml_pool *pool, uint32_t arena);
ml_index ml_cache_next_larger(const ml_pool *pool, ml_index block);

void ml_cache_take(ml_pool *pool, ml_index block);

/* Cuts the block down to its low `size` bytes, and caches the rest. */
void ml_cache_trim(ml_pool *pool, ml_index block, uint64_t size);

/* Caches the block, merged with its free neighbours. */
void ml_cache_put(ml_pool *pool, ml_index block);

/* Its two steps. The first counts the neighbours. */
unsigned ml_cache_merge(ml_pool *pool, ml_index block);
void ml_cache_insert(ml_pool *pool, ml_index block);

/* As ml_cache_put, in another arena, which has been provided. Neighbours elsewhere stay apart. */
void ml_cache_put_in(ml_pool *pool, uint32_t arena, ml_index block);

/* The most that ml_cache_grow would be granted now. */
uint64_t ml_cache_headroom(const ml_pool *pool);

/* The first arena from this one on that has a block of at least `size` bytes, or ML_NO_ARENA. */
uint32_t ml_cache_first_arena(ml_pool *pool, uint32_t from, uint64_t size);

/* The size of the largest free block in any arena. */
uint64_t ml_cache_largest_size(ml_pool *pool);

#endif

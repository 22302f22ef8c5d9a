/* Expandable segments: ranges of addresses that are backed with memory page by page.
 *
 * A *hole* is a block with no memory behind it. It starts and ends on a page boundary, counted from
 * its segment's start, and merges only with other holes. An arena's segments are all expandable, or
 * none is. These calls may move the records.
 *
 * A *run* is holes and free blocks that lie side by side. Among an arena's holes, the size of an
 * entry is a bound on its run: every run has a hole whose bound is at least the run's length. */
#ifndef ML_POOL_EXPANDABLE_H
#define ML_POOL_EXPANDABLE_H

#include "pool/cache.h"

static inline bool ml_is_expandable(const ml_pool *pool, uint32_t arena) {
  return arena < pool->expandable_segments.count && pool->expandable_segments.items[arena].page > 0;
}

/* The arena's last hole that starts at or below the address. */
ml_index ml_expandable_hole_up_to(const ml_pool *pool, uint32_t arena, uint64_t address);

/* The first block of the lowest run that has a hole and at least `size` bytes. */
ml_index ml_expandable_find_run(ml_pool *pool, uint32_t arena, uint64_t size);

void ml_expandable_forget_bound(ml_pool *pool, ml_index hole);

/* Marks an expandable arena as one that may have pages to unmap. */
void ml_expandable_note_refill(ml_pool *pool, uint32_t arena);

/* Finds the first marked arena from `*arena` on, and clears its mark. */
bool ml_expandable_take_refilled(ml_pool *pool, uint32_t *arena);

static inline bool ml_is_bounded_hole(const ml_record *block) {
  return block->state == ML_HOLE && block->has_bound;
}

/* A free block, once it has been merged with its neighbours, may lengthen a run. */
static inline void ml_expandable_note_free(ml_pool *pool, const ml_record *block) {
  if (ML_UNLIKELY(!pool->expandable_segments.items[block->arena].is_refilled))
    ml_expandable_note_refill(pool, block->arena);
  if (ml_is_bounded_hole(ml_pool_record(pool, block->before)))
    ml_expandable_forget_bound(pool, block->before);
  if (ml_is_bounded_hole(ml_pool_record(pool, block->after)))
    ml_expandable_forget_bound(pool, block->after);
}

/* A new segment, as one hole. */
ml_status ml_expandable_reserve(ml_pool *pool, uint32_t arena, uint64_t page, uint64_t bytes,
                                ml_index *hole);

/* Gives back a segment that is one hole. */
void ml_expandable_drop(ml_pool *pool, ml_index hole);

/* Backs whole pages of a hole, all or none, and gives the free block that they are now part of. */
ml_status ml_expandable_map(ml_pool *pool, ml_index hole, uint64_t offset, uint64_t bytes,
                            ml_index *block);

/* Gives back the pages that lie wholly within a free block, and returns their bytes. A segment that
 * is left as one hole is dropped. */
uint64_t ml_expandable_unmap(ml_pool *pool, ml_index block);

/* For a pool that is ending: gives back the segment that starts with this block. */
void ml_expandable_abandon(const ml_pool *pool, const ml_record *first);

#endif

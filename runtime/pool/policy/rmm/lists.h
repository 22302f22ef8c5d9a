/* RMM's free lists. Each stream has one: the arena with its number. A block joins the list of the
 * stream that frees it, and merges only with neighbours on that list.
 *
 * A listed block may still be in use by its stream's queued work. So a stream that takes from
 * another's list first waits, on the device, for the work that preceded that list's last block.
 * Zero-initialise to start. */
#ifndef ML_POOL_POLICY_RMM_LISTS_H
#define ML_POOL_POLICY_RMM_LISTS_H

#include "pool/pool.h"

typedef struct ml_rmm_list {
  uint64_t ticket; /* Once its stream reaches this, nothing uses its blocks. */
  bool is_open;
} ml_rmm_list;

typedef struct ml_rmm_lists {
  ML_ARRAY(ml_rmm_list) by_stream;
  ML_ARRAY(uint16_t) opened; /* Streams in the order of first use, which searches follow. */
} ml_rmm_lists;

void ml_rmm_lists_destroy(ml_rmm_lists *lists);

static inline bool ml_rmm_has_list(const ml_rmm_lists *lists, uint16_t stream) {
  return stream < lists->by_stream.count && lists->by_stream.items[stream].is_open;
}

/* Gives the stream a list, if it has none. The calls below need one. */
ml_status ml_rmm_open_list(ml_pool *pool, ml_rmm_lists *lists, uint16_t stream);

/* Notes that the stream's work so far may use blocks on its list. */
ml_status ml_rmm_mark_list(ml_pool *pool, ml_rmm_lists *lists, uint16_t stream);

/* A free block of at least `size` bytes that the stream may use. It stays free until it is taken.
 * If there is none, every free block has moved to this stream's list. */
ml_status ml_rmm_find_block(ml_pool *pool, ml_rmm_lists *lists, uint16_t stream, uint64_t size,
                            ml_index *block);

/* Makes each wholly free segment one block, and so idle, even if several lists share it. For a
 * caller that releases them all at once, since no stream waits for another. */
void ml_rmm_join_free_segments(ml_pool *pool);

#endif

/* A *free list* keeps buffers of one size for reuse, and counts those that it has lent. A pool has
 * one, and so has each cache above it. The caller holds the pool's lock. */
#ifndef ML_BOUNCE_FREE_LIST_H
#define ML_BOUNCE_FREE_LIST_H

#include "bounce/memory.h"
#include "core/array.h"
#include "core/numbers.h"
#include "device/streams.h"

typedef struct ml_free_list ml_free_list;

typedef struct ml_buffer_record {
  ml_bounce_memory memory;
  uint64_t lease;     /* 0 unless it is in use. */
  ml_free_list *list; /* Where it goes back to. */
  uint32_t index;
  ML_ARRAY(ml_event) uses; /* They include the last on each stream that may still use it. */

  /* In flight, it stands in a *chain* of its last use's stream, in the order of their events, so
   * that only each chain's first has to be polled. That one also has the chain's own links. */
  struct ml_buffer_record *next, *last_in_chain, *next_chain;
} ml_buffer_record;

struct ml_free_list {
  ml_buffer_record *free, *chains;
  size_t polls_to_skip;
  ml_bounce_stats stats;
  ml_free_list *below;         /* A cache's pool, which takes what the cache does not keep. */
  ml_buffer_record *discarded; /* A pool's, to be freed once its lock is released. */
};

/* Passes all that a cache keeps, in flight too, to the list below. */
void ml_list_pass_down(ml_free_list *list);

ML_RARE void ml_list_discard(ml_free_list *list, ml_buffer_record *unwanted);
ML_RARE void ml_list_change_size(ml_free_list *list, uint64_t size);
ML_RARE void ml_list_poll_chains(ml_free_list *list);

/* Says whether any work may still use the buffer, which is then in flight. */
ML_RARE bool ml_list_keep_in_flight(ml_free_list *list, ml_buffer_record *detached);

static inline uint64_t ml_list_count(const ml_free_list *list) {
  return list->stats.num_free_buffers + list->stats.num_in_use + list->stats.num_in_flight;
}

/* Counts a buffer that is new to the list as lent. */
static inline void ml_list_admit(ml_free_list *list, ml_buffer_record *admitted) {
  ml_bounce_stats *stats = &list->stats;
  admitted->list = list;
  stats->num_in_use++;
  stats->held_bytes += admitted->memory.size;
  stats->peak_held_bytes = ml_max(stats->peak_held_bytes, stats->held_bytes);
}

static inline ml_buffer_record *ml_list_pop_free(ml_free_list *list) {
  ml_buffer_record *top = list->free;
  list->free = top->next;
  list->stats.num_free_buffers--;
  return top;
}

/* Discards free buffers until the list has at most `count` of all kinds, or none is free. */
static inline void ml_list_shrink(ml_free_list *list, uint64_t count) {
  while (list->free && ml_list_count(list) > count) ml_list_discard(list, ml_list_pop_free(list));
}

/* Discards the free buffers if the size has changed. */
static inline void ml_list_resize(ml_free_list *list, uint64_t size) {
  if (size != list->stats.buffer_size) ml_list_change_size(list, size);
}

/* Puts a buffer that is in no list where it belongs. */
static inline void ml_list_file_away(ml_free_list *list, ml_buffer_record *detached) {
  if (detached->uses.count > 0 && ml_list_keep_in_flight(list, detached)) return;
  if (detached->memory.size != list->stats.buffer_size) {
    ml_list_discard(list, detached);
  } else {
    detached->next = list->free;
    list->free = detached;
    list->stats.num_free_buffers++;
  }
}

static inline void ml_list_take_back(ml_free_list *list, ml_buffer_record *returned) {
  ML_ASSERT(returned->lease == 0 && list->stats.num_in_use > 0);
  returned->list = list;
  list->stats.num_in_use--;
  ml_list_file_away(list, returned);
}

/* Makes free those in flight whose work has ended. */
static inline void ml_list_poll(ml_free_list *list) {
  if (list->chains) ml_list_poll_chains(list);
}

/* The same, but less often the more chains are busy. */
static inline void ml_list_poll_if_due(ml_free_list *list) {
  if (!list->chains) return;
  if (list->polls_to_skip > 0)
    list->polls_to_skip--;
  else
    ml_list_poll_chains(list);
}

/* The free buffer that came back last, or null. Those that another pinner made are discarded. */
static inline ml_buffer_record *ml_list_lend(ml_free_list *list, ml_pinner pinner) {
  ml_list_poll_if_due(list);
  while (list->free && pinner.is_known && list->free->memory.pinner.ops != pinner.ops)
    ml_list_discard(list, ml_list_pop_free(list));
  if (!list->free) return NULL;
  list->stats.hits++;
  list->stats.num_in_use++;
  return ml_list_pop_free(list);
}

#endif

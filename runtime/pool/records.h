/* Block records. They live outside the memory that they describe, in one array, linked by index.
 *
 * Record 0 stands for "none". It is real and always spare, so following a missing link, or writing
 * through one, needs no test. Pointers to records last until the next ml_records_reserve. */
#ifndef ML_POOL_RECORDS_H
#define ML_POOL_RECORDS_H

#include "core/array.h"
#include "core/error.h"
#include "core/pages.h"

typedef uint32_t ml_index;
#define ML_NONE ((ml_index)0)

#define ML_INDEX_BITS 25
#define ML_LAST_GENERATION UINT16_MAX

typedef enum ml_record_state {
  ML_SPARE,     /* Describes nothing. */
  ML_DETACHED,  /* In a policy's hands, in the middle of an operation. */
  ML_FREE,      /* In its arena; also on an idle list if it is a whole segment. */
  ML_LIVE,      /* A caller holds it. On its tag's list if it has a tag. */
  ML_IN_FLIGHT, /* Freed, with fences still ahead. On the in-flight list. */
  ML_ORDERED,   /* Likewise, but only behind its own stream, which may reuse it at once. */
  ML_FINISHED,  /* Past its fences, and on the finished list until the policy retires it. */
  ML_PRIVATE,   /* Free, but only to a private pool, which has it from the policy: see private.h. */
  ML_HOLE,      /* Addresses with no memory, in an expandable segment. Among its arena's holes. */
  ML_ADOPTED    /* A mapping: no segment, no neighbours. */
} ml_record_state;

typedef struct ml_record {
  uint64_t address, size;
  ml_index before, after;  /* Neighbours in the segment. */
  ml_index previous, next; /* On the list that its state names. */
  union {
    struct {
      ml_index left, right, parent;
    } tree; /* While free, ordered or private. */
    struct __attribute__((packed)) {
      uint64_t requested;
      uint32_t tag;
    } held;         /* From being handed out until it enters a tree. */
    bool has_bound; /* While it is a hole: see expandable.h. */
  };
  uint32_t rank;  /* Orders free blocks of one size, ahead of their addresses. */
  uint32_t arena; /* Where it goes when it is free. */
  union {
    uint32_t fences;    /* The first of a chain: see inflight.h. */
    uint32_t cached_at; /* Instead, while it is free: on the pool's cache clock. */
  };
  uint16_t generation; /* Rises at each hand-out, which exposes stale handles. */
  uint16_t stream;
  uint16_t size_class; /* While it is in a tree. */
  uint16_t state;      /* Not a byte, since a store to one may alias anything. */
} ml_record;

_Static_assert(sizeof(ml_record) == 64, "a record is the size of a cache line");

typedef struct ml_list {
  ml_index first, last;
} ml_list;

/* Each record's last generation, handed from a closed device to the next in its place. */
typedef ML_ARRAY(uint16_t) ml_generations;

/* Which of two free blocks of one size comes first: the lower, or the older by one measure. */
typedef enum ml_tie_rule {
  ML_TIES_BY_ADDRESS,
  ML_TIES_BY_SEGMENT_AGE,
  ML_TIES_BY_BLOCK_AGE
} ml_tie_rule;

typedef struct ml_records {
  ml_record *items;
  size_t count;
  ml_pages storage;
  ml_index first_spare;
  uint32_t spare_count;
  const ml_generations *inherited; /* May be null. */
  ml_tie_rule tie_rule;            /* The policy's to set, before the first segment. */
  uint32_t last_rank;
} ml_records;

ml_status ml_records_init(ml_records *records, const ml_generations *inherited);
void ml_records_destroy(ml_records *records);
ml_status ml_records_bequeath(const ml_records *records, ml_generations *generations);

ml_status ml_records_add_spares(ml_records *records, uint32_t needed);

/* Makes the next `needed` calls of ml_records_take certain. */
static inline ml_status ml_records_reserve(ml_records *records, uint32_t needed) {
  return ML_LIKELY(records->spare_count >= needed) ? ML_OK : ml_records_add_spares(records, needed);
}

/* In a large pool a record is rarely in the processor's cache. Asking early for those that an
 * operation is about to change lets their misses overlap. */
static inline void ml_records_prefetch(const ml_records *records, ml_index index) {
  __builtin_prefetch(&records->items[index], 1);
}

/* Its fields are stale, but for its generation. */
static inline ml_index ml_records_take_spare(ml_records *records) {
  ML_ASSERT(records->spare_count > 0);
  ml_index index = records->first_spare;
  records->first_spare = records->items[index].next;
  records->spare_count--;
  ml_records_prefetch(records, records->first_spare);
  return index;
}

/* A detached record that is blank but for its generation. */
static inline ml_index ml_records_take(ml_records *records) {
  ml_index index = ml_records_take_spare(records);
  ml_record *record = &records->items[index];
  *record = (ml_record){.generation = record->generation, .state = ML_DETACHED};
  return index;
}

/* A record whose generations are spent is never used again. */
static inline void ml_records_recycle(ml_records *records, ml_index index) {
  ml_record *record = &records->items[index];
  record->state = ML_SPARE;
  if (ML_UNLIKELY(record->generation == ML_LAST_GENERATION)) return;
  record->next = records->first_spare;
  records->first_spare = index;
  records->spare_count++;
}

/* Starts a detached block's next generation. Takes another record for it if its own are spent. */
ml_index ml_records_renew(ml_records *records, ml_index index);

/* Cuts a block at `size`, and returns a detached record for the part above or below the cut. The
 * block's own record keeps the other part. */
ml_index ml_records_cut_back(ml_records *records, ml_index index, uint64_t size);
ml_index ml_records_cut_front(ml_records *records, ml_index index, uint64_t size);

static inline void ml_records_rank_segment(ml_records *records, ml_index index) {
  if (records->tie_rule != ML_TIES_BY_ADDRESS) records->items[index].rank = ++records->last_rank;
}

/* A detached record that is all of a new segment. */
static inline ml_index ml_records_take_segment(ml_records *records, uint64_t address, uint64_t size,
                                               uint32_t arena) {
  ml_index index = ml_records_take(records);
  records->items[index].address = address;
  records->items[index].size = size;
  records->items[index].arena = arena;
  ml_records_rank_segment(records, index);
  return index;
}

/* Both parts of a cut have the block's rank. This is for the one that counts as a new block. */
static inline void ml_records_rank_piece(ml_records *records, ml_index index) {
  if (records->tie_rule == ML_TIES_BY_BLOCK_AGE) records->items[index].rank = ++records->last_rank;
}

/* Extends a block over one of its neighbours, which must be on no list and in no tree. */
void ml_records_absorb(ml_records *records, ml_index index, ml_index neighbour);

/* Hashing the index balances a treap with no stored field, and the same way on every run. */
static inline uint32_t ml_tree_priority(ml_index index) {
  uint32_t mixed = index * UINT32_C(0x9e3779b1);
  return (mixed ^ mixed >> 15) * UINT32_C(0x85ebca6b);
}

/* Record 0 is spare, so this also tells where a segment, or a mapped stretch of one, ends. */
static inline bool ml_is_in_segment(const ml_record *block) {
  return block->state != ML_SPARE && block->state != ML_HOLE && block->state != ML_ADOPTED;
}

static inline bool ml_is_whole_segment(const ml_record *record) {
  return (record->before | record->after) == ML_NONE;
}

/* To the policy, or to a private pool. */
static inline bool ml_is_unused(const ml_record *record) {
  return record->state == ML_FREE || record->state == ML_PRIVATE;
}

static inline bool ml_is_in_flight(const ml_record *record) {
  return record->state == ML_IN_FLIGHT || record->state == ML_ORDERED;
}

static inline bool ml_is_held(const ml_record *record) {
  return record->state == ML_LIVE || record->state == ML_ADOPTED;
}

static inline void ml_list_append(ml_list *list, ml_record *records, ml_index index) {
  records[index].previous = list->last;
  records[index].next = ML_NONE;
  *(list->last ? &records[list->last].next : &list->first) = index;
  list->last = index;
}

static inline void ml_list_remove(ml_list *list, ml_record *records, ml_index index) {
  ml_index previous = records[index].previous, next = records[index].next;
  ML_ASSERT((previous || list->first == index) && (next || list->last == index));
  *(previous ? &records[previous].next : &list->first) = next;
  *(next ? &records[next].previous : &list->last) = previous;
}

#endif

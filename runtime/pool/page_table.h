/* Virtual memory for policies: ranges of addresses, pages, and the mappings between them.
 *
 * A *range* is a segment with no memory of its own. Records tile it as they do any segment, so a
 * free block there is only addresses, and layout.h tells what lies behind them. A *page* may be
 * mapped at several places, but each of its bytes is *counted* at just one: where a live or
 * in-flight block has it, and otherwise at the page's *home*, the mapping that last served a block.
 *
 * These calls trust their caller, which asks ml_page_table_find_obstacle before it uses a block. */
#ifndef ML_POOL_PAGE_TABLE_H
#define ML_POOL_PAGE_TABLE_H

#include "core/intervals.h"
#include "core/range_tree.h"
#include "pool/pool.h"

/* Pages that are mapped nowhere are counted from here on, where no device has addresses. */
#define ML_UNMAPPED_ADDRESS (UINT64_C(1) << 59)

typedef struct ml_page_entry {
  ml_address_range key; /* Its number, and 1. */
  uint64_t handle, size;
  uint64_t used_bytes;
  struct ml_page_mapping *home;          /* The first of its mappings, or null. */
  struct ml_page_entry *earlier, *later; /* Among its stream's idle pages, while it is one. */
  uint64_t seen_by;                      /* The last search for an obstacle that met it. */
  uint16_t stream;
} ml_page_entry;

typedef struct ml_page_mapping {
  uint64_t address;
  uint64_t used_bytes; /* At these addresses. */
  ml_page_entry *page;
  struct ml_paged_range *range;
  struct ml_page_mapping *previous, *next; /* Of its page. */
} ml_page_mapping;

typedef struct ml_paged_range {
  ml_address_range span;
  ML_ARRAY(ml_page_mapping *) granules; /* As far as it has ever been mapped. */
} ml_paged_range;

/* The one that has been idle longest is first. */
typedef struct ml_idle_pages {
  ml_page_entry *first, *last;
} ml_idle_pages;

typedef struct ml_page_table {
  uint64_t granule; /* Every size and offset is a multiple. */
  ml_range_tree ranges, pages;
  ML_ARRAY(ml_idle_pages) idle; /* By stream. */
  ml_intervals used;            /* The addresses of blocks in use. */
  size_t block_count, mapping_count, granule_count, idle_count;
  uint64_t last_page, last_search;
  uint64_t step_count; /* Times that a page has been mapped, or has served a block. */
  uint64_t unmapped_bytes;
  uint64_t noted_bytes; /* As many of those as the backend has been told of. */
} ml_page_table;

/* Most pools never have one. All that follows needs it, unless it says otherwise. */
ml_status ml_page_table_provide(ml_pool *pool);

/* Gives back every page and range. The pool need not have a table. */
void ml_page_table_destroy(ml_pool *pool);

/* The range that has the address, or null. The pool need not have a table. */
static inline ml_paged_range *ml_range_at(const ml_pool *pool, uint64_t address) {
  return pool->page_table ? ml_range_tree_find(&pool->page_table->ranges, address, 1) : NULL;
}

/* A new range as one detached block; and giving that back, which unmaps its pages. */
ml_status ml_page_table_reserve(ml_pool *pool, uint32_t arena, uint64_t bytes, ml_index *block);
void ml_page_table_unreserve(ml_pool *pool, ml_index block);

/* ML_OUT_OF_MEMORY if the limit or the device refuses. */
ml_status ml_page_create(ml_pool *pool, uint64_t bytes, uint16_t stream, ml_page_entry **page);

/* The page is idle. It is first unmapped everywhere. */
void ml_page_release(ml_pool *pool, ml_page_entry *page);

/* Null if there is none. The pool need not have a table. */
ml_page_entry *ml_page_numbered(const ml_pool *pool, uint64_t number);
ml_page_entry *ml_longest_idle_page(const ml_pool *pool, uint32_t stream);

/* The addresses have no page yet; and no block uses the mapping. */
ml_status ml_page_map(ml_pool *pool, ml_paged_range *range, uint64_t address, ml_page_entry *page);
void ml_page_unmap(ml_pool *pool, ml_page_mapping *mapping);

/* The mapping that has an address of the range, or null. */
ml_page_mapping *ml_mapping_at(const ml_pool *pool, const ml_paged_range *range, uint64_t address);

typedef enum ml_obstacle {
  ML_NO_OBSTACLE,
  ML_NOT_MAPPED,
  ML_USED_ELSEWHERE, /* A block has those bytes of the page, through another mapping. */
  ML_MAPPED_TWICE,   /* The block itself would have them twice. */
} ml_obstacle;

/* What keeps a block from free addresses of the range, and from which of them on. */
ml_obstacle ml_page_table_find_obstacle(const ml_pool *pool, const ml_paged_range *range,
                                        ml_interval block, uint64_t *address);

/* A block is in use from its placing until it retires. */
ml_status ml_page_table_use(ml_pool *pool, const ml_paged_range *range, ml_interval block);
void ml_page_table_end_use(ml_pool *pool, const ml_paged_range *range, ml_interval block);

/* Narrows free addresses of the range to the first stretch where bytes are counted, and says how
 * many of those are in idle pages. False if there is none. */
bool ml_page_table_find_counted(const ml_pool *pool, const ml_paged_range *range,
                                ml_interval *stretch, uint64_t *idle_bytes);

/* Tells the backend of the pages that have been left unmapped. The pool need not have a table. */
void ml_page_table_settle(ml_pool *pool);

ml_status ml_page_table_check(const ml_pool *pool);

#endif

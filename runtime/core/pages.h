/* Memory for a large array that is read at random, where misses in the cache and the TLB are most
 * of the cost. It is page-aligned, asks for huge pages, and grows without being copied. */
#ifndef ML_CORE_PAGES_H
#define ML_CORE_PAGES_H

#include "memlab/status.h"

/* Zero-initialise to start. */
typedef struct ml_pages {
  void *start;
  size_t bytes;
} ml_pages;

/* To at least `bytes`. The contents stay, but may move. */
ml_status ml_pages_grow(ml_pages *pages, size_t bytes);
void ml_pages_release(ml_pages *pages);

/* These are advice about memory from malloc, which may be ignored. The first is for a whole block.
 * After the second, those bytes have any value and may take no memory. */
void ml_pages_prefer_huge(void *block);
void ml_pages_forget(void *start, size_t bytes);

#endif

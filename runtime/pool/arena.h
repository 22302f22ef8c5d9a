/* An arena indexes blocks by (size, rank, address), to find the exact best fit without a scan.
 *
 * Sizes fall into classes, 64 to each power of two. Two levels of bitmap lead to the next class in
 * use in constant time, and each class is a treap, so a thousand blocks of one size cost a
 * logarithm. Most classes hold one block or none. Their roots take 15 KB, so a *compact* arena has
 * a single class for every size. It gives the same answers, a little more slowly. */
#ifndef ML_POOL_ARENA_H
#define ML_POOL_ARENA_H

#include "pool/records.h"

/* No request is this large, and so none is larger once rounded. */
#define ML_SIZE_LIMIT (UINT64_C(1) << 60)

enum { ML_ARENA_WORDS = 61, ML_ARENA_CLASSES = 64 * ML_ARENA_WORDS };

typedef struct ml_arena {
  uint64_t words_in_use;
  uint64_t size_bound; /* This and the next are its owner's to keep. */
  ml_list *idle;       /* Where its whole segments are listed. */
  size_t class_mask;   /* 0 if it is compact. */
  uint64_t classes_in_use[ML_ARENA_WORDS];
  ml_index roots[];
} ml_arena;

/* An empty arena, to be given to `free`. */
ml_status ml_arena_create(bool is_compact, ml_arena **arena);

/* A block's size, rank and address must not change while it is inside. */
void ml_arena_insert(ml_arena *arena, ml_record *records, ml_index index);
void ml_arena_remove(ml_arena *arena, ml_record *records, ml_index index);

/* The smallest block of at least `size` bytes; among equals, the first. */
ml_index ml_arena_best_fit(const ml_arena *arena, const ml_record *records, uint64_t size);

/* The block that follows one of the arena's in its order. */
ml_index ml_arena_next(const ml_arena *arena, const ml_record *records, ml_index index);

/* The largest block; among equals, the last. */
ml_index ml_arena_largest(const ml_arena *arena, const ml_record *records);

/* Checks the structure, and calls `visit` on each block. */
typedef ml_status ml_arena_visitor(const ml_record *block, void *context);
ml_status ml_arena_check(const ml_arena *arena, const ml_record *records, ml_arena_visitor *visit,
                         void *context);

#endif

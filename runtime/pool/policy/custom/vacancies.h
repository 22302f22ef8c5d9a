/* Free blocks in order of position: by rank, which numbers their segments, and then by address.
 *
 * Each set is a treap whose nodes know the largest block beneath them, so finding the block at an
 * address, or the first that is large enough, costs a logarithm. A record's own links are its
 * arena's, so the nodes lie in an array beside the records, and are shared by all the sets. */
#ifndef ML_POOL_POLICY_CUSTOM_VACANCIES_H
#define ML_POOL_POLICY_CUSTOM_VACANCIES_H

#include "pool/records.h"

typedef struct ml_position {
  uint64_t segment, address;
} ml_position;

typedef struct ml_vacancy {
  ml_index left, right;
  uint64_t largest;
} ml_vacancy;

typedef struct ml_vacancies {
  const ml_records *records;
  ML_ARRAY(ml_vacancy) nodes;
} ml_vacancies;

/* Makes a node for every record that there is now. */
ml_status ml_vacancies_reserve(ml_vacancies *all);

/* These give the set's new root. A block must not change while it is inside. */
ml_index ml_vacancies_insert(ml_vacancies *all, ml_index root, ml_index block);
ml_index ml_vacancies_remove(ml_vacancies *all, ml_index root, ml_index block);

/* The block that holds the position, if the set has one. */
ml_index ml_vacancies_find(const ml_vacancies *all, ml_index root, ml_position position);

/* The first block of at least `size` bytes that starts later than `after`. */
ml_index ml_vacancies_first_fit(const ml_vacancies *all, ml_index root, uint64_t size,
                                ml_position after);

/* Checks a set that should have only the arena's free blocks, and adds its length to `count`. */
ml_status ml_vacancies_check(const ml_vacancies *all, ml_index root, uint32_t arena,
                             uint64_t *count);

#endif

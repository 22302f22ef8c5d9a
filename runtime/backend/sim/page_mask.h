/* A set of pages within one 2 MiB block. */
#ifndef ML_BACKEND_SIM_PAGE_MASK_H
#define ML_BACKEND_SIM_PAGE_MASK_H

#include "core/numbers.h"

enum { ML_BLOCK_PAGES = 512, ML_MASK_WORDS = ML_BLOCK_PAGES / 64 };

typedef struct ml_page_mask {
  uint64_t words[ML_MASK_WORDS];
} ml_page_mask;

#define ML_NO_PAGES ((ml_page_mask){{0}})

static inline ml_page_mask ml_mask_and(ml_page_mask a, ml_page_mask b) {
  for (unsigned i = 0; i < ML_MASK_WORDS; i++) a.words[i] &= b.words[i];
  return a;
}

static inline ml_page_mask ml_mask_or(ml_page_mask a, ml_page_mask b) {
  for (unsigned i = 0; i < ML_MASK_WORDS; i++) a.words[i] |= b.words[i];
  return a;
}

static inline ml_page_mask ml_mask_without(ml_page_mask a, ml_page_mask b) {
  for (unsigned i = 0; i < ML_MASK_WORDS; i++) a.words[i] &= ~b.words[i];
  return a;
}

static inline bool ml_mask_any(ml_page_mask mask) {
  uint64_t any = 0;
  for (unsigned i = 0; i < ML_MASK_WORDS; i++) any |= mask.words[i];
  return any != 0;
}

static inline unsigned ml_mask_count(ml_page_mask mask) {
  unsigned count = 0;
  for (unsigned i = 0; i < ML_MASK_WORDS; i++) count += ml_count_ones(mask.words[i]);
  return count;
}

static inline bool ml_mask_has(const ml_page_mask *mask, unsigned page) {
  return mask->words[page / 64] >> page % 64 & 1;
}

/* The bits of a word that stand for the pages from `first` up to `end`. It must have some. */
static inline uint64_t ml_mask_bits(unsigned word, unsigned first, unsigned end) {
  uint64_t bits = UINT64_MAX;
  if (word == first / 64) bits &= UINT64_MAX << first % 64;
  if (word == end / 64) bits &= ~(UINT64_MAX << end % 64);
  return bits;
}

static inline void ml_mask_add(ml_page_mask *mask, unsigned first, unsigned end) {
  for (unsigned word = first / 64; word * 64 < end; word++)
    mask->words[word] |= ml_mask_bits(word, first, end);
}

static inline ml_page_mask ml_mask_of(unsigned first, unsigned end) {
  ml_page_mask mask = ML_NO_PAGES;
  ml_mask_add(&mask, first, end);
  return mask;
}

static inline unsigned ml_mask_count_within(const ml_page_mask *mask, unsigned first,
                                            unsigned end) {
  unsigned count = 0;
  for (unsigned word = first / 64; word * 64 < end; word++)
    count += ml_count_ones(mask->words[word] & ml_mask_bits(word, first, end));
  return count;
}

/* The first page from `from` on that is in the mask, or is not; ML_BLOCK_PAGES if none. */
static inline unsigned ml_mask_next(const ml_page_mask *mask, unsigned from, bool is_member) {
  for (unsigned word = from / 64; word < ML_MASK_WORDS; word++) {
    uint64_t bits = is_member ? mask->words[word] : ~mask->words[word];
    bits &= ml_mask_bits(word, from, ML_BLOCK_PAGES);
    if (bits) return word * 64 + (unsigned)__builtin_ctzll(bits);
  }
  return ML_BLOCK_PAGES;
}

#endif

/* Which other settings would have made the same choices. Three options are only ever compared with
 * sizes, and the requests that missed the cache bound all of those, so a hit costs nothing here. */
#include <string.h>

#include "pool/policy/pytorch/allocator.h"

void ml_torch_note_miss(const ml_pool *pool, uint64_t size, uint64_t segment) {
  ml_torch_allocator *self = ml_torch_of(pool);
  ml_torch_misses *misses = &self->misses;
  misses->most_reserved = ml_max(misses->most_reserved, ml_torch_reserved(self));
  if (!ml_torch_is_oversize(pool, size))
    misses->most_ordinary = ml_max(misses->most_ordinary, segment);
  if (ml_torch_is_oversize(pool, segment))
    misses->least_oversize = misses->least_oversize ? ml_min(misses->least_oversize, size) : size;
}

/* No request or block is larger than the segment that has it, and an oversize block serves only a
 * request that is nearly as large. Expandable segments have blocks of any size. */
static bool splits_alike(const ml_torch_misses *misses, const ml_torch_settings *own,
                         const ml_torch_settings *other) {
  uint64_t rounding = own->max_non_split_rounding;
  bool rounds_alike = other->max_non_split_rounding == rounding;
  if (rounds_alike && other->max_split == own->max_split) return true;
  if (own->is_expandable || other->max_split <= misses->most_ordinary) return false;
  if (!misses->least_oversize) return true;
  uint64_t least_served = misses->least_oversize - ml_min(rounding, misses->least_oversize);
  return rounds_alike && misses->most_ordinary < own->max_split &&
         other->max_split <= ml_max(own->max_split, least_served);
}

static bool collects_alike(const ml_torch_allocator *self, const ml_torch_settings *other) {
  uint64_t goal = ml_torch_collection_goal(&self->settings, self->limit);
  uint64_t other_goal = ml_torch_collection_goal(other, self->limit);
  return goal == other_goal || self->misses.most_reserved <= ml_min(goal, other_goal);
}

/* By bytes, so that a new option counts. Padding could only make equal settings seem to differ. */
static bool is_otherwise_same(const ml_torch_settings *own, const ml_torch_settings *other) {
  ml_torch_settings changed;
  memcpy(&changed, other, sizeof changed);
  changed.max_split = own->max_split;
  changed.max_non_split_rounding = own->max_non_split_rounding;
  changed.collection_threshold = own->collection_threshold;
  /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-exp42-c,cert-flp37-c) */
  return memcmp(&changed, own, sizeof changed) == 0;
}

bool ml_torch_stands_for(const ml_pool *pool, const void *own, const void *other) {
  const ml_torch_allocator *self = ml_torch_of(pool), *played = own, *rival = other;
  return splits_alike(&self->misses, &played->settings, &rival->settings) &&
         collects_alike(self, &rival->settings) &&
         is_otherwise_same(&played->settings, &rival->settings);
}

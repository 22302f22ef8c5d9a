/* Requested bytes by tag, now and at the lifetime peak.
 *
 * Copying every tag at each new peak would cost too much. Instead the peaks are numbered, and a tag
 * notes what it held at the latest one only when it first changes afterwards. */
#ifndef ML_POOL_TAGS_H
#define ML_POOL_TAGS_H

#include "core/intern.h"
#include "memlab/inspect.h"
#include "pool/records.h"

#define ML_NO_TAG 0U

typedef struct ml_tag {
  uint64_t bytes, count;
  uint64_t noted_bytes, noted_peak;
  ml_list live; /* Oldest first. Empty for ML_NO_TAG, to spare untagged blocks the cost. */
  bool was_used;
} ml_tag;

typedef struct ml_tags {
  ml_tag *items;
  size_t count, capacity;
  ml_interner names;
  uint64_t peak_bytes, peak_number;
} ml_tags;

ml_status ml_tags_init(ml_tags *tags);
void ml_tags_destroy(ml_tags *tags);
ml_status ml_tags_intern(ml_tags *tags, const char *name, uint32_t *number);
ml_tag_info ml_tags_describe(const ml_tags *tags, uint32_t number);

static inline ml_tag *ml_tags_change(ml_tags *tags, uint32_t number) {
  ml_tag *tag = &tags->items[number];
  if (tag->noted_peak != tags->peak_number) {
    tag->noted_peak = tags->peak_number;
    tag->noted_bytes = tag->bytes;
  }
  return tag;
}

/* `total` is the pool's requested bytes, these included. */
static inline void ml_tags_add(ml_tags *tags, uint32_t number, uint64_t bytes, uint64_t total) {
  ml_tag *tag = ml_tags_change(tags, number);
  tag->bytes += bytes;
  tag->count++;
  tag->was_used = true;
  if (total > tags->peak_bytes) {
    tags->peak_bytes = total;
    tags->peak_number++;
  }
}

static inline void ml_tags_subtract(ml_tags *tags, uint32_t number, uint64_t bytes) {
  ml_tag *tag = ml_tags_change(tags, number);
  tag->bytes -= bytes;
  tag->count--;
}

#endif

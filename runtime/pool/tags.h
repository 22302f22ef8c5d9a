/* Requested bytes by tag, now and at the peak of their total.
 *
 * Copying every tag at each new peak would cost too much. Instead the peaks are numbered, and a tag
 * notes what it held at the latest one only when it first changes afterwards. Likewise, the
 * largest tags are found in an index that catches up with the changed ones only when it is read.
 * Blocks with no tag are not counted at all: they are what the others leave of the pool's. */
#ifndef ML_POOL_TAGS_H
#define ML_POOL_TAGS_H

#include "core/intern.h"
#include "memlab/inspect.h"
#include "pool/fit_tree.h"
#include "pool/records.h"

#define ML_NO_TAG 0U

typedef struct ml_pool ml_pool;

typedef enum ml_tag_period { ML_LIFETIME, ML_SINCE_WINDOW, ML_TAG_PERIODS } ml_tag_period;

/* Bytes at a numbered peak: the pool's, or one tag's. */
typedef struct ml_peak_note {
  uint64_t bytes, number;
} ml_peak_note;

typedef struct ml_tag {
  uint64_t bytes, count;
  ml_peak_note notes[ML_TAG_PERIODS];
  uint64_t epoch; /* Of its last change. */
  ml_list live;   /* Oldest first. */
  bool was_used, has_changed;
} ml_tag;

typedef struct ml_tags {
  ml_tag *items;
  size_t count, capacity;
  ml_interner names;
  ml_peak_note peaks[ML_TAG_PERIODS];
  uint64_t tagged_bytes, tagged_count;
  uint64_t epoch; /* Rises at each peak and each reading, so that most changes test only this. */
  ML_ARRAY(uint32_t) changed; /* This and the index have room for every tag. */
  ml_fit_tree by_bytes;
} ml_tags;

ml_status ml_tags_init(ml_tags *tags);
void ml_tags_destroy(ml_tags *tags);
ml_status ml_tags_intern(ml_tags *tags, const char *name, uint32_t *number);
ml_tag_info ml_tags_describe(const ml_pool *pool, uint32_t number);

static inline const char *ml_tag_name(const ml_tags *tags, uint32_t number) {
  return tags->names.strings.items[number];
}

/* The first tag with the most bytes, and so on down, for at most `most` that hold any. Gives how
 * many it wrote. */
size_t ml_tags_largest(ml_pool *pool, uint32_t *numbers, size_t most);

/* Must come before a tag's first change in an epoch. */
void ml_tags_catch_up(ml_tags *tags, uint32_t number);

static inline ml_tag *ml_tags_change(ml_tags *tags, uint32_t number) {
  ml_tag *tag = &tags->items[number];
  if (ML_UNLIKELY(tag->epoch != tags->epoch)) ml_tags_catch_up(tags, number);
  return tag;
}

/* Makes this moment the period's peak. `total` is the pool's requested bytes. */
static inline void ml_tags_mark_peak(ml_tags *tags, ml_tag_period period, uint64_t total) {
  tags->peaks[period] = (ml_peak_note){total, tags->peaks[period].number + 1};
  tags->items[ML_NO_TAG].notes[period] =
      (ml_peak_note){total - tags->tagged_bytes, tags->peaks[period].number};
  tags->epoch++;
}

/* For each total that may be a new peak, once the tags have all of it. */
static inline void ml_tags_note_total(ml_tags *tags, uint64_t total) {
  for (ml_tag_period period = 0; period < ML_TAG_PERIODS; period++)
    if (total > tags->peaks[period].bytes) ml_tags_mark_peak(tags, period, total);
}

static inline void ml_tags_add(ml_tags *tags, uint32_t number, uint64_t bytes) {
  if (ML_LIKELY(number == ML_NO_TAG)) {
    tags->items[ML_NO_TAG].was_used = true;
    return;
  }
  ml_tag *tag = ml_tags_change(tags, number);
  tag->bytes += bytes;
  tag->count++;
  tags->tagged_bytes += bytes;
  tags->tagged_count++;
}

static inline void ml_tags_subtract(ml_tags *tags, uint32_t number, uint64_t bytes) {
  if (ML_LIKELY(number == ML_NO_TAG)) return;
  ml_tag *tag = ml_tags_change(tags, number);
  tag->bytes -= bytes;
  tag->count--;
  tags->tagged_bytes -= bytes;
  tags->tagged_count--;
}

#endif

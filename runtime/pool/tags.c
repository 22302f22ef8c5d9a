#include "pool/tags.h"

#include <stdlib.h>

#include "core/error.h"
#include "core/inlining.h"
#include "pool/pool.h"

ml_status ml_tags_init(ml_tags *tags) {
  *tags = (ml_tags){.epoch = 1};
  uint32_t no_tag;
  return ml_tags_intern(tags, ML_UNTAGGED, &no_tag);
}

void ml_tags_destroy(ml_tags *tags) {
  free(tags->items);
  free(tags->changed.items);
  free(tags->by_bytes.items);
  ml_interner_destroy(&tags->names);
}

ML_SELDOM ml_status ml_tags_intern(ml_tags *tags, const char *name, uint32_t *number) {
  ML_TRY(ml_array_reserve(tags, 1));
  ML_TRY(ml_array_reserve(&tags->changed, tags->count + 1 - tags->changed.count));
  ML_TRY(ml_fit_tree_provide(&tags->by_bytes, tags->count + 1));
  ML_TRY(ml_intern(&tags->names, name, number));
  if (*number == tags->count) ml_array_push(tags, (ml_tag){0});
  return ML_OK;
}

ML_SELDOM void ml_tags_catch_up(ml_tags *tags, uint32_t number) {
  ml_tag *tag = &tags->items[number];
  tag->epoch = tags->epoch;
  if (!tag->has_changed) ml_array_push(&tags->changed, number);
  tag->was_used = tag->has_changed = true;
  for (ml_tag_period period = 0; period < ML_TAG_PERIODS; period++)
    if (tag->notes[period].number != tags->peaks[period].number)
      tag->notes[period] = (ml_peak_note){tag->bytes, tags->peaks[period].number};
}

/* ML_NO_TAG's bytes and count are brought up to date only in such a copy. */
static ml_tag read_tag(const ml_pool *pool, uint32_t number) {
  ml_tag tag = pool->tags.items[number];
  if (number != ML_NO_TAG) return tag;
  tag.bytes = pool->requested_bytes - pool->tags.tagged_bytes;
  tag.count = pool->num_allocs - pool->num_frees + pool->wrapped_allocs - pool->tags.tagged_count;
  return tag;
}

static void index_tag(ml_pool *pool, uint32_t number) {
  ml_fit_tree_put(&pool->tags.by_bytes,
                  (ml_fit){.size = read_tag(pool, number).bytes, .number = number});
  pool->tags.items[number].has_changed = false;
}

size_t ml_tags_largest(ml_pool *pool, uint32_t *numbers, size_t most) {
  ml_tags *tags = &pool->tags;
  index_tag(pool, ML_NO_TAG);
  while (tags->changed.count > 0) index_tag(pool, tags->changed.items[--tags->changed.count]);
  tags->epoch++;
  size_t count = 0;
  for (; count < most; count++) {
    const ml_fit *largest = ml_fit_tree_largest(&tags->by_bytes);
    if (!largest || largest->size == 0) break;
    numbers[count] = largest->number;
    ml_fit_tree_put(&tags->by_bytes, (ml_fit){.number = largest->number});
  }
  for (size_t i = 0; i < count; i++) index_tag(pool, numbers[i]);
  return count;
}

static uint64_t bytes_at_peak(const ml_tags *tags, const ml_tag *tag, ml_tag_period period) {
  const ml_peak_note *note = &tag->notes[period];
  return note->number == tags->peaks[period].number ? note->bytes : tag->bytes;
}

ml_tag_info ml_tags_describe(const ml_pool *pool, uint32_t number) {
  ml_tag tag = read_tag(pool, number);
  return (ml_tag_info){
      .tag = ml_tag_name(&pool->tags, number),
      .bytes = tag.bytes,
      .count = tag.count,
      .bytes_at_peak = bytes_at_peak(&pool->tags, &tag, ML_LIFETIME),
      .bytes_at_window_peak = bytes_at_peak(&pool->tags, &tag, ML_SINCE_WINDOW),
  };
}

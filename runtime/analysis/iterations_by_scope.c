/* Iterations that are scopes. A *family* is the scopes whose names differ only in their digits. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "analysis/iterations.h"
#include "core/error.h"
#include "core/map.h"
#include "core/numbers.h"

/* Enough for steps inside epochs, beside a data loader's and an optimizer's own. */
enum { MOST_DECLARED = 4 };

typedef struct family {
  ml_iterations iterations;
  size_t depth, open; /* Of the first; and how many are open, of which the outermost counts. */
  size_t frees_before, frees_spanned;
  size_t begun_at, length, previous_length;
  ML_ARRAY(size_t) ends;
} family;

typedef struct census {
  const ml_trace *trace;
  ML_ARRAY(family) families;
  ml_map by_name, by_stem;
  ML_ARRAY(uint32_t) open;
  size_t frees;
} census;

/* As in "train_step", "Optimizer.step" and "ProfilerStep", but not the "iter" of "writer". */
static bool has_word(const char *name, const char *word) {
  for (const char *at = name; *at; at++) {
    bool starts_word = at == name || !isalpha((unsigned char)at[-1]) ||
                       (isupper((unsigned char)*at) && islower((unsigned char)at[-1]));
    if (starts_word && strncasecmp(at, word, strlen(word)) == 0) return true;
  }
  return false;
}

static bool names_a_step(const char *name) {
  return has_word(name, "step") || has_word(name, "iter") || has_word(name, "epoch");
}

static bool names_a_layer(const char *name) {
  return has_word(name, "layer") || has_word(name, "block");
}

static uint64_t hash_stem(const char *name) {
  uint64_t hash = 0;
  for (; *name; name++)
    if (!isdigit((unsigned char)*name)) hash = ml_mix(hash, (unsigned char)*name);
  return hash;
}

static ml_status find_family(census *c, uint32_t name, uint32_t *number) {
  *number = ml_map_get(&c->by_name, name);
  if (*number < c->families.count) return ML_OK;
  const char *text = ml_trace_text(c->trace, name);
  uint64_t stem = hash_stem(text);
  *number = ml_map_get(&c->by_stem, stem);
  if (*number >= c->families.count) {
    *number = (uint32_t)c->families.count;
    bool is_step = names_a_step(text);
    family first = {
        .iterations = {ML_BY_SCOPE, name, .is_declared = is_step, .is_even = is_step},
        .depth = c->open.count,
        .frees_before = c->frees,
    };
    ML_TRY(ml_array_reserve(&c->families, 1));
    ml_array_push(&c->families, first);
    ML_TRY(ml_map_put(&c->by_stem, stem, *number));
  } else {
    c->families.items[*number].iterations.is_numbered = true;
  }
  return ml_map_put(&c->by_name, name, *number);
}

static ml_status begin(census *c, uint32_t name, size_t position) {
  uint32_t number;
  ML_TRY(find_family(c, name, &number));
  ML_TRY(ml_array_reserve(&c->open, 1));
  ml_array_push(&c->open, number);
  family *f = &c->families.items[number];
  if (f->open++ == 0) f->begun_at = position;
  return ML_OK;
}

static ml_status end(census *c, size_t position) {
  family *f = &c->families.items[c->open.items[--c->open.count]];
  if (--f->open > 0) return ML_OK;
  ML_TRY(ml_array_reserve(&f->ends, 1));
  ml_array_push(&f->ends, position);
  f->iterations.count++;
  f->previous_length = f->length;
  f->length = position - f->begun_at;
  f->frees_spanned = c->frees - f->frees_before;
  return ML_OK;
}

static ml_status take_census(census *c, const ml_track *track) {
  for (size_t i = 0; i < track->ops.count; i++) {
    const ml_op *op = &track->ops.items[i];
    c->frees += op->kind == ML_OP_FREE;
    if (op->kind == ML_OP_BEGIN_SCOPE) ML_TRY(begin(c, op->label, i));
    if (op->kind == ML_OP_END_SCOPE && c->open.count > 0) ML_TRY(end(c, i));
  }
  return ML_OK;
}

/* Steps come first, and the most frequent of them. Of other scopes, the outermost. */
static int compare_families(const void *left, const void *right) {
  const family *a = left, *b = right;
  int order = ml_compare(b->iterations.is_declared, a->iterations.is_declared);
  if (!order && a->iterations.is_declared)
    order = ml_compare(b->iterations.count, a->iterations.count);
  if (!order) order = ml_compare(a->depth, b->depth);
  return order ? order : ml_compare(a->iterations.name, b->iterations.name);
}

/* A recording that stops in a scope closes it there. */
static bool is_cut_short(const ml_track *track, const family *f) {
  for (size_t i = f->ends.items[f->ends.count - 1]; i < track->ops.count; i++)
    if (track->ops.items[i].kind != ML_OP_END_SCOPE) return false;
  return f->length < f->previous_length;
}

static ml_status add_family(const ml_track *track, const family *f, ml_divisions *found) {
  ml_division *division;
  ML_TRY(ml_add_division(found, f->iterations, &division));
  division->ends.count = f->ends.count - is_cut_short(track, f);
  memcpy(division->ends.items, f->ends.items, division->ends.count * sizeof(size_t));
  return ML_OK;
}

static ml_status choose(census *c, const ml_track *track, ml_divisions *found) {
  if (c->families.count == 0) return ML_OK;
  qsort(c->families.items, c->families.count, sizeof(family), compare_families);
  size_t work = ml_count_work(track), declared = 0;
  for (size_t i = 0; i < c->families.count && declared < MOST_DECLARED; i++) {
    const family *f = &c->families.items[i];
    if (f->ends.count == 0 || !ml_spans(f->frees_spanned, work)) continue;
    if (f->iterations.is_declared) {
      ML_TRY(add_family(track, f, found));
      declared++;
    } else if (declared == 0 && f->ends.count > 1 &&
               !names_a_layer(ml_trace_text(c->trace, f->iterations.name))) {
      return add_family(track, f, found);
    }
  }
  return ML_OK;
}

ml_status ml_divide_by_scopes(const ml_trace *trace, const ml_track *track, ml_divisions *found) {
  census c = {.trace = trace};
  ml_status status = take_census(&c, track);
  if (status == ML_OK) status = choose(&c, track, found);
  for (size_t i = 0; i < c.families.count; i++) free(c.families.items[i].ends.items);
  free(c.families.items);
  free(c.open.items);
  ml_map_destroy(&c.by_name);
  ml_map_destroy(&c.by_stem);
  return status;
}

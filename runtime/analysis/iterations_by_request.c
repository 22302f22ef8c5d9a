/* Iterations that only the repetition of the requests shows.
 *
 * Every request has a *signature*, and each signature is a candidate marker. A *gap* runs from one
 * of its requests to the next. Two gaps are *alike* if each holder makes as many requests and frees
 * in one as in the other, of any sizes and in any order. A layer's marker has gaps that are alike
 * too, but a longer one between passes, so only a step's is even. */
#include <stdlib.h>

#include "analysis/iterations.h"
#include "core/error.h"
#include "core/map.h"

typedef enum signature_kind {
  BY_SIZE,    /* Its holder and size. */
  BY_CONTEXT, /* The holders of the last 16 requests and frees, for jobs where no size recurs. */
} signature_kind;

enum { CONTEXT_BITS_PER_OP = 4, MOST_ODD_ITERATIONS = 3 };

/* A place in the track, with running totals whose differences describe a gap. */
typedef struct place {
  size_t position, frees;
  uint64_t digest;
} place;

typedef struct cursor {
  const ml_track *track;
  const ml_holders *holders;
  signature_kind kind;
  place next;
  uint64_t context;
} cursor;

/* Its *run* is from the first gap that is like a neighbour to the last. */
typedef struct candidate {
  uint64_t signature;
  place last;
  size_t seen;
  size_t gap_start, gap_frees; /* Of the gap that ends at `last`. */
  uint64_t gap_digest;
  size_t run_start, seen_before_run, seen_to_run_end;
  size_t alike_gaps, alike_frees;
} candidate;

typedef ML_ARRAY(candidate) candidates;

/* Moves past the next request, and gives its place and signature. */
static bool next_request(cursor *c, place *at, uint64_t *signature) {
  while (c->next.position < c->track->ops.count) {
    *at = c->next;
    const ml_op *op = &c->track->ops.items[c->next.position++];
    if (ml_change_by(op).count == 0) continue;
    uint64_t token = ml_mix(c->holders->of_block[op->block], op->kind);
    c->next.digest += token;
    c->context = (c->context << CONTEXT_BITS_PER_OP) + token;
    c->next.frees += op->kind == ML_OP_FREE;
    if (op->kind == ML_OP_FREE) continue;
    *signature = c->kind == BY_SIZE ? ml_mix(token, op->size) : c->context;
    return true;
  }
  return false;
}

static void extend_run(candidate *c) {
  if (c->alike_gaps == 0) {
    c->run_start = c->gap_start;
    c->seen_before_run = c->seen - 2;
  }
  size_t new_gaps = c->seen_to_run_end == c->seen ? 1 : 2;
  c->alike_gaps += new_gaps;
  c->alike_frees += new_gaps * c->gap_frees;
  c->seen_to_run_end = c->seen + 1;
}

/* A gap with no free is setting up, as when a model's weights are loaded. */
static void observe(candidate *c, place at) {
  if (c->seen > 0) {
    uint64_t digest = at.digest - c->last.digest;
    if (c->gap_frees > 0 && digest == c->gap_digest) extend_run(c);
    c->gap_start = c->last.position;
    c->gap_frees = at.frees - c->last.frees;
    c->gap_digest = digest;
  }
  c->last = at;
  c->seen++;
}

static ml_status survey(cursor c, candidates *all, ml_map *numbers) {
  place at;
  for (uint64_t signature; next_request(&c, &at, &signature);) {
    uint32_t number = ml_map_get(numbers, signature);
    if (number >= all->count) {
      number = (uint32_t)all->count;
      ML_TRY(ml_array_reserve(all, 1));
      ML_TRY(ml_map_put(numbers, signature, number));
      ml_array_push(all, ((candidate){.signature = signature}));
    }
    observe(&all->items[number], at);
  }
  return ML_OK;
}

static size_t count_in_run(const candidate *c) { return c->seen_to_run_end - c->seen_before_run; }

static bool is_even(const candidate *c) { return c->alike_gaps + 1 == count_in_run(c); }

/* 0 for no marker at all, and highest for an even one that has enough iterations. */
static int grade(const candidate *c) {
  if (c->alike_gaps == 0) return 0;
  return count_in_run(c) < ML_FEWEST_ITERATIONS ? 1 : 2 + is_even(c);
}

static bool is_better(const candidate *a, const candidate *b) {
  if (grade(a) != grade(b)) return grade(a) > grade(b);
  return is_even(a) ? a->alike_gaps > b->alike_gaps : a->alike_frees > b->alike_frees;
}

/* With no stacks to tell layers by, a backward pass could span the work of a single step. So the
 * rest must then be a quarter at most, or no more than warming up and a last iteration explain. */
static bool spans_work(const candidate *c, const ml_holders *holders, size_t work) {
  if (c->alike_gaps == 0 || !ml_spans(c->alike_frees, work)) return false;
  size_t rest = work - c->alike_frees, iteration = c->alike_frees / c->alike_gaps;
  return holders->list.count > 1 || rest <= work / 4 || rest <= MOST_ODD_ITERATIONS * iteration;
}

static ml_status find_best(cursor c, size_t work, candidate *best) {
  candidates all = {0};
  ml_map numbers = {0};
  ml_status status = survey(c, &all, &numbers);
  *best = (candidate){0};
  for (size_t i = 0; i < all.count; i++)
    if (spans_work(&all.items[i], c.holders, work) && is_better(&all.items[i], best))
      *best = all.items[i];
  free(all.items);
  ml_map_destroy(&numbers);
  return status;
}

static ml_status add_run(cursor c, const candidate *marker, ml_divisions *found) {
  ml_iterations iterations = {ML_BY_REQUESTS, .is_even = is_even(marker),
                              .count = count_in_run(marker)};
  ml_division *division;
  ML_TRY(ml_add_division(found, iterations, &division));
  place at;
  uint64_t signature;
  while (division->ends.count < iterations.count && next_request(&c, &at, &signature))
    if (signature == marker->signature && at.position >= marker->run_start)
      ml_array_push(&division->ends, at.position);
  return ML_OK;
}

ml_status ml_divide_by_requests(const ml_track *track, const ml_holders *holders,
                                ml_divisions *found) {
  cursor by_size = {track, holders, .kind = BY_SIZE};
  cursor by_context = {track, holders, .kind = BY_CONTEXT};
  size_t work = ml_count_work(track);
  candidate sized, contextual = {0};
  ML_TRY(find_best(by_size, work, &sized));
  if (!is_even(&sized) || count_in_run(&sized) < ML_FEWEST_ITERATIONS)
    ML_TRY(find_best(by_context, work, &contextual));
  if (grade(&contextual) > grade(&sized)) return add_run(by_context, &contextual, found);
  return grade(&sized) > 0 ? add_run(by_size, &sized, found) : ML_OK;
}

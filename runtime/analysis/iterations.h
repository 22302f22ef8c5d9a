/* Ways to divide a track into the iterations of its main loop.
 *
 * A *marker* is something that happens once in each iteration. It counts only if it *spans* the
 * track's work: at least half of the frees before the last request fall among its iterations. Frees
 * are the measure since setting up, which may make most of the requests, makes few of them. */
#ifndef ML_ANALYSIS_ITERATIONS_H
#define ML_ANALYSIS_ITERATIONS_H

#include "analysis/holders.h"

/* One to warm up, and three to show a trend. */
enum { ML_FEWEST_ITERATIONS = 4 };

typedef enum ml_marker { ML_NO_MARKER, ML_BY_SCOPE, ML_BY_RESET, ML_BY_REQUESTS } ml_marker;

typedef struct ml_iterations {
  ml_marker marker;
  uint32_t name;    /* The first scope's. */
  bool is_numbered; /* The other scopes' names have other digits. */
  bool is_declared; /* The program said that these are its steps. */
  bool is_even;     /* No other work comes between them. */
  size_t count;
} ml_iterations;

typedef struct ml_division {
  ml_iterations iterations;
  ML_ARRAY(size_t) ends; /* An op's position for each iteration, but for one that is cut short. */
} ml_division;

/* The likeliest first. */
typedef ML_ARRAY(ml_division) ml_divisions;

/* Each appends what it finds. */
ml_status ml_divide_by_scopes(const ml_trace *trace, const ml_track *track, ml_divisions *found);
ml_status ml_divide_by_resets(const ml_track *track, ml_divisions *found);
ml_status ml_divide_by_requests(const ml_track *track, const ml_holders *holders,
                                ml_divisions *found);
void ml_divisions_destroy(ml_divisions *divisions);

/* Whether they are the layers of one pass through a model, by the stacks of their requests. */
bool ml_is_one_pass(const ml_trace *trace, const ml_track *track, const ml_division *division);

/* ---- For those that divide ---- */

/* The frees before the last request. */
size_t ml_count_work(const ml_track *track);

static inline bool ml_spans(size_t frees, size_t work) { return 2 * frees >= work; }

/* Appends one with room for its ends. */
ml_status ml_add_division(ml_divisions *found, ml_iterations iterations, ml_division **division);

/* Adds a value to a hash. This is the finaliser of SplitMix64. */
static inline uint64_t ml_mix(uint64_t hash, uint64_t value) {
  hash += (value + 1) * UINT64_C(0x9E3779B97F4A7C15);
  hash = (hash ^ hash >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
  hash = (hash ^ hash >> 27) * UINT64_C(0x94D049BB133111EB);
  return hash ^ hash >> 31;
}

#endif

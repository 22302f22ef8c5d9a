/* Finding short programs that fail as a trace does.
 *
 * The search starts from one live block with a few equal holes, from the trace's most wasteful
 * segments, and, if those fall short, from its own ops. Each is reduced for a fixed number of
 * steps, so that a trace always gives the same program. */
#ifndef ML_ANALYSIS_SHRINK_SHRINK_H
#define ML_ANALYSIS_SHRINK_SHRINK_H

#include "analysis/breakdown.h"
#include "core/numbers.h"
#include "replay/replay.h"

static inline uint64_t ml_distance(uint64_t a, uint64_t b) { return ml_max(a, b) - ml_min(a, b); }

/* A *plan* is a small program whose last action is the request that is meant to fail. Its blocks
 * are numbered from 0 in order of their requests, and an action names only a live one. An action is
 * one of the program's ops, but never ML_OP_FAILED_ALLOC. */
typedef struct ml_shrink_plan {
  ML_ARRAY(ml_op) actions;
  uint32_t block_count;
  bool is_capturing;     /* A graph, after the last action, */
  uint16_t graph_stream; /* which began on this. */
} ml_shrink_plan;

/* What a pool holds once a request has failed, and so why that failed. */
typedef struct ml_failure_state {
  ml_op request;
  ml_asker asker;  /* The same. */
  uint64_t usable; /* The capacity less the overhead, under any limit or fraction. */
  uint64_t live;   /* As requested. */
  uint64_t mapped; /* The mappings among those. */
  uint64_t reserved;
  ml_breakdown breakdown;
  ml_cause cause;   /* The one with most bytes. */
  bool is_in_graph; /* That was being captured. */
} ml_failure_state;

/* The replay has just failed the request. */
ml_failure_state ml_failure_state_of(const ml_replay *replay, const ml_outcome *failure);

static inline bool ml_failure_state_is_full(const ml_failure_state *state) {
  return state->live + state->request.size > state->usable;
}

/* The bytes that the request was short by, or that were to spare. */
static inline uint64_t ml_failure_state_margin(const ml_failure_state *state) {
  return ml_distance(state->live + state->request.size, state->usable);
}

typedef struct ml_shrink_query {
  const ml_trace *trace;
  size_t track;
  ml_replay_options options;
  uint64_t failure;            /* The position of the request; ML_NO_OP for the first that fails. */
  const char *const *remedies; /* Options that might get past it, the likeliest first. */
  size_t remedy_count;
} ml_shrink_query;

/* A plan whose last request is the first to fail, with the original's verdict. */
typedef struct ml_reproducer {
  ml_shrink_plan plan;
  ml_failure_state state;
  bool is_cured; /* No request fails under the remedy that gets the original past its failure. */
} ml_reproducer;

/* Where a reproducer started from. */
typedef enum ml_origin { ML_FROM_SEED, ML_FROM_LAYOUT, ML_FROM_HISTORY, ML_ORIGINS } ml_origin;

typedef struct ml_shrunk {
  bool has_failed; /* If not, nothing else is set. */
  ml_failure_state state;
  uint64_t ops;       /* Older blocks, and the program's ops up to the failure. */
  const char *remedy; /* The first of the query's that works, or null. */

  /* What the reproducers run under, where nothing is left to a recording. The options' text is the
   * result's own. */
  ml_replay_options options;
  bool is_unified;

  /* The best first. A replay's streams are not quite a device's, so a caller that needs one to fail
   * on a device tries them in turn. */
  ml_reproducer reproducers[ML_ORIGINS];
  size_t count;
} ml_shrunk;

/* The result needs destroying whatever the status. */
ml_status ml_shrink(const ml_shrink_query *query, ml_shrunk *result);
void ml_shrunk_destroy(ml_shrunk *result);

#endif

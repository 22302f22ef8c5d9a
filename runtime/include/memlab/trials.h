/* Replays of one track under many settings, on several threads. They are handed over in the order
 * that they were added, so nothing depends on the number of threads. One thread makes the calls. */
#ifndef MEMLAB_TRIALS_H
#define MEMLAB_TRIALS_H

#include "memlab/replay.h"

ML_BEGIN_DECLS

#define ML_MAX_THREADS 1024

typedef struct ml_trials ml_trials;

typedef enum ml_trial_end { ML_TO_LAST_OP, ML_TO_FIRST_FAILURE } ml_trial_end;

/* The trace must outlive the trials and their replays. */
ML_API ml_status ml_trials_create(const ml_trace *trace, size_t track, ml_trial_end end,
                                  ml_trials **trials);

/* Waits for those that are running, and abandons the rest. */
ML_API void ml_trials_destroy(ml_trials *trials);

/* Before they start. The options are copied. */
ML_API ml_status ml_trials_add_sized(ml_trials *trials, const ml_replay_options *options,
                                     size_t size);
static inline ml_status ml_trials_add(ml_trials *trials, const ml_replay_options *options) {
  return ml_trials_add_sized(trials, options, sizeof *options);
}

/* With 0 threads, one for each processor. It makes do with fewer if the system refuses some. */
ML_API ml_status ml_trials_start(ml_trials *trials, size_t threads);

/* Waits for the next replay, which is then the caller's to destroy; null past the last. A failure
 * is that one trial's, and the others go on. */
ML_API ml_status ml_trials_next(ml_trials *trials, ml_replay **replay);

/* How many this process may run on. */
ML_API size_t ml_processor_count(void);

ML_END_DECLS

#endif

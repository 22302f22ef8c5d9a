/* Skimming is playing a track without the repeats (trace/repeats.h) that can change nothing.
 *
 * A pool is *undisturbed* while it calls no driver and fails no request. A balanced stretch then
 * leaves it with the same segments and held blocks. If it has been so since a repeat's original
 * began, and its policy is memoryless, the repeat would do just what the original did: it would
 * disturb nothing, reach no new peak, and leave the pool as it is.
 *
 * So the summary, the lifetime peaks and the driver's statistics are those of a full replay. Tags,
 * the history and the statistics of the pool and the policy are not, so the policy is told that it
 * need not keep those of blocks. */
#ifndef ML_REPLAY_SKIM_H
#define ML_REPLAY_SKIM_H

#include "memlab/trials.h"
#include "replay/replay.h"
#include "trace/repeats.h"

/* As ml_replay_run_to, but a repeat that spans `end` may be skipped whole. The repeats are the
 * track's, or null to play every op. */
ml_status ml_replay_skim_to(ml_replay *self, const ml_repeats *repeats, uint64_t end,
                            ml_trial_end stop);

#endif

/* A replay's side of pool/foresight.h. */
#ifndef ML_REPLAY_FORESIGHT_H
#define ML_REPLAY_FORESIGHT_H

#include "pool/foresight.h"
#include "trace/trace.h"

/* What a replay has worked out for its policy so far. */
typedef struct ml_replay_foresight {
  ml_foresight all; /* Its blocks are null until it is asked for. */
  size_t ops_seen;  /* For the two below. */
  uint32_t failures_seen;
  ML_ARRAY(const char *) scopes;
} ml_replay_foresight;

/* Their owner is an ml_replay. */
extern const ml_foresight_ops ml_replay_foresight_ops;

/* The blocks and the pools are the caller's to free. */
ml_status ml_track_foresee(const ml_track *track, ml_foresight *foresight);

#endif

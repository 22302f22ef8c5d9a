/* Where the releases of PyTorch decide differently. */
#ifndef ML_POOL_POLICY_PYTORCH_VERSIONS_H
#define ML_POOL_POLICY_PYTORCH_VERSIONS_H

#include "pool/records.h"

typedef unsigned ml_torch_version;
#define ML_TORCH_VERSION(major, minor) (100U * (major) + (minor))

/* Each from one to the other has been compared with the real allocator. */
#define ML_TORCH_OLDEST ML_TORCH_VERSION(2, 10)
#define ML_TORCH_NEWEST ML_TORCH_VERSION(2, 16)

static inline ml_tie_rule ml_torch_tie_rule(ml_torch_version version) {
  if (version < ML_TORCH_VERSION(2, 12)) return ML_TIES_BY_ADDRESS;
  return version == ML_TORCH_VERSION(2, 12) ? ML_TIES_BY_BLOCK_AGE : ML_TIES_BY_SEGMENT_AGE;
}

static inline bool ml_torch_borrows_before_releasing(ml_torch_version version) {
  return version >= ML_TORCH_VERSION(2, 11);
}

/* Such a request then neither notices finished work nor flushes the cache. */
static inline bool ml_torch_takes_private_request_for_capture(ml_torch_version version) {
  return version < ML_TORCH_VERSION(2, 13);
}

static inline bool ml_torch_drops_short_segments(ml_torch_version version) {
  return version >= ML_TORCH_VERSION(2, 15);
}

#endif

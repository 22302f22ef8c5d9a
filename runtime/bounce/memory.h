/* What each policy's buffers are made of, and how large they are. */
#ifndef ML_BOUNCE_MEMORY_H
#define ML_BOUNCE_MEMORY_H

#include "backend/backend.h"
#include "memlab/bounce.h"

enum { ML_BOUNCE_POLICY_COUNT = ML_BOUNCE_PAGE_ALIGNED_PINNED + 1 };

/* Who pins memory. With no ops, ordinary memory serves. */
typedef struct ml_pinner {
  const ml_pinning_ops *ops;
  uint32_t card;
  bool is_known; /* False with no device, when a policy that pins can only reuse. */
} ml_pinner;

typedef struct ml_bounce_memory {
  void *data;
  uint64_t size;
  ml_pinner pinner;
} ml_bounce_memory;

ml_status ml_check_bounce_policy(ml_bounce_policy policy);
ml_status ml_find_pinner(ml_bounce_policy policy, ml_device device, ml_pinner *pinner);

ml_status ml_bounce_memory_create(ml_bounce_policy policy, ml_pinner pinner, uint64_t bytes,
                                  ml_bounce_memory *memory);
ml_status ml_bounce_memory_destroy(ml_bounce_policy policy, ml_bounce_memory memory);

/* The setting. It fails only while a bad value in the environment has not been replaced. */
ml_status ml_read_buffer_size(uint64_t *bytes);

#endif

/* The tables behind a trace's frames and stacks. trace.h has the calls that use them. */
#ifndef ML_TRACE_STACKS_H
#define ML_TRACE_STACKS_H

#include "memlab/status.h"

typedef struct ml_stacks ml_stacks;

ml_status ml_stacks_create(ml_stacks **stacks); /* With the empty stack as number 0. */
void ml_stacks_destroy(ml_stacks *stacks);

#endif

/* Sound traces that use all of the model, for tests that a format loses nothing. */
#ifndef SPEC_RANDOM_TRACE_H
#define SPEC_RANDOM_TRACE_H

#include "support.h"

/* The same from the same seed. The caller destroys it. */
ml_trace *random_trace(uint64_t seed);

/* Texts and stacks are compared by content, since each trace numbers its own. */
void assert_same_trace(const ml_trace *a, const ml_trace *b);

#endif

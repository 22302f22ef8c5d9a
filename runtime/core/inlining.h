/* A request crosses some thirty small functions, and their calls were a quarter of its
 * instructions. So a hot path has all that it calls compiled into it, but for what is marked as
 * seldom called. */
#ifndef ML_CORE_INLINING_H
#define ML_CORE_INLINING_H

#define ML_HOT_PATH __attribute__((flatten))
#define ML_SELDOM __attribute__((noinline))

/* A hot path that is not compiled into its caller, so that it has the registers to itself. */
#define ML_HOT_LOOP __attribute__((flatten, noinline))

/* So that the usual case runs straight on, and keeps its values in registers. */
#define ML_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define ML_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

#endif

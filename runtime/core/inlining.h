/* A request crosses some thirty small functions, and their calls were a quarter of its
 * instructions. So a hot path has all that it calls compiled into it, but for what is marked as
 * seldom called. */
#ifndef ML_CORE_INLINING_H
#define ML_CORE_INLINING_H

#define ML_HOT_PATH __attribute__((flatten))
#define ML_SELDOM __attribute__((noinline))

#endif

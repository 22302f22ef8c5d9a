/* Fibers: C stacks that one thread runs in turn. */
#ifndef MLUA_FIBER_H
#define MLUA_FIBER_H

#include <ucontext.h>

#include "memlab/status.h"

/* A zeroed one stands for the thread's own stack. It must stay at one address. */
typedef struct mlua_fiber {
  ucontext_t context;
  void *mapping;
  const void *stack;
  size_t stack_size;
  const char *last_frame; /* Where it last switched away. Kept only under ASan. */
  void (*body)(void);
} mlua_fiber;

/* The body must end by leaving for good. */
ml_status mlua_fiber_create(mlua_fiber *fiber, void body(void));

/* Not for the one that is running. */
void mlua_fiber_destroy(mlua_fiber *fiber);

/* Returns when some fiber switches back. If it is for good, `from` is destroyed instead. */
void mlua_fiber_switch(mlua_fiber *from, mlua_fiber *to, bool is_for_good);

#endif

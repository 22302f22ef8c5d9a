#include "system/fiber.h"

#include <sys/mman.h>

#include "core/error.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

/* As large as a thread's usual one. Only the pages that are used take memory. */
#define STACK_BYTES ((size_t)8 << 20)
#define GUARD_BYTES ((size_t)1 << 16)

/* More than mlua_fiber_switch takes of a stack. */
#define SWITCH_FRAME_BYTES 4096

static _Thread_local struct {
  mlua_fiber *from, *to;
  bool is_for_good;
} last_switch;

static void arrive(void *sanitizers_stack) {
  (void)sanitizers_stack;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(sanitizers_stack, &last_switch.from->stack,
                                  &last_switch.from->stack_size);
#endif
  if (last_switch.is_for_good) mlua_fiber_destroy(last_switch.from);
}

static void begin(void) {
  arrive(NULL);
  last_switch.to->body();
}

ml_status mlua_fiber_create(mlua_fiber *fiber, void body(void)) {
  getcontext(&fiber->context);
  char *mapping = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapping == MAP_FAILED) return ml_fail_no_host_memory();
  madvise(mapping, GUARD_BYTES + STACK_BYTES, MADV_NOHUGEPAGE);
  fiber->mapping = mapping;
  fiber->stack = fiber->context.uc_stack.ss_sp = mapping + GUARD_BYTES;
  fiber->stack_size = fiber->context.uc_stack.ss_size = STACK_BYTES;
  fiber->body = body;
  if (mprotect(mapping, GUARD_BYTES, PROT_NONE) != 0) {
    mlua_fiber_destroy(fiber);
    return ml_fail_no_host_memory();
  }
  makecontext(&fiber->context, begin, 0);
  return ML_OK;
}

void mlua_fiber_destroy(mlua_fiber *fiber) {
  if (!fiber->mapping) return;
#ifdef __SANITIZE_ADDRESS__
  /* Only frames that never returned are poisoned. All of a stack would take 1 MiB to clear. */
  if (fiber->last_frame) {
    const char *lowest = fiber->last_frame - SWITCH_FRAME_BYTES;
    const char *top = (const char *)fiber->stack + fiber->stack_size;
    __asan_unpoison_memory_region(lowest, (size_t)(top - lowest));
  }
#endif
  munmap(fiber->mapping, GUARD_BYTES + STACK_BYTES);
  fiber->mapping = NULL;
}

void mlua_fiber_switch(mlua_fiber *from, mlua_fiber *to, bool is_for_good) {
  last_switch.from = from;
  last_switch.to = to;
  last_switch.is_for_good = is_for_good;
  void *sanitizers_stack = NULL;
#ifdef __SANITIZE_ADDRESS__
  from->last_frame = __builtin_frame_address(0);
  /* In two steps, since the sanitizer prints a warning at any swapcontext. */
  __sanitizer_start_switch_fiber(is_for_good ? NULL : &sanitizers_stack, to->stack, to->stack_size);
  volatile bool has_left = false;
  getcontext(&from->context);
  if (!has_left) {
    has_left = true;
    setcontext(&to->context);
  }
#else
  swapcontext(&from->context, &to->context);
#endif
  arrive(sanitizers_stack);
}

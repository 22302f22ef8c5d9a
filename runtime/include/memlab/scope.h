/* An op scope reports one event, on closing, to the profiler that was active on its thread when it
 * opened. Scopes close on that thread, innermost first, and stay at one address in between.
 *
 *   ml_scope scope;
 *   ml_scope_open(&scope, "matmul", device, ML_F16, shape, 2);
 *   ml_scope_set_flops(&scope, 2 * m * n * k);
 *   ml_scope_close(&scope);
 */
#ifndef MEMLAB_SCOPE_H
#define MEMLAB_SCOPE_H

#include "memlab/profiler.h"

ML_BEGIN_DECLS

/* Its fields are private. */
typedef struct ml_scope {
  bool needs_closing;
  int64_t flops;
  uint64_t storage[30];
} ml_scope;

/* Private: what the inline functions below stand on. */
ML_API extern __thread ml_profiler *ml_thread_profiler;
ML_API ml_status ml_scope_begin(ml_scope *scope, const char *name, ml_device device, ml_dtype dtype,
                                const int64_t *shape, size_t rank);
ML_API ml_status ml_scope_end(ml_scope *scope);

/* The name and shape are borrowed until the scope closes. The device may be ML_NO_DEVICE. With no
 * profiler this is one thread-local read and one test, and the arguments are not looked at. A
 * scope that failed to open is closed. */
static inline ml_status ml_scope_open(ml_scope *scope, const char *name, ml_device device,
                                      ml_dtype dtype, const int64_t *shape, size_t rank) {
  if (scope) scope->needs_closing = false; /* The test compiles away for a variable's address. */
  if (__builtin_expect(scope && !ml_thread_profiler, 1)) return ML_OK;
  return ml_scope_begin(scope, name, device, dtype, shape, rank);
}

/* A scope that also holds a frame of the error context, with or without a profiler. */
ML_API ml_status ml_scope_open_full(ml_scope *scope, const char *name, ml_device device,
                                    ml_dtype dtype, const int64_t *shape, size_t rank);

/* The last call before closing wins. */
static inline void ml_scope_set_flops(ml_scope *scope, int64_t flops) {
  if (scope) scope->flops = flops;
}

/* A second close does nothing. Closing a copy, or a scope with another still open inside it, gives
 * ML_OUT_OF_ORDER and changes nothing. */
static inline ml_status ml_scope_close(ml_scope *scope) {
  return __builtin_expect(!scope || scope->needs_closing, 0) ? ml_scope_end(scope) : ML_OK;
}

ML_END_DECLS

#endif

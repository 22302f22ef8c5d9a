/* Status codes, the last error, and the error context: a per-thread stack of names that says
 * where an error happened. */
#ifndef MEMLAB_STATUS_H
#define MEMLAB_STATUS_H

#include "memlab/base.h"

ML_BEGIN_DECLS

typedef enum ml_status {
  ML_OK = 0,
  ML_OUT_OF_MEMORY,    /* The device is full: an ordinary result, after which it stays usable. */
  ML_INVALID_ARGUMENT, /* A bad size, name, option, range or null pointer. */
  ML_INVALID_DEVICE,   /* Closed, or never opened. */
  ML_INVALID_BLOCK,    /* A block, buffer or region that is freed, foreign or never issued. */
  ML_NOT_SUPPORTED,    /* Valid, but not on this backend or policy. */
  ML_OUT_OF_ORDER,     /* A scope was closed before one inside it. */
  ML_LIMIT_REACHED,    /* Too many devices, streams or blocks, or the end of a clock. */
  ML_NO_HOST_MEMORY,   /* memlab's own bookkeeping could not grow. */
  ML_SYSTEM_ERROR,     /* The operating system refused a file or a thread. */
  ML_INTERRUPTED,      /* ml_interrupt() ended a wait. */
  ML_CORRUPT,          /* ml_device_check() found a broken invariant. */
  ML_DRIVER_ERROR,     /* The CUDA driver refused a call, which the cause names. */
  ML_BAD_INPUT         /* A file is not what it should be. */
} ml_status;

/* "out_of_memory" for ML_OUT_OF_MEMORY, and so on. */
ML_API const char *ml_status_name(ml_status status);

/* This thread's last failure as "op: cause [trace=outer > inner]", or the cause alone. Both are
 * valid until its next failure. */
ML_API const char *ml_last_error(void);
ML_API const char *ml_last_error_cause(void);

/* The name is copied. Popping an empty stack is harmless. */
ML_API ml_status ml_error_context_push(const char *name);
ML_API void ml_error_context_pop(void);
ML_API void ml_error_context_reset(void);

/* "outer > inner", or "" when the stack is empty. Valid until the stack changes. */
ML_API const char *ml_error_context_trace(void);

ML_END_DECLS

#endif

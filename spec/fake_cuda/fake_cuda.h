/* Controls for a strict fake libcuda.so.1 and libcupti.so.13, which only tests load.
 *
 * A call that breaks a rule of the driver fails as it would on a card, prints a line that starts
 * "fake cuda:", and counts as a violation. Legal failures, such as running out of memory, do not.
 * A process that ends with violations or leaks exits with 99. Pinned and registered memory may be
 * kept to the end, with one retain of its context for each piece.
 *
 * The first driver call reads the environment:
 *   FAKE_CUDA_CARDS        up to 8, and 2 by default; with 0, cuInit finds no device
 *   FAKE_CUDA_MEMORY       bytes on each card, 16 GiB by default
 *   FAKE_CUDA_VERSION      13000 by default
 *   FAKE_CUDA_INIT_RESULT  what cuInit returns
 *   FAKE_CUDA_ATTRIBUTES   [card:]attribute=value, with commas between, as in "83=0,1:113=0"
 *   FAKE_CUDA_HIDE         a name that cuGetProcAddress does not find
 *   FAKE_CUDA_FAIL         name[:nth[:code]] for fake_cuda_fail; by default the next, with 999
 *
 * Calls go by their base names, such as "cuMemAlloc". The types suit LuaJIT's FFI. */
#ifndef FAKE_CUDA_H
#define FAKE_CUDA_H

#include <stdint.h>

#pragma GCC visibility push(default)

/* Fails the nth next call of a name, or of any if that is NULL, once. An nth of 0 cancels. A call
 * that gives something back still does so, like one that reports an earlier asynchronous error. */
void fake_cuda_fail(const char *name, int nth, int code);
/* NULL until the latest fake_cuda_fail has struck. */
const char *fake_cuda_failed_call(void);
/* NULL counts every name. cuGetErrorName and cuGetErrorString are never counted or failed. */
int fake_cuda_calls(const char *name);

int fake_cuda_violations(void);
/* Valid until the next violation. */
const char *fake_cuda_last_violation(void);
/* Turns off the check at exit. */
void fake_cuda_expect_problems(void);

/* The kinds are "device", "managed", "pinned", "registered", "range", "handle", "mapping",
 * "stream", "event", "module" and "retain". NULL counts them all. */
int fake_cuda_live(const char *kind);
/* How many resources the last release of a context has had to destroy. */
int fake_cuda_leaks(void);
/* Of the calling thread's stack. */
int fake_cuda_context_depth(void);

/* The flags that pinned, registered or managed memory was made with, or -1 if it is none. */
int fake_cuda_flags(uint64_t address);
/* The CU_MEM_ATTACH_ flag last asked for, without waiting for the stream, or -1 if not managed. */
int fake_cuda_attachment(uint64_t address);

/* Of the last launch to finish. Its threads run one after another, each to its end. */
int fake_cuda_launch_blocks(void);
int fake_cuda_launch_block_threads(void);
/* Returns how many volatile byte loads it made, and copies the addresses of the first of them. */
enum { FAKE_CUDA_LOGGED_LOADS = 65536 };
uint64_t fake_cuda_launch_loads(uint64_t *addresses, uint64_t capacity);

/* What the fake CUPTI needs of the driver. */
int fake_cuda_is_initialised(void);
void fake_cuda_report_violation(const char *call, const char *rule);

/* These two are in libcupti.so.13, where FAKE_CUPTI_RESULT is what configuring returns. A flush
 * delivers the queued records whose kinds are configured and enabled, and discards the others. */
void fake_cupti_queue(int kind, uint64_t value, uint64_t address, uint32_t source,
                      uint32_t destination, uint32_t flags);
void fake_cupti_drop(uint64_t records);

#pragma GCC visibility pop

#endif

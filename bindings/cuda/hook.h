/* What the stand-in libraries offer the Python hook, which calls them through ctypes.
 *
 * A *block* is one of PyTorch's allocator, which reports each as it comes and goes. Its memory is
 * real, and reads as zeros until something is written there. Any thread may call these. */
#ifndef ML_CUDA_HOOK_H
#define ML_CUDA_HOOK_H

#include "memlab/base.h"

enum { MLC_MOST_DEVICES = 16 };
ML_API extern const int mlc_most_devices;

/* How far a block's contents are what they would be on a card, from least to most. */
typedef enum mlc_values {
  MLC_UNKNOWN,      /* Only kernels wrote it, so it is all zeros. */
  MLC_UNKNOWN_TRUE, /* Likewise, but it is a mask that is taken to be true throughout. */
  MLC_GUESSED,      /* It has values, but some rest on unknown or random ones. */
  MLC_KNOWN,
} mlc_values;

/* What the hook is told of. It is called with no lock of the stand-ins' held. */
typedef enum mlc_notice {
  MLC_REFUSAL,   /* `text` says why the capture cannot go on. The process ends on return. */
  MLC_CRASH,     /* From the handler of the fatal signal `number`, which is raised on return. */
  MLC_READ_BACK, /* The host reads `number` bytes of a block that is not MLC_KNOWN. */
  MLC_WORKSPACE, /* The block at the address `number` is cuBLAS's workspace. Once for each. */
  /* `text` says what was guessed: "cudnn_workspace", "library_workspace" or "nccl_buffers". It was
   * given `number` bytes, and on a card could take up to `most`. */
  MLC_GUESS,
} mlc_notice;

typedef void mlc_listener(mlc_notice notice, const char *text, uint64_t number, uint64_t most);

/* Until this is called, a process that allocates device memory is refused. The versions are the
 * wheel's, as cudaRuntimeGetVersion, cudnnGetVersion and ncclGetVersion are to give them. */
ML_API void mlc_attach(mlc_listener *listener, int runtime_version, int cudnn_version,
                       int nccl_version);

/* For each device, how many blocks have come or gone: one for each `alloc` and `free_requested` in
 * PyTorch's history. */
ML_API extern uint64_t mlc_positions[MLC_MOST_DEVICES];

/* The position at which the live block around this address came, times MLC_MOST_DEVICES, plus its
 * device. -1 if there is none. */
ML_API int64_t mlc_find_block(uint64_t address);

/* Of the live block around this address. */
ML_API mlc_values mlc_values_at(uint64_t address);

/* Says that these bytes were just written. If they are the whole block, but for its rounding, it
 * now has these values, and unknown ones are zeroed. If they are a part, it stays MLC_KNOWN or
 * unknown only if the part is the same, and is otherwise MLC_GUESSED. 0 bytes stand for any part.
 */
ML_API void mlc_note_written(uint64_t address, uint64_t bytes, mlc_values values);

/* The next read of 4 or 8 bytes by this thread, within a kernel that counts its results, gives
 * `count` and no notice. A negative count withdraws that. */
ML_API void mlc_expect_count(int64_t count);

/* The size of the communicator that ncclCommSplit makes next, which one rank cannot tell. */
ML_API void mlc_expect_ranks(int count);

/* The most that a device has held outside PyTorch's allocator: its context, NCCL's buffers, and
 * what other code took from the driver. */
ML_API uint64_t mlc_outside_bytes(int device);

#endif

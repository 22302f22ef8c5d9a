/* The subset of PTX that the backend's kernels use, decoded once and then interpreted.
 * Every operand is a slot: a register, a parameter, a constant or the place of a label. */
#ifndef FAKE_CUDA_PTX_H
#define FAKE_CUDA_PTX_H

#include "cards.h"

enum { MAX_NAME = 48, MAX_PARAMETERS = 16, MAX_SLOTS = 128, MAX_STEPS = 256, MAX_KERNELS = 16 };

/* The parameters follow these. */
enum { SLOT_ZERO, SLOT_THREAD, SLOT_THREADS, SLOT_BLOCK, SLOT_BLOCKS, SLOT_TIMER, FIXED_SLOTS };

typedef enum operation {
  MOVE,
  READ_TIMER,
  ADD,
  ADD_F32,
  ADD_F64,
  MULTIPLY_ADD,
  AND,
  XOR,
  SHIFT_RIGHT,
  MINIMUM,
  IS_EQUAL,
  IS_UNEQUAL,
  IS_LESS,
  IS_AT_LEAST,
  LOAD,
  LOAD_VOLATILE,
  STORE,
  STORE_VOLATILE,
  FENCE,
  BRANCH,
  RETURN,
} operation;

typedef struct step {
  operation operation;
  uint8_t bytes; /* Of the result, or of the memory accessed. */
  uint8_t operands[4];
  uint8_t guard; /* The step runs if this slot holds runs_on. */
  bool runs_on;
} step;

typedef struct kernel {
  char name[MAX_NAME];
  size_t parameter_count;
  uint8_t parameter_bytes[MAX_PARAMETERS];
  uint64_t slots[MAX_SLOTS];
  step steps[MAX_STEPS];
} kernel;

typedef struct program {
  size_t kernel_count;
  kernel kernels[MAX_KERNELS];
} program;

/* Fills a zeroed program, or refuses the text as INVALID_PTX. */
CUresult decode_ptx(const char *text, program *decoded);

typedef struct launch {
  const kernel *kernel;
  unsigned blocks, block_threads;
  uint64_t arguments[MAX_PARAMETERS];
} launch;

/* A job_body, whose data is a launch. */
void run_launch(card *owner, const void *data);

#endif

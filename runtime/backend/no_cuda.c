/* Stands in for cuda/ in a build without the CUDA Toolkit. */
#include "backend/backend.h"
#include "core/error.h"
#include "memlab/managed.h"

static ml_status check(uint32_t index) {
  (void)index;
  return ml_fail(ML_NOT_SUPPORTED,
                 "this build has no cuda backend, since the CUDA Toolkit's headers were not found");
}

const ml_backend_ops ml_cuda_backend = {.name = "cuda", .check = check};

ml_status ml_visit_gpus(ml_gpu_visitor *visit, void *context) {
  (void)context;
  return ml_finish("gpus", visit ? check(0) : ml_require(visit));
}

ml_status ml_check_fault_counters(void) { return ml_finish("check_fault_counters", check(0)); }

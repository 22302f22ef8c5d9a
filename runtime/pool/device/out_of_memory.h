#ifndef ML_POOL_DEVICE_OUT_OF_MEMORY_H
#define ML_POOL_DEVICE_OUT_OF_MEMORY_H

#include "pool/device/slot.h"

/* States why a request for `bytes` failed: where the memory is, and who holds the most. */
__attribute__((cold)) void ml_explain_out_of_memory(const ml_slot *slot, const ml_request *request);

#endif

/* Primary contexts, and each thread's stack of them. */
#include "fake_cuda.h"
#include "streams.h"

enum { MAX_DEPTH = 16 };

static _Thread_local card *stack[MAX_DEPTH];
static _Thread_local int depth;

card *current_card(void) { return depth > 0 ? stack[depth - 1] : NULL; }

int fake_cuda_context_depth(void) { return depth; }

CUresult fake_cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  ENTER(DevicePrimaryCtxRetain);
  TRY(check_ordinal(device));
  cards[device].retains++;
  *context = (CUcontext)&cards[device];
  return CUDA_SUCCESS;
}

CUresult fake_cuDevicePrimaryCtxRelease(CUdevice device) {
  ENTER(DevicePrimaryCtxRelease);
  TRY(check_ordinal(device));
  card *owner = &cards[device];
  while (owner->retains == 1 && !is_reached(work_of(owner))) await(work_of(owner));
  REQUIRE(owner->retains > 0, INVALID_CONTEXT, "the context is not retained");
  if (--owner->retains == 0) destroy_leaks(owner);
  return late_error();
}

CUresult fake_cuCtxPushCurrent(CUcontext context) {
  ENTER(CtxPushCurrent);
  card *pushed = NULL;
  for (int i = 0; i < card_count; i++)
    if (context == (CUcontext)&cards[i]) pushed = &cards[i];
  REQUIRE(pushed && pushed->retains > 0, INVALID_CONTEXT, "this is not a retained context");
  REQUIRE(depth < MAX_DEPTH, INVALID_VALUE, "%d contexts were pushed and never popped", depth);
  stack[depth++] = pushed;
  return CUDA_SUCCESS;
}

CUresult fake_cuCtxPopCurrent(CUcontext *context) {
  ENTER(CtxPopCurrent);
  REQUIRE(depth > 0, INVALID_CONTEXT, "no context is current");
  depth--;
  if (context) *context = (CUcontext)stack[depth];
  return late_error();
}

CUresult fake_cuCtxSynchronize(void) {
  ENTER(CtxSynchronize);
  return await(work_of(current_card()));
}

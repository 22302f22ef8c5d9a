/* How calls are found: by name and version, among traps for the forms that must not be used. */
#include <string.h>

#include "cards.h"
#include "fake_cuda.h"
#include "helpers.h"

/* Each is exported under the driver's own name for it, so a careless dlsym finds a trap too. */
#define OTHER_FORMS(X)                                                                             \
  X(GetProcAddress, 11030, "")                                                                     \
  X(DeviceTotalMem, 2000, "")                                                                      \
  X(DevicePrimaryCtxRelease, 7000, "")                                                             \
  X(CtxPushCurrent, 2000, "")                                                                      \
  X(CtxPopCurrent, 2000, "")                                                                       \
  X(CtxSynchronize, 13000, "_v2")                                                                  \
  X(MemGetInfo, 2000, "")                                                                          \
  X(MemAlloc, 2000, "")                                                                            \
  X(MemFree, 2000, "")                                                                             \
  X(MemHostRegister, 4000, "")                                                                     \
  X(MemHostGetDevicePointer, 2020, "")                                                             \
  X(MemsetD8Async, 2000, "")                                                                       \
  X(MemAdvise, 8000, "")                                                                           \
  X(MemPrefetchAsync, 8000, "")                                                                    \
  X(StreamDestroy, 2000, "")                                                                       \
  X(EventDestroy, 2000, "")                                                                        \
  X(EventElapsedTime, 12080, "_v2")

static CUresult spring_trap(const char *call, const char *rule) {
  fake_cuda_report_violation(call, rule);
  return CUDA_ERROR_INVALID_VALUE;
}

#define TRAP(name, version, suffix)                                                                \
  EXPORT CUresult trap_##name(void) __asm__("cu" #name suffix);                                    \
  CUresult trap_##name(void) { return spring_trap("cu" #name, "called in its form of " #version); }
OTHER_FORMS(TRAP)

static CUresult trap_twin(void) {
  return spring_trap("a _ptsz twin", "was asked for without CU_GET_PROC_ADDRESS_LEGACY_STREAM");
}

typedef void any_function(void);

typedef struct form {
  const char *name;
  int version, rules;
  any_function *function;
} form;

#define CALL_FORM(name, version, rules) {"cu" #name, version, rules, (any_function *)fake_cu##name},
#define TRAP_FORM(name, version, suffix) {"cu" #name, version, 0, (any_function *)trap_##name},
static const form forms[] = {CALLS(CALL_FORM) OTHER_FORMS(TRAP_FORM)};

static CUdriverProcAddressQueryResult find_form(const char *name, int version, const form **best) {
  bool is_known = false;
  if (strcmp(name, hidden_symbol) == 0) return CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  for (const form *each = forms; each < forms + COUNT_OF(forms); each++) {
    if (strcmp(each->name, name) != 0) continue;
    is_known = true;
    if (each->version <= version && (!*best || each->version > (*best)->version)) *best = each;
  }
  if (!is_known) return CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return *best ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
}

CUresult fake_cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                               CUdriverProcAddressQueryResult *status) {
  ENTER(GetProcAddress);
  REQUIRE(flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, INVALID_VALUE, "unknown flags");
  *function = NULL;
  if (version > driver_version) return CUDA_ERROR_INVALID_VALUE;

  const form *best = NULL;
  CUdriverProcAddressQueryResult outcome = find_form(name, version, &best);
  if (status) *status = outcome;
  if (!best) return CUDA_SUCCESS;
  bool is_twin = (best->rules & HAS_TWIN) && flags != CU_GET_PROC_ADDRESS_LEGACY_STREAM;
  any_function *found = is_twin ? (any_function *)trap_twin : best->function;
  memcpy(function, &found, sizeof found);
  return CUDA_SUCCESS;
}

EXPORT_AS(GetProcAddress, "cuGetProcAddress_v2");

/* The names and descriptions of results. */
#include "calls.h"
#include "helpers.h"

typedef struct error_text {
  CUresult code;
  const char *name, *description;
} error_text;

#define ERROR(name, description)                                                                   \
  { CUDA_ERROR_##name, "CUDA_ERROR_" #name, description }

static const error_text texts[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "initialization error"),
    ERROR(DEINITIALIZED, "driver shutting down"),
    ERROR(STUB_LIBRARY, "CUDA driver is a stub library"),
    ERROR(NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR(INVALID_DEVICE, "invalid device ordinal"),
    ERROR(INVALID_CONTEXT, "invalid device context"),
    ERROR(INVALID_PTX, "a PTX JIT compilation failed"),
    ERROR(JIT_COMPILER_NOT_FOUND, "PTX JIT compiler library not found"),
    ERROR(UNSUPPORTED_PTX_VERSION, "the PTX was compiled with an unsupported toolchain"),
    ERROR(JIT_COMPILATION_DISABLED, "PTX JIT compilation was disabled"),
    ERROR(OPERATING_SYSTEM, "OS call failed or operation not supported on this OS"),
    ERROR(INVALID_HANDLE, "invalid resource handle"),
    ERROR(NOT_FOUND, "named symbol not found"),
    ERROR(NOT_READY, "device not ready"),
    ERROR(ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR(CONTEXT_IS_DESTROYED, "context is destroyed"),
    ERROR(HOST_MEMORY_ALREADY_REGISTERED, "part or all of the memory range is already mapped"),
    ERROR(HOST_MEMORY_NOT_REGISTERED, "pointer does not correspond to a registered memory region"),
    ERROR(MISALIGNED_ADDRESS, "misaligned address"),
    ERROR(LAUNCH_FAILED, "unspecified launch failure"),
    ERROR(NOT_PERMITTED, "operation not permitted"),
    ERROR(NOT_SUPPORTED, "operation not supported"),
    ERROR(SYSTEM_DRIVER_MISMATCH,
          "system has unsupported display driver / cuda driver combination"),
    ERROR(UNKNOWN, "unknown error"),
};

static error_text text_of(CUresult code) {
  for (size_t i = 0; i < COUNT_OF(texts); i++)
    if (texts[i].code == code) return texts[i];
  return (error_text){code, NULL, NULL};
}

CUresult fake_cuGetErrorName(CUresult code, const char **name) {
  *name = text_of(code).name;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
EXPORT_AS(GetErrorName, "cuGetErrorName");

CUresult fake_cuGetErrorString(CUresult code, const char **description) {
  *description = text_of(code).description;
  return *description ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
EXPORT_AS(GetErrorString, "cuGetErrorString");

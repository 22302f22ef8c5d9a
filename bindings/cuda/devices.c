/* The machine's cards, which of them CUDA shows, what it says of them, and each thread's current
 * device and last error. */
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/backend.h"
#include "core/array.h"
#include "memlab/units.h"
#include "stand_ins.h"

/* The machine */

const int mlc_most_devices = MLC_MOST_DEVICES;

static mlc_machine machine;
static char bad_setting[512];

static ml_status read_size(const char *variable, uint64_t *bytes) {
  const char *text = getenv(variable);
  if (!text || ml_parse_size(text, bytes) == ML_OK) return ML_OK;
  return ml_fail(ML_INVALID_ARGUMENT, "%s is '%s', which is not a size", variable, text);
}

static ml_status read_settings(void) {
  const char *name = getenv("MEMLAB_CARD");
  ml_card_model card;
  if (!name)
    return ml_fail(ML_INVALID_ARGUMENT, "MEMLAB_CARD is missing from the environment of %s",
                   program_invocation_short_name);
  if (ml_find_card_model(name, &card) != ML_OK || !card.capability)
    return ml_fail(ML_INVALID_ARGUMENT, "MEMLAB_CARD is '%s', which is not a CUDA card", name);
  machine = (mlc_machine){.product = card.product,
                          .capability = card.capability,
                          .multiprocessors = card.multiprocessors,
                          .l2_kib = card.l2_kib,
                          .capacity = card.bytes};
  ML_TRY(read_size("MEMLAB_CAPACITY", &machine.capacity));
  ML_TRY(read_size("MEMLAB_OVERHEAD", &machine.overhead));
  ML_TRY(read_size("MEMLAB_NCCL_BYTES", &machine.nccl_bytes));
  if (machine.overhead < machine.capacity) return ML_OK;
  return ml_fail(ML_INVALID_ARGUMENT, "an overhead of %s leaves nothing of a capacity of %s",
                 ml_format_size(machine.overhead).text, ml_format_size(machine.capacity).text);
}

static void set_up_machine(void) {
  if (read_settings() != ML_OK)
    snprintf(bad_setting, sizeof bad_setting, "%s", ml_last_error_cause());
}

const mlc_machine *mlc_get_machine(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, set_up_machine);
  if (*bad_setting) mlc_refuse("%s", bad_setting);
  return &machine;
}

static int bus_of(int card) { return card + 1; }

mlc_card_names mlc_names_of(int card) {
  unsigned char bus = (unsigned char)bus_of(card);
  mlc_card_names names = {.uuid = {{bus}}};
  snprintf(names.uuid_text, sizeof names.uuid_text, "GPU-%02x000000-0000-0000-0000-000000000000",
           bus);
  snprintf(names.bus_id, sizeof names.bus_id, "0000:%02X:00.0", bus);
  return names;
}

/* Visible devices */

static int cards[MLC_MOST_DEVICES]; /* By device. */
static atomic_int device_count;

/* By its number or the start of its UUID. -1 if there is none. */
static int card_named(const char *word, size_t length) {
  char *end;
  long number = strtol(word, &end, 10);
  if (end != word) return number >= 0 && number < MLC_MOST_DEVICES ? (int)number : -1;
  for (int card = 0; length > strlen("GPU-") && card < MLC_MOST_DEVICES; card++)
    if (strncmp(word, mlc_names_of(card).uuid_text, length) == 0) return card;
  return -1;
}

int mlc_device_of(int card) {
  for (int device = 0; device < device_count; device++)
    if (cards[device] == card) return device;
  return -1;
}

/* As in CUDA, the list ends at the first word that names no further card. */
static void find_devices(void) {
  const char *list = getenv("CUDA_VISIBLE_DEVICES");
  while (device_count < MLC_MOST_DEVICES) {
    int card = device_count;
    if (list) {
      size_t length = strcspn(list, ",");
      card = card_named(list, length);
      list += length + (list[length] == ',');
    }
    if (card < 0 || mlc_device_of(card) >= 0) return;
    cards[device_count] = card;
    device_count++;
  }
}

int mlc_check_device(int device) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_devices);
  if (device_count == 0) return cudaErrorNoDevice;
  return device >= 0 && device < device_count ? cudaSuccess : cudaErrorInvalidDevice;
}

ML_API int cuInit(void) { return mlc_check_device(0); }

ML_API int cuDeviceGetCount(int *count) {
  int error = mlc_check_device(0);
  *count = device_count;
  return error;
}

ML_API int cudaGetDeviceCount(int *count) { return mlc_keep_error(cuDeviceGetCount(count)); }

ML_API int cuDeviceGet(int *handle, int device) {
  *handle = device;
  return mlc_check_device(device);
}

/* Errors */

static _Thread_local int last_error;

int mlc_keep_error(int error) {
  if (error) last_error = error;
  return error;
}

ML_API int cudaPeekAtLastError(void) { return last_error; }

ML_API int cudaGetLastError(void) {
  int error = last_error;
  last_error = cudaSuccess;
  return error;
}

typedef struct error_words {
  int error;
  const char *name, *driver_name, *text;
} error_words;

static error_words words_for(int error) {
#define WORDS(name, driver_name, text)                                                             \
  case name: return (error_words) { name, #name, #driver_name, text                                \
    }
  switch (error) {
    WORDS(cudaSuccess, CUDA_SUCCESS, "no error");
    WORDS(cudaErrorInvalidValue, CUDA_ERROR_INVALID_VALUE, "invalid argument");
    WORDS(cudaErrorMemoryAllocation, CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
    WORDS(cudaErrorNoDevice, CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected");
    WORDS(cudaErrorInvalidDevice, CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal");
    WORDS(cudaErrorIllegalState, CUDA_ERROR_ILLEGAL_STATE, "not valid in the present state");
    WORDS(cudaErrorSymbolNotFound, CUDA_ERROR_NOT_FOUND, "named symbol not found");
    WORDS(cudaErrorHostMemoryAlreadyRegistered, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
          "the memory is already registered");
    WORDS(cudaErrorHostMemoryNotRegistered, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
          "the memory is not registered");
    WORDS(cudaErrorNotSupported, CUDA_ERROR_NOT_SUPPORTED, "operation not supported");
  default: return (error_words){error, "cudaErrorUnknown", "CUDA_ERROR_UNKNOWN", "unknown error"};
  }
#undef WORDS
}

ML_API const char *cudaGetErrorName(int error) { return words_for(error).name; }
ML_API const char *cudaGetErrorString(int error) { return words_for(error).text; }

ML_API int cuGetErrorName(int error, const char **name) {
  *name = words_for(error).driver_name;
  return cudaSuccess;
}

ML_API int cuGetErrorString(int error, const char **text) {
  *text = words_for(error).text;
  return cudaSuccess;
}

/* The current device. Each has its primary context from the start, and no other. */

static _Thread_local int current_device;
static char contexts[MLC_MOST_DEVICES];

int mlc_current_device(void) { return current_device; }
void *mlc_context_of(int device) { return &contexts[device]; }

ML_API int cuCtxGetDevice(int *device) {
  *device = current_device;
  return mlc_check_device(current_device);
}
MLC_ALSO(cuCtxGetDevice, cuCtxGetDevice_v2);

ML_API int cudaGetDevice(int *device) { return mlc_keep_error(cuCtxGetDevice(device)); }

ML_API int cudaSetDevice(int device) {
  int error = mlc_check_device(device);
  if (!error) current_device = device;
  return mlc_keep_error(error);
}

ML_API int cuCtxGetCurrent(void **context) {
  *context = mlc_context_of(current_device);
  return cudaSuccess;
}

ML_API int cuCtxSetCurrent(const char *context) {
  if (context) current_device = (int)(context - contexts);
  return cudaSuccess;
}

static _Thread_local struct {
  int devices[16];
  size_t count;
} pushed;

ML_API int cuCtxPushCurrent_v2(const char *context) {
  if (!context || pushed.count == ML_COUNT_OF(pushed.devices)) return cudaErrorInvalidValue;
  pushed.devices[pushed.count++] = current_device;
  return cuCtxSetCurrent(context);
}

ML_API int cuCtxPopCurrent_v2(void **context) {
  if (context) cuCtxGetCurrent(context);
  if (pushed.count) current_device = pushed.devices[--pushed.count];
  return cudaSuccess;
}

ML_API int cuDevicePrimaryCtxRetain(void **context, int device) {
  int error = mlc_check_device(device);
  if (!error) *context = mlc_context_of(device);
  return error;
}

ML_API int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
  *flags = 0;
  *is_active = true;
  return mlc_check_device(device);
}

/* CUDA's defaults. */
ML_API int cuCtxGetLimit(size_t *value, int limit) {
  switch (limit) {
  case cudaLimitStackSize: *value = ML_KIB; return cudaSuccess;
  case cudaLimitPrintfFifoSize: *value = ML_MIB; return cudaSuccess;
  case cudaLimitMallocHeapSize: *value = 8 * ML_MIB; return cudaSuccess;
  default: return cudaErrorNotSupported;
  }
}

ML_API int cudaDeviceGetLimit(size_t *value, int limit) {
  return mlc_keep_error(cuCtxGetLimit(value, limit));
}

/* Properties */

typedef struct multiprocessor {
  int capability, threads, blocks, shared_kib;
} multiprocessor;

/* From the table of compute capabilities in the CUDA C++ Programming Guide. */
static multiprocessor multiprocessor_of(int capability) {
  static const multiprocessor kinds[] = {
      {70, 2048, 32, 96},  {75, 1024, 16, 64},  {80, 2048, 32, 164},  {86, 1536, 16, 100},
      {89, 1536, 24, 100}, {90, 2048, 32, 228}, {120, 1536, 24, 100},
  };
  size_t i = ML_COUNT_OF(kinds) - 1;
  while (i > 0 && kinds[i].capability > capability) i--;
  return kinds[i];
}

int mlc_device_attribute(int attribute) {
  const mlc_machine *card = mlc_get_machine();
  multiprocessor unit = multiprocessor_of(card->capability);
  int reserved_shared = card->capability >= 80 ? 1024 : 0;
  switch (attribute) {
  case cudaDevAttrComputeCapabilityMajor: return card->capability / 10;
  case cudaDevAttrComputeCapabilityMinor: return card->capability % 10;
  case cudaDevAttrMultiProcessorCount: return card->multiprocessors;
  case cudaDevAttrL2CacheSize: return card->l2_kib * 1024;
  case cudaDevAttrClusterLaunch: return card->capability >= 90;
  case cudaDevAttrMaxThreadsPerMultiProcessor: return unit.threads;
  case cudaDevAttrMaxBlocksPerMultiprocessor: return unit.blocks;
  case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return unit.shared_kib * 1024;
  case cudaDevAttrMaxSharedMemoryPerBlockOptin: return unit.shared_kib * 1024 - reserved_shared;
  case cudaDevAttrReservedSharedMemoryPerBlock: return reserved_shared;
  case cudaDevAttrMaxSharedMemoryPerBlock: return 48 * 1024;
  case cudaDevAttrWarpSize: return 32;
  case cudaDevAttrMaxBlockDimZ: return 64;
  case cudaDevAttrTextureAlignment: return 512;
  case cudaDevAttrMaxThreadsPerBlock:
  case cudaDevAttrMaxBlockDimX:
  case cudaDevAttrMaxBlockDimY: return 1024;
  case cudaDevAttrMaxGridDimY:
  case cudaDevAttrMaxGridDimZ: return 65535;
  case cudaDevAttrMaxGridDimX:
  case cudaDevAttrMaxPitch: return INT_MAX;
  case cudaDevAttrTotalConstantMemory:
  case cudaDevAttrMaxRegistersPerBlock:
  case cudaDevAttrMaxRegistersPerMultiprocessor: return 65536;
  /* Speeds only feed estimates of time, so these are round numbers. */
  case cudaDevAttrClockRate:
  case cudaDevAttrMemoryClockRate: return 2000000;
  case cudaDevAttrGlobalMemoryBusWidth: return 4096;
  case cudaDevAttrCanMapHostMemory:
  case cudaDevAttrCanUseHostPointerForRegisteredMem:
  case cudaDevAttrConcurrentKernels:
  case cudaDevAttrConcurrentManagedAccess:
  case cudaDevAttrCooperativeLaunch:
  case cudaDevAttrHostRegisterSupported:
  case cudaDevAttrManagedMemory:
  case cudaDevAttrMemoryPoolsSupported:
  case cudaDevAttrStreamPrioritiesSupported:
  case cudaDevAttrUnifiedAddressing:
  case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: return true;
  default: return 0; /* The rest are features that these cards lack, such as textures. */
  }
}

ML_API int cuDeviceGetAttribute(int *value, int attribute, int device) {
  int error = mlc_check_device(device);
  if (error) return error;
  *value =
      attribute == cudaDevAttrPciBusId ? bus_of(cards[device]) : mlc_device_attribute(attribute);
  return cudaSuccess;
}

ML_API int cudaDeviceGetAttribute(int *value, int attribute, int device) {
  return mlc_keep_error(cuDeviceGetAttribute(value, attribute, device));
}

#define ATTRIBUTE(name) mlc_device_attribute(cudaDevAttr##name)

/* The fields that both layouts have. */
#define PROPERTIES_OF(card)                                                                        \
  .uuid = mlc_names_of(card).uuid, .pciBusID = bus_of(card),                                       \
  .totalGlobalMem = mlc_get_machine()->capacity, .major = ATTRIBUTE(ComputeCapabilityMajor),       \
  .minor = ATTRIBUTE(ComputeCapabilityMinor), .warpSize = ATTRIBUTE(WarpSize),                     \
  .multiProcessorCount = ATTRIBUTE(MultiProcessorCount),                                           \
  .maxThreadsPerMultiProcessor = ATTRIBUTE(MaxThreadsPerMultiProcessor),                           \
  .maxBlocksPerMultiProcessor = ATTRIBUTE(MaxBlocksPerMultiprocessor),                             \
  .maxThreadsPerBlock = ATTRIBUTE(MaxThreadsPerBlock),                                             \
  .maxThreadsDim = {ATTRIBUTE(MaxBlockDimX), ATTRIBUTE(MaxBlockDimY), ATTRIBUTE(MaxBlockDimZ)},    \
  .maxGridSize = {ATTRIBUTE(MaxGridDimX), ATTRIBUTE(MaxGridDimY), ATTRIBUTE(MaxGridDimZ)},         \
  .regsPerBlock = ATTRIBUTE(MaxRegistersPerBlock),                                                 \
  .regsPerMultiprocessor = ATTRIBUTE(MaxRegistersPerMultiprocessor),                               \
  .sharedMemPerBlock = (size_t)ATTRIBUTE(MaxSharedMemoryPerBlock),                                 \
  .sharedMemPerBlockOptin = (size_t)ATTRIBUTE(MaxSharedMemoryPerBlockOptin),                       \
  .sharedMemPerMultiprocessor = (size_t)ATTRIBUTE(MaxSharedMemoryPerMultiprocessor),               \
  .reservedSharedMemPerBlock = (size_t)ATTRIBUTE(ReservedSharedMemoryPerBlock),                    \
  .totalConstMem = (size_t)ATTRIBUTE(TotalConstantMemory),                                         \
  .memPitch = (size_t)ATTRIBUTE(MaxPitch),                                                         \
  .textureAlignment = (size_t)ATTRIBUTE(TextureAlignment),                                         \
  .memoryBusWidth = ATTRIBUTE(GlobalMemoryBusWidth), .l2CacheSize = ATTRIBUTE(L2CacheSize),        \
  .canMapHostMemory = ATTRIBUTE(CanMapHostMemory), .clusterLaunch = ATTRIBUTE(ClusterLaunch),      \
  .canUseHostPointerForRegisteredMem = ATTRIBUTE(CanUseHostPointerForRegisteredMem),               \
  .concurrentKernels = ATTRIBUTE(ConcurrentKernels), .managedMemory = ATTRIBUTE(ManagedMemory),    \
  .concurrentManagedAccess = ATTRIBUTE(ConcurrentManagedAccess),                                   \
  .cooperativeLaunch = ATTRIBUTE(CooperativeLaunch),                                               \
  .hostRegisterSupported = ATTRIBUTE(HostRegisterSupported),                                       \
  .memoryPoolsSupported = ATTRIBUTE(MemoryPoolsSupported),                                         \
  .streamPrioritiesSupported = ATTRIBUTE(StreamPrioritiesSupported),                               \
  .unifiedAddressing = ATTRIBUTE(UnifiedAddressing)

ML_API int cuDeviceGetName(char *name, int size, int device) {
  snprintf(name, (size_t)size, "%s", mlc_get_machine()->product);
  return mlc_check_device(device);
}

ML_API int cudaGetDeviceProperties_v2(cudaDeviceProp_12 *properties, int device) {
  int error = mlc_check_device(device);
  if (error) return mlc_keep_error(error);
  *properties = (cudaDeviceProp_12){PROPERTIES_OF(cards[device]), .clockRate = ATTRIBUTE(ClockRate),
                                    .memoryClockRate = ATTRIBUTE(MemoryClockRate)};
  return cuDeviceGetName(properties->name, sizeof properties->name, device);
}

ML_API int cudaGetDeviceProperties(cudaDeviceProp_13 *properties, int device) {
  int error = mlc_check_device(device);
  if (error) return mlc_keep_error(error);
  *properties = (cudaDeviceProp_13){PROPERTIES_OF(cards[device])};
  return cuDeviceGetName(properties->name, sizeof properties->name, device);
}

ML_API int cuDeviceComputeCapability(int *major, int *minor, int device) {
  *major = ATTRIBUTE(ComputeCapabilityMajor);
  *minor = ATTRIBUTE(ComputeCapabilityMinor);
  return mlc_check_device(device);
}

ML_API int cuDeviceTotalMem_v2(size_t *bytes, int device) {
  *bytes = mlc_get_machine()->capacity;
  return mlc_check_device(device);
}

ML_API int cuDeviceGetUuid(CUuuid *uuid, int device) {
  int error = mlc_check_device(device);
  if (!error) *uuid = mlc_names_of(cards[device]).uuid;
  return error;
}
MLC_ALSO(cuDeviceGetUuid, cuDeviceGetUuid_v2);

ML_API int cuDeviceGetPCIBusId(char *text, int size, int device) {
  int error = mlc_check_device(device);
  if (!error) snprintf(text, (size_t)size, "%s", mlc_names_of(cards[device]).bus_id);
  return error;
}

ML_API int cudaDeviceGetPCIBusId(char *text, int size, int device) {
  return mlc_keep_error(cuDeviceGetPCIBusId(text, size, device));
}

ML_API int cudaDeviceCanAccessPeer(int *can_access, int device, int peer) {
  *can_access = device != peer;
  return cudaSuccess;
}
MLC_ALSO(cudaDeviceCanAccessPeer, cuDeviceCanAccessPeer);

ML_API int cudaRuntimeGetVersion(int *version) {
  *version = mlc_get_versions().runtime;
  return cudaSuccess;
}

ML_API int cudaDriverGetVersion(int *version) {
  *version = mlc_get_versions().driver;
  return cudaSuccess;
}
MLC_ALSO(cudaDriverGetVersion, cuDriverGetVersion);
MLC_ALSO(cudaDriverGetVersion, nvmlSystemGetCudaDriverVersion);
MLC_ALSO(cudaDriverGetVersion, nvmlSystemGetCudaDriverVersion_v2);

#include "cards.h"

#include <string.h>

#include "fake_cuda.h"
#include "helpers.h"

card cards[MAX_CARDS];
int card_count, driver_version;
uint64_t card_capacity;
const char *hidden_symbol;
bool is_initialised, is_forked;

static CUresult init_result;

/* A small card on PCIe, which cannot use the host's page tables or pageable memory. */
static const card usual_card = {.attributes = {
                                    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = MAX_BLOCK_THREADS,
                                    [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
                                    [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 4,
                                    [CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY] = 1,
                                    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
                                    [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
                                    [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 8,
                                    [CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY] = 1,
                                    [CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS] = 1,
                                    [CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED] = 1,
                                    [CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = 1,
                                    [CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED] = 1,
                                }};

static uint64_t number_in(const char *text, uint64_t absent) {
  if (!text || !*text) return absent;
  char *end;
  uint64_t number = strtoull(text, &end, 10);
  if (*end) die("expected a number, not", text);
  return number;
}

static void set_attribute(char *setting) {
  uint64_t only = strchr(setting, ':') ? number_in(strsep(&setting, ":"), 0) : MAX_CARDS;
  uint64_t attribute = number_in(strsep(&setting, "="), 0);
  if (!setting || attribute >= CU_DEVICE_ATTRIBUTE_MAX) die("cannot read", "FAKE_CUDA_ATTRIBUTES");
  for (uint64_t i = 0; i < MAX_CARDS; i++)
    if (only == i || only == MAX_CARDS) cards[i].attributes[attribute] = (int)number_in(setting, 0);
}

static void read_attributes(char *settings) {
  while (settings && *settings) set_attribute(strsep(&settings, ","));
}

static void read_failure(char *setting) {
  if (!*setting) return;
  const char *name = strsep(&setting, ":");
  int nth = (int)number_in(strsep(&setting, ":"), 1);
  arm_failure(name, nth, (int)number_in(setting, CUDA_ERROR_UNKNOWN));
}

static char *copy_of(const char *variable) {
  const char *value = getenv(variable);
  return must(strdup(value ? value : ""));
}

static void read_with(void (*reader)(char *), const char *variable) {
  char *text = copy_of(variable);
  reader(text);
  free(text);
}

void read_settings(void) {
  static bool has_read;
  if (has_read) return;
  has_read = true;
  card_count = (int)smaller(number_in(getenv("FAKE_CUDA_CARDS"), 2), MAX_CARDS);
  card_capacity = number_in(getenv("FAKE_CUDA_MEMORY"), UINT64_C(16) << 30);
  driver_version = (int)number_in(getenv("FAKE_CUDA_VERSION"), 13000);
  init_result = (CUresult)number_in(getenv("FAKE_CUDA_INIT_RESULT"),
                                    card_count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE);
  hidden_symbol = copy_of("FAKE_CUDA_HIDE");
  for (int i = 0; i < MAX_CARDS; i++) {
    cards[i] = usual_card;
    cards[i].ordinal = i;
  }
  read_with(read_attributes, "FAKE_CUDA_ATTRIBUTES");
  read_with(read_failure, "FAKE_CUDA_FAIL");
}

static void resume_parent(void) { unlock_driver(NULL); }

static void resume_child(void) {
  is_forked = true;
  is_initialised = false;
  unlock_driver(NULL);
}

CUresult fake_cuInit(unsigned flags) {
  ENTER(Init);
  REQUIRE(flags == 0, INVALID_VALUE, "the flags must be 0");
  REQUIRE(!is_forked, NOT_INITIALIZED, "a child forked after cuInit must exec");
  TRY(init_result);
  if (!is_initialised) pthread_atfork(lock_driver, resume_parent, resume_child);
  is_initialised = true;
  return CUDA_SUCCESS;
}
EXPORT_AS(Init, "cuInit");

CUresult fake_cuDriverGetVersion(int *version) {
  ENTER(DriverGetVersion);
  *version = driver_version;
  return CUDA_SUCCESS;
}
EXPORT_AS(DriverGetVersion, "cuDriverGetVersion");

int fake_cuda_is_initialised(void) {
  LOCK();
  return is_initialised;
}

CUresult check_ordinal(int ordinal) {
  REQUIRE(ordinal >= 0 && ordinal < card_count, INVALID_DEVICE, "there is no card %d", ordinal);
  return CUDA_SUCCESS;
}

CUresult fake_cuDeviceGetCount(int *count) {
  ENTER(DeviceGetCount);
  *count = card_count;
  return CUDA_SUCCESS;
}

CUresult fake_cuDeviceGet(CUdevice *device, int ordinal) {
  ENTER(DeviceGet);
  TRY(check_ordinal(ordinal));
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult fake_cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  ENTER(DeviceGetAttribute);
  TRY(check_ordinal(device));
  REQUIRE(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX, INVALID_VALUE, "unknown attribute");
  *value = cards[device].attributes[attribute];
  return CUDA_SUCCESS;
}

CUresult fake_cuDeviceGetName(char *name, int size, CUdevice device) {
  ENTER(DeviceGetName);
  TRY(check_ordinal(device));
  REQUIRE(size > 0, INVALID_VALUE, "there is no room for the name");
  snprintf(name, (size_t)size, "Fake GPU %d", device);
  return CUDA_SUCCESS;
}

CUresult fake_cuDeviceTotalMem(size_t *bytes, CUdevice device) {
  ENTER(DeviceTotalMem);
  TRY(check_ordinal(device));
  *bytes = card_capacity;
  return CUDA_SUCCESS;
}

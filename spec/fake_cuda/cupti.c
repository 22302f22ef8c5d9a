/* The fake CUPTI. It measures nothing, and delivers the records that a test has queued. */
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#include <cupti_activity.h>
#pragma GCC visibility pop

#include "fake_cuda.h"
#include "helpers.h"

typedef CUpti_ActivityUnifiedMemoryCounter3 counter;

/* Never held during a callback, which may call back in. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct cupti_state {
  CUpti_BuffersCallbackRequestFunc request;
  CUpti_BuffersCallbackCompleteFunc complete;
  unsigned configured_kinds; /* A bit for each. */
  bool is_enabled;
  counter *queued;
  size_t queued_count, dropped;
} state;

static struct cupti_state snapshot(void) {
  pthread_mutex_lock(&lock);
  struct cupti_state copy = state;
  pthread_mutex_unlock(&lock);
  return copy;
}

#define REQUIRE(condition, error, rule)                                                            \
  do {                                                                                             \
    if (condition) break;                                                                          \
    fake_cuda_report_violation(__func__, rule);                                                    \
    return CUPTI_ERROR_##error;                                                                    \
  } while (0)

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc funcBufferRequested,
                                           CUpti_BuffersCallbackCompleteFunc funcBufferCompleted) {
  REQUIRE(fake_cuda_is_initialised(), NOT_INITIALIZED, "cuInit has not succeeded");
  REQUIRE(funcBufferRequested && funcBufferCompleted, INVALID_PARAMETER, "a callback is null");
  pthread_mutex_lock(&lock);
  state.request = funcBufferRequested;
  state.complete = funcBufferCompleted;
  pthread_mutex_unlock(&lock);
  return CUPTI_SUCCESS;
}

CUptiResult
cuptiActivityConfigureUnifiedMemoryCounter(CUpti_ActivityUnifiedMemoryCounterConfig *config,
                                           uint32_t count) {
  REQUIRE(snapshot().request, NOT_INITIALIZED, "the callbacks must be registered first");
  REQUIRE(!snapshot().is_enabled, INVALID_OPERATION, "the counters are already enabled");
  REQUIRE(config && count > 0, INVALID_PARAMETER, "there are no entries");
  unsigned kinds = 0;
  for (uint32_t i = 0; i < count; i++) {
    REQUIRE(config[i].scope > 0 &&
                config[i].scope < CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_COUNT,
            INVALID_PARAMETER, "unknown scope");
    REQUIRE(config[i].kind > 0 && config[i].kind < CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_COUNT,
            INVALID_PARAMETER, "unknown kind");
    if (config[i].enable) kinds |= 1U << config[i].kind;
  }
  const char *setting = getenv("FAKE_CUPTI_RESULT");
  CUptiResult result = setting ? (CUptiResult)strtol(setting, NULL, 10) : CUPTI_SUCCESS;
  if (result != CUPTI_SUCCESS) return result;
  pthread_mutex_lock(&lock);
  state.configured_kinds |= kinds;
  pthread_mutex_unlock(&lock);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  REQUIRE(kind == CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER, INVALID_KIND, "unknown kind");
  REQUIRE(snapshot().configured_kinds, NOT_READY, "the counters must be configured first");
  pthread_mutex_lock(&lock);
  state.is_enabled = true;
  pthread_mutex_unlock(&lock);
  return CUPTI_SUCCESS;
}

/* Takes the queue, and leaves in it only what was being measured. */
static struct cupti_state take_queued(void) {
  pthread_mutex_lock(&lock);
  struct cupti_state taken = state;
  state.queued = NULL;
  state.queued_count = 0;
  pthread_mutex_unlock(&lock);
  size_t kept = 0;
  for (size_t i = 0; taken.is_enabled && i < taken.queued_count; i++)
    if (taken.configured_kinds & (1U << taken.queued[i].counterKind))
      taken.queued[kept++] = taken.queued[i];
  taken.queued_count = kept;
  return taken;
}

/* Returns how many records fitted in one buffer. */
static size_t deliver(const struct cupti_state *taken, size_t first) {
  uint8_t *buffer = NULL;
  size_t size = 0, most_records = 0;
  taken->request(&buffer, &size, &most_records);
  if (!buffer) return 0;
  if (address_of(buffer) % 8 != 0)
    fake_cuda_report_violation("cuptiActivityFlushAll", "a buffer must be aligned to 8 bytes");
  size_t count = smaller(taken->queued_count - first, size / sizeof(counter));
  if (most_records > 0) count = smaller(count, most_records);
  memcpy(buffer, taken->queued + first, count * sizeof(counter));
  taken->complete(NULL, 0, buffer, size, count * sizeof(counter));
  return count;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
  REQUIRE(snapshot().request, INVALID_OPERATION, "the callbacks must be registered first");
  REQUIRE(flag <= CUPTI_ACTIVITY_FLAG_FLUSH_FORCED, INVALID_PARAMETER, "unknown flag");
  struct cupti_state taken = take_queued();
  size_t done = 0;
  for (size_t fitted = 1; fitted > 0 && done < taken.queued_count; done += fitted)
    fitted = deliver(&taken, done);
  fake_cupti_drop(taken.queued_count - done);
  free(taken.queued);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t validBufferSizeBytes,
                                       CUpti_Activity **record) {
  REQUIRE(buffer && record, INVALID_PARAMETER, "a pointer is null");
  size_t offset = *record ? address_of(*record) - address_of(buffer) + sizeof(counter) : 0;
  if (offset + sizeof(counter) > validBufferSizeBytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = (CUpti_Activity *)(buffer + offset);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t streamId,
                                              size_t *dropped) {
  REQUIRE(dropped && !context && streamId == 0, INVALID_PARAMETER, "only the global queue exists");
  pthread_mutex_lock(&lock);
  *dropped = state.dropped;
  state.dropped = 0;
  pthread_mutex_unlock(&lock);
  return CUPTI_SUCCESS;
}

#define NAME(result)                                                                               \
  case result: *str = #result; return CUPTI_SUCCESS

CUptiResult cuptiGetResultString(CUptiResult result, const char **str) {
  switch (result) {
    NAME(CUPTI_SUCCESS);
    NAME(CUPTI_ERROR_INVALID_PARAMETER);
    NAME(CUPTI_ERROR_INVALID_OPERATION);
    NAME(CUPTI_ERROR_INVALID_KIND);
    NAME(CUPTI_ERROR_MAX_LIMIT_REACHED);
    NAME(CUPTI_ERROR_NOT_READY);
    NAME(CUPTI_ERROR_NOT_INITIALIZED);
    NAME(CUPTI_ERROR_UM_PROFILING_NOT_SUPPORTED);
    NAME(CUPTI_ERROR_UM_PROFILING_NOT_SUPPORTED_ON_DEVICE);
    NAME(CUPTI_ERROR_UM_PROFILING_NOT_SUPPORTED_ON_NON_P2P_DEVICES);
    NAME(CUPTI_ERROR_UM_PROFILING_NOT_SUPPORTED_WITH_MPS);
    NAME(CUPTI_ERROR_INSUFFICIENT_PRIVILEGES);
    NAME(CUPTI_ERROR_UNKNOWN);
  default: return CUPTI_ERROR_INVALID_PARAMETER;
  }
}

void fake_cupti_queue(int kind, uint64_t value, uint64_t address, uint32_t source,
                      uint32_t destination, uint32_t flags) {
  uint64_t now = nanoseconds_now();
  pthread_mutex_lock(&lock);
  state.queued = must(realloc(state.queued, (state.queued_count + 1) * sizeof(counter)));
  state.queued[state.queued_count++] =
      (counter){.kind = CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER,
                .counterKind = (CUpti_ActivityUnifiedMemoryCounterKind)kind,
                .value = value,
                .start = now,
                .end = now,
                .address = address,
                .srcId = source,
                .dstId = destination,
                .processId = (uint32_t)getpid(),
                .flags = flags};
  pthread_mutex_unlock(&lock);
}

void fake_cupti_drop(uint64_t records) {
  pthread_mutex_lock(&lock);
  state.dropped += records;
  pthread_mutex_unlock(&lock);
}

/* The search samples four bytes in every eight, so its speed does not depend on how many anchors
 * there are. One sample then falls wholly inside any anchor of eleven bytes or more. */
#include "format/log/anchors.h"

enum { STRIDE = 8, SAMPLE_SIZE = 4, SHORTEST_ANCHOR = STRIDE + SAMPLE_SIZE - 1, HASH_BITS = 14 };

#define START(kind_, platform, text_)                                                              \
  {                                                                                                \
    .text = platform text_, .kind = (kind_), .lead = "", .skip = sizeof(platform) - 1,             \
    .is_start = true                                                                               \
  }
#define INSIDE(kind_, lead_, text_)                                                                \
  { .text = (text_), .kind = (kind_), .lead = (lead_) }
#define PHRASE(kind_, text_)                                                                       \
  { .text = (text_), .kind = (kind_) }
#define NBSP ML_NO_BREAK_SPACE

static const ml_anchor anchors[] = {
    /* These overlap, so that one is whole however the line was wrapped. */
    START("allocator", "CUDA", " out of"),
    START("allocator", "HIP", " out of "),
    INSIDE("allocator", "", "out of memory."),
    INSIDE("allocator", "out of ", "memory. Tried"),
    INSIDE("allocator", "out of memory ", "Tried to al"),
    INSIDE("allocator", "", "out" NBSP "of" NBSP "memory"), /* From a web page. */
    START("async", "", "Allocation on device"),
    INSIDE("async", "allocation on device ", "would exceed allowed"),
    START("host", "", "DefaultCPUAllocator"),

    PHRASE("driver", "error: out of memory"),
    PHRASE("driver", "runtime error (2) : out of memory"),
    PHRASE("driver", "[CUDA]: out of memory"),
    PHRASE("driver", "CUDA_ERROR_OUT_OF_MEMORY"),
    PHRASE("nvml", "NVML_SUCCESS == r INTERNAL ASSERT"),
    PHRASE("retry", "failed with OOM on device"),
    PHRASE("nccl", "failure 'out of memory'"),
    PHRASE("nccl", "failure 2 'out of memory'"),
    PHRASE("blas", "BLAS_STATUS_ALLOC_FAILED"),
    PHRASE("library", "CUDNN_STATUS_ALLOC_FAILED"),
    PHRASE("library", "DEVICE_ALLOCATION_FAILED"),
    PHRASE("library", "SOLVER_STATUS_ALLOC_FAILED"),
    PHRASE("library", "SPARSE_STATUS_ALLOC_FAILED"),
    PHRASE("library", "FFT_ALLOC_FAILED"),
    PHRASE("killed", "oom-kill event"),
    PHRASE("killed", "oom_kill event"),
    PHRASE("killed", "of memory: Kill"),
    PHRASE("killed", ": Out Of Memory"),
    PHRASE("killed", "  OOMKilled"),
    PHRASE("killed", ": OOMKilled"),
    PHRASE("killed", "\": \"OOMKilled\""),
    PHRASE("killed", "due to the node running low on memory"),
    PHRASE("other_device", "MPS backend out of memory"),
    PHRASE("other_framework", "OOM when allocating tensor"),
    PHRASE("other_framework", "RESOURCE_EXHAUSTED: Out of memory"),
    PHRASE("other_framework", "cupy.cuda.memory.OutOfMemoryError"),

    {.text = "summary, device ID", .table = ML_MEMORY_SUMMARY},
    {.text = "Memory-Usage", .table = ML_NVIDIA_SMI},
};

static size_t hash_at(const char *bytes) {
  uint32_t sample;
  memcpy(&sample, bytes, SAMPLE_SIZE);
  return sample * UINT32_C(0x9E3779B1) >> (32 - HASH_BITS);
}

void ml_index_anchors(ml_anchor_index *index) {
  _Static_assert(sizeof index->offsets == 1 << HASH_BITS, "each hash has an entry");
  memset(index, 0, sizeof *index);
  for (const ml_anchor *each = anchors; each < anchors + ML_COUNT_OF(anchors); each++) {
    ML_ASSERT(strlen(each->text) >= SHORTEST_ANCHOR && strlen(each->text) <= ML_LONGEST_ANCHOR);
    for (int offset = 0; offset < STRIDE; offset++)
      index->offsets[hash_at(each->text + offset)] |= (uint8_t)(1U << offset);
  }
}

static const ml_anchor *anchor_at(const ml_anchor_index *index, ml_span text) {
  if (ml_span_length(text) < SHORTEST_ANCHOR || !(index->offsets[hash_at(text.start)] & 1) ||
      !(index->offsets[hash_at(text.start + STRIDE - 1)] & 1 << (STRIDE - 1)))
    return NULL;
  for (const ml_anchor *each = anchors; each < anchors + ML_COUNT_OF(anchors); each++)
    if (memcmp(text.start, each->text, STRIDE) == 0 && ml_span_take_bytes(&text, each->text))
      return each;
  return NULL;
}

const ml_anchor *ml_find_anchor(const ml_anchor_index *index, ml_span *text, const char *stop) {
  const char *bytes = text->start, *end = text->end;
  ptrdiff_t limit = stop - bytes, room = end - bytes - (SHORTEST_ANCHOR - 1);
  /* Each round covers the anchors that start in the eight bytes from `first`. */
  for (ptrdiff_t first = 0, last = limit < room ? limit : room; first < last; first += STRIDE) {
    unsigned offsets = index->offsets[hash_at(bytes + first + STRIDE - 1)];
    if (__builtin_expect(!offsets, true)) continue;
    for (ptrdiff_t at = first; at < first + STRIDE && at < limit; at++, offsets <<= 1) {
      if (!(offsets & 1 << (STRIDE - 1))) continue;
      const ml_anchor *found = anchor_at(index, (ml_span){bytes + at, end});
      if (!found) continue;
      text->start = bytes + at;
      return found;
    }
  }
  if (limit > 0) text->start = stop;
  return NULL;
}

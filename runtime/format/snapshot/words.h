/* The strings that have a meaning in a snapshot. The reader numbers them before any other, so it
 * compares numbers and never text. */
#ifndef ML_FORMAT_SNAPSHOT_WORDS_H
#define ML_FORMAT_SNAPSHOT_WORDS_H

#include "pool/policy/pytorch/settings.h"

/* The keys of events and frames come first, as the ML_PICKLE_COMMON_KEYS. */
/* clang-format off */
#define ML_SNAPSHOT_KEYS(X)                                                                        \
  X(action) X(addr) X(size) X(stream) X(time_us) X(frames) X(pool_id) X(device_free) X(memlab_tag) \
  X(filename) X(name) X(line)                                                                      \
  X(segments) X(device_traces) X(allocator_settings) X(external_annotations)                       \
  X(device) X(address) X(total_size) X(segment_type) X(segment_pool_id) X(is_expandable) X(blocks) \
  X(requested_size) X(state) X(history) X(real_size) X(stage)                                      \
  X(PYTORCH_CUDA_ALLOC_CONF) X(max_split_size) X(garbage_collection_threshold)                     \
  X(expandable_segments) X(roundup_power2_divisions) X(graph_capture_record_stream_reuse)          \
  X(memlab_pools) X(no_split) X(use_on_oom) X(memlab_devices) X(policy) X(options) X(limit)        \
  X(unmatched_frees) X(stopped) X(peak_managed) X(final_managed) X(peak_bounce) X(final_bounce)   \
  X(capacity) X(overhead) X(version) X(fraction)                                                   \
  X(PYTORCH_ALLOC_CONF) X(PYTORCH_NPU_ALLOC_CONF)

/* The numbers in a record of memlab_devices, each named as in a track. */
#define ML_DEVICE_NUMBERS(X) X(limit) X(unmatched_frees) ML_UNPOOLED_FIELDS(X)

/* The actions come first, from alloc to annotate. */
#define ML_SNAPSHOT_OTHER_WORDS(X)                                                                 \
  X(alloc) X(free_requested) X(free_completed) X(segment_alloc) X(segment_free) X(segment_map)     \
  X(segment_unmap) X(oom) X(snapshot) X(annotate)                                                  \
  X(active_allocated) X(active_pending_free) X(active_awaiting_free) X(inactive)                   \
  X(small) X(large) X(START) X(END) X(BEGIN_GRAPH) X(END_GRAPH) X(RELEASE_POOL)                    \
  X(allocated_size) X(active_size)
/* clang-format on */

typedef enum ml_word {
#define ML_WORD(word) WORD_##word,
  ML_SNAPSHOT_KEYS(ML_WORD)
  /* The keys of roundup_power2_divisions: "1", "2", "4" and so on. */
  WORD_FIRST_INTERVAL,
  WORD_LAST_INTERVAL = WORD_FIRST_INTERVAL + ML_TORCH_INTERVALS - 1,
  ML_SNAPSHOT_OTHER_WORDS(ML_WORD)
#undef ML_WORD
      WORD_COUNT,
  WORD_KEY_COUNT = WORD_LAST_INTERVAL + 1,
} ml_word;

const char *ml_word_text(ml_word word);

#endif

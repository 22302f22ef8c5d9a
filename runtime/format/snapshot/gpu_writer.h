/* Writing one GPU's part of a snapshot: its track's ops as the events that PyTorch would have
 * recorded, and then the state that they lead to. Mappings and blocks of no bytes are left out. Ops
 * that contradict the layout are ML_CORRUPT. */
#ifndef ML_FORMAT_SNAPSHOT_GPU_WRITER_H
#define ML_FORMAT_SNAPSHOT_GPU_WRITER_H

#include "format/snapshot/pickler.h"
#include "format/snapshot/ranges.h"
#include "trace/walker.h"

typedef struct ml_scope_edge {
  uint64_t time_us;
  uint32_t name;
  ml_word stage;
  uint16_t pool; /* That is released. */
} ml_scope_edge;

/* Give it a `pickler`, a `track` and a `device` to start. */
typedef struct ml_gpu_writer {
  ml_pickler *pickler;
  const ml_track *track;
  uint32_t device;

  ml_ranges segments, occupied; /* The second has what each block that is not absent requested. */
  struct ml_written_block *blocks; /* By number. */
  ml_waiting waiting;
  ML_ARRAY(uint32_t) pending; /* In order of their frees. Some may have completed since. */
  uint64_t flushed_below; /* Only a flush, which waits for all frees, releases less than this. */
  bool is_emptying_cache;
  size_t next_request; /* Looked ahead to, for the size class of a new segment. */

  ml_pickled_list events;
  bool has_times;
  uint64_t time_us; /* The least that the next event or scope may have. */
  uint64_t after_events_us, after_ends_us;
  ML_ARRAY(ml_scope_edge) scopes;
} ml_gpu_writer;

void ml_gpu_writer_destroy(ml_gpu_writer *gpu);

/* A pool that came from no snapshot goes by its number. */
void ml_gpu_put_pool(const ml_gpu_writer *gpu, ml_word key, uint16_t pool);

/* Writes the list of events. */
ml_status ml_gpu_write_events(ml_gpu_writer *gpu);

/* After the events, adds the GPU's segments to a list. */
ml_status ml_gpu_write_segments(ml_gpu_writer *gpu, ml_pickled_list *list);

#endif

/* One GPU of a snapshot, on its way to becoming a track.
 *
 * A snapshot has the state *after* its events. So the state is read first (reader.c), then taken
 * back through the events to the start (rewind.c), where it becomes the track's layout.
 * Where the two disagree, start.c makes up for what the snapshot has left out, and tries again.
 * Then the events are gone through in their own order to make the ops (ops.c). */
#ifndef ML_FORMAT_SNAPSHOT_GPU_H
#define ML_FORMAT_SNAPSHOT_GPU_H

#include "format/snapshot/document.h"
#include "format/snapshot/ranges.h"

/* A block that is not free in the state. */
typedef struct ml_held_block {
  ml_older_block block; /* Its size is 0 unless it lasts until the snapshot. */
  uint64_t offset;      /* Of the dict that tells of it. */
  bool is_pending;      /* The program has freed it, but other streams may use it. */
  uint16_t stand_in;    /* If it is pending: the stream that stands for those, counted from 1. */
} ml_held_block;

typedef struct ml_annotation {
  uint64_t time_us;
  size_t position; /* In the file's order, which decides ties. */
  uint32_t name;
  bool is_start;
  bool is_of_graph; /* Only memlab writes this and the next. */
  uint16_t released_pool;
} ml_annotation;

typedef struct ml_gpu {
  ml_document *document;
  struct {
    size_t first, count;
    ml_snapshot_event *items; /* Once the document gains no more. */
  } events;
  ml_snapshot_event *own_events; /* Their place once some are inserted. */
  uint32_t actions;              /* A bit for each that the file has, from WORD_alloc on. */
  ML_ARRAY(ml_annotation) annotations;
  bool is_expandable;       /* A segment or an event shows it. */
  bool has_block_histories; /* As in PyTorch 2.0, which had no expandable segments. */
  ml_track *track;
  uint32_t own_policy, own_options; /* Texts. With no policy, it has the snapshot's settings. */
  uint32_t version, fraction;       /* Texts, which only a capture has. */
  ml_torch_settings settings;

  /* The state. Until the layout is made, its streams and pools have the document's numbers. */
  ml_ranges segments;
  ML_ARRAY(ml_held_block) blocks;
  ml_map block_at; /* From an address to a position in `blocks`. */

  /* What only hindsight tells of each event: for a step of a free, the block's stand-in stream or
   * 0, and otherwise the pool. */
  uint16_t *hindsight;
  /* The sizes of the blocks that were allocated in the trace and outlast it, newest first. */
  ML_ARRAY(struct ml_known_size {
    size_t event;
    uint64_t size;
  })
  known_sizes;
  size_t stand_in_count;

  ml_map stream_numbers, pool_numbers; /* From the document's to the track's. */
} ml_gpu;

static inline const ml_snapshot_event *ml_gpu_event(const ml_gpu *gpu, size_t position) {
  return &gpu->events.items[position];
}

static inline bool ml_gpu_has(const ml_gpu *gpu, ml_word action) {
  return gpu->actions >> (action - WORD_alloc) & 1;
}

static inline ml_held_block *ml_gpu_block_at(const ml_gpu *gpu, uint64_t address) {
  uint32_t position = ml_map_get(&gpu->block_at, address);
  return position == ML_MAP_NONE ? NULL : &gpu->blocks.items[position];
}

/* Fills in as much of a block as one of its events tells. */
static inline void ml_describe_block(const ml_snapshot_event *event, ml_held_block *held) {
  *held = (ml_held_block){0};
  held->block.address = event->address;
  held->block.requested = event->size;
  held->block.stream = event->stream;
  held->block.pool = event->pool == ML_NO_POOL ? 0 : event->pool;
  held->offset = event->offset;
}

/* What is obtained or released. The event does not give the size class, which is guessed, and in
 * most snapshots not the pool. */
static inline ml_older_segment ml_segment_of(const ml_snapshot_event *event) {
  bool is_expandable = event->action == WORD_segment_map || event->action == WORD_segment_unmap;
  return (ml_older_segment){.address = event->address,
                            .size = event->size,
                            .stream = event->stream,
                            .pool = event->pool == ML_NO_POOL ? 0 : event->pool,
                            .is_large = is_expandable ? event->size % (20 * ML_MIB) == 0
                                                      : event->size != 2 * ML_MIB,
                            .is_expandable = is_expandable};
}

/* Adds a block to the state. */
ml_status ml_gpu_hold(ml_gpu *gpu, ml_held_block held);

/* Rewinds the state and makes the layout. It may add events, or leave the track without its events
 * or its segments. */
ml_status ml_gpu_find_start(ml_gpu *gpu);

/* One attempt at that. Leaves `blocks` in the order of the track's older blocks. */
ml_status ml_gpu_rewind(ml_gpu *gpu);

/* Turn the document's numbers into the track's, which gains the stream or pool if it is new. */
ml_status ml_gpu_number_stream(ml_gpu *gpu, uint16_t *stream);
ml_status ml_gpu_number_pool(ml_gpu *gpu, uint16_t *pool);

/* The older block whose unknown tail an allocation at `address` would reveal if the block is still
 * live, or null. */
ml_older_block *ml_find_revealed_block(const ml_track *track, uint64_t address);

/* After the layout: gives a pool to each release that names none, if its segment cannot have been
 * an ordinary one. It uses up the state. */
ml_status ml_gpu_infer_pools(ml_gpu *gpu, bool *has_inferred);

ml_status ml_gpu_make_ops(ml_gpu *gpu);

/* ---- Traffic ----
 *
 * A GPU's *traffic* is the events in which the allocator takes memory from the driver or
 * gives it back, and the frees that complete among them. */

/* Past the last event, it is that of an unknown one. */
static inline uint64_t ml_action_at(const ml_gpu *gpu, size_t position) {
  return position < gpu->events.count ? ml_gpu_event(gpu, position)->action : WORD_action;
}

static inline bool ml_action_releases(uint64_t action) {
  return action == WORD_segment_free || action == WORD_segment_unmap;
}

static inline bool ml_action_grows(uint64_t action) {
  return action == WORD_segment_alloc || action == WORD_segment_map;
}

static inline bool ml_action_is_in_traffic(uint64_t action) {
  return ml_action_grows(action) || ml_action_releases(action) || action == WORD_free_completed;
}

#endif

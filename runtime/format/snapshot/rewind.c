/* Undoing a GPU's events, newest first, to find the state that they started from.
 *
 * A free that was not completed at once waited for streams that the snapshot does not name. The
 * frees that complete in one consecutive *run* are given one stand-in stream. Going backwards, a
 * stand-in is taken at its run and is spare again once the oldest of those frees is undone, which
 * needs the fewest of them. A contradiction is ML_CORRUPT until it is given its event. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/error.h"
#include "core/inlining.h"
#include "core/numbers.h"
#include "format/snapshot/gpu.h"

enum { MOST_STAND_INS = (1 << 15) - 1, STRIPES = 1 << 14 };

typedef struct rewinder {
  ml_gpu *gpu;
  uint32_t waiting[MOST_STAND_INS + 1]; /* For each stand-in: how many pending blocks it has. */
  uint16_t spare[MOST_STAND_INS];
  size_t spare_count;
  uint16_t run; /* The stand-in of the run in hand, or 0. */
  /* The range that was last found in each stripe of addresses, which saves most searches. It holds
   * until the segments change. */
  struct found_range {
    ml_range *range;
    size_t changes;
  } found[STRIPES];
  size_t changes;
} rewinder;

static ml_status join_run(rewinder *rewind, ml_held_block *held) {
  if (!rewind->run && rewind->spare_count > 0) rewind->run = rewind->spare[--rewind->spare_count];
  if (!rewind->run) {
    if (rewind->gpu->stand_in_count == MOST_STAND_INS)
      return ml_fail(ML_CORRUPT, "more than %d runs of frees are pending", MOST_STAND_INS);
    rewind->run = (uint16_t)++rewind->gpu->stand_in_count;
  }
  rewind->waiting[rewind->run]++;
  held->stand_in = rewind->run;
  return ML_OK;
}

static void leave_run(rewinder *rewind, uint16_t stand_in) {
  if (stand_in && --rewind->waiting[stand_in] == 0) rewind->spare[rewind->spare_count++] = stand_in;
}

/* The caller fills it in its place, since copying what was just written in pieces stalls the
 * processor. */
static ml_status add_block(ml_gpu *gpu, uint64_t address, ml_held_block **held) {
  ML_TRY(ml_array_reserve(&gpu->blocks, 1));
  ML_TRY(ml_map_put(&gpu->block_at, address, (uint32_t)gpu->blocks.count));
  *held = &gpu->blocks.items[gpu->blocks.count++];
  return ML_OK;
}

ml_status ml_gpu_hold(ml_gpu *gpu, ml_held_block held) {
  ml_held_block *added;
  ML_TRY(add_block(gpu, held.block.address, &added));
  *added = held;
  return ML_OK;
}

static ml_status forget_block(ml_gpu *gpu, ml_held_block *held) {
  uint32_t position = ml_map_take(&gpu->block_at, held->block.address);
  if (position == --gpu->blocks.count) return ML_OK;
  *held = gpu->blocks.items[gpu->blocks.count];
  return ml_map_put(&gpu->block_at, held->block.address, position);
}

static ml_range *range_at(rewinder *rewind, uint64_t address) {
  struct found_range *found = &rewind->found[address / ML_TORCH_SMALL_SEGMENT % STRIPES];
  if (!found->range || found->changes != rewind->changes ||
      address - found->range->segment.address >= found->range->segment.size)
    *found =
        (struct found_range){ml_ranges_find(&rewind->gpu->segments, address, 1), rewind->changes};
  return found->range;
}

/* A request shows which size class its segment serves. Null if it has none. */
static const ml_range *learn_from_request(rewinder *rewind, uint64_t address, uint64_t size) {
  ml_range *range = range_at(rewind, address);
  if (range && !range->is_class_known) {
    range->segment.is_large = size > ML_TORCH_LARGEST_SMALL;
    range->is_class_known = true;
  }
  return range;
}

/* An expandable segment may go on in the next range. */
static uint64_t room_for(const ml_older_block *block, const ml_older_segment *segment) {
  if (block->size > 0) return block->size;
  return segment->is_expandable ? UINT64_MAX : segment->address + segment->size - block->address;
}

static ml_status undo_alloc(rewinder *rewind, size_t position) {
  ml_gpu *gpu = rewind->gpu;
  const ml_snapshot_event *event = ml_gpu_event(gpu, position);
  ml_held_block *held = ml_gpu_block_at(gpu, event->address);
  if (!held) return ml_fail(ML_CORRUPT, "the block is never freed, yet is not there later");
  if (held->is_pending) return ml_fail(ML_CORRUPT, "the block is freed with no free_requested");
  if (event->size == 0) return ml_fail(ML_CORRUPT, "it asks for no bytes");
  const ml_range *range = learn_from_request(rewind, event->address, event->size);
  if (gpu->track->has_segments) {
    if (!range) return ml_fail(ML_CORRUPT, "no segment has that address then");
    if (event->size > room_for(&held->block, &range->segment))
      return ml_fail(ML_CORRUPT, "its %" PRIu64 " bytes do not fit there", event->size);
    /* A private pool may lend a block, and under another policy than PyTorch's it borrows them. */
    bool is_lent = gpu->document->tells_of_pools && event->pool == 0;
    bool is_borrowed = !range->segment.pool && event->pool != ML_NO_POOL;
    gpu->hindsight[position] = is_lent || is_borrowed ? event->pool : range->segment.pool;
  } else {
    gpu->hindsight[position] = held->block.pool;
  }
  if (held->block.size > 0)
    ML_TRY(ml_array_append(&gpu->known_sizes, (struct ml_known_size){position, held->block.size}));
  return forget_block(gpu, held);
}

static ml_status undo_free_requested(rewinder *rewind, size_t position) {
  ml_gpu *gpu = rewind->gpu;
  ml_held_block *held = ml_gpu_block_at(gpu, ml_gpu_event(gpu, position)->address);
  if (!held || !held->is_pending)
    return ml_fail(ML_CORRUPT, "the free is never completed, yet the block is not pending later");
  held->is_pending = false;
  gpu->hindsight[position] = held->stand_in;
  leave_run(rewind, held->stand_in);
  return ML_OK;
}

static bool is_completed_at_once(const ml_gpu *gpu, size_t position) {
  const ml_snapshot_event *before = position > 0 ? ml_gpu_event(gpu, position - 1) : NULL;
  return before && before->action == WORD_free_requested &&
         before->address == ml_gpu_event(gpu, position)->address;
}

static ml_status undo_free_completed(rewinder *rewind, size_t position) {
  ml_gpu *gpu = rewind->gpu;
  const ml_snapshot_event *event = ml_gpu_event(gpu, position);
  if (ml_gpu_block_at(gpu, event->address))
    return ml_fail(ML_CORRUPT, "the block is there later, with no alloc in between");
  ml_held_block *held;
  ML_TRY(add_block(gpu, event->address, &held));
  ml_describe_block(event, held);
  held->is_pending = true;
  if (!is_completed_at_once(gpu, position)) ML_TRY(join_run(rewind, held));
  gpu->hindsight[position] = held->stand_in;
  return ML_OK;
}

ML_SELDOM static ml_status undo_growth(ml_gpu *gpu, size_t position) {
  const ml_snapshot_event *event = ml_gpu_event(gpu, position);
  const ml_range *range = ml_ranges_find(&gpu->segments, event->address, 1);
  if (range) gpu->hindsight[position] = range->segment.pool;
  return ml_ranges_remove(&gpu->segments, event->address, event->size);
}

/* What is left of the same expandable segment, if it touches the released stretch. */
static const ml_range *find_remnant(const ml_gpu *gpu, const ml_snapshot_event *unmap) {
  uint64_t sides[] = {unmap->address - 1, unmap->address + unmap->size};
  for (size_t i = unmap->address == 0; i < ML_COUNT_OF(sides); i++) {
    const ml_range *range = ml_ranges_find(&gpu->segments, sides[i], 1);
    if (range && range->segment.is_expandable && range->segment.stream == unmap->stream)
      return range;
  }
  return NULL;
}

ML_SELDOM static ml_status undo_release(ml_gpu *gpu, size_t position) {
  const ml_snapshot_event *event = ml_gpu_event(gpu, position);
  ml_older_segment segment = ml_segment_of(event);
  const ml_range *remnant = segment.is_expandable ? find_remnant(gpu, event) : NULL;
  if (remnant) {
    segment.is_large = remnant->segment.is_large;
    if (event->pool == ML_NO_POOL) segment.pool = remnant->segment.pool;
  }
  gpu->hindsight[position] = segment.pool;
  return ml_ranges_add(&gpu->segments, (ml_range){.segment = segment});
}

static ml_status undo(rewinder *rewind, size_t position) {
  ml_gpu *gpu = rewind->gpu;
  const ml_snapshot_event *event = ml_gpu_event(gpu, position);
  if (event->action != WORD_free_completed) rewind->run = 0;
  switch (event->action) {
  case WORD_alloc: return undo_alloc(rewind, position);
  case WORD_free_requested: return undo_free_requested(rewind, position);
  case WORD_free_completed: return undo_free_completed(rewind, position);
  case WORD_segment_alloc:
  case WORD_segment_map: rewind->changes++; return undo_growth(gpu, position);
  case WORD_segment_free:
  case WORD_segment_unmap: rewind->changes++; return undo_release(gpu, position);
  case WORD_oom: gpu->hindsight[position] = event->pool == ML_NO_POOL ? 0 : event->pool; break;
  default: break;
  }
  return ML_OK;
}

ML_SELDOM static ml_status blame_event(const ml_gpu *gpu, size_t position) {
  const ml_snapshot_event *event = ml_gpu_event(gpu, position);
  return ml_input_fail(gpu->document->input, event->offset,
                       "event %zu of GPU %u, %s at 0x%" PRIx64 ", contradicts what follows it: %s",
                       position, gpu->track->index, ml_word_text(event->action), event->address,
                       ml_last_error_cause());
}

ML_HOT_PATH static ml_status undo_all(rewinder *rewind) {
  ml_gpu *gpu = rewind->gpu;
  /* Blocks that are still pending at the end form a run that never comes. */
  for (size_t i = 0; i < gpu->blocks.count; i++)
    if (gpu->blocks.items[i].is_pending) ML_TRY(join_run(rewind, &gpu->blocks.items[i]));
  rewind->run = 0;

  for (size_t position = gpu->events.count; position-- > 0;) {
    ml_status status = undo(rewind, position);
    if (status != ML_OK) return status == ML_CORRUPT ? blame_event(gpu, position) : status;
  }
  for (size_t i = 0; i < gpu->blocks.count; i++) {
    const ml_older_block *older = &gpu->blocks.items[i].block;
    learn_from_request(rewind, older->address, older->requested);
  }
  return ML_OK;
}

/* ---- That state as the layout that the track starts from ----
 *
 * Of a block that is older than the trace and freed in it, only the request is recorded. The block
 * may also have had a *tail*: a remainder that was too small to be split off. */

#define LONGEST_TAIL ML_MIB

ml_status ml_gpu_number_stream(ml_gpu *gpu, uint16_t *stream) {
  uint32_t number = *stream ? ml_map_get(&gpu->stream_numbers, *stream) : 0;
  if (number == ML_MAP_NONE) {
    number = (uint32_t)gpu->track->streams.count;
    ML_TRY(ml_map_put(&gpu->stream_numbers, *stream, number));
    ML_TRY(ml_array_append(&gpu->track->streams, gpu->document->streams.keys.items[*stream]));
  }
  *stream = (uint16_t)number;
  return ML_OK;
}

ml_status ml_gpu_number_pool(ml_gpu *gpu, uint16_t *pool) {
  uint32_t number = *pool ? ml_map_get(&gpu->pool_numbers, *pool) : 0;
  if (number == ML_MAP_NONE) {
    number = (uint32_t)gpu->track->pools.count;
    ML_TRY(ml_map_put(&gpu->pool_numbers, *pool, number));
    uint64_t halves = gpu->document->pools.keys.items[*pool];
    ml_private_pool_id id = {.first = halves >> 32, .second = halves & UINT32_MAX};
    ML_TRY(ml_array_append(&gpu->track->pools, id));
  }
  *pool = (uint16_t)number;
  return ML_OK;
}

static ml_status list_segments(ml_gpu *gpu) {
  ml_track *track = gpu->track;
  ML_TRY(ml_array_reserve(&track->older_segments, gpu->segments.count));
  track->older_segments.count = ml_ranges_list(&gpu->segments, track->older_segments.items);
  for (size_t i = 0; i < track->older_segments.count; i++) {
    ML_TRY(ml_gpu_number_stream(gpu, &track->older_segments.items[i].stream));
    ML_TRY(ml_gpu_number_pool(gpu, &track->older_segments.items[i].pool));
  }
  return ML_OK;
}

/* `room` reaches to the next block in use. Free blocks of the large pool are longer than any tail,
 * so a shorter gap is one. Other pools split off every remainder. */
static void infer_size(const ml_torch_settings *settings, const ml_older_segment *segment,
                       uint64_t room, ml_older_block *block) {
  block->size = ml_min(ml_torch_round_size(settings, block->requested), room);
  if (!segment->is_large || segment->is_expandable) return;
  uint64_t gap = room - block->size;
  bool is_oversize = block->size >= settings->max_split && room == segment->size;
  if (gap <= LONGEST_TAIL || is_oversize)
    block->size = room;
  else
    block->may_have_tail = gap > LONGEST_TAIL + ML_TORCH_MIN_BLOCK;
}

static int compare_addresses(const void *a, const void *b) {
  return ml_compare(((const ml_held_block *)a)->block.address,
                    ((const ml_held_block *)b)->block.address);
}

static ml_status fail_to_place(const ml_gpu *gpu, const ml_held_block *held) {
  return ml_input_fail(gpu->document->input, held->offset,
                       "the events contradict the state: GPU %u would start with a block of "
                       "%" PRIu64 " bytes at 0x%" PRIx64 ", where there is no room for one",
                       gpu->track->index, held->block.requested, held->block.address);
}

static ml_status list_blocks(ml_gpu *gpu) {
  ml_track *track = gpu->track;
  const ml_held_block *held = gpu->blocks.items;
  size_t count = gpu->blocks.count, place = 0;
  const ml_older_segment *segments = track->older_segments.items;
  for (size_t i = 0; i < count; i++) {
    ml_older_block block = held[i].block;
    while (place < track->older_segments.count &&
           segments[place].address + segments[place].size <= block.address)
      place++;
    if (place == track->older_segments.count || segments[place].address > block.address)
      return fail_to_place(gpu, &held[i]);

    const ml_older_segment *segment = &segments[place];
    uint64_t limit = segment->address + segment->size;
    if (i + 1 < count) limit = ml_min(limit, held[i + 1].block.address);
    uint64_t room = limit - block.address, least = ml_max(block.size, block.requested);
    if (least == 0 || least > room) return fail_to_place(gpu, &held[i]);
    if (block.size == 0) infer_size(&gpu->settings, segment, room, &block);
    block.stream = segment->stream;
    block.pool = segment->pool;
    ml_array_push(&track->older_blocks, block);
  }
  return ML_OK;
}

static ml_status list_blocks_alone(ml_gpu *gpu) {
  const ml_held_block *held = gpu->blocks.items;
  for (size_t i = 0; i < gpu->blocks.count; i++) {
    ml_older_block block = held[i].block;
    uint64_t limit = i + 1 < gpu->blocks.count ? held[i + 1].block.address : UINT64_MAX;
    if (block.requested == 0 || block.requested > limit - block.address)
      return fail_to_place(gpu, &held[i]);
    block.size = block.requested;
    ML_TRY(ml_gpu_number_stream(gpu, &block.stream));
    ML_TRY(ml_gpu_number_pool(gpu, &block.pool));
    ml_array_push(&gpu->track->older_blocks, block);
  }
  return ML_OK;
}

static ml_status make_layout(ml_gpu *gpu) {
  size_t count = gpu->blocks.count;
  if (count > 0) qsort(gpu->blocks.items, count, sizeof(ml_held_block), compare_addresses);
  ML_TRY(ml_array_reserve(&gpu->track->older_blocks, count));
  gpu->track->block_count = (uint32_t)count;
  if (!gpu->track->has_segments) return list_blocks_alone(gpu);
  ML_TRY(list_segments(gpu));
  return list_blocks(gpu);
}

/* A request takes the low end of a free block, so the first to land after a live block shows where
 * that one ends. */
ml_older_block *ml_find_revealed_block(const ml_track *track, uint64_t address) {
  size_t next = ml_array_lower_bound(&track->older_blocks, address, address);
  ml_older_block *block = next > 0 ? &track->older_blocks.items[next - 1] : NULL;
  if (!block || !block->may_have_tail) return NULL;
  uint64_t end = block->address + block->size;
  return address >= end && address - end <= LONGEST_TAIL ? block : NULL;
}

ml_status ml_gpu_rewind(ml_gpu *gpu) {
  free(gpu->hindsight);
  gpu->hindsight = calloc(gpu->events.count + 1, sizeof *gpu->hindsight);
  if (!gpu->hindsight) return ml_fail_no_host_memory();
  rewinder *rewind = calloc(1, sizeof *rewind);
  if (!rewind) return ml_fail_no_host_memory();
  rewind->gpu = gpu;
  ml_status status = undo_all(rewind);
  free(rewind);
  return status == ML_OK ? make_layout(gpu) : status;
}

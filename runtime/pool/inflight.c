#include "pool/inflight.h"

#include <stdlib.h>

#include "core/error.h"
#include "core/inlining.h"
#include "pool/cache.h"
#include "pool/graph.h"
#include "pool/policy/policy.h"
#include "pool/private.h"

/* A search of a block's fences stops after this many, and looks among the older uses instead. */
enum { RECENT_USES = 8 };

static ml_fence *fence_at(const ml_pool *pool, uint32_t fence) {
  return &pool->inflight.fences.items[fence];
}

ml_status ml_inflight_init(ml_inflight *inflight) {
  return ml_array_append(&inflight->fences, (ml_fence){0});
}

void ml_inflight_destroy(ml_inflight *inflight) {
  free(inflight->fences.items);
  free(inflight->polled.items);
  ml_map_destroy(&inflight->older_uses);
}

/* ---- The streams that may have fences ----
 *
 * A real device must be asked about each. A simulated one reaches the tickets of all its streams in
 * order, or else says which stream has run ahead. So the streams are a heap by their first tickets,
 * and those that are still busy cost nothing. */

typedef ml_polled_stream entry;

#define DUE 0 /* A ticket that every stream has reached. */

static ml_pool_stream *stream_of(const ml_pool *pool, const entry *polled) {
  return &pool->streams.items[polled->stream];
}

static uint64_t first_ticket(const ml_pool *pool, const ml_pool_stream *stream) {
  return fence_at(pool, stream->first_fence)->ticket;
}

static bool precedes(const entry *a, const entry *b) {
  return a->ticket != b->ticket ? a->ticket < b->ticket : a->turn < b->turn;
}

static void place(ml_pool *pool, size_t position, entry placed) {
  pool->inflight.polled.items[position] = placed;
  stream_of(pool, &placed)->poll_position = (uint32_t)position;
}

static void sift_up(ml_pool *pool, size_t position, entry moved) {
  const entry *heap = pool->inflight.polled.items;
  for (size_t parent; position > 0 && precedes(&moved, &heap[parent = (position - 1) / 2]);
       position = parent)
    place(pool, position, heap[parent]);
  place(pool, position, moved);
}

/* Adds the entry if its stream has a fence. A real device's stay in the order of their turns. */
static void push(ml_pool *pool, entry added) {
  ml_pool_stream *stream = stream_of(pool, &added);
  stream->is_polled = stream->first_fence != 0;
  if (!stream->is_polled) return;
  added.ticket = pool->backend->ops->is_simulated ? first_ticket(pool, stream) : DUE;
  sift_up(pool, pool->inflight.polled.count++, added);
}

/* Leaves the top just past the heap's new end. */
static entry pop(ml_pool *pool) {
  entry *heap = pool->inflight.polled.items;
  size_t count = --pool->inflight.polled.count, position = 0;
  entry top = heap[0], moved = heap[count];
  for (size_t child; (child = 2 * position + 1) < count; position = child) {
    child += child + 1 < count && precedes(&heap[child + 1], &heap[child]);
    if (!precedes(&heap[child], &moved)) break;
    place(pool, position, heap[child]);
  }
  place(pool, position, moved);
  return heap[count] = top;
}

void ml_inflight_note_progress(ml_pool *pool, uint16_t number) {
  const ml_pool_stream *stream = &pool->streams.items[number];
  if (!stream->is_polled) return;
  entry moved = pool->inflight.polled.items[stream->poll_position];
  moved.ticket = DUE;
  sift_up(pool, stream->poll_position, moved);
}

ml_status ml_inflight_check_polled(const ml_pool *pool) {
  const entry *heap = pool->inflight.polled.items;
  for (size_t i = 0; i < pool->inflight.polled.count; i++) {
    const ml_pool_stream *stream = stream_of(pool, &heap[i]);
    ML_INVARIANT(stream->is_polled && stream->poll_position == i);
    ML_INVARIANT(!stream->first_fence || heap[i].ticket <= first_ticket(pool, stream));
    ML_INVARIANT(i == 0 || precedes(&heap[(i - 1) / 2], &heap[i]));
  }
  return ML_OK;
}

/* ---- Fences, and the blocks behind them ---- */

ML_SELDOM static ml_status add_fence(ml_pool *pool, ml_index block, uint16_t stream,
                                     uint64_t ticket) {
  ml_inflight *inflight = &pool->inflight;
  uint32_t fence = inflight->first_spare_fence;
  if (fence) {
    inflight->first_spare_fence = fence_at(pool, fence)->next_of_block;
  } else {
    ML_TRY(ml_array_reserve(&inflight->fences, 1));
    fence = (uint32_t)inflight->fences.count++;
  }
  ml_record *record = ml_pool_record(pool, block);
  *fence_at(pool, fence) = (ml_fence){
      .ticket = ticket, .block = block, .stream = stream, .next_of_block = record->fences};
  fence_at(pool, record->fences)->previous_of_block = fence;
  record->fences = fence;
  return ML_OK;
}

static void enqueue_fence(ml_pool *pool, uint32_t index) {
  ml_fence *fence = fence_at(pool, index);
  ml_pool_stream *stream = &pool->streams.items[fence->stream];
  fence->earlier = stream->last_fence;
  fence->ticket =
      ml_max(fence->ticket, fence_at(pool, fence->earlier)->ticket); /* If it is late. */
  *(fence->earlier ? &fence_at(pool, fence->earlier)->later : &stream->first_fence) = index;
  stream->last_fence = index;
  if (!stream->is_polled)
    push(pool, (entry){.turn = ++pool->inflight.last_turn, .stream = fence->stream});
}

/* Takes a fence that is in no queue from its block. */
static void drop_fence(ml_pool *pool, uint32_t index) {
  ml_fence *fence = fence_at(pool, index);
  uint32_t previous = fence->previous_of_block, next = fence->next_of_block;
  *(previous ? &fence_at(pool, previous)->next_of_block
             : &ml_pool_record(pool, fence->block)->fences) = next;
  fence_at(pool, next)->previous_of_block = previous;
  fence->next_of_block = pool->inflight.first_spare_fence;
  pool->inflight.first_spare_fence = index;
}

/* Takes a queued fence from its stream and from its block. */
static void remove_fence(ml_pool *pool, uint32_t index) {
  const ml_fence *fence = fence_at(pool, index);
  ml_pool_stream *stream = &pool->streams.items[fence->stream];
  *(fence->earlier ? &fence_at(pool, fence->earlier)->later : &stream->first_fence) = fence->later;
  *(fence->later ? &fence_at(pool, fence->later)->earlier : &stream->last_fence) = fence->earlier;
  drop_fence(pool, index);
}

static uint64_t use_key(ml_index block, uint32_t stream) { return (uint64_t)block << 32 | stream; }

ML_SELDOM static ml_status record_among_many(ml_pool *pool, uint16_t stream,
                                             const ml_fence *last_recent) {
  ml_map *older = &pool->inflight.older_uses;
  ml_index block = last_recent->block;
  if (ml_map_get(older, use_key(block, stream)) != ML_MAP_NONE) return ML_OK;
  ML_TRY(ml_map_put(older, use_key(block, last_recent->stream), 0));
  return add_fence(pool, block, stream, 0);
}

ml_status ml_inflight_record_stream(ml_pool *pool, ml_index block, uint16_t stream) {
  const ml_record *record = ml_pool_record(pool, block);
  if (stream == record->stream && !pool->policy->records_own_stream) return ML_OK;
  size_t seen = 0;
  for (uint32_t fence = record->fences; fence; fence = fence_at(pool, fence)->next_of_block) {
    if (fence_at(pool, fence)->stream == stream) return ML_OK;
    if (++seen == RECENT_USES) return record_among_many(pool, stream, fence_at(pool, fence));
  }
  return add_fence(pool, block, stream, 0);
}

void ml_inflight_mark_captured(ml_pool *pool, ml_index block, uint16_t stream) {
  uint32_t fence = ml_pool_record(pool, block)->fences;
  for (; fence && fence_at(pool, fence)->stream != stream; pool->step_count++)
    fence = fence_at(pool, fence)->next_of_block;
  if (fence) fence_at(pool, fence)->is_captured = true;
}

ML_SELDOM static ml_status take_tickets(ml_pool *pool, ml_index block) {
  const ml_record *record = ml_pool_record(pool, block);
  for (uint32_t index = record->fences; index; index = fence_at(pool, index)->next_of_block) {
    ml_fence *fence = fence_at(pool, index);
    ML_TRY(pool->backend->ops->record(pool->streams.items[fence->stream].queue, &fence->ticket));
  }
  return ml_is_capturing(pool) ? ml_graph_prepare_to_defer(pool, block) : ML_OK;
}

ml_status ml_inflight_arm_behind(ml_pool *pool, ml_index block, uint64_t ticket) {
  uint16_t stream = ml_pool_record(pool, block)->stream;
  ml_pool_stream *own = &pool->streams.items[stream];
  if (!own->ordered) ML_TRY(ml_pool_create_arena(pool, &own->ordered));
  return add_fence(pool, block, stream, ticket);
}

ml_status ml_inflight_arm(ml_pool *pool, ml_index block) {
  const ml_backend_ops *ops = pool->backend->ops;
  const ml_record *record = ml_pool_record(pool, block);
  if (record->fences) ML_TRY(take_tickets(pool, block));

  ml_pool_stream *own = &pool->streams.items[record->stream];
  if (!pool->policy->shares_between_streams || !ops->is_busy(own->queue)) return ML_OK;
  if (ml_is_private_arena(record->arena)) return ML_OK; /* No other stream will get it. */
  uint64_t ticket;
  ML_TRY(ops->record(own->queue, &ticket));
  return ml_inflight_arm_behind(pool, block, ticket);
}

/* Makes an in-flight block detached. Its bytes and its fences are the caller's to account for. */
static void unlist(ml_pool *pool, ml_index block) {
  ml_record *record = ml_pool_record(pool, block);
  ML_ASSERT(ml_is_in_flight(record));
  if (record->state == ML_ORDERED)
    ml_arena_remove(pool->streams.items[record->stream].ordered, pool->records.items, block);
  ml_list_remove(&pool->inflight.blocks, pool->records.items, block);
  record->state = ML_DETACHED;
}

/* Unmerged, a stream that is never idle would cut its memory ever finer. The two go on as the one
 * whose fence is later. */
static ml_index merge_if_ordered(ml_pool *pool, ml_index block, ml_index neighbour) {
  const ml_record *mine = ml_pool_record(pool, block), *other = ml_pool_record(pool, neighbour);
  if (other->state != ML_ORDERED || other->stream != mine->stream) return block;
  unlist(pool, neighbour);
  bool mine_is_later =
      fence_at(pool, mine->fences)->ticket >= fence_at(pool, other->fences)->ticket;
  ml_index kept = mine_is_later ? block : neighbour, gone = mine_is_later ? neighbour : block;
  remove_fence(pool, ml_pool_record(pool, gone)->fences);
  ml_records_absorb(&pool->records, kept, gone);
  return kept;
}

static bool is_behind_only_its_own(const ml_pool *pool, const ml_record *block) {
  const ml_fence *fence = fence_at(pool, block->fences);
  return fence->stream == block->stream && !fence->next_of_block;
}

/* Puts a detached block where its remaining fences say that it belongs. */
static void file_away(ml_pool *pool, ml_index block) {
  ml_record *record = ml_pool_record(pool, block);
  if (!record->fences) {
    record->state = ML_FINISHED;
    pool->inflight.bytes -= record->size;
    ml_list_append(&pool->inflight.finished, pool->records.items, block);
    return;
  }

  if (is_behind_only_its_own(pool, record) && !pool->policy->retires_lazily) {
    block = merge_if_ordered(pool, block, record->before);
    block = merge_if_ordered(pool, block, ml_pool_record(pool, block)->after);
    record = ml_pool_record(pool, block);
    record->state = ML_ORDERED;
    ml_arena_insert(pool->streams.items[record->stream].ordered, pool->records.items, block);
  } else {
    record->state = ML_IN_FLIGHT;
  }
  ml_list_append(&pool->inflight.blocks, pool->records.items, block);
}

ML_SELDOM void ml_inflight_enter(ml_pool *pool, ml_index block) {
  const ml_record *record = ml_pool_record(pool, block);
  ml_map *older = &pool->inflight.older_uses;
  bool is_deferred = ml_is_capturing(pool) && !is_behind_only_its_own(pool, record);
  for (uint32_t fence = record->fences; fence; fence = fence_at(pool, fence)->next_of_block) {
    if (older->count > 0) ml_map_take(older, use_key(block, fence_at(pool, fence)->stream));
    if (!is_deferred) enqueue_fence(pool, fence);
  }
  pool->inflight.bytes += record->size;
  file_away(pool, block);
  if (is_deferred) ml_graph_defer(pool, block);
}

void ml_inflight_resume(ml_pool *pool, ml_index block) {
  unlist(pool, block);
  for (uint32_t fence = ml_pool_record(pool, block)->fences, next; fence; fence = next) {
    next = fence_at(pool, fence)->next_of_block;
    (fence_at(pool, fence)->is_captured ? drop_fence : enqueue_fence)(pool, fence);
    ml_inflight_note_progress(pool, fence_at(pool, fence)->stream); /* It may be past it by now. */
  }
  file_away(pool, block);
}

void ml_inflight_retire_deferred(ml_pool *pool, ml_index block) {
  const ml_record *record = ml_pool_record(pool, block);
  unlist(pool, block);
  while (record->fences) drop_fence(pool, record->fences);
  pool->inflight.bytes -= record->size;
  pool->policy->retire(pool, block);
}

static void poll_stream(ml_pool *pool, ml_pool_stream *stream) {
  while (stream->first_fence) {
    const ml_fence *fence = fence_at(pool, stream->first_fence);
    if (!pool->backend->ops->reached((ml_mark){stream->queue, fence->ticket})) return;
    ml_index block = fence->block;
    if (pool->on_completion) pool->on_completion(pool->owner, fence->stream, fence->ticket);
    unlist(pool, block);
    remove_fence(pool, stream->first_fence);
    file_away(pool, block);
  }
  ml_inflight_trim_stream(stream);
}

void ml_inflight_trim_stream(ml_pool_stream *stream) {
  if (!stream->is_destroyed || stream->first_fence) return;
  free(stream->ordered);
  stream->ordered = NULL;
}

static bool is_reached(const ml_pool *pool, const entry *polled) {
  return polled->ticket == DUE ||
         pool->backend->ops->reached((ml_mark){stream_of(pool, polled)->queue, polled->ticket});
}

static int by_turn(const void *a, const void *b) {
  return ml_compare(((const entry *)a)->turn, ((const entry *)b)->turn);
}

/* Polls each stream that may have reached a fence, in the order in which they were added. */
static void poll_streams(ml_pool *pool) {
  if (ml_is_capturing(pool)) return;
  pool->inflight.epoch_seen = pool->backend->completion_epoch;
  entry *all = pool->inflight.polled.items;
  size_t *count = &pool->inflight.polled.count, end = *count;
  if (pool->backend->ops->is_simulated) {
    while (*count > 0 && is_reached(pool, all)) pop(pool);
    if (end - *count > 1) qsort(all + *count, end - *count, sizeof *all, by_turn);
  } else {
    *count = 0;
  }
  for (size_t i = *count; i < end; i++) {
    poll_stream(pool, stream_of(pool, &all[i]));
    push(pool, all[i]);
  }
}

static bool is_worth_polling(const ml_pool *pool) {
  uint64_t epoch = pool->backend->completion_epoch;
  return pool->inflight.polled.count > 0 && (epoch == 0 || epoch != pool->inflight.epoch_seen);
}

bool ml_inflight_may_retire(const ml_pool *pool) {
  if (ML_LIKELY((pool->inflight.polled.count | pool->inflight.finished.first) == 0)) return false;
  return is_worth_polling(pool) || pool->inflight.finished.first;
}

ML_SELDOM void ml_inflight_retire(ml_pool *pool) {
  if (is_worth_polling(pool)) poll_streams(pool);
  for (ml_index block; (block = pool->inflight.finished.first) && !ml_is_capturing(pool);) {
    ml_list_remove(&pool->inflight.finished, pool->records.items, block);
    ml_pool_record(pool, block)->state = ML_DETACHED;
    pool->policy->retire(pool, block);
  }
}

void ml_inflight_observe(ml_pool *pool) {
  if (pool->policy->retires_lazily)
    poll_streams(pool);
  else
    ml_inflight_retire(pool);
}

ml_index ml_inflight_best_fit(const ml_pool *pool, uint16_t stream, uint64_t size) {
  const ml_arena *ordered = pool->streams.items[stream].ordered;
  return ordered ? ml_arena_best_fit(ordered, pool->records.items, size) : ML_NONE;
}

ML_SELDOM ml_index ml_inflight_reclaim(ml_pool *pool, ml_index block, uint64_t size) {
  const ml_record *record = ml_pool_record(pool, block);
  unlist(pool, block);
  pool->inflight.bytes -= size;
  if (size == record->size) {
    remove_fence(pool, record->fences);
    return block;
  }
  ml_index front = ml_records_cut_front(&pool->records, block, size);
  file_away(pool, block);
  return front;
}

bool ml_inflight_is_ordered_on(const ml_pool *pool, ml_index block, uint16_t stream) {
  const ml_record *record = ml_pool_record(pool, block);
  return record->stream == stream && is_behind_only_its_own(pool, record);
}

ml_index ml_inflight_cut_front(ml_pool *pool, ml_index block, uint64_t size) {
  uint32_t original = ml_pool_record(pool, block)->fences;
  ml_fence like = *fence_at(pool, original);
  ml_index front = ml_records_cut_front(&pool->records, block, size);
  ml_pool_record(pool, front)->state = ML_IN_FLIGHT;
  ml_pool_record(pool, front)->stream = like.stream;
  add_fence(pool, front, like.stream, like.ticket);
  uint32_t copy = ml_pool_record(pool, front)->fences;
  fence_at(pool, copy)->earlier = like.earlier;
  fence_at(pool, copy)->later = original;
  fence_at(pool, original)->earlier = copy;
  *(like.earlier ? &fence_at(pool, like.earlier)->later
                 : &pool->streams.items[like.stream].first_fence) = copy;
  ml_list_append(&pool->inflight.blocks, pool->records.items, front);
  return front;
}

/* ---- Waiting ---- */

ml_status ml_wait_for_any(ml_pool *pool, const ml_mark *marks, size_t count) {
  if (!pool->wait) return pool->backend->ops->await_any(marks, count);
  ML_TRY(pool->wait(pool->owner, marks, count));
  return ml_pool_reserve_records(pool); /* Another thread may have used the request's. */
}

static void count_wait(ml_pool *pool, ml_request *request) {
  if (!request || request->has_waited) return;
  request->has_waited = true;
  pool->num_inflight_park_waits++;
}

static void tell_owner(const ml_pool *pool) {
  if (pool->before_wait) pool->before_wait(pool->owner);
}

typedef enum extent { UNTIL_ANY_BLOCK, UNTIL_EVERY_BLOCK } extent;

static ml_status wait_for_fences(ml_pool *pool, ml_request *request, extent until) {
  /* A copy, since the streams' queues can change while we wait. */
  ml_mark *marks = calloc(pool->inflight.polled.count + 1, sizeof *marks);
  if (!marks) return ml_fail_no_host_memory();
  size_t count = 0;
  for (size_t i = 0; i < pool->inflight.polled.count; i++) {
    const ml_pool_stream *stream = stream_of(pool, &pool->inflight.polled.items[i]);
    uint32_t fence = until == UNTIL_ANY_BLOCK ? stream->first_fence : stream->last_fence;
    if (fence) marks[count++] = (ml_mark){stream->queue, fence_at(pool, fence)->ticket};
  }

  if (count > 0) count_wait(pool, request);
  ml_status status = ML_OK;
  size_t at_once = until == UNTIL_ANY_BLOCK ? count : 1;
  for (size_t i = 0; i < count && status == ML_OK; i += at_once) {
    tell_owner(pool);
    status = ml_wait_for_any(pool, marks + i, at_once);
  }
  free(marks);
  return status;
}

ml_status ml_wait_for_inflight(ml_pool *pool, ml_request *request) {
  ml_policy_note(pool, ML_WAITING_FOR_ALL, 0);
  ml_inflight_retire(pool);
  ML_TRY(wait_for_fences(pool, request, UNTIL_EVERY_BLOCK));
  ml_inflight_retire(pool);
  return ML_OK;
}

/* On a simulated device: a fence that has been reached, or else the one that will be first. */
static ml_mark earliest_fence(ml_pool *pool) {
  for (const entry *top = pool->inflight.polled.items;; push(pool, pop(pool))) {
    const ml_pool_stream *stream = stream_of(pool, top);
    ml_mark first = {stream->queue, first_ticket(pool, stream)};
    if (stream->first_fence && (first.ticket == top->ticket || pool->backend->ops->reached(first)))
      return first;
  }
}

/* Something must be in flight. */
static ml_status wait_for_first_fence(ml_pool *pool, ml_request *request) {
  if (!pool->backend->ops->is_simulated) return wait_for_fences(pool, request, UNTIL_ANY_BLOCK);
  count_wait(pool, request);
  tell_owner(pool);
  ml_mark earliest = earliest_fence(pool);
  return ml_wait_for_any(pool, &earliest, 1);
}

/* Would there be room once nothing was in flight? Each run of free and in-flight blocks would merge
 * into one, and each run that is a whole segment could be traded for growth. */
static bool could_make_room(ml_pool *pool, ml_room needed) {
  const ml_record *records = pool->records.items;
  ml_index oldest = pool->inflight.blocks.first;
  if (!oldest || ml_is_capturing(pool)) return false;
  uint64_t headroom = ml_cache_headroom(pool), cached = pool->reserved_bytes - pool->active_bytes;
  if (cached < needed.block && headroom + cached < needed.growth) return false;
  if (pool->page_table) return true; /* Pages need not lie side by side. */
  for (ml_index index = oldest; index; index = records[index].next, pool->step_count++) {
    ml_index first = index;
    while (ml_is_unused(&records[records[first].before])) first = records[first].before;
    /* Each run is measured once, from its start. The oldest block usually settles the matter, so it
     * is tried wherever it lies. */
    if (index != oldest && ml_is_in_flight(&records[records[first].before])) continue;

    uint64_t run = 0;
    ml_index end = first;
    for (; end && records[end].state != ML_LIVE; end = records[end].after) {
      run += records[end].size;
      if (run >= needed.block) return true;
    }
    if (records[first].before || end) continue;
    headroom += run;
    if (headroom >= needed.growth) return true;
  }
  return false;
}

ML_SELDOM ml_status ml_wait_and_retry(ml_pool *pool, ml_request *request, ml_room needed,
                                      ml_attempt *attempt, ml_index *block) {
  while (could_make_room(pool, needed)) {
    /* Asking again after every block would be quadratic, and only another thread can change the
     * answer. Each wait ends at least one fence. */
    size_t waits_left = pool->inflight.fences.count;
    for (; waits_left > 0 && pool->inflight.blocks.first; waits_left--) {
      ML_TRY(wait_for_first_fence(pool, request));
      ml_inflight_retire(pool);
      ml_status status = attempt(pool, request, block);
      if (status != ML_OUT_OF_MEMORY) return status;
    }
  }
  return ML_OUT_OF_MEMORY;
}

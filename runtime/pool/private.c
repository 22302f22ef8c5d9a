#include "pool/private.h"

#include <stdlib.h>

#include "core/range_tree.h"
#include "pool/inflight.h"
#include "pool/policy/policy.h"

#define ALIGNMENT 256 /* Of a cut, as CUDA aligns a block. */

/* Its record is cut and merged, so this has what the policy had put there. */
typedef struct loan {
  ml_address_range range;
  uint32_t arena, rank;
} loan;

/* One stream's part of a private pool. */
typedef struct cache {
  ml_arena *blocks;  /* Those that are ML_PRIVATE. */
  ml_mark last_free; /* Once this is reached, nothing uses them. It has no queue until needed. */
  uint16_t private_pool, stream;
  uint32_t earlier; /* The arena of the same pool's previous cache, or 0. */
} cache;

typedef struct ml_private_adaptor {
  ml_policy base;
  const ml_policy *inner;
  ML_ARRAY(cache) caches;
  ml_map arenas; /* By private pool and stream. */
  ml_range_tree loans;
} adaptor;

static cache *cache_of(const ml_pool *pool, uint32_t arena) {
  return &pool->adaptor->caches.items[arena - ML_FIRST_PRIVATE_ARENA];
}

static const ml_private_pool_state *owner_of(const ml_pool *pool, uint32_t arena) {
  return ml_private_pool_at(pool, cache_of(pool, arena)->private_pool);
}

static loan *loan_at(const ml_pool *pool, uint64_t address) {
  return ml_range_tree_find(&pool->adaptor->loans, address, 1);
}

uint32_t ml_placed_arena(const ml_pool *pool, const ml_record *block) {
  return ml_is_private_arena(block->arena) ? loan_at(pool, block->address)->arena : block->arena;
}

/* ---- Caches ---- */

static uint64_t key_of(uint16_t private_pool, uint16_t stream) {
  return (uint64_t)private_pool << 16 | stream;
}

static ml_status provide_cache(ml_pool *pool, const ml_request *request, uint32_t *arena) {
  adaptor *self = pool->adaptor;
  uint64_t key = key_of(request->private_pool, request->stream);
  *arena = ml_map_get(&self->arenas, key);
  if (*arena != ML_MAP_NONE) return ML_OK;
  uint32_t *last = &ml_private_pool_at(pool, request->private_pool)->last_stream_pool;
  cache added = {
      .private_pool = request->private_pool, .stream = request->stream, .earlier = *last};
  ML_TRY(ml_array_reserve(&self->caches, 1));
  ML_TRY(ml_pool_create_arena(pool, &added.blocks));
  *arena = ML_FIRST_PRIVATE_ARENA + (uint32_t)self->caches.count;
  ml_array_push(&self->caches, added);
  ML_TRY(ml_map_put(&self->arenas, key, *arena));
  *last = *arena;
  return ML_OK;
}

static void insert(ml_pool *pool, ml_index block) {
  ml_record *record = ml_pool_record(pool, block);
  record->state = ML_PRIVATE;
  ml_arena_insert(cache_of(pool, record->arena)->blocks, pool->records.items, block);
}

static void take(ml_pool *pool, ml_index block) {
  ml_record *record = ml_pool_record(pool, block);
  ml_arena_remove(cache_of(pool, record->arena)->blocks, pool->records.items, block);
  record->state = ML_DETACHED;
}

/* Loans that lie side by side merge too, so the pool gains from a policy that packs them. */
static void merge_if_alike(ml_pool *pool, ml_index block, ml_index neighbour) {
  const ml_record *other = ml_pool_record(pool, neighbour);
  if (other->state != ML_PRIVATE || other->arena != ml_pool_record(pool, block)->arena) return;
  if (owner_of(pool, other->arena)->options.no_split) return;
  take(pool, neighbour);
  ml_records_absorb(&pool->records, block, neighbour);
}

/* The arena may be ML_MAP_NONE. */
static ml_status reuse(ml_pool *pool, uint32_t arena, uint64_t bytes, ml_index *block) {
  if (arena == ML_MAP_NONE) return ML_OUT_OF_MEMORY;
  ML_TRY(ml_pool_reserve_records(pool));
  *block = ml_arena_best_fit(cache_of(pool, arena)->blocks, pool->records.items, bytes);
  if (!*block) return ML_OUT_OF_MEMORY;
  take(pool, *block);
  uint64_t size = ml_round_up(bytes, ALIGNMENT);
  if (ml_pool_record(pool, *block)->size > size && !owner_of(pool, arena)->options.no_split)
    insert(pool, ml_records_cut_back(&pool->records, *block, size));
  return ML_OK;
}

/* ---- Loans ---- */

static bool is_in_use(const ml_pool *pool, const cache *own) {
  if (!own->last_free.queue) return false;
  if (!pool->backend->ops->reached(own->last_free)) return true;
  if (pool->on_completion) pool->on_completion(pool->owner, own->stream, own->last_free.ticket);
  return false;
}

/* To the policy, this is the free of a block that it placed. */
static void free_to_policy(ml_pool *pool, ml_index block, const cache *from) {
  const ml_policy *inner = pool->adaptor->inner;
  ml_record *record = ml_pool_record(pool, block);
  record->stream = from->stream;
  if (is_in_use(pool, from))
    ml_pool_defer(pool, ml_inflight_arm_behind(pool, block, from->last_free.ticket));
  if (inner->note_free) inner->note_free(pool, record);
  (record->fences ? ml_inflight_enter : inner->retire)(pool, block);
}

static ml_status borrow(ml_pool *pool, ml_request *request, uint32_t arena, ml_index *block) {
  adaptor *self = pool->adaptor;
  ML_TRY(self->inner->place(pool, request, block));
  ml_record *record = ml_pool_record(pool, *block);
  loan added = {{record->address, record->size}, record->arena, record->rank};
  ml_status status = ml_range_tree_add(&self->loans, &added, sizeof added);
  if (status == ML_OK)
    record->arena = arena;
  else
    free_to_policy(pool, *block, cache_of(pool, arena));
  return status;
}

/* Cuts the loan out of a cached block, which then stands for what lies above it, if anything. */
static void repay(ml_pool *pool, loan *due, ml_index *block) {
  const ml_record *around = ml_pool_record(pool, *block);
  const cache *from = cache_of(pool, around->arena);
  ml_index whole = *block;
  take(pool, whole);
  if (around->address < due->range.address)
    insert(pool, ml_records_cut_front(&pool->records, whole, due->range.address - around->address));
  *block = around->size > due->range.size
               ? ml_records_cut_back(&pool->records, whole, due->range.size)
               : ML_NONE;
  if (*block) insert(pool, *block);

  ml_pool_record(pool, whole)->arena = due->arena;
  ml_pool_record(pool, whole)->rank = due->rank;
  ml_range_tree_remove(&pool->adaptor->loans, due);
  free_to_policy(pool, whole, from);
}

/* Repays each loan that lies wholly in a cached block. A request may be under way, so the records
 * that it has reserved are left. */
static ml_status repay_within(ml_pool *pool, ml_index block) {
  enum { CUTS = 2 };
  uint64_t first = ml_pool_record(pool, block)->address;
  uint64_t end = first + ml_pool_record(pool, block)->size;
  for (uint64_t address = first; address < end;) {
    loan *each = loan_at(pool, address);
    address = each->range.address + each->range.size;
    if (each->range.address < first || address > end) continue;
    ML_TRY(ml_records_reserve(&pool->records, ML_RECORDS_FOR_A_REQUEST + CUTS));
    repay(pool, each, &block);
  }
  return ML_OK;
}

/* What is left of a block is smaller than it was, and so is not met again. */
static void repay_free_loans(ml_pool *pool, uint16_t private_pool) {
  for (uint32_t arena = ml_private_pool_at(pool, private_pool)->last_stream_pool; arena;
       arena = cache_of(pool, arena)->earlier) {
    const ml_arena *blocks = cache_of(pool, arena)->blocks;
    for (ml_index block = ml_arena_best_fit(blocks, pool->records.items, 0), next; block;
         block = next) {
      next = ml_arena_next(blocks, pool->records.items, block);
      ml_pool_defer(pool, repay_within(pool, block));
    }
  }
}

/* ---- The policy's hooks ---- */

static ml_status place_in_private(ml_pool *pool, ml_request *request, ml_index *block) {
  uint32_t arena;
  ML_TRY(provide_cache(pool, request, &arena));
  ml_inflight_retire(pool);
  ml_status status = reuse(pool, arena, request->bytes, block);
  if (status == ML_OUT_OF_MEMORY) status = borrow(pool, request, arena, block);
  /* The policy may have waited for blocks that came back to this cache. */
  return status == ML_OUT_OF_MEMORY ? reuse(pool, arena, request->bytes, block) : status;
}

static ml_status place(ml_pool *pool, ml_request *request, ml_index *block) {
  if (request->private_pool) return place_in_private(pool, request, block);
  const adaptor *self = pool->adaptor;
  ml_status status = self->inner->place(pool, request, block);
  for (size_t i = 0; i < pool->lenders.count && status == ML_OUT_OF_MEMORY; i++) {
    uint32_t arena = ml_map_get(&self->arenas, key_of(pool->lenders.items[i], request->stream));
    status = reuse(pool, arena, request->bytes, block);
    pool->step_count++;
  }
  return status;
}

static void note_free(ml_pool *pool, const ml_record *block) {
  const ml_policy *inner = pool->adaptor->inner;
  if (!ml_is_private_arena(block->arena)) {
    if (inner->note_free) inner->note_free(pool, block);
    return;
  }
  cache *own = cache_of(pool, block->arena);
  ml_queue *queue = pool->streams.items[own->stream].queue;
  if (!inner->shares_between_streams || !pool->backend->ops->is_busy(queue)) return;
  own->last_free.queue = queue;
  ml_pool_defer(pool, pool->backend->ops->record(queue, &own->last_free.ticket));
}

static void retire(ml_pool *pool, ml_index block) {
  const ml_record *record = ml_pool_record(pool, block);
  if (!ml_is_private_arena(record->arena)) {
    pool->adaptor->inner->retire(pool, block);
    return;
  }
  merge_if_alike(pool, block, record->before);
  merge_if_alike(pool, block, record->after);
  insert(pool, block);
  if (owner_of(pool, record->arena)->is_released) ml_pool_defer(pool, repay_within(pool, block));
}

static void note(ml_pool *pool, ml_pool_change change, uint32_t number) {
  const ml_policy *inner = pool->adaptor->inner;
  if (change == ML_PRIVATE_POOL_RELEASED)
    repay_free_loans(pool, (uint16_t)number);
  else if (inner->note)
    inner->note(pool, change, number);
}

static ml_arena_label label(const ml_pool *pool, uint32_t arena) {
  const ml_policy *inner = pool->adaptor->inner;
  if (!ml_is_private_arena(arena))
    return inner->label ? inner->label(pool, arena) : (ml_arena_label){0};
  const cache *own = cache_of(pool, arena);
  return (ml_arena_label){
      .has_stream = true, .stream = own->stream, .private_pool = own->private_pool};
}

static ml_status count_cached(const ml_record *block, void *count) {
  ML_INVARIANT(block->state == ML_PRIVATE);
  ++*(uint64_t *)count;
  return ML_OK;
}

static void add_size(void *entry, void *bytes) {
  *(uint64_t *)bytes += ((loan *)entry)->range.size;
}

static ml_status check(const ml_pool *pool) {
  const adaptor *self = pool->adaptor;
  uint64_t cached = 0, borrowed = 0;
  for (size_t i = 0; i < self->caches.count; i++)
    ML_TRY(
        ml_arena_check(self->caches.items[i].blocks, pool->records.items, count_cached, &cached));
  ml_range_tree_visit(&self->loans, add_size, &borrowed);
  for (ml_index index = 1; index < pool->records.count; index++) {
    const ml_record *block = ml_pool_record(pool, index);
    if (block->state == ML_SPARE || !ml_is_private_arena(block->arena)) continue;
    ML_INVARIANT(block->state != ML_FREE && block->state != ML_ORDERED);
    ML_INVARIANT(loan_at(pool, block->address));
    cached -= block->state == ML_PRIVATE;
    borrowed -= block->size;
  }
  ML_INVARIANT(cached == 0 && borrowed == 0);
  return self->inner->check ? self->inner->check(pool) : ML_OK;
}

ml_status ml_private_adapt_policy(ml_pool *pool) {
  adaptor *self = malloc(sizeof *self);
  if (!self) return ml_fail_no_host_memory();
  *self = (adaptor){.base = *pool->policy, .inner = pool->policy};
  ml_policy *adapted = &self->base;
  adapted->has_private_pools = true;
  adapted->place = place;
  adapted->retire = retire;
  adapted->note_free = note_free;
  adapted->note = note;
  adapted->label = label;
  adapted->check = check;
  adapted->is_memoryless = NULL;
  adapted->own_alloc = NULL;
  adapted->own_free = NULL;
  pool->adaptor = self;
  pool->policy = adapted;
  return ML_OK;
}

void ml_private_destroy(adaptor *self) {
  if (!self) return;
  for (size_t i = 0; i < self->caches.count; i++) free(self->caches.items[i].blocks);
  free(self->caches.items);
  ml_map_destroy(&self->arenas);
  ml_range_tree_destroy(&self->loans);
  free(self);
}

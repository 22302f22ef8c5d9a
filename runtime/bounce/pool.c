/* A bounce pool: a free list behind a lock, and a record of every buffer, against which handles are
 * checked. Memory is made and freed with the lock released, since a driver may take long. */
#include <stdlib.h>

#include "bounce/free_list.h"
#include "core/sized.h"
#include "core/thread.h"
#include "device/streams.h"

/* ---- Pools ---- */

typedef struct bounce_pool {
  _Alignas(ML_CACHE_LINE) ml_brief_lock lock;
  ml_bounce_policy policy;
  uint64_t last_lease;
  ml_free_list list;
  ML_ARRAY(ml_buffer_record *) records;
  ml_buffer_record *spare_records;
  uint64_t cache_cap;
} bounce_pool;

/* The whole body of a public function, as ML_RETURN_LOCKED is for a device. */
#define RETURN_WITH_POOL(op, policy, pool, expression)                                             \
  do {                                                                                             \
    bounce_pool *pool; /* NOLINT(bugprone-macro-parentheses) */                                    \
    ml_status locked_status = lock_pool(policy, &(pool));                                          \
    if (locked_status == ML_OK) {                                                                  \
      locked_status = (expression);                                                                \
      unlock_pool(pool);                                                                           \
    }                                                                                              \
    return ml_finish(op, locked_status);                                                           \
  } while (0)

#define POOL(name) [name] = {.policy = (name), .cache_cap = ML_BOUNCE_DEFAULT_CAP}

static bounce_pool pools[ML_BOUNCE_POLICY_COUNT] = {
    POOL(ML_BOUNCE_PINNED), POOL(ML_BOUNCE_PAGE_ALIGNED), POOL(ML_BOUNCE_PAGE_ALIGNED_PINNED)};

static ml_status lock_pool(ml_bounce_policy policy, bounce_pool **pool) {
  ML_TRY(ml_check_bounce_policy(policy));
  *pool = &pools[policy];
  ml_brief_acquire(&(*pool)->lock);
  return ML_OK;
}

static void retire_record(bounce_pool *pool, ml_buffer_record *record) {
  record->list = NULL;
  record->next = pool->spare_records;
  pool->spare_records = record;
}

ML_RARE static ml_status free_discarded(bounce_pool *pool) {
  ml_status status = ML_OK;
  for (ml_buffer_record *record; (record = pool->list.discarded);) {
    pool->list.discarded = record->next;
    ml_brief_release(&pool->lock);
    ML_FINALLY(status, ml_bounce_memory_destroy(pool->policy, record->memory));
    ml_brief_acquire(&pool->lock);
    retire_record(pool, record);
  }
  return status;
}

static void free_discarded_quietly(bounce_pool *pool) {
  if (pool->list.discarded && free_discarded(pool) != ML_OK) pool->list.stats.failed_frees++;
}

/* Also frees what was discarded, and counts the driver's failures to do that. */
static void unlock_pool(bounce_pool *pool) {
  free_discarded_quietly(pool);
  ml_brief_release(&pool->lock);
}

static ml_status take_record(bounce_pool *pool, ml_buffer_record **record) {
  *record = pool->spare_records;
  if (*record) {
    pool->spare_records = (*record)->next;
    return ML_OK;
  }
  ML_TRY(ml_array_reserve(&pool->records, 1));
  *record = calloc(1, sizeof **record);
  if (!*record) return ml_fail_no_host_memory();
  (*record)->index = (uint32_t)pool->records.count;
  ml_array_push(&pool->records, *record);
  return ML_OK;
}

ML_RARE static ml_status create_buffer(bounce_pool *pool, ml_pinner pinner, ml_device device,
                                       uint64_t size, ml_buffer_record **record) {
  free_discarded_quietly(pool); /* First, so that old and new sizes are not held together. */
  ML_TRY(take_record(pool, record));
  ml_brief_release(&pool->lock);
  ml_status status =
      ml_bounce_memory_create(pool->policy, pinner, device, size, &(*record)->memory);
  ml_brief_acquire(&pool->lock);
  if (status == ML_OK)
    ml_list_admit(&pool->list, *record);
  else
    retire_record(pool, *record);
  return status;
}

/* A buffer from the pool's free list, or else a new one, for which the lock is released a while. */
static ml_status draw_buffer(bounce_pool *pool, ml_pinner pinner, ml_device device, uint64_t size,
                             ml_buffer_record **record) {
  ml_list_resize(&pool->list, size);
  *record = ml_list_lend(&pool->list, pinner);
  if (*record) return ML_OK;
  ML_TRY(create_buffer(pool, pinner, device, size, record));
  pool->list.stats.misses++;
  return ML_OK;
}

static ml_buffer lease_buffer(bounce_pool *pool, ml_buffer_record *record) {
  record->lease = ++pool->last_lease;
  return (ml_buffer){record->memory.data, record->memory.size, record->lease, record->index,
                     pool->policy};
}

typedef struct cache {
  ml_free_list list;
  ml_device device;
  struct cache *next;
} cache;

static _Thread_local cache *caches[ML_BOUNCE_POLICY_COUNT];

static void dissolve(bounce_pool *pool, cache **link) {
  cache *gone = *link;
  ml_list_pass_down(&gone->list);
  for (size_t i = 0; gone->list.stats.num_in_use > 0 && i < pool->records.count; i++)
    if (pool->records.items[i]->list == &gone->list) pool->records.items[i]->list = &pool->list;
  *link = gone->next;
  free(gone);
}

/* Only the calling thread's, since no other may touch its list. */
static void dissolve_closed_caches(bounce_pool *pool) {
  for (cache **link = &caches[pool->policy]; *link;) {
    if ((*link)->device == ML_NO_DEVICE || ml_is_open((*link)->device))
      link = &(*link)->next;
    else
      dissolve(pool, link);
  }
}

static ml_status get(bounce_pool *pool, ml_device device, ml_buffer *buffer) {
  uint64_t size;
  ml_pinner pinner;
  ml_buffer_record *record;
  ML_TRY(ml_require(buffer));
  ML_TRY(ml_read_buffer_size(&size));
  ML_TRY(ml_find_pinner(pool->policy, device, &pinner));
  if (!pool->list.free) dissolve_closed_caches(pool);
  ML_TRY(draw_buffer(pool, pinner, device, size, &record));
  *buffer = lease_buffer(pool, record);
  return ML_OK;
}

ml_status ml_bounce_get(ml_bounce_policy policy, ml_device device, ml_buffer *buffer) {
  RETURN_WITH_POOL("bounce_get", policy, pool, get(pool, device, buffer));
}

static ml_status allocate(bounce_pool *pool, ml_device device, uint64_t bytes, ml_buffer *buffer) {
  ml_pinner pinner;
  ml_buffer_record *record;
  ML_TRY(ml_require(buffer));
  ML_TRY(ml_find_pinner(pool->policy, device, &pinner));
  ML_TRY(create_buffer(pool, pinner, device, bytes, &record));
  *buffer = lease_buffer(pool, record);
  return ML_OK;
}

ml_status ml_bounce_allocate(ml_bounce_policy policy, ml_device device, uint64_t bytes,
                             ml_buffer *buffer) {
  RETURN_WITH_POOL("bounce_allocate", policy, pool, allocate(pool, device, bytes, buffer));
}

static ml_status clear(ml_bounce_policy policy, uint64_t *bytes) {
  bounce_pool *pool;
  ML_TRY(lock_pool(policy, &pool));
  dissolve_closed_caches(pool);
  ml_list_poll(&pool->list);
  if (bytes) *bytes = pool->list.stats.num_free_buffers * pool->list.stats.buffer_size;
  ml_list_shrink(&pool->list, 0);
  ml_status status = free_discarded(pool);
  ml_brief_release(&pool->lock);
  return status;
}

ml_status ml_bounce_clear(ml_bounce_policy policy, uint64_t *bytes) {
  return ml_finish("bounce_clear", clear(policy, bytes));
}

static ml_status give_list_stats(ml_free_list *list, ml_bounce_stats *stats, size_t size) {
  ml_list_poll(list);
  ml_bounce_stats copy = list->stats;
  if (!copy.buffer_size) ML_TRY(ml_read_buffer_size(&copy.buffer_size));
  return ml_give_sized(stats, size, &copy, sizeof copy);
}

static ml_status give_stats(bounce_pool *pool, ml_bounce_stats *stats, size_t size) {
  dissolve_closed_caches(pool);
  return give_list_stats(&pool->list, stats, size);
}

ml_status ml_bounce_get_stats_sized(ml_bounce_policy policy, ml_bounce_stats *stats, size_t size) {
  RETURN_WITH_POOL("bounce_stats", policy, pool, give_stats(pool, stats, size));
}

static ml_status reset_stats(ml_bounce_stats *stats) {
  stats->hits = stats->misses = stats->failed_frees = 0;
  stats->peak_held_bytes = stats->held_bytes;
  return ML_OK;
}

ml_status ml_bounce_reset_stats(ml_bounce_policy policy) {
  RETURN_WITH_POOL("bounce_reset_stats", policy, pool, reset_stats(&pool->list.stats));
}

uint64_t ml_bounce_held_bytes(void) {
  uint64_t bytes = 0;
  for (bounce_pool *pool = pools; pool < pools + ML_BOUNCE_POLICY_COUNT; pool++) {
    ml_brief_acquire(&pool->lock);
    bytes += pool->list.stats.held_bytes;
    unlock_pool(pool);
  }
  return bytes;
}

/* ---- Caches ----
 *
 * The capped caches above the pools are one for each thread and device. They share their pool's
 * lock, because any thread may release a buffer. */

static pthread_key_t exit_key;

static ml_status dissolve_all(bounce_pool *pool) {
  while (caches[pool->policy]) dissolve(pool, &caches[pool->policy]);
  return ML_OK;
}

ml_status ml_bounce_cache_clear(ml_bounce_policy policy) {
  RETURN_WITH_POOL("cache_clear", policy, pool, dissolve_all(pool));
}

static void end_thread(void *unused) {
  (void)unused;
  for (unsigned policy = 0; policy < ML_BOUNCE_POLICY_COUNT; policy++)
    ml_bounce_cache_clear((ml_bounce_policy)policy);
}

static void create_exit_key(void) { pthread_key_create(&exit_key, end_thread); }

static ml_status find_cache(bounce_pool *pool, ml_device device, ml_free_list **list) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (device == ML_NO_DEVICE) device = ml_current_device();
  if (device != ML_NO_DEVICE && !ml_is_open(device)) return ml_fail_no_device(device);
  cache **link = &caches[pool->policy];
  while (*link && (*link)->device != device) link = &(*link)->next;

  if (!*link) {
    dissolve_closed_caches(pool);
    for (link = &caches[pool->policy]; *link;) link = &(*link)->next;
    pthread_once(&once, create_exit_key);
    if (pthread_setspecific(exit_key, caches) == 0) *link = malloc(sizeof **link);
    if (!*link) return ml_fail_no_host_memory();
    **link = (cache){.list = {.below = &pool->list}, .device = device};
  }
  *list = &(*link)->list;
  return ML_OK;
}

static ml_status try_get(bounce_pool *pool, ml_device device, ml_buffer *buffer) {
  uint64_t size;
  ml_pinner pinner;
  ml_free_list *list;
  ML_TRY(ml_require(buffer));
  ML_TRY(ml_read_buffer_size(&size));
  ML_TRY(ml_find_pinner(pool->policy, device, &pinner));
  ML_TRY(find_cache(pool, device, &list));
  ml_list_resize(list, size);
  /* At the cap, a buffer that is overlooked cannot be made up for with a new one. */
  (ml_list_count(list) >= pool->cache_cap ? ml_list_poll : ml_list_poll_if_due)(list);
  ml_list_shrink(list, pool->cache_cap);

  ml_buffer_record *record = ml_list_lend(list, pinner);
  if (!record && ml_list_count(list) < pool->cache_cap) {
    ML_TRY(draw_buffer(pool, pinner, device, size, &record));
    ml_list_admit(list, record);
    list->stats.misses++;
  }
  *buffer = record ? lease_buffer(pool, record) : (ml_buffer){0};
  return ML_OK;
}

ml_status ml_bounce_cache_try_get(ml_bounce_policy policy, ml_device device, ml_buffer *buffer) {
  RETURN_WITH_POOL("try_get", policy, pool, try_get(pool, device, buffer));
}

static ml_status read_stats(bounce_pool *pool, ml_device device, ml_bounce_stats *stats,
                            size_t size) {
  ml_free_list *list;
  ML_TRY(find_cache(pool, device, &list));
  return give_list_stats(list, stats, size);
}

ml_status ml_bounce_cache_get_stats_sized(ml_bounce_policy policy, ml_device device,
                                          ml_bounce_stats *stats, size_t size) {
  RETURN_WITH_POOL("cache_stats", policy, pool, read_stats(pool, device, stats, size));
}

static ml_status read_cap(const bounce_pool *pool, uint64_t *buffers) {
  ML_TRY(ml_require(buffers));
  *buffers = pool->cache_cap;
  return ML_OK;
}

ml_status ml_bounce_cache_cap(ml_bounce_policy policy, uint64_t *buffers) {
  RETURN_WITH_POOL("cache_cap", policy, pool, read_cap(pool, buffers));
}

static ml_status set_cap(bounce_pool *pool, uint64_t buffers) {
  if (buffers == 0) return ml_fail(ML_INVALID_ARGUMENT, "a cache's cap must be at least 1");
  pool->cache_cap = buffers;
  return ML_OK;
}

ml_status ml_bounce_cache_set_cap(ml_bounce_policy policy, uint64_t buffers) {
  RETURN_WITH_POOL("cache_set_cap", policy, pool, set_cap(pool, buffers));
}

/* ---- What the holder of a buffer can do with it ---- */

static ml_status resolve(const bounce_pool *pool, const ml_buffer *buffer,
                         ml_buffer_record **record) {
  if (!buffer->lease) return ml_fail(ML_INVALID_BLOCK, "the handle holds no buffer");
  *record = buffer->record < pool->records.count ? pool->records.items[buffer->record] : NULL;
  if (*record && (*record)->lease == buffer->lease) return ML_OK;
  return ml_fail(ML_INVALID_BLOCK, "the buffer was already returned to its pool");
}

static int by_stream_and_ticket(const void *left, const void *right) {
  const ml_event *a = left, *b = right;
  return a->stream != b->stream ? ml_compare(a->stream, b->stream)
                                : ml_compare(a->ticket, b->ticket);
}

/* Only a stream's last use matters. The others are dropped whenever the array is full, and as much
 * room is made as then remains in use, so a use costs the same however many streams there are. */
static ml_status reserve_use(ml_buffer_record *record) {
  ml_event *uses = record->uses.items;
  size_t count = record->uses.count, kept = 0;
  if (count < record->uses.capacity) return ML_OK;
  if (count > 0) qsort(uses, count, sizeof *uses, by_stream_and_ticket);
  for (size_t i = 0; i < count; i++)
    if (i + 1 == count || uses[i].stream != uses[i + 1].stream) uses[kept++] = uses[i];
  record->uses.count = kept;
  return ml_array_reserve(&record->uses, kept + 1);
}

static ml_status release(bounce_pool *pool, ml_buffer *buffer, const ml_event *after) {
  if (!buffer->lease) return ML_OK;
  uint64_t size;
  ml_buffer_record *record;
  ML_TRY(resolve(pool, buffer, &record));
  ML_TRY(ml_read_buffer_size(&size));
  if (after) {
    ML_TRY(reserve_use(record));
    ml_array_push(&record->uses, *after);
  }
  record->lease = 0;
  buffer->data = NULL; /* The handle keeps its lease, so that a second release is refused. */
  ml_list_resize(record->list, size);
  ml_list_take_back(record->list, record);
  return ML_OK;
}

ml_status ml_buffer_release(ml_buffer *buffer) {
  ML_TRY(ml_finish("buffer_release", ml_require(buffer)));
  RETURN_WITH_POOL("buffer_release", buffer->policy, pool, release(pool, buffer, NULL));
}

ml_status ml_buffer_release_after(ml_buffer *buffer, ml_stream stream) {
  ml_event event;
  ML_TRY(ml_finish("buffer_release", ml_require(buffer)));
  ML_TRY(ml_finish("buffer_release", ml_stream_record(stream, &event)));
  RETURN_WITH_POOL("buffer_release", buffer->policy, pool, release(pool, buffer, &event));
}

static ml_status move(ml_buffer *to, ml_buffer *from) {
  ML_TRY(ml_require(to));
  ML_TRY(ml_require(from));
  if (to == from) return ML_OK;
  if (to->data) ML_TRY(ml_buffer_release(to));
  *to = *from;
  *from = (ml_buffer){0};
  return ML_OK;
}

ml_status ml_buffer_move(ml_buffer *to, ml_buffer *from) {
  return ml_finish("buffer_move", move(to, from));
}

/* The pool's lock is released meanwhile, since a copy from ordinary memory may wait. */
static ml_status queue_copy(bounce_pool *pool, const ml_buffer *buffer, ml_stream stream,
                            ml_direction direction, const ml_buffer_copy *copy) {
  ml_buffer_record *record;
  ML_TRY(resolve(pool, buffer, &record));
  ml_bounce_memory memory = record->memory;
  ML_TRY(ml_check_bounds(copy->buffer_offset, copy->bytes, "buffer", memory.size));
  ML_TRY(reserve_use(record));

  ml_event done = {0};
  ml_brief_release(&pool->lock);
  ml_status status = ml_queue_host_copy(stream, (ml_host_end){memory.data, memory.pinner.ops},
                                        direction, copy, &done);
  ml_brief_acquire(&pool->lock);
  if (done.stream && record->lease == buffer->lease && reserve_use(record) == ML_OK)
    ml_array_push(&record->uses, done);
  return status;
}

ml_status ml_buffer_copy_sized(const ml_buffer *buffer, ml_stream stream, bool to_device,
                               const ml_buffer_copy *copy, size_t size) {
  ml_buffer_copy wanted;
  ML_TRY(ml_finish("copy", ml_require(buffer)));
  ML_TRY(ml_finish("copy", ml_require(copy)));
  ml_copy_sized(&wanted, sizeof wanted, copy, size);
  RETURN_WITH_POOL(
      "copy", buffer->policy, pool,
      queue_copy(pool, buffer, stream, to_device ? ML_TO_DEVICE : ML_FROM_DEVICE, &wanted));
}

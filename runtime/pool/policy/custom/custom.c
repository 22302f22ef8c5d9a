/* A caller's policy, which is trusted in nothing. The *placer* keeps its segments and free blocks,
 * and checks each choice. A segment's number is the rank of its blocks, and each group has an
 * arena.
 */
#include "pool/policy/custom/custom.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/options.h"
#include "pool/cache.h"
#include "pool/inflight.h"
#include "pool/policy/custom/placer.h"
#include "pool/private.h"

enum { RECORDS_FOR_A_CLAIM = 3 }; /* One for each side of the block, and one if its own is spent. */

ml_status ml_placer_fail_to_find(const char *kind, uint64_t number, uint64_t last) {
  return ml_fail(ML_INVALID_ARGUMENT, "%s %" PRIu64 " %s", kind, number,
                 number > 0 && number <= last ? "has been released" : "does not exist");
}

ml_status ml_placer_find_segment(const ml_placer *self, ml_segment number,
                                 const ml_placer_segment **segment) {
  *segment = ml_placer_segment_at(self, number);
  if (*segment) return ML_OK;
  return ml_placer_fail_to_find("segment", number, self->pool->records.last_rank);
}

static bool holds(const ml_fit *range, ml_fit byte) {
  return range->rank == byte.rank && range->address - byte.address < range->size;
}

/* The free block that holds a byte of the segment, if that byte is free. */
static ml_index free_block_at(const ml_placer *self, const ml_placer_segment *segment,
                              uint64_t offset) {
  ml_fit byte = {.rank = segment->number, .address = segment->address + offset};
  const ml_fit *range = ml_fit_tree_first(&self->groups.items[segment->arena].free_ranges, byte);
  return range && holds(range, byte) ? range->number : ML_NONE;
}

static ml_extent extent_of(const ml_placer *self, ml_index block) {
  const ml_record *record = ml_pool_record(self->pool, block);
  return (ml_extent){record->rank,
                     record->address - ml_placer_segment_at(self, record->rank)->address,
                     record->size};
}

/* Makes it certain that the group can have a new segment, or a block cut out of a free one. */
static ml_status reserve_piece(ml_placer *self, ml_placer_group *group) {
  ML_TRY(ml_records_reserve(&self->pool->records, RECORDS_FOR_A_CLAIM));
  return ml_fit_tree_provide(&group->free_ranges, group->pieces + 1);
}

static ml_placer_group *group_of(const ml_placer *self, ml_index block) {
  return &self->groups.items[ml_pool_record(self->pool, block)->arena];
}

static ml_fit range_of(const ml_placer *self, ml_index block) {
  const ml_record *record = ml_pool_record(self->pool, block);
  return (ml_fit){record->address + record->size - 1, record->size, block, record->rank};
}

static void unlist_if_free(ml_placer *self, ml_index block) {
  if (ml_pool_record(self->pool, block)->state == ML_FREE)
    ml_fit_tree_remove(&group_of(self, block)->free_ranges, range_of(self, block));
}

static void take(ml_placer *self, ml_index block) {
  unlist_if_free(self, block);
  ml_cache_take(self->pool, block);
}

static void put(ml_placer *self, ml_index block) {
  unlist_if_free(self, ml_pool_record(self->pool, block)->before);
  unlist_if_free(self, ml_pool_record(self->pool, block)->after);
  ml_cache_put(self->pool, block);
  ml_fit_tree_put(&group_of(self, block)->free_ranges, range_of(self, block));
}

static void give_back(ml_pool *pool, ml_index detached) {
  bool is_reserved = ml_range_at(pool, ml_pool_record(pool, detached)->address) != NULL;
  (is_reserved ? ml_page_table_unreserve : ml_cache_release)(pool, detached);
}

/* Gives back a free block that is a whole segment. */
static void release_block(ml_placer *self, ml_index block) {
  uint32_t position =
      ml_map_take(&self->segments_by_number, ml_pool_record(self->pool, block)->rank);
  ml_placer_segment last = self->segments.items[--self->segments.count];
  self->segments.items[position] = last;
  /* The map has just lost a key, so this cannot make it grow. */
  if (position < self->segments.count) ml_map_put(&self->segments_by_number, last.number, position);
  group_of(self, block)->pieces--;
  take(self, block);
  give_back(self->pool, block);
}

/* ---- What a policy may ask ---- */

ml_status ml_placer_require_request(const ml_placer *self) {
  ML_TRY(ml_require(self));
  if (self->request) return ML_OK;
  return ml_fail(ML_INVALID_ARGUMENT, "the pool grows and is searched only while placing");
}

static uint64_t group_key(const ml_placer *self, uint32_t name) {
  return (uint64_t)name << 32 | ml_placer_owner(self);
}

/* ML_OUT_OF_MEMORY if the group has never had a segment. */
static ml_status find_arena(const ml_placer *self, const char *group, uint32_t *arena) {
  ML_TRY(ml_placer_require_request(self));
  uint32_t name;
  if (!ml_intern_find(&self->group_names, group ? group : "", &name)) return ML_OUT_OF_MEMORY;
  *arena = ml_map_get(&self->arenas_by_name_and_stream, group_key(self, name));
  return *arena == ML_MAP_NONE ? ML_OUT_OF_MEMORY : ML_OK;
}

static ml_status provide_arena(ml_placer *self, const char *group, uint32_t *arena) {
  ml_status status = find_arena(self, group, arena);
  if (status != ML_OUT_OF_MEMORY) return status;
  if (self->groups.count == ML_MAX_GROUPS)
    return ml_fail(ML_LIMIT_REACHED, "a pool has at most %d groups", ML_MAX_GROUPS);
  uint32_t name;
  *arena = (uint32_t)self->groups.count;
  ML_TRY(ml_intern(&self->group_names, group ? group : "", &name));
  ML_TRY(ml_array_reserve(&self->groups, 1));
  ML_TRY(ml_map_put(&self->arenas_by_name_and_stream, group_key(self, name), *arena));
  ml_placer_group added = {.name = self->group_names.strings.items[name],
                           .stream = ml_placer_owner(self)};
  ml_array_push(&self->groups, added);
  return ML_OK;
}

static ml_status give_range(const ml_placer *self, ml_index block, ml_extent *range) {
  if (!block) return ML_OUT_OF_MEMORY;
  *range = extent_of(self, block);
  return ML_OK;
}

typedef ml_status segment_maker(ml_pool *pool, uint32_t arena, uint64_t bytes, ml_index *block);

static ml_status add_segment(ml_placer *self, segment_maker *make, uint64_t bytes,
                             const char *group, ml_extent *range) {
  uint32_t arena;
  ML_TRY(ml_require(range));
  ML_TRY(provide_arena(self, group, &arena));
  if (bytes == 0) return ml_fail(ML_INVALID_ARGUMENT, "a segment cannot be empty");
  if (bytes > ML_MAX_CAPACITY) return ML_OUT_OF_MEMORY;
  if (self->pool->records.last_rank == UINT32_MAX)
    return ml_fail(ML_LIMIT_REACHED, "a pool makes fewer than 2^32 segments");
  ML_TRY(reserve_piece(self, &self->groups.items[arena]));
  ML_TRY(ml_array_reserve(&self->segments, 1));

  ml_index block;
  ML_TRY(make(self->pool, arena, bytes, &block));
  const ml_record *record = ml_pool_record(self->pool, block);
  ml_status status =
      ml_map_put(&self->segments_by_number, record->rank, (uint32_t)self->segments.count);
  if (status != ML_OK) {
    give_back(self->pool, block);
    return status;
  }
  ml_placer_segment added = {record->address, bytes, record->rank, arena,
                             ml_range_at(self->pool, record->address)};
  ml_array_push(&self->segments, added);
  group_of(self, block)->pieces++;
  put(self, block);
  return give_range(self, block, range);
}

static ml_status reserve(ml_placer *self, uint64_t bytes, const char *group, ml_extent *range) {
  ML_TRY(ml_placer_require_request(self));
  if (bytes > ML_MAX_RESERVATION) return ML_OUT_OF_MEMORY;
  ML_TRY(ml_placer_check_granules(self, "the size", bytes));
  return add_segment(self, ml_page_table_reserve, bytes, group, range);
}

static ml_status best_fit(const ml_placer *self, uint64_t bytes, const char *group,
                          ml_extent *range) {
  uint32_t arena;
  ML_TRY(ml_require(range));
  ML_TRY(find_arena(self, group, &arena));
  if (bytes > ML_MAX_CAPACITY) return ML_OUT_OF_MEMORY;
  return give_range(self, ml_cache_best_fit(self->pool, arena, bytes), range);
}

static ml_status first_fit(const ml_placer *self, uint64_t bytes, const char *group,
                           ml_extent after, ml_extent *range) {
  uint32_t arena;
  ML_TRY(ml_require(range));
  ML_TRY(find_arena(self, group, &arena));
  if (after.segment > UINT32_MAX) return ML_OUT_OF_MEMORY;
  ml_fit start = {.rank = (uint32_t)after.segment, .size = bytes};
  const ml_placer_segment *segment = ml_placer_segment_at(self, after.segment);
  if (segment) start.address = segment->address + ml_min(after.offset, segment->size);
  const ml_fit_tree *ranges = &self->groups.items[arena].free_ranges;
  const ml_fit *found = ml_fit_tree_first(ranges, start);
  if (found && holds(found, start)) {
    start.address = found->address + 1;
    found = ml_fit_tree_first(ranges, start);
  }
  return give_range(self, found ? found->number : ML_NONE, range);
}

ml_status ml_placer_grow(ml_placer *pool, uint64_t bytes, const char *group, ml_extent *range) {
  return ml_placer_finish_search("grow", add_segment(pool, ml_cache_grow, bytes, group, range));
}

ml_status ml_placer_reserve(ml_placer *pool, uint64_t bytes, const char *group, ml_extent *range) {
  return ml_placer_finish_search("reserve", reserve(pool, bytes, group, range));
}

ml_status ml_placer_best_fit(ml_placer *pool, uint64_t bytes, const char *group, ml_extent *range) {
  return ml_placer_finish_search("best_fit", best_fit(pool, bytes, group, range));
}

ml_status ml_placer_first_fit(ml_placer *pool, uint64_t bytes, const char *group,
                              const ml_extent *after, ml_extent *range) {
  return ml_placer_finish_search(
      "first_fit", first_fit(pool, bytes, group, after ? *after : (ml_extent){0}, range));
}

/* The free block that is all of the segment, if there is one. */
static ml_index idle_block(const ml_placer *self, const ml_placer_segment *segment) {
  ml_index block = free_block_at(self, segment, 0);
  return block && ml_is_whole_segment(ml_pool_record(self->pool, block)) ? block : ML_NONE;
}

bool ml_placer_is_idle(const ml_placer *pool, ml_segment segment) {
  const ml_placer_segment *found = pool ? ml_placer_segment_at(pool, segment) : NULL;
  return found && idle_block(pool, found);
}

static ml_status release(ml_placer *self, ml_segment number) {
  const ml_placer_segment *segment;
  ML_TRY(ml_require(self));
  ML_TRY(ml_placer_find_segment(self, number, &segment));
  ml_index block = idle_block(self, segment);
  if (!block)
    return ml_fail(ML_INVALID_ARGUMENT,
                   "segment %" PRIu64 " is in use: a block in it is live or in flight", number);
  release_block(self, block);
  return ML_OK;
}

ml_status ml_placer_release(ml_placer *pool, ml_segment segment) {
  return ml_finish("release", release(pool, segment));
}

uint64_t ml_placer_headroom(const ml_placer *pool) {
  if (!pool) return 0;
  pool->pool->has_shown_headroom = true;
  return ml_cache_headroom(pool->pool);
}

/* ---- Holding a policy's choice against the pool's records ---- */

/* The lowest block in use from an address on. It scans, but only to word a refusal. */
static ml_index first_in_use(const ml_pool *pool, uint32_t segment, uint64_t address) {
  ml_index block = 1;
  for (;; block++) {
    const ml_record *record = ml_pool_record(pool, block);
    if (record->state != ML_SPARE && record->rank == segment &&
        address - record->address < record->size)
      return record->state == ML_FREE ? record->after : block;
  }
}

static ml_status refuse_overlap(const ml_placer *self, const ml_placer_segment *segment,
                                uint64_t offset) {
  ml_index other = first_in_use(self->pool, segment->number, segment->address + offset);
  ml_extent taken = extent_of(self, other);
  const ml_record *record = ml_pool_record(self->pool, other);
  bool is_live = record->state == ML_LIVE || ml_is_private_arena(record->arena);
  return ml_fail(ML_INVALID_ARGUMENT,
                 "it overlaps the %s block of %" PRIu64 " bytes at offset %" PRIu64,
                 is_live ? "live" : "in-flight", taken.size, taken.offset);
}

static ml_interval addresses_of(const ml_placer_segment *segment, ml_extent extent) {
  uint64_t first = segment->address + extent.offset;
  return (ml_interval){first, first + extent.size};
}

static bool is_within(const ml_placer_segment *segment, ml_extent extent) {
  return extent.offset <= segment->size && extent.size <= segment->size - extent.offset;
}

/* The free block that holds all of an extent within the segment, if there is one. */
static ml_index free_block_around(const ml_placer *self, const ml_placer_segment *segment,
                                  ml_extent extent) {
  ml_index block = free_block_at(self, segment, extent.offset);
  const ml_record *record = ml_pool_record(self->pool, block);
  bool has_all = block && addresses_of(segment, extent).end <= record->address + record->size;
  return has_all ? block : ML_NONE;
}

static ml_obstacle find_obstacle(const ml_placer *self, const ml_placer_segment *segment,
                                 ml_extent extent, uint64_t *address) {
  if (!segment->range) return ML_NO_OBSTACLE;
  return ml_page_table_find_obstacle(self->pool, segment->range, addresses_of(segment, extent),
                                     address);
}

bool ml_placer_is_free(const ml_placer *pool, ml_extent extent) {
  const ml_placer_segment *segment = pool ? ml_placer_segment_at(pool, extent.segment) : NULL;
  uint64_t address;
  return segment && is_within(segment, extent) && free_block_around(pool, segment, extent) &&
         find_obstacle(pool, segment, extent, &address) == ML_NO_OBSTACLE;
}

/* Finds the free block that holds all of the choice. */
static ml_status find_room(const ml_placer *self, ml_extent chosen, ml_index *room) {
  const ml_request *request = self->request;
  const ml_placer_segment *segment;
  ML_TRY(ml_placer_find_segment(self, chosen.segment, &segment));
  if (chosen.size < request->bytes)
    return ml_fail(ML_INVALID_ARGUMENT, "it is smaller than the request of %" PRIu64 " bytes",
                   request->bytes);
  if (!is_within(segment, chosen))
    return ml_fail(ML_INVALID_ARGUMENT,
                   "it reaches outside the segment, which has %" PRIu64 " bytes", segment->size);
  unsigned owner = self->groups.items[segment->arena].stream;
  if (self->hooks->per_stream && owner != request->stream)
    return ml_fail(ML_INVALID_ARGUMENT, "the segment is stream %u's, and the request stream %u's",
                   owner, (unsigned)request->stream);

  *room = free_block_around(self, segment, chosen);
  if (!*room) return refuse_overlap(self, segment, chosen.offset);
  uint64_t address;
  ml_obstacle obstacle = find_obstacle(self, segment, chosen, &address);
  return obstacle ? ml_placer_refuse_obstacle(self, segment, obstacle, address) : ML_OK;
}

static ml_status judge(const ml_placer *self, ml_extent chosen, ml_index *room) {
  ML_TRY(ml_placer_require_request(self));
  ml_status status = find_room(self, chosen, room);
  if (status == ML_OK) return ML_OK;
  return ml_fail(status,
                 "a block of %" PRIu64 " bytes at offset %" PRIu64 " of segment %" PRIu64
                 " is refused: %s",
                 chosen.size, chosen.offset, chosen.segment, ml_last_error_cause());
}

ml_status ml_placer_check(const ml_placer *pool, ml_extent block) {
  ml_index room;
  return ml_finish("check", judge(pool, block, &room));
}

/* Makes a detached block of the choice, or says what is wrong with it. */
static ml_status claim(ml_placer *self, ml_extent chosen, ml_index *block) {
  ML_TRY(judge(self, chosen, block));
  ML_TRY(reserve_piece(self, group_of(self, *block)));
  const ml_placer_segment *segment = ml_placer_segment_at(self, chosen.segment);
  ml_interval addresses = addresses_of(segment, chosen);
  if (segment->range) ML_TRY(ml_page_table_use(self->pool, segment->range, addresses));

  group_of(self, *block)->pieces++;
  ml_records *records = &self->pool->records;
  uint64_t lead = addresses.first - records->items[*block].address;
  take(self, *block);
  if (lead > 0) put(self, ml_records_cut_front(records, *block, lead));
  if (records->items[*block].size > chosen.size)
    put(self, ml_records_cut_back(records, *block, chosen.size));
  return ML_OK;
}

/* Adds their number to `count`. */
static ml_status check_free_ranges(const ml_placer *self, uint32_t arena, uint64_t *count) {
  const ml_fit_tree *ranges = &self->groups.items[arena].free_ranges;
  for (const ml_fit *each = ml_fit_tree_first(ranges, (ml_fit){0}); each;
       each = ml_fit_tree_next(ranges, each), ++*count) {
    const ml_record *block = ml_pool_record(self->pool, each->number);
    ML_INVARIANT(block->state == ML_FREE && block->arena == arena && block->rank == each->rank);
    ML_INVARIANT(block->size == each->size && block->address + block->size - 1 == each->address);
  }
  return ML_OK;
}

static ml_status check(const ml_pool *pool) {
  const ml_placer *self = pool->policy_state;
  uint64_t listed = 0, free_blocks = 0, segments = 0;
  for (uint32_t arena = 0; arena < self->groups.count; arena++)
    ML_TRY(check_free_ranges(self, arena, &listed));
  for (ml_index index = 1; index < pool->records.count; index++) {
    const ml_record *block = ml_pool_record(pool, index);
    if (block->state == ML_SPARE || block->state == ML_ADOPTED) continue;
    const ml_placer_segment *segment = ml_placer_segment_at(self, block->rank);
    ML_INVARIANT(segment && segment->number == block->rank);
    ML_INVARIANT(segment->arena == ml_placed_arena(pool, block));
    ML_INVARIANT(block->before || block->address == segment->address);
    ML_INVARIANT(block->after || block->address + block->size == segment->address + segment->size);
    free_blocks += block->state == ML_FREE;
    segments += !block->before;
  }
  ML_INVARIANT(listed == free_blocks && segments == self->segments.count);
  return ML_OK;
}

/* ---- What the pool asks and tells ---- */

ml_status ml_policy_fail(const char *cause) {
  return ml_fail(ML_INVALID_ARGUMENT, "%s", cause ? cause : "it failed");
}

/* Makes sure that the cause of a failure names the policy. */
static ml_status blame(const ml_placer *self, ml_status status) {
  if (status == ML_OK || status == ML_OUT_OF_MEMORY || status == ML_INTERRUPTED) return status;
  const char *name = self->hooks->name, *cause = ml_last_error_cause();
  size_t length = strlen(name);
  bool is_named =
      strncmp(cause, name, length) == 0 && (cause[length] == ':' || cause[length] == ' ');
  return is_named ? status : ml_fail(status, "%s: %s", name, cause);
}

/* For a hook that is called while the pool takes memory back. */
static void defer(ml_placer *self, ml_status status) {
  if (status == ML_OUT_OF_MEMORY) status = ml_policy_fail("only `place` can be out of memory");
  ml_pool_defer(self->pool, blame(self, status));
}

/* Only `start` is told whose options these are. */
static ml_status configure(void *state, const char *options) {
  ml_placer *self = state;
  self->options = strdup(options);
  return self->options ? ML_OK : ml_fail_no_host_memory();
}

static ml_status start(ml_pool *pool) {
  ml_placer *self = pool->policy_state;
  const ml_policy_definition *hooks = &((const ml_custom_policy *)pool->policy)->definition;
  self->hooks = hooks;
  self->state = hooks->context;
  self->pool = pool;
  pool->records.tie_rule = ML_TIES_BY_SEGMENT_AGE;
  if (hooks->create) {
    ML_TRY(blame(self, hooks->create(hooks->context, self->options, &self->state)));
    self->is_created = true;
  } else {
    ml_status status = ml_parse_options(self->options, NULL, 0, NULL);
    if (status != ML_OK)
      return ml_fail(status, "%s policy: %s", hooks->name, ml_last_error_cause());
  }
  return hooks->start ? blame(self, hooks->start(self->state, self)) : ML_OK;
}

static void destroy(void *state) {
  ml_placer *self = state;
  if (self->is_created && self->hooks->destroy) self->hooks->destroy(self->state);
  for (size_t i = 0; i < self->groups.count; i++) free(self->groups.items[i].free_ranges.items);
  free(self->segments.items);
  free(self->groups.items);
  ml_map_destroy(&self->segments_by_number);
  ml_map_destroy(&self->arenas_by_name_and_stream);
  ml_interner_destroy(&self->group_names);
  free(self->scope.items);
  free(self->options);
}

static void retire(ml_pool *pool, ml_index block) {
  ml_placer *self = pool->policy_state;
  ml_extent freed = extent_of(self, block);
  const ml_placer_segment *segment = ml_placer_segment_at(self, freed.segment);
  if (segment->range) ml_page_table_end_use(pool, segment->range, addresses_of(segment, freed));
  group_of(self, block)->pieces--;
  put(self, block);
  if (self->hooks->freed) defer(self, self->hooks->freed(self->state, self, freed));
  ml_page_table_settle(pool);
}

static void release_idle_pages(ml_placer *self) {
  const ml_page_table *table = self->pool->page_table;
  for (uint32_t stream = 0; table && stream < table->idle.count; stream++)
    for (ml_page_entry *page; (page = ml_longest_idle_page(self->pool, stream));) {
      ml_page number = page->key.address;
      ml_page_release(self->pool, page);
      if (self->hooks->released_page)
        defer(self, self->hooks->released_page(self->state, self, number));
    }
}

static void release_cache(ml_pool *pool) {
  ml_placer *self = pool->policy_state;
  release_idle_pages(self);
  for (ml_index block; (block = pool->idle.first);) {
    ml_segment segment = ml_pool_record(pool, block)->rank;
    release_block(self, block);
    if (self->hooks->released) defer(self, self->hooks->released(self->state, self, segment));
  }
  ml_page_table_settle(pool);
}

static ml_status ask(ml_pool *pool, const ml_request *request, ml_index *block) {
  ml_placer *self = pool->policy_state;
  ML_TRY(ml_pool_report_deferred(pool));
  ml_policy_request asked = {.bytes = request->bytes, .stream = request->stream};
  if (request->tag != ML_NO_TAG) asked.tag = ml_tag_name(&pool->tags, request->tag);
  ml_extent chosen = {0};
  self->request = request;
  ml_status status = self->hooks->place(self->state, self, &asked, &chosen);
  if (status == ML_OK) status = claim(self, chosen, block);
  self->request = NULL;
  ml_page_table_settle(pool);
  return blame(self, status);
}

static bool has_idle_pages(const ml_pool *pool) {
  return pool->page_table && pool->page_table->idle_count > 0;
}

static ml_status place_now(ml_pool *pool, const ml_request *request, ml_index *block) {
  ml_status status = ask(pool, request, block);
  if (status != ML_OUT_OF_MEMORY || !(pool->idle.first || has_idle_pages(pool))) return status;
  release_cache(pool);
  status = ask(pool, request, block);
  if (status != ML_OUT_OF_MEMORY || !has_idle_pages(pool)) return status;
  release_cache(pool); /* A block that failed part of the way must not keep the device full. */
  ML_TRY(ml_pool_report_deferred(pool));
  return status;
}

static ml_status place(ml_pool *pool, ml_request *request, ml_index *block) {
  if (request->bytes > ML_MAX_CAPACITY) return ML_OUT_OF_MEMORY;
  ml_status status = place_now(pool, request, block);
  if (status != ML_OUT_OF_MEMORY) return status;
  ml_room at_least = {.block = request->bytes, .growth = request->bytes};
  return ml_wait_and_retry(pool, request, at_least, place_now, block);
}

static ml_arena_label label(const ml_pool *pool, uint32_t arena) {
  const ml_placer *self = pool->policy_state;
  if (arena == ML_NO_ARENA) return (ml_arena_label){.pool = "unmapped"};
  const ml_placer_group *group = &self->groups.items[arena];
  return (ml_arena_label){.pool = *group->name ? group->name : NULL,
                          .has_stream = self->hooks->per_stream,
                          .stream = group->stream};
}

ml_custom_policy *ml_custom_policy_of(const ml_policy_definition *definition) {
  ml_custom_policy *policy =
      malloc(sizeof *policy + sizeof ML_CUSTOM_PREFIX + strlen(definition->name));
  if (!policy) return NULL;
  char *name = stpcpy(policy->recorded_name, ML_CUSTOM_PREFIX);
  memcpy(name, definition->name, strlen(definition->name) + 1);
  policy->definition = *definition;
  policy->definition.name = name;
  policy->base = (ml_policy){
      .name = name,
      .recorded_name = policy->recorded_name,
      .state_size = sizeof(ml_placer),
      .shares_between_streams = !definition->per_stream,
      .retires_lazily = true,
      .configure = configure,
      .place = place,
      .retire = retire,
      .start = start,
      .destroy = destroy,
      .release_cache = release_cache,
      .label = label,
      .check = check,
  };
  return policy;
}

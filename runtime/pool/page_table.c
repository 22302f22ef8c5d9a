#include "pool/page_table.h"

#include <stdlib.h>

#include "memlab/policy.h"
#include "memlab/units.h"
#include "pool/cache.h"
#include "pool/private.h"

#define LEAST_GRANULE (2 * ML_MIB) /* As on a card, though a replay's device would allow less. */

static const ml_page_ops *ops_of(const ml_pool *pool) { return pool->backend->ops->pages; }

ml_status ml_page_table_provide(ml_pool *pool) {
  if (pool->page_table) return ML_OK;
  if (!ops_of(pool)) return ml_fail(ML_NOT_SUPPORTED, "the device has no virtual memory");
  uint64_t granularity;
  ML_TRY(pool->backend->ops->ranges->granularity(pool->backend, &granularity));
  pool->page_table = calloc(1, sizeof *pool->page_table);
  if (!pool->page_table) return ml_fail_no_host_memory();
  pool->page_table->granule = ml_round_up_to_multiple(LEAST_GRANULE, granularity);
  return ML_OK;
}

/* ---- Where bytes are counted ---- */

static void note(const ml_pool *pool, uint64_t address, uint64_t bytes, bool is_counted) {
  if (ops_of(pool)->note_counted)
    ops_of(pool)->note_counted(pool->backend, address, bytes, is_counted);
}

static void note_move(const ml_pool *pool, uint64_t from, uint64_t to, uint64_t bytes) {
  note(pool, from, bytes, false);
  note(pool, to, bytes, true);
}

/* Most pages are mapped again at once, so the backend hears of them only if they are left. */
void ml_page_table_settle(ml_pool *pool) {
  ml_page_table *table = pool->page_table;
  if (!table || table->noted_bytes == table->unmapped_bytes) return;
  note(pool, ML_UNMAPPED_ADDRESS + table->noted_bytes, table->unmapped_bytes - table->noted_bytes,
       true);
  table->noted_bytes = table->unmapped_bytes;
}

static void take_unmapped(ml_pool *pool, uint64_t bytes) {
  ml_page_table *table = pool->page_table;
  table->unmapped_bytes -= bytes;
  if (table->noted_bytes <= table->unmapped_bytes) return;
  note(pool, ML_UNMAPPED_ADDRESS + table->unmapped_bytes,
       table->noted_bytes - table->unmapped_bytes, false);
  table->noted_bytes = table->unmapped_bytes;
}

/* Whether a block has the first of these offsets in the page through another mapping. Narrows them
 * to offsets with that answer. */
static bool is_used_elsewhere(const ml_page_table *table, const ml_page_mapping *own,
                              ml_interval *offsets) {
  if (own->page->used_bytes == own->used_bytes) return false;
  for (const ml_page_mapping *other = own->page->home; other; other = other->next) {
    if (other == own || other->used_bytes == 0) continue;
    ml_interval alike = {other->address + offsets->first, other->address + offsets->end};
    bool is_used = ml_intervals_find(&table->used, alike.first, &alike);
    offsets->end = alike.end - other->address;
    if (is_used) return true;
  }
  return false;
}

static void unlink_mapping(const ml_page_mapping *mapping) {
  *(mapping->previous ? &mapping->previous->next : &mapping->page->home) = mapping->next;
  if (mapping->next) mapping->next->previous = mapping->previous;
}

/* After a mapping, or for null as the home. */
static void link_mapping(ml_page_mapping *mapping, ml_page_mapping *previous) {
  ml_page_mapping **link = previous ? &previous->next : &mapping->page->home;
  mapping->previous = previous;
  mapping->next = *link;
  if (*link) (*link)->previous = mapping;
  *link = mapping;
}

/* No block uses the present home. */
static void move_home(const ml_pool *pool, ml_page_mapping *to) {
  const ml_page_mapping *from = to->page->home;
  for (ml_interval part = {0}; part.end < to->page->size;) {
    part = (ml_interval){part.end, to->page->size};
    if (!is_used_elsewhere(pool->page_table, from, &part))
      note_move(pool, from->address + part.first, to->address + part.first, part.end - part.first);
  }
  unlink_mapping(to);
  link_mapping(to, NULL);
}

/* ---- Pages ---- */

static void list_idle(ml_page_table *table, ml_page_entry *page) {
  ml_idle_pages *idle = &table->idle.items[page->stream];
  page->earlier = idle->last;
  page->later = NULL;
  *(idle->last ? &idle->last->later : &idle->first) = page;
  idle->last = page;
  table->idle_count++;
}

static void unlist_idle(ml_page_table *table, const ml_page_entry *page) {
  ml_idle_pages *idle = &table->idle.items[page->stream];
  *(page->earlier ? &page->earlier->later : &idle->first) = page->later;
  *(page->later ? &page->later->earlier : &idle->last) = page->earlier;
  table->idle_count--;
}

ml_page_entry *ml_page_numbered(const ml_pool *pool, uint64_t number) {
  return pool->page_table ? ml_range_tree_find(&pool->page_table->pages, number, 1) : NULL;
}

ml_page_entry *ml_longest_idle_page(const ml_pool *pool, uint32_t stream) {
  const ml_page_table *table = pool->page_table;
  return table && stream < table->idle.count ? table->idle.items[stream].first : NULL;
}

ml_status ml_page_create(ml_pool *pool, uint64_t bytes, uint16_t stream, ml_page_entry **page) {
  ml_page_table *table = pool->page_table;
  if (bytes > pool->limit - pool->reserved_bytes) return ML_OUT_OF_MEMORY;
  if (table->pages.count == ML_MAX_PAGES)
    return ml_fail(ML_LIMIT_REACHED, "a pool has at most %d pages", ML_MAX_PAGES);
  while (table->idle.count <= stream) ML_TRY(ml_array_append(&table->idle, (ml_idle_pages){0}));
  ml_page_entry made = {.key = {table->last_page + 1, 1}, .size = bytes, .stream = stream};
  ML_TRY(ops_of(pool)->create(pool->backend, bytes, &made.handle));
  ml_status status = ml_range_tree_add(&table->pages, &made, sizeof made);
  if (status != ML_OK) {
    ops_of(pool)->release(pool->backend, made.handle, bytes);
    return status;
  }
  *page = ml_page_numbered(pool, ++table->last_page);
  list_idle(table, *page);
  table->unmapped_bytes += bytes;
  pool->reserved_bytes += bytes;
  ml_peaks_lift(&pool->peaks.recent, ml_pool_gauges(pool));
  return ML_OK;
}

void ml_page_release(ml_pool *pool, ml_page_entry *page) {
  ML_ASSERT(page->used_bytes == 0);
  ml_page_table_settle(pool); /* So that the backend hears of a peak that ends here. */
  /* The home goes last, so that it need not move. */
  /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): each is unlinked before it is freed */
  while (page->home) ml_page_unmap(pool, page->home->next ? page->home->next : page->home);
  take_unmapped(pool, page->size);
  pool->reserved_bytes -= page->size;
  ops_of(pool)->release(pool->backend, page->handle, page->size);
  unlist_idle(pool->page_table, page);
  ml_range_tree_remove(&pool->page_table->pages, page);
}

/* ---- Mappings ---- */

enum { MOST_GRANULES = 1 << 25 }; /* Of all ranges. Each takes a pointer, mapped or not. */

static size_t granule_of(const ml_pool *pool, const ml_paged_range *range, uint64_t address) {
  return (address - range->span.address) / pool->page_table->granule;
}

ml_page_mapping *ml_mapping_at(const ml_pool *pool, const ml_paged_range *range, uint64_t address) {
  size_t granule = granule_of(pool, range, address);
  return granule < range->granules.count ? range->granules.items[granule] : NULL;
}

static uint64_t end_of(const ml_page_mapping *mapping) {
  return mapping->address + mapping->page->size;
}

static void set_granules(const ml_pool *pool, const ml_page_mapping *of, ml_page_mapping *value) {
  size_t end = granule_of(pool, of->range, end_of(of));
  for (size_t granule = granule_of(pool, of->range, of->address); granule < end; granule++)
    of->range->granules.items[granule] = value;
}

static ml_status extend_granules(ml_page_table *table, ml_paged_range *range, size_t end) {
  for (; range->granules.count < end; table->granule_count++) {
    if (table->granule_count == MOST_GRANULES)
      return ml_fail(ML_LIMIT_REACHED,
                     "a pool's reserved segments, each up to its last mapping, span at most %s",
                     ml_format_size(MOST_GRANULES * table->granule).text);
    ML_TRY(ml_array_append(&range->granules, NULL));
  }
  return ML_OK;
}

ml_status ml_page_map(ml_pool *pool, ml_paged_range *range, uint64_t address, ml_page_entry *page) {
  if (pool->page_table->mapping_count == ML_MAX_PAGE_MAPPINGS)
    return ml_fail(ML_LIMIT_REACHED, "a pool has at most %d mappings", ML_MAX_PAGE_MAPPINGS);
  ML_TRY(extend_granules(pool->page_table, range, granule_of(pool, range, address + page->size)));
  ml_page_mapping *mapping = malloc(sizeof *mapping);
  if (!mapping) return ml_fail_no_host_memory();
  ml_status status = ops_of(pool)->map(pool->backend, address, page->handle, page->size);
  if (status != ML_OK) {
    free(mapping);
    return status;
  }

  if (!page->home) {
    take_unmapped(pool, page->size);
    note(pool, address, page->size, true);
  }
  *mapping = (ml_page_mapping){.address = address, .page = page, .range = range};
  link_mapping(mapping, page->home);
  set_granules(pool, mapping, mapping);
  pool->page_table->mapping_count++;
  pool->page_table->step_count++;
  return ML_OK;
}

void ml_page_unmap(ml_pool *pool, ml_page_mapping *mapping) {
  ML_ASSERT(mapping->used_bytes == 0);
  const ml_page_entry *page = mapping->page;
  if (page->home == mapping && mapping->next) move_home(pool, mapping->next);
  unlink_mapping(mapping);
  if (!page->home) {
    note(pool, mapping->address, page->size, false);
    pool->page_table->unmapped_bytes += page->size;
  }
  ops_of(pool)->unmap(pool->backend, mapping->address, page->size);
  set_granules(pool, mapping, NULL);
  pool->page_table->mapping_count--;
  free(mapping);
}

/* ---- Ranges ---- */

ml_status ml_page_table_reserve(ml_pool *pool, uint32_t arena, uint64_t bytes, ml_index *block) {
  const ml_range_ops *ranges = pool->backend->ops->ranges;
  if (pool->page_table->ranges.count == ML_MAX_PAGES)
    return ml_fail(ML_LIMIT_REACHED, "a pool has at most %d reserved segments", ML_MAX_PAGES);
  ml_paged_range made = {.span.size = bytes};
  ML_TRY(ml_cache_provide_arena(pool, arena));
  ML_TRY(ranges->reserve(pool->backend, bytes, &made.span.address));
  ml_status status = ml_range_tree_add(&pool->page_table->ranges, &made, sizeof made);
  if (status == ML_OK)
    *block = ml_records_take_segment(&pool->records, made.span.address, bytes, arena);
  else
    ranges->unreserve(pool->backend, made.span.address, bytes);
  return status;
}

void ml_page_table_unreserve(ml_pool *pool, ml_index block) {
  ml_paged_range *range = ml_range_at(pool, ml_pool_record(pool, block)->address);
  for (size_t granule = 0; granule < range->granules.count; granule++)
    if (range->granules.items[granule]) ml_page_unmap(pool, range->granules.items[granule]);
  pool->backend->ops->ranges->unreserve(pool->backend, range->span.address, range->span.size);
  pool->page_table->granule_count -= range->granules.count;
  free((void *)range->granules.items);
  ml_range_tree_remove(&pool->page_table->ranges, range);
  ml_records_recycle(&pool->records, block);
}

static void abandon_page(void *entry, void *context) {
  const ml_pool *pool = context;
  const ml_page_entry *page = entry;
  for (ml_page_mapping *each = page->home, *next; each; each = next) {
    next = each->next;
    ops_of(pool)->unmap(pool->backend, each->address, page->size);
    free(each);
  }
  ops_of(pool)->release(pool->backend, page->handle, page->size);
}

static void abandon_range(void *entry, void *context) {
  ml_backend *backend = context;
  const ml_paged_range *range = entry;
  backend->ops->ranges->unreserve(backend, range->span.address, range->span.size);
  free((void *)range->granules.items);
}

void ml_page_table_destroy(ml_pool *pool) {
  ml_page_table *table = pool->page_table;
  if (!table) return;
  ml_range_tree_visit(&table->pages, abandon_page, pool);
  ml_range_tree_visit(&table->ranges, abandon_range, pool->backend);
  ml_range_tree_destroy(&table->pages);
  ml_range_tree_destroy(&table->ranges);
  free(table->idle.items);
  free(table->used.items);
  free(table);
}

/* ---- Blocks ---- */

/* The offsets in its page of those addresses that the mapping has, from the first on. */
static ml_interval offsets_in(const ml_page_mapping *mapping, uint64_t first, uint64_t end) {
  return (ml_interval){first - mapping->address, ml_min(end, end_of(mapping)) - mapping->address};
}

ml_obstacle ml_page_table_find_obstacle(const ml_pool *pool, const ml_paged_range *range,
                                        ml_interval block, uint64_t *address) {
  uint64_t search = ++pool->page_table->last_search;
  const ml_page_mapping *first = ml_mapping_at(pool, range, block.first), *mapping;
  for (*address = block.first; *address < block.end; *address = end_of(mapping)) {
    mapping = ml_mapping_at(pool, range, *address);
    if (!mapping) return ML_NOT_MAPPED;
    ml_page_entry *page = mapping->page;
    ml_interval wanted = offsets_in(mapping, *address, block.end), alike = wanted;

    /* A block may end in the page that it starts in, as in a ring, if it stops short of itself. */
    bool is_ring = page == first->page && wanted.end <= block.first - first->address;
    if (page->seen_by == search && !is_ring) return ML_MAPPED_TWICE;
    page->seen_by = search;
    if (wanted.end - wanted.first > page->size - page->used_bytes ||
        is_used_elsewhere(pool->page_table, mapping, &alike) || alike.end < wanted.end)
      return ML_USED_ELSEWHERE;
  }
  return ML_NO_OBSTACLE;
}

ml_status ml_page_table_use(ml_pool *pool, const ml_paged_range *range, ml_interval block) {
  ml_page_table *table = pool->page_table;
  size_t most_intervals = table->block_count + 2; /* So that ending a use cannot fail. */
  if (most_intervals > table->used.count)
    ML_TRY(ml_array_reserve(&table->used, most_intervals - table->used.count));

  for (uint64_t address = block.first, bytes; address < block.end; address += bytes) {
    ml_page_mapping *mapping = ml_mapping_at(pool, range, address);
    ml_page_entry *page = mapping->page;
    ml_interval offsets = offsets_in(mapping, address, block.end);
    bytes = offsets.end - offsets.first;
    if (page->home != mapping && page->home->used_bytes == 0) move_home(pool, mapping);
    if (page->home != mapping) note_move(pool, page->home->address + offsets.first, address, bytes);
    if (page->used_bytes == 0) unlist_idle(table, page);
    page->used_bytes += bytes;
    mapping->used_bytes += bytes;
    table->step_count++;
  }
  ml_intervals_assign(&table->used, block, true);
  table->block_count++;
  return ML_OK;
}

void ml_page_table_end_use(ml_pool *pool, const ml_paged_range *range, ml_interval block) {
  ml_page_table *table = pool->page_table;
  for (uint64_t address = block.first, bytes; address < block.end; address += bytes) {
    ml_page_mapping *mapping = ml_mapping_at(pool, range, address);
    ml_page_entry *page = mapping->page;
    ml_interval offsets = offsets_in(mapping, address, block.end);
    bytes = offsets.end - offsets.first;
    if (page->home != mapping) note_move(pool, address, page->home->address + offsets.first, bytes);
    page->used_bytes -= bytes;
    mapping->used_bytes -= bytes;
    if (page->used_bytes == 0) list_idle(table, page);
  }
  ml_intervals_assign(&table->used, block, false);
  table->block_count--;
}

/* The mapping where the first of these free addresses is counted, or null. Narrows them likewise.
 */
static const ml_page_mapping *find_counter(const ml_pool *pool, const ml_paged_range *range,
                                           ml_interval *addresses) {
  const ml_page_table *table = pool->page_table;
  const ml_page_mapping *mapping = ml_mapping_at(pool, range, addresses->first);
  if (!mapping) {
    size_t next = granule_of(pool, range, addresses->first) + 1;
    size_t end = ml_min(granule_of(pool, range, addresses->end - 1) + 1, range->granules.count);
    while (next < end && !range->granules.items[next]) next++;
    if (next < end)
      addresses->end = ml_min(addresses->end, range->span.address + next * table->granule);
    return NULL;
  }
  ml_interval offsets = offsets_in(mapping, addresses->first, addresses->end);
  bool is_counted = mapping->page->home == mapping && !is_used_elsewhere(table, mapping, &offsets);
  addresses->end = mapping->address + offsets.end;
  return is_counted ? mapping : NULL;
}

bool ml_page_table_find_counted(const ml_pool *pool, const ml_paged_range *range,
                                ml_interval *stretch, uint64_t *idle_bytes) {
  uint64_t end = stretch->end;
  *idle_bytes = 0;
  for (stretch->end = stretch->first; stretch->end < end;) {
    ml_interval part = {stretch->end, end};
    const ml_page_mapping *counter = find_counter(pool, range, &part);
    if (!counter && stretch->first < stretch->end) break;
    if (!counter) stretch->first = part.end;
    if (counter && counter->page->used_bytes == 0) *idle_bytes += part.end - part.first;
    stretch->end = part.end;
  }
  return stretch->first < stretch->end;
}

/* ---- The validator ---- */

typedef struct audit {
  const ml_pool *pool;
  ml_status status;
  uint64_t mappings, idle_pages, used_bytes, unmapped_bytes;
} audit;

/* No other mapping may have the bytes that this one's blocks have. */
static ml_status check_mapping(const ml_pool *pool, const ml_page_mapping *mapping) {
  ML_INVARIANT(ml_range_at(pool, mapping->address) == mapping->range);
  ML_INVARIANT(ml_mapping_at(pool, mapping->range, mapping->address) == mapping);
  ML_INVARIANT(ml_mapping_at(pool, mapping->range, end_of(mapping) - 1) == mapping);
  ML_INVARIANT(!mapping->next || mapping->next->previous == mapping);
  uint64_t used_bytes = 0;
  for (ml_interval part = {.end = mapping->address}; part.end < end_of(mapping);) {
    part = (ml_interval){part.end, end_of(mapping)};
    if (!ml_intervals_find(&pool->page_table->used, part.first, &part)) continue;
    ml_interval offsets = offsets_in(mapping, part.first, part.end);
    ML_INVARIANT(!is_used_elsewhere(pool->page_table, mapping, &offsets));
    ML_INVARIANT(mapping->address + offsets.end == part.end);
    used_bytes += offsets.end - offsets.first;
  }
  ML_INVARIANT(used_bytes == mapping->used_bytes);
  return ML_OK;
}

static ml_status check_page(audit *seen, const ml_page_entry *page) {
  uint64_t used_bytes = 0;
  for (const ml_page_mapping *each = page->home; each; each = each->next, seen->mappings++) {
    ML_INVARIANT(each->page == page);
    ML_TRY(check_mapping(seen->pool, each));
    used_bytes += each->used_bytes;
  }
  ML_INVARIANT(used_bytes == page->used_bytes && used_bytes <= page->size);
  seen->used_bytes += used_bytes;
  seen->idle_pages += used_bytes == 0;
  if (!page->home) seen->unmapped_bytes += page->size;
  return ML_OK;
}

static void audit_page(void *page, void *context) {
  audit *seen = context;
  if (seen->status == ML_OK) seen->status = check_page(seen, page);
}

static ml_status check_idle_pages(const ml_page_table *table, const audit *seen) {
  uint64_t listed = 0;
  for (size_t stream = 0; stream < table->idle.count; stream++) {
    const ml_page_entry *earlier = NULL;
    for (const ml_page_entry *page = table->idle.items[stream].first; page; page = page->later) {
      ML_INVARIANT(page->earlier == earlier && page->stream == stream && page->used_bytes == 0);
      earlier = page;
      listed++;
    }
    ML_INVARIANT(table->idle.items[stream].last == earlier);
  }
  ML_INVARIANT(listed == seen->idle_pages && listed == table->idle_count);
  return ML_OK;
}

/* The bytes that mappings have in use come to those of the blocks only if all are mapped. */
static ml_status check_blocks(const ml_pool *pool, const audit *seen) {
  uint64_t count = 0, bytes = 0;
  for (ml_index index = 1; index < pool->records.count; index++) {
    const ml_record *block = ml_pool_record(pool, index);
    if (block->state == ML_SPARE || !ml_range_at(pool, block->address)) continue;
    ml_interval alike = {block->address, block->address + block->size};
    bool is_used = ml_intervals_find(&pool->page_table->used, alike.first, &alike);
    ML_INVARIANT(is_used == (block->state != ML_FREE) && alike.end == block->address + block->size);
    count += is_used && !ml_is_private_arena(block->arena);
    if (is_used) bytes += block->size;
  }
  uint64_t placed = pool->page_table->block_count; /* Which has the loans of private pools too. */
  ML_INVARIANT((pool->adaptor ? count <= placed : count == placed) && bytes == seen->used_bytes);
  return ML_OK;
}

ml_status ml_page_table_check(const ml_pool *pool) {
  const ml_page_table *table = pool->page_table;
  audit seen = {.pool = pool};
  ml_range_tree_visit(&table->pages, audit_page, &seen);
  ML_TRY(seen.status);
  ML_INVARIANT(seen.mappings == table->mapping_count);
  ML_INVARIANT(seen.unmapped_bytes == table->unmapped_bytes);
  ML_INVARIANT(table->noted_bytes == table->unmapped_bytes);
  ML_TRY(check_idle_pages(table, &seen));
  return check_blocks(pool, &seen);
}

/* Blocks, mappings and private pools, coming and going. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/inlining.h"
#include "core/sized.h"
#include "device/graphs.h"
#include "device/observer.h"
#include "device/state.h"
#include "memlab/pool.h"
#include "memlab/units.h"
#include "pool/inflight.h"
#include "pool/layout.h"

enum { TAGS_SHOWN = 3 };

static void append_largest_tags(ml_pool *pool) {
  uint32_t largest[TAGS_SHOWN];
  size_t count = ml_tags_largest(pool, largest, TAGS_SHOWN);
  for (size_t rank = 0; rank < count; rank++) {
    ml_tag_info tag = ml_tags_describe(pool, largest[rank]);
    ml_set_cause("%s%s %s %s", ml_last_error_cause(), rank == 0 ? "; largest tags:" : ",", tag.tag,
                 ml_format_size(tag.bytes).text);
  }
}

/* States why a request failed: where the memory is, and who holds the most. */
__attribute__((cold)) ML_SELDOM static void explain_out_of_memory(const ml_device_state *state,
                                                                  const ml_request *request) {
  uint64_t bytes = request->bytes;
  ml_pool_stats stats = ml_pool_read_stats(state->pool);
  ml_set_cause("out of memory on %s: requested %s (%" PRIu64 " bytes) with %s free of %s",
               state->config.name, ml_format_size(bytes).text, bytes,
               ml_format_size(stats.device_free_bytes).text,
               ml_format_size(stats.device_total_bytes).text);
  if (state->config.limit)
    ml_set_cause("%s, and %s left under a pool limit of %s", ml_last_error_cause(),
                 ml_format_size(state->config.limit - stats.reserved_bytes).text,
                 ml_format_size(state->config.limit).text);
  if (state->config.has_fraction)
    ml_set_cause("%s, under a memory fraction of %g", ml_last_error_cause(),
                 state->config.fraction);
  if (ml_is_capturing(state->pool))
    ml_set_cause("%s, while a graph is captured, when nothing in flight %sis released",
                 ml_last_error_cause(), state->pool->adaptor ? "" : "or cached ");
  else if (request->private_pool && !state->pool->adaptor)
    ml_set_cause("%s, in a private pool, where the cache is not released", ml_last_error_cause());
  ml_set_cause("%s; %s cached, %s in flight, largest free block %s; current %s, peak %s",
               ml_last_error_cause(), ml_format_size(stats.cached_bytes).text,
               ml_format_size(stats.inflight_bytes).text,
               ml_format_size(ml_largest_free_piece(state->pool)).text,
               ml_format_size(ml_bank_total(state->bank)).text,
               ml_format_size(atomic_load(&state->bank->peak_bytes)).text);
  append_largest_tags(state->pool);
  ml_backend *backend = state->pool->backend;
  if (backend->is_shared) backend->ops->explain_sharers(backend);
}

typedef struct indexed_block {
  ml_address_range range;
  ml_index index;
} indexed_block;

/* A lack of memory for the index fails no request. */
ML_SELDOM static void add_to_index(ml_device_state *state, ml_index index) {
  const ml_record *block = ml_pool_record(state->pool, index);
  indexed_block entry = {{block->address, block->held.requested}, index};
  if (ml_range_tree_add(&state->by_address, &entry, sizeof entry) != ML_OK)
    ml_device_state_drop_index(state);
}

ML_SELDOM static void remove_from_index(ml_device_state *state, ml_index index) {
  uint64_t address = ml_pool_record(state->pool, index)->address;
  indexed_block *entry = ml_range_tree_find(&state->by_address, address, 1);
  ML_ASSERT(entry && entry->index == index);
  ml_range_tree_remove(&state->by_address, entry);
}

static ml_status find_block(ml_device_state *state, uint64_t address, ml_block *block) {
  ML_TRY(ml_require(block));
  *block = ML_NULL_BLOCK;
  if (!state->is_indexed) {
    state->is_indexed = true;
    for (ml_index index = 1; state->is_indexed && index < state->pool->records.count; index++)
      if (ml_is_held(ml_pool_record(state->pool, index))) add_to_index(state, index);
    if (!state->is_indexed) return ml_fail_no_host_memory();
  }
  const indexed_block *found = ml_range_tree_find(&state->by_address, address, 1);
  if (!found)
    return ml_fail(ML_INVALID_BLOCK, "no live block of %s holds the address 0x%" PRIx64,
                   state->config.name, address);
  *block = ml_handle_of(state, found->index);
  return ML_OK;
}

ml_status ml_find_block(ml_device device, uint64_t address, ml_block *block) {
  ML_RETURN_LOCKED("find_block", device, state, find_block(state, address, block));
}

static ml_status prepare(ml_device_state *state, uint64_t bytes, ml_alloc_options options,
                         ml_request *request, ml_block *block) {
  ML_TRY(ml_require(block));
  *block = ML_NULL_BLOCK;
  *request = (ml_request){.bytes = bytes};
  ML_TRY(ml_backend_report(state->pool->backend));
  ML_TRY(ml_resolve_stream(state, options.stream, &request->stream));
  if (options.pool) ML_TRY(ml_resolve_private_pool(state, options.pool, &request->private_pool));
  return options.tag ? ml_tags_intern(&state->pool->tags, options.tag, &request->tag) : ML_OK;
}

/* Puts a request to the pool, and turns its answer into the caller's. */
static ml_status submit(ml_device_state *state, ml_request request, const int *file,
                        ml_block *block) {
  const ml_observer *observer = ml_find_observer();
  if (observer) observer->requesting(state);
  ml_pool_begin_next_event(state->pool);
  ml_index index = ML_NONE;
  ml_status status = file ? ml_pool_adopt(state->pool, *file, request, &index)
                          : ml_pool_alloc(state->pool, &request, &index);
  if (observer) observer->requested(state, &request, file != NULL, status, index);

  if (status == ML_OUT_OF_MEMORY) explain_out_of_memory(state, &request);
  ML_TRY(status);
  ml_bank_add(state->bank, request.bytes);
  if (state->is_indexed) add_to_index(state, index);
  *block = ml_handle_of(state, index);
  return ML_OK;
}

static ml_status free_index(ml_device_state *state, ml_index index);

ML_SELDOM static ml_status submit_in_capture(ml_device_state *state, ml_request request,
                                             ml_block *block) {
  if (!request.private_pool && ml_graph_has_stream(state->pool, request.stream))
    request.private_pool = state->graph_pool;
  ml_index index;
  ML_TRY(submit(state, request, NULL, block));
  ML_TRY(ml_resolve_live(state, *block, &index));
  if (ml_graph_note_birth(state->pool, index) == ML_OK) return ML_OK;
  *block = ML_NULL_BLOCK;
  ML_TRY(free_index(state, index));
  return ml_fail_no_host_memory();
}

static ml_status allocate(ml_device_state *state, uint64_t bytes, ml_alloc_options options,
                          ml_block *block) {
  ml_request request;
  ML_TRY(prepare(state, bytes, options, &request, block));
  if (bytes == 0) return ML_OK;
  return ml_is_capturing(state->pool) ? submit_in_capture(state, request, block)
                                      : submit(state, request, NULL, block);
}

ML_HOT_PATH ml_status ml_alloc_sized(ml_device device, uint64_t bytes,
                                     const ml_alloc_options *options, size_t size,
                                     ml_block *block) {
  ml_alloc_options copy;
  ml_copy_sized(&copy, sizeof copy, options, size);
  ML_RETURN_LOCKED("alloc", device, state, allocate(state, bytes, copy, block));
}

static ml_status free_index(ml_device_state *state, ml_index index) {
  uint64_t bytes = ml_pool_record(state->pool, index)->held.requested;
  ML_NOTIFY(freeing, state, index);
  ml_pool_begin_next_event(state->pool);
  if (state->is_indexed) remove_from_index(state, index);
  ml_status status = ml_pool_free(state->pool, index);
  if (ml_pool_record(state->pool, index)->state == ML_LIVE) {
    ML_NOTIFY(failed_to_free, status);
    if (state->is_indexed) add_to_index(state, index);
  } else {
    ml_bank_subtract(state->bank, bytes);
  }
  return status;
}

static ml_status free_block(ml_device_state *state, ml_block block) {
  if (block == ML_NULL_BLOCK) return ML_OK;
  ml_index index;
  ML_TRY(ml_resolve_live(state, block, &index));
  return free_index(state, index);
}

ML_HOT_PATH ml_status ml_free(ml_device device, ml_block block) {
  ML_RETURN_LOCKED("free", device, state, ml_device_state_report(state, free_block(state, block)));
}

static ml_status free_matching(ml_device_state *state, const char *tag) {
  const ml_pool *pool = state->pool;
  uint32_t number = ML_NO_TAG;
  if (tag && !ml_intern_find(&pool->tags.names, tag, &number)) return ML_OK;
  if (number != ML_NO_TAG) {
    const ml_list *live = &pool->tags.items[number].live;
    while (live->first) ML_TRY(free_index(state, live->first));
    return ML_OK;
  }

  for (ml_index index = 1; index < pool->records.count && pool->num_allocs > pool->num_frees;
       index++) {
    const ml_record *block = ml_pool_record(pool, index);
    if (block->state == ML_LIVE && (!tag || block->held.tag == ML_NO_TAG))
      ML_TRY(free_index(state, index));
  }
  return ML_OK;
}

static ml_status free_all(ml_device_state *state, const char *tag, uint64_t *count,
                          uint64_t *bytes) {
  uint64_t frees_before = state->pool->num_frees, bytes_before = state->pool->requested_bytes;
  ml_status status = free_matching(state, tag);
  if (count) *count = state->pool->num_frees - frees_before;
  if (bytes) *bytes = bytes_before - state->pool->requested_bytes;
  return ml_device_state_report(state, status);
}

ml_status ml_free_all(ml_device device, const char *tag, uint64_t *count, uint64_t *bytes) {
  ML_RETURN_LOCKED("free_all", device, state, free_all(state, tag, count, bytes));
}

static ml_status record_stream(ml_device_state *state, ml_block block, ml_stream stream) {
  uint16_t number;
  ML_TRY(ml_resolve_stream(state, stream, &number));
  if (block == ML_NULL_BLOCK) return ML_OK;
  ml_index index;
  ML_TRY(ml_resolve_live(state, block, &index));
  ML_NOTIFY(using, state, index, number);
  ML_TRY(ml_inflight_record_stream(state->pool, index, number));
  return ml_is_capturing(state->pool) ? ml_capture_use(state, index, number) : ML_OK;
}

ml_status ml_record_stream(ml_device device, ml_block block, ml_stream stream) {
  ML_RETURN_LOCKED("record_stream", device, state, record_stream(state, block, stream));
}

static ml_status release_cached(ml_device_state *state, uint64_t *bytes) {
  ml_pool_begin_next_event(state->pool);
  ML_TRY(ml_pool_release_cached(state->pool, bytes));
  ML_NOTIFY(emptied_cache, state);
  return ml_backend_report(state->pool->backend);
}

ml_status ml_release_cached_memory(ml_device device, uint64_t *bytes) {
  uint64_t unwanted;
  ML_RETURN_LOCKED("release_cached_memory", device, state,
                   release_cached(state, bytes ? bytes : &unwanted));
}

static ml_status adopt(ml_device_state *state, int file, uint64_t bytes, const char *tag,
                       ml_block *mapping) {
  ml_request request;
  ML_TRY(prepare(state, bytes, (ml_alloc_options){.tag = tag}, &request, mapping));
  if (state->config.cannot_adopt)
    return ml_fail(ML_NOT_SUPPORTED, "%s cannot adopt mappings; a staged read can copy a file in",
                   state->config.name);
  if (bytes == 0) return ml_fail(ML_INVALID_ARGUMENT, "an empty file or size cannot be mapped");
  return submit(state, request, &file, mapping);
}

ml_status ml_adopt(ml_device device, uint64_t bytes, const char *tag, ml_block *mapping) {
  ML_RETURN_LOCKED("adopt", device, state, adopt(state, ML_NO_FILE, bytes, tag, mapping));
}

static ml_status adopt_file(ml_device_state *state, const char *path, const char *tag,
                            ml_block *mapping) {
  ML_TRY(ml_require(path));
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A pipe must not hang us. */
  if (file < 0) return ml_fail(ML_SYSTEM_ERROR, "cannot open %s: %s", path, strerror(errno));
  struct stat about;
  ml_status status = fstat(file, &about) == 0 && S_ISREG(about.st_mode)
                         ? adopt(state, file, (uint64_t)about.st_size, tag, mapping)
                         : ml_fail(ML_INVALID_ARGUMENT, "%s is not a regular file", path);
  close(file);
  return status;
}

ml_status ml_adopt_file(ml_device device, const char *path, const char *tag, ml_block *mapping) {
  ML_RETURN_LOCKED("adopt", device, state, adopt_file(state, path, tag, mapping));
}

static ml_status drop(ml_device_state *state, ml_block mapping) {
  ml_index index;
  ML_TRY(ml_resolve_held(state, mapping, &index));
  const ml_record *record = ml_pool_record(state->pool, index);
  if (record->state != ML_ADOPTED)
    return ml_fail(ML_INVALID_BLOCK, "that is a pool block, not an adopted mapping: free it");
  ml_bank_subtract(state->bank, record->size);
  ML_NOTIFY(freeing, state, index);
  ml_pool_begin_next_event(state->pool);
  if (state->is_indexed) remove_from_index(state, index);
  ml_pool_drop(state->pool, index);
  return ml_backend_report(state->pool->backend);
}

ml_status ml_drop(ml_device device, ml_block mapping) {
  ML_RETURN_LOCKED("drop", device, state, drop(state, mapping));
}

static ml_status create_private(ml_device_state *state, ml_private_pool_options options,
                                ml_private_pool *handle) {
  ML_TRY(ml_require(handle));
  uint16_t number;
  ML_TRY(ml_pool_add_private(state->pool, options, &number));
  *handle = ml_private_pool_handle(state, number);
  return ML_OK;
}

ml_status ml_private_pool_create_sized(ml_device device, const ml_private_pool_options *options,
                                       size_t size, ml_private_pool *pool) {
  ml_private_pool_options copy;
  ml_copy_sized(&copy, sizeof copy, options, size);
  ML_RETURN_LOCKED("private_pool", device, state, create_private(state, copy, pool));
}

static ml_status release_private(ml_device_state *state, ml_private_pool pool) {
  uint16_t number;
  ML_TRY(ml_resolve_private_pool(state, pool, &number));
  uint64_t *other_users = &ml_private_pool_at(state->pool, number)->other_users;
  if (*other_users > 0) {
    --*other_users;
    return ML_OK;
  }
  if (ml_is_capturing(state->pool) && number == state->graph_pool)
    return ml_fail(ML_INVALID_ARGUMENT, "the pool's graph is still being captured");
  ml_status status = ml_pool_release_private(state->pool, number);
  ML_NOTIFY(released_pool, state, number);
  return status;
}

ml_status ml_private_pool_release(ml_private_pool pool) {
  ML_RETURN_LOCKED("private_pool_release", (ml_device)(pool >> 32), state,
                   release_private(state, pool));
}

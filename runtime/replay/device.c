#include "replay/device.h"

#include <stdlib.h>

#include "backend/driver_calls.h"
#include "core/error.h"
#include "core/numbers.h"
#include "pool/inflight.h"
#include "replay/replay.h"

/* As on sim; or beside recorded addresses, above any that a driver gives. */
#define FIRST_ADDRESS (UINT64_C(1) << 40)
#define FIRST_UNRECORDED_ADDRESS (UINT64_C(1) << 48)
#define LAST_ADDRESS (UINT64_C(1) << 63)
#define ADDRESS_STEP (2 * ML_MIB)

/* Each may read the whole recording, so a file of endless failures must not get one for each. */
enum { MOST_SEARCHES = 256 };

static ml_replay_device *device_of(ml_backend *backend) { return (ml_replay_device *)backend; }

static ml_memory_info memory_info(ml_backend *backend) {
  const ml_replay_device *self = device_of(backend);
  if (!self->capacity) return (ml_memory_info){.obtainable = self->free};
  return (ml_memory_info){self->capacity, self->free, self->free, ML_SOURCE_SIMULATED};
}

static void log_op(ml_replay_device *self, ml_op_kind kind, uint64_t address, uint64_t bytes) {
  if (!self->keeps_log) return;
  ml_op op = {.kind = (uint8_t)kind, .address = address, .size = bytes, .block = ML_NO_BLOCK};
  if (ml_array_append(&self->log, op) != ML_OK) self->has_lost_log = true;
}

static bool is_vacant(const ml_replay_device *self, uint64_t address, uint64_t bytes) {
  ml_interval alike = {address, address + bytes};
  return !ml_intervals_find(&self->taken, address, &alike) && alike.end == address + bytes;
}

/* Null before the first. */
static const ml_op *current_op(const ml_replay_device *self) {
  return self->ticket ? &self->followed->ops.items[self->ticket - 1] : NULL;
}

/* A whole segment must have its recorded size. A range starts where its first pages were mapped. */
static bool can_follow(const ml_replay_device *self, const ml_op *op, ml_op_kind kind,
                       uint64_t bytes) {
  return op->kind == kind && (kind == ML_OP_SEGMENT_MAP || op->size == bytes) &&
         is_vacant(self, op->address, op->size);
}

/* The allocator's ops come just before the request that caused them. */
static uint64_t recorded_address(const ml_replay_device *self, ml_op_kind kind, uint64_t bytes) {
  if (self->dictated)
    return can_follow(self, self->dictated, kind, bytes) ? self->dictated->address : 0;
  const ml_op *request = current_op(self), *op = request;
  if (!request) return 0;
  while (op > self->followed->ops.items && (ml_is_allocators_op(op - 1) || ml_is_aside(op - 1)))
    op--;
  for (; op < request; op++)
    if (can_follow(self, op, kind, bytes)) return op->address;
  return 0;
}

/* A request that fails may leave a range with no pages, and so with no recorded address. That shows
 * when a later request of its kind is given pages outside every other range. */
static uint64_t address_shown_later(ml_replay_device *self) {
  const ml_op *request = current_op(self);
  if (!request || request->kind != ML_OP_FAILED_ALLOC || self->searches++ >= MOST_SEARCHES)
    return 0;
  const ml_policy_model *model = self->pool->policy->model;
  ml_arena_label label = ml_label_of_request(model, request);
  const ml_op *ops = self->followed->ops.items;
  for (size_t i = (size_t)(request - ops); i < self->followed->ops.count; i++) {
    ml_interval alike = {ops[i].address, ops[i].address + 1};
    if (ops[i].kind == ML_OP_SEGMENT_MAP && ml_is_mapped_for(model, self->followed, i, label) &&
        !ml_intervals_find(&self->ranges, ops[i].address, &alike))
      return ops[i].address;
  }
  return 0;
}

static uint64_t followed_address(ml_replay_device *self, ml_op_kind kind, uint64_t bytes) {
  if (kind != ML_OP_SEGMENT_MAP) return recorded_address(self, kind, bytes);
  /* With no model, a range's pages do not show where it starts. But only a replay records such a
   * policy, and that gave the range the next address, as this one will. */
  if (!self->pool->policy->model) return 0;
  uint64_t address = recorded_address(self, kind, bytes);
  return address ? address : address_shown_later(self);
}

static ml_status choose_address(ml_replay_device *self, ml_op_kind kind, uint64_t bytes,
                                uint64_t *address) {
  *address = self->followed ? followed_address(self, kind, bytes) : 0;
  if (*address && *address != self->next_address) return ML_OK; /* That one must move on. */
  if (bytes > LAST_ADDRESS - self->next_address)
    return ml_fail(ML_LIMIT_REACHED, "the replay has handed out all 2^63 addresses");
  *address = self->next_address;
  self->next_address += ml_round_up(bytes, ADDRESS_STEP);
  return ML_OK;
}

/* With less capacity, the first request to be refused would be one that sets such a low. */
static void note_low(ml_replay_device *self, uint64_t free) {
  const ml_pool *pool = self->pool;
  self->least_free = free;
  if (!pool || !pool->policy->model || !pool->policy->model->needs_growth(pool))
    self->least_free_with_cache = free;
}

static ml_status check_room(ml_replay_device *self, uint64_t bytes) {
  if (bytes <= self->free) {
    if (self->free - bytes < self->least_free) note_low(self, self->free - bytes);
    return ML_OK;
  }
  self->refusals++;
  self->least_shortfall = ml_min(self->least_shortfall, bytes - self->free);
  return ML_OUT_OF_MEMORY;
}

static void mark(ml_replay_device *self, ml_intervals *set, uint64_t address, uint64_t bytes,
                 bool is_taken) {
  if (!self->followed || address >= FIRST_UNRECORDED_ADDRESS) return;
  if (ml_array_reserve(set, 1) == ML_OK)
    ml_intervals_assign(set, (ml_interval){address, address + bytes}, is_taken);
  else
    self->has_lost_log = true;
}

static void take(ml_replay_device *self, ml_op_kind kind, uint64_t address, uint64_t bytes) {
  self->free -= bytes;
  self->allocs++;
  mark(self, &self->taken, address, bytes, true);
  log_op(self, kind, address, bytes);
}

static void give_back(ml_replay_device *self, ml_op_kind kind, uint64_t address, uint64_t bytes) {
  self->free += bytes;
  self->frees++;
  mark(self, &self->taken, address, bytes, false);
  log_op(self, kind, address, bytes);
}

static ml_status allocate(ml_backend *backend, uint64_t bytes, uint64_t *address) {
  ml_replay_device *self = device_of(backend);
  ML_TRY(check_room(self, bytes));
  ML_TRY(choose_address(self, ML_OP_SEGMENT_ALLOC, bytes, address));
  take(self, ML_OP_SEGMENT_ALLOC, *address, bytes);
  return ML_OK;
}

static void release(ml_backend *backend, uint64_t address, uint64_t bytes) {
  give_back(device_of(backend), ML_OP_SEGMENT_FREE, address, bytes);
}

static ml_status granularity(ml_backend *backend, uint64_t *bytes) {
  (void)backend;
  *bytes = ML_MIB;
  return ML_OK;
}

static ml_status reserve(ml_backend *backend, uint64_t bytes, uint64_t *address) {
  ml_replay_device *self = device_of(backend);
  ML_TRY(choose_address(self, ML_OP_SEGMENT_MAP, bytes, address));
  mark(self, &self->ranges, *address, bytes, true);
  return ML_OK;
}

static void unreserve(ml_backend *backend, uint64_t address, uint64_t bytes) {
  mark(device_of(backend), &device_of(backend)->ranges, address, bytes, false);
}

static ml_status map(ml_backend *backend, uint64_t address, uint64_t bytes, uint64_t page) {
  (void)page;
  ML_TRY(check_room(device_of(backend), bytes));
  take(device_of(backend), ML_OP_SEGMENT_MAP, address, bytes);
  return ML_OK;
}

static void unmap(ml_backend *backend, uint64_t address, uint64_t bytes, uint64_t page) {
  (void)page;
  give_back(device_of(backend), ML_OP_SEGMENT_UNMAP, address, bytes);
}

static ml_status create_page(ml_backend *backend, uint64_t bytes, uint64_t *page) {
  ml_replay_device *self = device_of(backend);
  ML_TRY(check_room(self, bytes));
  self->free -= bytes;
  self->allocs++;
  *page = 0;
  return ML_OK;
}

static void release_page(ml_backend *backend, uint64_t page, uint64_t bytes) {
  (void)page;
  device_of(backend)->free += bytes;
  device_of(backend)->frees++;
}

/* Extends the op over the bytes, if they are next to its own. */
static bool join(ml_op *op, ml_op_kind kind, uint64_t address, uint64_t bytes) {
  if (op->kind != kind || (op->address + op->size != address && address + bytes != op->address))
    return false;
  op->address = ml_min(op->address, address);
  op->size += bytes;
  return true;
}

/* A page may have several addresses or none, so the log follows where the pool counts it. A run of
 * pages that move one by one is logged as one that goes and one that comes. */
static void note_counted(ml_backend *backend, uint64_t address, uint64_t bytes, bool is_counted) {
  ml_replay_device *self = device_of(backend);
  ml_op_kind kind = is_counted ? ML_OP_SEGMENT_MAP : ML_OP_SEGMENT_UNMAP;
  size_t count = self->log.count;
  ml_op *log = self->log.items;
  if (!is_counted && count > 1 && log[count - 1].kind == ML_OP_SEGMENT_MAP &&
      (address >= log[count - 1].address + log[count - 1].size ||
       address + bytes <= log[count - 1].address))
    count--;
  if (count == 0 || !join(&log[count - 1], kind, address, bytes))
    log_op(self, kind, address, bytes);
}

static ml_status adopt(ml_backend *backend, int file, uint64_t bytes, uint64_t *address) {
  (void)file;
  ml_replay_device *self = device_of(backend);
  uint64_t weight = self->is_unified ? bytes : 0;
  ML_TRY(check_room(self, weight));
  ML_TRY(choose_address(self, ML_OP_ADOPT, bytes, address));
  self->free -= weight;
  return ML_OK;
}

static void drop(ml_backend *backend, uint64_t address, uint64_t bytes) {
  (void)address;
  if (device_of(backend)->is_unified) device_of(backend)->free += bytes;
}

static ml_status create_queue(ml_backend *backend, ml_queue **queue) {
  ml_replay_queue *created = calloc(1, sizeof *created);
  if (!created) return ml_fail_no_host_memory();
  created->device = device_of(backend);
  *queue = &created->base;
  return ML_OK;
}

static void destroy_queue(ml_queue *queue) { free(queue); }

static ml_status wait_for(ml_queue *queue, ml_mark mark) {
  (void)queue, (void)mark;
  return ML_OK;
}

static bool is_busy(ml_queue *queue) {
  return ml_replay_queue_of(queue)->launched > ml_replay_queue_of(queue)->completed;
}

static ml_status record(ml_queue *queue, uint64_t *ticket) {
  *ticket = ml_replay_queue_of(queue)->device->ticket;
  return ML_OK;
}

static bool reached(ml_mark mark) {
  return mark.ticket <= ml_replay_queue_of(mark.queue)->completed;
}

void ml_replay_complete(ml_replay_queue *queue, uint64_t ticket) {
  ml_replay_device *device = queue->device;
  if (ticket <= queue->completed) return;
  queue->completed = ticket;
  device->base.completion_epoch++;
  ml_inflight_note_progress(device->pool, queue->base.number);
  if (queue->has_moved) return;
  queue->has_moved = true;
  queue->next_moved = device->moved;
  device->moved = queue;
}

ml_replay_queue *ml_replay_take_moved(ml_replay_device *device) {
  ml_replay_queue *queue = device->moved;
  if (!queue) return NULL;
  device->moved = queue->next_moved;
  queue->has_moved = false;
  return queue;
}

static ml_status await_any(const ml_mark *marks, size_t count) {
  ml_mark oldest = marks[0];
  for (size_t i = 0; i < count; i++) {
    if (reached(marks[i])) return ML_OK;
    if (marks[i].ticket < oldest.ticket) oldest = marks[i];
  }
  ml_replay_complete(ml_replay_queue_of(oldest.queue), oldest.ticket);
  return ML_OK;
}

static const ml_unmetered_ops unmetered = {
    .allocate = allocate,
    .release = release,
    .ranges = {granularity, reserve, unreserve, map, unmap},
    .pages = {.create = create_page, .release = release_page, .note_counted = note_counted},
};

/* Only what a pool calls. */
static const ml_backend_ops ops = {
    .name = "replay",
    .is_simulated = true,
    .memory_info = memory_info,
    .allocate = ml_metered_allocate,
    .release = ml_metered_release,
    .adopt = adopt,
    .drop = drop,
    .create_queue = create_queue,
    .destroy_queue = destroy_queue,
    .wait = wait_for,
    .is_busy = is_busy,
    .record = record,
    .reached = reached,
    .await_any = await_any,
    .ranges = &ml_metered_ranges,
    .pages = &ml_metered_pages,
};

ml_replay_device ml_replay_device_of(uint64_t capacity, uint64_t overhead,
                                     const ml_track *followed) {
  uint64_t usable = capacity ? capacity - overhead : ML_MAX_CAPACITY;
  return (ml_replay_device){
      .base = {.ops = &ops, .completion_epoch = 1, .meter.ops = &unmetered},
      .capacity = capacity,
      .free = usable,
      .least_free = usable,
      .least_free_with_cache = usable,
      .least_shortfall = UINT64_MAX,
      .next_address = followed ? FIRST_UNRECORDED_ADDRESS : FIRST_ADDRESS,
      .followed = followed,
  };
}

void ml_replay_device_destroy(ml_replay_device *device) {
  free(device->taken.items);
  free(device->ranges.items);
  free(device->log.items);
}

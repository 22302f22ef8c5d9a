/* The scheduler behind ml.spawn. Results, channels and errors are in app/memlab/api/tasks.lua.
 *
 * A task is a Lua thread on a fiber of its own. So it can wait at any depth, inside the runtime or
 * a user's coroutine, where a Lua yield could not reach. There is no loop in the middle: a task
 * that waits switches straight to the next one that is due. */
#include <stdlib.h>

#include "core/clock.h"
#include "core/numbers.h"
#include "core/scheduler.h"
#include "native/binding.h"
#include "profile/profile.h"
#include "system/fiber.h"
#include "trace/recorder.h"

/* Each takes two of the 65,530 mappings that Linux allows a process by default. */
enum { MAX_TASKS = 30000 };

/* A cancelled task that catches this many failed waits is taken to be in a loop, and is dropped. */
enum { MAX_REFUSED_WAITS = 1000 };

#define FIRST_THREAD_ID (INT64_C(1) << 23) /* Past the kernel's threads, and the devices' rows. */

typedef struct task task;

/* A binary heap of tasks, by their time and then by when they were queued. */
typedef ML_ARRAY(task *) queue;

typedef struct scheduler {
  const mlua_class *class;
  ml_scheduler base;
  task *root; /* The one that runs the script itself. */
  queue queues[ML_CLOCK_KINDS];
  uint64_t turns;
  size_t task_count;
} scheduler;

typedef enum wakening { WOKEN, INTERRUPTED, DEADLOCKED } wakening;

/* Its environment holds its record in Lua, its thread and its scheduler. Until it ends, the
 * registry holds it under its own address. */
struct task {
  const mlua_class *class;
  scheduler *owner;
  lua_State *thread; /* Null once it has ended. */
  mlua_fiber fiber;

  queue *queue; /* Null unless it is in one. */
  size_t position;
  uint64_t time, turn;
  wakening wakening;
  task *canceller; /* Which runs again when this one ends. */
  bool is_cancelling;
  unsigned refused_waits;

  /* What belongs to the thread while the task runs. */
  ml_error_state errors;
  ml_scope_state scopes;
  ml_recorder_state recorder;
  ml_profiler *profiler;
  bool has_own_profiler; /* Or else it shares its root's. */
  char keys[MLUA_TASK_VALUES];
};

enum { RECORD = 1, THREAD, SCHEDULER };

static const mlua_class scheduler_class = {"Scheduler", "a scheduler"};
static const mlua_class fiber_class = {"Fiber", "a task's fiber"};

static _Thread_local task main_task;
static _Thread_local task *spawned_task; /* The running one, unless that is the main one. */
static _Thread_local scheduler *active;
static _Thread_local size_t unfinished_count;

static task *running(void) { return spawned_task ? spawned_task : &main_task; }

/* ---- Queues ---- */

static bool is_before(const task *a, const task *b) {
  return a->time != b->time ? a->time < b->time : a->turn < b->turn;
}

static void put(queue *heap, size_t position, task *item) {
  heap->items[position] = item;
  item->position = position;
}

/* Fills a hole with the item, moving the hole up or down as the order needs. */
static void sift(queue *heap, size_t hole, task *item) {
  for (; hole > 0 && is_before(item, heap->items[(hole - 1) / 2]); hole = (hole - 1) / 2)
    put(heap, hole, heap->items[(hole - 1) / 2]);
  for (size_t child; (child = 2 * hole + 1) < heap->count; hole = child) {
    if (child + 1 < heap->count && is_before(heap->items[child + 1], heap->items[child])) child++;
    if (!is_before(heap->items[child], item)) break;
    put(heap, hole, heap->items[child]);
  }
  put(heap, hole, item);
}

static void dequeue(task *item) {
  queue *heap = item->queue;
  if (!heap) return;
  item->queue = NULL;
  task *last = heap->items[--heap->count];
  if (last != item) sift(heap, item->position, last);
}

static void enqueue(scheduler *self, task *item, ml_clock_kind kind, uint64_t time) {
  dequeue(item);
  item->queue = &self->queues[kind];
  item->time = time;
  item->turn = self->turns++;
  ML_ASSERT(item->queue->count < item->queue->capacity);
  sift(item->queue, item->queue->count++, item);
}

static void make_ready(scheduler *self, task *item) {
  enqueue(self, item, ML_VIRTUAL_TIME, ml_virtual_now(self->base.clock));
}

/* For one task more and the root, so that no wait can fail for want of memory. */
static ml_status reserve_places(scheduler *self) {
  for (queue *heap = self->queues; heap < self->queues + ML_CLOCK_KINDS; heap++)
    ML_TRY(ml_array_reserve(heap, self->task_count + 2 - heap->count));
  return ML_OK;
}

/* ---- Switching ---- */

static task *profilers_owner(task *self) {
  while (self->owner && !self->has_own_profiler) self = self->owner->root;
  return self;
}

const void *mlua_task_key(mlua_task_value value) {
  static const char main_keys[MLUA_TASK_VALUES];
  const task *owner = spawned_task;
  if (owner && value == MLUA_CURRENT_PROFILER) owner = profilers_owner(spawned_task);
  return owner && owner->owner ? &owner->keys[value] : &main_keys[value];
}

void mlua_task_choose_profiler(const ml_profiler *profiler) {
  task *self = spawned_task;
  if (self) self->has_own_profiler = profiler != profilers_owner(self->owner->root)->profiler;
}

static void swap_state(task *self) {
  ml_error_state_swap(&self->errors);
  ml_scope_state_swap(&self->scopes);
  ml_recorder_state_swap(&self->recorder);
}

static void destroy_state(task *self) {
  ml_error_state_destroy(&self->errors);
  ml_recorder_state_destroy(&self->recorder);
}

static void switch_to(task *to) {
  task *from = running();
  if (to == from) return;
  bool has_ended = from->owner && !from->thread;
  swap_state(from);
  swap_state(to);
  if (has_ended) destroy_state(from);
  profilers_owner(from)->profiler = ml_current_profiler();
  ml_set_current_profiler(profilers_owner(to)->profiler);
  spawned_task = to->owner ? to : NULL;
  mlua_fiber_switch(&from->fiber, &to->fiber, has_ended);
}

static task *take(task *next, wakening cause) {
  dequeue(next);
  next->wakening = cause;
  return next;
}

/* Lets time pass until a task is due. If none ever will be, or on Ctrl-C, the root is told. */
static task *await_next(scheduler *self) {
  const queue *simulated = &self->queues[ML_VIRTUAL_TIME], *real = &self->queues[ML_REAL_TIME];
  if (ml_is_interrupted()) return take(self->root, INTERRUPTED);
  if (real->count > 0 && (simulated->count == 0 || real->items[0]->time <= ml_real_now())) {
    bool is_due = ml_real_sleep_until(real->items[0]->time) == ML_OK;
    return is_due ? take(real->items[0], WOKEN) : take(self->root, INTERRUPTED);
  }
  if (simulated->count == 0) return take(self->root, DEADLOCKED);
  ml_virtual_advance_to(self->base.clock, simulated->items[0]->time);
  return take(simulated->items[0], WOKEN);
}

/* Waits cost nothing extra while there is no task to run. */
static void install_active(void) {
  ml_thread_scheduler = active && active->task_count > 0 ? &active->base : NULL;
}

static void retire(task *self) {
  self->thread = NULL;
  self->owner->task_count--;
  unfinished_count--;
  install_active();
  switch_to(self->canceller ? self->canceller : await_next(self->owner));
}

/* Runs the others until this task has its turn, or is woken. */
static ml_status suspend(scheduler *self) {
  task *waiter = running();
  if (!waiter->canceller) switch_to(await_next(self));
  if (waiter->canceller) {
    dequeue(waiter);
    if (++waiter->refused_waits == MAX_REFUSED_WAITS) retire(waiter);
    return ml_fail(ML_INTERRUPTED, "the task was cancelled");
  }
  return waiter->wakening == INTERRUPTED ? ml_fail(ML_INTERRUPTED, "interrupted") : ML_OK;
}

static ml_status wait_until(ml_scheduler *base, ml_clock_kind kind, uint64_t time) {
  scheduler *self = (scheduler *)((char *)base - offsetof(scheduler, base));
  if (kind == ML_VIRTUAL_TIME) time = ml_max(time, ml_virtual_now(base->clock));
  enqueue(self, running(), kind, time);
  return suspend(self);
}

/* Nothing here would catch an error, and to set a key that is not there may allocate. */
static void forget(lua_State *L, const void *key) {
  mlua_get_private(L, key);
  bool is_set = !lua_isnil(L, -1);
  lua_pop(L, 1);
  if (!is_set) return;
  lua_pushnil(L);
  mlua_set_private(L, key);
}

/* The function in Lua catches the task's errors. No collection runs between here and the switch. */
static void run_task(void) {
  task *self = spawned_task;
  lua_State *L = self->thread;
  lua_pcall(L, 1, 0, 0);
  for (size_t i = 0; i < MLUA_TASK_VALUES; i++) forget(L, &self->keys[i]);
  forget(L, self);
  retire(self);
}

/* ---- Bindings ---- */

static scheduler *check_scheduler(lua_State *L) {
  return mlua_check_object(L, 1, &scheduler_class);
}

static int create_scheduler(lua_State *L) {
  ml_virtual_clock clock = (ml_virtual_clock)luaL_checkinteger(L, 1);
  scheduler *self = mlua_new_object(L, &scheduler_class, sizeof *self);
  self->base = (ml_scheduler){.wait_until = wait_until, .clock = clock};
  self->root = running();
  mlua_check(L, reserve_places(self));
  return 1;
}

static int collect_scheduler(lua_State *L) {
  scheduler *self = lua_touserdata(L, 1);
  if (active == self) active = NULL;
  install_active();
  for (size_t kind = 0; kind < ML_CLOCK_KINDS; kind++) free(self->queues[kind].items);
  return 0;
}

static int activate(lua_State *L) {
  active = lua_isnil(L, 1) ? NULL : check_scheduler(L);
  install_active();
  return 0;
}

static int follow_real_time(lua_State *L) {
  check_scheduler(L)->base.follows_real_time = lua_toboolean(L, 2);
  return 0;
}

static void inherit_profiler(lua_State *L, task *child) {
  if (running() == child->owner->root || !running()->has_own_profiler) return;
  child->has_own_profiler = true;
  child->profiler = ml_current_profiler();
  mlua_get_private(L, mlua_task_key(MLUA_CURRENT_PROFILER));
  mlua_set_private(L, &child->keys[MLUA_CURRENT_PROFILER]);
}

/* Takes a function, and the record to call it with. */
static int spawn(lua_State *L) {
  scheduler *owner = check_scheduler(L);
  if (unfinished_count == MAX_TASKS)
    mlua_raise(L, "at most %d tasks can be unfinished at once", MAX_TASKS);
  mlua_check(L, reserve_places(owner));
  task *self = mlua_new_object(L, &fiber_class, sizeof *self);
  self->owner = owner;
  self->scopes.thread = FIRST_THREAD_ID + luaL_checkinteger(L, 4);

  lua_createtable(L, SCHEDULER, 0);
  lua_pushvalue(L, 3);
  lua_rawseti(L, -2, RECORD);
  lua_State *thread = lua_newthread(L);
  lua_rawseti(L, -2, THREAD);
  lua_pushvalue(L, 1);
  lua_rawseti(L, -2, SCHEDULER);
  lua_setfenv(L, -2);
  lua_pushvalue(L, 2);
  lua_pushvalue(L, 3);
  lua_xmove(L, thread, 2);

  mlua_check(L, mlua_fiber_create(&self->fiber, run_task));
  inherit_profiler(L, self);
  lua_pushvalue(L, -1);
  mlua_set_private(L, self);
  self->thread = thread;
  owner->task_count++;
  unfinished_count++;
  make_ready(owner, self);
  install_active();
  return 1;
}

/* One that has not ended is collected only when the whole Lua state closes. */
static int collect_task(lua_State *L) {
  task *self = lua_touserdata(L, 1);
  if (self == spawned_task) return 0;
  if (self->thread) unfinished_count--;
  destroy_state(self);
  mlua_fiber_destroy(&self->fiber);
  return 0;
}

/* Waits to be woken. Returns nothing, or else why it was not, and whether that is a deadlock. */
static int park(lua_State *L) {
  ml_status status = suspend(check_scheduler(L));
  if (status == ML_OK && running()->wakening == WOKEN) return 0;
  lua_pushstring(L, status == ML_OK ? "deadlock" : ml_last_error_cause());
  lua_pushboolean(L, status == ML_OK);
  return 2;
}

/* Of a task that is parked. Nil stands for the root. */
static int wake(lua_State *L) {
  scheduler *self = check_scheduler(L);
  make_ready(self, lua_isnoneornil(L, 2) ? self->root : mlua_check_object(L, 2, &fiber_class));
  return 0;
}

/* Makes the task's waits fail, and runs it until it has ended. Returns false for one that is in
 * the midst of that itself, as the canceller or the cancelled. */
static int cancel(lua_State *L) {
  task *target = mlua_check_object(L, 2, &fiber_class);
  task *self = running();
  if (target->thread && !target->canceller && !target->is_cancelling && target != self) {
    target->canceller = self;
    self->is_cancelling = true;
    switch_to(take(target, INTERRUPTED));
    self->is_cancelling = false;
  }
  lua_pushboolean(L, !target->thread);
  return 1;
}

/* Makes the root's wait fail as soon as the running task ends. */
static int return_to_root(lua_State *L) {
  task *root = check_scheduler(L)->root;
  if (running() != root && !running()->canceller) running()->canceller = take(root, INTERRUPTED);
  return 0;
}

/* The record of the running task, or nil in the root. */
static int running_record(lua_State *L) {
  if (running() == check_scheduler(L)->root) return 0;
  mlua_get_private(L, running());
  lua_getfenv(L, -1);
  lua_rawgeti(L, -1, RECORD);
  return 1;
}

static int to_string(lua_State *L) {
  lua_pushstring(L, (*(const mlua_class **)lua_touserdata(L, 1))->noun);
  return 1;
}

void mlua_add_tasks(lua_State *L) {
  static const luaL_Reg internal[] = {
      {"scheduler", create_scheduler}, {"activate_scheduler", activate}, {0}};
  static const luaL_Reg methods[] = {{"follow_real_time", follow_real_time},
                                     {"spawn", spawn},
                                     {"park", park},
                                     {"wake", wake},
                                     {"cancel", cancel},
                                     {"return_to_root", return_to_root},
                                     {"running", running_record},
                                     {0}};
  mlua_add_class(L, &scheduler_class, to_string, collect_scheduler);
  mlua_add_class(L, &fiber_class, to_string, collect_task);
  mlua_add_functions(L, "internal", internal);
  mlua_add_functions(L, "Scheduler", methods);
}

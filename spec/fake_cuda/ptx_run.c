/* Runs a kernel's threads one after another, checking every access to memory. */
#include <string.h>

#include "fake_cuda.h"
#include "memory.h"
#include "ptx.h"
#include "streams.h"

enum { STEPS_PER_TURN = 4096, TIMER_READS_BEFORE_NAPS = 4, NAP_NANOSECONDS = 50000, WINDOWS = 4 };

typedef struct launch_log {
  unsigned blocks, block_threads;
  uint64_t load_count, *loads;
} launch_log;

/* Holds the layout lock in turns, and its windows are good for one turn. */
typedef struct machine {
  card *owner;
  uint64_t slots[MAX_SLOTS];
  window windows[WINDOWS];
  unsigned windows_opened, steps_taken, timer_reads;
  launch_log log;
  uint64_t last_address;
} machine;

typedef union word {
  uint64_t bits;
  float f32;
  double f64;
} word;

static launch_log last_log;

static void end_turn(machine *self, bool naps) {
  pthread_rwlock_unlock(&layout_lock);
  if (naps) nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
  memset(self->windows, 0, sizeof self->windows);
  pthread_rwlock_rdlock(&layout_lock);
}

/* A kernel that watches the clock would otherwise take a whole core from the test. */
static uint64_t read_timer(machine *self) {
  if (++self->timer_reads > TIMER_READS_BEFORE_NAPS) end_turn(self, true);
  return nanoseconds_now();
}

static const window *window_at(machine *self, uint64_t address) {
  for (const window *each = self->windows; each < self->windows + WINDOWS; each++)
    if (address - each->start < each->size) return each;
  window *opened = &self->windows[self->windows_opened++ % WINDOWS];
  *opened = kernel_window(self->owner, address);
  return opened;
}

static void log_load(launch_log *log, uint64_t address) {
  if (!log->loads) log->loads = must(malloc(FAKE_CUDA_LOGGED_LOADS * sizeof *log->loads));
  if (log->load_count < FAKE_CUDA_LOGGED_LOADS) log->loads[log->load_count] = address;
  log->load_count++;
}

static uint64_t load_atomically(const void *place, unsigned bytes) {
  if (bytes == 1) return __atomic_load_n((const uint8_t *)place, __ATOMIC_ACQUIRE);
  if (bytes == 4) return __atomic_load_n((const uint32_t *)place, __ATOMIC_ACQUIRE);
  return __atomic_load_n((const uint64_t *)place, __ATOMIC_ACQUIRE);
}

static void store_atomically(void *place, unsigned bytes, uint64_t value) {
  if (bytes == 1) __atomic_store_n((uint8_t *)place, (uint8_t)value, __ATOMIC_RELEASE);
  if (bytes == 4) __atomic_store_n((uint32_t *)place, (uint32_t)value, __ATOMIC_RELEASE);
  if (bytes == 8) __atomic_store_n((uint64_t *)place, value, __ATOMIC_RELEASE);
}

static CUresult access_memory(machine *self, const step *now) {
  bool stores = now->operation == STORE || now->operation == STORE_VOLATILE;
  uint64_t address = self->last_address = self->slots[now->operands[stores ? 0 : 1]];
  uint64_t *value = &self->slots[now->operands[stores ? 1 : 0]];
  if (address & (now->bytes - 1U)) return CUDA_ERROR_MISALIGNED_ADDRESS;
  const window *seen = window_at(self, address);
  if (seen->size == 0 || address - seen->start + now->bytes > seen->size ||
      (stores && !seen->is_writable))
    return CUDA_ERROR_ILLEGAL_ADDRESS;

  unsigned char *place = seen->bytes + (address - seen->start);
  switch (now->operation) {
  case STORE: memcpy(place, value, now->bytes); break;
  case STORE_VOLATILE: store_atomically(place, now->bytes, *value); break;
  case LOAD_VOLATILE:
    *value = load_atomically(place, now->bytes);
    if (now->bytes == 1) log_load(&self->log, address);
    break;
  default: *value = 0; memcpy(value, place, now->bytes);
  }
  return CUDA_SUCCESS;
}

static uint64_t compute(machine *self, const step *now) {
  word a = {self->slots[now->operands[1]]}, b = {self->slots[now->operands[2]]};
  switch (now->operation) {
  case READ_TIMER: return read_timer(self);
  case ADD: return a.bits + b.bits;
  case ADD_F32: a.f32 += b.f32; return a.bits;
  case ADD_F64: a.f64 += b.f64; return a.bits;
  case MULTIPLY_ADD: return a.bits * b.bits + self->slots[now->operands[3]];
  case AND: return a.bits & b.bits;
  case XOR: return a.bits ^ b.bits;
  case SHIFT_RIGHT: return b.bits < 64 ? a.bits >> b.bits : 0;
  case MINIMUM: return smaller(a.bits, b.bits);
  case IS_EQUAL: return a.bits == b.bits;
  case IS_UNEQUAL: return a.bits != b.bits;
  case IS_LESS: return a.bits < b.bits;
  case IS_AT_LEAST: return a.bits >= b.bits;
  default: return a.bits;
  }
}

static CUresult run_thread(machine *self, const step *steps) {
  for (const step *next = steps;;) {
    const step *now = next++;
    if (++self->steps_taken % STEPS_PER_TURN == 0) end_turn(self, false);
    if (self->slots[now->guard] != now->runs_on) continue;
    switch (now->operation) {
    case RETURN: return CUDA_SUCCESS;
    case BRANCH: next = steps + self->slots[now->operands[0]]; break;
    case FENCE: break;
    case LOAD:
    case LOAD_VOLATILE:
    case STORE:
    case STORE_VOLATILE: TRY(access_memory(self, now)); break;
    default:
      self->slots[now->operands[0]] = compute(self, now) & (UINT64_MAX >> (64 - 8 * now->bytes));
    }
  }
}

static CUresult run_grid(machine *self, const launch *job) {
  memcpy(self->slots, job->kernel->slots, sizeof self->slots);
  memcpy(self->slots + FIXED_SLOTS, job->arguments,
         job->kernel->parameter_count * sizeof(uint64_t));
  self->slots[SLOT_BLOCKS] = job->blocks;
  self->slots[SLOT_THREADS] = job->block_threads;
  for (unsigned block = 0; block < job->blocks; block++)
    for (unsigned thread = 0; thread < job->block_threads; thread++) {
      self->slots[SLOT_BLOCK] = block;
      self->slots[SLOT_THREAD] = thread;
      TRY(run_thread(self, job->kernel->steps));
    }
  return CUDA_SUCCESS;
}

void run_launch(card *owner, const void *data) {
  const launch *job = data;
  machine self = {.owner = owner,
                  .log = {.blocks = job->blocks, .block_threads = job->block_threads}};
  pthread_rwlock_rdlock(&layout_lock);
  CUresult result = run_grid(&self, job);
  pthread_rwlock_unlock(&layout_lock);
  if (result != CUDA_SUCCESS) fault(owner, result, job->kernel->name, self.last_address);

  LOCK();
  free(last_log.loads);
  last_log = self.log;
}

int fake_cuda_launch_blocks(void) {
  LOCK();
  return (int)last_log.blocks;
}

int fake_cuda_launch_block_threads(void) {
  LOCK();
  return (int)last_log.block_threads;
}

uint64_t fake_cuda_launch_loads(uint64_t *addresses, uint64_t capacity) {
  LOCK();
  uint64_t count = smaller(capacity, smaller(last_log.load_count, FAKE_CUDA_LOGGED_LOADS));
  for (uint64_t i = 0; i < count; i++) addresses[i] = last_log.loads[i];
  return last_log.load_count;
}

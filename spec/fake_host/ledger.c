#include "ledger.h"

#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "fake_host.h"

enum { MOST_ENTRIES = 1 << 16, WATCHED_DESCRIPTORS = 64 };

typedef struct entry {
  const char *call;
  uintptr_t start, end;
} entry;

/* A list will do, since tests hold little, and free first what they made last. */
static entry entries[MOST_ENTRIES];
static size_t count;
static uint64_t descriptors_at_start;

/* ThreadSanitizer would take a mutex here for an order among the program's own threads. */
static atomic_flag is_locked = ATOMIC_FLAG_INIT;

static void lock(void) {
  while (atomic_flag_test_and_set(&is_locked)) sched_yield();
}

static void unlock(void) { atomic_flag_clear(&is_locked); }

static uint64_t open_descriptors(void) {
  struct pollfd all[WATCHED_DESCRIPTORS];
  for (int i = 0; i < WATCHED_DESCRIPTORS; i++) all[i] = (struct pollfd){.fd = i};
  poll(all, WATCHED_DESCRIPTORS, 0);
  uint64_t open = 0;
  for (int i = 0; i < WATCHED_DESCRIPTORS; i++) open |= (uint64_t)(all[i].revents != POLLNVAL) << i;
  return open;
}

void ledger_restart(void) {
  descriptors_at_start = open_descriptors();
  lock();
  count = 0;
  unlock();
}

static void append(entry added) {
  if (count == MOST_ENTRIES) abort();
  entries[count++] = added;
}

void ledger_add(const char *call, uintptr_t start, size_t size) {
  lock();
  append((entry){call, start, start + size});
  unlock();
}

bool ledger_remove(uintptr_t start, size_t *size) {
  lock();
  size_t after = count;
  while (after > 0 && entries[after - 1].start != start) after--;
  if (after > 0) {
    if (size) *size = entries[after - 1].end - start;
    entries[after - 1] = entries[--count];
  }
  unlock();
  return after > 0;
}

bool ledger_remove_range(uintptr_t start, size_t size) {
  uintptr_t end = start + size;
  bool has_found = false;
  lock();
  for (size_t i = count; i-- > 0;) {
    entry held = entries[i];
    if (held.end <= start || end <= held.start) continue;
    has_found = true;
    entries[i] = entries[--count];
    if (held.start < start) append((entry){held.call, held.start, start});
    if (end < held.end) append((entry){held.call, end, held.end});
  }
  unlock();
  return has_found;
}

const char *fake_host_leak(size_t *size) {
  lock();
  entry first = count > 0 ? entries[0] : (entry){0};
  unlock();
  *size = first.end - first.start;
  return !first.call && open_descriptors() & ~descriptors_at_start ? "open" : first.call;
}

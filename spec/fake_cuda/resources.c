#include "resources.h"

#include <search.h>
#include <string.h>

#include "fake_cuda.h"

struct resource_list resources[KIND_COUNT];
const char *const kind_names[KIND_COUNT] = {"device", "managed", "pinned", "registered", "range",
                                            "handle", "mapping", "stream", "event",      "module"};
int leaks_destroyed;
pthread_rwlock_t layout_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static void *trees[KIND_COUNT];

uint64_t make_up_address(uint64_t size, uint64_t alignment) {
  static uint64_t unused = 2 * ALIAS_OFFSET;
  uint64_t start = round_up(unused, alignment);
  unused = start + size + 1; /* The gap keeps an overrun from landing in a neighbour. */
  return start;
}

/* Spans that overlap are equal. */
static int compare(const void *left, const void *right) {
  const resource *a = left, *b = right;
  if (a->start < b->start) return b->start - a->start < a->size ? 0 : -1;
  return a->start - b->start < b->size ? 0 : 1;
}

uint64_t add_resource(const resource *record, size_t record_size) {
  resource *added = memcpy(must(malloc(record_size)), record, record_size);
  if (added->size == 0) added->size = 1;
  if (added->start == 0) added->start = make_up_address(added->size, 16);
  LIST_INSERT_HEAD(&resources[added->kind], added, link);
  pthread_rwlock_wrlock(&layout_lock);
  must(tsearch(added, &trees[added->kind], compare));
  pthread_rwlock_unlock(&layout_lock);
  return added->start;
}

void remove_resource(resource *removed) {
  LIST_REMOVE(removed, link);
  pthread_rwlock_wrlock(&layout_lock);
  tdelete(removed, &trees[removed->kind], compare);
  pthread_rwlock_unlock(&layout_lock);
}

void destroy_resource(resource *destroyed) {
  remove_resource(destroyed);
  if (destroyed->dispose) destroyed->dispose(destroyed);
  free(destroyed);
}

void destroy_leaks(const card *owner) {
  for (resource_kind kind = 0; kind < KIND_COUNT; kind++)
    for (resource *each = LIST_FIRST(&resources[kind]), *next; each; each = next) {
      next = LIST_NEXT(each, link);
      if (each->owner != owner) continue;
      fprintf(stderr, "fake cuda: the last release of a context found a leak of kind %s\n",
              kind_names[kind]);
      leaks_destroyed++;
      destroy_resource(each);
    }
}

void *find_overlap(resource_kind kind, uint64_t start, uint64_t size) {
  void **node = tfind(&(resource){.start = start, .size = size}, &trees[kind], compare);
  return node ? *node : NULL;
}

void *find_holder(resource_kind kind, uint64_t start, uint64_t size) {
  resource *found = find_overlap(kind, start, 1);
  return found && size <= found->start + found->size - start ? found : NULL;
}

void *find_start(resource_kind kind, uint64_t start) {
  resource *found = find_overlap(kind, start, 1);
  return found && found->start == start ? found : NULL;
}

int count_live(resource_kind kind, const card *owner) {
  int count = 0;
  for (const resource *each = LIST_FIRST(&resources[kind]); each; each = LIST_NEXT(each, link))
    count += !owner || each->owner == owner;
  return count;
}

int fake_cuda_live(const char *kind) {
  LOCK();
  int total = 0;
  for (int i = 0; i < card_count; i++) total += cards[i].retains;
  if (kind && strcmp(kind, "retain") == 0) return total;
  for (resource_kind each = 0; each < KIND_COUNT; each++) {
    if (kind && strcmp(kind, kind_names[each]) == 0) return count_live(each, NULL);
    total += count_live(each, NULL);
  }
  if (kind) die("there is no kind of resource named", kind);
  return total;
}

int fake_cuda_leaks(void) {
  LOCK();
  return leaks_destroyed;
}

/* Everything that the driver hands out. A resource is a span of addresses, and a handle is the
 * start of one. Addresses that the fake makes up are never reused, so a stale one is always seen,
 * and lie where no process can map anything, so the host crashes if it dereferences one. */
#ifndef FAKE_CUDA_RESOURCES_H
#define FAKE_CUDA_RESOURCES_H

#include <sys/queue.h>

#include "cards.h"
#include "helpers.h"

/* A card sees registered memory this far above its host address, and beyond every host address. */
#define ALIAS_OFFSET (UINT64_C(1) << 47)

typedef enum resource_kind {
  DEVICE,
  MANAGED,
  PINNED,
  REGISTERED,
  RANGE,
  HANDLE,
  MAPPING,
  STREAM,
  EVENT,
  MODULE,
  KIND_COUNT
} resource_kind;

/* The first member of a larger record. */
typedef struct resource {
  resource_kind kind;
  uint64_t start, size;
  card *owner; /* NULL for virtual memory, which belongs to no context. */
  void (*dispose)(void *record);
  LIST_ENTRY(resource) link;
} resource;

extern LIST_HEAD(resource_list, resource) resources[KIND_COUNT];
extern const char *const kind_names[KIND_COUNT];
extern int leaks_destroyed;

/* Queued work runs without the driver's lock, and reads under this one so that no memory goes
 * from under it. Adding and removing a resource write under it. */
extern pthread_rwlock_t layout_lock;

uint64_t make_up_address(uint64_t size, uint64_t alignment);

/* Adds a copy of a record, and returns its start. If that is 0, a handle is made up. */
uint64_t add_resource(const resource *record, size_t record_size);
void remove_resource(resource *removed);
/* Removes, disposes of and frees. */
void destroy_resource(resource *destroyed);
void destroy_leaks(const card *owner);

/* The record that overlaps a span, that holds all of it, or that starts at an address; or NULL. */
void *find_overlap(resource_kind kind, uint64_t start, uint64_t size);
void *find_holder(resource_kind kind, uint64_t start, uint64_t size);
void *find_start(resource_kind kind, uint64_t start);

/* A NULL owner counts those of all. */
int count_live(resource_kind kind, const card *owner);

#endif

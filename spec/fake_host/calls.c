/* The C library's calls, each in front of the next definition of its name. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fake_host.h"
#include "ledger.h"
#include "turns.h"

#define EXPORT __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)

/* Looked up at first use, since a sanitizer allocates before any constructor has run. */
#define NEXT(name)                                                                                 \
  __extension__({                                                                                  \
    static __typeof__(name) *_Atomic next;                                                         \
    if (!next) next = (__typeof__(name) *)dlsym(RTLD_NEXT, #name);                                 \
    (__typeof__(name) *)next;                                                                      \
  })

/* The whole body of a call that gives `size` new bytes, or null. */
#define RETURN_ALLOCATED(size, allocation)                                                         \
  do {                                                                                             \
    if (!is_watched(CALLER)) return (allocation);                                                  \
    void *memory = must_fail(__func__) ? NULL : (allocation);                                      \
    if (memory) ledger_add(__func__, (uintptr_t)memory, size);                                     \
    return memory;                                                                                 \
  } while (0)

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the headers' are reserved */

static __typeof__(free) *next_free(void) { return NEXT(free); }

EXPORT void *malloc(size_t size) {
  next_free(); /* Now, since dlsym itself frees once it has had an error to report. */
  RETURN_ALLOCATED(size, NEXT(malloc)(size));
}

EXPORT void *calloc(size_t count, size_t size) {
  RETURN_ALLOCATED(count * size, NEXT(calloc)(count, size));
}

EXPORT void *aligned_alloc(size_t alignment, size_t size) {
  RETURN_ALLOCATED(size, NEXT(aligned_alloc)(alignment, size));
}

EXPORT int posix_memalign(void **memory, size_t alignment, size_t size) {
  bool counts = is_watched(CALLER);
  int error =
      counts && must_fail(__func__) ? ENOMEM : NEXT(posix_memalign)(memory, alignment, size);
  if (counts && !error) ledger_add(__func__, (uintptr_t)*memory, size);
  return error;
}

static char *copy_text(const char *text, size_t length) {
  char *copy = NEXT(calloc)(length + 1, 1);
  return copy ? memcpy(copy, text, length) : NULL;
}

/* A sanitizer's own forms of these two would not come through malloc. */
EXPORT char *strdup(const char *text) {
  RETURN_ALLOCATED(strlen(text) + 1, copy_text(text, strlen(text)));
}

EXPORT char *strndup(const char *text, size_t most) {
  RETURN_ALLOCATED(strnlen(text, most) + 1, copy_text(text, strnlen(text, most)));
}

/* What is older than the watch is no leak for having grown. */
static void *resize(const void *caller, void *old, size_t size) {
  bool counts = is_watched(caller);
  if (counts && size > 0 && must_fail("realloc")) return NULL;
  size_t old_size = 0;
  bool is_held = old ? ledger_remove((uintptr_t)old, &old_size) : counts;
  void *memory = NEXT(realloc)(old, size);
  if (is_held && memory) ledger_add("realloc", (uintptr_t)memory, size);
  if (is_held && !memory && old && size > 0) ledger_add("realloc", (uintptr_t)old, old_size);
  return memory;
}

EXPORT void *realloc(void *old, size_t size) { return resize(CALLER, old, size); }

EXPORT void *reallocarray(void *old, size_t count, size_t size) {
  size_t bytes;
  if (!__builtin_mul_overflow(count, size, &bytes)) return resize(CALLER, old, bytes);
  errno = ENOMEM;
  return NULL;
}

EXPORT void free(void *memory) {
  if (!memory) return;
  ledger_remove((uintptr_t)memory, NULL);
  next_free()(memory);
}

static size_t whole_pages(size_t size) {
  size_t page = (size_t)getpagesize();
  return (size + page - 1) / page * page;
}

/* LuaJIT's own heap comes from mmap64, and so is left to lua.c. */
EXPORT void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
  bool is_new = is_watched(CALLER) && !(flags & MAP_FIXED);
  if (is_new && must_fail(__func__)) return MAP_FAILED;
  void *memory = NEXT(mmap)(address, size, protection, flags, file, offset);
  if (is_new && memory != MAP_FAILED) ledger_add(__func__, (uintptr_t)memory, whole_pages(size));
  return memory;
}

EXPORT void *mremap(void *old, size_t old_size, size_t size, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized) */
  void *target = flags & MREMAP_FIXED ? va_arg(rest, void *) : NULL;
  va_end(rest);
  if (!ledger_remove_range((uintptr_t)old, whole_pages(old_size)))
    return NEXT(mremap)(old, old_size, size, flags, target);

  void *memory =
      must_fail(__func__) ? MAP_FAILED : NEXT(mremap)(old, old_size, size, flags, target);
  if (memory == MAP_FAILED)
    ledger_add(__func__, (uintptr_t)old, whole_pages(old_size));
  else if (!target)
    ledger_add(__func__, (uintptr_t)memory, whole_pages(size));
  return memory;
}

EXPORT int munmap(void *memory, size_t size) {
  ledger_remove_range((uintptr_t)memory, whole_pages(size));
  return NEXT(munmap)(memory, size);
}

/* Making pages writable is what commits them. */
EXPORT int mprotect(void *memory, size_t size, int protection) {
  if (protection & PROT_WRITE && is_watched(CALLER) && must_fail(__func__)) return -1;
  return NEXT(mprotect)(memory, size, protection);
}

EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *body(void *),
                          void *argument) {
  bool counts = is_watched(CALLER);
  if (counts && must_fail(__func__)) return EAGAIN;
  fake_host_spare_thread(true); /* Its stack is kept for the next thread. */
  int error = NEXT(pthread_create)(thread, attributes, body, argument);
  fake_host_spare_thread(false);
  if (counts && !error) ledger_add(__func__, *thread, 0);
  return error;
}

/* A sanitizer calls this as each thread starts, and cannot bear its failure. */
EXPORT int pthread_getattr_np(pthread_t thread, pthread_attr_t *attributes) {
  fake_host_spare_thread(true);
  int error = NEXT(pthread_getattr_np)(thread, attributes);
  fake_host_spare_thread(false);
  return error;
}

EXPORT int pthread_join(pthread_t thread, void **result) {
  ledger_remove(thread, NULL);
  return NEXT(pthread_join)(thread, result);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

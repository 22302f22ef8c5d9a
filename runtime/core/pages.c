#include "core/pages.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/error.h"
#include "core/numbers.h"

#define HUGE_PAGE (2 * ML_MIB)

/* Less comes from the heap: system calls and fresh pages would weigh on a short replay. */
#define LEAST_MAPPED (256 * ML_KIB)

/* Maps more than is needed, and gives back both ends. */
static char *map_aligned(size_t bytes, size_t alignment, size_t page) {
  size_t excess = alignment - page;
  char *mapped =
      mmap(NULL, bytes + excess, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return NULL;
  size_t head = ml_round_up((uintptr_t)mapped, alignment) - (uintptr_t)mapped;
  if (head > 0) munmap(mapped, head);
  if (head < excess) munmap(mapped + head + bytes, excess - head);
  return mapped + head;
}

static bool is_mapped(size_t bytes) { return bytes >= LEAST_MAPPED; }

ml_status ml_pages_grow(ml_pages *pages, size_t bytes) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  bytes = ml_round_up(bytes, page);
  char *start = is_mapped(bytes) ? map_aligned(bytes, bytes >= HUGE_PAGE ? HUGE_PAGE : page, page)
                                 : aligned_alloc(ML_CACHE_LINE, bytes);
  if (!start) return ml_fail_no_host_memory();
  if (!is_mapped(pages->bytes)) {
    if (pages->start) memcpy(start, pages->start, pages->bytes);
    free(pages->start);
  } else if (mremap(pages->start, pages->bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) !=
             start) {
    munmap(start, bytes);
    return ml_fail_no_host_memory();
  }
  if (bytes >= HUGE_PAGE) madvise(start, bytes, MADV_HUGEPAGE);
  *pages = (ml_pages){start, bytes};
  return ML_OK;
}

void ml_pages_release(ml_pages *pages) {
  if (is_mapped(pages->bytes))
    munmap(pages->start, pages->bytes);
  else
    free(pages->start);
}

/* It covers every page of the block, since realloc must copy one whose pages differ in advice. */
void ml_pages_prefer_huge(void *block) {
  size_t bytes = malloc_usable_size(block);
  if (bytes < 2 * HUGE_PAGE) return;
  size_t head = (uintptr_t)block % (size_t)sysconf(_SC_PAGESIZE);
  madvise((char *)block - head, head + bytes, MADV_HUGEPAGE);
}

/* Only whole huge pages go, since splitting one frees nothing at once. */
void ml_pages_forget(void *start, size_t bytes) {
  size_t head = ml_round_up((uintptr_t)start, HUGE_PAGE) - (uintptr_t)start;
  if (bytes >= head + HUGE_PAGE)
    madvise((char *)start + head, (bytes - head) / HUGE_PAGE * HUGE_PAGE, MADV_DONTNEED);
}

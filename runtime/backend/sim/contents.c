/* A region's bytes. They are stored only in pages that were written, and read as zeros elsewhere.
 */
#include <stdlib.h>
#include <string.h>

#include "backend/sim/paging.h"
#include "core/error.h"

static uint8_t **pages_of_block(const ml_paged *region, uint64_t offset) {
  return region->contents ? region->contents[offset / ML_BLOCK_SIZE] : NULL;
}

static uint8_t *find_page(const ml_paged *region, uint64_t offset) {
  uint8_t **pages = pages_of_block(region, offset);
  return pages ? pages[offset / ML_PAGE_SIZE % ML_BLOCK_PAGES] : NULL;
}

static uint8_t *provide_page(ml_paged *region, uint64_t offset) {
  if (!region->contents) region->contents = calloc(ml_block_count(region), sizeof(uint8_t **));
  if (!region->contents) return NULL;
  uint8_t ***pages = &region->contents[offset / ML_BLOCK_SIZE];
  if (!*pages) *pages = calloc(ML_BLOCK_PAGES, sizeof **pages);
  if (!*pages) return NULL;
  uint8_t **page = &(*pages)[offset / ML_PAGE_SIZE % ML_BLOCK_PAGES];
  if (!*page) *page = calloc(1, ML_PAGE_SIZE);
  return *page;
}

static uint64_t rest_of(uint64_t unit, uint64_t offset) { return unit - offset % unit; }

void ml_load_contents(const ml_paged *region, uint64_t address, void *data, uint64_t bytes) {
  for (uint64_t done = 0, piece; done < bytes; done += piece) {
    uint64_t offset = address - region->base.start + done;
    const uint8_t *page = find_page(region, offset);
    piece = ml_min(bytes - done, rest_of(ML_PAGE_SIZE, offset));
    if (page)
      memcpy((uint8_t *)data + done, page + offset % ML_PAGE_SIZE, piece);
    else
      memset((uint8_t *)data + done, 0, piece);
  }
}

ml_status ml_store_contents(ml_paged *region, uint64_t address, const void *data, uint64_t bytes) {
  for (uint64_t done = 0, piece; done < bytes; done += piece) {
    uint64_t offset = address - region->base.start + done;
    uint8_t *page = provide_page(region, offset);
    if (!page) return ml_fail_no_host_memory();
    piece = ml_min(bytes - done, rest_of(ML_PAGE_SIZE, offset));
    memcpy(page + offset % ML_PAGE_SIZE, (const uint8_t *)data + done, piece);
  }
  return ML_OK;
}

/* How many bytes from this far into an extent on are known to be unwritten. */
static uint64_t unwritten_bytes(ml_extent extent, uint64_t done) {
  const ml_paged *region = (const ml_paged *)extent.memory;
  uint64_t offset = extent.start - region->base.start + done;
  if (!pages_of_block(region, offset)) return rest_of(ML_BLOCK_SIZE, offset);
  return find_page(region, offset) ? 0 : rest_of(ML_PAGE_SIZE, offset);
}

typedef union elements {
  uint32_t i32[ML_PAGE_SIZE / 4]; /* Unsigned, so that a sum wraps as it does on a card. */
  uint64_t i64[ML_PAGE_SIZE / 8];
  float f32[ML_PAGE_SIZE / 4];
  double f64[ML_PAGE_SIZE / 8];
} elements;

static void add_elements(elements *sum, const elements *term, ml_dtype dtype, uint64_t count) {
  for (uint64_t i = 0; i < count; i++) {
    switch (dtype) {
    case ML_I32: sum->i32[i] += term->i32[i]; break;
    case ML_I64: sum->i64[i] += term->i64[i]; break;
    case ML_F32: sum->f32[i] += term->f32[i]; break;
    default: sum->f64[i] += term->f64[i]; break;
    }
  }
}

ml_status ml_add_contents(const ml_addition *addition) {
  ml_extent sum = addition->sum, left = addition->left, right = addition->right;
  for (uint64_t done = 0, piece; done < sum.size; done += piece) {
    piece = ml_min(unwritten_bytes(sum, done),
                   ml_min(unwritten_bytes(left, done), unwritten_bytes(right, done)));
    if (piece > 0) continue;

    elements total, term;
    piece = ml_min(sum.size - done, rest_of(ML_PAGE_SIZE, sum.start + done));
    ml_load_contents((ml_paged *)left.memory, left.start + done, &total, piece);
    ml_load_contents((ml_paged *)right.memory, right.start + done, &term, piece);
    add_elements(&total, &term, addition->dtype, piece / ml_dtype_size(addition->dtype));
    ML_TRY(ml_store_contents((ml_paged *)sum.memory, sum.start + done, &total, piece));
  }
  return ML_OK;
}

void ml_free_contents(ml_paged *region) {
  for (uint64_t block = 0; region->contents && block < ml_block_count(region); block++) {
    uint8_t **pages = region->contents[block];
    for (unsigned page = 0; pages && page < ML_BLOCK_PAGES; page++) free(pages[page]);
    free(pages);
  }
  free(region->contents);
}

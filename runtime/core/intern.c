#include "core/intern.h"

#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/hash.h"

enum { FIRST_SLOT_COUNT = 16 };

/* The slot that holds the text, or the empty one where it belongs. */
static uint32_t *slot_for(const ml_interner *interner, const char *text) {
  for (uint64_t probe = ml_hash_text(text);; probe++) {
    uint32_t *slot = &interner->slots[probe & (interner->slot_count - 1)];
    if (*slot == 0 || strcmp(interner->strings.items[*slot - 1], text) == 0) return slot;
  }
}

static ml_status rehash(ml_interner *interner) {
  size_t slot_count = interner->slot_count ? 2 * interner->slot_count : FIRST_SLOT_COUNT;
  uint32_t *slots = calloc(slot_count, sizeof *slots);
  if (!slots) return ml_fail_no_host_memory();
  free(interner->slots);
  interner->slots = slots;
  interner->slot_count = slot_count;
  for (uint32_t number = 0; number < interner->strings.count; number++)
    *slot_for(interner, interner->strings.items[number]) = number + 1;
  return ML_OK;
}

bool ml_intern_find(const ml_interner *interner, const char *text, uint32_t *number) {
  uint32_t entry = interner->slots ? *slot_for(interner, text) : 0;
  *number = entry - 1;
  return entry != 0;
}

ml_status ml_intern(ml_interner *interner, const char *text, uint32_t *number) {
  if (ml_intern_find(interner, text, number)) return ML_OK;
  if (!interner->slots || 2 * interner->strings.count >= interner->slot_count)
    ML_TRY(rehash(interner));
  ML_TRY(ml_array_reserve(&interner->strings, 1));
  char *copy = strdup(text);
  if (!copy) return ml_fail_no_host_memory();

  *number = (uint32_t)interner->strings.count;
  *slot_for(interner, text) = *number + 1;
  ml_array_push(&interner->strings, copy);
  return ML_OK;
}

void ml_interner_destroy(ml_interner *interner) {
  for (size_t i = 0; i < interner->strings.count; i++) free(interner->strings.items[i]);
  free(interner->strings.items);
  free(interner->slots);
}

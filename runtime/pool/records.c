#include "pool/records.h"

#include "core/error.h"
#include "core/inlining.h"

#define MAX_RECORDS (1U << ML_INDEX_BITS)

/* Growing by half, not doubling, keeps a record under 128 bytes with its share of the slack. */
static ml_status append(ml_records *records, uint16_t generation) {
  size_t used = records->count * sizeof(ml_record);
  if (used == records->storage.bytes) {
    ML_TRY(ml_pages_grow(&records->storage, used + used / 2 + sizeof(ml_record)));
    records->items = records->storage.start;
  }
  records->items[records->count++] = (ml_record){.generation = generation, .state = ML_SPARE};
  return ML_OK;
}

ml_status ml_records_init(ml_records *records, const ml_generations *inherited) {
  *records = (ml_records){.inherited = inherited};
  return append(records, 0);
}

void ml_records_destroy(ml_records *records) { ml_pages_release(&records->storage); }

ml_status ml_records_bequeath(const ml_records *records, ml_generations *generations) {
  if (records->count > generations->count) {
    ML_TRY(ml_array_reserve(generations, records->count - generations->count));
    generations->count = records->count;
  }
  for (size_t i = 0; i < records->count; i++) generations->items[i] = records->items[i].generation;
  return ML_OK;
}

ML_SELDOM ml_status ml_records_add_spares(ml_records *records, uint32_t needed) {
  const ml_generations *inherited = records->inherited;
  while (records->spare_count < needed) {
    if (records->count == MAX_RECORDS)
      return ml_fail(ML_LIMIT_REACHED, "a pool holds at most %u blocks", MAX_RECORDS);
    ml_index index = (ml_index)records->count;
    ML_TRY(append(records, inherited && index < inherited->count ? inherited->items[index] : 0));
    ml_records_recycle(records, index);
  }
  return ML_OK;
}

static void link_neighbours(ml_record *items, ml_index before, ml_index after) {
  items[before].after = after;
  items[after].before = before;
}

/* A detached record for the same range, with no neighbours yet. */
static ml_index duplicate(ml_records *records, const ml_record *original) {
  ml_index index = ml_records_take_spare(records);
  ml_record *copy = &records->items[index];
  copy->address = original->address;
  copy->size = original->size;
  copy->rank = original->rank;
  copy->arena = original->arena;
  copy->fences = 0;
  copy->stream = 0;
  copy->state = ML_DETACHED;
  return index;
}

ML_SELDOM static ml_index replace(ml_records *records, ml_index spent) {
  const ml_record *record = &records->items[spent];
  ml_index successor = duplicate(records, record);
  link_neighbours(records->items, record->before, successor);
  link_neighbours(records->items, successor, record->after);
  ml_records_recycle(records, spent);
  return successor;
}

ml_index ml_records_renew(ml_records *records, ml_index index) {
  if (ML_UNLIKELY(records->items[index].generation == ML_LAST_GENERATION))
    index = replace(records, index);
  records->items[index].generation++;
  return index;
}

static void divide(ml_record *items, ml_index front, ml_index back, uint64_t size) {
  ML_ASSERT(size > 0 && size < items[back].size);
  items[front].size = size;
  items[back].address += size;
  items[back].size -= size;
  link_neighbours(items, front, back);
}

ml_index ml_records_cut_back(ml_records *records, ml_index index, uint64_t size) {
  ml_index back = duplicate(records, &records->items[index]);
  link_neighbours(records->items, back, records->items[index].after);
  divide(records->items, index, back, size);
  return back;
}

ml_index ml_records_cut_front(ml_records *records, ml_index index, uint64_t size) {
  ml_index front = duplicate(records, &records->items[index]);
  link_neighbours(records->items, records->items[index].before, front);
  divide(records->items, front, index, size);
  return front;
}

void ml_records_absorb(ml_records *records, ml_index index, ml_index neighbour) {
  ml_record *block = &records->items[index];
  const ml_record *other = &records->items[neighbour];
  ML_ASSERT(neighbour && (neighbour == block->before || neighbour == block->after));
  block->size += other->size;
  if (neighbour == block->before) {
    block->address = other->address;
    link_neighbours(records->items, other->before, index);
  } else {
    link_neighbours(records->items, index, other->after);
  }
  ml_records_recycle(records, neighbour);
}

/* Holding a policy's placement against the pool's records. */
#include <inttypes.h>

#include "core/error.h"
#include "pool/policy/custom/placer.h"

/* The lowest block in use from an address on. It scans, but only to word a refusal. */
static ml_index first_in_use(const ml_pool *pool, uint32_t segment, uint64_t address) {
  ml_index block = 1;
  for (;; block++) {
    const ml_record *record = ml_pool_record(pool, block);
    if (record->state != ML_SPARE && record->rank == segment &&
        address - record->address < record->size)
      return record->state == ML_FREE ? record->after : block;
  }
}

static ml_status refuse_overlap(const ml_placer *self, const ml_placer_segment *segment,
                                uint64_t offset) {
  ml_index other = first_in_use(self->pool, segment->number, segment->address + offset);
  ml_extent taken = ml_placer_extent_of(self, other);
  bool is_live = ml_pool_record(self->pool, other)->state == ML_LIVE;
  return ml_fail(ML_INVALID_ARGUMENT,
                 "it overlaps the %s block of %" PRIu64 " bytes at offset %" PRIu64,
                 is_live ? "live" : "in-flight", taken.size, taken.offset);
}

/* Finds the free block that holds all of the choice, and where in that block it starts. */
static ml_status find_room(const ml_placer *self, const ml_request *request, ml_extent chosen,
                           ml_index *room, uint64_t *lead) {
  const ml_placer_segment *segment;
  ML_TRY(ml_placer_find_segment(self, chosen.segment, &segment));
  if (chosen.size < request->bytes)
    return ml_fail(ML_INVALID_ARGUMENT, "it is smaller than the request of %" PRIu64 " bytes",
                   request->bytes);
  if (chosen.offset > segment->size || chosen.size > segment->size - chosen.offset)
    return ml_fail(ML_INVALID_ARGUMENT,
                   "it reaches outside the segment, which has %" PRIu64 " bytes", segment->size);
  unsigned owner = self->groups.items[segment->arena].stream;
  if (self->per_stream && owner != request->stream)
    return ml_fail(ML_INVALID_ARGUMENT, "the segment is stream %u's, and the request stream %u's",
                   owner, (unsigned)request->stream);

  *room = ml_placer_vacancy_at(self, segment, chosen.offset);
  const ml_record *record = ml_pool_record(self->pool, *room);
  *lead = segment->address + chosen.offset - record->address;
  if (*room && chosen.size <= record->size - *lead) return ML_OK;
  return refuse_overlap(self, segment, chosen.offset);
}

ml_status ml_placer_claim(ml_placer *self, const ml_request *request, ml_extent chosen,
                          ml_index *block) {
  uint64_t lead;
  ml_status status = find_room(self, request, chosen, block, &lead);
  if (status != ML_OK)
    return ml_fail(status,
                   "a block of %" PRIu64 " bytes at offset %" PRIu64 " of segment %" PRIu64
                   " is refused: %s",
                   chosen.size, chosen.offset, chosen.segment, ml_last_error_cause());

  ML_TRY(ml_placer_reserve(self));
  ml_records *records = &self->pool->records;
  ml_placer_take(self, *block);
  if (lead > 0) ml_placer_put(self, ml_records_cut_front(records, *block, lead));
  if (records->items[*block].size > chosen.size)
    ml_placer_put(self, ml_records_cut_back(records, *block, chosen.size));
  return ML_OK;
}

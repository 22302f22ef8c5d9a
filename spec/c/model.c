#include "model.h"

#include <string.h>

const char *const model_tags[MODEL_TAGS] = {NULL, "weights", "gradients", "activations", "cache"};

typedef struct totals {
  uint64_t requested, active, wrapped;
  uint64_t tag_bytes[MODEL_TAGS], tag_counts[MODEL_TAGS];
} totals;

static bool overlaps(const held_block *block, uint64_t address, uint64_t size) {
  return block->address < address + size && address < block->address + block->size;
}

static void forget_past_hazards(model *shadow) {
  for (size_t i = shadow->hazard_count; i-- > 0;)
    if (is_complete(shadow->hazards[i].until))
      shadow->hazards[i] = shadow->hazards[--shadow->hazard_count];
}

void model_add(model *shadow, held_block added) {
  ml_block_info info = info_of(shadow->device, added.block);
  assert_int_equal(info.requested, added.requested);
  assert_in_range(info.size, added.requested, added.is_mapping ? added.requested : UINT64_MAX);
  assert_int_equal(info.stream, added.stream);
  added.address = info.address;
  added.size = info.size;

  for (size_t i = 0; i < shadow->held_count; i++)
    assert_false(overlaps(&added, shadow->held[i].address, shadow->held[i].size));
  forget_past_hazards(shadow);
  for (size_t i = 0; i < shadow->hazard_count; i++) {
    const hazard *busy = &shadow->hazards[i];
    assert_true(busy->stream == added.stream || !overlaps(&added, busy->address, busy->size));
  }

  shadow->held[shadow->held_count++] = added;
  ++*(added.is_mapping ? &shadow->adoptions : &shadow->allocs);
}

void model_remove(model *shadow, size_t index) {
  ++*(shadow->held[index].is_mapping ? &shadow->drops : &shadow->frees);
  shadow->held[index] = shadow->held[--shadow->held_count];
}

void model_add_hazard(model *shadow, const held_block *block, ml_stream stream) {
  forget_past_hazards(shadow);
  if (shadow->hazard_count < MODEL_HAZARDS)
    shadow->hazards[shadow->hazard_count++] =
        (hazard){block->address, block->size, stream, event_on(stream)};
}

static totals add_up(const model *shadow) {
  totals sum = {0};
  for (size_t i = 0; i < shadow->held_count; i++) {
    const held_block *block = &shadow->held[i];
    sum.requested += block->requested;
    sum.active += block->size;
    sum.wrapped += block->is_mapping ? block->requested : 0;
    sum.tag_bytes[block->tag] += block->requested;
    sum.tag_counts[block->tag]++;
  }
  return sum;
}

static void lift(ml_peaks *peaks, const totals *sum, uint64_t reserved) {
  peaks->peak_requested_bytes = larger(peaks->peak_requested_bytes, sum->requested);
  peaks->peak_active_bytes = larger(peaks->peak_active_bytes, sum->active);
  peaks->peak_reserved_bytes = larger(peaks->peak_reserved_bytes, reserved);
}

static void lift_every_peak(model *shadow, const totals *sum, uint64_t reserved) {
  if (sum->requested > shadow->lifetime.peak_requested_bytes)
    memcpy(shadow->tag_bytes_at_peak, sum->tag_bytes, sizeof sum->tag_bytes);
  shadow->bank_peak = larger(shadow->bank_peak, sum->requested);
  lift(&shadow->lifetime, sum, reserved);
  lift(&shadow->since_reset, sum, reserved);
  for (size_t i = 0; i < MODEL_WINDOWS; i++) lift(&shadow->windows[i].peaks, sum, reserved);
}

void model_verify_peaks(const model *shadow, ml_peaks actual, ml_peaks expected) {
  assert_int_equal(actual.peak_requested_bytes, expected.peak_requested_bytes);
  assert_int_equal(actual.peak_active_bytes, expected.peak_active_bytes);
  /* Real work can end, and its memory go back, before the model has seen the reserve. */
  assert_in_range(actual.peak_reserved_bytes, expected.peak_reserved_bytes,
                  shadow->is_simulated ? expected.peak_reserved_bytes : UINT64_MAX);
}

static void note_tag(const ml_tag_info *tag, void *context) {
  ml_tag_info *by_number = context;
  for (size_t i = 0; i < MODEL_TAGS; i++)
    if (strcmp(tag->tag, i == 0 ? ML_UNTAGGED : model_tags[i]) == 0) by_number[i] = *tag;
}

static void verify_tags(const model *shadow, const totals *sum) {
  ml_tag_info actual[MODEL_TAGS] = {{0}};
  assert_ok(ml_visit_tags(shadow->device, note_tag, actual));
  for (size_t i = 0; i < MODEL_TAGS; i++) {
    assert_int_equal(actual[i].bytes, sum->tag_bytes[i]);
    assert_int_equal(actual[i].count, sum->tag_counts[i]);
    assert_int_equal(actual[i].bytes_at_peak, shadow->tag_bytes_at_peak[i]);
  }
}

static void add_to_state(const ml_block_info *block, void *context) {
  ((uint64_t *)context)[block->state] += block->size;
}

static void verify_listing(const model *shadow, ml_pool_stats stats) {
  uint64_t bytes[ML_BLOCK_ADOPTED + 1] = {0};
  assert_ok(ml_visit_blocks(shadow->device, add_to_state, bytes));
  assert_int_equal(bytes[ML_BLOCK_LIVE], stats.active_bytes - stats.wrapped_bytes);
  assert_int_equal(bytes[ML_BLOCK_ADOPTED], stats.wrapped_bytes);
  if (!shadow->is_simulated) return; /* Real work may have ended since the snapshot. */
  assert_int_equal(bytes[ML_BLOCK_IN_FLIGHT], stats.inflight_bytes);
  assert_int_equal(bytes[ML_BLOCK_FREE], stats.cached_bytes - stats.inflight_bytes);
}

void model_verify(model *shadow) {
  assert_ok(ml_device_check(shadow->device));
  ml_pool_stats stats = stats_of(shadow->device);
  totals sum = add_up(shadow);
  lift_every_peak(shadow, &sum, stats.reserved_bytes);

  assert_consistent(stats);
  assert_int_equal(stats.requested_bytes, sum.requested);
  assert_int_equal(stats.active_bytes, sum.active);
  assert_int_equal(stats.wrapped_bytes, sum.wrapped);
  assert_int_equal(stats.wrapped_allocs, shadow->adoptions - shadow->drops);
  assert_int_equal(stats.num_allocs, shadow->allocs);
  assert_int_equal(stats.num_frees, shadow->frees);
  assert_int_equal(stats.num_oom, shadow->failures);
  assert_counters(shadow->device, sum.requested, shadow->bank_peak,
                  shadow->allocs + shadow->adoptions, shadow->frees + shadow->drops);

  ml_peaks lifetime, since_reset = {.peak_active_bytes = stats.peak_active_bytes,
                                    .peak_reserved_bytes = stats.peak_reserved_bytes,
                                    .peak_requested_bytes = stats.peak_requested_bytes};
  assert_ok(ml_lifetime_peaks(shadow->device, &lifetime));
  model_verify_peaks(shadow, lifetime, shadow->lifetime);
  model_verify_peaks(shadow, since_reset, shadow->since_reset);
  verify_tags(shadow, &sum);
  verify_listing(shadow, stats);
}

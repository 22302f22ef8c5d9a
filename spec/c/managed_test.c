/* Managed regions and their owners, as C sees them. */
#include <string.h>

#include "support.h"

#define ALL ML_TO_ALL_DEVICES

static bool is_live(ml_region region) { return ml_region_device(region) != ML_NO_DEVICE; }

static ml_region part_of(ml_region region, uint64_t offset, uint64_t bytes) {
  ml_region part;
  assert_ok(ml_region_sub(region, offset, bytes, &part));
  return part;
}

static ml_attachment attachment_of(ml_region region) {
  ml_attachment attachment;
  assert_ok(ml_region_attachment(region, &attachment));
  return attachment;
}

static void allocate_with_no_device(void *context, size_t thread) {
  (void)context, (void)thread;
  ml_region region;
  assert_status(ml_managed_allocate(ML_NO_DEVICE, 1, NULL, &region), ML_INVALID_DEVICE);
}

TEST_ON(MANAGED_MEMORY, with_no_device_named_a_region_is_for_the_threads_current_one) {
  allocate_with_no_device(NULL, 0);
  ml_device first = open_device(config), current = open_device(config);
  assert_ok(ml_set_current_device(current));
  ml_region region = new_region(ML_NO_DEVICE, 100);
  assert_int_equal(ml_region_device(region), current);
  assert_int_equal(attachment_of(region), ML_ATTACH_GLOBAL);
  ML_UNIQUE_REGION owner = {0};
  ML_UNIQUE_SPAN span = {0};
  assert_ok(ml_make_unique_region(ML_NO_DEVICE, 20, ALL, &owner));
  assert_ok(ml_make_unique_span(ML_NO_DEVICE, 3, 1, ALL, &span));
  assert_counters(current, 123, 123, 3, 0);
  assert_counters(first, 0, 0, 0, 0);
  run_threads(1, allocate_with_no_device, NULL);
}

TEST_ON(MANAGED_MEMORY, a_region_is_freed_once_by_its_start_and_by_nothing_else) {
  ml_device device = open_device(config);
  ml_region first = new_region(device, 100), second = new_region(device, 100);
  assert_ok(ml_managed_free(0));
  assert_ok(ml_region_free((ml_region){0}));
  assert_status(ml_managed_free(first.start + 1), ML_INVALID_ARGUMENT);
  assert_status(ml_region_free(part_of(first, 99, 1)), ML_INVALID_ARGUMENT);
  assert_status(ml_region_free(ml_const_region(first)), ML_INVALID_ARGUMENT);
  assert_status(ml_managed_free(first.start + 100), ML_INVALID_BLOCK);
  assert_status(ml_managed_free((uintptr_t)&device), ML_INVALID_BLOCK);
  assert_status(ml_managed_free(UINT64_MAX), ML_INVALID_BLOCK);
  assert_counters(device, 200, 200, 2, 0);

  assert_ok(ml_managed_free(first.start));
  assert_ok(ml_region_free(second));
  assert_status(ml_region_free(first), ML_INVALID_BLOCK);
  assert_status(ml_managed_free(second.start), ML_INVALID_BLOCK);
  new_region(device, 100); /* It may have the address of either. */
  assert_status(ml_region_free(first), ML_INVALID_BLOCK);
  assert_status(ml_region_free(second), ML_INVALID_BLOCK);
  assert_counters(device, 100, 200, 3, 2);
}

TEST_ON(MANAGED_MEMORY, accessors_fill_the_callers_storage_only_as_far_as_it_goes) {
  ml_device first = open_device(config);
  config.index = strcmp(config.backend, "cuda") == 0;
  ml_device second = open_device(config);
  ml_region region = new_region(first, 64 * KIB);
  const ml_device marked[] = {second, ML_HOST, first};
  for (size_t i = 0; i < COUNT_OF(marked); i++)
    assert_ok(ml_region_advise_expected_access_by(region, marked[i]));

  for (size_t capacity = 0; capacity <= 4; capacity++) {
    ml_device places[5] = {0};
    size_t count, found = 0, stored = capacity < 3 ? capacity : 3;
    assert_ok(ml_region_expected_accessors(region, capacity ? places : NULL, capacity, &count));
    assert_int_equal(count, 3);
    assert_int_equal(places[stored], 0);
    for (size_t i = 0; i < COUNT_OF(marked); i++)
      found += places[0] == marked[i] || places[1] == marked[i] || places[2] == marked[i];
    assert_int_equal(found, stored);
  }
}

TEST_ON(MANAGED_MEMORY, an_owner_shows_gives_up_or_frees_its_region) {
  ml_device device = open_device(config);
  ml_unique_region owner = {0};
  assert_ok(ml_unique_region_reset(&owner));
  assert_ok(
      ml_make_unique_region(device, 100, ML_TO_SUPPORTERS_OF_CONCURRENT_MANAGED_ACCESS, &owner));
  assert_int_equal(ml_unique_region_get(&owner).size, 100);
  assert_int_equal(attachment_of(ml_unique_region_get(&owner)), ML_ATTACH_HOST);
  ml_region released = ml_unique_region_release(&owner);
  assert_ok(ml_unique_region_reset(&owner));
  assert_true(is_live(released));

  assert_ok(ml_make_unique_region(device, 10, ALL, &owner));
  assert_ok(ml_unique_region_reset(&owner));
  assert_int_equal(ml_unique_region_get(&owner).start, 0);
  assert_counters(device, 100, 110, 2, 1);
}

TEST_ON(MANAGED_MEMORY, a_move_frees_what_it_overwrites_and_empties_its_source) {
  ml_device device = open_device(config);
  ml_unique_region to, from;
  assert_ok(ml_make_unique_region(device, 1, ALL, &to));
  assert_ok(ml_make_unique_region(device, 20, ALL, &from));
  assert_ok(ml_unique_region_move(&to, &from));
  assert_ok(ml_unique_region_move(&to, &to));
  assert_true(to.held.size == 20 && from.held.start == 0);
  assert_counters(device, 20, 21, 2, 1);

  ml_unique_span target, source;
  assert_ok(ml_make_unique_span(device, 100, 1, ALL, &target));
  assert_ok(ml_make_unique_span(device, 50, sizeof(double), ALL, &source));
  assert_ok(ml_unique_span_move(&target, &source));
  assert_ok(ml_unique_span_move(&target, &target));
  assert_true(target.count == 50 && target.element_size == sizeof(double));
  assert_true(source.count == 0 && source.owner.held.start == 0);
  assert_counters(device, 420, 520, 4, 2);
}

TEST_ON(MANAGED_MEMORY, scoped_owners_free_at_the_end_of_their_scope) {
  ml_device device = open_device(config);
  {
    ML_UNIQUE_REGION owner = {0}, empty = {0};
    ML_UNIQUE_SPAN span = {0};
    assert_ok(ml_make_unique_region(device, 100, ALL, &owner));
    assert_ok(ml_make_unique_span(device, 5, 4, ALL, &span));
    assert_false(is_live(ml_unique_region_get(&empty)));
  }
  assert_counters(device, 0, 120, 2, 2);
}

TEST_ON(MANAGED_MEMORY, an_owner_that_outlives_its_device_frees_no_one_elses_region) {
  ml_device closed = open_device(config);
  ml_unique_region owner;
  assert_ok(ml_make_unique_region(closed, 100, ALL, &owner));
  assert_ok(ml_device_close(closed));
  ml_region next = new_region(open_device(config), 100);
  assert_ok(ml_unique_region_reset(&owner));
  assert_true(is_live(next));
}

TEST_ON(MANAGED_MEMORY, an_empty_or_overflowing_span_is_refused_and_left_empty) {
  ml_device device = open_device(config);
  const uint64_t shapes[][2] = {
      {0, 4}, {4, 0}, {UINT64_C(1) << 62, 4}, {(UINT64_C(1) << 61) + 1, 8}, {2, SIZE_MAX}};
  for (size_t i = 0; i < COUNT_OF(shapes); i++) {
    ml_unique_span span;
    memset(&span, 0xff, sizeof span);
    assert_status(ml_make_unique_span(device, shapes[i][0], shapes[i][1], ALL, &span),
                  ML_INVALID_ARGUMENT);
    assert_true(span.count == 0 && span.owner.held.start == 0);
  }
  ml_region region;
  assert_status(ml_managed_allocate(device, ML_MAX_REGION_SIZE + 1, NULL, &region),
                ML_LIMIT_REACHED);
  assert_counters(device, 0, 0, 0, 0);
}

TEST_ON(EVERY_BACKEND, a_device_without_managed_memory_does_not_support_owners) {
  config.no_managed_memory = true;
  ml_unique_region owner;
  assert_status(ml_make_unique_region(open_device(config), 1, ALL, &owner), ML_NOT_SUPPORTED);
  assert_int_equal(owner.held.start, 0);
}

static void free_visited(const ml_region *region, void *sizes) {
  *(uint64_t *)sizes = *(uint64_t *)sizes * 10 + region->size;
  assert_ok(ml_region_free(*region));
}

TEST_ON(MANAGED_MEMORY, a_visitor_sees_the_oldest_region_first_and_may_free_it) {
  ml_device device = open_device(config);
  new_region(open_device(config), 9);
  for (uint64_t size = 1; size <= 3; size++) new_region(device, size);
  uint64_t sizes = 0;
  assert_ok(ml_managed_regions(device, free_visited, &sizes));
  assert_int_equal(sizes, 123);
  assert_counters(device, 0, 6, 3, 3);
}

static void assert_every_use_gives(ml_region region, ml_device device, ml_status expected) {
  ml_region part, sound = new_region(device, 8);
  ml_attachment attachment;
  ml_device place;
  uint64_t bytes = 0;
  size_t count;
  bool answer;
  const ml_status results[] = {
      ml_region_sub(region, 0, 1, &part),
      ml_region_attach(region, new_stream(device), ML_ATTACH_DEFAULT),
      ml_region_attachment(region, &attachment),
      ml_region_advise_expected_access_by(region, device),
      ml_region_advise_no_access_expected_by(region, device),
      ml_region_expected_accessors(region, &place, 1, &count),
      ml_region_designate_read_mostly(region),
      ml_region_undesignate_read_mostly(region),
      ml_region_is_read_mostly(region, &answer),
      ml_region_set_preferred_location(region, device),
      ml_region_clear_preferred_location(region),
      ml_region_preferred_location(region, &place),
      ml_region_prefetch(region, device, 0),
      ml_region_prefetch_to_host(region, 0),
      ml_region_touch(region, device, NULL),
      ml_region_read(region, ML_HOST, &bytes),
      ml_region_write(region, device, &bytes),
      ml_region_add(region, sound, sound, ML_I32, 0),
      ml_region_add(sound, region, sound, ML_I32, 0),
      ml_region_add(sound, sound, region, ML_I32, 0),
      ml_region_resident_bytes(region, device, &bytes),
  };
  assert_each_status(results, expected);
}

TEST_ON(MANAGED_MEMORY, a_null_stale_or_overlong_region_is_refused_by_every_call) {
  ml_device device = open_device(config);
  ml_region stale = new_region(device, 8), overlong = new_region(device, 7), wrapping = overlong;
  assert_ok(ml_region_free(stale));
  overlong.size++;
  wrapping.start++;
  wrapping.size = UINT64_MAX;
  assert_every_use_gives((ml_region){0}, device, ML_INVALID_BLOCK);
  assert_every_use_gives(stale, device, ML_INVALID_BLOCK);
  assert_every_use_gives(overlong, device, ML_INVALID_ARGUMENT);
  assert_every_use_gives(wrapping, device, ML_INVALID_ARGUMENT);
}

TEST_ON(MANAGED_MEMORY, a_closed_device_is_no_place) {
  ml_device device = open_device(config), closed = open_device(config);
  ml_region region = new_region(device, 8), other;
  ml_stream stream = new_stream(closed);
  assert_ok(ml_device_close(closed));
  ml_managed_stats stats;
  uint64_t bytes = 0;
  const ml_status results[] = {
      ml_managed_allocate(closed, 1, NULL, &other),
      ml_managed_allocate(ML_HOST, 1, NULL, &other),
      ml_managed_regions(closed, free_visited, &bytes),
      ml_region_attach(region, stream, ML_ATTACH_GLOBAL),
      ml_region_advise_expected_access_by(region, closed),
      ml_region_set_preferred_location(region, closed),
      ml_region_prefetch(region, closed, 0),
      ml_region_touch(region, closed, NULL),
      ml_region_read(region, closed, &bytes),
      ml_region_write(region, closed, &bytes),
      ml_region_add(region, region, region, ML_I32, stream),
      ml_region_resident_bytes(region, closed, &bytes),
      ml_get_managed_stats(closed, &stats),
      ml_reset_managed_stats(closed),
      ml_set_current_device(closed),
  };
  assert_each_status(results, ML_INVALID_DEVICE);
}

TEST_ON(MANAGED_MEMORY, null_pointers_and_values_out_of_range_are_invalid_arguments) {
  ml_device device = open_device(config), place;
  ml_region region = new_region(device, 8), fixed = ml_const_region(region), other;
  ml_unique_region owner = {0};
  ml_unique_span span = {0};
  uint64_t bytes = 0;
  size_t count;
  const ml_status results[] = {
      ml_managed_allocate(device, 1, NULL, NULL),
      ml_managed_allocate(device, 0, NULL, &other),
      ml_managed_allocate(device, 1, &(ml_managed_options){.visibility = (ml_visibility)2}, &other),
      ml_managed_regions(device, NULL, NULL),
      ml_region_sub(region, 0, 1, NULL),
      ml_region_sub(region, 9, 0, &other),
      ml_region_sub(region, UINT64_MAX, 2, &other),
      ml_region_attach(region, new_stream(device), (ml_attachment)3),
      ml_region_attach(region, ml_default_stream(device), ML_ATTACH_SINGLE_STREAM),
      ml_region_attachment(region, NULL),
      ml_region_expected_accessors(region, NULL, 1, &count),
      ml_region_expected_accessors(region, &place, 1, NULL),
      ml_region_is_read_mostly(region, NULL),
      ml_region_preferred_location(region, NULL),
      ml_region_touch(region, device, &(ml_touch_options){.batch = ML_MAX_FAULT_BATCH + 1}),
      ml_region_touch(region, device, &(ml_touch_options){.stream = new_stream(device) + 9}),
      ml_region_touch(fixed, device, &(ml_touch_options){.writes = true}),
      ml_region_read(region, ML_HOST, NULL),
      ml_region_write(region, ML_HOST, NULL),
      ml_region_write(part_of(fixed, 0, 1), ML_HOST, &bytes),
      ml_region_add(fixed, region, region, ML_I32, 0),
      ml_region_add(region, region, part_of(region, 0, 4), ML_I32, 0),
      ml_region_add(part_of(region, 1, 4), part_of(region, 0, 4), part_of(region, 0, 4), ML_I32, 0),
      ml_region_add(region, region, region, (ml_dtype)99, 0),
      ml_region_resident_bytes(region, device, NULL),
      ml_get_managed_stats(device, NULL),
      ml_make_unique_region(device, 1, ALL, NULL),
      ml_make_unique_span(device, 1, 1, ALL, NULL),
      ml_unique_region_reset(NULL),
      ml_unique_region_move(NULL, &owner),
      ml_unique_region_move(&owner, NULL),
      ml_unique_span_reset(NULL),
      ml_unique_span_move(NULL, &span),
      ml_unique_span_move(&span, NULL),
      ml_visit_gpus(NULL, NULL),
      ml_check_backend(NULL),
  };
  assert_each_status(results, ML_INVALID_ARGUMENT);
  assert_int_equal(ml_unique_region_release(NULL).start, 0);
  assert_counters(device, 8, 8, 1, 0);
}

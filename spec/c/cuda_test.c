/* What only `cuda` has, over the fake driver: real pointers, and the driver's own resources. */
#include "support.h"

enum { PORTABLE = 1, DRIVER_UNKNOWN_ERROR = 999 };

static ml_device open_card(uint32_t index) {
  return open_device((ml_device_config){.backend = "cuda", .index = index});
}

static void *pointer_to(ml_region region) {
  return (void *)(uintptr_t)region.start; /* NOLINT(performance-no-int-to-ptr) */
}

TEST(the_host_reads_a_kernels_sums_through_plain_pointers) {
  enum { COUNT = 1000 };
  ml_device device = open_card(0);
  ML_UNIQUE_SPAN left = {0}, right = {0}, sum = {0};
  assert_ok(ml_make_unique_span(device, COUNT, sizeof(double), ML_TO_ALL_DEVICES, &left));
  assert_ok(ml_make_unique_span(device, COUNT, sizeof(double), ML_TO_ALL_DEVICES, &right));
  assert_ok(ml_make_unique_span(device, COUNT, sizeof(double), ML_TO_ALL_DEVICES, &sum));
  double *a = pointer_to(left.owner.held), *b = pointer_to(right.owner.held);
  for (int i = 0; i < COUNT; i++) a[i] = i, b[i] = 0.5;
  assert_ok(ml_region_add(sum.owner.held, left.owner.held, right.owner.held, ML_F64, 0));
  assert_ok(ml_device_synchronize(device));
  const double *sums = pointer_to(sum.owner.held);
  for (int i = 0; i < COUNT; i++) assert_true(sums[i] == i + 0.5);
}

TEST(a_pointer_and_a_size_make_a_region) {
  ml_device device = open_card(1);
  char *text = pointer_to(new_region(device, 100));
  assert_ok(ml_region_write((ml_region){.start = (uintptr_t)&text[50], .size = 3}, device, "hi"));
  assert_string_equal(&text[50], "hi");
  assert_ok(ml_managed_free((uintptr_t)text));
  assert_int_equal(fake_cuda_live("managed"), 0);
}

TEST(freeing_a_region_keeps_no_reference_to_its_context) {
  ml_device device = open_card(0);
  assert_ok(ml_region_free(new_region(device, 1)));
  new_region(device, 1);
  assert_ok(ml_device_close(device));
  assert_int_equal(fake_cuda_live(NULL), 0);
  assert_int_equal(fake_cuda_leaks(), 0);
}

TEST(a_region_outlasts_another_cards_work_on_it_when_freed_or_closed) {
  ml_stream stream = new_stream(open_card(1));
  for (int is_closed = 0; is_closed < 2; is_closed++) {
    ml_device owner = open_card(0);
    ml_region region = new_region(owner, 1);
    assert_ok(ml_stream_launch(stream, 20 * MILLISECOND));
    assert_ok(
        ml_region_touch(region, ml_stream_device(stream), &(ml_touch_options){.stream = stream}));
    assert_ok(is_closed ? ml_device_close(owner) : ml_region_free(region));
    assert_ok(ml_stream_synchronize(stream));
  }
}

TEST(each_pinned_policy_asks_the_driver_for_portable_memory) {
  ml_device device = open_card(0);
  int pinned_by_device = fake_cuda_live("pinned");
  FOR_EACH_BOUNCE_POOL(pool) {
    ml_buffer buffer = get_buffer(pool, device);
    assert_int_equal(fake_cuda_live("pinned") - pinned_by_device, pool == ML_BOUNCE_PINNED);
    assert_int_equal(fake_cuda_live("registered"), pool == ML_BOUNCE_PAGE_ALIGNED_PINNED);
    assert_int_equal(fake_cuda_flags((uintptr_t)buffer.data),
                     pool == ML_BOUNCE_PAGE_ALIGNED ? -1 : PORTABLE);
    assert_ok(ml_buffer_release(&buffer));
    assert_ok(ml_bounce_clear(pool, NULL));
  }
}

TEST(a_card_never_gets_a_buffer_that_was_only_pretended_to_be_pinned) {
  ml_device sim = open_sim(), card = open_card(0);
  ml_buffer ordinary = get_buffer(ML_BOUNCE_PINNED, sim);
  assert_ok(ml_buffer_release(&ordinary));
  ml_buffer pinned = get_buffer(ML_BOUNCE_PINNED, card);
  assert_int_equal(fake_cuda_flags((uintptr_t)pinned.data), PORTABLE);
  assert_ok(ml_buffer_release(&pinned));
}

TEST(a_get_that_the_driver_fails_at_any_call_names_it_and_leaks_nothing) {
  ml_device device = open_card(0);
  int resources = fake_cuda_live(NULL);
  const ml_bounce_policy pools[] = {ML_BOUNCE_PINNED, ML_BOUNCE_PAGE_ALIGNED_PINNED};
  for (size_t i = 0; i < COUNT_OF(pools); i++) {
    ml_buffer buffer;
    for (int nth = 1;; nth++) {
      fake_cuda_fail(NULL, nth, DRIVER_UNKNOWN_ERROR);
      ml_status status = ml_bounce_get(pools[i], device, &buffer);
      if (!fake_cuda_failed_call()) break;
      assert_status(status, ML_DRIVER_ERROR);
      assert_error_mentions(fake_cuda_failed_call());
      assert_int_equal(fake_cuda_live(NULL), resources);
      assert_int_equal(bounce_stats_of(pools[i]).held_bytes, 0);
    }
    fake_cuda_fail(NULL, 0, 0);
    assert_ok(ml_buffer_release(&buffer));
    assert_ok(ml_bounce_clear(pools[i], NULL));
  }
}

TEST(a_release_does_not_fail_because_the_driver_refuses_a_free) {
  ml_buffer odd;
  assert_ok(ml_bounce_allocate(ML_BOUNCE_PINNED, open_card(0), 3, &odd));
  fake_cuda_fail("cuMemFreeHost", 1, DRIVER_UNKNOWN_ERROR);
  assert_ok(ml_buffer_release(&odd));
  assert_int_equal(bounce_stats_of(ML_BOUNCE_PINNED).failed_frees, 1);
  assert_int_equal(bounce_stats_of(ML_BOUNCE_PINNED).held_bytes, 0);
}

static void free_everything(void *region, size_t thread) {
  (void)thread;
  assert_ok(ml_region_free(*(ml_region *)region));
  FOR_EACH_BOUNCE_POOL(pool) assert_ok(ml_bounce_clear(pool, NULL));
  assert_int_equal(fake_cuda_context_depth(), 0);
}

TEST(a_thread_with_no_context_frees_what_a_closed_device_pinned) {
  ml_device other = open_card(1);
  int resources = fake_cuda_live(NULL);
  ml_device closed = open_card(0);
  ml_region region = new_region(other, 1);
  FOR_EACH_BOUNCE_POOL(pool) {
    ml_buffer buffer = get_buffer(pool, closed);
    assert_ok(ml_buffer_release(&buffer));
  }
  assert_ok(ml_device_close(closed));
  run_threads(1, free_everything, &region);
  assert_int_equal(fake_cuda_live(NULL), resources);
}

typedef struct waiter {
  ml_stream stream;
  ml_buffer buffer;
  ml_buffer_copy copy;
  ml_region region;
} waiter;

static void download_and_wait(void *context, size_t thread) {
  (void)thread;
  const waiter *self = context;
  ml_status status = ml_buffer_download(&self->buffer, self->stream, &self->copy);
  if (status != ML_OK) assert_status(status, ML_INVALID_DEVICE);
}

static void free_and_wait(void *context, size_t thread) {
  (void)thread;
  ml_status status = ml_region_free(((const waiter *)context)->region);
  if (status != ML_OK && status != ML_INVALID_BLOCK) assert_status(status, ML_INVALID_DEVICE);
}

/* The pause lets the call begin to wait. If it has not, the test passes without showing much. */
static void close_under(thread_body *call) {
  ml_device device = open_card(0);
  waiter self = {new_stream(device),
                 get_buffer(ML_BOUNCE_PAGE_ALIGNED, device),
                 {.block = allocate(device, 1), .bytes = 1},
                 new_region(device, 1)};
  assert_ok(ml_stream_launch(self.stream, HOUR));
  team caller;
  start_threads(&caller, 1, call, &self);
  assert_ok(ml_real_sleep(20 * MILLISECOND));
  assert_ok(ml_device_close(device));
  join_threads(&caller);
  assert_ok(ml_buffer_release(&self.buffer));
  assert_int_equal(fake_cuda_live(NULL), 0);
}

TEST(closing_a_device_ends_a_copy_to_ordinary_memory_that_waits_for_it) {
  close_under(download_and_wait);
}

TEST(closing_a_device_ends_a_free_that_waits_for_it) { close_under(free_and_wait); }

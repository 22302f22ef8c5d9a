/* Null pointers, defaults, and callers that were compiled against other versions of the structs. */
#include <string.h>

#include "support.h"

enum { UNTOUCHED = 0xa5 };

#define assert_refused(call) assert_status(call, ML_INVALID_ARGUMENT)

TEST(a_null_pointer_is_refused_by_every_call_on_a_device) {
  ml_device device = open_device((ml_device_config){.backend = "host", .policy = "pytorch"});
  ml_stream stream = ml_default_stream(device);
  ml_block block = allocate(device, 100), mapping;
  ml_window window;
  assert_ok(ml_window_open(device, &window));

  assert_refused(ml_device_open(NULL, NULL));
  assert_refused(ml_host_device(NULL));
  assert_refused(ml_device_get_config(device, NULL));
  assert_refused(ml_get_stats(device, NULL));
  assert_refused(ml_alloc(device, 1, NULL, NULL));
  assert_refused(ml_adopt(device, 1, NULL, NULL));
  assert_refused(ml_adopt_file(device, NULL, NULL, &mapping));
  assert_refused(ml_adopt_file(device, "/proc/self/exe", NULL, NULL));
  assert_refused(ml_read(device, block, 0, NULL, 1));
  assert_refused(ml_write(device, block, 0, NULL, 1));
  assert_refused(ml_memory_stats(device, NULL));
  assert_refused(ml_get_torch_stats(device, NULL));
  assert_refused(ml_largest_free_block(device, NULL));
  assert_refused(ml_lifetime_peaks(device, NULL));
  assert_refused(ml_window_open(device, NULL));
  assert_refused(ml_window_close(device, window, NULL));
  assert_refused(ml_get_block(device, block, NULL));
  assert_refused(ml_visit_blocks(device, NULL, NULL));
  assert_refused(ml_visit_tags(device, NULL, NULL));
  assert_refused(ml_stream_create(device, NULL));
  assert_refused(ml_stream_copy(stream, NULL));
  assert_refused(ml_stream_record(stream, NULL));
  assert_refused(ml_event_query(event_on(stream), NULL));

  ml_peaks peaks;
  assert_ok(ml_window_close(device, window, &peaks));
  assert_counters(device, 100, 100, 1, 0);
}

TEST(a_null_pointer_is_refused_by_every_parser) {
  uint64_t number;
  ml_dtype dtype;
  assert_refused(ml_parse_size(NULL, &number));
  assert_refused(ml_parse_size("1", NULL));
  assert_refused(ml_parse_duration(NULL, &number));
  assert_refused(ml_parse_duration("1", NULL));
  assert_refused(ml_parse_capacity(NULL, &number));
  assert_refused(ml_parse_capacity("t4", NULL));
  assert_refused(ml_parse_dtype(NULL, &dtype));
  assert_refused(ml_parse_dtype("f16", NULL));
  assert_refused(ml_error_context_push(NULL));
  assert_false(ml_is_backend_available(NULL));
}

static void ignore_event(const ml_op_event *event, void *context) {
  (void)event;
  (void)context;
}

static void ignore_row(const ml_op_average *row, void *context) {
  (void)row;
  (void)context;
}

TEST(a_null_pointer_is_refused_or_ignored_by_the_profiler) {
  ml_profiler *profiler = start_profiling();
  assert_refused(ml_profiler_create(NULL));
  assert_refused(ml_profiler_record(NULL, &(ml_op_event){.name = "op"}));
  assert_refused(ml_profiler_record(profiler, NULL));
  assert_refused(ml_profiler_record(profiler, &(ml_op_event){.name = "op", .rank = 1}));
  assert_refused(ml_profiler_events(NULL, ignore_event, NULL));
  assert_refused(ml_profiler_events(profiler, NULL, NULL));
  assert_refused(ml_profiler_key_averages(NULL, ignore_row, NULL));
  assert_refused(ml_profiler_key_averages(profiler, NULL, NULL));
  assert_refused(ml_profiler_export_chrome_trace(profiler, NULL));
  ml_profiler_start(NULL);
  ml_profiler_stop(NULL);
  ml_profiler_clear(NULL);
  ml_profiler_destroy(NULL);
  assert_false(ml_profiler_is_active(NULL));
  assert_ptr_equal(ml_current_profiler(), profiler);
  assert_int_equal(events_of(profiler).count, 0);
}

TEST(a_null_scope_is_refused_with_or_without_a_profiler) {
  for (int round = 0; round < 2; round++) {
    assert_refused(ml_scope_open(NULL, "op", ML_NO_DEVICE, ML_F32, NULL, 0));
    assert_refused(ml_scope_open_full(NULL, "op", ML_NO_DEVICE, ML_F32, NULL, 0));
    ml_scope_set_flops(NULL, 1);
    assert_refused(ml_scope_close(NULL));
    start_profiling();
  }
}

TEST(a_null_configuration_gives_a_simulated_80_gib_card) {
  ml_device device;
  ml_device_config config;
  assert_ok(ml_device_open(NULL, &device));
  assert_ok(ml_device_get_config(device, &config));
  assert_string_equal(config.backend, "sim");
  assert_string_equal(config.policy, "caching");
  assert_string_equal(config.link, "pcie4");
  assert_int_equal(config.capacity, 80 * GIB);
  assert_ok(ml_device_close(device));
}

TEST(a_device_keeps_its_own_copies_of_names_and_tags) {
  char text[] = "first";
  ml_device device = open_device((ml_device_config){.name = text});
  ml_block block;
  assert_ok(ml_alloc(device, 1, &(ml_alloc_options){.tag = text}, &block));
  text[0] = 'w';
  ml_device_config config;
  assert_ok(ml_device_get_config(device, &config));
  assert_string_equal(config.name, "first");
  assert_string_equal(info_of(device, block).tag, "first");
}

TEST(zeroed_statistics_have_an_unknown_source) {
  ml_pool_stats zeroed = {0};
  assert_string_equal(ml_memory_source_name(zeroed.device_memory_source), "Unknown");
  assert_string_equal(ml_memory_source_name(ML_SOURCE_DRIVER), "Driver");
  assert_string_equal(ml_memory_source_name((ml_memory_source)99), "Unknown");
}

TEST_EVERY_POLICY(EVERY_BACKEND, a_new_device_reports_only_its_memory_and_how_that_was_learned) {
  assert_true(ml_is_backend_available(config.backend));
  ml_pool_stats stats = stats_of(open_device(config));
  const char *source = "System";
  if (strcmp(config.backend, "sim") == 0) source = "Simulated";
  if (strcmp(config.backend, "cuda") == 0) source = "Driver";
  assert_string_equal(ml_memory_source_name(stats.device_memory_source), source);
  assert_in_range(stats.device_free_bytes, 1, stats.device_total_bytes);
  stats.device_free_bytes = stats.device_total_bytes = 0;
#define ASSERT_ZERO(name) assert_int_equal(stats.name, 0);
  ML_POOL_STATS_FIELDS(ASSERT_ZERO)
#undef ASSERT_ZERO
}

/* A device with one block, and each call that fills in a struct about them. */
typedef struct subject {
  ml_device device;
  ml_block block;
} subject;

typedef ml_status getter(subject about, void *result, size_t size);

static ml_status get_counters(subject about, void *result, size_t size) {
  return ml_get_stats_sized(about.device, result, size);
}

static ml_status get_stats(subject about, void *result, size_t size) {
  return ml_memory_stats_sized(about.device, result, size);
}

static ml_status get_torch_stats(subject about, void *result, size_t size) {
  return ml_get_torch_stats_sized(about.device, result, size);
}

static ml_status get_config(subject about, void *result, size_t size) {
  return ml_device_get_config_sized(about.device, result, size);
}

static ml_status get_block(subject about, void *result, size_t size) {
  return ml_get_block_sized(about.device, about.block, result, size);
}

static ml_status get_lifetime_peaks(subject about, void *result, size_t size) {
  return ml_lifetime_peaks_sized(about.device, result, size);
}

static ml_status get_window(subject about, void *result, size_t size) {
  ml_window window;
  assert_ok(ml_window_open(about.device, &window));
  return ml_window_close_sized(about.device, window, result, size);
}

#define GETTER(get, type, field)                                                                   \
  { get, sizeof(type), offsetof(type, field) }

/* Each with a field that holds the block's 1024 bytes, or the device's limit of 2 MiB. */
static const struct {
  getter *get;
  size_t size, field;
} getters[] = {
    GETTER(get_counters, ml_counters, peak_bytes),
    GETTER(get_stats, ml_pool_stats, requested_bytes),
    GETTER(get_torch_stats, ml_torch_stats, allocated_bytes.all.current),
    GETTER(get_config, ml_device_config, limit),
    GETTER(get_block, ml_block_info, requested),
    GETTER(get_lifetime_peaks, ml_peaks, peak_active_bytes),
    GETTER(get_window, ml_peaks, peak_active_bytes),
};

static void check_result_of_size(size_t which, size_t size) {
  subject about = {.device =
                       open_device((ml_device_config){.policy = "pytorch", .limit = 2 * MIB})};
  about.block = allocate(about.device, 1024);
  _Alignas(uint64_t) uint8_t result[2 * sizeof(ml_torch_stats)];
  memset(result, UNTOUCHED, sizeof result);
  assert_ok(getters[which].get(about, result, size));

  uint64_t field;
  memcpy(&field, result + getters[which].field, sizeof field);
  assert_int_equal(field, getters[which].get == get_config ? 2 * MIB : 1024);
  for (size_t i = getters[which].size; i < size; i++) assert_int_equal(result[i], 0);
  for (size_t i = size; i < sizeof result; i++) assert_int_equal(result[i], UNTOUCHED);
}

TEST(an_older_callers_result_is_filled_only_as_far_as_it_goes) {
  for (size_t i = 0; i < COUNT_OF(getters); i++)
    check_result_of_size(i, getters[i].field + sizeof(uint64_t));
}

TEST(a_newer_callers_result_has_zero_in_the_fields_that_the_library_lacks) {
  for (size_t i = 0; i < COUNT_OF(getters); i++) check_result_of_size(i, getters[i].size + 24);
}

TEST_ON(MANAGED_MEMORY, a_configuration_from_before_managed_memory_has_it_with_its_defaults) {
  config.fault_latency = config.index = 7;
  config.no_managed_memory = config.no_concurrent_access = true;
  ml_device device;
  assert_ok(ml_device_open_sized(&config, offsetof(ml_device_config, fault_latency), &device));
  assert_ok(ml_device_get_config(device, &config));
  assert_false(config.index || config.no_managed_memory || config.no_concurrent_access);
  if (strcmp(config.backend, "sim") == 0) assert_int_equal(config.fault_latency, 45 * MICROSECOND);
  assert_ok(ml_region_prefetch(new_region(device, 1), device, 0));
  assert_ok(ml_device_close(device));
}

TEST(fields_that_an_older_caller_lacks_take_their_defaults) {
  ml_device device;
  ml_device_config config = {.capacity = GIB, .limit = 1};
  assert_ok(ml_device_open_sized(&config, offsetof(ml_device_config, limit), &device));
  assert_int_equal(stats_of(device).device_total_bytes, GIB);

  ml_block block;
  ml_alloc_options options = {.tag = "weights", .stream = UINT64_MAX};
  assert_ok(ml_alloc_sized(device, 100, &options, offsetof(ml_alloc_options, stream), &block));
  assert_string_equal(info_of(device, block).tag, "weights");
  assert_int_equal(info_of(device, block).stream, ml_default_stream(device));

  ml_copy copy = {.to = block, .from = block, .bytes = UINT64_MAX};
  assert_ok(ml_stream_copy_sized(ml_default_stream(device), &copy, offsetof(ml_copy, bytes)));
  assert_ok(ml_device_close(device));

  ml_profiler *profiler = start_profiling();
  ml_op_event event = {.name = "op", .time_ns = 5, .flops = 7};
  assert_ok(ml_profiler_record_sized(profiler, &event, offsetof(ml_op_event, flops)));
  assert_int_equal(events_of(profiler).at[0].time_ns, 5);
  assert_int_equal(events_of(profiler).at[0].flops, 0);
}

#define NEWER(type)                                                                                \
  struct {                                                                                         \
    type known;                                                                                    \
    uint64_t added[32];                                                                            \
  }

TEST(a_newer_callers_arguments_are_read_as_far_as_the_library_knows_them) {
  ml_device device;
  NEWER(ml_device_config) config = {.known = {.backend = "host"}};
  assert_ok(ml_device_open_sized(&config.known, sizeof config, &device));

  ml_block block;
  NEWER(ml_alloc_options) options = {.known = {.tag = "weights"}};
  assert_ok(ml_alloc_sized(device, 2, &options.known, sizeof options, &block));
  assert_string_equal(info_of(device, block).tag, "weights");

  char text[] = "ab";
  NEWER(ml_copy) copy = {.known = {.to = block, .from = block, .to_offset = 1, .bytes = 1}};
  assert_ok(ml_write(device, block, 0, text, 2));
  assert_ok(ml_stream_copy_sized(ml_default_stream(device), &copy.known, sizeof copy));
  assert_ok(ml_device_synchronize(device));
  assert_ok(ml_read(device, block, 0, text, 2));
  assert_string_equal(text, "aa");
  assert_ok(ml_device_close(device));

  ml_profiler *profiler = start_profiling();
  NEWER(ml_op_event) event = {.known = {.name = "op", .depth = 3}};
  assert_ok(ml_profiler_record_sized(profiler, &event.known, sizeof event));
  assert_int_equal(events_of(profiler).at[0].depth, 3);
}

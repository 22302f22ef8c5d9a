/* Every failure of the host and of the driver in turn, under all that stands on a device. */
#include <string.h>

#include "faults/props.h"
#include "faults/scene.h"
#include "first_fit.h"
#include "trace_files.h"

static ml_device open_prop(size_t number, ml_device_config config) {
  STEP(ml_device_open(&config, &props.devices[number]));
  return props.devices[number];
}

static ml_block request(ml_stream stream, uint64_t bytes, const char *tag) {
  ml_block block;
  ml_alloc_options options = {.tag = tag, .stream = stream};
  STEP(ml_alloc(ml_stream_device(stream), bytes, &options, &block));

  ml_block found;
  ml_block_info info;
  STEP(ml_get_block(ml_stream_device(stream), block, &info));
  STEP(ml_find_block(ml_stream_device(stream), info.address, &found));
  OBSERVE(found == block);
  return block;
}

static ml_stream add_stream(ml_device device) {
  ml_stream stream;
  STEP(ml_stream_create(device, &stream));
  OBSERVE(ml_stream_index(stream));
  return stream;
}

static void observe_tag(const ml_tag_info *tag, void *unused) {
  (void)unused;
  OBSERVE_TEXT(tag->tag);
  OBSERVE(tag->bytes);
  OBSERVE(tag->count);
}

static void observe_if_held(const ml_block_info *block, void *sum) {
  *(uint64_t *)sum += block->requested * (hash_of_text(block->tag) + 1);
}

/* What a pool has reserved may differ, since it answers a refusal by releasing its cache. */
static void observe_device(ml_device device) {
  ml_pool_stats stats;
  ml_counters counters;
  uint64_t blocks = 0;
  STEP(ml_memory_stats(device, &stats));
  STEP(ml_get_stats(device, &counters));
  STEP(ml_visit_blocks(device, observe_if_held, &blocks));
  STEP(ml_visit_tags(device, observe_tag, NULL));
  STEP(ml_device_check(device));
  OBSERVE(stats.requested_bytes);
  OBSERVE(stats.peak_requested_bytes);
  OBSERVE(stats.num_allocs);
  OBSERVE(stats.num_frees);
  OBSERVE(hash_of_bytes(&counters, sizeof counters));
  OBSERVE(blocks);
}

static void free_behind_work(ml_stream own, ml_stream side) {
  ml_device device = ml_stream_device(own);
  ml_block used = request(own, 3000, "activations"), ordered = request(side, 2000, NULL);
  ml_event event;
  STEP(ml_stream_launch(side, 20 * MICROSECOND));
  STEP(ml_record_stream(device, used, side));
  STEP(ml_free(device, used));
  STEP(ml_free(device, ordered));
  STEP(ml_stream_record(side, &event));
  STEP(ml_stream_wait(own, event));
}

static void use_pool(ml_device_config config) {
  config.limit = 64 * MIB;
  ml_device device = open_prop(0, config);
  ml_stream own = ml_default_stream(device), side = add_stream(device);
  ml_window window;
  ml_peaks peaks;
  ml_block mapping, refused;
  STEP(ml_window_open(device, &window));
  for (uint64_t i = 1; i <= 9; i++) request(own, 100 * i, i % 2 ? "weights" : NULL);
  free_behind_work(own, side);
  STEP(ml_adopt(device, 5000, "model", &mapping));
  observe_device(device);
  STEP_GIVING(ML_OUT_OF_MEMORY, ml_alloc(device, 65 * MIB, NULL, &refused));
  STEP(ml_drop(device, mapping));
  STEP(ml_free_all(device, "weights", NULL, NULL));
  STEP(ml_device_synchronize(device));
  STEP(ml_stream_destroy(side));
  STEP(ml_release_cached_memory(device, NULL));
  STEP(ml_window_close(device, window, &peaks));
  OBSERVE(peaks.peak_requested_bytes);
  observe_device(device);
}

TEST_EVERY_POLICY("sim", a_pool) { fail_each_turn(use_pool, config); }

TEST_ON(REAL_MEMORY, a_pool_of_real_memory) { fail_each_turn(use_pool, config); }

TEST(a_pool_under_a_policy_of_the_callers_own) {
  fail_each_turn(use_pool, (ml_device_config){.policy = define_first_fit(false)});
  fail_each_turn(use_pool, (ml_device_config){.policy = define_first_fit(true)});
}

static void use_address_ranges(ml_device_config config) {
  config.policy = "pytorch";
  config.options = "expandable_segments:True,roundup_power2_divisions:[1:8,>:4]";
  ml_device device = open_prop(0, config);
  ml_alloc_options in_pool = {0};
  ml_block first = request(ml_default_stream(device), 2 * MIB, NULL), other;
  STEP(ml_private_pool_create(device, NULL, &in_pool.pool));
  STEP(ml_alloc(device, 100, &in_pool, &other));
  STEP(ml_free(device, first));
  STEP(ml_private_pool_release(in_pool.pool));
  STEP(ml_release_cached_memory(device, NULL));
  request(ml_default_stream(device), 3 * MIB, NULL);
  observe_device(device);
}

TEST_ON(EVERY_BACKEND, expandable_segments_and_private_pools) {
  fail_each_turn(use_address_ranges, config);
}

static void capture_graph(ml_device_config config) {
  ml_device device = open_prop(0, config);
  ml_stream own = ml_default_stream(device), side = add_stream(device);
  ml_private_pool pool;
  STEP(ml_graph_begin(device, NULL, &pool));
  STEP(ml_stream_launch(own, MICROSECOND));
  for (int i = 0; i < 2; i++) {
    ml_event event;
    ml_block block = request(own, 30 * MIB, NULL);
    STEP(ml_record_stream(device, block, side));
    STEP(ml_free(device, block));
    STEP(ml_stream_record(side, &event));
    STEP(ml_stream_wait(own, event));
  }
  STEP(ml_device_check(device));
  STEP(ml_graph_end(device));
  STEP(ml_private_pool_release(pool));
  uint64_t released;
  STEP(ml_release_cached_memory(device, &released));
  OBSERVE(released);
}

TEST_ON(EVERY_BACKEND, a_graphs_capture) {
  config.policy = "pytorch";
  config.options = "graph_capture_record_stream_reuse:True";
  fail_each_turn(capture_graph, config);
}

TEST_ON(EVERY_BACKEND, a_graph_that_borrows_from_its_policy) {
  config.policy = "caching";
  fail_each_turn(capture_graph, config);
}

static void use_pages(ml_device_config config) {
  ml_device device = open_prop(0, config);
  ml_block first = request(ml_default_stream(device), 3 * MIB, NULL);
  STEP(ml_free(device, first));
  request(ml_default_stream(device), MIB, NULL);
  observe_device(device);
  STEP(ml_release_cached_memory(device, NULL));
  observe_device(device);
}

TEST_ON(EVERY_BACKEND, a_policys_own_pages) {
  config.policy = define_stitching();
  fail_each_turn(use_pages, config);
}

static void wait_for_room(ml_device_config config) {
  config.limit = 24 * MIB;
  ml_device device = open_prop(0, config);
  ml_stream own = ml_default_stream(device), side = add_stream(device);
  ml_block first = request(own, 16 * MIB, NULL);
  STEP(ml_stream_launch(side, MILLISECOND));
  STEP(ml_record_stream(device, first, side));
  STEP(ml_free(device, first));
  request(own, 16 * MIB, NULL);
  observe_device(device);
}

TEST_WAITING_POLICIES("sim", a_request_that_waits) { fail_each_turn(wait_for_room, config); }

static void move_contents(ml_device_config config) {
  ml_device device = open_prop(0, config);
  ml_stream stream = add_stream(device);
  ml_copy copy = {.to = request(stream, 100, NULL), .from = request(stream, 100, NULL), .bytes = 8};
  ml_block mapping;
  uint64_t word = 1234;
  STEP(ml_write(device, copy.from, 0, &word, sizeof word));
  STEP(ml_fill(device, copy.from, 4, 7, 4));
  STEP(ml_stream_copy(stream, &copy));
  STEP(ml_stream_synchronize(stream));
  STEP(ml_read(device, copy.to, 0, &word, sizeof word));
  OBSERVE(word);
  STEP(ml_adopt_file(device, INPUT, NULL, &mapping));
  STEP(ml_read(device, mapping, 0, &word, sizeof word));
  OBSERVE(word);
}

TEST_ON(REAL_MEMORY, contents_and_copies) {
  write_text(INPUT, "the weights of a model");
  fail_each_turn(move_contents, config);
}

static void observe_event(const ml_op_event *event, void *unused) {
  (void)unused;
  OBSERVE_TEXT(event->name);
  OBSERVE(hash_of_bytes(event->shape, event->rank * sizeof *event->shape));
  OBSERVE(event->memory_delta_bytes);
  OBSERVE(event->peak_delta_bytes);
}

static void count_row(const ml_op_average *row, void *count) { *(int64_t *)count += row->count; }

static void profile(ml_device_config config) {
  static const int64_t shape[] = {64, 128};
  ml_device device = open_prop(0, config);
  STEP(ml_profiler_create(&props.profiler));
  ml_profiler_start(props.profiler);
  ml_set_current_profiler(props.profiler);
  STEP(ml_scope_open_full(&props.scopes[0], "step", device, ML_F32, NULL, 0));
  for (int i = 0; i < 2; i++) {
    STEP(ml_scope_open(&props.scopes[1], i ? "relu" : "matmul", device, ML_F16, shape, 2));
    request(ml_default_stream(device), 1000, NULL);
    ONE_WAY_STEP(ml_scope_close(&props.scopes[1]));
  }
  ONE_WAY_STEP(ml_scope_close(&props.scopes[0]));
  STEP(ml_profiler_record(props.profiler, &(ml_op_event){.name = "by hand"}));

  int64_t count = 0;
  STEP(ml_profiler_events(props.profiler, observe_event, NULL));
  STEP(ml_profiler_key_averages(props.profiler, count_row, &count));
  OBSERVE(count);
  STEP(ml_profiler_export_chrome_trace(props.profiler, "profile.json"));
}

TEST_ON(EVERY_BACKEND, scopes_and_a_profiler) { fail_each_turn(profile, config); }

static void bounce(ml_device_config config) {
  ml_device device = open_prop(0, config);
  ml_stream stream = add_stream(device);
  ml_buffer_copy copy = {.block = request(stream, 100, NULL), .bytes = 100};
  ml_buffer *held = props.buffers;
  STEP(ml_bounce_get(ML_BOUNCE_PINNED, device, &held[0]));
  STEP(ml_bounce_cache_try_get(ML_BOUNCE_PAGE_ALIGNED_PINNED, device, &held[1]));
  STEP(ml_bounce_allocate(ML_BOUNCE_PAGE_ALIGNED, device, 100, &held[2]));
  memset(held[0].data, 1, copy.bytes);
  STEP(ml_buffer_upload(&held[0], stream, &copy));
  STEP(ml_buffer_download(&held[1], stream, &copy));
  for (size_t i = 0; i < COUNT_OF(props.buffers); i++)
    STEP(ml_buffer_release_after(&held[i], stream));
  STEP(ml_stream_synchronize(stream));
  FOR_EACH_BOUNCE_POOL(pool) {
    ml_bounce_stats stats;
    STEP(ml_bounce_cache_clear(pool));
    STEP(ml_bounce_get_stats(pool, &stats));
    OBSERVE(stats.num_in_use);
    OBSERVE(stats.misses);
  }
}

TEST_ON(EVERY_BACKEND, bounce_pools_and_caches) { fail_each_turn(bounce, config); }

static void stage(ml_device_config config) {
  ml_device device = open_prop(0, config);
  ml_block block = request(ml_default_stream(device), 20, NULL);
  ml_staging_options options = {.task_size = 10, .threads = 2};
  ml_staging_report report;
  STEP(ml_staged_read(device, block, INPUT, &options, &report));
  OBSERVE(report.bytes);
  options.policy = ML_BOUNCE_PAGE_ALIGNED_PINNED;
  STEP(ml_staged_write(device, block, "staged", &options, &report));
  if (strcmp(config.backend, "sim") != 0) OBSERVE_FILE("staged");
}

TEST_ON(EVERY_BACKEND, staged_transfers) {
  write_text(INPUT, "twenty bytes of data");
  fail_each_turn(stage, config);
}

static void give_advice(ml_region region, ml_device device) {
  ml_region part;
  ml_device places[2];
  size_t count;
  STEP(ml_region_sub(region, 4 * KIB, 4 * KIB, &part));
  STEP(ml_region_designate_read_mostly(region));
  STEP(ml_region_undesignate_read_mostly(part));
  STEP(ml_region_set_preferred_location(part, device));
  STEP(ml_region_advise_expected_access_by(part, ML_HOST));
  STEP(ml_region_expected_accessors(part, places, COUNT_OF(places), &count));
  OBSERVE(count);
  STEP(ml_region_preferred_location(part, places));
  OBSERVE(places[0] == device);
}

static void page(ml_device_config config) {
  ml_device device = open_prop(0, config);
  ml_stream stream = add_stream(device);
  ml_region region, numbers;
  int32_t values[] = {1, 2, 3, 4};
  STEP(ml_managed_allocate(device, 16 * KIB, NULL, &region));
  STEP(ml_region_sub(region, 0, sizeof values, &numbers));
  give_advice(region, device);
  STEP(ml_region_write(numbers, ML_HOST, values));
  STEP(ml_region_attach(region, stream, ML_ATTACH_GLOBAL));
  STEP(ml_region_prefetch(numbers, device, stream));
  STEP(ml_region_add(numbers, numbers, numbers, ML_I32, stream));
  STEP(ml_stream_synchronize(stream));
  STEP(ml_region_touch(region, device, &(ml_touch_options){.is_random = true, .batch = 2}));
  STEP(ml_region_read(numbers, ML_HOST, values));
  OBSERVE(hash_of_bytes(values, sizeof values));
  observe_device(device);
  STEP(ml_region_free(region));
  STEP(ml_managed_allocate(device, 1, NULL, &region));
}

TEST_ON(MANAGED_MEMORY, managed_memory) { fail_each_turn(page, config); }

static void evict(ml_device_config config) {
  config.capacity = 4 * MIB;
  ml_device first = open_prop(0, config), second = open_prop(1, config);
  ml_region region;
  uint64_t resident;
  STEP(ml_managed_allocate(first, 8 * MIB, NULL, &region));
  STEP(ml_region_prefetch(region, first, 0));
  STEP(ml_region_touch(region, second, &(ml_touch_options){.stride = MIB, .writes = true}));
  request(ml_default_stream(second), MIB, NULL);
  STEP(ml_device_close(second));
  STEP(ml_region_prefetch_to_host(region, 0));
  STEP(ml_region_resident_bytes(region, ML_HOST, &resident));
  OBSERVE(resident);
}

TEST_ON("sim", pages_that_are_evicted) { fail_each_turn(evict, config); }

static void record(ml_device_config config) {
  ml_device device = open_prop(0, config);
  ml_stream own = ml_default_stream(device);
  ml_block older = request(own, 100, "older");
  STEP(ml_recording_start());
  props.is_recording = true;
  STEP(ml_scope_open_full(&props.scopes[0], "step", device, ML_F32, NULL, 0));
  free_behind_work(own, add_stream(device));
  STEP(ml_free(device, older));
  STEP(ml_device_synchronize(device));
  request(ml_default_stream(open_prop(1, config)), 100, NULL);
  STEP(ml_release_cached_memory(device, NULL));
  props.is_recording = false;
  expect_report_again();
  ONE_WAY_STEP(ml_recording_stop(&props.trace));
  for (size_t track = 0; track < 2; track++) {
    ml_track_info info;
    STEP(ml_trace_describe(props.trace, track, &info));
    OBSERVE(info.ops);
    OBSERVE(info.peak_requested_bytes);
  }
}

TEST_EVERY_POLICY("sim", a_recording) { fail_each_turn(record, config); }

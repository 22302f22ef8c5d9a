/* Staged transfers with several threads, and with bad arguments. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support.h"

#define BYTES (MIB + 3)

typedef struct scratch {
  char path[64];
} scratch;

static void remove_scratch(scratch *file) { unlink(file->path); }

#define SCRATCH __attribute__((cleanup(remove_scratch))) scratch

static const uint8_t *contents(void) {
  static uint8_t bytes[BYTES];
  static uint64_t seed;
  if (!seed)
    for (size_t i = 0; i < BYTES; i++) bytes[i] = (uint8_t)random_below(&seed, 256);
  return bytes;
}

static scratch new_file(size_t bytes) {
  scratch created = {P_tmpdir "/memlab-staging-XXXXXX"};
  int descriptor = mkstemp(created.path);
  assert_int_equal(write(descriptor, contents(), bytes), bytes);
  close(descriptor);
  return created;
}

static void assert_file_holds(const char *path, const uint8_t *expected, size_t bytes) {
  uint8_t *actual = malloc(bytes + 1);
  FILE *file = fopen(path, "rb");
  assert_non_null(file);
  assert_int_equal(fread(actual, 1, bytes + 1, file), bytes);
  assert_int_equal(memcmp(actual, expected, bytes), 0);
  fclose(file);
  free(actual);
}

TEST_ON(REAL_MEMORY, a_file_goes_there_and_back_unchanged_whatever_the_tasks_and_threads) {
  static const struct {
    uint64_t task_size, threads, tasks, copies, buffers;
  } plans[] = {{0, 0, 17, 17, 1},
               {100000, 3, 11, 21, 3},
               {12 * KIB, 8, 86, 86, 8},
               {MIB, ML_MAX_STAGING_THREADS, 2, 17, 2},
               {UINT64_MAX, 2, 1, 17, 1}};
  ml_device device = open_device(config);
  SCRATCH source = new_file(BYTES), target = new_file(0);
  ml_block block = allocate(device, BYTES);
  FOR_EACH_BOUNCE_POOL(pool) {
    for (size_t i = 0; i < COUNT_OF(plans); i++) {
      ml_staging_options options = {
          .task_size = plans[i].task_size, .threads = plans[i].threads, .policy = pool};
      ml_staging_report reports[2];
      assert_ok(ml_fill(device, block, 0, 0, BYTES));
      assert_ok(ml_staged_read(device, block, source.path, &options, &reports[0]));
      assert_ok(ml_staged_write(device, block, target.path, &options, &reports[1]));
      assert_file_holds(target.path, contents(), BYTES);
      for (size_t j = 0; j < COUNT_OF(reports); j++) {
        assert_int_equal(reports[j].bytes, BYTES);
        assert_int_equal(reports[j].tasks, plans[i].tasks);
        assert_int_equal(reports[j].copies, plans[i].copies);
        assert_int_equal(reports[j].buffers, plans[i].buffers);
      }
    }
    assert_buffers(bounce_stats_of(pool), 8, 0, 0);
  }
}

TEST_ON(REAL_MEMORY, unaligned_offsets_and_buffers_move_only_their_range) {
  ml_device device = open_device(config);
  SCRATCH source = new_file(BYTES), target = new_file(0);
  ml_block block = allocate(device, BYTES);
  for (uint64_t seed = 0, round = 0; round < 30; round++) {
    assert_ok(ml_bounce_set_buffer_size(round % 2 ? 8 * KIB : 5000 + random_size(&seed, 16)));
    ml_staging_options options = {.offset = random_size(&seed, 16),
                                  .file_offset = random_size(&seed, 4) * (round % 4 ? 4 * KIB : 1),
                                  .size = random_size(&seed, 19),
                                  .task_size = 4095 + random_size(&seed, 16),
                                  .threads = 4,
                                  .policy = (ml_bounce_policy)(round % 3)};
    const uint8_t *expected = contents() + options.file_offset;
    assert_ok(ml_fill(device, block, 0, 0x5a, BYTES));
    assert_ok(ml_staged_read(device, block, source.path, &options, NULL));
    uint8_t before, after;
    assert_ok(ml_read(device, block, options.offset - 1, &before, 1));
    assert_ok(ml_read(device, block, options.offset + options.size, &after, 1));
    assert_true(before == 0x5a && after == 0x5a);
    options.file_offset = 0;
    assert_ok(ml_staged_write(device, block, target.path, &options, NULL));
    assert_file_holds(target.path, expected, options.size);
  }
}

typedef struct job {
  ml_device device;
  const char *source;
  atomic_size_t rounds;
} job;

static void copy_through_own_block(void *context, size_t thread) {
  job *shared = context;
  SCRATCH target = new_file(0);
  ml_staging_options options = {.threads = 3, .policy = (ml_bounce_policy)(thread % 3)};
  ml_block block = allocate(shared->device, BYTES);
  assert_ok(ml_staged_read(shared->device, block, shared->source, &options, NULL));
  assert_ok(ml_bounce_set_buffer_size((thread + 1) * 10000));
  assert_ok(ml_staged_write(shared->device, block, target.path, &options, NULL));
  assert_file_holds(target.path, contents(), BYTES);
}

TEST_ON(REAL_MEMORY, transfers_run_side_by_side_while_the_buffer_size_changes) {
  SCRATCH source = new_file(BYTES);
  run_threads(6, copy_through_own_block, &(job){open_device(config), source.path, 0});
  FOR_EACH_BOUNCE_POOL(pool) assert_int_equal(bounce_stats_of(pool).num_in_use, 0);
}

static void read_until_closed(void *context, size_t thread) {
  (void)thread;
  job *shared = context;
  ml_block block;
  ml_status status = ml_alloc(shared->device, BYTES, NULL, &block);
  for (ml_staging_options options = {.threads = 3}; status == ML_OK; shared->rounds++)
    status = ml_staged_read(shared->device, block, shared->source, &options, NULL);
  assert_true(status == ML_INVALID_DEVICE || status == ML_INVALID_BLOCK);
}

TEST_ON(EVERY_BACKEND, closing_the_device_ends_a_transfer_with_every_buffer_back) {
  SCRATCH source = new_file(BYTES);
  for (int round = 0; round < 10; round++) {
    job shared = {open_device(config), source.path, 0};
    team readers;
    start_threads(&readers, 2, read_until_closed, &shared);
    while (shared.rounds < 2) sched_yield();
    assert_ok(ml_device_close(shared.device));
    join_threads(&readers);
    ml_bounce_stats stats = bounce_stats_of(ML_BOUNCE_PINNED);
    assert_buffers(stats, stats.held_bytes / BUFFER_SIZE, 0, 0);
  }
}

TEST_ON(REAL_MEMORY, a_write_that_fails_halfway_leaves_the_old_file_and_every_buffer) {
  ml_device device = open_device(config);
  SCRATCH target = new_file(100);
  ml_block block = allocate(device, BYTES);
  struct rlimit usual;
  assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
  signal(SIGXFSZ, SIG_IGN);
  FOR_EACH_BOUNCE_POOL(pool) {
    ml_staging_options options = {.threads = 4, .policy = pool};
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){BYTES / 2, usual.rlim_max});
    ml_status status = ml_staged_write(device, block, target.path, &options, NULL);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_status(status, ML_SYSTEM_ERROR);
    assert_error_mentions(target.path);
    assert_file_holds(target.path, contents(), 100);
    assert_buffers(bounce_stats_of(pool), 4, 0, 0);
  }
}

TEST_ON(EVERY_BACKEND, bad_arguments_are_refused_before_any_buffer_is_taken) {
  ml_device device = open_device(config);
  SCRATCH file = new_file(100);
  ml_block block = allocate(device, 100), freed = allocate(device, 100);
  assert_ok(ml_free(device, freed));
  __typeof__(ml_staged_read) *const transfers[] = {ml_staged_read, ml_staged_write};
  for (size_t i = 0; i < COUNT_OF(transfers); i++) {
    const ml_staging_options wrong[] = {{.offset = 1, .size = 100},
                                        {.offset = 101},
                                        {.offset = UINT64_MAX, .size = 2},
                                        {.policy = (ml_bounce_policy)3},
                                        {.stream = ml_default_stream(open_sim())}};
    for (size_t j = 0; j < COUNT_OF(wrong); j++)
      assert_status(transfers[i](device, block, file.path, &wrong[j], NULL), ML_INVALID_ARGUMENT);
    ml_staging_options crowd = {.threads = ML_MAX_STAGING_THREADS + 1};
    assert_status(transfers[i](device, block, file.path, &crowd, NULL), ML_LIMIT_REACHED);
    assert_status(transfers[i](device, block, NULL, NULL, NULL), ML_INVALID_ARGUMENT);
    assert_status(transfers[i](device, freed, file.path, NULL, NULL), ML_INVALID_BLOCK);
    assert_status(transfers[i](ML_HOST, block, file.path, NULL, NULL), ML_INVALID_DEVICE);
  }
  ml_staging_options far = {.file_offset = UINT64_MAX, .size = 2};
  assert_status(ml_staged_read(device, block, file.path, &far, NULL), ML_SYSTEM_ERROR);
  assert_error_mentions("short read");
  assert_file_holds(file.path, contents(), 100);
  assert_int_equal(bounce_stats_of(ML_BOUNCE_PINNED).peak_held_bytes, 0);
}

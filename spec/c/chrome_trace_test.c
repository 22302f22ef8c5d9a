/* Exporting a profiler's events, read back with a JSON parser. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <yajl/yajl_tree.h>

#include "support.h"

#define TRACE "trace.json"
#define REPLACEMENT "\xef\xbf\xbd"

static char folder[] = "/tmp/memlab-trace-XXXXXX";
static yajl_val document;

__attribute__((constructor)) static void enter_empty_folder(void) {
  if (!mkdtemp(folder) || chdir(folder) != 0) abort();
}

__attribute__((destructor)) static void remove_folder(void) {
  yajl_tree_free(document);
  unlink(TRACE);
  rmdir(folder);
}

static const char *contents_of_trace(void) {
  static char text[64 * KIB];
  FILE *file = fopen(TRACE, "re");
  assert_non_null(file);
  text[fread(text, 1, sizeof text - 1, file)] = '\0';
  fclose(file);
  return text;
}

static size_t files_in_folder(void) {
  struct dirent **entries;
  int count = scandir(".", &entries, NULL, NULL);
  for (int i = 0; i < count; i++) free(entries[i]);
  free(entries);
  return (size_t)count - 2;
}

static yajl_val member(yajl_val object, const char *key, yajl_type type) {
  yajl_val value = yajl_tree_get(object, (const char *[]){key, NULL}, type);
  if (!value) fail_msg("no member '%s' of the right type", key);
  return value;
}

static const char *text_of(yajl_val object, const char *key) {
  return member(object, key, yajl_t_string)->u.string;
}

/* As written, so that no digit is lost on the way. */
static const char *number_of(yajl_val object, const char *key) {
  return member(object, key, yajl_t_number)->u.number.r;
}

static yajl_val *read_events(size_t expected_count) {
  char problem[200] = "";
  yajl_tree_free(document);
  document = yajl_tree_parse(contents_of_trace(), problem, sizeof problem);
  assert_string_equal(problem, "");
  yajl_val events = member(document, "traceEvents", yajl_t_array);
  assert_int_equal(events->u.array.len, expected_count);
  return events->u.array.values;
}

static ml_profiler *profiler_with(ml_op_event event, size_t copies) {
  ml_profiler *profiler = start_profiling();
  for (size_t i = 0; i < copies; i++) assert_ok(ml_profiler_record(profiler, &event));
  return profiler;
}

TEST(an_event_is_exported_as_a_complete_one_in_microseconds_with_shape_and_flops) {
  ml_op_event recorded = {.name = "matmul",
                          .shape = (int64_t[]){128, 64},
                          .rank = 2,
                          .dtype = ML_F16,
                          .start_ns = 9007199254740993,
                          .time_ns = 2005,
                          .flops = INT64_MAX,
                          .memory_delta_bytes = -4096,
                          .thread = 77};
  assert_ok(ml_profiler_export_chrome_trace(profiler_with(recorded, 3), TRACE));

  yajl_val event = read_events(3)[2], args = member(event, "args", yajl_t_object);
  assert_string_equal(text_of(event, "name"), "matmul");
  assert_string_equal(text_of(event, "ph"), "X");
  assert_string_equal(number_of(event, "ts"), "9007199254740.993");
  assert_string_equal(number_of(event, "dur"), "2.005");
  assert_string_equal(number_of(event, "tid"), "77");
  assert_int_equal(member(event, "pid", yajl_t_number)->u.number.i, getpid());
  assert_string_equal(text_of(args, "dtype"), "f16");
  assert_string_equal(number_of(args, "flops"), "9223372036854775807");
  assert_string_equal(number_of(args, "memory_delta_bytes"), "-4096");
  yajl_val shape = member(args, "shape", yajl_t_array);
  assert_int_equal(shape->u.array.len, 2);
  assert_int_equal(shape->u.array.values[0]->u.number.i, 128);
  assert_int_equal(shape->u.array.values[1]->u.number.i, 64);
}

TEST(a_profiler_with_no_events_exports_an_empty_list) {
  assert_ok(ml_profiler_export_chrome_trace(new_profiler(), TRACE));
  read_events(0);
}

TEST(any_name_gives_valid_json_with_what_is_not_utf8_replaced) {
  const char *const names[][2] = {
      {"", ""},
      {"\"quoted\" \\ \n\t\x01", "\"quoted\" \\ \n\t\x01"},
      {"注意 🙂", "注意 🙂"},
      {"x\xffy", "x" REPLACEMENT "y"},
      {"\x80\x80", REPLACEMENT REPLACEMENT},
      {"cut short \xe6\xb3", "cut short " REPLACEMENT},
  };
  ml_profiler *profiler = start_profiling();
  for (size_t i = 0; i < COUNT_OF(names); i++)
    assert_ok(ml_profiler_record(profiler, &(ml_op_event){.name = names[i][0]}));
  assert_ok(ml_profiler_export_chrome_trace(profiler, TRACE));

  yajl_val *events = read_events(COUNT_OF(names));
  for (size_t i = 0; i < COUNT_OF(names); i++)
    assert_string_equal(text_of(events[i], "name"), names[i][1]);
}

static ml_status export_with_little_room(ml_profiler *profiler) {
  struct rlimit usual;
  getrlimit(RLIMIT_FSIZE, &usual);
  signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){.rlim_cur = 100, .rlim_max = usual.rlim_max});
  ml_status status = ml_profiler_export_chrome_trace(profiler, TRACE);
  setrlimit(RLIMIT_FSIZE, &usual);
  return status;
}

TEST(a_failed_export_leaves_the_old_file_and_nothing_else) {
  assert_ok(ml_profiler_export_chrome_trace(profiler_with((ml_op_event){.name = "old"}, 1), TRACE));
  /* The first fails only as the file is closed, the second while it is written. */
  assert_status(export_with_little_room(profiler_with((ml_op_event){.name = "new"}, 2)),
                ML_SYSTEM_ERROR);
  assert_status(export_with_little_room(profiler_with((ml_op_event){.name = "new"}, 1000)),
                ML_SYSTEM_ERROR);
  assert_error_mentions(TRACE);
  assert_status(ml_profiler_export_chrome_trace(NULL, TRACE), ML_INVALID_ARGUMENT);

  assert_string_equal(text_of(read_events(1)[0], "name"), "old");
  assert_int_equal(files_in_folder(), 1);
}

TEST(a_path_that_cannot_be_written_is_named) {
  ml_profiler *profiler = new_profiler();
  assert_status(ml_profiler_export_chrome_trace(profiler, "missing/" TRACE), ML_SYSTEM_ERROR);
  assert_error_mentions("missing/" TRACE);
  assert_status(ml_profiler_export_chrome_trace(profiler, folder), ML_SYSTEM_ERROR);
  assert_error_mentions(folder);
}

TEST(exporting_through_a_link_replaces_its_target_and_keeps_the_permissions) {
  assert_ok(ml_profiler_export_chrome_trace(new_profiler(), TRACE));
  assert_int_equal(chmod(TRACE, 0600), 0);
  assert_int_equal(symlink(TRACE, "link"), 0);
  ml_status status =
      ml_profiler_export_chrome_trace(profiler_with((ml_op_event){.name = "new"}, 1), "link");
  unlink("link");
  assert_ok(status);

  struct stat about;
  assert_int_equal(stat(TRACE, &about), 0);
  assert_int_equal(about.st_mode & ACCESSPERMS, 0600);
  read_events(1);
}

#include "trace_files.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char folder[] = P_tmpdir "/memlab-formats-XXXXXX";
static char *contents, *written;
static ml_trace *loaded;

__attribute__((constructor)) static void enter_empty_folder(void) {
  if (!mkdtemp(folder) || chdir(folder) != 0) abort();
}

static int remove_entry(const char *path, const struct stat *about, int type, struct FTW *place) {
  (void)about, (void)type, (void)place;
  return remove(path);
}

__attribute__((destructor)) static void remove_folder(void) {
  free(contents);
  free(written);
  ml_trace_destroy(loaded);
  nftw(folder, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
}

/* Some file systems wait for the disk when a file is written over. */
static FILE *create(const char *path) {
  unlink(path);
  FILE *file = fopen(path, "we");
  assert_non_null(file);
  return file;
}

void write_bytes(const char *path, const void *bytes, size_t size) {
  FILE *file = create(path);
  assert_int_equal(fwrite(bytes, 1, size, file), size);
  fclose(file);
}

void write_text(const char *path, const char *text) { write_bytes(path, text, strlen(text)); }

static char *read_whole(const char *path, size_t *size) {
  FILE *file = fopen(path, "re");
  assert_non_null(file);
  fseek(file, 0, SEEK_END);
  *size = (size_t)ftell(file);
  rewind(file);
  char *bytes = calloc(*size + 1, 1);
  assert_int_equal(fread(bytes, 1, *size, file), *size);
  fclose(file);
  return bytes;
}

const char *contents_of(const char *path, size_t *size) {
  free(contents);
  return contents = read_whole(path, size);
}

const ml_trace *load_file(const char *path) {
  ml_trace_destroy(loaded);
  loaded = NULL;
  assert_ok(ml_trace_load(path, &loaded));
  return loaded;
}

const ml_trace *load_text(const char *text) {
  write_text(INPUT, text);
  return load_file(INPUT);
}

const char *text_of(const ml_trace *trace) {
  size_t size;
  assert_ok(ml_trace_save(trace, "written.trace"));
  free(written);
  written = read_whole("written.trace", &size);
  unlink("written.trace");
  *strrchr(written, '#') = '\0';
  return strchr(written, '\n') + 1;
}

ml_track_info describe_text(const char *text) {
  ml_track_info info;
  assert_ok(ml_trace_describe(load_text(text), 0, &info));
  return info;
}

void check_refused(const void *bytes, size_t size, const char *message, const char *file,
                   int line) {
  char expected[256];
  snprintf(expected, sizeof expected, INPUT "%s", message);
  write_bytes(INPUT, bytes, size);
  ml_trace *trace = NULL;
  check_status(ml_trace_load(INPUT, &trace), ML_BAD_INPUT, "ml_trace_load", file, line);
  check_error_mentions(expected, file, line);
  assert_null(trace);
}

typedef enum encoding { PLAIN, MARKED_UTF8, UTF16_LE, UTF16_BE } encoding;

static void put_ascii(FILE *file, encoding as, const char *text, size_t length) {
  for (size_t i = 0; i < length; i++) {
    if (as == UTF16_BE) fputc(0, file);
    fputc(text[i], file);
    if (as == UTF16_LE) fputc(0, file);
  }
}

static void save_as(const char *text, encoding as, const char *ending, bool ends_last_line) {
  const char *const marks[] = {"", "\xEF\xBB\xBF", "\xFF\xFE", "\xFE\xFF"};
  FILE *file = create(INPUT);
  fputs(marks[as], file);
  for (const char *end; (end = strchr(text, '\n')); text = end + 1) {
    put_ascii(file, as, text, (size_t)(end - text));
    if (end[1] || ends_last_line) put_ascii(file, as, ending, strlen(ending));
  }
  fclose(file);
}

void assert_read_however_saved(const char *text, const char *expected) {
  const char *const endings[] = {"\n", "\r\n", "\r", " \t\n\n"};
  for (encoding as = PLAIN; as <= UTF16_BE; as++) {
    for (size_t i = 0; i < 2 * COUNT_OF(endings); i++) {
      save_as(text, as, endings[i / 2], i % 2);
      assert_string_equal(text_of(load_file(INPUT)), expected);
    }
  }
}

#include "trace/input.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "core/clock.h"
#include "core/error.h"
#include "core/progress.h"

enum { READ_SIZE = 128 * 1024 };

static ml_status fail_in_system(const ml_input *input) {
  return ml_fail(ML_SYSTEM_ERROR, "%s: cannot read it: %s", input->name, strerror(errno));
}

static ml_status adopt_descriptor(ml_input *input, int descriptor) {
  struct stat about;
  if (fstat(descriptor, &about) != 0) return fail_in_system(input);
  if (S_ISREG(about.st_mode)) input->file_size = (uint64_t)about.st_size;
  if (S_ISDIR(about.st_mode))
    return ml_fail(ML_BAD_INPUT, "%s: it is a folder; name a recording inside it", input->name);
  input->file = gzdopen(descriptor, "rb");
  return input->file ? ML_OK : ml_fail_no_host_memory();
}

ml_status ml_input_open(const char *path, ml_file_limits limits, ml_input *input) {
  bool is_standard = strcmp(path, "-") == 0;
  *input = (ml_input){.name = is_standard ? "standard input" : path, .limits = limits};
  ml_progress_begin(ML_LOADING, input->name);
  ML_TRY(ml_array_reserve(&input->buffer, READ_SIZE));
  input->next = input->end = input->buffer.items;

  /* zlib closes what it is given, and standard input is not ours to close. */
  int descriptor =
      is_standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return fail_in_system(input);
  ml_status status = adopt_descriptor(input, descriptor);
  if (status != ML_OK) close(descriptor);
  return status;
}

void ml_input_close(ml_input *input) {
  if (input->file) gzclose(input->file);
  free(input->buffer.items);
  ml_progress_end();
}

static uint64_t end_offset(const ml_input *input) {
  return input->buffer_offset + input->buffer.count;
}

static ml_status check_stream(const ml_input *input) {
  int error;
  gzerror(input->file, &error);
  switch (error) {
  case Z_OK: return ML_OK;
  case Z_ERRNO: return fail_in_system(input);
  case Z_MEM_ERROR: return ml_fail_no_host_memory();
  case Z_BUF_ERROR: return ml_input_fail(input, end_offset(input), "the gzip data is cut short");
  default: return ml_input_fail(input, end_offset(input), "the gzip data is damaged past here");
  }
}

static void drop_taken_bytes(ml_input *input) {
  input->buffer_offset = ml_input_offset(input);
  input->buffer.count = ml_input_available(input);
  memmove(input->buffer.items, input->next, input->buffer.count);
  input->next = input->buffer.items;
  input->end = input->next + input->buffer.count;
}

static void report_progress(const ml_input *input) {
  uint64_t done = input->file_size ? (uint64_t)gzoffset(input->file) : end_offset(input);
  ml_progress_update(ML_LOADING, done, input->file_size);
}

static ml_status read_more(ml_input *input) {
  ML_TRY(ml_array_reserve(&input->buffer, READ_SIZE));
  int count = gzread(input->file, input->buffer.items + input->buffer.count, READ_SIZE);
  if (count > 0) input->buffer.count += (size_t)count;
  input->is_drained = count < READ_SIZE;
  input->next = input->buffer.items;
  input->end = input->next + input->buffer.count;
  ML_TRY(ml_check_interrupt()); /* First, since the signal may have made the read fail. */
  ML_TRY(check_stream(input));
  report_progress(input);
  return ML_OK;
}

ml_status ml_input_fill(ml_input *input, size_t count) {
  if (input->is_drained) return ML_OK;
  drop_taken_bytes(input);
  while (input->buffer.count < count && !input->is_drained) ML_TRY(read_more(input));
  return ML_OK;
}

ml_status ml_input_fill_or_fail(ml_input *input, size_t count) {
  ML_TRY(ml_input_fill(input, count));
  if (ml_input_available(input) >= count) return ML_OK;
  return ml_input_fail(input, end_offset(input), "the file is cut short");
}

ml_status ml_input_skip_rest(ml_input *input) {
  for (input->next = input->end; !input->is_drained; input->next = input->end)
    ML_TRY(ml_input_fill(input, 1));
  return ML_OK;
}

void ml_input_replace_rest(ml_input *input, unsigned char *bytes, size_t count) {
  input->buffer_offset = ml_input_offset(input);
  free(input->buffer.items);
  input->buffer.items = bytes;
  input->buffer.count = input->buffer.capacity = count;
  input->next = bytes;
  input->end = bytes + count;
}

void ml_input_set_cause(const ml_input *input, uint64_t offset, const char *format, ...) {
  char *cause;
  va_list arguments;
  va_start(arguments, format);
  if (vasprintf(&cause, format, arguments) < 0) cause = NULL;
  va_end(arguments);
  ml_set_cause("%s: byte %" PRIu64 ": %s", input->name, offset, cause ? cause : "bad input");
  free(cause);
}

/* Traces to and from text, by way of files in a folder of the test's own. */
#ifndef SPEC_TRACE_FILES_H
#define SPEC_TRACE_FILES_H

#include <string.h>

#include "support.h"

#define INPUT "input"

void write_bytes(const char *path, const void *bytes, size_t size);
void write_text(const char *path, const char *text);

/* What these return lasts until the same function is called again. */
const char *contents_of(const char *path, size_t *size);
const ml_trace *load_file(const char *path);
const ml_trace *load_text(const char *text); /* Through load_file. */
const char *text_of(const ml_trace *trace);  /* Its .trace, less the first and last lines. */

ml_track_info describe_text(const char *text);

/* `message` is the start of what follows the file's name, such as ":3: too few fields". */
#define assert_refused(text, message) check_refused(text, strlen(text), message, __FILE__, __LINE__)
#define assert_bytes_refused(bytes, size, message)                                                 \
  check_refused(bytes, size, message, __FILE__, __LINE__)

void check_refused(const void *bytes, size_t size, const char *message, const char *file, int line);

/* The text, which is ASCII with LF, reads as `expected` however it is encoded and its lines end. */
void assert_read_however_saved(const char *text, const char *expected);

#endif

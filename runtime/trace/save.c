#include <strings.h>

#include "core/error.h"
#include "trace/formats.h"

static ml_status write_text_trace(ml_output *output, const void *trace) {
  return ml_write_text_trace(trace, output);
}

static ml_status write_snapshot(ml_output *output, const void *trace) {
  return ml_write_snapshot(trace, output);
}

static bool drop_extension(ml_span *path, const char *extension) {
  size_t length = strlen(extension);
  if (ml_span_length(*path) < length || strncasecmp(path->end - length, extension, length) != 0)
    return false;
  path->end -= length;
  return true;
}

static ml_status save(const ml_trace *trace, const char *path) {
  ML_TRY(ml_require(trace));
  ML_TRY(ml_require(path));
  ml_span name = {path, path + strlen(path)};
  bool is_gzipped = drop_extension(&name, ".gz");
  if (drop_extension(&name, ".trace"))
    return ml_write_output(path, is_gzipped, write_text_trace, trace);
  if (drop_extension(&name, ".pickle"))
    return ml_write_output(path, is_gzipped, write_snapshot, trace);
  return ml_fail(ML_INVALID_ARGUMENT,
                 "%s: the name must end in .trace or .pickle, which .gz may follow", path);
}

ml_status ml_trace_save(const ml_trace *trace, const char *path) {
  return ml_finish("trace_save", save(trace, path));
}

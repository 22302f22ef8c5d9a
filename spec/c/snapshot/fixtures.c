#include "fixtures.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "notation.h"

char path[] = PATH_TEMPLATE;
ml_trace *trace;

__attribute__((constructor)) static void make_file(void) {
  int descriptor = mkstemps(path, sizeof ".pickle" - 1);
  if (descriptor < 0) abort();
  close(descriptor);
}

__attribute__((destructor)) static void remove_file(void) {
  unlink(path);
  ml_trace_destroy(trace);
}

ml_status reload(void) {
  ml_trace_destroy(trace);
  trace = NULL;
  return ml_trace_load(path, &trace);
}

ml_status try_load(const char *notation) {
  FILE *file = fopen(path, "wb");
  assert_non_null(file);
  write_pickle(file, notation);
  fclose(file);
  return reload();
}

ml_track *load(const char *notation) {
  assert_ok(try_load(notation));
  return trace->tracks.items;
}

ml_track *write_and_reload(void) {
  assert_ok(ml_trace_save(trace, path));
  assert_ok(reload());
  return trace->tracks.items;
}

ml_track_info describe(size_t track) {
  ml_track_info info;
  assert_ok(ml_trace_describe(trace, track, &info));
  return info;
}

const char *ops_of(const ml_track *track) {
  static char text[1024];
  FILE *file = fmemopen(text, sizeof text, "w");
  for (size_t i = 0; i < track->ops.count; i++) {
    const ml_op *op = &track->ops.items[i];
    fprintf(file, "%s%s", i ? " " : "", ml_op_kind_name(op->kind));
    if (op->label) fprintf(file, ":%s", ml_trace_text(trace, op->label));
    if (op->block != ML_NO_BLOCK) fprintf(file, "#%" PRIu32, op->block);
    if (op->stream) fprintf(file, "@%d", op->stream);
    if (op->pool) fprintf(file, "/%d", op->pool);
  }
  fputc('\0', file);
  fclose(file);
  return text;
}

const char *frame_name(uint32_t stack, size_t level) {
  return ml_trace_text(trace, ml_trace_frame(trace, stack, level).name);
}

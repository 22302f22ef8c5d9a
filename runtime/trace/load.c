#include "core/error.h"
#include "trace/formats.h"

static ml_status read_input(ml_input *input, ml_trace **trace) {
  ML_TRY(ml_trace_create("trace", NULL, trace));
  return ml_read_text_trace(input, *trace);
}

static ml_status load(const char *path, ml_trace **trace) {
  ML_TRY(ml_require(path));
  ML_TRY(ml_require(trace));
  ml_input input;
  ml_trace *loaded = NULL;
  ml_status status = ml_input_open(path, &input);
  if (status == ML_OK) status = read_input(&input, &loaded);
  ml_input_close(&input);
  if (status == ML_OK)
    *trace = loaded;
  else
    ml_trace_destroy(loaded);
  return status;
}

ml_status ml_trace_load(const char *path, ml_trace **trace) {
  return ml_finish("trace_load", load(path, trace));
}

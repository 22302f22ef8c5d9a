/* A profiler's events in Chrome's Trace Event Format, which Perfetto also reads. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "core/error.h"
#include "core/json.h"
#include "core/output_file.h"
#include "memlab/profiler.h"

typedef struct exporter {
  yajl_gen json;
  int64_t process;
  ml_status status;
} exporter;

static void write_word(yajl_gen json, const char *word) {
  yajl_gen_string(json, (const unsigned char *)word, strlen(word));
}

static void write_integer(yajl_gen json, const char *key, int64_t value) {
  write_word(json, key);
  yajl_gen_integer(json, value);
}

/* As decimal text, since a double would lose nanoseconds after some months of uptime. */
static void write_microseconds(yajl_gen json, const char *key, int64_t nanoseconds) {
  uint64_t magnitude = nanoseconds < 0 ? -(uint64_t)nanoseconds : (uint64_t)nanoseconds;
  ml_short_text number;
  snprintf(number.text, sizeof number.text, "%s%" PRIu64 ".%03" PRIu64, nanoseconds < 0 ? "-" : "",
           magnitude / 1000, magnitude % 1000);
  write_word(json, key);
  yajl_gen_number(json, number.text, strlen(number.text));
}

static void write_arguments(yajl_gen json, const ml_op_event *event) {
  write_word(json, "args");
  yajl_gen_map_open(json);
  if (ml_dtype_name(event->dtype)) {
    write_word(json, "dtype");
    write_word(json, ml_dtype_name(event->dtype));
  }
  write_word(json, "shape");
  yajl_gen_array_open(json);
  for (size_t i = 0; i < event->rank; i++) yajl_gen_integer(json, event->shape[i]);
  yajl_gen_array_close(json);
  write_integer(json, "flops", event->flops);
  write_integer(json, "memory_delta_bytes", event->memory_delta_bytes);
  write_integer(json, "peak_delta_bytes", event->peak_delta_bytes);
  write_integer(json, "device_time_ns", event->device_time_ns);
  yajl_gen_map_close(json);
}

static void write_event(const ml_op_event *event, void *context) {
  exporter *self = context;
  if (self->status != ML_OK) return;
  yajl_gen_map_open(self->json);
  write_word(self->json, "name");
  self->status = ml_json_text(self->json, event->name, strlen(event->name));
  write_word(self->json, "cat");
  write_word(self->json, "op");
  write_word(self->json, "ph");
  write_word(self->json, "X");
  write_microseconds(self->json, "ts", event->start_ns);
  write_microseconds(self->json, "dur", event->time_ns);
  write_integer(self->json, "pid", self->process);
  write_integer(self->json, "tid", event->thread);
  write_arguments(self->json, event);
  yajl_gen_map_close(self->json);
}

static ml_status write_trace(FILE *file, void *profiler) {
  exporter self = {.process = getpid()};
  ML_TRY(ml_json_open(file, &self.json));
  yajl_gen_map_open(self.json);
  write_word(self.json, "traceEvents");
  yajl_gen_array_open(self.json);
  ml_status status = ml_profiler_events(profiler, write_event, &self);
  yajl_gen_array_close(self.json);
  yajl_gen_map_close(self.json);
  yajl_gen_free(self.json);
  fputc('\n', file);
  return status != ML_OK ? status : self.status;
}

ml_status ml_profiler_export_chrome_trace(ml_profiler *profiler, const char *path) {
  ml_status status = ml_require(path);
  if (status == ML_OK) status = ml_write_file(path, write_trace, profiler);
  return ml_finish("export_chrome_trace", status);
}

/* key_averages: a profiler's events, grouped by name. */
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/intern.h"
#include "core/unwinding.h"
#include "memlab/profiler.h"

typedef struct grouping {
  ml_interner names;
  ML_ARRAY(ml_op_average) rows; /* By the number of the name. */
  ml_status status;
} grouping;

static void accumulate(int64_t *sum, int64_t amount) {
  if (__builtin_add_overflow(*sum, amount, sum)) *sum = amount > 0 ? INT64_MAX : INT64_MIN;
}

static ml_status add_to_row(grouping *groups, const ml_op_event *event) {
  uint32_t number;
  ML_TRY(ml_array_reserve(&groups->rows, 1));
  ML_TRY(ml_intern(&groups->names, event->name, &number));
  if (number == groups->rows.count)
    ml_array_push(&groups->rows, (ml_op_average){.name = groups->names.strings.items[number]});

  ml_op_average *row = &groups->rows.items[number];
  row->count++;
  accumulate(&row->total_time_ns, event->time_ns);
  accumulate(&row->total_flops, event->flops);
  accumulate(&row->memory_delta_bytes, event->memory_delta_bytes);
  accumulate(&row->device_time_ns, event->device_time_ns);
  if (event->peak_delta_bytes > row->peak_delta_bytes)
    row->peak_delta_bytes = event->peak_delta_bytes;
  return ML_OK;
}

static void add_event(const ml_op_event *event, void *context) {
  grouping *groups = context;
  if (groups->status == ML_OK) groups->status = add_to_row(groups, event);
}

static int longest_first(const void *left, const void *right) {
  const ml_op_average *a = left, *b = right;
  if (a->total_time_ns == b->total_time_ns) return strcmp(a->name, b->name);
  return a->total_time_ns > b->total_time_ns ? -1 : 1;
}

static ml_status visit_rows(grouping *groups, ml_profiler *profiler, ml_op_average_visitor *visit,
                            void *context) {
  ML_TRY(ml_require(visit));
  ML_TRY(ml_profiler_events(profiler, add_event, groups));
  if (groups->status != ML_OK || groups->rows.count == 0) return groups->status;
  qsort(groups->rows.items, groups->rows.count, sizeof *groups->rows.items, longest_first);
  for (size_t i = 0; i < groups->rows.count; i++) {
    ml_op_average *row = &groups->rows.items[i];
    row->mean_time_ns = (double)row->total_time_ns / (double)row->count;
    visit(row, context);
  }
  return ML_OK;
}

static void destroy_grouping(grouping *groups) {
  free(groups->rows.items);
  ml_interner_destroy(&groups->names);
}

ml_status ml_profiler_key_averages(ml_profiler *profiler, ml_op_average_visitor *visit,
                                   void *context) {
  ML_RELEASED_BY(destroy_grouping) grouping groups = {0};
  return ml_finish("key_averages", visit_rows(&groups, profiler, visit, context));
}

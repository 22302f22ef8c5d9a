/* A track as minimalloc's CSV: a row for each block, with its offset if they share one segment. */
#include "format/minimalloc/writer.h"

#include <stdio.h>
#include <stdlib.h>

#include "format/table.h"

typedef struct row {
  uint64_t lower, upper, size, offset;
  uint32_t tag;
  bool is_written;
} row;

static bool is_edge(const ml_op *op) { return op->kind == ML_OP_ALLOC || op->kind == ML_OP_FREE; }

/* Whether every free is later than the requests before it, as in a table that was read. */
static bool do_times_tell_order(const ml_track *track) {
  bool has_request = track->older_blocks.count > 0;
  uint64_t latest_request = 0;
  for (size_t i = 0; i < track->ops.count; i++) {
    const ml_op *op = &track->ops.items[i];
    if (op->time_ns >= INT64_MAX) return false;
    if (op->kind == ML_OP_FREE && has_request && op->time_ns == latest_request) return false;
    if (op->kind == ML_OP_ALLOC) latest_request = op->time_ns;
    has_request |= op->kind == ML_OP_ALLOC;
  }
  return track->has_times;
}

/* Says whether the offsets mean anything: there is never more than one segment. */
static bool fill_rows(const ml_track *track, row *rows) {
  size_t segments = track->older_segments.count, most_segments = segments;
  uint64_t base = segments ? track->older_segments.items[0].address : 0, now = 0;
  for (size_t i = 0; i < track->older_blocks.count; i++) {
    const ml_older_block *block = &track->older_blocks.items[i];
    uint64_t offset = block->requested ? block->address - base : 0;
    rows[i] = (row){0, 0, block->requested, offset, block->label, !block->is_mapping};
  }
  bool uses_times = do_times_tell_order(track), has_pages = false;
  for (size_t i = 0; i < track->ops.count; i++) {
    const ml_op *op = &track->ops.items[i];
    if (is_edge(op)) now = uses_times ? op->time_ns : now + 1;
    if (op->kind == ML_OP_FREE) rows[op->block].upper = now;
    if (op->kind == ML_OP_ALLOC)
      rows[op->block] = (row){now, 0, op->size, op->size ? op->address - base : 0, op->label, true};
    if (op->kind == ML_OP_SEGMENT_ALLOC) base = op->address;
    segments += (size_t)(op->kind == ML_OP_SEGMENT_ALLOC) - (op->kind == ML_OP_SEGMENT_FREE);
    most_segments = ml_max(most_segments, segments);
    has_pages |= op->kind == ML_OP_SEGMENT_MAP;
  }
  for (uint32_t i = 0; i < track->block_count; i++)
    if (!rows[i].upper) rows[i].upper = now + 1;
  return track->has_segments && most_segments == 1 && !has_pages;
}

/* minimalloc knows no quotes, and a spreadsheet must not see a formula. */
static bool can_be_id(const char *tag) {
  return *tag && !strchr("=+-@# ", *tag) && !strpbrk(tag, ML_SEPARATORS "\"\r\n");
}

static ml_status check_tags_are_ids(const ml_trace *trace, const row *rows, bool *are_ids) {
  bool *is_taken = calloc(trace->symbols->texts.strings.count, sizeof *is_taken);
  if (!is_taken) return ml_fail_no_host_memory();
  *are_ids = true;
  for (const row *each = rows; each < rows + trace->tracks.items->block_count && *are_ids; each++) {
    if (!each->is_written) continue;
    *are_ids = !is_taken[each->tag] && can_be_id(ml_trace_text(trace, each->tag));
    is_taken[each->tag] = true;
  }
  free(is_taken);
  return ML_OK;
}

static void put_number(ml_output *output, const char *lead, uint64_t number) {
  char text[32];
  snprintf(text, sizeof text, "%s%" PRIu64, lead, number);
  ml_output_text(output, text);
}

static ml_status write_rows(const ml_trace *trace, row *rows, ml_output *output) {
  const ml_track *track = trace->tracks.items;
  bool has_offsets = fill_rows(track, rows), are_tags_ids;
  ML_TRY(check_tags_are_ids(trace, rows, &are_tags_ids));
  ml_output_text(output, has_offsets ? "id,lower,upper,size,offset\n" : "id,lower,upper,size\n");
  for (uint32_t i = 0; i < track->block_count; i++) {
    if (!rows[i].is_written) continue;
    if (are_tags_ids)
      ml_output_text(output, ml_trace_text(trace, rows[i].tag));
    else
      put_number(output, "", i);
    put_number(output, ",", rows[i].lower);
    put_number(output, ",", rows[i].upper);
    put_number(output, ",", rows[i].size);
    if (has_offsets) put_number(output, ",", rows[i].offset);
    ml_output_byte(output, '\n');
  }
  return ML_OK;
}

ml_status ml_write_minimalloc(const ml_trace *trace, ml_output *output) {
  if (trace->tracks.count != 1)
    return ml_fail(ML_INVALID_ARGUMENT, "a .csv holds one GPU, and the trace has %zu%s",
                   trace->tracks.count, trace->tracks.count ? "; choose one with --gpu" : "");
  row *rows = calloc((size_t)trace->tracks.items->block_count + 1, sizeof *rows);
  ml_status status = rows ? write_rows(trace, rows, output) : ml_fail_no_host_memory();
  free(rows);
  return status;
}

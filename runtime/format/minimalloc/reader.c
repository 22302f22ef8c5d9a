/* Reading minimalloc's CSV, in which a row is a block that is live from `lower` until just before
 * `upper`. Its rows become the requests and frees of one track. */
#include <stdio.h>
#include <stdlib.h>

#include "format/builder.h"
#include "format/minimalloc/writer.h"
#include "format/table.h"

#define HEADER "id,lower,upper,size"
#define SEGMENT_ADDRESS (UINT64_C(1) << 40) /* Of offset 0, since address 0 means none. */
#define MOST_ALIGNMENT ML_GIB

/* ---- The header ---- */

typedef enum column { ID, LOWER, UPPER, SIZE, ALIGNMENT, GAPS, OFFSET, COLUMNS } column;

enum { MOST_NAMES = 3 };

/* An `end` is the last time at which the block is live. */
static const char *const column_names[COLUMNS][MOST_NAMES] = {
    [ID] = {"id", "buffer", "buffer_id"},
    [LOWER] = {"lower", "start", "begin"},
    [UPPER] = {"upper", "end"},
    [SIZE] = {"size"},
    [ALIGNMENT] = {"alignment"},
    [GAPS] = {"gaps"},
    [OFFSET] = {"offset"},
};

typedef struct header {
  size_t positions[COLUMNS];
  const char *names[COLUMNS]; /* Null for one that it lacks. */
  const char *repeated;
} header;

static header header_of(const ml_table *table) {
  header found = {0};
  for (column each = 0; each < COLUMNS; each++) {
    for (size_t i = 0; i < MOST_NAMES && column_names[each][i]; i++) {
      const char *name = column_names[each][i];
      size_t position = ml_table_find(table, name, 0);
      if (position == SIZE_MAX) continue;
      if (found.names[each] || ml_table_find(table, name, position + 1) != SIZE_MAX)
        found.repeated = column_names[each][0];
      found.names[each] = name;
      found.positions[each] = position;
    }
  }
  return found;
}

/* Gives the table its separator if the line is a header, or lacks only one column of one. */
static ml_status try_header(ml_table *table, ml_span line, header *found) {
  if (ml_span_starts_with(line, "#") || ml_is_text_trace(line)) return ML_OK;
  for (const char *separator = ML_SEPARATORS; *separator && !table->separator; separator++) {
    ML_TRY(ml_table_split(table, line, (unsigned char)*separator));
    *found = header_of(table);
    if (!found->names[ID] + !found->names[LOWER] + !found->names[UPPER] + !found->names[SIZE] > 1)
      continue;
    table->separator = (unsigned char)*separator;
    table->width = table->filled_count;
  }
  return ML_OK;
}

static ml_status check_header(const header *found) {
  if (found->repeated) return ml_fail(ML_BAD_INPUT, "two columns give %s", found->repeated);
  for (column each = LOWER; each <= SIZE; each++)
    if (!found->names[each])
      return ml_fail(ML_BAD_INPUT, "there is no column %s; minimalloc's CSV has " HEADER,
                     column_names[each][0]);
  return ML_OK;
}

static ml_status recognise(ml_span head, bool *is_its_own) {
  ml_table table = {0};
  header found;
  ml_status status = ML_OK;
  for (size_t i = 0; i < ML_MAX_TITLE_LINES && status == ML_OK && !table.separator; i++) {
    if (ml_span_is_empty(head)) break;
    status = try_header(&table, ml_span_take_line(&head), &found);
  }
  *is_its_own = table.separator;
  ml_table_destroy(&table);
  return status;
}

/* ---- The rows ---- */

typedef struct row {
  uint64_t lower, upper, size, offset;
  uint32_t id;    /* A text. */
  uint32_t block; /* Once it has been requested. */
} row;

/* What does not stop the reading. Each kind makes one warning, at its first line. */
typedef enum oddity { TOTAL, NEVER_LIVE, HAS_GAPS, OTHER_ALIGNMENT, NO_OFFSET, ODDITIES } oddity;

static const char *const oddity_texts[ODDITIES] = {
    [TOTAL] = "the row is the total of those above it, and is left out",
    [NEVER_LIVE] = "a block whose upper is its lower is never live, and is left out",
    [HAS_GAPS] = "gaps are ignored, so a block is live from its lower to its upper",
    [OTHER_ALIGNMENT] = "the alignments differ, and every block gets one that suits them all",
    [NO_OFFSET] = "only some blocks have offsets, so all are ignored",
};

typedef struct reader {
  const ml_input *input;
  ml_trace *trace;
  ml_table table;
  header header;
  ML_ARRAY(row) rows;
  uint64_t alignment, total_size;
  size_t offset_count;
  uint64_t line_number, oddity_lines[ODDITIES];
} reader;

static void note(reader *self, oddity kind) {
  if (!self->oddity_lines[kind]) self->oddity_lines[kind] = self->line_number;
}

/* Empty if there is no such column. */
static ml_span cell_in(const reader *self, column wanted) {
  ml_span cell = self->table.cells[self->header.positions[wanted]];
  return self->header.names[wanted] ? cell : (ml_span){cell.start, cell.start};
}

static ml_status read_number(const reader *self, column wanted, uint64_t most, uint64_t *value) {
  ml_span cell = cell_in(self, wanted);
  const char *name = self->header.names[wanted];
  if (ml_cell_is_whole_number(cell, value) && *value <= most) return ML_OK;
  if (ml_span_is_empty(cell)) return ml_fail(ML_BAD_INPUT, "%s is empty", name);
  ml_excerpt excerpt = ml_excerpt_of(cell);
  if (ml_is_scientific(excerpt.text))
    return ml_fail(ML_BAD_INPUT, "%s is '%s', which a spreadsheet has probably rounded", name,
                   excerpt.text);
  return ml_fail(ML_BAD_INPUT,
                 "%s is '%s', but must be a whole number from 0 to %" PRIu64
                 ", with no unit or separators",
                 name, excerpt.text, most);
}

static ml_status read_alignment(reader *self) {
  uint64_t alignment = 1, common = self->alignment;
  if (!ml_span_is_empty(cell_in(self, ALIGNMENT)))
    ML_TRY(read_number(self, ALIGNMENT, MOST_ALIGNMENT, &alignment));
  if (alignment == 0) return ml_fail(ML_BAD_INPUT, "alignment is 0, but must be at least 1");
  if (self->rows.count > 0 && alignment != common) note(self, OTHER_ALIGNMENT);
  self->alignment = common / ml_common_divisor(common, alignment) * alignment;
  if (self->alignment <= MOST_ALIGNMENT) return ML_OK;
  return ml_fail(ML_BAD_INPUT, "no alignment up to 1 GiB suits every block so far");
}

static ml_status read_offset(reader *self, row *read) {
  ml_span cell = cell_in(self, OFFSET);
  bool has_offset = !ml_span_is_empty(cell) && !ml_span_is(cell, "-1");
  if (self->offset_count != (has_offset ? self->rows.count : 0)) note(self, NO_OFFSET);
  self->offset_count += has_offset;
  return has_offset ? read_number(self, OFFSET, ML_MAX_OP_SIZE, &read->offset) : ML_OK;
}

static ml_status read_id(reader *self, row *read) {
  ml_span cell = cell_in(self, ID);
  if (ml_span_is_empty(cell)) return ML_OK;
  char *id = strndup(cell.start, ml_span_length(cell));
  ml_status status =
      id ? ml_trace_intern_text(self->trace, id, &read->id) : ml_fail_no_host_memory();
  free(id);
  return status;
}

static ml_status read_row(reader *self) {
  row read = {0};
  ML_TRY(read_number(self, LOWER, INT64_MAX - 1, &read.lower));
  ML_TRY(read_number(self, UPPER, INT64_MAX - 1, &read.upper));
  ML_TRY(read_number(self, SIZE, ML_MAX_OP_SIZE, &read.size));
  read.upper += strcmp(self->header.names[UPPER], "end") == 0;
  if (read.upper < read.lower)
    return ml_fail(ML_BAD_INPUT, "%s is less than %s", self->header.names[UPPER],
                   self->header.names[LOWER]);
  bool is_total = ml_span_says(cell_in(self, ID), "total") && read.size == self->total_size;
  self->total_size += read.size;
  if (is_total || read.upper == read.lower) {
    note(self, is_total ? TOTAL : NEVER_LIVE);
    return ML_OK;
  }
  if (!ml_span_is_empty(cell_in(self, GAPS))) note(self, HAS_GAPS);
  ML_TRY(read_alignment(self));
  ML_TRY(read_offset(self, &read));
  ML_TRY(read_id(self, &read));
  if (self->rows.count >= INT32_MAX - 1)
    return ml_fail(ML_BAD_INPUT, "the file has more rows than memlab can number");
  ML_TRY(ml_check_events(self->input, 2 * (self->rows.count + 1)));
  return ml_array_append(&self->rows, read);
}

static ml_status read_line(const ml_line *line, void *context) {
  reader *self = context;
  self->line_number = line->number;
  if (!self->table.separator) {
    ML_TRY(try_header(&self->table, line->text, &self->header));
    return self->table.separator ? check_header(&self->header) : ML_OK;
  }
  ML_TRY(ml_table_split_row(&self->table, line->text));
  return self->table.filled_count > 0 ? read_row(self) : ML_OK;
}

/* ---- The track ---- */

typedef struct edge {
  uint64_t order; /* Twice its time, and one more for a request, so that frees go first. */
  size_t row;
} edge;

static int by_order(const void *a, const void *b) {
  const edge *one = a, *other = b;
  return one->order != other->order ? ml_compare(one->order, other->order)
                                    : ml_compare(one->row, other->row);
}

static ml_status add_ops(const reader *self, ml_track *track) {
  size_t count = 2 * self->rows.count;
  ML_TRY(ml_array_reserve(&track->ops, count + 1)); /* One may be a segment's. */
  edge *edges = calloc(count + 1, sizeof *edges);
  if (!edges) return ml_fail_no_host_memory();
  for (size_t i = 0; i < self->rows.count; i++) {
    edges[2 * i] = (edge){2 * self->rows.items[i].lower + 1, i};
    edges[2 * i + 1] = (edge){2 * self->rows.items[i].upper, i};
  }
  qsort(edges, count, sizeof *edges, by_order);
  for (const edge *each = edges; each < edges + count; each++) {
    row *source = &self->rows.items[each->row];
    bool is_request = each->order % 2;
    if (is_request) source->block = track->block_count++;
    ml_op op = {.kind = is_request ? ML_OP_ALLOC : ML_OP_FREE,
                .size = source->size,
                .address = source->size ? SEGMENT_ADDRESS + source->offset : 0,
                .time_ns = each->order / 2,
                .block = source->block,
                .label = source->id};
    ml_array_push(&track->ops, op);
  }
  free(edges);
  return ML_OK;
}

/* Offsets become the layout of one segment, unless blocks overlap in it. */
static ml_status add_layout(const reader *self, ml_track *track) {
  ml_op segment = {.kind = ML_OP_SEGMENT_ALLOC, .address = SEGMENT_ADDRESS, .block = ML_NO_BLOCK};
  for (const row *each = self->rows.items; each < self->rows.items + self->rows.count; each++)
    if (each->size) segment.size = ml_max(segment.size, each->offset + each->size);
  if (!segment.size) return ML_OK;
  ml_op *ops = track->ops.items;
  segment.time_ns = ops->time_ns;
  memmove(ops + 1, ops, track->ops.count++ * sizeof *ops);
  *ops = segment;
  track->has_segments = true;
  ml_status status = ml_check_layout(track);
  if (status != ML_BAD_INPUT) return status;
  track->has_segments = false;
  memmove(ops, ops + 1, --track->ops.count * sizeof *ops);
  return ml_trace_warn(self->trace, "%s: the offsets are ignored, since they make blocks overlap",
                       self->input->name);
}

static ml_status build_track(const reader *self) {
  ml_track *track;
  ML_TRY(ml_trace_add_track(self->trace, 0, &track));
  track->is_unbounded = true;
  track->has_events = track->has_times = self->rows.count > 0;
  char options[32] = "";
  if (self->alignment > 1) snprintf(options, sizeof options, "alignment:%" PRIu64, self->alignment);
  ML_TRY(ml_trace_intern_text(self->trace, "planned", &track->policy));
  ML_TRY(ml_trace_intern_text(self->trace, options, &track->options));
  for (oddity kind = 0; kind < ODDITIES; kind++)
    if (self->oddity_lines[kind])
      ML_TRY(ml_trace_warn(self->trace, "%s:%" PRIu64 ": %s", self->input->name,
                           self->oddity_lines[kind], oddity_texts[kind]));

  ML_TRY(add_ops(self, track));
  if (self->offset_count > 0 && self->offset_count == self->rows.count)
    ML_TRY(add_layout(self, track));
  for (size_t i = 0; i < track->ops.count && !track->has_segments; i++)
    track->ops.items[i].address = 0;
  return ML_OK;
}

static ml_status read_table(ml_input *input, ml_trace *trace) {
  reader self = {.input = input, .trace = trace, .alignment = 1};
  ml_status status = ml_read_lines(input, read_line, &self);
  if (status == ML_OK) status = build_track(&self);
  ml_table_destroy(&self.table);
  free(self.rows.items);
  return status;
}

const ml_format ml_minimalloc_format = {
    .name = "minimalloc",
    .title = "minimalloc CSV",
    .noun = "a minimalloc CSV",
    .plural = "minimalloc CSVs",
    .extensions = {"csv"},
    .recognise = recognise,
    .read = read_table,
    .write = ml_write_minimalloc,
};

/* Reading the log of RMM's logging resource adaptor: a table whose rows name blocks by address, and
 * become the ops of one track. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/numbers.h"
#include "format/builder.h"
#include "format/formats.h"
#include "format/table.h"

#define SECOND_NS UINT64_C(1000000000)
#define DAY_NS (86400 * SECOND_NS)

typedef struct log_time {
  uint64_t ns;
  bool is_unix; /* Otherwise it is a time of day. */
} log_time;

/* ---- Cells ----
 *
 * The values, in each spelling that RMM has used. A spreadsheet's spelling is accepted if it has
 * lost nothing and can mean only one thing. Anything else is ML_BAD_INPUT. */

#define EARLIEST_UNIX_NS UINT64_C(1000000000000000000) /* In 2001. */

static ml_status refuse(ml_span cell, const char *column, const char *expected) {
  if (ml_span_is_empty(cell)) return ml_fail(ML_BAD_INPUT, "%s is empty", column);
  if (ml_is_scientific(ml_excerpt_of(cell).text))
    return ml_fail(ML_BAD_INPUT,
                   "%s is '%s', which a spreadsheet has probably rounded; "
                   "use the log as RMM wrote it",
                   column, ml_excerpt_of(cell).text);
  return ml_fail(ML_BAD_INPUT, "%s is '%s', but must be %s", column, ml_excerpt_of(cell).text,
                 expected);
}

static bool is_action(ml_span cell, ml_op_kind *kind) {
  if (ml_span_says(cell, "allocate"))
    *kind = ML_OP_ALLOC;
  else if (ml_span_says(cell, "free") || ml_span_says(cell, "deallocate"))
    *kind = ML_OP_FREE;
  else if (ml_span_says(cell, "allocate failure"))
    *kind = ML_OP_FAILED_ALLOC;
  else
    return false;
  return true;
}

static ml_status parse_action(ml_span cell, ml_op_kind *kind) {
  if (is_action(cell, kind)) return ML_OK;
  return refuse(cell, "Action", "allocate, free or allocate failure");
}

static ml_status parse_whole_number(ml_span cell, const char *column, uint64_t *value) {
  if (ml_cell_is_whole_number(cell, value)) return ML_OK;
  return refuse(cell, column, "a whole number, with no sign, unit or separators");
}

static bool is_hexadecimal(ml_span digits, uint64_t *value) {
  return ml_span_take_digits(&digits, 16, value) && ml_span_is_empty(digits);
}

static bool is_null(ml_span cell) {
  uint64_t value;
  return ml_cell_is_whole_number(cell, &value) ? value == 0 : ml_span_says(cell, "(nil)");
}

/* Without its mark, an address could be decimal. */
static ml_status parse_pointer(ml_span cell, uint64_t *address) {
  ml_span digits = cell;
  *address = 0;
  if (ml_span_take_hex_mark(&digits) ? is_hexadecimal(digits, address) : is_null(cell))
    return ML_OK;
  return refuse(cell, "Pointer", "hexadecimal and start with 0x");
}

/* A handle only tells streams apart, so it can do without its mark. */
static ml_status parse_stream(ml_span cell, uint64_t *handle) {
  ml_span digits = cell;
  *handle = 0;
  ml_span_take_hex_mark(&digits);
  if (is_null(cell) || is_hexadecimal(digits, handle)) return ML_OK;
  return refuse(cell, "Stream", "hexadecimal");
}

/* Digits past the nanosecond are dropped. */
static uint64_t take_fraction(ml_span *rest) {
  uint64_t ns = 0, weight = SECOND_NS;
  for (; !ml_span_is_empty(*rest) && *rest->start >= '0' && *rest->start <= '9'; rest->start++)
    ns += (uint64_t)(*rest->start - '0') * (weight /= 10);
  return ns;
}

static bool is_time_of_day(ml_span rest, uint64_t *ns) {
  uint64_t hours, minutes, seconds;
  if (!ml_span_take_digits(&rest, 10, &hours) || !ml_span_take(&rest, ':') ||
      !ml_span_take_digits(&rest, 10, &minutes) || !ml_span_take(&rest, ':') ||
      !ml_span_take_digits(&rest, 10, &seconds))
    return false;
  /* Until April 2021 a colon came before the microseconds. */
  *ns = ml_span_take_decimal_mark(&rest) || ml_span_take(&rest, ':') ? take_fraction(&rest) : 0;
  if (!ml_span_is_empty(rest)) {
    bool is_afternoon = ml_span_says(rest, "PM");
    if (hours > 12 || (!is_afternoon && !ml_span_says(rest, "AM"))) return false;
    hours = hours % 12 + (is_afternoon ? 12 : 0);
  }
  *ns += ((hours * 60 + minutes) * 60 + seconds) * SECOND_NS;
  return hours < 24 && minutes < 60 && seconds < 60;
}

/* In seconds, or in any thousandth down to nanoseconds: only one unit puts it in this century. */
static bool is_unix_time(ml_span rest, uint64_t *ns) {
  uint64_t whole;
  if (!ml_span_take_digits(&rest, 10, &whole)) return false;
  uint64_t fraction = ml_span_take_decimal_mark(&rest) ? take_fraction(&rest) : 0;
  for (uint64_t unit = 1; unit <= SECOND_NS; unit *= 1000) {
    if (whole < EARLIEST_UNIX_NS / unit || whole >= 10 * (EARLIEST_UNIX_NS / unit)) continue;
    *ns = whole * unit + fraction / (SECOND_NS / unit);
    return ml_span_is_empty(rest);
  }
  return false;
}

static bool has_one_colon(ml_span cell) {
  const char *first = memchr(cell.start, ':', ml_span_length(cell));
  return first && first == memrchr(cell.start, ':', ml_span_length(cell));
}

static ml_status parse_time(ml_span cell, log_time *time) {
  time->is_unix = !is_time_of_day(cell, &time->ns);
  if (!time->is_unix || is_unix_time(cell, &time->ns)) return ML_OK;
  if (has_one_colon(cell))
    return ml_fail(ML_BAD_INPUT,
                   "Time is '%s', which a spreadsheet has probably shortened; "
                   "use the log as RMM wrote it, or delete that column",
                   ml_excerpt_of(cell).text);
  return refuse(cell, "Time", "HH:MM:SS.uuuuuu or a Unix time");
}

/* ---- The table ----
 *
 * Finding the header, whatever separates and orders the columns, and splitting the rows. */

#define RMM_HEADER "Thread,Time,Action,Pointer,Size,Stream"

typedef enum log_column {
  COLUMN_THREAD, /* A log may lack these two. */
  COLUMN_TIME,
  COLUMN_ACTION,
  COLUMN_POINTER,
  COLUMN_SIZE,
  COLUMN_STREAM,
  COLUMNS,
} log_column;

/* Zero-initialise to start. */
typedef struct log_table {
  ml_table rows;
  size_t positions[COLUMNS];
} log_table;

static inline bool has_column(const log_table *table, log_column column) {
  return table->positions[column] < table->rows.width;
}

static inline ml_span cell_in(const log_table *table, log_column column) {
  return table->rows.cells[table->positions[column]];
}

enum { FEWEST_COLUMNS = COLUMNS - COLUMN_ACTION };

static const char *const column_names[] = {"Thread", "Time", "Action", "Pointer", "Size", "Stream"};

static bool has_cell(const log_table *table, const char *name) {
  return ml_table_find(&table->rows, name, 0) != SIZE_MAX;
}

static ml_status adopt_header(log_table *table, unsigned char separator) {
  for (size_t column = 0; column < COLUMNS; column++) {
    const char *name = column_names[column];
    size_t position = table->positions[column] = ml_table_find(&table->rows, name, 0);
    if (position == SIZE_MAX && column >= COLUMN_ACTION)
      return ml_fail(ML_BAD_INPUT, "there is no column %s; an RMM log has " RMM_HEADER, name);
    if (position != SIZE_MAX && ml_table_find(&table->rows, name, position + 1) != SIZE_MAX)
      return ml_fail(ML_BAD_INPUT, "two columns are named %s", name);
  }
  table->rows.width = table->rows.filled_count;
  table->rows.separator = separator;
  return ML_OK;
}

static bool is_row(const log_table *table) {
  ml_op_kind kind;
  for (size_t i = 0;
       i < ml_table_kept_count(&table->rows) && table->rows.filled_count >= FEWEST_COLUMNS; i++)
    if (is_action(table->rows.cells[i], &kind)) return true;
  return false;
}

static bool is_header_like(const log_table *table) {
  size_t known = 0;
  for (size_t column = COLUMN_ACTION; column < COLUMNS; column++)
    known += has_cell(table, column_names[column]);
  return known >= FEWEST_COLUMNS - 1;
}

/* If the line is a header, the rows after it have its columns. A header that memlab cannot work
 * with is ML_BAD_INPUT, and so is a row that comes before any header. */
static ml_status try_header(log_table *table, ml_span line, bool *is_header) {
  *is_header = false;
  if (ml_span_starts_with(line, "#")) return ML_OK;
  ml_span_take_phrase(&line, ML_BYTE_ORDER_MARK); /* Where files were joined. */
  for (const char *separator = ML_SEPARATORS; *separator; separator++) {
    ML_TRY(ml_table_split(&table->rows, line, (unsigned char)*separator));
    if (has_cell(table, "Event Type") && table->rows.filled_count >= FEWEST_COLUMNS)
      return ml_fail(ML_BAD_INPUT, "this is the 12-column log that RMM wrote until early 2020; "
                                   "record again with a newer RMM, which writes " RMM_HEADER);
    *is_header = is_header_like(table);
    if (*is_header) return adopt_header(table, (unsigned char)*separator);
    if (!table->rows.separator && is_row(table))
      return ml_fail(ML_BAD_INPUT, "this looks like a row of an RMM log, but no header comes "
                                   "before it; RMM's is " RMM_HEADER);
  }
  if (!ml_span_says(line, "Thread Time Action Pointer Size Stream")) return ML_OK;
  return ml_fail(ML_BAD_INPUT, "only spaces separate these columns; an RMM log has commas, "
                               "semicolons, tabs or | between them");
}

static ml_status recognise(ml_span head, bool *is_log) {
  log_table table = {0};
  ml_status status = ML_OK;
  bool is_header = false;
  for (size_t i = 0; i < ML_MAX_TITLE_LINES && status == ML_OK && !is_header; i++) {
    if (ml_span_is_empty(head)) break;
    ml_span line = ml_span_take_line(&head);
    if (ml_is_text_trace(line)) continue; /* Its tags could say anything. */
    status = try_header(&table, line, &is_header);
  }
  ml_table_destroy(&table.rows);
  *is_log = is_header || status == ML_BAD_INPUT; /* Which the reader will explain. */
  return *is_log ? ML_OK : status;
}

/* ---- Rows as ops ---- */

enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2 }; /* CUDA's two reserved handles. */

/* A thread may be held up between reading the clock and writing its row. */
#define LONGEST_DELAY (60 * SECOND_NS)

/* What does not stop the reading. Each kind makes one warning, however many rows have it. */
typedef enum oddity {
  STILL_LIVE,
  FREED_TWICE,
  OTHER_SIZE,
  CLOCK_SET_BACK,
  NO_THREAD,
  ODDITIES
} oddity;

static const char *const oddity_texts[ODDITIES] = {
    [STILL_LIVE] = "the pointer is allocated while still live, so a free is assumed before it",
    [FREED_TWICE] = "the pointer is already free, so the row is ignored",
    [OTHER_SIZE] = "the free's size is not its allocation's, which is the one used",
    [CLOCK_SET_BACK] = "the time goes back by over a minute, but rows are taken in file order",
    [NO_THREAD] = "stream 0x2 is each thread's own, but with no column Thread it is taken as one",
};

typedef struct reader {
  const ml_input *input;
  ml_track *track;
  log_table table;
  uint64_t line_number, row_count;

  ml_trace_builder builder;       /* Only for streams: it would want the older blocks first. */
  ml_map live;                    /* From an address to the op that allocated it. */
  ML_ARRAY(uint32_t) null_allocs; /* The same for blocks of no bytes, which share the address 0. */
  ml_map freed; /* Every address that has been freed, which no older block can still have. */
  ML_ARRAY(size_t) older_frees; /* The op that frees each older block. */

  log_time first, latest;
  uint64_t elapsed_ns;

  struct {
    uint64_t first_line, count;
  } oddities[ODDITIES];
} reader;

static void note(reader *r, oddity kind) {
  if (r->oddities[kind].count++ == 0) r->oddities[kind].first_line = r->line_number;
}

static void advance_clock(reader *r, log_time now) {
  uint64_t from = r->latest.ns, to = now.ns;
  if (!now.is_unix && to + DAY_NS / 2 < from) to += DAY_NS; /* Midnight has passed. */
  if (!now.is_unix && from + DAY_NS <= to + LONGEST_DELAY)
    from += DAY_NS; /* The row was held up over midnight. */

  if (to >= from)
    r->elapsed_ns += to - from;
  else if (from - to > LONGEST_DELAY)
    note(r, CLOCK_SET_BACK);
  else
    return;
  r->latest = now;
}

static ml_status read_time(reader *r) {
  if (!has_column(&r->table, COLUMN_TIME)) return ML_OK;
  log_time now = {0};
  ML_TRY(parse_time(cell_in(&r->table, COLUMN_TIME), &now));
  if (!r->track->has_times) r->first = r->latest = now;
  r->track->has_times = true;
  if (now.is_unix != r->first.is_unix)
    return ml_fail(ML_BAD_INPUT, "the log has both Unix times and times of day");
  uint64_t before = r->elapsed_ns;
  advance_clock(r, now);
  if (r->elapsed_ns >= before) return ML_OK;
  return ml_fail(ML_BAD_INPUT, "the log spans more time than memlab can count");
}

/* As RMM's pool tells streams apart. Real handles are aligned, so a thread's own is like none. */
static ml_status read_handle(reader *r, uint64_t *handle) {
  const log_table *table = &r->table;
  ML_TRY(parse_stream(cell_in(table, COLUMN_STREAM), handle));
  if (*handle == LEGACY_STREAM) *handle = 0;
  if (*handle != PER_THREAD_STREAM) return ML_OK;
  uint64_t thread = 0;
  if (!has_column(table, COLUMN_THREAD))
    note(r, NO_THREAD);
  else
    ML_TRY(parse_whole_number(cell_in(table, COLUMN_THREAD), "Thread", &thread));
  *handle |= thread << 4;
  return ML_OK;
}

static ml_status add_free(reader *r, uint32_t alloc, uint16_t stream) {
  ml_op op = r->track->ops.items[alloc];
  op.kind = ML_OP_FREE;
  op.stream = stream;
  op.time_ns = r->elapsed_ns;
  return ml_track_append(r->track, op);
}

static ml_status check_size(uint64_t size) {
  if (size <= ML_MAX_OP_SIZE) return ML_OK;
  return ml_fail(ML_BAD_INPUT, "Size is %" PRIu64 ", which no device can have given", size);
}

/* A block that the log frees but did not allocate was live from its start. */
static ml_status free_older(reader *r, ml_op row) {
  ml_track *track = r->track;
  ML_TRY(check_size(row.size));
  ml_older_block older = {.requested = row.size, .size = row.size, .stream = row.stream};
  ML_TRY(ml_array_append(&track->older_blocks, older));
  ML_TRY(ml_array_append(&r->older_frees, track->ops.count));
  track->unmatched_frees++;
  row.address = 0;
  return ml_track_append(track, row);
}

/* Older blocks are numbered first, and only the log's end tells how many there are. */
static void number_older_blocks(const reader *r) {
  ml_track *track = r->track;
  uint32_t count = (uint32_t)r->older_frees.count;
  for (size_t i = 0; i < track->ops.count; i++)
    if (track->ops.items[i].block != ML_NO_BLOCK) track->ops.items[i].block += count;
  for (uint32_t block = 0; block < count; block++)
    track->ops.items[r->older_frees.items[block]].block = block;
  track->block_count += count;
}

static ml_status take_free(reader *r, const ml_op *row) {
  if (row->address == 0) {
    if (r->null_allocs.count == 0) return ML_OK; /* Freeing null does nothing. */
    return add_free(r, r->null_allocs.items[--r->null_allocs.count], row->stream);
  }
  uint32_t alloc = ml_map_take(&r->live, row->address);
  if (alloc == ML_MAP_NONE && ml_map_get(&r->freed, row->address) != ML_MAP_NONE) {
    note(r, FREED_TWICE);
    return ML_OK;
  }
  ML_TRY(ml_map_put(&r->freed, row->address, 0));
  if (alloc == ML_MAP_NONE) return free_older(r, *row);
  if (r->track->ops.items[alloc].size != row->size) note(r, OTHER_SIZE);
  return add_free(r, alloc, row->stream);
}

/* RMM writes a free before it happens and an allocation after, so threads never swap the two. If an
 * address is still live, the log has lost its free. */
static ml_status take_alloc(reader *r, ml_op row) {
  ml_track *track = r->track;
  uint32_t earlier = ml_map_get(&r->live, row.address);
  if (earlier != ML_MAP_NONE) {
    note(r, STILL_LIVE);
    ML_TRY(add_free(r, earlier, track->ops.items[earlier].stream));
  }
  if (row.address == 0)
    ML_TRY(ml_array_append(&r->null_allocs, (uint32_t)track->ops.count));
  else
    ML_TRY(ml_map_put(&r->live, row.address, (uint32_t)track->ops.count));
  row.block = track->block_count++;
  return ml_track_append(track, row);
}

static ml_status read_row(reader *r, ml_op_kind kind) {
  const log_table *table = &r->table;
  ml_op row = {.kind = (uint8_t)kind, .block = ML_NO_BLOCK};
  uint64_t handle = 0, stream;
  ML_TRY(ml_check_events(r->input, ++r->row_count));
  if (r->track->ops.count >= ML_MAP_NONE - 1)
    return ml_fail(ML_BAD_INPUT, "the log has more rows than memlab can number");
  ML_TRY(read_time(r));
  if (kind != ML_OP_FAILED_ALLOC)
    ML_TRY(parse_pointer(cell_in(table, COLUMN_POINTER), &row.address));
  ML_TRY(parse_whole_number(cell_in(table, COLUMN_SIZE), "Size", &row.size));
  ML_TRY(read_handle(r, &handle));
  ML_TRY(ml_builder_resolve(&r->builder, ML_ID_STREAM, handle, &stream));
  row.stream = (uint16_t)stream;
  row.time_ns = r->elapsed_ns;
  r->track->has_events = true;

  if (kind == ML_OP_FREE) return take_free(r, &row);
  if (kind == ML_OP_ALLOC && (row.address != 0 || row.size == 0)) {
    ML_TRY(check_size(row.size));
    return take_alloc(r, row);
  }
  /* A size that has wrapped below zero is a common failure, and fails as surely at the limit. */
  row.kind = ML_OP_FAILED_ALLOC;
  row.size = ml_min(row.size, ML_MAX_OP_SIZE);
  return ml_track_append(r->track, row);
}

static ml_status read_line(const ml_line *line, void *context) {
  reader *r = context;
  log_table *table = &r->table;
  r->line_number = line->number;
  bool is_header = false;
  if (!table->rows.separator) return try_header(table, line->text, &is_header);

  ml_op_kind kind = ML_OP_ALLOC;
  ml_status status = ml_table_split_row(&table->rows, line->text);
  if (status == ML_OK && table->rows.filled_count == 0) return ML_OK;
  if (status == ML_OK) status = parse_action(cell_in(table, COLUMN_ACTION), &kind);
  if (status == ML_OK && *line->text.start == '#')
    return ml_fail(ML_BAD_INPUT, "the row starts with '#'; put a space after it to make it a "
                                 "comment, or restore the cell");
  if (status == ML_OK) return read_row(r, kind);
  if (line->is_unfinished && table->rows.cell_count < table->rows.width)
    return ml_fail(ML_BAD_INPUT, "the log is cut short in this row; delete it to read the rest");

  /* Logs that were joined repeat their header. */
  ML_TRY(try_header(table, line->text, &is_header));
  return is_header ? ML_OK : status;
}

/* RMM's Python side writes a log for each GPU, with .devN before the extension. */
static uint32_t gpu_of(const char *path) {
  uint32_t gpu = 0;
  const char *end = path + strlen(path);
  for (const char *at = basename(path); (at = strstr(at, ".dev"));) {
    ml_span rest = {at += strlen(".dev"), end};
    uint64_t index;
    if (ml_span_take_digits(&rest, 10, &index) && index <= UINT32_MAX &&
        (ml_span_is_empty(rest) || *rest.start == '.'))
      gpu = (uint32_t)index;
  }
  return gpu;
}

static ml_status warn_of_oddities(const reader *r, const char *name, ml_trace *trace) {
  for (size_t kind = 0; kind < ODDITIES; kind++) {
    uint64_t count = r->oddities[kind].count;
    if (count == 0) continue;
    ML_TRY(ml_trace_warn(trace, "%s:%" PRIu64 ": %s (%" PRIu64 " such row%s)", name,
                         r->oddities[kind].first_line, oddity_texts[kind], count,
                         count == 1 ? "" : "s"));
  }
  return ML_OK;
}

static ml_status read_log(ml_input *input, ml_trace *trace) {
  reader r = {.input = input};
  ML_TRY(ml_trace_add_track(trace, gpu_of(input->name), &r.track));
  r.builder.track = r.track;
  /* A log does not say whether there was a pool, and by default RMM has none. */
  ML_TRY(ml_trace_intern_text(trace, "direct", &r.track->policy));
  ml_status status = ml_read_lines(input, read_line, &r);
  if (status == ML_OK) status = warn_of_oddities(&r, input->name, trace);
  number_older_blocks(&r);
  if (r.first.is_unix) trace->epoch_ns = r.first.ns;
  ml_table_destroy(&r.table.rows);
  ml_builder_destroy(&r.builder);
  ml_map_destroy(&r.live);
  ml_map_destroy(&r.freed);
  free(r.older_frees.items);
  free(r.null_allocs.items);
  return status;
}

const ml_format ml_rmm_format = {
    .name = "rmm",
    .title = "RMM allocation log",
    .noun = "an RMM log",
    .plural = "RMM logs",
    .extensions = {"csv"},
    .recognise = recognise,
    .read = read_log,
};

#include "format/table.h"

#include <stdlib.h>

void ml_table_destroy(ml_table *table) {
  csv_free(&table->parser);
  free(table->text.items);
}

/* libcsv trims only plain spaces, and only of cells that have no quotes. */
static ml_span trimmed(ml_span cell) {
  do ml_span_skip_blanks(&cell);
  while (ml_span_take_bytes(&cell, ML_NO_BREAK_SPACE));
  for (size_t wide = strlen(ML_NO_BREAK_SPACE);; cell.end -= wide) {
    while (!ml_span_is_empty(cell) && ml_is_blank(cell.end[-1])) cell.end--;
    if (ml_span_length(cell) < wide || memcmp(cell.end - wide, ML_NO_BREAK_SPACE, wide) != 0)
      return cell;
  }
}

/* A spreadsheet that expected another separator has each row in one cell, which it may quote. */
static ml_span unwrapped(ml_span line) {
  ml_span inner = line;
  if (!ml_span_take(&inner, '"')) return line;
  const char *closing = memchr(inner.start, '"', ml_span_length(inner));
  return closing && closing + 1 == line.end ? (ml_span){inner.start, closing} : line;
}

static void keep_cell(void *cell, size_t length, void *context) {
  ml_table *table = context;
  char *start = table->text.items + table->text.count;
  if (length > 0) memcpy(start, cell, length);
  table->text.count += length;

  ml_span kept = trimmed((ml_span){start, start + length});
  if (table->cell_count < ML_MAX_CELLS) table->cells[table->cell_count] = kept;
  table->cell_count++;
  if (!ml_span_is_empty(kept)) table->filled_count = table->cell_count;
}

ml_status ml_table_split(ml_table *table, ml_span line, unsigned char separator) {
  line = unwrapped(line);
  table->text.count = table->cell_count = table->filled_count = 0;
  ML_TRY(ml_array_reserve(&table->text, ml_span_length(line) + 1));
  struct csv_parser *parser = &table->parser;
  if (csv_get_buffer_size(parser) == 0) csv_init(parser, 0);
  csv_set_delim(parser, separator);
  csv_set_blk_size(parser, table->text.capacity);
  csv_parse(parser, line.start, ml_span_length(line), keep_cell, NULL, table);
  if (csv_error(parser) != CSV_SUCCESS) return ml_fail_no_host_memory();
  csv_fini(parser, keep_cell, NULL, table);
  return ML_OK;
}

size_t ml_table_find(const ml_table *table, const char *name, size_t first) {
  for (size_t i = first; i < ml_table_kept_count(table); i++)
    if (ml_span_says(table->cells[i], name)) return i;
  return SIZE_MAX;
}

/* Not "#N/A" or "####", which a spreadsheet puts in a cell that it cannot show. */
static bool is_comment(ml_span line) {
  return ml_span_take(&line, '#') && (ml_span_is_empty(line) || ml_is_blank(*line.start));
}

ml_status ml_table_split_row(ml_table *table, ml_span line) {
  table->cell_count = table->filled_count = 0;
  if (ml_span_is_empty(line) || is_comment(line)) return ML_OK;
  ML_TRY(ml_table_split(table, line, table->separator));
  if (table->filled_count == 0) return ML_OK;
  if (table->cell_count >= table->width && table->filled_count <= table->width) return ML_OK;
  return ml_fail(ML_BAD_INPUT, "the header has %zu columns, but this row has %zu", table->width,
                 table->cell_count);
}

/* Three zeros could be thousands. */
static bool is_zero_fraction(ml_span rest) {
  return ml_span_take_decimal_mark(&rest) && (ml_span_is(rest, "0") || ml_span_is(rest, "00"));
}

bool ml_cell_is_whole_number(ml_span cell, uint64_t *value) {
  return ml_span_take_digits(&cell, 10, value) &&
         (ml_span_is_empty(cell) || is_zero_fraction(cell));
}

#include "plain_trace.h"

#include <stdio.h>
#include <stdlib.h>

enum { LONGEST_LINE = 128 };

typedef struct reader {
  plain_trace trace;
  size_t lines, spare_count;
  uint32_t *slot_of_id, *spare_slots;
  char *cursor;
} reader;

static uint64_t number_below(reader *self, uint64_t bound) {
  const char *start = self->cursor;
  uint64_t value = strtoull(start, &self->cursor, 10);
  require(self->cursor != start && value < bound, "a field of the trace is missing or too large");
  return value;
}

static uint32_t *read_id(reader *self) {
  return &self->slot_of_id[number_below(self, self->lines)];
}

static uint16_t read_stream(reader *self) {
  uint64_t stream = number_below(self, MOST_STREAMS);
  if (stream >= self->trace.streams) self->trace.streams = stream + 1;
  return (uint16_t)stream;
}

static uint32_t take_slot(reader *self) {
  return self->spare_count ? self->spare_slots[--self->spare_count] : (uint32_t)self->trace.slots++;
}

static plain_op read_op(reader *self, char *line) {
  plain_op op = {.kind = line[0]};
  self->cursor = line + 1;
  switch (op.kind) {
  case 'a':
    op.slot = take_slot(self);
    *read_id(self) = op.slot;
    op.bytes = number_below(self, UINT64_MAX);
    op.stream = read_stream(self);
    break;
  case 'f':
    op.slot = *read_id(self);
    self->spare_slots[self->spare_count++] = op.slot;
    break;
  case 'r':
    op.slot = *read_id(self);
    op.stream = read_stream(self);
    break;
  case 's': op.stream = read_stream(self); break;
  default: require(op.kind == 'e' || op.kind == 'p', "the trace has a line that is not plain");
  }
  return op;
}

plain_trace plain_trace_read(const char *path) {
  FILE *file = fopen(path, "r");
  require(file, "cannot open the trace");
  char line[LONGEST_LINE];
  reader self = {0};
  while (fgets(line, sizeof line, file)) self.lines++;
  require(self.lines > 0 && fseek(file, 0, SEEK_SET) == 0, "the trace is empty, or not a file");

  self.trace.ops = zeroed_array(self.lines, sizeof *self.trace.ops);
  self.slot_of_id = zeroed_array(self.lines, sizeof *self.slot_of_id);
  self.spare_slots = zeroed_array(self.lines, sizeof *self.spare_slots);
  while (self.trace.count < self.lines && fgets(line, sizeof line, file))
    self.trace.ops[self.trace.count++] = read_op(&self, line);
  require(self.trace.slots > 0, "the trace has no request");
  free(self.slot_of_id);
  free(self.spare_slots);
  fclose(file);
  return self.trace;
}

void plain_trace_destroy(plain_trace *self) { free(self->ops); }

/* The six kinds of line of a plain .trace, read into memory. */
#ifndef BENCH_PLAIN_TRACE_H
#define BENCH_PLAIN_TRACE_H

#include "bench.h"

enum { MOST_STREAMS = 1024 };

typedef struct plain_op {
  uint64_t bytes;
  uint32_t slot; /* Stands for the ID. A slot is used again once its block is freed. */
  uint16_t stream;
  char kind;
} plain_op;

typedef struct plain_trace {
  plain_op *ops;
  size_t count, slots, streams;
} plain_trace;

/* IDs must be lower than the number of lines. Exits with status 2 at bad input. */
plain_trace plain_trace_read(const char *path);
void plain_trace_destroy(plain_trace *self);

#endif

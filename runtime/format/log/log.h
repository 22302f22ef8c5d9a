/* What a job's log, or any other text, says about running out of memory.
 *
 * A log is read once, through a window of fixed size, and only a bounded number of findings are
 * kept. They are figures as they were printed: what those mean is for the caller to say. */
#ifndef ML_FORMAT_LOG_LOG_H
#define ML_FORMAT_LOG_LOG_H

#include "core/map.h"
#include "format/lines.h"

enum {
  ML_LOG_MESSAGES = 4096, /* Different ones that are kept, and then a few more of each kind. */
  ML_LOG_MESSAGES_OF_A_SENDER = 8,
  ML_LOG_PROCESSES = 16,         /* The largest that a message lists. */
  ML_LOG_TABLES = 16,            /* Of a kind, before the first message, and again after it. */
  ML_LOG_TABLE_SIZE = 16 * 1024, /* From a table's heading on. */
  ML_LOG_TABLES_OF_FILES = 256,  /* In a log that is made of several. */
  ML_LOG_NO_NUMBER = -1,

  /* Text that is only searched may expand so many times further than other files. By default that
   * is more than one gzip can give. */
  ML_LOG_EXPANSION = 6,
};

/* Each is named for the words that come with it. */
#define ML_LOG_FIGURES(X)                                                                          \
  X(request)                                                                                       \
  X(total)                                                                                         \
  X(free) X(allowed) X(allocated) X(reserved) X(unallocated) X(private_pools) X(this_process)

#define ML_DECLARE(name) ML_FIGURE_##name,
typedef enum ml_figure_name { ML_LOG_FIGURES(ML_DECLARE) ML_FIGURE_COUNT } ml_figure_name;
#undef ML_DECLARE

/* A size that was rounded for printing. */
typedef struct ml_figure {
  double bytes;
  double step; /* The worth of its last digit. 0 if the message lacks the figure. */
} ml_figure;

typedef struct ml_listed_process {
  int64_t pid;
  ml_figure used;
} ml_listed_process;

/* What a message states. It has no padding, so two can be compared as bytes. */
typedef struct ml_statement {
  int64_t gpu;
  ml_figure figures[ML_FIGURE_COUNT];
  ml_listed_process processes[ML_LOG_PROCESSES];
  uint64_t process_count; /* It may be more than are kept. */
  double process_bytes;   /* Of all those. */
} ml_statement;

/* Who wrote a line, as far as its prefix says. It has no padding either. */
typedef struct ml_sender {
  int64_t rank, pid;
  char host[48];
} ml_sender;

/* Its words are constants. The host and the prefix are the log's own, in printable ASCII. */
typedef struct ml_message {
  const char *kind;     /* Who ran out: "allocator" is PyTorch's caching allocator. */
  const char *wording;  /* Null unless the kind has several, and enough of it is there to tell. */
  const char *platform; /* "CUDA", "HIP" or another, if it says. */
  const char *remark;   /* What newer releases add after the figures. May be null. */
  ml_statement statement;
  ml_sender sender;
  char prefix[96]; /* The start of its line, which may hold a time. */
  uint64_t line;   /* Of its first appearance, from 1. */
  uint64_t count;  /* Of its appearances. */
  uint32_t file;   /* If the log has `files`, a position there. */
} ml_message;

typedef enum ml_table_kind { ML_MEMORY_SUMMARY, ML_NVIDIA_SMI, ML_TABLE_KINDS } ml_table_kind;

/* The lines from a table's heading on, without colours or escapes. They may run past its end. */
typedef struct ml_table {
  ml_table_kind kind;
  uint64_t line;
  uint32_t file;
  ml_sender sender;
  size_t length;
  char text[ML_LOG_TABLE_SIZE];
} ml_table;

/* Zero-initialise to start. */
typedef struct ml_log {
  ML_ARRAY(ml_message) messages; /* In the log's order. */
  uint64_t omitted;              /* Appearances of messages that are not kept. */
  uint64_t phrases;              /* The anchors that were parsed. */
  ML_ARRAY(ml_table) tables;     /* In no order. */
  char *damage;                  /* Why the rest could not be read, if it could not. */
  ML_ARRAY(char *) files;        /* The names of the logs that were added, if it is made so. */
} ml_log;

/* Reads the rest of the input. A file that turns out to be damaged fails only if no message came
 * before that. Destroy the log even if this fails. */
ml_status ml_scan_log(ml_input *input, ml_log *log);

/* Holds the phrases of one log, or of several, to the input's limits. */
ml_status ml_check_phrases(const ml_input *input, uint64_t count);

/* Adds the findings of one file of several, if it has a message. The rank, which may be
 * ML_LOG_NO_NUMBER, is that of each line that names none. */
ml_status ml_log_add(ml_log *log, const ml_log *part, const char *name, int64_t rank);

void ml_log_destroy(ml_log *log);

/* Whether some text has a message, of any kind. */
bool ml_has_message(ml_span text);

#endif

/* Staged transfers between a file and a block, through bounce buffers.
 *
 * A transfer is cut into *tasks*, which its threads take in turn. Each thread holds one buffer, and
 * moves a task in copies of at most the buffer's size. On `sim` the copies take virtual time and no
 * byte moves: a file is checked, but neither read nor written. The device remembers the size of
 * each that it has written, so that it can read it back. */
#ifndef MEMLAB_STAGING_H
#define MEMLAB_STAGING_H

#include "memlab/bounce.h"

ML_BEGIN_DECLS

#define ML_MAX_STAGING_THREADS 256

typedef struct ml_staging_options {
  uint64_t offset;         /* Into the block. */
  uint64_t file_offset;    /* For reading alone. */
  uint64_t size;           /* Default: the rest of the source. */
  uint64_t task_size;      /* Default: the buffer size. */
  uint64_t threads;        /* Default: 1. */
  ml_stream stream;        /* The copies follow its earlier work. Default: the default stream. */
  ml_bounce_policy policy; /* The page-aligned ones use Direct I/O. */
} ml_staging_options;

#define ML_STAGING_REPORT_FIELDS(X)                                                                \
  X(bytes)                                                                                         \
  X(tasks)                                                                                         \
  X(copies)                                                                                        \
  X(largest_copy_bytes)                                                                            \
  X(buffers)      /* held at once */                                                               \
  X(direct_bytes) /* the whole pages among `bytes` that went by Direct I/O */                      \
  X(time_ns)      /* on the device's clock */

typedef struct ml_staging_report {
  bool used_direct_io;
  bool was_direct_io_refused; /* By the file system, so the page cache was used. */
#define ML_FIELD(name) uint64_t name;
  ML_STAGING_REPORT_FIELDS(ML_FIELD)
#undef ML_FIELD
} ml_staging_report;

/* Each returns once the bytes have arrived. The options and the report may be null. */
ML_API ml_status ml_staged_read_sized(ml_device device, ml_block block, const char *path,
                                      const ml_staging_options *options, size_t options_size,
                                      ml_staging_report *report, size_t report_size);
static inline ml_status ml_staged_read(ml_device device, ml_block block, const char *path,
                                       const ml_staging_options *options,
                                       ml_staging_report *report) {
  return ml_staged_read_sized(device, block, path, options, sizeof *options, report,
                              sizeof *report);
}

/* Replaces the file whole, or on failure not at all. */
ML_API ml_status ml_staged_write_sized(ml_device device, ml_block block, const char *path,
                                       const ml_staging_options *options, size_t options_size,
                                       ml_staging_report *report, size_t report_size);
static inline ml_status ml_staged_write(ml_device device, ml_block block, const char *path,
                                        const ml_staging_options *options,
                                        ml_staging_report *report) {
  return ml_staged_write_sized(device, block, path, options, sizeof *options, report,
                               sizeof *report);
}

ML_END_DECLS

#endif

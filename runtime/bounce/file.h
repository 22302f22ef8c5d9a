/* The file of a staged transfer, which any thread may read or write.
 *
 * Direct I/O takes only whole pages, of the file and of memory alike. So a piece's whole pages go
 * through a second descriptor, and its ragged ends through the page cache. No page goes both ways.
 */
#ifndef ML_BOUNCE_FILE_H
#define ML_BOUNCE_FILE_H

#include <stdatomic.h>

#include "memlab/status.h"

typedef struct ml_staged_file {
  const char *path;
  int cached; /* Borrowed. */
  int direct; /* Negative if it is not wanted, or was refused at once. */
  atomic_bool was_direct_io_refused;
  _Atomic uint64_t direct_bytes;
} ml_staged_file;

/* The caller has set the first two fields. */
void ml_staged_file_open_direct(ml_staged_file *file, int access_mode);

/* For Direct I/O the buffer must start a page. Writing may disturb its contents. */
ml_status ml_staged_file_read(ml_staged_file *file, char *buffer, uint64_t bytes, uint64_t offset);
ml_status ml_staged_file_write(ml_staged_file *file, char *buffer, uint64_t bytes, uint64_t offset);

#endif

#include "bounce/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/error.h"
#include "core/numbers.h"

void ml_staged_file_open_direct(ml_staged_file *file, int access_mode) {
  char same_file[sizeof "/proc/self/fd/2147483647"];
  snprintf(same_file, sizeof same_file, "/proc/self/fd/%d", file->cached);
  file->direct = open(same_file, access_mode | O_DIRECT | O_CLOEXEC | O_NONBLOCK);
  file->was_direct_io_refused = file->direct < 0;
}

typedef struct piece {
  char *buffer;
  uint64_t bytes, offset;
} piece;

/* A file system may open a file for Direct I/O and only then refuse it. */
static ml_status move(ml_staged_file *file, bool writes, bool is_direct, piece rest) {
  while (rest.bytes > 0) {
    is_direct &= !file->was_direct_io_refused;
    int descriptor = is_direct ? file->direct : file->cached;
    ssize_t moved = writes ? pwrite(descriptor, rest.buffer, rest.bytes, (off_t)rest.offset)
                           : pread(descriptor, rest.buffer, rest.bytes, (off_t)rest.offset);
    if (moved > 0) {
      uint64_t done = (uint64_t)moved;
      rest = (piece){rest.buffer + done, rest.bytes - done, rest.offset + done};
      file->direct_bytes += is_direct ? done : 0;
    } else if (moved == 0) {
      return ml_fail(ML_SYSTEM_ERROR, "short %s of %s: it ends at byte %" PRIu64,
                     writes ? "write" : "read", file->path, rest.offset);
    } else if (errno == EINVAL && is_direct) {
      file->was_direct_io_refused = true;
    } else if (errno != EINTR) {
      return ml_fail(ML_SYSTEM_ERROR, "cannot %s %s: %s", writes ? "write" : "read", file->path,
                     strerror(errno));
    }
  }
  return ML_OK;
}

typedef struct split {
  piece head, pages, tail; /* The whole pages lie at the buffer's start while they move. */
} split;

static split split_at_pages(const ml_staged_file *file, piece whole) {
  uint64_t page = (uint64_t)getpagesize();
  uint64_t head = ml_min(whole.bytes, ml_round_up(whole.offset, page) - whole.offset);
  uint64_t pages = (whole.bytes - head) / page * page, before_tail = head + pages;
  if (file->direct < 0 || pages == 0) return (split){whole, {whole.buffer, 0, 0}, {0}};
  return (split){
      {whole.buffer, head, whole.offset},
      {whole.buffer, pages, whole.offset + head},
      {whole.buffer + before_tail, whole.bytes - before_tail, whole.offset + before_tail}};
}

ml_status ml_staged_file_read(ml_staged_file *file, char *buffer, uint64_t bytes, uint64_t offset) {
  split parts = split_at_pages(file, (piece){buffer, bytes, offset});
  ML_TRY(move(file, false, true, parts.pages));
  if (parts.head.bytes > 0) memmove(buffer + parts.head.bytes, buffer, parts.pages.bytes);
  ML_TRY(move(file, false, false, parts.head));
  return move(file, false, false, parts.tail);
}

ml_status ml_staged_file_write(ml_staged_file *file, char *buffer, uint64_t bytes,
                               uint64_t offset) {
  split parts = split_at_pages(file, (piece){buffer, bytes, offset});
  ML_TRY(move(file, true, false, parts.head));
  ML_TRY(move(file, true, false, parts.tail));
  if (parts.head.bytes > 0) memmove(buffer, buffer + parts.head.bytes, parts.pages.bytes);
  return move(file, true, true, parts.pages);
}

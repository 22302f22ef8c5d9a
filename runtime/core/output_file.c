#include "core/output_file.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/error.h"
#include "core/progress.h"
#include "memlab/clock.h"

static ml_status fail_to_write(const char *path) {
  return ml_fail(ML_SYSTEM_ERROR, "cannot write %s: %s", path, strerror(errno));
}

static ml_status write_and_close(FILE *file, const char *path, ml_file_writer *writer,
                                 void *context) {
  if (!file) return fail_to_write(path);
  ml_status status = writer(file, context);
  bool write_failed = ferror(file);
  if ((fclose(file) != 0 || write_failed) && status == ML_OK) return fail_to_write(path);
  return status;
}

static ml_status replace(const char *path, const struct stat *old, ml_file_writer *writer,
                         void *context) {
  char *temporary;
  if (asprintf(&temporary, "%s.%d-%" PRIu64 ".tmp", path, gettid(), ml_real_now()) < 0)
    return ml_fail_no_host_memory();
  FILE *file = fopen(temporary, "wxe");
  bool created = file != NULL;
  if (created && old) fchmod(fileno(file), old->st_mode & ACCESSPERMS);

  ml_progress_begin(ML_WRITING, path);
  ml_status status = write_and_close(file, path, writer, context);
  ml_progress_end();
  if (status == ML_OK && rename(temporary, path) != 0) status = fail_to_write(path);
  if (status != ML_OK && created) unlink(temporary);
  free(temporary);
  return status;
}

ml_status ml_write_file(const char *path, ml_file_writer *writer, void *context) {
  struct stat old;
  if (stat(path, &old) != 0) return replace(path, NULL, writer, context);
  if (!S_ISREG(old.st_mode)) return write_and_close(fopen(path, "we"), path, writer, context);

  char *target = realpath(path, NULL); /* Replace what a link points to, not the link. */
  if (!target) return fail_to_write(path);
  ml_status status = replace(target, &old, writer, context);
  free(target);
  return status;
}

ml_status ml_check_output_file(const char *path) {
  struct stat old;
  bool exists = stat(path, &old) == 0;
  if (exists && S_ISDIR(old.st_mode)) {
    errno = EISDIR;
    return fail_to_write(path);
  }
  char *copy = strdup(path);
  if (!copy) return ml_fail_no_host_memory();
  const char *changed = exists && !S_ISREG(old.st_mode) ? path : dirname(copy);
  ml_status status = access(changed, W_OK) == 0 ? ML_OK : fail_to_write(path);
  free(copy);
  return status;
}

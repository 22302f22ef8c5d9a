#include "core/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/error.h"
#include "core/progress.h"
#include "memlab/clock.h"

enum { NO_DESCRIPTOR = -1, MOST_LINKS = 40 /* As in the kernel. */ };

typedef struct destination {
  const char *given;
  char path[PATH_MAX]; /* Where its links lead. There may be no file there yet. */
  int descriptor;      /* The one that it names, as /dev/stdout does. */
  struct stat old;     /* Zeros if there is no file. */
} destination;

static _Thread_local const char *_Atomic unfinished;

static ml_status fail_to_write(const destination *to) {
  return ml_fail(ML_SYSTEM_ERROR, "cannot write %s: %s", to->given, strerror(errno));
}

/* The path of `name` as seen from the folder that holds `path`. */
static bool beside(const char *path, const char *name, char joined[PATH_MAX]) {
  int folder_length = *name == '/' ? 0 : (int)(basename(path) - path);
  if (snprintf(joined, PATH_MAX, "%.*s%s", folder_length, path, name) < PATH_MAX) return true;
  errno = ENAMETOOLONG;
  return false;
}

static bool is_own_descriptor(const char *link) {
  char folder[PATH_MAX], real_folder[PATH_MAX], descriptors[PATH_MAX];
  return beside(link, ".", folder) && realpath(folder, real_folder) &&
         realpath("/proc/self/fd", descriptors) && strcmp(real_folder, descriptors) == 0;
}

/* By hand, since realpath gives up at a link to a file that is yet to be made. */
static bool follow_links(destination *to) {
  if (!beside("", to->given, to->path)) return false;
  for (int followed = 0; followed < MOST_LINKS; followed++) {
    char target[PATH_MAX] = "", next[PATH_MAX];
    if (readlink(to->path, target, sizeof target - 1) < 0) break;
    if (is_own_descriptor(to->path)) {
      to->descriptor = (int)strtol(basename(to->path), NULL, 10);
      break;
    }
    if (!beside(to->path, target, next)) return false;
    memcpy(to->path, next, sizeof next);
  }
  return true;
}

static bool is_replaced(const destination *to) {
  return to->descriptor == NO_DESCRIPTOR && (!to->old.st_mode || S_ISREG(to->old.st_mode));
}

/* A rename would get round a file's own protection, so that is asked about too. */
static bool is_writable(const destination *to) {
  if (S_ISDIR(to->old.st_mode)) {
    errno = EISDIR;
    return false;
  }
  if (to->descriptor != NO_DESCRIPTOR) return true;
  if (to->old.st_mode && access(to->given, W_OK) != 0) return false;
  char folder[PATH_MAX];
  return !is_replaced(to) || (beside(to->path, ".", folder) && access(folder, W_OK) == 0);
}

static ml_status find_destination(const char *path, destination *to) {
  *to = (destination){.given = path, .descriptor = NO_DESCRIPTOR};
  bool is_reachable = stat(path, &to->old) == 0 || (errno == ENOENT && *path);
  return is_reachable && follow_links(to) && is_writable(to) ? ML_OK : fail_to_write(to);
}

/* Some file systems find out that they are full only when they store the data, and by then an old
 * file must not have been given up. */
static bool is_stored(FILE *file, const destination *to) {
  if (fflush(file) != 0 || ferror(file)) return false;
  return !is_replaced(to) || !to->old.st_mode || fdatasync(fileno(file)) == 0;
}

static ml_status write_and_close(int descriptor, const destination *to, ml_file_writer *writer,
                                 void *context) {
  FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "w");
  if (!file) {
    ml_status status = fail_to_write(to);
    if (descriptor >= 0) close(descriptor);
    return status;
  }
  ml_status status = writer(file, context);
  if (status == ML_OK && !is_stored(file, to)) status = fail_to_write(to);
  if (fclose(file) != 0 && status == ML_OK) status = fail_to_write(to);
  return status;
}

/* Opened anew, a descriptor's file would be written from its start, over what is there. */
static int open_in_place(const destination *to) {
  if (to->descriptor == STDOUT_FILENO) fflush(stdout);
  return to->descriptor == NO_DESCRIPTOR ? open(to->given, O_WRONLY | O_CLOEXEC)
                                         : fcntl(to->descriptor, F_DUPFD_CLOEXEC, 0);
}

/* Only root may give a file away, but anyone may keep a group that they are in. */
static int create_like(const char *path, const struct stat *old) {
  mode_t mode = old->st_mode ? old->st_mode & ACCESSPERMS : DEFFILEMODE;
  int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (descriptor < 0 || !old->st_mode) return descriptor;
  int ignored = fchown(descriptor, geteuid() == 0 ? old->st_uid : (uid_t)-1, old->st_gid);
  (void)ignored;
  fchmod(descriptor, mode); /* Whatever the umask is. */
  return descriptor;
}

/* The temporary name owes nothing to the final one, which may be as long as a name can be. */
static ml_status replace(const destination *to, ml_file_writer *writer, void *context) {
  char name[NAME_MAX], temporary[PATH_MAX];
  snprintf(name, sizeof name, "memlab-%d-%" PRIu64 ".tmp", gettid(), ml_real_now());
  if (!beside(to->path, name, temporary)) return fail_to_write(to);

  unfinished = temporary;
  ml_progress_begin(ML_WRITING, to->given);
  ml_status status = write_and_close(create_like(temporary, &to->old), to, writer, context);
  ml_progress_end();
  if (status == ML_OK && rename(temporary, to->path) != 0) status = fail_to_write(to);
  if (status != ML_OK) unlink(temporary);
  unfinished = NULL;
  return status;
}

ml_status ml_write_file(const char *path, ml_file_writer *writer, void *context) {
  destination to;
  ML_TRY(find_destination(path, &to));
  return is_replaced(&to) ? replace(&to, writer, context)
                          : write_and_close(open_in_place(&to), &to, writer, context);
}

ml_status ml_check_output_file(const char *path) {
  destination to;
  return find_destination(path, &to);
}

void ml_abandon_output_file(void) {
  const char *temporary = unfinished;
  if (temporary) unlink(temporary);
}

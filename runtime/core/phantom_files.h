/* A *phantom* is a file that a simulated device has written: a size under a path, with nothing on
 * disk. It hides the real file there until that changes. Zero-initialise to start. */
#ifndef ML_CORE_PHANTOM_FILES_H
#define ML_CORE_PHANTOM_FILES_H

#include "core/intern.h"

#define ML_NO_PHANTOM UINT64_MAX

typedef struct ml_phantom_files {
  ml_interner paths;
  ML_ARRAY(struct ml_phantom) phantoms; /* By the number of the path. */
} ml_phantom_files;

/* A device or a pipe keeps nothing that is written to it, so it gets no phantom. */
ml_status ml_phantom_put(ml_phantom_files *files, const char *path, uint64_t size);

/* Or ML_NO_PHANTOM. Any spelling of the path will do. */
uint64_t ml_phantom_size(const ml_phantom_files *files, const char *path);

/* Leaves it empty, and fit for use again. */
void ml_phantom_files_destroy(ml_phantom_files *files);

#endif

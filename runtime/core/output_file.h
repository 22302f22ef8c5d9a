/* Writing a file so that it appears whole or not at all. */
#ifndef ML_CORE_OUTPUT_FILE_H
#define ML_CORE_OUTPUT_FILE_H

#include <stdio.h>

#include "memlab/status.h"

/* Need not check its own writes: the file's error flag is looked at afterwards. */
typedef ml_status ml_file_writer(FILE *file, void *context);

/* On failure, whatever was at `path` is untouched. Links are followed, and a file that is replaced
 * keeps its mode. A device, a pipe or an open descriptor such as /dev/stdout is written in place.
 */
ml_status ml_write_file(const char *path, ml_file_writer *writer, void *context);

/* Fails as writing would for want of a folder or of the right to write, but changes nothing. */
ml_status ml_check_output_file(const char *path);

/* Removes the temporary file that this thread is writing, if any. For a signal handler that is
 * about to end the process. */
void ml_abandon_output_file(void);

#endif

/* Telling whether a folder's ranks are the ones that they were, without loading them. */
#ifndef ML_FORMAT_RANKS_LISTING_H
#define ML_FORMAT_RANKS_LISTING_H

#include "format/input.h"

/* Of the names and sizes of its recordings, and of the files that are named as those are. Others,
 * such as logs, may come, go and grow. */
ml_status ml_checksum_ranks(ml_input *folder, uint32_t *checksum);

#endif

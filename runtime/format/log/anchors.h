/* The phrases that a log is searched for. Only the text around one is ever looked at closely. */
#ifndef ML_FORMAT_LOG_ANCHORS_H
#define ML_FORMAT_LOG_ANCHORS_H

#include "format/log/log.h"

enum { ML_LONGEST_ANCHOR = 48 };

typedef struct ml_anchor {
  const char *text;
  const char *kind; /* Of the message. Null for a table. */

  /* For a message that has clauses: they start with `lead`, and go on `skip` bytes into `text`. */
  const char *lead;
  size_t skip;
  bool
      is_start; /* Whether an exception's text starts so. It is then a message even if cut short. */

  ml_table_kind table;
} ml_anchor;

/* For each hash of four bytes, a bit for each offset at which some anchor has them. */
typedef struct ml_anchor_index {
  uint8_t offsets[1 << 14];
} ml_anchor_index;

void ml_index_anchors(ml_anchor_index *index);

/* Moves the start of the text to the first anchor that starts before `stop`, or else to `stop`, and
 * then gives null. */
const ml_anchor *ml_find_anchor(const ml_anchor_index *index, ml_span *text, const char *stop);

#endif

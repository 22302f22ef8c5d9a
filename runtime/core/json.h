/* What yajl's generator lacks for writing users' text. */
#ifndef ML_CORE_JSON_H
#define ML_CORE_JSON_H

#include <stdio.h>
#include <yajl/yajl_gen.h>

#include "memlab/status.h"

/* A generator that writes to the file. Release it with yajl_gen_free. */
ml_status ml_json_open(FILE *file, yajl_gen *json);

/* Writes a string, with U+FFFD in place of whatever is not UTF-8. */
ml_status ml_json_text(yajl_gen json, const char *text, size_t length);

#endif

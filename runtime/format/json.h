/* What yajl's generator lacks: users' text, and a member of an object in one call. */
#ifndef ML_FORMAT_JSON_H
#define ML_FORMAT_JSON_H

#include <stdio.h>
#include <yajl/yajl_gen.h>

#include "memlab/status.h"

/* Passes on what a generator has written, with the control characters that yajl leaves escaped too,
 * since a terminal would obey them. Every generator's output goes through this. */
void ml_json_print(yajl_print_t print, void *context, const char *text, size_t length);

/* A generator that writes to the file, or through the function. Release it with yajl_gen_free. */
ml_status ml_json_open(FILE *file, yajl_gen *json);
ml_status ml_json_open_with(yajl_print_t print, void *context, yajl_gen *json);

/* Writes a string, with U+FFFD in place of whatever is not UTF-8. */
ml_status ml_json_text(yajl_gen json, const char *text, size_t length);

/* A key, or another string that is known to be UTF-8. */
void ml_json_word(yajl_gen json, const char *word);

/* Each writes a key and its value. */
void ml_json_put_word(yajl_gen json, const char *key, const char *word);
ml_status ml_json_put_text(yajl_gen json, const char *key, const char *text);
void ml_json_put_integer(yajl_gen json, const char *key, int64_t value);
void ml_json_put_unsigned(yajl_gen json, const char *key, uint64_t value);

#endif

#include "core/json.h"

#include <stdlib.h>
#include <unistr.h>

#include "core/error.h"

enum { REPLACEMENT_BYTES = 3 };

static void write_to_file(void *file, const char *text, size_t length) {
  fwrite(text, 1, length, file);
}

ml_status ml_json_open(FILE *file, yajl_gen *json) {
  *json = yajl_gen_alloc(NULL);
  if (!*json) return ml_fail_no_host_memory();
  yajl_gen_config(*json, yajl_gen_print_callback, write_to_file, file);
  return ML_OK;
}

ml_status ml_json_text(yajl_gen json, const char *text, size_t length) {
  uint8_t *valid = malloc(REPLACEMENT_BYTES * length + 1);
  if (!valid) return ml_fail_no_host_memory();
  size_t written = 0;
  for (size_t read = 0; read < length;) {
    ucs4_t character;
    read += (size_t)u8_mbtouc(&character, (const uint8_t *)text + read, length - read);
    written += (size_t)u8_uctomb(valid + written, character, sizeof character);
  }
  yajl_gen_string(json, valid, written);
  free(valid);
  return ML_OK;
}

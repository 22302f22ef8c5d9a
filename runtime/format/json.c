#include "format/json.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <unictype.h>
#include <unistr.h>

#include "core/error.h"
#include "core/unwinding.h"

enum { REPLACEMENT_BYTES = 3 };

void ml_json_print(yajl_print_t print, void *context, const char *text, size_t length) {
  size_t printed = 0;
  for (size_t at = 0; at < length; at++) {
    if ((uint8_t)text[at] < 0x7f) continue;
    ucs4_t character;
    int bytes = u8_mbtoucr(&character, (const uint8_t *)text + at, length - at);
    if (bytes <= 0 || !uc_is_cntrl(character)) continue;
    char escape[sizeof "\\u0000"];
    print(context, text + printed, at - printed);
    print(context, escape, (size_t)snprintf(escape, sizeof escape, "\\u%04X", (uint16_t)character));
    printed = at + (size_t)bytes;
  }
  print(context, text + printed, length - printed);
}

static void write_bytes(void *file, const char *text, size_t length) {
  fwrite(text, 1, length, file);
}

static void write_to_file(void *file, const char *text, size_t length) {
  ml_json_print(write_bytes, file, text, length);
}

ml_status ml_json_open(FILE *file, yajl_gen *json) {
  return ml_json_open_with(write_to_file, file, json);
}

/* yajl checks only the first allocation for a generator, so a failure has to jump past it. With a
 * print function, it makes none later. */
typedef struct opening {
  jmp_buf failure;
  void *volatile first;
} opening;

static void *allocate_or_jump(void *context, size_t bytes) {
  opening *self = context;
  void *memory = malloc(bytes);
  if (!memory) longjmp(self->failure, 1);
  if (!self->first) self->first = memory;
  return memory;
}

static void *resize(void *unused, void *memory, size_t bytes) {
  (void)unused;
  return realloc(memory, bytes);
}

static void release(void *unused, void *memory) {
  (void)unused;
  free(memory);
}

ml_status ml_json_open_with(yajl_print_t print, void *context, yajl_gen *json) {
  opening self = {.first = *json = NULL};
  if (setjmp(self.failure)) {
    free(self.first);
    return ml_fail_no_host_memory();
  }
  *json = yajl_gen_alloc(&(yajl_alloc_funcs){allocate_or_jump, resize, release, &self});
  yajl_gen_config(*json, yajl_gen_print_callback, print, context);
  return ML_OK;
}

ml_status ml_json_text(yajl_gen json, const char *text, size_t length) {
  ML_FREED uint8_t *valid = malloc(REPLACEMENT_BYTES * length + 1);
  if (!valid) return ml_fail_no_host_memory();
  size_t written = 0;
  for (size_t read = 0; read < length;) {
    ucs4_t character;
    read += (size_t)u8_mbtouc(&character, (const uint8_t *)text + read, length - read);
    written += (size_t)u8_uctomb(valid + written, character, sizeof character);
  }
  yajl_gen_string(json, valid, written);
  /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not follow cleanups */
  return ML_OK;
}

void ml_json_word(yajl_gen json, const char *word) {
  yajl_gen_string(json, (const unsigned char *)word, strlen(word));
}

void ml_json_put_word(yajl_gen json, const char *key, const char *word) {
  ml_json_word(json, key);
  ml_json_word(json, word);
}

ml_status ml_json_put_text(yajl_gen json, const char *key, const char *text) {
  ml_json_word(json, key);
  return ml_json_text(json, text, strlen(text));
}

void ml_json_put_integer(yajl_gen json, const char *key, int64_t value) {
  ml_json_word(json, key);
  yajl_gen_integer(json, value);
}

void ml_json_put_unsigned(yajl_gen json, const char *key, uint64_t value) {
  char digits[sizeof "18446744073709551615"];
  int length = snprintf(digits, sizeof digits, "%" PRIu64, value);
  ml_json_word(json, key);
  yajl_gen_number(json, digits, (size_t)length);
}

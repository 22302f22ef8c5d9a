#include "harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/hash.h"

/* So that a seed gives the same run each time. */
int LLVMFuzzerInitialize(const int *argc, char ***argv) {
  (void)argc, (void)argv;
  ml_hash_secret = 1;
  return 0;
}

_Noreturn void fail(const char *file, int line, const char *what, const char *detail) {
  fprintf(stderr, "%s:%d: fault: %s\n%s\n", file, line, what, detail);
  abort();
}

bool accepts(ml_status status, const char *file, int line, const char *call) {
  if (status == ML_OK) return true;
  if (status == ML_CORRUPT || status == ML_NO_HOST_MEMORY || !*ml_last_error_cause())
    fail(file, line, call, ml_last_error_cause());
  return false;
}

char *text_of(const uint8_t *data, size_t size) {
  char *text = strndup((const char *)data, size);
  CHECK(text);
  return text;
}

void write_file(const char *path, const uint8_t *data, size_t size) {
  FILE *file = fopen(path, "we");
  CHECK(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
}

/* Most changes to a text's bytes stop at its reader. These keep it well formed, so as to get past:
 * they change a number, or repeat or drop a line. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/array.h"
#include "harness.h"

enum { LONGEST_LINE = 256 };

typedef struct text {
  char *bytes;
  size_t size, capacity;
  unsigned seed;
} text;

typedef struct part {
  size_t first, end;
} part;

static size_t below(text *self, size_t bound) { return (size_t)rand_r(&self->seed) % bound; }

static bool replace(text *self, part old, const char *bytes, size_t count) {
  size_t size = self->size - (old.end - old.first) + count;
  if (size > self->capacity) return false;
  memmove(self->bytes + old.first + count, self->bytes + old.end, self->size - old.end);
  memcpy(self->bytes + old.first, bytes, count);
  self->size = size;
  return true;
}

static part some_line(text *self) {
  size_t at = below(self, self->size);
  const char *before = memrchr(self->bytes, '\n', at);
  const char *after = memchr(self->bytes + at, '\n', self->size - at);
  return (part){before ? (size_t)(before - self->bytes) + 1 : 0,
                after ? (size_t)(after - self->bytes) + 1 : self->size};
}

static bool repeat_line(text *self) {
  part line = some_line(self);
  char copy[LONGEST_LINE];
  if (line.end - line.first > sizeof copy) return false;
  memcpy(copy, self->bytes + line.first, line.end - line.first);
  size_t at = some_line(self).end;
  return replace(self, (part){at, at}, copy, line.end - line.first);
}

static uint64_t value_near(text *self, uint64_t old) {
  uint64_t power = UINT64_C(1) << below(self, 64), step = below(self, 8);
  const uint64_t values[] = {step,        power,      power - 1,  0 - power, old + power,
                             old - power, step << 20, old * step, old + 1};
  return values[below(self, ML_COUNT_OF(values))];
}

static bool change_number(text *self) {
  size_t at = below(self, self->size);
  while (at < self->size && !isdigit((unsigned char)self->bytes[at])) at++;
  part word = {at, at};
  while (word.first > 0 && isalnum((unsigned char)self->bytes[word.first - 1])) word.first--;
  while (word.end < self->size && isalnum((unsigned char)self->bytes[word.end])) word.end++;
  char digits[sizeof "18446744073709551615"] = "";
  if (at == self->size || word.end - word.first >= sizeof digits) return false;

  memcpy(digits, self->bytes + word.first, word.end - word.first);
  uint64_t value = value_near(self, strtoull(digits, NULL, 0));
  snprintf(digits, sizeof digits, digits[1] == 'x' ? "0x%" PRIx64 : "%" PRIu64, value);
  return replace(self, word, digits, strlen(digits));
}

static bool mutate(text *self) {
  switch (below(self, 8)) {
  case 0:
  case 1:
  case 2: return change_number(self);
  case 3: return repeat_line(self);
  case 4: return replace(self, some_line(self), "", 0);
  default: return false;
  }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  text self = {(char *)data, size, capacity, seed};
  bool is_text = size > 0 && !memchr(data, '\0', size);
  return is_text && mutate(&self) && self.size > 0 ? self.size
                                                   : LLVMFuzzerMutate(data, size, capacity);
}

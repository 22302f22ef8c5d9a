#include "notation.h"

#include <ctype.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static void write_with(FILE *file, const char *opcode, uint64_t argument, size_t size) {
  fputs(opcode, file);
  for (; size > 0; size--, argument >>= 8) fputc((int)(argument & 0xff), file);
}

static const char *write_number(FILE *file, const char *text) {
  char *end;
  int64_t number = strtoll(text, &end, 10);
  if (*end == '.') {
    double fraction = strtod(text, &end);
    uint64_t bits;
    memcpy(&bits, &fraction, sizeof bits);
    write_with(file, "G", __builtin_bswap64(bits), 8);
    return end;
  }
  if (*end == 'M') {
    number *= 1 << 20;
    if (*++end == '+') number += strtoll(end, &end, 10);
  }
  write_with(file, "\x8a\x08", (uint64_t)number, 8);
  return end;
}

static void write_string(FILE *file, const char *text, size_t length) {
  write_with(file, "X", length, 4);
  fwrite(text, 1, length, file);
}

static const char *write_word(FILE *file, const char *text) {
  size_t length = strcspn(text, " ,:]})");
  if (length == 4 && strncmp(text, "True", length) == 0)
    fputs("\x88", file);
  else if (length == 5 && strncmp(text, "False", length) == 0)
    fputs("\x89", file);
  else if (length == 4 && strncmp(text, "None", length) == 0)
    fputs("N", file);
  else
    write_string(file, text, length);
  return text + length;
}

static const char *write_quoted(FILE *file, const char *text) {
  size_t length = strcspn(text, "'");
  write_string(file, text, length);
  return text + length + 1;
}

static const char *write_opcodes(FILE *file, const char *text) {
  for (char *end; *text != '>'; text = end) fputc((int)strtoul(text, &end, 16), file);
  return text + 1;
}

static const char *write_token(FILE *file, const char *text) {
  static const char *const brackets[128] = {
      ['{'] = "}(", ['}'] = "u", ['['] = "](", [']'] = "e", ['('] = "(", [')'] = "t"};
  unsigned char first = (unsigned char)*text;
  if (first == '\'') return write_quoted(file, text + 1);
  if (first == '<') return write_opcodes(file, text + 1);
  if (isdigit(first) || first == '-') return write_number(file, text);
  if (isalpha(first)) return write_word(file, text);
  if (brackets[first]) fputs(brackets[first], file);
  return text + 1;
}

void write_pickle(FILE *file, const char *notation) {
  fputs("\x80\x02", file);
  while (*notation) notation = write_token(file, notation);
  fputs(".", file);
}

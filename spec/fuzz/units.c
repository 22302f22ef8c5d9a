/* Sizes, capacities, durations and element types. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "harness.h"

typedef ml_status parser(const char *text, uint64_t *value);

/* A value reads back exactly from its digits, and from its short form to that form's two places. */
static void check_quantity(const char *text, parser *parse, ml_short_text format(uint64_t)) {
  uint64_t value, again;
  if (!ACCEPTS(parse(text, &value))) return;
  char digits[sizeof "18446744073709551615"];
  snprintf(digits, sizeof digits, "%" PRIu64, value);
  MUST(parse(digits, &again));
  CHECK(again == value);
  if (value > UINT64_MAX / 2) return; /* Its short form may round up past the largest. */
  MUST(parse(format(value).text, &again));
  CHECK((again > value ? again - value : value - again) <= value / 100 + 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = text_of(data, size);
  check_quantity(text, ml_parse_size, ml_format_size);
  check_quantity(text, ml_parse_capacity, ml_format_size);
  check_quantity(text, ml_parse_duration, ml_format_duration);
  ml_dtype dtype;
  if (ACCEPTS(ml_parse_dtype(text, &dtype))) CHECK(ml_dtype_size(dtype) > 0);
  free(text);
  return 0;
}

#include "pool/policy/pytorch/values.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/error.h"

ml_status ml_torch_parse_count(const char *text, uint64_t *count) {
  char *end;
  errno = 0;
  *count = strtoull(text, &end, 10);
  if (end == text || strpbrk(end, ":[]"))
    return ml_fail(ML_INVALID_ARGUMENT, "'%s' is not a whole number", text);
  return errno == ERANGE ? ml_fail(ML_INVALID_ARGUMENT, "%s is too large", text) : ML_OK;
}

ml_status ml_torch_parse_power_of_two(const char *text, uint64_t *count) {
  ML_TRY(ml_torch_parse_count(text, count));
  if (ml_is_power_of_two(*count)) return ML_OK;
  return ml_fail(ML_INVALID_ARGUMENT, "%s is not a power of two", text);
}

ml_status ml_torch_parse_real(const char *text, double *number) {
  char *end;
  *number = strtod(text, &end);
  return end == text ? ml_fail(ML_INVALID_ARGUMENT, "'%s' is not a number", text) : ML_OK;
}

ml_status ml_torch_parse_switch(const char *text, bool *is_on) {
  *is_on = strcmp(text, "True") == 0;
  if (*is_on || strcmp(text, "False") == 0) return ML_OK;
  return ml_fail(ML_INVALID_ARGUMENT, "must be True or False, not %s", text);
}

/* Moves past one or two digits. */
static bool take_version_part(const char **text, unsigned *part) {
  size_t digits = strspn(*text, "0123456789");
  *part = (unsigned)strtoul(*text, NULL, 10);
  *text += digits;
  return digits == 1 || digits == 2;
}

ml_status ml_torch_parse_version(const char *text, ml_torch_version *version) {
  const char *rest = text;
  unsigned major, minor;
  if (!take_version_part(&rest, &major) || *rest++ != '.' || !take_version_part(&rest, &minor) ||
      (*rest && *rest != '.') || major == 0)
    return ml_fail(ML_INVALID_ARGUMENT, "'%s' is not a release of PyTorch, such as 2.13", text);
  *version = ML_TORCH_VERSION(major, minor);
  return ML_OK;
}

bool ml_torch_parse_reserve(const char *text, ml_torch_reserve *reserve) {
  char *unit;
  double amount = strtod(text, &unit);
  bool is_in_gibibytes = strcasecmp(unit, "G") == 0, is_hexadecimal = strpbrk(text, "xX");
  if (!isfinite(amount) || amount <= 0 || is_hexadecimal || (*unit && !is_in_gibibytes))
    return false;
  *reserve = (ml_torch_reserve){amount, is_in_gibibytes};
  return true;
}

/* The list is "[key:value,key:value]", and may end with a comma. */
static ml_status open_list(char *text, char **items) {
  char *end = text + strlen(text) - 1;
  if (*text != '[') return ml_fail(ML_INVALID_ARGUMENT, "the list does not start with '['");
  if (*end != ']') return ml_fail(ML_INVALID_ARGUMENT, "the list does not end with ']'");
  *end = '\0';
  *items = text + 1;
  return ML_OK;
}

static bool has_items(const char *items) { return items && *items; }

static ml_status take_item(char **items, char **key, char **value) {
  *value = strsep(items, ",");
  *key = strsep(value, ":");
  if (**key && *value && **value) return ML_OK;
  return ml_fail(ML_INVALID_ARGUMENT, "'%s' in the list is not of the form key:value", *key);
}

ml_status ml_torch_check_classes(char *text) {
  char *items = NULL, *name, *reserve;
  ML_TRY(open_list(text, &items));
  while (has_items(items)) ML_TRY(take_item(&items, &name, &reserve));
  return ML_OK;
}

static void fill(uint64_t *divisions, uint64_t from, uint64_t to, uint64_t value) {
  for (uint64_t i = from; i < to; i++) divisions[i] = value;
}

/* "K:V" sets the interval at K MiB, and the first such item also all below it. ">:V" sets all above
 * the last K. Intervals between two keys are left alone. */
static ml_status parse_division_list(char *text, uint64_t *divisions) {
  char *items = NULL, *key, *value;
  ML_TRY(open_list(text, &items));
  uint64_t last = 0;
  for (bool is_first = true; has_items(items);) {
    uint64_t count, mebibytes;
    ML_TRY(take_item(&items, &key, &value));
    ML_TRY(ml_torch_parse_count(value, &count));
    if (count != 0) ML_TRY(ml_torch_parse_power_of_two(value, &count));

    if (strcmp(key, ">") == 0) {
      fill(divisions, last + 1, ML_TORCH_INTERVALS, count);
      continue;
    }
    ML_TRY(ml_torch_parse_power_of_two(key, &mebibytes));
    last = ml_min(ml_log2(mebibytes), ML_TORCH_INTERVALS - 1);
    fill(divisions, is_first ? 0 : last, last + 1, count);
    is_first = false;
  }
  return ML_OK;
}

ml_status ml_torch_parse_divisions(char *text, uint64_t divisions[ML_TORCH_INTERVALS]) {
  if (*text == '[') return parse_division_list(text, divisions);
  uint64_t count;
  ML_TRY(ml_torch_parse_power_of_two(text, &count));
  fill(divisions, 0, ML_TORCH_INTERVALS, count);
  return ML_OK;
}

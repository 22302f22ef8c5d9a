#include "pool/policy/pytorch/settings.h"

#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "pool/policy/options.h"
#include "pool/policy/policy.h"

enum { LEAST_MEBIBYTES = 20 };

static ml_status parse_count(const char *text, uint64_t *count) {
  if (!*text || text[strspn(text, "0123456789")])
    return ml_fail(ML_INVALID_ARGUMENT, "'%s' is not a whole number", text);
  *count = strtoull(text, NULL, 10);
  return ML_OK;
}

static ml_status parse_mebibytes(const char *text, uint64_t *bytes) {
  uint64_t count;
  ML_TRY(parse_count(text, &count));
  if (count < LEAST_MEBIBYTES)
    return ml_fail(ML_INVALID_ARGUMENT, "must be %d or more, not %s", LEAST_MEBIBYTES, text);
  *bytes = ml_min(count, ML_SIZE_LIMIT / ML_MIB) * ML_MIB;
  return ML_OK;
}

static ml_status set_max_split(void *settings, char *value) {
  return parse_mebibytes(value, &((ml_torch_settings *)settings)->max_split);
}

static ml_status set_max_non_split_rounding(void *settings, char *value) {
  return parse_mebibytes(value, &((ml_torch_settings *)settings)->max_non_split_rounding);
}

static ml_status parse_power_of_two(const char *text, uint64_t *count) {
  ML_TRY(parse_count(text, count));
  if (ml_is_power_of_two(*count)) return ML_OK;
  return ml_fail(ML_INVALID_ARGUMENT, "%s is not a power of two", text);
}

static void fill(uint64_t *divisions, uint64_t from, uint64_t to, uint64_t value) {
  for (uint64_t i = from; i < to; i++) divisions[i] = value;
}

/* "K:V" sets the interval at K MiB, and the first such item also all below it. ">:V" sets all above
 * the last K. Intervals between two keys are left alone. */
static ml_status set_division_list(uint64_t *divisions, char *items) {
  uint64_t last = 0;
  bool is_first = true;
  for (char *value; (value = strsep(&items, ","));) {
    const char *key = strsep(&value, ":");
    if (!*key && !value && !items) break;
    if (!value) return ml_fail(ML_INVALID_ARGUMENT, "'%s' is not of the form size:divisions", key);
    uint64_t count = 0, mebibytes;
    if (strcmp(value, "0") != 0) ML_TRY(parse_power_of_two(value, &count));

    if (strcmp(key, ">") == 0) {
      fill(divisions, last + 1, ML_TORCH_INTERVALS, count);
      continue;
    }
    ML_TRY(parse_power_of_two(key, &mebibytes));
    last = ml_min(ml_log2(mebibytes), ML_TORCH_INTERVALS - 1);
    fill(divisions, is_first ? 0 : last, last + 1, count);
    is_first = false;
  }
  return ML_OK;
}

static ml_status set_divisions(void *settings, char *value) {
  uint64_t *divisions = ((ml_torch_settings *)settings)->divisions;
  if (*value == '[') {
    char *end = value + strlen(value) - 1;
    if (*end != ']') return ml_fail(ML_INVALID_ARGUMENT, "the list does not end with ']'");
    *end = '\0';
    return set_division_list(divisions, value + 1);
  }
  uint64_t count;
  ML_TRY(parse_power_of_two(value, &count));
  fill(divisions, 0, ML_TORCH_INTERVALS, count);
  return ML_OK;
}

static ml_status refuse(void *settings, char *value) {
  (void)settings;
  return ml_fail(ML_NOT_SUPPORTED, "memlab does not model this setting (given %s)", value);
}

static ml_status set_expandable_segments(void *settings, char *value) {
  if (strcmp(value, "False") == 0) return ML_OK;
  if (strcmp(value, "True") == 0) return refuse(settings, value);
  return ml_fail(ML_INVALID_ARGUMENT, "must be True or False, not %s", value);
}

static ml_status set_backend(void *settings, char *value) {
  return strcmp(value, "native") == 0 ? ML_OK : refuse(settings, value);
}

ml_status ml_torch_parse_settings(const char *text, ml_torch_settings *settings) {
  static const ml_option options[] = {
      {"max_split_size_mb", set_max_split},
      {"max_non_split_rounding_mb", set_max_non_split_rounding},
      {"roundup_power2_divisions", set_divisions},
      {"expandable_segments", set_expandable_segments},
      {"backend", set_backend},
      {"garbage_collection_threshold", refuse},
      {"per_process_memory_fraction", refuse},
  };
  *settings = (ml_torch_settings){.max_split = ML_TORCH_NO_MAX_SPLIT,
                                  .max_non_split_rounding = LEAST_MEBIBYTES * ML_MIB};
  return ml_parse_options(ml_pytorch_policy.name, text, options, ML_COUNT_OF(options), settings);
}

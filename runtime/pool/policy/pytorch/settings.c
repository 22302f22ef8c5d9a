#include "pool/policy/pytorch/settings.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "pool/policy/options.h"
#include "pool/policy/policy.h"

enum { LEAST_MEBIBYTES = 20, MOST_REGISTER_THREADS = 128 };

/* PyTorch reads up to the last digit and lets a negative number wrap, so "64GB" is 64. */
static ml_status parse_count(const char *text, uint64_t *count) {
  char *end;
  errno = 0;
  *count = strtoull(text, &end, 10);
  if (end == text || strpbrk(end, ":[]"))
    return ml_fail(ML_INVALID_ARGUMENT, "'%s' is not a whole number", text);
  return errno == ERANGE ? ml_fail(ML_INVALID_ARGUMENT, "%s is too large", text) : ML_OK;
}

static ml_status parse_mebibytes(ml_torch_settings *settings, const char *text, uint64_t *bytes) {
  uint64_t count;
  ML_TRY(parse_count(text, &count));
  settings->has_ignored_unit |= isalpha((unsigned char)text[strlen(text) - 1]) != 0;
  if (count < LEAST_MEBIBYTES)
    return ml_fail(ML_INVALID_ARGUMENT, "must be %d or more, not %s", LEAST_MEBIBYTES, text);
  *bytes = ml_min(count, ML_SIZE_LIMIT / ML_MIB) * ML_MIB;
  return ML_OK;
}

static ml_status set_max_split(void *settings, char *value) {
  return parse_mebibytes(settings, value, &((ml_torch_settings *)settings)->max_split);
}

static ml_status set_max_non_split_rounding(void *settings, char *value) {
  return parse_mebibytes(settings, value, &((ml_torch_settings *)settings)->max_non_split_rounding);
}

static ml_status parse_real(const char *text, double *number) {
  char *end;
  *number = strtod(text, &end);
  return end == text ? ml_fail(ML_INVALID_ARGUMENT, "'%s' is not a number", text) : ML_OK;
}

static ml_status set_collection_threshold(void *settings, char *value) {
  double *threshold = &((ml_torch_settings *)settings)->collection_threshold;
  ML_TRY(parse_real(value, threshold));
  if (*threshold > 0 && *threshold < 1) return ML_OK;
  return ml_fail(ML_INVALID_ARGUMENT, "must be above 0 and below 1, not %s", value);
}

static ml_status set_fraction(void *settings, char *value) {
  double *fraction = &((ml_torch_settings *)settings)->fraction;
  ML_TRY(parse_real(value, fraction));
  if (*fraction >= 0 && *fraction <= 1) return ML_OK;
  return ml_fail(ML_INVALID_ARGUMENT, "must be from 0 to 1, not %s", value);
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
    uint64_t count, mebibytes;
    ML_TRY(parse_count(value, &count));
    if (count != 0) ML_TRY(parse_power_of_two(value, &count));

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

static ml_status check_switch(void *settings, char *value) {
  (void)settings;
  if (strcmp(value, "True") == 0 || strcmp(value, "False") == 0) return ML_OK;
  return ml_fail(ML_INVALID_ARGUMENT, "must be True or False, not %s", value);
}

static ml_status check_register_threads(void *settings, char *value) {
  (void)settings;
  uint64_t count;
  ML_TRY(parse_power_of_two(value, &count));
  if (count <= MOST_REGISTER_THREADS) return ML_OK;
  return ml_fail(ML_INVALID_ARGUMENT, "must be %d or less, not %s", MOST_REGISTER_THREADS, value);
}

static ml_status check_pinned_reserve(void *settings, char *value) {
  (void)settings;
  uint64_t count;
  ML_TRY(parse_count(value, &count));
  return count > 0 ? ML_OK : ml_fail(ML_INVALID_ARGUMENT, "must be 1 or more, not %s", value);
}

static ml_status set_expandable_segments(void *settings, char *value) {
  ((ml_torch_settings *)settings)->is_expandable = strcmp(value, "True") == 0;
  return check_switch(settings, value);
}

static ml_status set_backend(void *settings, char *value) {
  return strcmp(value, "native") == 0 ? ML_OK : refuse(settings, value);
}

static ml_status check_commas(const char *text) {
  for (char previous = ','; *text; text++) {
    if (*text == ',' && previous == ',')
      return ml_fail(ML_INVALID_ARGUMENT, "%s policy: a comma has no option before it",
                     ml_pytorch_policy.name);
    if (!isspace((unsigned char)*text)) previous = *text;
  }
  return ML_OK;
}

ml_status ml_torch_parse_settings(const char *text, ml_torch_settings *settings) {
  static const ml_option options[] = {
      {"max_split_size_mb", set_max_split},
      {"max_non_split_rounding_mb", set_max_non_split_rounding},
      {"roundup_power2_divisions", set_divisions},
      {"expandable_segments", set_expandable_segments},
      {"backend", set_backend},
      {"garbage_collection_threshold", set_collection_threshold},
      {"per_process_memory_fraction", set_fraction},
      /* These concern locks, pinned host memory and graph capture, and change no decision here. */
      {"release_lock_on_cudamalloc", check_switch},
      {"release_lock_on_hipmalloc", check_switch},
      {"pinned_use_cuda_host_register", check_switch},
      {"pinned_use_hip_host_register", check_switch},
      {"pinned_use_background_threads", check_switch},
      {"pinned_num_register_threads", check_register_threads},
      {"pinned_reserve_segment_size_mb", check_pinned_reserve},
      {"graph_capture_record_stream_reuse", check_switch},
  };
  ML_TRY(check_commas(text));
  *settings = (ml_torch_settings){.max_split = ML_TORCH_NO_MAX_SPLIT,
                                  .max_non_split_rounding = LEAST_MEBIBYTES * ML_MIB,
                                  .fraction = 1};
  return ml_parse_options(ml_pytorch_policy.name, text, options, ML_COUNT_OF(options), settings);
}

uint64_t ml_torch_round_size(const ml_torch_settings *settings, uint64_t bytes) {
  uint64_t interval = ml_min(ml_log2(bytes / ML_MIB | 1), ML_TORCH_INTERVALS - 1);
  uint64_t divisions = settings->divisions[interval];
  if (divisions > 1 && (bytes - 1) / ML_TORCH_MIN_BLOCK >= divisions)
    return ml_round_up(bytes, (UINT64_C(1) << ml_log2(bytes)) / divisions);
  return ml_round_up(bytes, ML_TORCH_MIN_BLOCK);
}

bool ml_torch_places_alike(const ml_torch_settings *a, const ml_torch_settings *b) {
  return a->is_expandable == b->is_expandable && a->max_split == b->max_split &&
         memcmp(a->divisions, b->divisions, sizeof a->divisions) == 0;
}

const char *ml_torch_warning(const ml_torch_settings *settings, size_t index) {
  bool collects = settings->collection_threshold > 0;
  uint64_t most_divisions = 0;
  for (size_t i = 0; i < ML_TORCH_INTERVALS; i++)
    most_divisions = ml_max(most_divisions, settings->divisions[i]);

  const struct {
    bool applies;
    const char *text;
  } warnings[] = {
      {collects && settings->fraction >= 1,
       "garbage_collection_threshold has no effect without a memory fraction below 1"},
      {collects && settings->is_expandable,
       "garbage_collection_threshold has no effect with expandable_segments"},
      {settings->max_non_split_rounding != LEAST_MEBIBYTES * ML_MIB &&
           settings->max_split == ML_TORCH_NO_MAX_SPLIT,
       "max_non_split_rounding_mb has no effect without max_split_size_mb"},
      {most_divisions == 1, "roundup_power2_divisions has no effect with 1 division"},
      {settings->has_ignored_unit, "a unit after a number has no effect: PyTorch reads it as MiB"},
  };
  for (size_t i = 0; i < ML_COUNT_OF(warnings); i++)
    if (warnings[i].applies && index-- == 0) return warnings[i].text;
  return NULL;
}

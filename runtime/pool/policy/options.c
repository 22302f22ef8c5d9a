#include "pool/policy/options.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/names.h"

char *ml_squeeze_options(char *copy, const char *text) {
  char *end = copy;
  for (; *text; text++)
    if (!isspace((unsigned char)*text)) *end++ = *text;
  *end = '\0';
  return copy;
}

char *ml_next_option(char **rest) {
  char *item = *rest, *end = item;
  for (bool bracketed = false; *end && (bracketed || *end != ','); end++)
    if (*end == '[' || *end == ']') bracketed = *end == '[';
  *rest = *end ? end + 1 : end;
  *end = '\0';
  return item;
}

ml_status ml_split_option(char *item, char **value) {
  char *colon = strchr(item, ':');
  if (!colon || !colon[1])
    return ml_fail(ML_INVALID_ARGUMENT, "option '%s' is not of the form key:value", item);
  *colon = '\0';
  *value = colon + 1;
  return ML_OK;
}

static ml_status apply_item(char *item, const ml_option *options, size_t count, void *settings) {
  char *value;
  ML_TRY(ml_split_option(item, &value));
  for (size_t i = 0; i < count; i++) {
    if (strcmp(item, options[i].name) != 0) continue;
    ml_status status = options[i].apply(settings, value);
    if (status != ML_OK) ml_set_cause("option '%s': %s", item, ml_last_error_cause());
    return status;
  }
  ml_names names = {count ? &options->name : NULL, count, sizeof *options};
  return ml_fail_unknown(names, "option", item);
}

ml_status ml_parse_options(const char *policy, const char *text, const ml_option *options,
                           size_t option_count, void *settings) {
  char *copy = malloc(strlen(text) + 1);
  if (!copy) return ml_fail_no_host_memory();
  ml_status status = ML_OK;
  for (char *rest = ml_squeeze_options(copy, text); *rest && status == ML_OK;) {
    char *item = ml_next_option(&rest);
    if (*item) status = apply_item(item, options, option_count, settings);
  }
  free(copy);
  if (status != ML_OK) ml_set_cause("%s policy: %s", policy, ml_last_error_cause());
  return status;
}

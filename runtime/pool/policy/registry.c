#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/names.h"
#include "core/options.h"
#include "core/sized.h"
#include "pool/policy/custom/custom.h"

/* One row for each. The first is the default. */
#define BUILT_IN_POLICIES(X)                                                                       \
  X(ml_caching_policy)                                                                             \
  X(ml_pytorch_policy)                                                                             \
  X(ml_direct_policy)                                                                              \
  X(ml_rmm_pool_policy)                                                                            \
  X(ml_bfc_policy)                                                                                 \
  X(ml_pytorch_pinned_policy)                                                                      \
  X(ml_planned_policy)

#define DECLARE(policy) extern const ml_policy policy;
#define LIST(policy) &(policy),
BUILT_IN_POLICIES(DECLARE)
static const ml_policy *const policies[] = {BUILT_IN_POLICIES(LIST)};

/* The list only grows, at its head, so it is read with no lock. */
static const ml_custom_policy *_Atomic newest_custom;

const char *ml_replay_policy_name(size_t index) {
  return index < ML_COUNT_OF(policies) ? policies[index]->name : NULL;
}

const char *ml_policy_name(size_t index) {
  for (size_t i = 0; i < ML_COUNT_OF(policies); i++)
    if (!policies[i]->needs_foresight && index-- == 0) return policies[i]->name;
  return NULL;
}

static bool is_recorded_custom(const char *name) {
  return strncmp(name, ML_CUSTOM_PREFIX, strlen(ML_CUSTOM_PREFIX)) == 0;
}

static const ml_policy *find_custom(const char *name) {
  for (const ml_custom_policy *each = atomic_load(&newest_custom); each; each = each->older)
    if (strcmp(name, each->base.name) == 0 || strcmp(name, each->recorded_name) == 0)
      return &each->base;
  return NULL;
}

ml_status ml_find_policy(const char *name, const ml_policy **policy) {
  if (!name) name = policies[0]->name;
  *policy = find_custom(name);
  if (*policy) return ML_OK;
  if (is_recorded_custom(name) || strcasestr(name, ".lua"))
    return ml_fail(ML_INVALID_ARGUMENT,
                   "the trace was made under the policy '%s', and a trace never loads code; pass "
                   "--policy with that file, if you trust it, or with a built-in policy",
                   is_recorded_custom(name) ? name + strlen(ML_CUSTOM_PREFIX) : name);

  const char *names[ML_COUNT_OF(policies)];
  for (size_t i = 0; i < ML_COUNT_OF(policies); i++) names[i] = policies[i]->name;
  size_t index;
  ML_TRY(ml_find_name(ml_name_list(names, ML_COUNT_OF(names)), "policy", name, &index));
  *policy = policies[index];
  return ML_OK;
}

ml_status ml_policy_configure(const ml_policy *policy, const char *options, void **state) {
  *state = calloc(1, policy->state_size + 1);
  if (!*state) return ml_fail_no_host_memory();
  ml_status status = policy->configure ? policy->configure(*state, options)
                                       : ml_parse_options(options, NULL, 0, NULL);
  if (status == ML_OK || status == ML_NO_HOST_MEMORY) return status;
  return ml_fail(status, "%s policy: %s", policy->name, ml_last_error_cause());
}

void ml_policy_destroy_state(const ml_policy *policy, void *state) {
  if (state && policy->destroy) policy->destroy(state);
  free(state);
}

ml_status ml_give_torch_stats(const ml_pool *pool, const char *user, ml_torch_stats *result,
                              size_t size) {
  if (!pool->policy->torch_stats)
    return ml_fail(ML_NOT_SUPPORTED, "only the %s policy keeps these, and %s uses %s",
                   ml_pytorch_policy.name, user, pool->policy->name);
  ml_torch_stats stats = pool->policy->torch_stats(pool);
  return ml_give_sized(result, size, &stats, sizeof stats);
}

static ml_status define(const ml_policy_definition *definition) {
  ML_TRY(ml_require(definition->name));
  ML_TRY(ml_require(definition->place));
  bool is_reserved = !*definition->name || is_recorded_custom(definition->name);
  for (size_t i = 0; i < ML_COUNT_OF(policies); i++)
    is_reserved |= strcasecmp(definition->name, policies[i]->name) == 0;
  if (is_reserved)
    return ml_fail(ML_INVALID_ARGUMENT, "a new policy cannot be named '%s'", definition->name);

  ml_custom_policy *policy = ml_custom_policy_of(definition);
  if (!policy) return ml_fail_no_host_memory();
  policy->older = atomic_load(&newest_custom);
  while (!atomic_compare_exchange_weak(&newest_custom, &policy->older, policy)) {
  }
  return ML_OK;
}

ml_status ml_define_policy_sized(const ml_policy_definition *definition, size_t size) {
  ml_policy_definition copy;
  ml_copy_sized(&copy, sizeof copy, definition, size);
  return ml_finish("define_policy", define(&copy));
}

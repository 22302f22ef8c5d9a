#include "core/error.h"
#include "core/names.h"
#include "pool/policy/policy.h"

/* The first is the default. */
static const ml_policy *const policies[] = {
    &ml_caching_policy,
    &ml_pytorch_policy,
    &ml_direct_policy,
    &ml_rmm_pool_policy,
};

const char *ml_policy_name(size_t index) {
  return index < ML_COUNT_OF(policies) ? policies[index]->name : NULL;
}

ml_status ml_find_policy(const char *name, const ml_policy **policy) {
  const char *names[ML_COUNT_OF(policies)];
  for (size_t i = 0; i < ML_COUNT_OF(policies); i++) names[i] = policies[i]->name;
  size_t index = 0;
  if (name) ML_TRY(ml_find_name(ml_name_list(names, ML_COUNT_OF(names)), "policy", name, &index));
  *policy = policies[index];
  return ML_OK;
}

/* The values of options, read as leniently as PyTorch reads them. */
#ifndef ML_POOL_POLICY_PYTORCH_VALUES_H
#define ML_POOL_POLICY_PYTORCH_VALUES_H

#include "pool/policy/pytorch/settings.h"

/* Up to the last digit, so "64GB" is 64. A negative number wraps. */
ml_status ml_torch_parse_count(const char *text, uint64_t *count);
ml_status ml_torch_parse_power_of_two(const char *text, uint64_t *count);
ml_status ml_torch_parse_real(const char *text, double *number);
ml_status ml_torch_parse_switch(const char *text, bool *is_on);

/* As torch.__version__ has it: "2.13", or "2.13.0+cu130". */
ml_status ml_torch_parse_version(const char *text, ml_torch_version *version);

/* False, with no change, for a value that PyTorch would ignore. */
bool ml_torch_parse_reserve(const char *text, ml_torch_reserve *reserve);

/* These two cut the text up. */
ml_status ml_torch_parse_divisions(char *text, uint64_t divisions[ML_TORCH_INTERVALS]);
ml_status ml_torch_check_classes(char *text);

#endif

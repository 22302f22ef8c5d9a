#include "core/array.h"
#include "core/error.h"
#include "core/names.h"
#include "memlab/units.h"

/* In the order of ml_dtype, from ML_BOOL. */
static const struct {
  const char *name;
  size_t size;
} dtypes[] = {
    {"bool", 1}, {"i8", 1},  {"i16", 2}, {"i32", 4},  {"i64", 8},   {"f16", 2},
    {"f32", 4},  {"f64", 8}, {"c64", 8}, {"bf16", 2}, {"c128", 16},
};

_Static_assert(ML_COUNT_OF(dtypes) == ML_C128, "one row for each dtype");

static ml_status parse_dtype(const char *name, ml_dtype *dtype) {
  ML_TRY(ml_require(name));
  ML_TRY(ml_require(dtype));
  size_t index;
  ML_TRY(ml_find_name(ML_NAMES_OF(dtypes), "dtype", name, &index));
  *dtype = (ml_dtype)(ML_BOOL + index);
  return ML_OK;
}

ml_status ml_parse_dtype(const char *name, ml_dtype *dtype) {
  return ml_finish("parse_dtype", parse_dtype(name, dtype));
}

const char *ml_dtype_name(ml_dtype dtype) {
  return ml_name_at(ML_NAMES_OF(dtypes), (size_t)dtype - ML_BOOL);
}

size_t ml_dtype_size(ml_dtype dtype) {
  return ml_dtype_name(dtype) ? dtypes[dtype - ML_BOOL].size : 0;
}

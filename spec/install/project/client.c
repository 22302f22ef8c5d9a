/* Both C and C++. */
#include <memlab/memlab.h>
#include <stdio.h>

int main(void) {
  ml_device gpu;
  ml_block block;
  ml_scope scope;
  ml_pool_stats stats;
  if (ml_device_open(NULL, &gpu) || ml_scope_open(&scope, "load", gpu, ML_F16, NULL, 0) ||
      ml_alloc(gpu, 3 << 20, NULL, &block) || ml_scope_close(&scope) ||
      ml_memory_stats(gpu, &stats)) {
    puts(ml_last_error());
    return 1;
  }
  printf("requested %s\n", ml_format_size(stats.requested_bytes).text);
  return 0;
}

/* Free buffers stay at exit. The runtime is linked in, so the check below runs after any handler or
 * destructor of its own. No pointer is kept here, so LeakSanitizer shows that the pools keep them.
 */
#include <stdio.h>
#include <unistd.h>

#include "support.h"

static bool has_run;

TEST(a_program_ends_with_a_free_buffer_in_each_pool) {
#ifdef HAS_FAKE_CUDA
  ml_device device = open_device((ml_device_config){.backend = "cuda"});
#else
  ml_device device = open_sim();
#endif
  FOR_EACH_BOUNCE_POOL(pool) {
    ml_buffer buffer = get_buffer(pool, device);
    assert_ok(ml_buffer_release(&buffer));
    assert_buffers(bounce_stats_of(pool), 1, 0, 0);
  }
  has_run = true;
}

__attribute__((destructor(101))) static void check_that_they_are_still_there(void) {
  bool are_kept = true;
  FOR_EACH_BOUNCE_POOL(pool) are_kept &= bounce_stats_of(pool).held_bytes == BUFFER_SIZE;
#ifdef HAS_FAKE_CUDA
  are_kept &= fake_cuda_live("pinned") == 1 && fake_cuda_live("registered") == 1;
#endif
  if (are_kept || !has_run) return;
  fputs("a bounce buffer was freed at exit\n", stderr);
  _exit(1);
}

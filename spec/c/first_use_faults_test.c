/* Every failure of the host in turn, under what a process makes once and then keeps. */
#include "faults/props.h"
#include "faults/scene.h"
#include "first_fit.h"

static void use_for_the_first_time(ml_device_config config) {
  ml_device *device = &props.devices[0];
  ml_block block;
  config.policy = "mine";
  STEP(ml_define_policy(&(ml_policy_definition){.name = config.policy, .place = place_first_fit}));
  STEP(ml_device_open(&config, device));
  STEP(ml_host_device(&props.devices[1]));
  STEP(ml_profiler_create(&props.profiler));
  ml_profiler_start(props.profiler);
  ml_set_current_profiler(props.profiler);
  STEP(ml_scope_open_full(&props.scopes[0], "step", *device, ML_F32, NULL, 0));
  STEP(ml_alloc(*device, 100, NULL, &block));
  STEP(ml_bounce_cache_try_get(ML_BOUNCE_PINNED, *device, &props.buffers[0]));
  ml_buffer_copy copy = {.block = block, .bytes = 1};
  STEP(ml_buffer_download(&props.buffers[0], ml_default_stream(*device), &copy));
  STEP(ml_device_synchronize(*device));
  STEP(ml_buffer_release_after(&props.buffers[0], ml_default_stream(*device)));
}

TEST_ON("sim cuda", a_first_use) { fail_each_first_turn(use_for_the_first_time, config); }

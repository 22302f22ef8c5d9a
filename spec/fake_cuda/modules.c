/* Modules and launches. A module spans its own handle and then one for each of its kernels. */
#include <string.h>

#include "ptx.h"
#include "streams.h"

typedef struct module {
  resource base;
  program *program;
} module;

static void dispose(void *record) { free(((module *)record)->program); }

CUresult fake_cuModuleLoadData(CUmodule *handle, const void *image) {
  ENTER(ModuleLoadData);
  module made = {{MODULE, .owner = current_card(), .dispose = dispose},
                 must(calloc(1, sizeof(program)))};
  CUresult result = decode_ptx(image, made.program);
  if (result != CUDA_SUCCESS) {
    dispose(&made);
    return result;
  }
  made.base.size = 1 + made.program->kernel_count;
  *handle = pointer_to(add_resource(&made.base, sizeof made));
  return CUDA_SUCCESS;
}

CUresult fake_cuModuleUnload(CUmodule handle) {
  ENTER(ModuleUnload);
  module *unloaded = find_start(MODULE, address_of(handle));
  REQUIRE(unloaded, INVALID_HANDLE, "not a live module");
  REQUIRE(unloaded->base.owner == current_card(), INVALID_CONTEXT, "its context is not current");
  remove_resource(&unloaded->base); /* First, so that nothing is launched from it meanwhile. */
  await(work_of(current_card()));
  dispose(unloaded);
  free(unloaded);
  return late_error();
}

CUresult fake_cuModuleGetFunction(CUfunction *function, CUmodule handle, const char *name) {
  ENTER(ModuleGetFunction);
  const module *loaded = find_start(MODULE, address_of(handle));
  REQUIRE(loaded, INVALID_HANDLE, "not a live module");
  for (size_t i = 0; i < loaded->program->kernel_count; i++) {
    if (strcmp(loaded->program->kernels[i].name, name) != 0) continue;
    *function = pointer_to(loaded->base.start + 1 + i);
    return CUDA_SUCCESS;
  }
  return REFUSE(NOT_FOUND, "there is no kernel named %s", name);
}

CUresult fake_cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                             unsigned block_x, unsigned block_y, unsigned block_z,
                             unsigned shared_bytes, CUstream handle, void **arguments,
                             void **extra) {
  ENTER(LaunchKernel);
  stream *on;
  TRY(find_stream(handle, &on));
  const module *loaded = find_overlap(MODULE, address_of(function), 1);
  REQUIRE(loaded && loaded->base.start != address_of(function), INVALID_HANDLE,
          "not a live kernel");
  REQUIRE(loaded->base.owner == current_card() && on->base.owner == current_card(), INVALID_HANDLE,
          "the kernel and the stream must be of the current context");
  REQUIRE(grid_x > 0 && grid_x <= INT32_MAX && block_x > 0 && block_x <= MAX_BLOCK_THREADS,
          INVALID_VALUE, "cannot launch %u blocks of %u threads", grid_x, block_x);
  REQUIRE(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 && shared_bytes == 0,
          INVALID_VALUE, "the kernels have one dimension and no shared memory");
  REQUIRE(arguments && !extra, INVALID_VALUE, "the arguments must be an array of pointers");

  const kernel *launched = &loaded->program->kernels[address_of(function) - loaded->base.start - 1];
  launch job = {.kernel = launched, .blocks = grid_x, .block_threads = block_x};
  for (size_t i = 0; i < launched->parameter_count; i++)
    memcpy(&job.arguments[i], arguments[i], launched->parameter_bytes[i]);
  enqueue(on, run_launch, &job, sizeof job);
  return CUDA_SUCCESS;
}

/* Telling a model's layers from a job's iterations. Both repeat, and layers leave activations,
 * gradients or optimizer state behind, but all their requests are made in one *pass*. */
#include <string.h>

#include "analysis/iterations.h"

/* Any other pass is one line of a `forward`, and has that frame's number added to FORWARD. */
enum { NO_PASS, BACKWARD, UPDATE, LOADING, FORWARD };

static bool is_loading(const char *function) {
  static const char *const loaders[] = {"_apply", "from_pretrained", "load_state_dict"};
  for (size_t i = 0; i < ML_COUNT_OF(loaders); i++)
    if (strcmp(function, loaders[i]) == 0) return true;
  return false;
}

/* Autograd's threads have no Python frames, unless they call a custom function or a hook. */
static uint64_t pass_of(const ml_trace *trace, uint32_t stack) {
  uint64_t pass = stack == ML_NO_STACK ? BACKWARD : NO_PASS;
  for (size_t level = ml_trace_stack_depth(trace, stack); level-- > 0;) {
    ml_frame frame = ml_trace_frame(trace, stack, level);
    const char *function = ml_trace_text(trace, frame.name);
    if (strcmp(function, "backward") == 0 || strstr(function, "autograd::Engine::"))
      return BACKWARD;
    if (strcmp(function, "forward") == 0)
      return FORWARD + (uint64_t)ml_trace_frame_number(trace, stack, level);
    if (is_loading(function)) return LOADING;
    if (strstr(ml_trace_text(trace, frame.file), "optimizer.py")) pass = UPDATE;
  }
  return pass;
}

bool ml_is_one_pass(const ml_trace *trace, const ml_track *track, const ml_division *division) {
  if (division->ends.count < 2 || ml_trace_stack_count(trace) == 1) return false;
  const size_t *middle = &division->ends.items[(division->ends.count - 1) / 2];
  uint64_t shared = NO_PASS;
  for (size_t i = middle[0]; i < middle[1]; i++) {
    if (!ml_begins_block(&track->ops.items[i])) continue;
    uint64_t pass = pass_of(trace, track->ops.items[i].stack);
    if (pass == NO_PASS || (shared != NO_PASS && pass != shared)) return false;
    shared = pass;
  }
  return shared != NO_PASS;
}

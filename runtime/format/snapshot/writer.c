/* Writing a trace as a PyTorch memory snapshot: its settings, each GPU's part, and the keys of
 * memlab's own. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "format/snapshot/document.h"
#include "format/snapshot/gpu_writer.h"

typedef struct writer {
  ml_pickler pickler;
  ml_gpu_writer *gpus, *end; /* One for each track. */
} writer;

/* A GPU's index is its position in a list, so tracks that share one are moved up. */
static ml_status assign_tracks(writer *write) {
  uint32_t device = 0;
  const ml_track *track = write->pickler.trace->tracks.items;
  for (ml_gpu_writer *each = write->gpus; each < write->end; each++, track++, device++) {
    if (track->index > device) device = track->index;
    if (device >= ML_MOST_GPUS)
      return ml_fail(ML_INVALID_ARGUMENT, "a snapshot cannot have GPU %u: the last is %d", device,
                     ML_MOST_GPUS - 1);
    if (!track->has_segments)
      return ml_fail(ML_INVALID_ARGUMENT,
                     "a snapshot needs addresses and segments, which GPU %u's track lacks; "
                     "ml_trace_simulate gives them",
                     track->index);
    *each = (ml_gpu_writer){.pickler = &write->pickler, .track = track, .device = device};
  }
  return ML_OK;
}

static ml_status blame_track(const ml_gpu_writer *gpu, ml_status status) {
  if (status != ML_CORRUPT) return status;
  return ml_fail(ML_INVALID_ARGUMENT, "the addresses of GPU %u contradict each other: %s",
                 gpu->track->index, ml_last_error_cause());
}

static ml_status put_events(writer *write) {
  ml_pickler_word(&write->pickler, WORD_device_traces);
  ml_pickled_list lists = ml_pickler_begin_list(&write->pickler);
  for (ml_gpu_writer *each = write->gpus; each < write->end; each++) {
    while (lists.count < each->device) {
      ml_pickler_begin_item(&lists);
      ml_pickler_begin_list(&write->pickler);
    }
    ml_pickler_begin_item(&lists);
    ML_TRY(blame_track(each, ml_gpu_write_events(each)));
  }
  ml_pickler_end_list(&lists);
  return ML_OK;
}

static ml_status put_segments(writer *write) {
  ml_pickler_word(&write->pickler, WORD_segments);
  ml_pickled_list segments = ml_pickler_begin_list(&write->pickler);
  for (ml_gpu_writer *each = write->gpus; each < write->end; each++)
    ML_TRY(blame_track(each, ml_gpu_write_segments(each, &segments)));
  ml_pickler_end_list(&segments);
  return ML_OK;
}

static ml_status put_annotations(writer *write) {
  ml_pickler *pickler = &write->pickler;
  ml_pickler_word(pickler, WORD_external_annotations);
  ml_pickled_list annotations = ml_pickler_begin_list(pickler);
  for (const ml_gpu_writer *each = write->gpus; each < write->end; each++) {
    for (size_t i = 0; i < each->scopes.count; i++) {
      ml_scope_edge scope = each->scopes.items[i];
      ml_pickler_begin_item(&annotations);
      ml_pickler_begin_dict(pickler);
      ml_put_word(pickler, WORD_stage, scope.stage);
      ML_TRY(ml_put_text(pickler, WORD_name, scope.name));
      ml_put_number(pickler, WORD_device, each->device);
      ml_put_number(pickler, WORD_time_us, scope.time_us);
      if (scope.stage == WORD_RELEASE_POOL) ml_gpu_put_pool(each, WORD_pool_id, scope.pool);
      ml_pickler_end_dict(pickler);
    }
  }
  ml_pickler_end_list(&annotations);
  return ML_OK;
}

/* PyTorch does not record how a private pool was made, and a replay needs to know. */
static void put_pools(writer *write) {
  ml_pickler *pickler = &write->pickler;
  ml_pickled_list pools = {.pickler = pickler};
  for (const ml_gpu_writer *each = write->gpus; each < write->end; each++) {
    for (size_t pool = 1; pool < each->track->pools.count; pool++) {
      ml_private_pool_id id = each->track->pools.items[pool];
      if (!id.no_split && !id.use_on_oom) continue;
      if (pools.count == 0) {
        ml_pickler_word(pickler, WORD_memlab_pools);
        pools = ml_pickler_begin_list(pickler);
      }
      ml_pickler_begin_item(&pools);
      ml_pickler_begin_dict(pickler);
      ml_put_number(pickler, WORD_device, each->device);
      ml_gpu_put_pool(each, WORD_pool_id, (uint16_t)pool);
      ml_put_flag(pickler, WORD_no_split, id.no_split);
      ml_put_flag(pickler, WORD_use_on_oom, id.use_on_oom);
      ml_pickler_end_dict(pickler);
    }
  }
  ml_pickler_end_list(&pools);
}

static bool is_under_pytorch(const ml_trace *trace, const ml_track *track) {
  return strcmp(ml_trace_text(trace, track->policy), "pytorch") == 0;
}

/* A snapshot has one set of settings for all its GPUs. Another policy's would mean nothing. */
static const ml_track *first_torch_track(const ml_trace *trace) {
  static const ml_track none;
  for (size_t i = 0; i < trace->tracks.count; i++)
    if (is_under_pytorch(trace, &trace->tracks.items[i])) return &trace->tracks.items[i];
  return &none;
}

static const char *options_of(const ml_trace *trace) {
  return ml_trace_text(trace, first_torch_track(trace)->options);
}

static void put_settings(ml_pickler *pickler) {
  const char *options = options_of(pickler->trace);
  ml_torch_settings settings = ml_recorded_settings(options);
  const ml_track *track = first_torch_track(pickler->trace);
  ml_option_text asked = {0};
  snprintf(asked.text, sizeof asked.text, "%s", options);
  if (track->lacks_expandable) ml_options_set_expandable(&asked, true);
  ml_pickler_word(pickler, WORD_allocator_settings);
  ml_pickler_begin_dict(pickler);
  ml_put_string(pickler, WORD_PYTORCH_CUDA_ALLOC_CONF, asked.text);
  if (track->policy_release >= ML_MINOR_WITH_STREAM_REUSE)
    ml_put_flag(pickler, WORD_graph_capture_record_stream_reuse, settings.reuses_in_capture);
  if (settings.max_split == ML_TORCH_NO_MAX_SPLIT)
    ml_put_minus_one(pickler, WORD_max_split_size);
  else
    ml_put_number(pickler, WORD_max_split_size, settings.max_split);
  ml_put_float(pickler, WORD_garbage_collection_threshold, settings.collection_threshold);
  ml_put_flag(pickler, WORD_expandable_segments, settings.is_expandable);
  ml_pickler_word(pickler, WORD_roundup_power2_divisions);
  ml_pickler_begin_dict(pickler);
  for (unsigned i = 0; i < ML_TORCH_INTERVALS; i++)
    ml_put_number(pickler, WORD_FIRST_INTERVAL + i, settings.divisions[i]);
  ml_pickler_end_dict(pickler);
  ml_pickler_end_dict(pickler);
}

static bool has_own_settings(const ml_trace *trace, const ml_track *track) {
  return !is_under_pytorch(trace, track) || track->options != first_torch_track(trace)->options;
}

static ml_status put_device(ml_pickler *pickler, const ml_gpu_writer *gpu) {
  const ml_track *track = gpu->track;
  ml_pickler_begin_dict(pickler);
  ml_put_number(pickler, WORD_device, gpu->device);
  if (track->name) ML_TRY(ml_put_text(pickler, WORD_name, track->name));
  if (track->stopped) ML_TRY(ml_put_text(pickler, WORD_stopped, track->stopped));
  if (has_own_settings(pickler->trace, track)) {
    ML_TRY(ml_put_text(pickler, WORD_policy, track->policy));
    ML_TRY(ml_put_text(pickler, WORD_options, track->options));
  }
#define PUT(name)                                                                                  \
  if (track->name) ml_put_number(pickler, WORD_##name, track->name);
  ML_DEVICE_NUMBERS(PUT)
#undef PUT
  if (track->is_captured) {
    ml_put_number(pickler, WORD_capacity, track->capacity);
    ml_put_number(pickler, WORD_overhead, track->overhead);
  }
  ml_pickler_end_dict(pickler);
  if (strlen(ml_trace_text(pickler->trace, track->options)) > ML_LONGEST_OPTIONS)
    pickler->oversize_key = "options";
  return ML_OK;
}

/* What is known of a device that PyTorch's keys cannot say. */
static ml_status put_devices(writer *write) {
  ml_pickler *pickler = &write->pickler;
  ml_pickled_list devices = {.pickler = pickler};
  for (const ml_gpu_writer *each = write->gpus; each < write->end; each++) {
    const ml_track *track = each->track;
    if (!track->name && !track->stopped && !track->limit && !track->unmatched_frees &&
        !track->is_captured && !ml_track_has_unpooled(track) &&
        !has_own_settings(pickler->trace, track))
      continue;
    if (devices.count == 0) {
      ml_pickler_word(pickler, WORD_memlab_devices);
      devices = ml_pickler_begin_list(pickler);
    }
    ml_pickler_begin_item(&devices);
    ML_TRY(put_device(pickler, each));
  }
  ml_pickler_end_list(&devices);
  return ML_OK;
}

static ml_status write_all(writer *write) {
  ML_TRY(assign_tracks(write));
  if (strlen(options_of(write->pickler.trace)) > ML_LONGEST_OPTIONS)
    return ml_fail(ML_INVALID_ARGUMENT, "a snapshot's options can have only %d characters",
                   ML_LONGEST_OPTIONS);
  ml_pickler_begin(&write->pickler);
  ml_pickler_begin_dict(&write->pickler);
  put_settings(&write->pickler);
  ML_TRY(put_events(write));
  ML_TRY(put_segments(write));
  ML_TRY(put_annotations(write));
  put_pools(write);
  ML_TRY(put_devices(write));
  ml_pickler_end_dict(&write->pickler);
  ml_pickler_end(&write->pickler);
  if (!write->pickler.oversize_key) return ML_OK;
  return ml_fail(ML_INVALID_ARGUMENT, "some '%s' is too large for a snapshot",
                 write->pickler.oversize_key);
}

ml_status ml_write_snapshot(const ml_trace *trace, ml_output *output) {
  writer write = {.pickler = {.output = output, .trace = trace},
                  .gpus = calloc(trace->tracks.count + 1, sizeof(ml_gpu_writer))};
  if (!write.gpus) return ml_fail_no_host_memory();
  write.end = write.gpus + trace->tracks.count;
  ml_status status = write_all(&write);
  for (ml_gpu_writer *each = write.gpus; each < write.end; each++) ml_gpu_writer_destroy(each);
  free(write.gpus);
  ml_pickler_destroy(&write.pickler);
  return status;
}

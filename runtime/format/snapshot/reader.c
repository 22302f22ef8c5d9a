/* Reading a PyTorch memory snapshot: its final state and annotations, which are shared out among
 * the GPUs, and then a track for each. gpu.h tells how that is made. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/error.h"
#include "core/numbers.h"
#include "format/formats.h"
#include "format/snapshot/document.h"
#include "format/snapshot/gpu.h"
#include "format/snapshot/maker.h"
#include "format/snapshot/opcodes.h"
#include "format/snapshot/pickler.h"

static ml_status find_gpu(ml_gpu *gpus, const ml_fields *fields, ml_gpu **gpu) {
  uint64_t index = 0;
  ML_TRY(ml_fields_number(fields, WORD_device, &index));
  if (index >= ML_MOST_GPUS)
    return ml_fields_fail(fields, "%s is on GPU %" PRIu64 ", but the last can be %d", fields->what,
                          index, ML_MOST_GPUS - 1);
  *gpu = &gpus[index];
  return ML_OK;
}

/* The oldest snapshots keep the request and the stack in a list of the block's uses. */
static ml_status read_history(const ml_fields *fields, ml_older_block *block) {
  ml_pickle_items history;
  ML_TRY(ml_fields_list(fields, WORD_history, &history));
  if (history.count == 0) return ML_OK;
  ml_fields latest;
  ML_TRY(ml_fields_open(fields->document, history.at[0], "a block's history", history.offset,
                        &latest));
  ML_TRY(ml_fields_number(&latest, WORD_real_size, &block->requested));
  return ml_fields_stack(&latest, &block->stack);
}

static ml_status read_held_block(const ml_fields *fields, ml_older_block block, ml_gpu *gpu) {
  bool is_pending = ml_fields_say(fields, WORD_state, WORD_active_pending_free) ||
                    ml_fields_say(fields, WORD_state, WORD_active_awaiting_free);
  if (!is_pending && !ml_fields_say(fields, WORD_state, WORD_active_allocated))
    return ml_fields_fail(fields, "'state' of a block should be active_allocated, "
                                  "active_pending_free or inactive");
  block.requested = block.size;
  gpu->has_block_histories |= fields->of[WORD_history] != 0;
  ML_TRY(read_history(fields, &block));
  ML_TRY(ml_fields_number(fields, WORD_requested_size, &block.requested));
  ML_TRY(ml_fields_stack(fields, &block.stack));
  ML_TRY(ml_fields_text(fields, WORD_memlab_tag, &block.label));
  if (block.requested > block.size)
    return ml_fields_fail(fields, "a block of %" PRIu64 " bytes holds a request for %" PRIu64,
                          block.size, block.requested);
  return ml_gpu_hold(
      gpu, (ml_held_block){.block = block, .offset = fields->offset, .is_pending = is_pending});
}

static ml_status read_blocks(const ml_fields *owner, const ml_older_segment *segment, ml_gpu *gpu) {
  ml_pickle_items blocks;
  ML_TRY(ml_fields_require(owner, WORD_blocks));
  ML_TRY(ml_fields_list(owner, WORD_blocks, &blocks));
  uint64_t next = segment->address, end = next + segment->size;
  for (size_t i = 0; i < blocks.count; i++) {
    ml_fields fields;
    ml_older_block block = {.address = next, .stream = segment->stream, .pool = segment->pool};
    ML_TRY(ml_fields_open(owner->document, blocks.at[i], "a block", blocks.offset, &fields));
    ML_TRY(ml_fields_require(&fields, WORD_size));
    ML_TRY(ml_fields_number(&fields, WORD_size, &block.size));
    ML_TRY(ml_fields_number(&fields, WORD_address, &block.address));
    if (block.address != next || block.size == 0 || block.size > end - next)
      return ml_fields_fail(&fields,
                            "a block of %" PRIu64 " bytes at 0x%" PRIx64
                            " does not fit next in its segment, at 0x%" PRIx64,
                            block.size, block.address, next);
    if (!ml_fields_say(&fields, WORD_state, WORD_inactive))
      ML_TRY(read_held_block(&fields, block, gpu));
    next += block.size;
  }
  if (next == end) return ML_OK;
  return ml_fields_fail(owner, "a segment's blocks leave %" PRIu64 " of its bytes uncovered",
                        end - next);
}

static ml_status describe_segment(const ml_fields *fields, ml_older_segment *segment) {
  ML_TRY(ml_fields_require(fields, WORD_address));
  ML_TRY(ml_fields_require(fields, WORD_total_size));
  ML_TRY(ml_fields_number(fields, WORD_address, &segment->address));
  ML_TRY(ml_fields_number(fields, WORD_total_size, &segment->size));
  ML_TRY(ml_fields_stream(fields, &segment->stream));
  ML_TRY(ml_fields_pool(fields, WORD_segment_pool_id, &segment->pool));
  ML_TRY(ml_fields_flag(fields, WORD_is_expandable, &segment->is_expandable));
  ML_TRY(ml_fields_expect(fields, WORD_segment_type, ML_PICKLE_STRING));
  segment->is_large = fields->of[WORD_segment_type]
                          ? !ml_fields_say(fields, WORD_segment_type, WORD_small)
                          : segment->size != 2 * ML_MIB;
  return ml_fields_stack(fields, &segment->stack);
}

static ml_status read_segment(ml_gpu *gpus, const ml_fields *fields) {
  ml_gpu *gpu = NULL;
  ml_range range = {.is_class_known = true};
  ML_TRY(find_gpu(gpus, fields, &gpu));
  ML_TRY(describe_segment(fields, &range.segment));
  ml_status status = ml_ranges_add(&gpu->segments, range);
  if (status == ML_CORRUPT) return ml_fields_fail(fields, "%s", ml_last_error_cause());
  ML_TRY(status);
  gpu->is_expandable |= range.segment.is_expandable;
  return read_blocks(fields, &range.segment, gpu);
}

static ml_status read_annotation(ml_gpu *gpus, const ml_fields *fields) {
  /* One that was made before any GPU was in use is on device -1. */
  if (ml_pickle_type_of(fields->of[WORD_device]) == ML_PICKLE_INTEGER) return ML_OK;
  ml_gpu *gpu = NULL;
  ML_TRY(find_gpu(gpus, fields, &gpu));
  bool begins_graph = ml_fields_say(fields, WORD_stage, WORD_BEGIN_GRAPH);
  ml_annotation annotation = {
      .time_us = ML_NO_TIME,
      .position = gpu->annotations.count,
      .is_start = begins_graph || ml_fields_say(fields, WORD_stage, WORD_START),
      .is_of_graph = begins_graph || ml_fields_say(fields, WORD_stage, WORD_END_GRAPH)};
  ML_TRY(ml_fields_time(fields, &annotation.time_us));
  ML_TRY(ml_fields_text(fields, WORD_name, &annotation.name));
  if (ml_fields_say(fields, WORD_stage, WORD_RELEASE_POOL))
    ML_TRY(ml_fields_pool(fields, WORD_pool_id, &annotation.released_pool));
  bool has_stage = annotation.is_start || annotation.is_of_graph || annotation.released_pool ||
                   ml_fields_say(fields, WORD_stage, WORD_END);
  if (!has_stage || annotation.time_us == ML_NO_TIME) return ML_OK;
  return ml_array_append(&gpu->annotations, annotation);
}

static int compare_times(const void *left, const void *right) {
  const ml_annotation *a = left, *b = right;
  return a->time_us != b->time_us ? ml_compare(a->time_us, b->time_us)
                                  : ml_compare(a->position, b->position);
}

/* ---- The whole snapshot ---- */

enum { MOST_UNKNOWN_ACTIONS = 8 };

typedef struct reader {
  ml_document document;
  ml_gpu gpus[ML_MOST_GPUS];
  ml_option_text options;
  uint64_t epoch_us;
  ml_pickle_value unknown_actions[MOST_UNKNOWN_ACTIONS]; /* That have had their warning. */
} reader;

static ml_status open_root(ml_document *document, ml_fields *root) {
  ml_pickle_value value = document->pickle.root;
  if (ml_pickle_type_of(value) == ML_PICKLE_SEQUENCE) { /* From torch.cuda.memory_snapshot(). */
    *root = (ml_fields){.document = document, .of = {[WORD_segments] = value}};
    return ML_OK;
  }
  ML_TRY(ml_fields_open(document, value, "the pickled object", 0, root));
  return ml_fields_require(root, WORD_segments);
}

static ml_status read_event_lists(reader *read, const ml_fields *root) {
  ml_document *document = &read->document;
  ml_pickle_items lists;
  ML_TRY(ml_fields_list(root, WORD_device_traces, &lists));
  uint64_t total = 0;
  for (size_t index = 0; index < lists.count; index++) {
    ml_pickle_items events;
    ML_TRY(ml_document_list(document, lists.at[index], "a GPU's events", lists.offset, &events));
    if (events.count == 0) continue;
    if (index >= ML_MOST_GPUS)
      return ml_input_fail(document->input, events.offset,
                           "events are on GPU %zu, but the last can be %d", index,
                           ML_MOST_GPUS - 1);
    total += events.count;
    ML_TRY(ml_at_byte(document->input, events.offset, ml_check_events(document->input, total)));
    ML_TRY(ml_document_claim_events(document, events, &read->gpus[index].events.first));
    read->gpus[index].events.count = events.count;
  }
  for (ml_gpu *gpu = read->gpus; gpu < read->gpus + ML_MOST_GPUS; gpu++)
    if (gpu->events.count > 0) gpu->events.items = document->events.items + gpu->events.first;
  return ML_OK;
}

static ml_status warn_of_action(reader *read, ml_pickle_value action) {
  for (size_t i = 0; i < MOST_UNKNOWN_ACTIONS && read->unknown_actions[i] != action; i++) {
    if (read->unknown_actions[i]) continue;
    read->unknown_actions[i] = action;
    return ml_trace_warn(read->document.trace, "events with the unknown action '%s' were ignored",
                         ml_pickle_excerpt(&read->document.pickle, action).text);
  }
  return ML_OK;
}

static ml_status survey_events(reader *read, ml_gpu *gpu, ml_track *track) {
  uint64_t earliest = ML_NO_TIME;
  for (size_t i = 0; i < gpu->events.count; i++) {
    const ml_snapshot_event *event = ml_gpu_event(gpu, i);
    earliest = ml_min(earliest, event->time_us);
    if (event->action == WORD_action)
      ML_TRY(warn_of_action(read, event->address));
    else
      gpu->actions |= 1U << (event->action - WORD_alloc);
  }
  gpu->is_expandable |= ml_gpu_has(gpu, WORD_segment_map) || ml_gpu_has(gpu, WORD_segment_unmap);
  track->has_events = gpu->events.count > 0;
  track->has_times = earliest != ML_NO_TIME;
  if (track->has_times && gpu->annotations.count > 0) {
    qsort(gpu->annotations.items, gpu->annotations.count, sizeof(ml_annotation), compare_times);
    earliest = ml_min(earliest, gpu->annotations.items[0].time_us);
  }
  read->epoch_us = ml_min(read->epoch_us, earliest);
  return ML_OK;
}

static ml_status add_tracks(reader *read) {
  ml_trace *trace = read->document.trace;
  read->epoch_us = ML_NO_TIME;
  for (uint32_t index = 0; index < ML_MOST_GPUS; index++) {
    ml_gpu *gpu = &read->gpus[index];
    if (gpu->events.count == 0 && gpu->segments.count == 0) continue;
    const ml_input *input = read->document.input;
    ML_TRY(ml_at_byte(input, 0, ml_check_devices(&input->limits, trace->tracks.count + 1)));
    ml_track *track;
    ML_TRY(ml_trace_add_track(trace, index, &track));
    track->has_segments = true;
    ML_TRY(ml_trace_intern_text(trace, "pytorch", &track->policy));
    ML_TRY(survey_events(read, gpu, track));
  }
  for (size_t i = 0; i < trace->tracks.count; i++)
    read->gpus[trace->tracks.items[i].index].track = &trace->tracks.items[i];
  trace->epoch_ns = read->epoch_us == ML_NO_TIME ? 0 : read->epoch_us * 1000;
  return ML_OK;
}

static void forget_addresses(ml_track *track) {
  for (size_t i = 0; i < track->older_blocks.count; i++) track->older_blocks.items[i].address = 0;
  for (size_t i = 0; i < track->ops.count; i++) {
    ml_op *op = &track->ops.items[i];
    if (op->kind != ML_OP_FAILED_ALLOC) op->address = op->slack = 0;
  }
}

/* A capture's times only put its events and scopes in order. */
static void forget_times(ml_track *track) {
  for (size_t i = 0; i < track->ops.count; i++) track->ops.items[i].time_ns = 0;
  track->has_times = false;
}

static ml_status fill_track(reader *read, ml_track *track) {
  ml_trace *trace = read->document.trace;
  ml_gpu *gpu = &read->gpus[track->index];
  ml_option_text options = read->options;
  if (gpu->own_policy == track->policy)
    snprintf(options.text, sizeof options.text, "%s", ml_trace_text(trace, gpu->own_options));
  if (gpu->version)
    ml_options_override(&options, ML_TORCH_VERSION_OPTION, ml_trace_text(trace, gpu->version));
  if (gpu->fraction)
    ml_options_override(&options, ML_TORCH_SET_FRACTION_OPTION,
                        ml_trace_text(trace, gpu->fraction));
  if (gpu->is_expandable || ml_gpu_has(gpu, WORD_segment_alloc))
    ml_options_set_expandable(&options, gpu->is_expandable);
  track->lacks_expandable = options.lacks_expandable || gpu->has_block_histories;
  track->policy_release = options.torch_minor;
  ML_TRY(ml_trace_intern_text(trace, options.text, &track->options));
  gpu->settings = ml_recorded_settings(options.text);

  ML_TRY(ml_gpu_find_start(gpu));
  ML_TRY(ml_gpu_make_ops(gpu));
  if (track->is_captured) forget_times(track);
  if (gpu->own_policy) track->policy = gpu->own_policy;
  if (track->has_segments)
    ML_TRY(ml_track_explain_releases(trace, track));
  else
    forget_addresses(track);
  if (gpu->own_policy) track->options = gpu->own_options;
  return ML_OK;
}

/* A snapshot that memlab wrote also says what PyTorch's keys cannot, of pools and of devices. */
static ml_status read_pool(ml_gpu *gpus, const ml_fields *fields) {
  ml_gpu *gpu = NULL;
  uint16_t pool = 0;
  ML_TRY(find_gpu(gpus, fields, &gpu));
  ML_TRY(ml_fields_pool(fields, WORD_pool_id, &pool));
  uint32_t number = ml_map_get(&gpu->pool_numbers, pool);
  if (number == ML_MAP_NONE) return ML_OK;
  ML_TRY(ml_fields_flag(fields, WORD_no_split, &gpu->track->pools.items[number].no_split));
  return ml_fields_flag(fields, WORD_use_on_oom, &gpu->track->pools.items[number].use_on_oom);
}

/* Only a capture knows its card. */
static ml_status read_card(const ml_fields *fields, ml_track *track) {
  ML_TRY(ml_fields_number(fields, WORD_capacity, &track->capacity));
  track->is_captured = track->capacity > 0;
  return track->is_captured ? ml_fields_number(fields, WORD_overhead, &track->overhead) : ML_OK;
}

static ml_status read_device(ml_gpu *gpus, const ml_fields *fields) {
  ml_gpu *gpu = NULL;
  ML_TRY(find_gpu(gpus, fields, &gpu));
  ml_track *track = gpu->track;
  if (!track) return ML_OK;
  ML_TRY(ml_fields_text(fields, WORD_name, &track->name));
  ML_TRY(ml_fields_text(fields, WORD_stopped, &track->stopped));
#define READ(name) ML_TRY(ml_fields_number(fields, WORD_##name, &track->name));
  ML_DEVICE_NUMBERS(READ)
#undef READ
  ML_TRY(read_card(fields, track));
  ML_TRY(ml_fields_text(fields, WORD_version, &gpu->version));
  ML_TRY(ml_fields_text(fields, WORD_fraction, &gpu->fraction));
  if (!fields->of[WORD_policy]) return ML_OK;
  ML_TRY(ml_fields_text(fields, WORD_policy, &gpu->own_policy));
  ML_TRY(ml_fields_text(fields, WORD_options, &gpu->own_options));
  const char *options = ml_trace_text(fields->document->trace, gpu->own_options);
  if (strnlen(options, ML_LONGEST_OPTIONS + 1) <= ML_LONGEST_OPTIONS) return ML_OK;
  return ml_fields_fail(fields, "options can have only %d characters", ML_LONGEST_OPTIONS);
}

/* Of a list of dicts, each about one GPU. */
static ml_status read_each(reader *read, const ml_fields *root, ml_word key, const char *what,
                           ml_status read_one(ml_gpu *gpus, const ml_fields *fields)) {
  ml_pickle_items dicts;
  ML_TRY(ml_fields_list(root, key, &dicts));
  for (size_t i = 0; i < dicts.count; i++) {
    ml_fields fields;
    ML_TRY(ml_fields_open(&read->document, dicts.at[i], what, dicts.offset, &fields));
    ML_TRY(read_one(read->gpus, &fields));
  }
  return ML_OK;
}

static ml_status warn_of_later_dumps(const ml_document *document) {
  ml_input *input = document->input;
  ML_TRY(ml_input_peek(input, 1));
  if (ml_input_available(input) == 0 || *input->next != PICKLE_PROTO) return ML_OK;
  return ml_trace_warn(document->trace,
                       "only the file's first dump was read; another starts at byte %" PRIu64
                       ", and needs a file of its own",
                       ml_input_offset(input));
}

static ml_status read_all(reader *read) {
  ml_document *document = &read->document;
  ML_TRY(ml_document_load(document));
  ML_TRY(warn_of_later_dumps(document));
  ml_fields root;
  ML_TRY(open_root(document, &root));
  ML_TRY(ml_check_maker(&root));
  document->tells_of_pools = root.of[WORD_memlab_pools];
  ML_TRY(ml_read_options(&root, &read->options));
  ML_TRY(read_each(read, &root, WORD_segments, "a segment", read_segment));
  ML_TRY(read_each(read, &root, WORD_external_annotations, "an annotation", read_annotation));
  ML_TRY(read_event_lists(read, &root));

  ML_TRY(add_tracks(read));
  ML_TRY(read_each(read, &root, WORD_memlab_devices, "a device", read_device));
  for (size_t i = 0; i < document->trace->tracks.count; i++)
    ML_TRY(fill_track(read, &document->trace->tracks.items[i]));
  return read_each(read, &root, WORD_memlab_pools, "a private pool", read_pool);
}

static void destroy_gpu(ml_gpu *gpu) {
  free(gpu->own_events);
  free(gpu->annotations.items);
  ml_range_tree_destroy(&gpu->segments);
  free(gpu->blocks.items);
  ml_map_destroy(&gpu->block_at);
  free(gpu->hindsight);
  free(gpu->known_sizes.items);
  ml_map_destroy(&gpu->stream_numbers);
  ml_map_destroy(&gpu->pool_numbers);
}

static ml_status read_snapshot(ml_input *input, ml_trace *trace) {
  reader *read = calloc(1, sizeof *read);
  if (!read) return ml_fail_no_host_memory();
  read->document = (ml_document){.input = input, .trace = trace};
  for (size_t index = 0; index < ML_MOST_GPUS; index++)
    read->gpus[index].document = &read->document;
  ml_status status = read_all(read);
  for (size_t index = 0; index < ML_MOST_GPUS; index++) destroy_gpu(&read->gpus[index]);
  ml_document_destroy(&read->document);
  free(read);
  return status;
}

static ml_status recognise(ml_span head, bool *is_its_own) {
  *is_its_own = ml_span_take(&head, (char)PICKLE_PROTO);
  return ML_OK;
}

/* Python puts a frame's header or a memo's entry among these bytes, and memlab does not. */
static bool is_foreign(ml_span head) {
  return !ml_span_take_bytes(&head, "\x80\x04}(\x8C\x12"
                                    "allocator_settings");
}

const ml_format ml_snapshot_format = {
    .name = "snapshot",
    .title = "PyTorch memory snapshot",
    .noun = "a snapshot",
    .plural = "PyTorch memory snapshots",
    .extensions = {"pickle", "pkl"},
    .recognise = recognise,
    .is_binary = true,
    .read = read_snapshot,
    .is_foreign = is_foreign,
    .write = ml_write_snapshot,
};

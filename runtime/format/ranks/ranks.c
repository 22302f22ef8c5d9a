#include "format/ranks/ranks.h"

#include <errno.h>
#include <stdlib.h>

#include "core/numbers.h"
#include "core/progress.h"
#include "format/log/log.h"
#include "format/ranks/members.h"
#include "format/ranks/names.h"
#include "trace/derive.h"
#include "trace/store.h"

#define RESIDENT_OPS (32 * ML_MIB / sizeof(ml_op)) /* Any more go to the store. */

enum { MOST_WARNINGS = 16 }; /* Of each kind. */

typedef struct file {
  ml_rank_name name;
  enum { OTHER, RECORDING, SUPERSEDED, UNREADABLE } state;
  char *cause; /* Why it is no recording. */
  bool has_format;

  /* Of a recording. */
  size_t first_track, end_track, main_track;
  uint64_t epoch_ns;
} file;

typedef struct job {
  ml_input *whole;
  ml_members members;
  file *files; /* By member. */
  ml_trace *trace;
  size_t recordings;
  ml_map writers, patterns; /* Of the recordings, each to the position of one. */
  uint64_t events, phrases, unpacked, expanded;
} job;

#define FOR_EACH_FILE(each, self)                                                                  \
  for (file * (each) = (self)->files; (each) < (self)->files + (self)->members.list.count; (each)++)

static const ml_member *member_of(const job *self, const file *each) {
  return &self->members.list.items[each - self->files];
}

static bool is_files_fault(ml_status status) {
  return status == ML_BAD_INPUT || status == ML_SYSTEM_ERROR;
}

/* ---- Limits, which hold for all the files together as well as for each ---- */

static void count_and_close(job *self, ml_input *input, bool is_log) {
  uint64_t unpacked = input->gzip || input->source.read ? ml_input_end_offset(input) : 0;
  self->unpacked += unpacked;
  self->expanded += is_log ? unpacked / ML_LOG_EXPANSION : unpacked;
  if (self->whole->is_folder) self->whole->stored_bytes += input->stored_bytes;
  ml_input_close(input);
}

static ml_status check_totals(const job *self) {
  const ml_input *whole = self->whole;
  ml_status status = ml_input_check_unpacked(whole, self->unpacked);
  if (status == ML_OK) status = ml_input_check_expansion(whole, self->expanded);
  if (status == ML_OK) status = ml_check_events(whole, self->events);
  if (status == ML_OK) status = ml_check_phrases(whole, self->phrases);
  if (status == ML_OK) status = ml_check_devices(&whole->limits, self->trace->tracks.count);
  return status == ML_OK ? ML_OK : ml_fail(status, "%s: %s", whole->name, ml_last_error_cause());
}

/* ---- Recordings ---- */

/* Each dump leaves a marker on every GPU that its process can see. */
static bool is_used(const ml_track *track) {
  return track->ops.count + track->older_blocks.count + track->older_segments.count > 0;
}

/* A rank may also have touched another's GPU. Its own is the one that it used most. */
static ml_status add_tracks(job *self, file *each, ml_trace *own) {
  ml_trace *trace = self->trace;
  uint32_t name;
  ML_TRY(ml_trace_intern_text(trace, member_of(self, each)->name, &name));
  each->main_track = each->first_track = trace->tracks.count;
  ML_TRY(ml_move_tracks(own, is_used, trace));
  each->end_track = trace->tracks.count;
  for (size_t i = each->first_track; i < each->end_track; i++) {
    ml_track *track = &trace->tracks.items[i];
    track->file = name;
    if (track->block_count > trace->tracks.items[each->main_track].block_count)
      each->main_track = i;
    self->events += track->ops.count + track->older_blocks.count;
    if (self->events > RESIDENT_OPS) ML_TRY(ml_store_ops(trace, track));
  }
  return ML_OK;
}

static ml_status add_recording(job *self, file *each, ml_trace *own) {
  ml_trace *trace = self->trace;
  ML_TRY(add_tracks(self, each, own));
  if (each->first_track == each->end_track) return ML_OK;
  each->state = RECORDING;
  each->epoch_ns = own->epoch_ns;
  ML_TRY(ml_map_put(&self->writers, each->name.writer, (uint32_t)(each - self->files)));
  ML_TRY(ml_map_put(&self->patterns, each->name.pattern, (uint32_t)(each - self->files)));

  /* A .trace can hold any other. */
  bool is_mixed = self->recordings++ > 0 && strcmp(trace->format, own->format) != 0;
  trace->format = is_mixed ? ml_text_format.name : own->format;
  for (size_t i = 0; i < own->warnings.count && trace->warnings.count < MOST_WARNINGS; i++) {
    const char *warning = own->warnings.items[i], *path = member_of(self, each)->path;
    ML_TRY(strstr(warning, path) ? ml_trace_warn(trace, "%s", warning)
                                 : ml_trace_warn(trace, "%s: %s", path, warning));
  }
  return ML_OK;
}

/* The cause is a stand-in if there was no memory to word it. */
static ml_status keep_cause(file *each) {
  each->cause = errno == ENOMEM ? NULL : ml_take_cause();
  return each->cause ? ML_OK : ml_fail_no_host_memory();
}

static ml_status read_recording(job *self, file *each) {
  const ml_member *member = member_of(self, each);
  const ml_format *format = NULL;
  ml_trace *own = NULL;
  ml_input input;
  errno = 0;
  ml_status status = ml_member_open(&self->members, member, self->whole->limits, &input);
  if (status == ML_OK) status = ml_identify(&input, &format);
  each->has_format = status == ML_OK && format != &ml_text_format;
  if (status == ML_OK) status = ml_read_trace(&input, format, &own);
  count_and_close(self, &input, false);
  if (is_files_fault(status)) {
    each->state = UNREADABLE;
    status = keep_cause(each);
  } else if (status == ML_OK) {
    status = add_recording(self, each, own);
  }
  ml_trace_destroy(own);
  if (status != ML_OK || each->state != OTHER || !each->has_format) return status;
  ml_set_cause("%s: no memory is in use in it", member->path);
  return keep_cause(each);
}

/* From the last, so that no earlier dump of a rank is even opened. */
static ml_status read_recordings(job *self) {
  size_t count = self->members.list.count;
  for (size_t done = 0; done < count; done++) {
    file *each = &self->files[count - 1 - done];
    each->name = ml_read_rank_name(member_of(self, each)->name);
    if (ml_map_get(&self->writers, each->name.writer) != ML_MAP_NONE)
      each->state = SUPERSEDED;
    else
      ML_TRY(read_recording(self, each));
    ML_TRY(check_totals(self));
    ml_progress_update(ML_LOADING, done, count);
  }
  return ML_OK;
}

/* ---- The files that gave no recording ---- */

/* A job leaves many other files, pickles among them. A rank's is named as the other ranks' are. */
static bool is_named_as_rank(const job *self, const file *each) {
  return ml_map_get(&self->patterns, each->name.pattern) != ML_MAP_NONE;
}

static ml_status account_for_rest(job *self, bool may_lack_ranks) {
  size_t lost = 0, others = 0, earlier = 0;
  const file *example = NULL;
  FOR_EACH_FILE(each, self) {
    bool is_rank = is_named_as_rank(self, each);
    if (is_rank && each->state == SUPERSEDED) {
      earlier++;
      example = &self->files[ml_map_get(&self->writers, each->name.writer)];
    } else if (is_rank && each->state == UNREADABLE) {
      if (!may_lack_ranks)
        return ml_fail(ML_BAD_INPUT, "%s; only 'memlab explain' goes on without a rank",
                       each->cause);
      if (lost++ < MOST_WARNINGS) ML_TRY(ml_trace_warn(self->trace, "left out %s", each->cause));
    } else if (each->has_format && each->cause && others++ < MOST_WARNINGS) {
      ML_TRY(ml_trace_warn(self->trace, "passed over %s", each->cause));
    }
  }
  self->trace->lost_files = lost;
  if (earlier == 0) return ML_OK;
  return ml_trace_warn(self->trace,
                       "only each rank's latest recording was read, such as %s, and not %zu more",
                       member_of(self, example)->path, earlier);
}

/* The likeliest to have been meant is in a format, or else has a rank in its name. */
static ml_status refuse_whole(const job *self, bool reads_logs) {
  const char *cause = NULL;
  int best = -1;
  FOR_EACH_FILE(each, self) {
    int likelihood = 2 * each->has_format + (each->name.ranks[ML_LABELLED] != ML_NO_RANK);
    if (!each->cause || likelihood <= best) continue;
    cause = each->cause;
    best = likelihood;
  }
  return ml_fail(ML_BAD_INPUT, "%s: this %s has no recording%s%s%s", self->whole->name,
                 self->whole->is_folder ? "folder" : "zip archive",
                 reads_logs ? ", and no log with an out-of-memory message" : "", cause ? ". " : "",
                 cause ? cause : "");
}

/* That it could not be searched to its end says more than why it is no recording. */
static ml_status pass_over_log(file *each) {
  free(each->cause);
  each->has_format = true;
  return keep_cause(each);
}

static ml_status read_log(job *self, file *each, ml_log *log) {
  const ml_member *member = member_of(self, each);
  const ml_format *format = NULL;
  ml_log own = {0};
  ml_input input;
  ml_status status = ml_member_open(&self->members, member, self->whole->limits, &input);
  if (status == ML_OK) status = ml_identify(&input, &format);
  bool is_text = format == &ml_text_format || format == &ml_unknown_text;
  errno = 0;
  if (is_text) status = ml_scan_log(&input, &own);
  count_and_close(self, &input, true);
  self->phrases += own.phrases;
  uint32_t rank = each->name.ranks[ML_LABELLED];
  if (status == ML_OK)
    status =
        ml_log_add(log, &own, member->name, rank == ML_NO_RANK ? ML_LOG_NO_NUMBER : (int64_t)rank);
  else if (is_text && is_files_fault(status))
    status = pass_over_log(each);
  ml_log_destroy(&own);
  return status == ML_OK || is_files_fault(status) ? check_totals(self) : status;
}

/* ---- Numbering ---- */

/* After the clues in the names come the GPU's own index, and the file's position. */
enum { OWN_INDEX = ML_RANK_CLUES, POSITION };

static uint32_t rank_by(const job *self, const file *each, int clue, uint32_t position) {
  if (clue == POSITION) return position;
  if (clue == OWN_INDEX) return self->trace->tracks.items[each->main_track].index;
  return clue == ML_LABELLED || self->recordings > 1 ? each->name.ranks[clue] : ML_NO_RANK;
}

static ml_status tells_apart(const job *self, int clue, bool *does) {
  ml_map seen = {0};
  ml_status status = ML_OK;
  *does = true;
  FOR_EACH_FILE(each, self) {
    if (each->state != RECORDING || !*does || status != ML_OK) continue;
    uint32_t rank = rank_by(self, each, clue, 0);
    *does = rank <= INT32_MAX && ml_map_get(&seen, rank) == ML_MAP_NONE;
    status = ml_map_put(&seen, rank, 0);
  }
  ml_map_destroy(&seen);
  return status;
}

static ml_status number_tracks(job *self) {
  int clue = ML_LABELLED;
  for (bool is_enough; clue < POSITION; clue++) {
    ML_TRY(tells_apart(self, clue, &is_enough));
    if (is_enough) break;
  }
  if (clue == OWN_INDEX && self->recordings == 1) return ML_OK;

  ml_track *tracks = self->trace->tracks.items;
  uint32_t position = 0, next = 0;
  FOR_EACH_FILE(each, self) {
    if (each->state != RECORDING) continue;
    tracks[each->main_track].index = rank_by(self, each, clue, position++);
    next = (uint32_t)ml_max(next, tracks[each->main_track].index + 1);
  }
  FOR_EACH_FILE(each, self) {
    for (size_t i = each->first_track; i < each->end_track; i++) {
      tracks[i].is_rank = i == each->main_track;
      if (!tracks[i].is_rank) tracks[i].index = next++;
    }
  }
  if (clue < POSITION) return ML_OK;
  return ml_trace_warn(self->trace,
                       "%s: the files' names do not tell their ranks apart, so they are numbered "
                       "in order, as one job's",
                       self->whole->name);
}

/* So that the ranks' events line up. A recording with relative times keeps them. */
static void share_epoch(const job *self) {
  ml_trace *trace = self->trace;
  FOR_EACH_FILE(each, self) {
    if (each->epoch_ns && (!trace->epoch_ns || each->epoch_ns < trace->epoch_ns))
      trace->epoch_ns = each->epoch_ns;
  }
  FOR_EACH_FILE(each, self) {
    uint64_t delay = each->epoch_ns ? each->epoch_ns - trace->epoch_ns : 0;
    for (size_t i = each->first_track; delay > 0 && i < each->end_track; i++) {
      ml_track *track = &trace->tracks.items[i];
      ml_store_turn_to(trace, track);
      for (size_t op = 0; track->has_times && op < track->ops.count; op++)
        track->ops.items[op].time_ns =
            ml_clamp_bytes((ml_byte_sum)track->ops.items[op].time_ns + delay);
    }
  }
}

static int compare_indices(const void *left, const void *right) {
  return ml_compare(((const ml_track *)left)->index, ((const ml_track *)right)->index);
}

/* ---- The whole ---- */

static ml_status read_job(job *self, ml_log *log) {
  ML_TRY(ml_members_open(self->whole, &self->members));
  self->files = calloc(self->members.list.count + 1, sizeof *self->files);
  if (!self->files) return ml_fail_no_host_memory();
  ML_TRY(ml_trace_create(ml_text_format.name, NULL, &self->trace));
  self->trace->symbols->max_expansion = self->whole->limits.max_expansion;
  ML_TRY(read_recordings(self));
  FOR_EACH_FILE(each, self) {
    if (log && each->state != RECORDING && !each->has_format && !is_named_as_rank(self, each))
      ML_TRY(read_log(self, each, log));
  }
  if (self->recordings == 0 && !(log && log->messages.count > 0)) return refuse_whole(self, log);

  ML_TRY(account_for_rest(self, log));
  if (self->recordings == 0) return ML_OK;
  ML_TRY(number_tracks(self));
  share_epoch(self);
  qsort(self->trace->tracks.items, self->trace->tracks.count, sizeof(ml_track), compare_indices);
  return ML_OK;
}

ml_status ml_read_ranks(ml_input *whole, ml_trace **trace, ml_log *log) {
  job self = {.whole = whole};
  ml_status status = read_job(&self, log);
  *trace = self.trace;
  for (size_t i = 0; self.files && i < self.members.list.count; i++) free(self.files[i].cause);
  free(self.files);
  ml_members_close(&self.members);
  ml_map_destroy(&self.writers);
  ml_map_destroy(&self.patterns);
  return status;
}

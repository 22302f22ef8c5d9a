/* The one pass over a log, and the choice of what is kept. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/hash.h"
#include "core/numbers.h"
#include "format/log/message.h"
#include "format/log/plain.h"

enum {
  WINDOW_SIZE = 256 * 1024,
  OPENINGS = 64,        /* Pieces that are remembered: enough for many ranks that write at once. */
  SHORTEST_TABLE = 256, /* No heading is so soon after another. */

  /* What a phrase counts as, since it is parsed. */
  EVENTS_OF_A_PHRASE = 10,
  EXPANSION_OF_A_PHRASE = 128,

  /* The search for the rest of messages may pass over this much, and one byte in so many read. */
  FREE_PASSING_OVER = 4 << 20,
  READ_PER_PASSED_OVER = 64,
};

/* Of offsets in the log. */
typedef struct stretch {
  uint64_t start, end;
} stretch;

typedef struct table_slots {
  size_t seen; /* Tables so far, of which the last are in these positions. */
  size_t positions[ML_LOG_TABLES];
} table_slots;

typedef struct scanner {
  ml_log *log;
  ml_anchor_index index;
  uint64_t max_expansion;

  ml_span window;
  uint64_t window_offset;
  const char *counted; /* Up to where, in the window, lines have been counted. */
  uint64_t line;

  stretch openings[OPENINGS]; /* A ring of those that have been read. */
  size_t opening_count;
  uint64_t openings_end;
  uint64_t passed_over;

  ml_map positions;     /* Of the messages, by their hashes. */
  ml_map sender_counts; /* How many of them each has. */
  ml_message last;      /* If its count is not 0, the latest that there was no room for. */
  bool has_failed;      /* Whether an allocator's message has been seen. */

  table_slots tables[ML_TABLE_KINDS][2]; /* Before that, and after. */
  uint64_t next_table;
} scanner;

static uint64_t offset_of(const scanner *s, const char *at) {
  return s->window_offset + (uint64_t)(at - s->window.start);
}

static uint64_t count_newlines(const char *at, const char *end) {
  enum { ROUNDS = 64, BATCH = ROUNDS * sizeof(ml_lanes) };
  uint64_t count = 0;
  for (; end - at >= BATCH; at += BATCH) {
    ml_lanes sums = {0}, bytes;
#pragma GCC unroll 4
    for (size_t round = 0; round < ROUNDS; round++) {
      memcpy(&bytes, at + round * sizeof bytes, sizeof bytes);
      sums -= (ml_lanes)(bytes == '\n');
    }
    for (size_t lane = 0; lane < sizeof sums; lane++) count += sums[lane];
  }
  for (; (at = memchr(at, '\n', (size_t)(end - at))); at++) count++;
  return count;
}

static uint64_t line_at(scanner *s, const char *at) {
  s->line += count_newlines(s->counted, at);
  s->counted = at;
  return s->line;
}

/* ---- Messages ---- */

static bool is_in_opening(const scanner *s, uint64_t offset) {
  if (offset >= s->openings_end) return false;
  for (size_t back = 1; back <= ml_min(s->opening_count, OPENINGS); back++) {
    const stretch *each = &s->openings[(s->opening_count - back) % OPENINGS];
    if (each->start <= offset && offset < each->end) return true;
  }
  return false;
}

static void remember_opening(scanner *s, const ml_surroundings *text) {
  for (size_t i = 0; i < text->opening_count; i++) {
    stretch piece = {offset_of(s, text->opening[i].start), offset_of(s, text->opening[i].end)};
    s->openings[s->opening_count++ % OPENINGS] = piece;
    s->openings_end = ml_max(s->openings_end, piece.end);
  }
}

static bool has_figures(const ml_message *message) {
  return message->statement.figures[ML_FIGURE_free].step > 0;
}

/* A full log still takes a few of each kind, so that thousands of warnings hide no failure. */
static bool has_room(const ml_log *log, const ml_message *message) {
  size_t alike = 0;
  for (size_t i = ML_LOG_MESSAGES; i < log->messages.count; i++) {
    const ml_message *kept = &log->messages.items[i];
    alike += has_figures(kept) == has_figures(message) && strcmp(kept->kind, message->kind) == 0;
  }
  return alike < ML_LOG_MESSAGES_OF_A_SENDER;
}

static ml_status keep_message(scanner *s, const ml_message *message) {
  const ml_statement *statement = &message->statement;
  uint64_t sender = ml_hash_add(ml_hash_bytes(&message->sender, sizeof message->sender),
                                ml_hash_bytes(message->kind, strlen(message->kind)));
  sender = ml_hash_add(sender, (uint64_t)statement->gpu);
  uint64_t key = ml_hash_add(sender, ml_hash_bytes(statement->figures, sizeof statement->figures));
  uint32_t position = ml_map_get(&s->positions, key), count = ml_map_get(&s->sender_counts, sender);
  if (position != ML_MAP_NONE) {
    s->log->messages.items[position].count++;
    return ML_OK;
  }
  count = count == ML_MAP_NONE ? 0 : count;
  if (count == ML_LOG_MESSAGES_OF_A_SENDER || !has_room(s->log, message)) {
    s->log->omitted += s->last.count;
    s->last = *message;
    return ML_OK;
  }
  ML_TRY(ml_map_put(&s->sender_counts, sender, count + 1));
  ML_TRY(ml_map_put(&s->positions, key, (uint32_t)s->log->messages.count));
  return ml_array_append(&s->log->messages, *message);
}

/* The last is the one that ended the job, if any did. */
static ml_status keep_last_message(scanner *s) {
  if (s->last.count == 0) return ML_OK;
  ML_TRY(ml_array_reserve(&s->log->messages, 1));
  ml_message *messages = s->log->messages.items;
  size_t position = s->log->messages.count++;
  for (; position > 0 && messages[position - 1].line > s->last.line; position--)
    messages[position] = messages[position - 1];
  messages[position] = s->last;
  return ML_OK;
}

/* ---- Tables ---- */

static ml_status keep_table(scanner *s, ml_table_kind kind, ml_span before, ml_span after) {
  table_slots *slots = &s->tables[kind][s->has_failed];
  uint64_t offset = offset_of(s, after.start);
  if (offset < s->next_table || (s->has_failed && slots->seen == ML_LOG_TABLES)) return ML_OK;
  s->next_table = offset + SHORTEST_TABLE;
  if (slots->seen < ML_LOG_TABLES) {
    ML_TRY(ml_array_reserve(&s->log->tables, 1));
    slots->positions[slots->seen] = s->log->tables.count++;
  }
  ml_table *table = &s->log->tables.items[slots->positions[slots->seen++ % ML_LOG_TABLES]];
  table->kind = kind;
  table->file = 0;
  table->line = line_at(s, after.start);
  table->sender = ml_sender_before(before);
  table->length = ml_min(ml_span_length(after), sizeof table->text);
  memcpy(table->text, after.start, table->length);
  return ML_OK;
}

/* Only now, since most of the tables in a long log make way for later ones. */
static void make_plain(ml_table *table) {
  ml_span raw = {table->text, table->text + table->length};
  char *end = table->text;
  for (ml_plain_line line; !ml_span_is_empty(raw);) {
    ml_take_plain_line(&raw, &line);
    ml_sender sender = ml_sender_of(ml_plain_text(&line));
    if (ml_sender_is_known(&sender) && memcmp(&sender, &table->sender, sizeof sender) != 0)
      continue;
    end = mempcpy(end, line.text, line.length);
    if (line.is_whole && end < raw.start) *end++ = '\n';
  }
  table->length = (size_t)(end - table->text);
}

/* ---- The pass ---- */

static ml_span behind(ml_span window, const char *at) {
  return (ml_span){at - ml_min((size_t)(at - window.start), ML_LOG_BEHIND), at};
}

static ml_surroundings surroundings(ml_span window, const char *at, uint64_t passed_over,
                                    uint64_t offset) {
  return (ml_surroundings){
      .before = behind(window, at),
      .after = {at, at + ml_min((size_t)(window.end - at), ML_LOG_AHEAD)},
      .may_look_ahead = passed_over < FREE_PASSING_OVER + offset / READ_PER_PASSED_OVER,
  };
}

static ml_status read_anchor(scanner *s, const ml_anchor *anchor, const char *at) {
  ml_surroundings text = surroundings(s->window, at, s->passed_over, offset_of(s, at));
  if (anchor->kind && is_in_opening(s, offset_of(s, at))) return ML_OK;
  s->log->phrases++;
  if (!anchor->kind) return keep_table(s, anchor->table, text.before, text.after);
  ml_message message;
  bool is_message = ml_read_message(anchor, &text, &message);
  s->passed_over += text.passed_over;
  if (!is_message) return ML_OK;
  remember_opening(s, &text);
  message.line = line_at(s, at);
  s->has_failed |= message.statement.figures[ML_FIGURE_total].step > 0;
  return keep_message(s, &message);
}

/* Searches from `seen` bytes into the window, and leaves as many of those that it searched. */
static ml_status scan_window(scanner *s, ml_input *input, bool is_last, size_t *seen) {
  s->window = ml_input_text(input);
  s->window_offset = ml_input_offset(input);
  s->counted = s->window.start + *seen;
  const char *stop = is_last ? s->window.end : s->window.end - ML_LOG_AHEAD;
  ml_span rest = {s->counted, s->window.end};
  for (const ml_anchor *anchor; (anchor = ml_find_anchor(&s->index, &rest, stop)); rest.start++)
    ML_TRY(read_anchor(s, anchor, rest.start));
  line_at(s, stop);
  ml_span kept = behind(s->window, stop);
  input->next = (const unsigned char *)kept.start;
  *seen = ml_span_length(kept);
  return ML_OK;
}

ml_status ml_check_phrases(const ml_input *input, uint64_t count) {
  uint64_t most = input->limits.max_events / EVENTS_OF_A_PHRASE;
  if (count > most)
    return ml_fail(ML_BAD_INPUT,
                   "a log can have only %" PRIu64 " messages" ML_RAISED_BY("--max-events"), most);
  return ml_input_check_expansion(input, count * EXPANSION_OF_A_PHRASE);
}

/* Nothing else would bound a pipe's bytes. */
static ml_status check_limits(const scanner *s, const ml_input *input) {
  ml_input as_given = *input;
  as_given.limits.max_expansion = s->max_expansion;
  ML_TRY(ml_check_phrases(&as_given, s->log->phrases));
  return input->file_size ? ML_OK : ml_input_check_unpacked(input, ml_input_end_offset(input));
}

/* What was read before any damage is still searched: a job that is killed leaves its log so. */
static ml_status scan(scanner *s, ml_input *input) {
  ml_status reading = ML_OK;
  bool is_last = false;
  for (size_t seen = 0; !is_last;) {
    reading = ml_input_peek(input, WINDOW_SIZE);
    if (reading != ML_OK && reading != ML_BAD_INPUT) return reading;
    is_last = input->is_drained || reading != ML_OK;
    ML_TRY(scan_window(s, input, is_last, &seen));
    ML_TRY(ml_at_byte(input, ml_input_offset(input), check_limits(s, input)));
  }
  if (reading != ML_OK) {
    if (s->log->messages.count == 0) return reading;
    s->log->damage = strdup(ml_last_error_cause());
    if (!s->log->damage) return ml_fail_no_host_memory();
  }
  for (size_t i = 0; i < s->log->tables.count; i++) make_plain(&s->log->tables.items[i]);
  return keep_last_message(s);
}

ml_status ml_scan_log(ml_input *input, ml_log *log) {
  scanner *s = calloc(1, sizeof *s);
  if (!s) return ml_fail_no_host_memory();
  s->max_expansion = input->limits.max_expansion;
  input->limits.max_expansion =
      ml_min(s->max_expansion, UINT64_MAX / ML_LOG_EXPANSION) * ML_LOG_EXPANSION;
  s->log = log;
  s->line = 1;
  ml_index_anchors(&s->index);
  ml_status status = scan(s, input);
  ml_map_destroy(&s->positions);
  ml_map_destroy(&s->sender_counts);
  free(s);
  return status;
}

static void place(ml_sender *sender, uint32_t *file, const ml_log *log, int64_t rank) {
  *file = (uint32_t)log->files.count - 1;
  if (sender->rank == ML_LOG_NO_NUMBER) sender->rank = rank;
}

ml_status ml_log_add(ml_log *log, const ml_log *part, const char *name, int64_t rank) {
  if (part->messages.count == 0) return ML_OK;
  ML_TRY(ml_array_reserve(&log->files, 1));
  char *copy = strdup(name);
  if (!copy) return ml_fail_no_host_memory();
  ml_array_push(&log->files, copy);
  if (part->damage && !log->damage && !(log->damage = strdup(part->damage)))
    return ml_fail_no_host_memory();

  log->omitted += part->omitted;
  for (size_t i = 0; i < part->messages.count; i++) {
    ml_message message = part->messages.items[i];
    place(&message.sender, &message.file, log, rank);
    if (has_room(log, &message))
      ML_TRY(ml_array_append(&log->messages, message));
    else
      log->omitted += message.count;
  }
  for (size_t i = 0; i < part->tables.count && log->tables.count < ML_LOG_TABLES_OF_FILES; i++) {
    ML_TRY(ml_array_append(&log->tables, part->tables.items[i]));
    ml_table *table = &log->tables.items[log->tables.count - 1];
    place(&table->sender, &table->file, log, rank);
  }
  return ML_OK;
}

void ml_log_destroy(ml_log *log) {
  for (size_t i = 0; i < log->files.count; i++) free(log->files.items[i]);
  free(log->files.items);
  free(log->messages.items);
  free(log->tables.items);
  free(log->damage);
  *log = (ml_log){0};
}

bool ml_has_message(ml_span text) {
  ml_anchor_index index;
  ml_index_anchors(&index);
  ml_span rest = text;
  uint64_t passed_over = 0;
  for (const ml_anchor *anchor; (anchor = ml_find_anchor(&index, &rest, text.end)); rest.start++) {
    ml_message message;
    ml_surroundings around = surroundings(text, rest.start, passed_over, 0);
    if (anchor->kind && ml_read_message(anchor, &around, &message)) return true;
    passed_over += around.passed_over;
  }
  return false;
}

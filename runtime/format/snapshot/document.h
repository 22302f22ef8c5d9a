/* A snapshot as its pickle has it, with frames, stacks and events condensed while it loads.
 *
 * Everything that reads it fails with ML_BAD_INPUT and the byte where the wrong dict starts. */
#ifndef ML_FORMAT_SNAPSHOT_DOCUMENT_H
#define ML_FORMAT_SNAPSHOT_DOCUMENT_H

#include "core/map.h"
#include "format/snapshot/pickle.h"
#include "format/snapshot/words.h"
#include "trace/trace.h"

enum {
  ML_CONDENSED_FRAME = ML_PICKLE_CONDENSED, /* Its payload is a frame of the trace, */
  ML_CONDENSED_STACK,                       /* a stack of the trace, */
  ML_CONDENSED_EVENT,                       /* a position in `events`, */
  ML_CONDENSED_PAIR, /* or two numbers of ML_HALF_BITS each, as a pool's id usually is. */
};

enum { ML_HALF_BITS = 30, ML_OFFSET_BITS = 40 };

#define ML_NO_TIME UINT64_MAX
#define ML_NO_POOL UINT16_MAX

enum { ML_MOST_GPUS = 256 };

typedef struct ml_snapshot_event {
  uint64_t address; /* A failure has device_free here, and an unknown action its own string. */
  uint64_t size, time_us;
  uint64_t offset : ML_OFFSET_BITS;
  uint64_t tag : 16;   /* The document's number. */
  uint64_t action : 8; /* A word. WORD_action if it is unknown. */
  uint32_t stack;
  uint16_t stream, pool; /* The document's numbers, for all GPUs. */
} ml_snapshot_event;

/* Numbers keys in order of first appearance. */
typedef struct ml_numbering {
  ml_map numbers;
  ML_ARRAY(uint64_t) keys;
} ml_numbering;

/* A dict, spread out by key. */
typedef struct ml_fields {
  struct ml_document *document;
  const char *what; /* For messages, such as "a segment". */
  uint64_t offset;
  ml_pickle_value of[WORD_KEY_COUNT]; /* None counts as absent. */
} ml_fields;

typedef struct ml_document {
  ml_input *input;
  ml_trace *trace;
  ml_pickle pickle;
  ML_ARRAY(ml_snapshot_event) events;
  size_t claimed_events;          /* None from here on is in a claimed stretch. */
  ml_numbering streams, pools;    /* A pool's key has one half of its id in each 32 bits. */
  ml_numbering tags;              /* By their texts. */
  ml_map texts;                   /* The trace's number for a string of the pickle. */
  ML_ARRAY(uint32_t) frames;      /* Room for one stack. */
  ML_ARRAY(size_t) frame_lengths; /* Of the texts of each of the trace's frames. */
  ml_fields offered;              /* The dict that is being condensed, and otherwise empty. */
  uint64_t items_read;            /* Of all lists; see ml_document_list. */
  bool tells_of_pools; /* Then an alloc names the pool that was asked, even if another lent. */
} ml_document;

/* Give it an `input` and a `trace`, and destroy it even if this fails. */
ml_status ml_document_load(ml_document *document);
void ml_document_destroy(ml_document *document);

#define ml_fields_fail(fields, ...)                                                                \
  ml_input_fail((fields)->document->input, (fields)->offset, __VA_ARGS__)

/* `offset` is that of the container which holds the value. */
ml_status ml_fields_open(ml_document *document, ml_pickle_value dict, const char *what,
                         uint64_t offset, ml_fields *fields);

ml_status ml_fields_require(const ml_fields *fields, ml_word key);
ml_status ml_fields_expect(const ml_fields *fields, ml_word key, ml_pickle_type type);

/* These leave the result alone if the key is absent. */
ml_status ml_fields_number(const ml_fields *fields, ml_word key, uint64_t *number);
ml_status ml_fields_flag(const ml_fields *fields, ml_word key, bool *flag);
ml_status ml_fields_text(const ml_fields *fields, ml_word key, uint32_t *text);
ml_status ml_fields_time(const ml_fields *fields, uint64_t *time_us);
ml_status ml_fields_stack(const ml_fields *fields, uint32_t *stack);
ml_status ml_fields_stream(const ml_fields *fields, uint16_t *stream);
ml_status ml_fields_pool(const ml_fields *fields, ml_word key, uint16_t *pool);

static inline bool ml_fields_say(const ml_fields *fields, ml_word key, ml_word word) {
  return fields->of[key] == ml_pickle_make(ML_PICKLE_STRING, word);
}

/* Numbers a private pool that the file does not name. With no number left, `pool` stays. */
ml_status ml_document_add_pool(ml_document *document, uint16_t *pool);

/* An absent list is empty. A pickle can repeat a long list for two bytes a time, so all the lists
 * that are read may together have no more items than the file has bytes. They count towards its
 * expansion too. */
ml_status ml_document_list(ml_document *document, ml_pickle_value list, const char *what,
                           uint64_t offset, ml_pickle_items *items);
ml_status ml_fields_list(const ml_fields *fields, ml_word key, ml_pickle_items *items);

/* Finds a list of events as a stretch of `events` that no other list has, or says why an item is
 * not an event. */
ml_status ml_document_claim_events(ml_document *document, ml_pickle_items items, size_t *first);

/* A snapshot's allocator settings as an option string.
 *
 * It has the last string that was given to the allocator, and also the values of some settings,
 * which are right where the two differ. Options that memlab does not know stay in the string. */

enum { ML_LONGEST_OPTIONS = 4096 };

/* The release of PyTorch 2 from which the settings have graph_capture_record_stream_reuse. */
enum { ML_MINOR_WITH_STREAM_REUSE = 9 };

typedef struct ml_option_text {
  char text[ML_LONGEST_OPTIONS + 1024]; /* With room for each setting to be overridden. */
  bool lacks_expandable;                /* The string asks for it, but it is not in force. */
  uint64_t torch_minor;                 /* As in a track. */
} ml_option_text;

ml_status ml_read_options(const ml_fields *root, ml_option_text *options);

/* Takes what the allocator is known to have done over what the string says. */
void ml_options_set_expandable(ml_option_text *options, bool is_in_force);

/* With an empty value, the option is only taken out. */
void ml_options_override(ml_option_text *options, const char *key, const char *value);

#endif

#include "trace/stacks.h"

#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/hash.h"
#include "trace/trace.h"

/* Numbers sequences of words in order of first appearance. */
typedef struct sequences {
  ML_ARRAY(uint32_t) words;
  ML_ARRAY(size_t) ends; /* By number. */
  uint32_t *slots;       /* Open addressing: a number plus one, or 0 if empty. */
  size_t slot_count;
} sequences;

struct ml_stacks {
  sequences frames, stacks;
};

typedef struct sequence {
  const uint32_t *words;
  size_t length;
} sequence;

static sequence sequence_at(const sequences *table, size_t number) {
  size_t start = number > 0 ? table->ends.items[number - 1] : 0;
  return (sequence){table->words.items + start, table->ends.items[number] - start};
}

static uint64_t hash_of(sequence wanted) {
  uint64_t hash = ml_hash_add(ml_hash_secret, wanted.length);
  for (size_t i = 0; i < wanted.length; i += 2) {
    uint64_t second = i + 1 < wanted.length ? wanted.words[i + 1] : 0;
    hash = ml_hash_add(hash, second << 32 | wanted.words[i]);
  }
  return hash;
}

static uint32_t *slot_for(const sequences *table, sequence wanted) {
  for (size_t slot = hash_of(wanted);; slot++) {
    uint32_t *found = &table->slots[slot & (table->slot_count - 1)];
    if (!*found) return found;
    sequence kept = sequence_at(table, *found - 1);
    if (kept.length == wanted.length &&
        memcmp(kept.words, wanted.words, kept.length * sizeof *kept.words) == 0)
      return found;
  }
}

static ml_status keep_half_empty(sequences *table) {
  if (2 * table->ends.count < table->slot_count) return ML_OK;
  size_t count = table->slot_count ? 2 * table->slot_count : 64;
  uint32_t *slots = calloc(count, sizeof *slots);
  if (!slots) return ml_fail_no_host_memory();
  free(table->slots);
  table->slots = slots;
  table->slot_count = count;
  for (uint32_t number = 0; number < table->ends.count; number++)
    *slot_for(table, sequence_at(table, number)) = number + 1;
  return ML_OK;
}

static ml_status intern(sequences *table, sequence wanted, uint32_t *number) {
  ML_TRY(keep_half_empty(table));
  uint32_t *slot = slot_for(table, wanted);
  if (!*slot) {
    ML_TRY(ml_array_reserve(&table->words, wanted.length + 1));
    ML_TRY(ml_array_reserve(&table->ends, 1));
    for (size_t i = 0; i < wanted.length; i++) ml_array_push(&table->words, wanted.words[i]);
    ml_array_push(&table->ends, table->words.count);
    *slot = (uint32_t)table->ends.count;
  }
  *number = *slot - 1;
  return ML_OK;
}

static ml_status intern_stack(ml_stacks *stacks, const uint32_t *frames, size_t depth,
                              uint32_t *number) {
  static const uint32_t none;
  return intern(&stacks->stacks, (sequence){depth ? frames : &none, depth}, number);
}

ml_status ml_stacks_create(ml_stacks **stacks) {
  *stacks = calloc(1, sizeof **stacks);
  uint32_t empty;
  return *stacks ? intern_stack(*stacks, NULL, 0, &empty) : ml_fail_no_host_memory();
}

static void destroy_table(sequences *table) {
  free(table->words.items);
  free(table->ends.items);
  free(table->slots);
}

void ml_stacks_destroy(ml_stacks *stacks) {
  if (!stacks) return;
  destroy_table(&stacks->frames);
  destroy_table(&stacks->stacks);
  free(stacks);
}

ml_status ml_trace_intern_frame(ml_trace *trace, ml_frame frame, uint32_t *number) {
  uint32_t words[] = {frame.file, frame.name, (uint32_t)frame.line, (uint32_t)(frame.line >> 32)};
  return intern(&trace->symbols->stacks->frames, (sequence){words, ML_COUNT_OF(words)}, number);
}

ml_status ml_trace_intern_stack(ml_trace *trace, const uint32_t *frames, size_t depth,
                                uint32_t *number) {
  return intern_stack(trace->symbols->stacks, frames, depth, number);
}

size_t ml_trace_stack_count(const ml_trace *trace) {
  return trace->symbols->stacks->stacks.ends.count;
}

size_t ml_trace_stack_depth(const ml_trace *trace, uint32_t stack) {
  return sequence_at(&trace->symbols->stacks->stacks, stack).length;
}

uint32_t ml_trace_frame_number(const ml_trace *trace, uint32_t stack, size_t level) {
  return sequence_at(&trace->symbols->stacks->stacks, stack).words[level];
}

ml_frame ml_trace_frame(const ml_trace *trace, uint32_t stack, size_t level) {
  uint32_t number = ml_trace_frame_number(trace, stack, level);
  const uint32_t *words = sequence_at(&trace->symbols->stacks->frames, number).words;
  return (ml_frame){words[0], words[1], words[2] | (uint64_t)words[3] << 32};
}

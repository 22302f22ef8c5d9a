#include "pool/arena.h"

#include <float.h>
#include <stdlib.h>

#include "core/error.h"
#include "core/numbers.h"

enum { SUBCLASS_BITS = 6, WORD_BITS = 64, CLASS_MASK = WORD_BITS * WORD_BITS - 1 };

_Static_assert(ML_SIZE_LIMIT < UINT64_C(1) << ML_ARENA_WORDS, "every size has a class");

ml_status ml_arena_create(bool is_compact, ml_arena **arena) {
  *arena = calloc(1, sizeof **arena + (is_compact ? 1 : ML_ARENA_CLASSES) * sizeof(ml_index));
  if (!*arena) return ml_fail_no_host_memory();
  (*arena)->class_mask = is_compact ? 0 : CLASS_MASK;
  return ML_OK;
}

/* The low bits of the exponent and the leading bits of the size as a double, which from 2 on start
 * at 0 and never fall. Converting takes fewer instructions than finding the highest bit. */
static size_t class_of(const ml_arena *arena, uint64_t size) {
  union {
    double value;
    uint64_t bits;
  } converted = {(double)(int64_t)(size + 2)};
  return (size_t)(converted.bits >> (DBL_MANT_DIG - 1 - SUBCLASS_BITS)) & arena->class_mask;
}

static uint64_t bit(size_t position) { return UINT64_C(1) << position; }
static uint64_t bits_above(size_t position) { return ~UINT64_C(1) << position; }
static size_t lowest_bit(uint64_t bits) { return (size_t)__builtin_ctzll(bits); }

static bool precedes(const ml_record *a, const ml_record *b) {
  if (a->size != b->size) return a->size < b->size;
  return a->rank != b->rank ? a->rank < b->rank : a->address < b->address;
}

/* A place where a subtree can hang. */
typedef struct hook {
  ml_index *link;
  ml_index parent;
} hook;

static hook left_of(ml_record *records, ml_index index) {
  return (hook){&records[index].tree.left, index};
}

static hook right_of(ml_record *records, ml_index index) {
  return (hook){&records[index].tree.right, index};
}

static void hang(ml_record *records, hook place, ml_index index) {
  *place.link = index;
  records[index].tree.parent = place.parent;
}

static void insert_under(ml_record *records, hook place, ml_index index) {
  const ml_record *block = &records[index];
  ml_index node;
  while ((node = *place.link) && ml_tree_priority(node) > ml_tree_priority(index))
    place = precedes(block, &records[node]) ? left_of(records, node) : right_of(records, node);
  hang(records, place, index);

  /* Divide the subtree that hung there between the block's two sides. */
  hook lower = left_of(records, index), higher = right_of(records, index);
  while (node) {
    if (precedes(&records[node], block)) {
      hang(records, lower, node);
      lower = right_of(records, node);
      node = *lower.link;
    } else {
      hang(records, higher, node);
      higher = left_of(records, node);
      node = *higher.link;
    }
  }
  *lower.link = *higher.link = ML_NONE;
}

void ml_arena_insert(ml_arena *arena, ml_record *records, ml_index index) {
  ml_record *block = &records[index];
  size_t size_class = class_of(arena, block->size);
  block->size_class = (uint16_t)size_class;
  if (arena->roots[size_class]) {
    insert_under(records, (hook){&arena->roots[size_class], ML_NONE}, index);
    return;
  }
  arena->roots[size_class] = index;
  block->tree.left = block->tree.right = block->tree.parent = ML_NONE;
  arena->classes_in_use[size_class / WORD_BITS] |= bit(size_class % WORD_BITS);
  arena->words_in_use |= bit(size_class / WORD_BITS);
}

/* Hangs two subtrees, all of `lower` preceding all of `higher`, in one place. */
static void join(ml_record *records, hook place, ml_index lower, ml_index higher) {
  while (lower && higher) {
    if (ml_tree_priority(lower) > ml_tree_priority(higher)) {
      hang(records, place, lower);
      place = right_of(records, lower);
      lower = *place.link;
    } else {
      hang(records, place, higher);
      place = left_of(records, higher);
      higher = *place.link;
    }
  }
  hang(records, place, lower | higher);
}

static hook hook_of(ml_arena *arena, ml_record *records, ml_index index) {
  ml_index parent = records[index].tree.parent;
  if (!parent) return (hook){&arena->roots[records[index].size_class], ML_NONE};
  return records[parent].tree.left == index ? left_of(records, parent) : right_of(records, parent);
}

void ml_arena_remove(ml_arena *arena, ml_record *records, ml_index index) {
  const ml_record *block = &records[index];
  if (block->tree.parent | block->tree.left | block->tree.right) {
    join(records, hook_of(arena, records, index), block->tree.left, block->tree.right);
    return;
  }
  size_t size_class = block->size_class, word = size_class / WORD_BITS;
  arena->roots[size_class] = ML_NONE;
  arena->classes_in_use[word] &= ~bit(size_class % WORD_BITS);
  arena->words_in_use ^= (uint64_t)!arena->classes_in_use[word] << word;
}

static ml_index root_above(const ml_arena *arena, size_t size_class) {
  size_t word = size_class / WORD_BITS;
  uint64_t classes = arena->classes_in_use[word] & bits_above(size_class % WORD_BITS);
  if (!classes) {
    uint64_t words = arena->words_in_use & bits_above(word);
    if (!words) return ML_NONE;
    word = lowest_bit(words);
    classes = arena->classes_in_use[word];
  }
  return arena->roots[word * WORD_BITS + lowest_bit(classes)];
}

static ml_index first_fitting(const ml_record *records, ml_index node, uint64_t size) {
  ml_index found = ML_NONE;
  while (node) {
    bool fits = records[node].size >= size;
    if (fits) found = node;
    node = fits ? records[node].tree.left : records[node].tree.right;
  }
  return found;
}

ml_index ml_arena_best_fit(const ml_arena *arena, const ml_record *records, uint64_t size) {
  size_t size_class = class_of(arena, size);
  ml_index found = first_fitting(records, arena->roots[size_class], size);
  return found ? found : first_fitting(records, root_above(arena, size_class), 0);
}

ml_index ml_arena_next(const ml_arena *arena, const ml_record *records, ml_index index) {
  if (records[index].tree.right) return first_fitting(records, records[index].tree.right, 0);
  ml_index node = index, parent;
  while ((parent = records[node].tree.parent) && records[parent].tree.right == node) node = parent;
  return parent ? parent : first_fitting(records, root_above(arena, records[index].size_class), 0);
}

ml_index ml_arena_largest(const ml_arena *arena, const ml_record *records) {
  if (!arena->words_in_use) return ML_NONE;
  size_t word = ml_log2(arena->words_in_use);
  ml_index node = arena->roots[word * WORD_BITS + ml_log2(arena->classes_in_use[word])];
  while (records[node].tree.right) node = records[node].tree.right;
  return node;
}

typedef struct walk {
  const ml_arena *arena;
  const ml_record *records, *last_seen;
  size_t size_class;
  ml_arena_visitor *visit;
  void *context;
} walk;

static ml_status check_subtree(walk *state, ml_index node, ml_index parent) {
  if (!node) return ML_OK;
  const ml_record *block = &state->records[node];
  ML_INVARIANT(block->tree.parent == parent);
  ML_INVARIANT(!parent || ml_tree_priority(parent) > ml_tree_priority(node));
  ML_INVARIANT(class_of(state->arena, block->size) == state->size_class);
  ML_INVARIANT(block->size_class == state->size_class);

  ML_TRY(check_subtree(state, block->tree.left, node));
  ML_INVARIANT(!state->last_seen || precedes(state->last_seen, block));
  state->last_seen = block;
  ML_TRY(state->visit(block, state->context));
  return check_subtree(state, block->tree.right, node);
}

ml_status ml_arena_check(const ml_arena *arena, const ml_record *records, ml_arena_visitor *visit,
                         void *context) {
  walk state = {.arena = arena, .records = records, .visit = visit, .context = context};
  for (unsigned word = 0; word < ML_ARENA_WORDS; word++) {
    uint64_t classes = 0;
    for (unsigned position = 0; position < WORD_BITS; position++) {
      state.size_class = word * WORD_BITS + position;
      if (state.size_class > arena->class_mask || !arena->roots[state.size_class]) continue;
      classes |= bit(position);
      ML_TRY(check_subtree(&state, arena->roots[state.size_class], ML_NONE));
    }
    ML_INVARIANT(classes == arena->classes_in_use[word]);
    ML_INVARIANT(!classes == !(arena->words_in_use & bit(word)));
  }
  return ML_OK;
}

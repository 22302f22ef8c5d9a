#include "pool/policy/custom/vacancies.h"

#include "core/error.h"
#include "core/numbers.h"

static const ml_record *record_of(const ml_vacancies *all, ml_index index) {
  return &all->records->items[index];
}

static ml_position start_of(const ml_vacancies *all, ml_index index) {
  return (ml_position){record_of(all, index)->rank, record_of(all, index)->address};
}

static bool precedes(ml_position a, ml_position b) {
  return a.segment != b.segment ? a.segment < b.segment : a.address < b.address;
}

static uint64_t largest_under(const ml_vacancies *all, ml_index index) {
  const ml_vacancy *nodes = all->nodes.items, *node = &nodes[index];
  return ml_max(record_of(all, index)->size,
                ml_max(nodes[node->left].largest, nodes[node->right].largest));
}

static ml_index refresh(ml_vacancies *all, ml_index index) {
  all->nodes.items[index].largest = largest_under(all, index);
  return index;
}

/* The link from a node to the side on which a block belongs. */
static ml_index *link_towards(ml_vacancies *all, ml_index index, ml_index block) {
  ml_vacancy *node = &all->nodes.items[index];
  return precedes(start_of(all, block), start_of(all, index)) ? &node->left : &node->right;
}

ml_status ml_vacancies_reserve(ml_vacancies *all) {
  ML_TRY(ml_array_reserve(&all->nodes, all->records->count - all->nodes.count));
  while (all->nodes.count < all->records->count) ml_array_push(&all->nodes, (ml_vacancy){0});
  return ML_OK;
}

static void split(ml_vacancies *all, ml_index root, ml_position at, ml_index *lower,
                  ml_index *higher) {
  if (!root) {
    *lower = *higher = ML_NONE;
    return;
  }
  ml_vacancy *node = &all->nodes.items[root];
  if (precedes(start_of(all, root), at)) {
    split(all, node->right, at, &node->right, higher);
    *lower = refresh(all, root);
  } else {
    split(all, node->left, at, lower, &node->left);
    *higher = refresh(all, root);
  }
}

static ml_index join(ml_vacancies *all, ml_index lower, ml_index higher) {
  if (!lower || !higher) return lower | higher;
  ml_vacancy *nodes = all->nodes.items;
  if (ml_tree_priority(lower) > ml_tree_priority(higher)) {
    nodes[lower].right = join(all, nodes[lower].right, higher);
    return refresh(all, lower);
  }
  nodes[higher].left = join(all, lower, nodes[higher].left);
  return refresh(all, higher);
}

ml_index ml_vacancies_insert(ml_vacancies *all, ml_index root, ml_index block) {
  if (!root || ml_tree_priority(block) > ml_tree_priority(root)) {
    ml_vacancy *node = &all->nodes.items[block];
    split(all, root, start_of(all, block), &node->left, &node->right);
    return refresh(all, block);
  }
  ml_index *link = link_towards(all, root, block);
  *link = ml_vacancies_insert(all, *link, block);
  return refresh(all, root);
}

ml_index ml_vacancies_remove(ml_vacancies *all, ml_index root, ml_index block) {
  if (root == block) return join(all, all->nodes.items[root].left, all->nodes.items[root].right);
  ml_index *link = link_towards(all, root, block);
  *link = ml_vacancies_remove(all, *link, block);
  return refresh(all, root);
}

ml_index ml_vacancies_find(const ml_vacancies *all, ml_index root, ml_position position) {
  while (root) {
    const ml_record *block = record_of(all, root);
    if (block->rank == position.segment && position.address - block->address < block->size) break;
    const ml_vacancy *node = &all->nodes.items[root];
    root = precedes(position, start_of(all, root)) ? node->left : node->right;
  }
  return root;
}

ml_index ml_vacancies_first_fit(const ml_vacancies *all, ml_index root, uint64_t size,
                                ml_position after) {
  while (root && all->nodes.items[root].largest >= size) {
    const ml_vacancy *node = &all->nodes.items[root];
    if (precedes(after, start_of(all, root))) {
      ml_index earlier = ml_vacancies_first_fit(all, node->left, size, after);
      if (earlier) return earlier;
      if (record_of(all, root)->size >= size) return root;
    }
    root = node->right;
  }
  return ML_NONE;
}

typedef struct walk {
  const ml_vacancies *all;
  uint32_t arena;
  ml_position last_seen;
  uint64_t count;
} walk;

static ml_status check_subtree(walk *state, ml_index index, ml_index parent) {
  if (!index) return ML_OK;
  const ml_vacancies *all = state->all;
  const ml_vacancy *node = &all->nodes.items[index];
  const ml_record *block = record_of(all, index);
  ML_INVARIANT(block->state == ML_FREE && block->arena == state->arena);
  ML_INVARIANT(!parent || ml_tree_priority(parent) > ml_tree_priority(index));
  ML_INVARIANT(node->largest == largest_under(all, index));

  ML_TRY(check_subtree(state, node->left, index));
  ML_INVARIANT(precedes(state->last_seen, start_of(all, index)));
  state->last_seen = start_of(all, index);
  state->count++;
  return check_subtree(state, node->right, index);
}

ml_status ml_vacancies_check(const ml_vacancies *all, ml_index root, uint32_t arena,
                             uint64_t *count) {
  walk state = {.all = all, .arena = arena};
  ml_status status = check_subtree(&state, root, ML_NONE);
  *count += state.count;
  return status;
}

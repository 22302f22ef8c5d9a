/* Sets of intervals, against a bitmap. */
#include <stdlib.h>

#include "core/intervals.h"
#include "support.h"

enum { NUMBERS = 96, STEPS = 3000 };

static void check_number(const ml_intervals *set, const bool *bitmap, uint64_t base, uint64_t at,
                         ml_interval bounds) {
  uint64_t first = at, end = at + 1;
  while (first > bounds.first && bitmap[first - 1] == bitmap[at]) first--;
  while (end < bounds.end && bitmap[end] == bitmap[at]) end++;
  ml_interval alike = {base + bounds.first, base + bounds.end};
  assert_int_equal(ml_intervals_find(set, base + at, &alike), bitmap[at]);
  assert_int_equal(alike.first, base + first);
  assert_int_equal(alike.end, base + end);
}

static void compare_with_bitmap(uint64_t base) {
  ml_intervals set = {0};
  bool bitmap[NUMBERS] = {0};
  for (uint64_t seed = base, step = 0; step < STEPS; step++) {
    uint64_t first = random_below(&seed, NUMBERS), end = first + random_size(&seed, 6);
    if (end > NUMBERS) end = NUMBERS;
    bool is_member = random_below(&seed, 2);
    assert_ok(ml_array_reserve(&set, 1));
    size_t most = set.count + 1;
    ml_intervals_assign(&set, (ml_interval){base + first, base + end}, is_member);
    for (uint64_t i = first; i < end; i++) bitmap[i] = is_member;

    assert_true(set.count <= most && set.count <= NUMBERS / 2);
    for (uint64_t at = 0; at < NUMBERS; at++) {
      check_number(&set, bitmap, base, at, (ml_interval){0, NUMBERS});
      check_number(&set, bitmap, base, at, (ml_interval){at - at % 8, at - at % 8 + 8});
    }
  }
  free(set.items);
}

TEST(a_set_agrees_with_a_bitmap_after_every_change) { compare_with_bitmap(0); }

TEST(it_agrees_at_the_top_of_the_numbers) { compare_with_bitmap(UINT64_MAX - NUMBERS); }

static size_t depth_of(const ml_intervals *set, size_t link) {
  if (!link) return 0;
  const ml_interval_node *top = &set->items[link - 1];
  return 1 + larger(depth_of(set, top->lower), depth_of(set, top->higher));
}

/* A random tree of 2^16 is about 40 deep. */
TEST(the_tree_stays_shallow_when_intervals_come_in_descending_order) {
  ml_intervals set = {0};
  for (uint64_t i = 1 << 16; i > 0; i--) {
    assert_ok(ml_array_reserve(&set, 1));
    ml_intervals_assign(&set, (ml_interval){2 * i, 2 * i + 1}, true);
  }
  assert_in_range(depth_of(&set, set.root), 17, 100);
  free(set.items);
}

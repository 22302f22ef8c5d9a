#include "core/intervals.h"

#include <string.h>

#include "core/numbers.h"

/* The position of the first interval that ends at `number` or later. */
static size_t first_reaching(const ml_intervals *set, uint64_t number) {
  size_t low = 0, high = set->count;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if (set->items[middle].end < number)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

void ml_intervals_assign(ml_intervals *set, ml_interval interval, bool is_member) {
  size_t from = first_reaching(set, interval.first), to = from;
  ml_interval hull = interval;
  for (; to < set->count && set->items[to].first <= interval.end; to++) {
    hull.first = ml_min(hull.first, set->items[to].first);
    hull.end = ml_max(hull.end, set->items[to].end);
  }

  ml_interval kept[2];
  size_t count = 0;
  if (is_member) kept[count++] = hull;
  if (!is_member && hull.first < interval.first)
    kept[count++] = (ml_interval){hull.first, interval.first};
  if (!is_member && interval.end < hull.end) kept[count++] = (ml_interval){interval.end, hull.end};

  memmove(set->items + from + count, set->items + to, (set->count - to) * sizeof *kept);
  memcpy(set->items + from, kept, count * sizeof *kept);
  set->count = set->count - (to - from) + count;
}

bool ml_intervals_find(const ml_intervals *set, uint64_t number, ml_interval *alike) {
  size_t next = first_reaching(set, number + 1);
  bool is_member = next < set->count && set->items[next].first <= number;
  ml_interval run = {next > 0 ? set->items[next - 1].end : 0,
                     next < set->count ? set->items[next].first : UINT64_MAX};
  if (is_member) run = set->items[next];
  *alike = (ml_interval){ml_max(alike->first, run.first), ml_min(alike->end, run.end)};
  return is_member;
}

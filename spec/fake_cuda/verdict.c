/* Violations, and the check at exit that lets no test overlook one, or a leak. */
#include <unistd.h>

#include "fake_cuda.h"
#include "resources.h"

static int violations;
static char last_violation[256];
static bool expects_problems;

void violate(const char *call, const char *rule) {
  violations++;
  snprintf(last_violation, sizeof last_violation, "%s: %s", call, rule);
  fprintf(stderr, "fake cuda: %s\n", last_violation);
}

void fake_cuda_report_violation(const char *call, const char *rule) {
  LOCK();
  violate(call, rule);
}

int fake_cuda_violations(void) {
  LOCK();
  return violations;
}

const char *fake_cuda_last_violation(void) { return last_violation; }

void fake_cuda_expect_problems(void) {
  LOCK();
  expects_problems = true;
}

static int complain(int count, const char *what, const char *kind) {
  if (count <= 0) return 0;
  fprintf(stderr, "fake cuda: at exit, %s%s: %d\n", what, kind, count);
  return count;
}

static int complain_of_leaks(void) {
  int leaks = complain(leaks_destroyed, "leaks destroyed with a context", "");
  for (resource_kind kind = 0; kind < KIND_COUNT; kind++)
    if (kind != PINNED && kind != REGISTERED)
      leaks += complain(count_live(kind, NULL), "leaks of kind ", kind_names[kind]);
  for (const card *each = cards; each < cards + card_count; each++) {
    int kept = count_live(PINNED, each) + count_live(REGISTERED, each);
    leaks += complain(each->retains - kept, "leaks of kind ", "retain");
  }
  return leaks;
}

/* A destructor runs after the program's own exit handlers. */
__attribute__((destructor)) static void judge(void) {
  LOCK();
  if (expects_problems || is_forked) return;
  if (complain(violations, "violations", "") + complain_of_leaks() == 0) return;
  fflush(NULL);
  _exit(99);
}

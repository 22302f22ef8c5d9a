/* memlab's side of the benchmarks that call the C API. It prints `name=value` pairs. */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "player.h"
#include "scopes.h"

enum { MOST_THREADS = 64 };

static const char usage[] = "usage: memlab_client scopes\n"
                            "       memlab_client profile COUNT\n"
                            "       memlab_client play TRACE CAPACITY REPEATS [THREADS]\n";

typedef struct job {
  plain_trace trace;
  uint64_t capacity;
  size_t threads; /* Each with a device. With 0 none is started, as in the oracles. */
} job;

static void *run_player(void *self) {
  player_run(self);
  return NULL;
}

static void run_on_threads(player *players, size_t count) {
  pthread_t threads[MOST_THREADS];
  for (size_t i = 0; i < count; i++)
    require(!pthread_create(&threads[i], NULL, run_player, &players[i]), "cannot start a thread");
  for (size_t i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

/* Of wall time, over the ops of all threads. */
static double nanoseconds_per_op(const job *self, uint64_t *failures) {
  player players[MOST_THREADS];
  size_t count = self->threads ? self->threads : 1;
  for (size_t i = 0; i < count; i++) players[i] = player_create(&self->trace, self->capacity);

  uint64_t start = ml_real_now();
  if (self->threads)
    run_on_threads(players, count);
  else
    player_run(players);
  uint64_t elapsed = ml_real_now() - start;

  *failures = 0;
  for (size_t i = 0; i < count; i++) *failures += player_finish(&players[i]);
  return (double)elapsed / (double)(count * self->trace.count);
}

static void print_play(const job *self, size_t repeats) {
  uint64_t failures;
  double *times = zeroed_array(repeats, sizeof *times);
  nanoseconds_per_op(self, &failures); /* To warm up, as the oracles do. */
  for (size_t i = 0; i < repeats; i++) times[i] = nanoseconds_per_op(self, &failures);
  printf("ops=%zu median_ns=%.2f num_ooms=%" PRIu64 "\n", self->trace.count,
         median_of(times, repeats), failures);
  free(times);
}

static void print_scopes(void) {
  samples times[SCOPE_CASES];
  time_scopes(times);
  printf("unprofiled_ns=%.3f profiled_ns=%.3f clock_ns=%.3f\n", median(times[UNPROFILED_SCOPE]),
         median(times[PROFILED_SCOPE]), median(times[CLOCK_READING]));
}

static uint64_t count_up_to(const char *text, uint64_t most) {
  char *end;
  uint64_t value = strtoull(text, &end, 10);
  require(!*end && value > 0 && value <= most, "an argument is not a number in its range");
  return value;
}

int main(int argc, char **argv) {
  if (argc == 2 && strcmp(argv[1], "scopes") == 0) {
    print_scopes();
  } else if (argc == 3 && strcmp(argv[1], "profile") == 0) {
    profile_scopes(count_up_to(argv[2], UINT32_MAX));
  } else if ((argc == 5 || argc == 6) && strcmp(argv[1], "play") == 0) {
    job asked = {.trace = plain_trace_read(argv[2]),
                 .capacity = count_up_to(argv[3], ML_MAX_CAPACITY),
                 .threads = argc == 6 ? count_up_to(argv[5], MOST_THREADS) : 0};
    print_play(&asked, count_up_to(argv[4], UINT16_MAX));
    plain_trace_destroy(&asked.trace);
  } else {
    fputs(usage, stderr);
    return 2;
  }
  return EXIT_SUCCESS;
}

/* Runs a command without its output, prints its wall time and peak memory, and exits as it did.
 *
 * Python cannot measure these itself: a child's peak starts at its parent's size, and `subprocess`
 * takes about as long as the shortest command. */
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { BY_SIGNAL = 128 };

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
  if (argc < 2) {
    fputs("usage: memlab_stopwatch COMMAND [ARGS]\n", stderr);
    return 2;
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);

  pid_t child;
  double start = now();
  int error = posix_spawnp(&child, argv[1], &actions, NULL, argv + 1, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error) {
    fprintf(stderr, "memlab_stopwatch: %s: %s\n", argv[1], strerror(error));
    return 2;
  }
  int status;
  struct rusage usage;
  if (wait4(child, &status, 0, &usage) < 0) {
    perror("memlab_stopwatch");
    return 2;
  }
  printf("seconds=%.6f peak_bytes=%ld\n", now() - start, usage.ru_maxrss * 1024);
  return WIFEXITED(status) ? WEXITSTATUS(status) : BY_SIGNAL + WTERMSIG(status);
}

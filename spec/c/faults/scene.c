#include "scene.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fake_host.h"
#include "props.h"

enum { MOST_OBSERVATIONS = 4096, PLAYINGS_OF_A_LEAK = 6, MOST_PROBLEMS_SHOWN = 8, TEXT_SIZE = 512 };

typedef struct failure {
  const char *name;
  bool lasts;
  int driver_code; /* 0 for a failure of the host. */
} failure;

static const failure failures[] = {
    {"host turn", false, 0},
    {"host turns from", true, 0},
    {"driver call", false, 999},             /* CUDA_ERROR_UNKNOWN */
    {"driver call out of memory", false, 2}, /* CUDA_ERROR_OUT_OF_MEMORY */
};

static uint64_t expected_observations[MOST_OBSERVATIONS];

/* One playing of a scene. It has a thread of its own, so that what threads keep is made anew. */
static struct {
  scene_body *play;
  ml_device_config config;
  failure failure;
  long turn; /* 0 in a rehearsal, where nothing fails. */
  size_t observed;
  bool has_reported;
  place struck_at;
  jmp_buf end;
  char problem[TEXT_SIZE];
} take;

static const char *failed_call(void) {
#ifdef HAS_FAKE_CUDA
  if (take.failure.driver_code) return fake_cuda_failed_call();
#endif
  return fake_host_failed_call();
}

__attribute__((format(printf, 1, 2))) static void complain(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized) */
  if (!*take.problem) vsnprintf(take.problem, sizeof take.problem, format, arguments);
  va_end(arguments);
}

void end_scene(void) { longjmp(take.end, 1); }

void go_on_or_end(void) {
  if (take.failure.lasts || take.failure.driver_code) end_scene();
}

void expect_report_again(void) { take.has_reported = false; }

static bool is_truthful(ml_status status, const char *message) {
  if (take.failure.driver_code)
    return status == ML_OUT_OF_MEMORY ||
           (status == ML_DRIVER_ERROR && strstr(message, failed_call()));
  bool was_a_pools_own = strstr("posix_memalign aligned_alloc mmap mprotect", failed_call());
  return (status == ML_NO_HOST_MEMORY || status == ML_SYSTEM_ERROR ||
          (status == ML_OUT_OF_MEMORY && (was_a_pools_own || take.failure.lasts))) &&
         (strstr(message, "memory") || strstr(message, "cannot start a thread"));
}

bool has_failed(ml_status status, ml_status expected, place at) {
  if (failed_call() && !take.struck_at.text) take.struck_at = at;
  if (status == expected) return false;

  fake_host_spare_thread(true);
  if (!failed_call() || take.has_reported || !is_truthful(status, ml_last_error()))
    complain("%s gave %s%s: %s", at.text, ml_status_name(status),
             take.has_reported ? " after the failure was over" : "", ml_last_error());
  take.has_reported = true;
  const char *broken = check_props();
  if (broken) complain("%s", broken);
  fake_host_spare_thread(false);
  if (*take.problem) end_scene();
  return true;
}

void observe(uint64_t value, place at) {
  if (take.observed == MOST_OBSERVATIONS) abort();
  uint64_t *expected = &expected_observations[take.observed++];
  if (take.turn == 0) *expected = value;
  if (value != *expected)
    complain("%s at line %d is %ju, not %ju", at.text, at.line, (uintmax_t)value,
             (uintmax_t)*expected);
}

/* FNV-1a. */
uint64_t hash_of_bytes(const void *bytes, size_t size) {
  uint64_t hash = UINT64_C(0xcbf29ce484222325);
  for (size_t i = 0; i < size; i++) hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
  return hash;
}

uint64_t hash_of_text(const char *text) { return text ? hash_of_bytes(text, strlen(text)) : 0; }

uint64_t hash_of_file(const char *path) {
  char bytes[4096];
  uint64_t hash = 0;
  int file = open(path, O_RDONLY | O_CLOEXEC);
  for (ssize_t size; (size = read(file, bytes, sizeof bytes)) > 0;)
    hash = 31 * hash + hash_of_bytes(bytes, (size_t)size);
  close(file);
  return hash;
}

/* Only the scene's own thread, and those that it starts, take turns. */
__attribute__((constructor)) static void spare_main_thread(void) { fake_host_spare_thread(true); }

static void *perform(void *unused) {
  fake_host_fail(take.failure.driver_code ? 0 : take.turn, take.failure.lasts);
#ifdef HAS_FAKE_CUDA
  if (take.failure.driver_code) fake_cuda_fail(NULL, (int)take.turn, take.failure.driver_code);
#endif
  if (!setjmp(take.end)) take.play(take.config);
  const char *problem = put_props_away();
  if (problem) complain("%s", problem);
  fake_host_recover();
  return unused;
}

static int driver_problems(void) {
#ifdef HAS_FAKE_CUDA
  return fake_cuda_live(NULL) + fake_cuda_leaks() + fake_cuda_violations();
#else
  return 0;
#endif
}

static void look_for_leftovers(int driver_problems_before) {
  glob_t temporaries;
  /* Nothing can be given back in a context that cannot be entered. */
  bool may_leak = failed_call() && strcmp(failed_call(), "cuCtxPushCurrent") == 0;
  if (driver_problems() > driver_problems_before && !may_leak)
    complain("a leak or a violation in the driver");
  if (glob("*.tmp", 0, NULL, &temporaries) == 0) {
    complain("a temporary file is left");
    unlink(temporaries.gl_pathv[0]);
  }
  globfree(&temporaries);
}

static void play_once(failure how, long turn) {
  pthread_t thread;
  take.failure = how;
  take.turn = turn;
  take.observed = 0;
  take.has_reported = false;
  take.struck_at = (place){0};
  *take.problem = '\0';
  assert_int_equal(pthread_create(&thread, NULL, perform, NULL), 0);
  pthread_join(thread, NULL);
}

/* A leak comes back each time. What a process keeps for good, such as the record of a bounce
 * buffer, does not. */
static void play_and_inspect(failure how, long turn) {
  size_t size;
  const char *leak;
  int playings = 0;
  do {
    int before = driver_problems();
    play_once(how, turn);
    leak = fake_host_leak(&size);
    look_for_leftovers(before);
  } while (leak && !*take.problem && ++playings < PLAYINGS_OF_A_LEAK);
  if (leak) complain("a leak from %s, of %zu bytes", leak, size);
}

static bool show_any_problem(void) {
  static char last[TEXT_SIZE];
  static int last_line;
  if (*take.problem && (strcmp(take.problem, last) != 0 || take.struck_at.line != last_line))
    print_error("%s %ld (%s, in %s at line %d): %s\n", take.failure.name, take.turn,
                failed_call() ? failed_call() : "none",
                take.struck_at.text ? take.struck_at.text : "no step", take.struck_at.line,
                take.problem);
  memcpy(last, take.problem, sizeof last);
  last_line = take.struck_at.line;
  return *take.problem;
}

void fail_each_turn(scene_body *play, ml_device_config config) {
  take.play = play;
  take.config = config;
  play_and_inspect(failures[0], 0);
  assert_false(show_any_problem());
  bool has_driver = config.backend && strcmp(config.backend, "cuda") == 0;
  long problems = 0, turns[COUNT_OF(failures)] = {0};
  for (size_t i = 0; i < COUNT_OF(failures); i++) {
    if (failures[i].driver_code && !has_driver) continue;
    do {
      play_and_inspect(failures[i], turns[i] + 1);
      problems += show_any_problem();
    } while (failed_call() && ++turns[i]);
    assert_true(turns[i] > 0);
  }
#ifdef HAS_FAKE_CUDA
  fake_cuda_fail(NULL, 0, 0);
  if (has_driver) fake_cuda_expect_problems(); /* They were counted here, turn by turn. */
#endif
  print_message("injected %ld failures of the host and %ld of the driver\n", turns[0] + turns[1],
                turns[2] + turns[3]);
  assert_int_equal(problems, 0);
}

enum { CHILD_PASSED, CHILD_FAILED, CHILD_WAS_NOT_STRUCK };

/* After the failure, the scene must play with none. */
static int play_first(failure how, long turn) {
  play_once(how, turn);
  if (!failed_call()) return show_any_problem() ? CHILD_FAILED : CHILD_WAS_NOT_STRUCK;
  if (!*take.problem) play_once(how, 0);
  take.turn = turn;
  return show_any_problem() ? CHILD_FAILED : CHILD_PASSED;
}

void fail_each_first_turn(scene_body *play, ml_device_config config) {
  take.play = play;
  take.config = config;
  long injected = 0, problems = 0;
  for (size_t i = 0; !failures[i].driver_code; i++) {
    for (long turn = 1;; turn++, injected++) {
      int status;
      fflush(NULL);
      if (fork() == 0) _exit(play_first(failures[i], turn));
      wait(&status);
      if (!WIFEXITED(status))
        fail_msg("%s %ld: signal %d", failures[i].name, turn, WTERMSIG(status));
      if (WEXITSTATUS(status) == CHILD_WAS_NOT_STRUCK) break;
      assert_in_range(problems += WEXITSTATUS(status) != CHILD_PASSED, 0, MOST_PROBLEMS_SHOWN);
    }
  }
  print_message("injected %ld failures of the host\n", injected);
  assert_true(injected > 0);
  assert_int_equal(problems, 0);
}

/* Refusals and crashes: what is logged, what the hook is told, and how the process ends. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "program.h"

static void allocate_with(const char *setting) {
  if (setting) {
    static char variable[128]; /* The environment goes on using it. */
    snprintf(variable, sizeof variable, "%s", setting);
    putenv(variable);
    attach();
  }
  allocate(1);
}

TEST(an_allocation_without_the_hook_is_refused) {
  assert_refused(allocate_with, NULL, "stand_ins_test allocates device memory without");
}

TEST(a_bad_setting_is_refused_in_sound_json) {
  assert_refused(allocate_with, "MEMLAB_CARD=mi300x", "'mi300x', which is not a CUDA card");
  assert_refused(allocate_with, "MEMLAB_OVERHEAD=1GiB", "leaves nothing of a capacity");
  assert_refused(allocate_with, "MEMLAB_CAPACITY=\"a\\\n",
                 "'\\\"a\\\\ ', which is not a size\"}\n");
}

TEST(a_private_runtime_is_refused_with_the_name_of_its_file) {
  assert_refused(call_by_name, "cuGetExportTable", "stand_ins_test has a statically linked");
}

static void log_notice(mlc_notice notice, const char *text, uint64_t number, uint64_t most) {
  char line[64]; /* It may be in a signal handler, where stdio's files are not safe. */
  int length = snprintf(line, sizeof line, "told %d %s %d %d\n", notice, text ? "why" : "-",
                        (int)number, (int)most);
  int log = open(log_path, O_WRONLY | O_APPEND);
  assert_int_equal(write(log, line, (size_t)length), length);
  close(log);
}

static void end_with(const char *name) {
  mlc_attach(log_notice, 13000, 91900, 22809);
  allocate(1);
  allocate(1);
  if (name) call_by_name(name);
  raise(SIGILL);
}

TEST(a_refusal_is_logged_before_the_hook_is_told) {
  assert_refused(end_with, "cudaMallocArray", "no stand-in\"}\ntold 0 why 0 0\n");
}

TEST(a_crash_is_logged_and_told_once_and_then_kills) {
  int status = run_child(end_with, NULL), length = 0;
  assert_true(WIFSIGNALED(status));
  assert_int_equal(WTERMSIG(status), SIGILL);
  sscanf(log_text, // NOLINT(cert-err34-c)
         "{\"event\":\"cuda\",\"pid\":%*d}\n{\"event\":\"crash\",\"pid\":%*d,\"signal\":4}\n"
         "told 1 - 4 0\n%n",
         &length);
  assert_true(length > 0 && log_text[length] == '\0');
}

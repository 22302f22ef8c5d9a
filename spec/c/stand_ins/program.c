#include "program.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

any_call *find(const char *name) { return __extension__(any_call *) dlsym(RTLD_DEFAULT, name); }

int call_with(const char *name, const word *a) {
  return find(name)(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12],
                    a[13], a[14], a[15]);
}

void call_by_name(const char *name) { call_with(name, (word[16]){0}); }

void *pointer_to(word address) {
  return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

/* The hook's part */

last_notice notices[MLC_GUESS + 1];

static void listen(mlc_notice notice, const char *text, uint64_t number, uint64_t most) {
  notices[notice].count++;
  notices[notice].number = number;
  notices[notice].most = most;
  snprintf(notices[notice].text, sizeof notices[notice].text, "%s", text ? text : "");
}

void attach(void) { mlc_attach(listen, 12040, 90100, 22105); }

/* PyTorch's part */

void report(word address, int64_t change, word type, word device) {
  CALL(_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE, address, (word)change, 0, 0,
       type | device << 8);
}

word allocate(uint64_t bytes) {
  word address;
  OK(cudaMalloc, AT(&address), bytes);
  return address;
}

word new_block(uint64_t bytes) {
  word address = allocate(bytes);
  report(address, (int64_t)bytes, ON_CUDA, 0);
  return address;
}

word block_of(const void *values, size_t bytes) {
  word block = new_block(512);
  OK(cudaMemcpyAsync, block, AT(values), bytes);
  return block;
}

uint64_t free_bytes(void) {
  size_t available, total;
  OK(cudaMemGetInfo, AT(&available), AT(&total));
  assert_int_equal(total, CAPACITY);
  return available;
}

size_t resident_pages(word address, size_t bytes) {
  size_t count = bytes / (size_t)sysconf(_SC_PAGESIZE), resident = 0;
  unsigned char *pages = malloc(count);
  assert_int_equal(mincore(pointer_to(address), bytes, pages), 0);
  for (size_t i = 0; i < count; i++) resident += pages[i] & 1;
  free(pages);
  return resident;
}

word join(word ranks, word rank) {
  word communicator;
  OK(ncclCommInitRankScalable, AT(&communicator), ranks, rank);
  return communicator;
}

/* Children */

static char folder[] = "/tmp/memlab-stand-ins-XXXXXX";
char log_path[sizeof folder + 8], log_text[4096];

int run_child(void body(const char *), const char *argument) {
  fflush(NULL);
  pid_t child = fork();
  if (child == 0) {
    setenv("CMOCKA_TEST_ABORT", "1", true);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    signal(SIGILL, SIG_DFL);
    body(argument);
    _exit(0);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  FILE *log = fopen(log_path, "r");
  log_text[log ? fread(log_text, 1, sizeof log_text - 1, log) : 0] = '\0';
  if (log) fclose(log);
  unlink(log_path);
  return status;
}

void assert_refused(void body(const char *), const char *argument, const char *cause) {
  int status = run_child(body, argument);
  assert_true(WIFEXITED(status));
  assert_int_equal(WEXITSTATUS(status), 2);
  assert_non_null(strstr(log_text, "{\"event\":\"refusal\",\"pid\":"));
  if (!strstr(log_text, cause)) fail_msg("'%s' is not in %s", cause, log_text);
}

static struct CMUnitTest tests[64];
static size_t test_count;

void add_test(struct CMUnitTest test) {
  if (test_count == COUNT_OF(tests)) abort();
  tests[test_count++] = test;
}

int main(int argc, char **argv) {
  if (!mkdtemp(folder)) return EXIT_FAILURE;
  snprintf(log_path, sizeof log_path, "%s/log", folder);
  setenv("MEMLAB_CAPTURE", folder, true);
  setenv("MEMLAB_CARD", "h100", true);
  setenv("MEMLAB_CAPACITY", "1073741824", true);
  setenv("MEMLAB_OVERHEAD", "104857600", true);
  setenv("MEMLAB_NCCL_BYTES", "67108864", true);
  setenv("CUDA_VISIBLE_DEVICES", "0", true);
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  int failures = _cmocka_run_group_tests("stand_ins", tests, test_count, NULL, NULL);
  rmdir(folder);
  return failures;
}

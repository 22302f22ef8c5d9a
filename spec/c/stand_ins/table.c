/* calls.def against what the libraries export, and what each kind of row does. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "program.h"

static const struct {
  const char *name;
  enum { IS_ANSWERED, IS_HANDLE, IS_NOTHING, IS_DECLINED, IS_REFUSED } kind;
} calls[] = {
#define ANSWERED(name) {#name, IS_ANSWERED},
#define HANDLE(name) {#name, IS_HANDLE},
#define NOTHING(name) {#name, IS_NOTHING},
#define DECLINED(name, error) {#name, IS_DECLINED},
#define REFUSED(name) {#name, IS_REFUSED},
#include "calls.def"
};

static size_t rows_named(const char *name) {
  size_t count = 0;
  for (size_t i = 0; i < COUNT_OF(calls); i++) count += strcmp(name, calls[i].name) == 0;
  return count;
}

TEST(the_table_lists_each_exported_call_once) {
  FILE *symbols =
      popen(NM " -D --defined-only '" CAPTURE "/libmemlab_cuda.so'", "r"); // NOLINT(cert-env33-c)
  size_t count = 0;
  for (char name[256]; fscanf(symbols, "%*s %*s %255s", name) == 1;) {
    if (strncmp(name, "mlc_", 4) == 0 || strstr(name, "reportMemoryUsageToProfiler")) continue;
    if (rows_named(name) != 1) fail_msg("%s has %zu rows", name, rows_named(name));
    count++;
  }
  assert_int_equal(pclose(symbols), 0);
  assert_int_equal(count, COUNT_OF(calls));
}

ATTACHED_TEST(calls_succeed_or_fail_as_their_rows_say) {
  word last_handle = 0;
  for (size_t i = 0; i < COUNT_OF(calls); i++) {
    if (calls[i].kind == IS_ANSWERED || calls[i].kind == IS_REFUSED) continue;
    word handle = 0;
    int error = call_with(calls[i].name, (word[16]){AT(&handle)});
    assert_int_equal(error != 0, calls[i].kind == IS_DECLINED);
    assert_int_equal(handle != 0 && handle != last_handle, calls[i].kind == IS_HANDLE);
    last_handle = handle;
  }
}

TEST(every_other_call_is_refused_by_name) {
  for (size_t i = 0; i < COUNT_OF(calls); i++)
    if (calls[i].kind == IS_REFUSED) assert_refused(call_by_name, calls[i].name, calls[i].name);
}

static void call_by_address(const char *name) {
  void (*call)(void);
  OK(cudaGetDriverEntryPointByVersion, AT(name), AT(&call), 12040);
  call();
}

TEST(a_call_that_is_looked_up_is_refused_by_name_too) {
  assert_refused(call_by_address, "cuArrayCreate", "called cuArrayCreate_v2,");
}

ATTACHED_TEST(a_look_up_gives_the_form_that_the_version_knows) {
  any_call *call;
  int result;
  OK(cuGetProcAddress_v2, AT("cuStreamGetCaptureInfo"), AT(&call), 12020, 0, AT(&result));
  assert_true(call == find("cuStreamGetCaptureInfo_v2") && result == CU_GET_PROC_ADDRESS_SUCCESS);
  OK(cuGetProcAddress_v2, AT("cuStreamGetCaptureInfo"), AT(&call), 12030, 0, AT(&result));
  assert_true(call == find("cuStreamGetCaptureInfo_v3"));
  OK(cuGetProcAddress_v2, AT("cuNoSuchCall"), AT(&call), 13000, 0, AT(&result));
  assert_true(!call && result == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
}

TEST(each_preloaded_library_has_its_name_and_every_call) {
  FILE *list = fopen(CAPTURE "/preload", "r");
  assert_non_null(list);
  size_t count = 0;
  for (char name[64], path[sizeof CAPTURE + sizeof name]; fscanf(list, "%63s", name) == 1;
       count++) {
    if (strcmp(name, "libmemlab_cuda.so") == 0) continue; /* This program is linked with it. */
    snprintf(path, sizeof path, CAPTURE "/%s", name);
    void *library = dlopen(path, RTLD_NOW);
    assert_non_null(library);
    assert_ptr_equal(dlopen(name, RTLD_NOW | RTLD_NOLOAD), library);
    assert_ptr_equal(dlsym(library, "cudaMalloc"), dlsym(RTLD_DEFAULT, "cudaMalloc"));
  }
  fclose(list);
  assert_true(count > 1);
}

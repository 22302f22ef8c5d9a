/* What the fuzzers share. They run in a scratch folder, and abort on a fault. */
#ifndef SPEC_FUZZ_HARNESS_H
#define SPEC_FUZZ_HARNESS_H

#include "memlab/memlab.h"

/* libFuzzer has the first, and calls the others. */
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

_Noreturn void fail(const char *file, int line, const char *what, const char *detail);

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition, ""))
#define MUST(call)                                                                                 \
  ((call) == ML_OK ? (void)0 : fail(__FILE__, __LINE__, #call, ml_last_error_cause()))

/* Whether a call that may refuse its input went well. It must give a reason if not, and may not
 * have found a broken invariant or run out of host memory. */
#define ACCEPTS(call) accepts(call, __FILE__, __LINE__, #call)
bool accepts(ml_status status, const char *file, int line, const char *call);

/* The input up to any NUL. The caller frees it. */
char *text_of(const uint8_t *data, size_t size);

void write_file(const char *path, const uint8_t *data, size_t size);

#endif

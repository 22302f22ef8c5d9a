/* The stand-in CUDA libraries, as a program that loads them sees them. What ends a process, or is
 * settled once in each, runs in a child of a process that has made no call itself. */
#ifndef SPEC_STAND_INS_PROGRAM_H
#define SPEC_STAND_INS_PROGRAM_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "abi.h"
#include "hook.h"

#define MIB (UINT64_C(1) << 20)
#define CAPACITY (1024 * MIB)
#define OVERHEAD (100 * MIB)
#define NCCL_BYTES (64 * MIB)
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Every argument of the calls that are made this way is a whole number or a pointer. */
#define CALL(name, ...) call_with(#name, (uint64_t[16]){__VA_ARGS__})
#define OK(name, ...) assert_int_equal(CALL(name, __VA_ARGS__), 0)
#define AT(pointer) ((uintptr_t)(pointer))

typedef uint64_t word;
typedef int any_call(word, word, word, word, word, word, word, word, word, word, word, word, word,
                     word, word, word);

/* What the hook was told, by kind. */
typedef struct last_notice {
  int count;
  uint64_t number, most;
  char text[256];
} last_notice;

extern last_notice notices[MLC_GUESS + 1];
extern char log_path[], log_text[];

enum { ON_CPU = 0, ON_CUDA = 1 }; /* As PyTorch reports a block. */

any_call *find(const char *name);
int call_with(const char *name, const word *a);
void call_by_name(const char *name);
void *pointer_to(word address);
void attach(void);
void report(word address, int64_t change, word type, word device);
word allocate(uint64_t bytes);
word new_block(uint64_t bytes);
word block_of(const void *values, size_t bytes);
uint64_t free_bytes(void);
size_t resident_pages(word address, size_t bytes);
word join(word ranks, word rank);

/* Returns the child's status, and leaves what it logged in log_text. */
int run_child(void body(const char *), const char *argument);

void assert_refused(void body(const char *), const char *argument, const char *cause);
void add_test(struct CMUnitTest test);

/* In libraries.c: of a convolution whose filter, input and output each have so many MiB. */
uint64_t convolution_workspace(int64_t mebibytes, int engine);

#define assert_holds(block, ...)                                                                   \
  assert_memory_equal(pointer_to(block), ((int32_t[]){__VA_ARGS__}),                               \
                      sizeof((int32_t[]){__VA_ARGS__}))

#define TEST(name)                                                                                 \
  static void name(void **state);                                                                  \
  __attribute__((constructor)) static void register_##name(void) {                                 \
    add_test((struct CMUnitTest)cmocka_unit_test(name));                                           \
  }                                                                                                \
  static void name(__attribute__((unused)) void **state)

/* Its body runs in a child that has the hook. */
#define ATTACHED_TEST(name)                                                                        \
  static void body_of_##name(void);                                                                \
  static void attach_for_##name(__attribute__((unused)) const char *argument) {                    \
    attach();                                                                                      \
    body_of_##name();                                                                              \
  }                                                                                                \
  TEST(name) { assert_int_equal(run_child(attach_for_##name, NULL), 0); }                          \
  static void body_of_##name(void)

#endif

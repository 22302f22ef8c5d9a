/* The version, and the handle types that every other header shares. */
#ifndef MEMLAB_BASE_H
#define MEMLAB_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ML_VERSION "0.1.0"

#define ML_API __attribute__((visibility("default")))

#ifdef __cplusplus
#define ML_BEGIN_DECLS extern "C" {
#define ML_END_DECLS }
#else
#define ML_BEGIN_DECLS
#define ML_END_DECLS
#endif

/* An open device. The number of a closed one is never issued again. */
typedef uint32_t ml_device;
#define ML_NO_DEVICE ((ml_device)0)

/* A queue of work on one device. Its number is never issued again. */
typedef uint64_t ml_stream;

/* An allocation or an adopted mapping: a number below 2^53 that is never issued again. */
typedef uint64_t ml_block;
#define ML_NULL_BLOCK ((ml_block)0)

#endif

/* Allocating from a device's pool.
 *
 * A block belongs to the stream it was allocated on. A block freed while work may still use it is
 * *in flight*: it counts as cached, but no other stream gets it until that work ends. */
#ifndef MEMLAB_POOL_H
#define MEMLAB_POOL_H

#include "memlab/status.h"

ML_BEGIN_DECLS

/* A part of the pool that shares no block with the rest, as CUDA graphs and torch.cuda.MemPool use.
 * Its cache is never released while it is in use. Under the pytorch policy it has segments of its
 * own. Under any other it takes blocks from the policy, and keeps them. */
typedef uint64_t ml_private_pool;
#define ML_MAX_PRIVATE_POOLS 65535 /* per device */

typedef struct ml_private_pool_options {
  bool no_split;   /* Its blocks are handed out whole. */
  bool use_on_oom; /* An ordinary request that would fail may take one of its free blocks. */
} ml_private_pool_options;

/* Options may be null. */
ML_API ml_status ml_private_pool_create_sized(ml_device device,
                                              const ml_private_pool_options *options, size_t size,
                                              ml_private_pool *pool);
static inline ml_status ml_private_pool_create(ml_device device,
                                               const ml_private_pool_options *options,
                                               ml_private_pool *pool) {
  return ml_private_pool_create_sized(device, options, sizeof *options, pool);
}

/* Its creator and each graph that it serves release it once. After the last it takes no more
 * requests. Its live blocks stay, and its cache can now be released. */
ML_API ml_status ml_private_pool_release(ml_private_pool pool);

typedef struct ml_alloc_options {
  const char *tag;      /* Who holds the bytes. Copied. */
  ml_stream stream;     /* Default: the device's default stream. */
  ml_private_pool pool; /* Default: the ordinary one. */
} ml_alloc_options;

/* Options may be null. Zero bytes give the null block and move no counter. A request that waits
 * for in-flight memory does not hold up other threads. */
ML_API ml_status ml_alloc_sized(ml_device device, uint64_t bytes, const ml_alloc_options *options,
                                size_t size, ml_block *block);
static inline ml_status ml_alloc(ml_device device, uint64_t bytes, const ml_alloc_options *options,
                                 ml_block *block) {
  return ml_alloc_sized(device, bytes, options, sizeof *options, block);
}

/* Freeing the null block does nothing. */
ML_API ml_status ml_free(ml_device device, ml_block block);

/* Frees every block with this tag, or every block if it is null. Mappings stay. The number of
 * blocks and their requested bytes go to `count` and `bytes`, either of which may be null. */
ML_API ml_status ml_free_all(ml_device device, const char *tag, uint64_t *count, uint64_t *bytes);

/* Says that another stream uses the block: once freed, it is in flight until the work that is
 * queued there at that moment ends. */
ML_API ml_status ml_record_stream(ml_device device, ml_block block, ml_stream stream);

/* Gives idle segments back to the device. `bytes` may be null. */
ML_API ml_status ml_release_cached_memory(ml_device device, uint64_t *bytes);

/* Adopts a read-only mapping of a whole file, or of `bytes` zero bytes, with no copy. The tag may
 * be null. A mapping leaves through ml_drop, not ml_free. */
ML_API ml_status ml_adopt_file(ml_device device, const char *path, const char *tag,
                               ml_block *mapping);
ML_API ml_status ml_adopt(ml_device device, uint64_t bytes, const char *tag, ml_block *mapping);
ML_API ml_status ml_drop(ml_device device, ml_block mapping);

/* A block's contents, on a backend with real memory. The range must lie within the requested
 * size. These act at once, without waiting for any stream. A mapping can only be read. */
ML_API ml_status ml_read(ml_device device, ml_block block, uint64_t offset, void *data,
                         uint64_t bytes);
ML_API ml_status ml_write(ml_device device, ml_block block, uint64_t offset, const void *data,
                          uint64_t bytes);
ML_API ml_status ml_fill(ml_device device, ml_block block, uint64_t offset, uint8_t value,
                         uint64_t bytes);

ML_END_DECLS

#endif

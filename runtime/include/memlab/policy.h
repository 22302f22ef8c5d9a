/* Policies of the caller's own.
 *
 * Such a policy chooses where each block goes, and when to take and give back a *segment*, one
 * range from the device. The pool does the rest. It keeps the records and the statistics, holds a
 * freed block back while it is in flight, merges free neighbours, and refuses a placement that is
 * not wholly in free memory. Each segment is in a *group*, which the policy names, and a search for
 * a free range looks in one group.
 *
 * With virtual memory, a policy *reserves* a segment that is only addresses, and maps *pages*
 * there. One page may be mapped at several places. Searches see only addresses, so the policy must
 * put pages behind a block. The pool refuses one with a byte that has no page, or that another
 * block has.
 *
 * One pool calls one hook at a time, on any thread, but different pools call theirs at once. A hook
 * runs with its device locked, so it must reach that device only through its ml_placer. */
#ifndef MEMLAB_POLICY_H
#define MEMLAB_POLICY_H

#include "memlab/status.h"

ML_BEGIN_DECLS

#define ML_MAX_GROUPS 65536 /* In a pool. Under `per_stream`, each stream's count apart. */
#define ML_MAX_PAGES (1 << 20)
#define ML_MAX_PAGE_MAPPINGS (1 << 22)
#define ML_MAX_RESERVATION (UINT64_C(1) << 42) /* Bytes. Past it there is no room. */

/* What a trace has before the name of such a policy. With it the name finds the same policy. */
#define ML_CUSTOM_PREFIX "custom:"

/* A pool, as a hook sees it. Valid during that hook. */
typedef struct ml_placer ml_placer;

/* A pool numbers its segments from 1, in the order of their making. */
typedef uint64_t ml_segment;
#define ML_NO_SEGMENT ((ml_segment)0)

/* And its pages likewise. */
typedef uint64_t ml_page;
#define ML_NO_PAGE ((ml_page)0)

/* Part of a segment. It never gains a field. */
typedef struct ml_extent {
  ml_segment segment;
  uint64_t offset, size;
} ml_extent;

typedef struct ml_policy_request {
  uint64_t bytes;  /* Not 0. */
  const char *tag; /* May be null. */
  uint32_t stream; /* Numbered from 0, the default one. */
} ml_policy_request;

/* Only the name and `place` are needed. A hook fails through ml_policy_fail, or with the status of
 * a library call. So does the call that led to it, though a block that was being freed is freed. */
typedef struct ml_policy_definition {
  const char *name; /* Copied. Letter case counts. */
  void *context;    /* For `create`, and without that the state itself. */

  /* A segment or page serves only the stream whose request made it, so a block that is freed behind
   * its own stream's work is free at once. Otherwise any stream may get it, once that work has
   * ended. */
  bool per_stream;

  /* One pool's state. Without `create` the policy has no options. */
  ml_status (*create)(void *context, const char *options, void **state);
  void (*destroy)(void *state); /* If `create` succeeded. */

  /* Chooses a block of at least the requested size. ML_OUT_OF_MEMORY says that there is no room:
   * the pool then releases its idle segments and pages, or waits for blocks in flight, and asks
   * again. */
  ml_status (*place)(void *state, ml_placer *pool, const ml_policy_request *request,
                     ml_extent *block);

  /* A block, as it was placed, is free again. */
  ml_status (*freed)(void *state, ml_placer *pool, ml_extent block);

  /* The pool has given back an idle segment without being asked by the policy. */
  ml_status (*released)(void *state, ml_placer *pool, ml_segment segment);

  /* Likewise an idle page, which is then mapped nowhere. */
  ml_status (*released_page)(void *state, ml_placer *pool, ml_page page);

  /* Comes once, after `create` and before any request. */
  ml_status (*start)(void *state, ml_placer *pool);
} ml_policy_definition;

/* Lets devices and replays ask for the policy by name, for the life of the process. A second
 * definition of a name serves the pools made after it. A built-in policy's name is refused. */
ML_API ml_status ml_define_policy_sized(const ml_policy_definition *definition, size_t size);
static inline ml_status ml_define_policy(const ml_policy_definition *definition) {
  return ml_define_policy_sized(definition, sizeof *definition);
}

/* States why a hook fails, and gives the status for it to return. The cause is copied. */
ML_API ml_status ml_policy_fail(const char *cause);

/* ---- Only for `place`. A null group is the one named "". Under `per_stream`, these see only the
 * requesting stream's segments. ML_OUT_OF_MEMORY, with no cause, says that there is none. ---- */

/* A new segment, if the device and the pool's limit allow it. */
ML_API ml_status ml_placer_grow(ml_placer *pool, uint64_t bytes, const char *group,
                                ml_extent *range);

/* The smallest free range of at least `bytes`; among equals, the first. Ranges are in the order of
 * their segments' numbers, and then of their offsets. */
ML_API ml_status ml_placer_best_fit(ml_placer *pool, uint64_t bytes, const char *group,
                                    ml_extent *range);

/* The first free range of at least `bytes` that starts later than `after`, which may be null. */
ML_API ml_status ml_placer_first_fit(ml_placer *pool, uint64_t bytes, const char *group,
                                     const ml_extent *after, ml_extent *range);

/* A new segment of addresses alone, which count as no reserved bytes. The size is a multiple of the
 * page size, and so is a page's. */
ML_API ml_status ml_placer_reserve(ml_placer *pool, uint64_t bytes, const char *group,
                                   ml_extent *range);

/* A new page, if the device and the pool's limit allow it. It is mapped nowhere. */
ML_API ml_status ml_placer_create_page(ml_placer *pool, uint64_t bytes, ml_page *page);

/* The page that has been idle longest, or the next after an idle one. */
ML_API ml_status ml_placer_next_idle_page(ml_placer *pool, ml_page after, ml_page *page);

/* Fails as the request would if `place` chose this block. */
ML_API ml_status ml_placer_check(const ml_placer *pool, ml_extent block);

/* Where the request comes from. A replay counts events from 1, and places older blocks at 0. */
typedef struct ml_policy_origin {
  uint64_t block; /* From 0, in order. In a replay, its number in foresight. */
  uint64_t event;
  uint64_t stack;    /* The same for the same frames. 0 for none, as it is outside a replay. */
  const char *scope; /* The open scopes as "outer > inner", or "". Valid during the hook. */
} ml_policy_origin;

ML_API ml_status ml_placer_origin_sized(ml_placer *pool, ml_policy_origin *origin, size_t size);
static inline ml_status ml_placer_origin(ml_placer *pool, ml_policy_origin *origin) {
  return ml_placer_origin_sized(pool, origin, sizeof *origin);
}

/* ---- For any hook ---- */

/* Whether the pool has the segment, and no block in it is live or in flight. */
ML_API bool ml_placer_is_idle(const ml_placer *pool, ml_segment segment);

/* Gives back an idle segment. Pages that were mapped there stay in the pool. */
ML_API ml_status ml_placer_release(ml_placer *pool, ml_segment segment);

/* The most that ml_placer_grow would be granted now. */
ML_API uint64_t ml_placer_headroom(const ml_placer *pool);

/* Whether these bytes are all in the pool's memory, and no live or in-flight block has any. */
ML_API bool ml_placer_is_free(const ml_placer *pool, ml_extent extent);

/* The least size of a page. It is 2 MiB, unless the device needs more. */
ML_API ml_status ml_placer_page_size(ml_placer *pool, uint64_t *bytes);

/* Maps all of a page at addresses that have none, from a multiple of the page size on. */
ML_API ml_status ml_placer_map(ml_placer *pool, ml_segment segment, uint64_t offset, ml_page page);

/* Unmaps the page that starts there, where no block may be live or in flight. */
ML_API ml_status ml_placer_unmap(ml_placer *pool, ml_segment segment, uint64_t offset);

/* The page behind a byte, or ML_NO_PAGE. */
ML_API ml_page ml_placer_page_at(const ml_placer *pool, ml_segment segment, uint64_t offset);

/* Whether the pool has the page, and no block on it is live or in flight at any of its places. */
ML_API bool ml_placer_is_page_idle(const ml_placer *pool, ml_page page);

/* Unmaps an idle page everywhere, and gives it back. */
ML_API ml_status ml_placer_release_page(ml_placer *pool, ml_page page);

/* It never gains a field. Its texts last as long as the pool. */
typedef struct ml_policy_frame {
  const char *file, *name;
  uint64_t line;
} ml_policy_frame;

/* Of a stack that an origin had. Level 0 is the innermost. False past the last. */
ML_API bool ml_placer_frame(const ml_placer *pool, uint64_t stack, size_t level,
                            ml_policy_frame *frame);

/* ---- Foresight, for any hook. Outside a replay these fail with ML_NOT_SUPPORTED. ---- */

#define ML_NO_EVENT UINT64_MAX

typedef struct ml_lifetime {
  uint64_t bytes;
  uint64_t allocated, freed; /* Events. This and the next are ML_NO_EVENT if they never come. */
  uint64_t reusable; /* From then on it is not in flight, so a request may have its bytes. */
  uint32_t stream;
  bool is_adopted; /* No policy places it, nor a block of 0 bytes. */
} ml_lifetime;

/* Blocks are numbered in the order of their requests, older ones first. After them come the
 * requests that failed in the recording, which a replay frees at the next event. */
ML_API ml_status ml_placer_foresee(ml_placer *pool, uint64_t *block_count);

ML_API ml_status ml_placer_lifetime_sized(ml_placer *pool, uint64_t block, ml_lifetime *lifetime,
                                          size_t size);
static inline ml_status ml_placer_lifetime(ml_placer *pool, uint64_t block, ml_lifetime *lifetime) {
  return ml_placer_lifetime_sized(pool, block, lifetime, sizeof *lifetime);
}

ML_END_DECLS

#endif

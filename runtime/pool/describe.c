#include "pool/describe.h"

#include "pool/inflight.h"
#include "pool/policy/policy.h"

static ml_block_state public_state(const ml_record *block) {
  if (ml_is_in_flight(block)) return ML_BLOCK_IN_FLIGHT;
  if (block->state == ML_ADOPTED) return ML_BLOCK_ADOPTED;
  return block->state == ML_LIVE ? ML_BLOCK_LIVE : ML_BLOCK_FREE;
}

static ml_block_info describe(const ml_pool *pool, const ml_naming *naming, const ml_piece *piece) {
  const ml_record *block = &piece->block;
  ml_block_info info = {.address = block->address,
                        .size = block->size,
                        .state = public_state(block),
                        .starts_segment = piece->starts_segment,
                        .is_expandable = piece->is_expandable};
  if (ml_is_held(block)) {
    info.block = naming->block(naming->context, piece->index);
    info.requested = block->held.requested;
    if (block->held.tag != ML_NO_TAG) info.tag = ml_tag_name(&pool->tags, block->held.tag);
  }
  if (info.state == ML_BLOCK_ADOPTED) return info;

  ml_arena_label label = ml_policy_label(pool, block->arena);
  info.private_pool = label.private_pool;
  info.pool = label.pool;
  if (label.has_stream || info.state != ML_BLOCK_FREE)
    info.stream = naming->default_stream + (label.has_stream ? label.stream : block->stream);
  return info;
}

ml_block_info ml_describe_held(const ml_pool *pool, const ml_naming *naming, ml_index index) {
  ml_piece piece = ml_piece_of_held(pool, index);
  return describe(pool, naming, &piece);
}

static int by_address(const void *a, const void *b) {
  return ml_compare(((const ml_block_info *)a)->address, ((const ml_block_info *)b)->address);
}

ml_status ml_describe_blocks(ml_pool *pool, const ml_naming *naming, ml_block_infos *blocks) {
  ml_inflight_observe(pool);
  ML_TRY(ml_array_reserve(blocks, pool->records.count));
  for (ml_piece piece = {0}; ml_next_piece(pool, &piece);)
    ML_TRY(ml_array_append(blocks, describe(pool, naming, &piece)));
  qsort(blocks->items, blocks->count, sizeof *blocks->items, by_address);
  return ML_OK;
}

#include "player.h"

#include <stdlib.h>

enum { WORK_NS = 1000 };

player player_create(const plain_trace *trace, uint64_t capacity) {
  player self = {.trace = trace,
                 .blocks = zeroed_array(trace->slots, sizeof *self.blocks),
                 .on_stream = zeroed_array(trace->streams, sizeof *self.on_stream)};
  ml_device_config config = {.backend = "sim", .policy = "caching", .capacity = capacity};
  require_ok(ml_device_open(&config, &self.device));
  self.on_stream[0].stream = ml_default_stream(self.device);
  for (size_t i = 1; i < trace->streams; i++)
    require_ok(ml_stream_create(self.device, &self.on_stream[i].stream));
  return self;
}

static ml_status allocate(const player *self, const plain_op *op) {
  ml_block *block = &self->blocks[op->slot];
  ml_status status = ml_alloc(self->device, op->bytes, &self->on_stream[op->stream], block);
  if (status != ML_OUT_OF_MEMORY) return status;
  *block = ML_NULL_BLOCK;
  return ML_OK;
}

/* An idle stream would hold nothing back, and spare the pool the work that PyTorch's does. */
static ml_status use_on_stream(const player *self, const plain_op *op) {
  ml_block block = self->blocks[op->slot];
  ml_stream stream = self->on_stream[op->stream].stream;
  if (block == ML_NULL_BLOCK) return ML_OK;
  ml_status status = ml_stream_launch(stream, WORK_NS);
  return status == ML_OK ? ml_record_stream(self->device, block, stream) : status;
}

static ml_status play(const player *self, const plain_op *op) {
  switch (op->kind) {
  case 'a': return allocate(self, op);
  case 'f': return ml_free(self->device, self->blocks[op->slot]);
  case 'r': return use_on_stream(self, op);
  case 's': return ml_stream_synchronize(self->on_stream[op->stream].stream);
  case 'e': return ml_release_cached_memory(self->device, NULL);
  default: return ml_reset_peak_memory_stats(self->device);
  }
}

void player_run(const player *self) {
  for (size_t i = 0; i < self->trace->count; i++) require_ok(play(self, &self->trace->ops[i]));
}

uint64_t player_finish(player *self) {
  ml_pool_stats stats;
  require_ok(ml_memory_stats(self->device, &stats));
  require_ok(ml_device_close(self->device));
  free(self->blocks);
  free(self->on_stream);
  return stats.num_oom;
}

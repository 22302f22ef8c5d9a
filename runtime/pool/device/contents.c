/* Reading and writing the bytes of a block. */
#include <errno.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "memlab/pool.h"
#include "pool/device/handles.h"

static ml_status locate(const ml_slot *slot, ml_index index, uint64_t offset, uint64_t bytes,
                        char **memory) {
  if (slot->pool->backend->ops->is_simulated)
    return ml_fail(ML_NOT_SUPPORTED, "%s is simulated and holds no data: use the host backend",
                   slot->config.name);
  uint64_t address;
  ML_TRY(ml_resolve_range(ml_pool_record(slot->pool, index), offset, bytes, &address));
  *memory = ml_pointer_to(address);
  return ML_OK;
}

/* Touching a mapping past the end of a file that has since shrunk raises SIGBUS. The kernel makes
 * the same access with an error in its place. */
static ml_status read_mapping(void *data, void *memory, uint64_t bytes) {
  for (uint64_t done = 0; done < bytes;) {
    struct iovec to = {(char *)data + done, bytes - done},
                 from = {(char *)memory + done, bytes - done};
    ssize_t moved = process_vm_readv(getpid(), &to, 1, &from, 1, 0);
    if (moved <= 0)
      return ml_fail(ML_SYSTEM_ERROR, "cannot read the mapping: %s",
                     errno == EFAULT ? "its file has been cut short" : strerror(errno));
    done += (uint64_t)moved;
  }
  return ML_OK;
}

static ml_status read_block(const ml_slot *slot, ml_block block, uint64_t offset, void *data,
                            uint64_t bytes) {
  ml_index index;
  char *memory;
  ML_TRY(ml_require(data));
  ML_TRY(ml_resolve_held(slot, block, &index));
  ML_TRY(locate(slot, index, offset, bytes, &memory));
  if (ml_pool_record(slot->pool, index)->state == ML_ADOPTED)
    return read_mapping(data, memory, bytes);
  memmove(data, memory, bytes);
  return ML_OK;
}

/* Writes the data, or `value` over and over if there is none. */
static ml_status write_block(const ml_slot *slot, ml_block block, uint64_t offset, const void *data,
                             uint8_t value, uint64_t bytes) {
  ml_index index;
  char *memory;
  ML_TRY(ml_resolve_live(slot, block, &index));
  ML_TRY(locate(slot, index, offset, bytes, &memory));
  if (data)
    memmove(memory, data, bytes);
  else
    memset(memory, value, bytes);
  return ML_OK;
}

ml_status ml_read(ml_device device, ml_block block, uint64_t offset, void *data, uint64_t bytes) {
  ML_RETURN_LOCKED("read", device, slot, read_block(slot, block, offset, data, bytes));
}

ml_status ml_write(ml_device device, ml_block block, uint64_t offset, const void *data,
                   uint64_t bytes) {
  ML_TRY(ml_finish("write", ml_require(data)));
  ML_RETURN_LOCKED("write", device, slot, write_block(slot, block, offset, data, 0, bytes));
}

ml_status ml_fill(ml_device device, ml_block block, uint64_t offset, uint8_t value,
                  uint64_t bytes) {
  ML_RETURN_LOCKED("fill", device, slot, write_block(slot, block, offset, NULL, value, bytes));
}

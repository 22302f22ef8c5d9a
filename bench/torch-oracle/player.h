// Makes a trace's calls on PyTorch's allocator, through its raw entry points, which are its
// fastest. TORCH_MINOR is the release: 10 for 2.10.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "mock_cuda.h"
#include "trace.h"

namespace cca = c10::cuda::CUDACachingAllocator;

class Player {
public:
  explicit Player(const Trace &trace)
      : pools_(trace.pools), pool_ids_(trace.pools.size()), pointers_(std::max(trace.slots, 1u)) {
    for (unsigned n = 0; n < kMockStreams; n++)
      streams_.push_back(c10::cuda::getStreamFromExternal(mock_stream(n), 0));
  }

  // Returns the address that the op concerns, or null if there is none.
  void *play(const Op &op) {
    void *&slot = pointers_[op.slot];
    switch (op.kind) {
    case 'a': return slot = op.pool ? allocate_in_pool(op) : allocate(op);
    case 'f': allocator_->raw_delete(slot); return std::exchange(slot, nullptr);
    case 'r': record_stream(slot, op.stream); return slot;
    case 's': cudaStreamSynchronize(mock_stream(op.stream)); break;
    case 'e': allocator_->emptyCache(); break;
    case 'p': allocator_->resetPeakStats(0); break;
    case kReleasePool: release_pool(op.pool); break;
    }
    return nullptr;
  }

  void reset() {
    for (void *&slot : pointers_) allocator_->raw_delete(std::exchange(slot, nullptr));
    for (size_t pool = 1; pool < pools_.size(); pool++) release_pool(pool);
    allocator_->emptyCache();
    allocator_->resetAccumulatedStats(0);
  }

private:
  static constexpr c10::MempoolId_t kNoPool{0, 0};

  void *allocate(const Op &op) try {
    return allocator_->raw_alloc_with_stream(op.bytes, mock_stream(op.stream));
  } catch (const c10::OutOfMemoryError &) {
    return nullptr;
  }

  // What `with torch.cuda.use_mem_pool(pool)` does around one request.
  void *allocate_in_pool(const Op &op) {
    c10::MempoolId_t id = open_pool(op.pool);
    allocator_->beginAllocateToPool(0, id, [](cudaStream_t) { return true; });
    void *address = allocate(op);
    allocator_->endAllocateToPool(0, id);
    allocator_->releasePool(0, id);
    return address;
  }

  c10::MempoolId_t open_pool(size_t pool) {
    c10::MempoolId_t &id = pool_ids_[pool];
    if (id != kNoPool) return id;
    id = {0, ++pools_made_};
    allocator_->createOrIncrefPool(0, id);
    if (pools_[pool].no_split) allocator_->setNoSplit(0, id);
    if (pools_[pool].use_on_oom) set_use_on_oom(id, true);
    return id;
  }

  void release_pool(size_t pool) {
    c10::MempoolId_t id = std::exchange(pool_ids_[pool], kNoPool);
    if (id == kNoPool) return;
    if (pools_[pool].use_on_oom) set_use_on_oom(id, false);
    allocator_->releasePool(0, id);
  }

  void set_use_on_oom(c10::MempoolId_t id, bool is_used) {
#if TORCH_MINOR >= 11
    allocator_->setUseOnOOM(0, id, is_used);
#else
    // It would stay on the list, and PyTorch would fail an assertion at the next shortage.
    if (!is_used) throw std::runtime_error("PyTorch 2.10 cannot release a use_on_oom pool");
    allocator_->setUseOnOOM(0, id);
#endif
  }

  void record_stream(void *address, unsigned stream) {
    c10::DataPtr borrowed(address, address, deleter_, {c10::kCUDA, 0});
    allocator_->recordStream(borrowed, streams_[stream]);
    borrowed.release_context();
  }

  cca::CUDAAllocator *allocator_ = cca::get();
  c10::DeleterFnPtr deleter_ = allocator_->raw_deleter();
  const std::vector<Pool> &pools_;
  std::vector<c10::MempoolId_t> pool_ids_;
  uint64_t pools_made_ = 0;
  std::vector<void *> pointers_;
  std::vector<c10::cuda::CUDAStream> streams_;
};

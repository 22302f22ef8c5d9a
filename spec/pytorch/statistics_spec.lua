-- PyTorch 2.10's events and statistics. With MEMLAB_ORACLE set, its allocator confirms each trace.
local api = require "spec.support.api"
local ml = require "memlab"
local torch = require "spec.support.torch"

local MiB = api.MiB
local sketch = torch.sketch

local function stat(current, peak, allocated, freed)
  return { current = current, peak = peak, allocated = allocated, freed = freed }
end

describe("a block used on other streams under pytorch", function()
  local function pending_blocks(ops)
    local stats = sketch(ops)
    return stats.active.all.current - stats.allocation.all.current
  end

  it("is no longer allocated once freed, but stays active and requested", function()
    local stats = sketch "a 1 1000, r 1 1, f 1"
    assert.equal(0, stats.allocated_bytes.all.current)
    assert.equal(1024, stats.active_bytes.all.current)
    assert.equal(1000, stats.requested_bytes.all.current)
  end)

  it("is not pending for its own stream", function()
    assert.equal(0, pending_blocks "a 1 1 2, r 1 2, f 1")
  end)

  it("retires at the first allocation, on any stream, after its event", function()
    assert.equal(1, pending_blocks "a 1 1, r 1 1, r 1 1, f 1, a 2 1")
    assert.equal(0, pending_blocks "a 1 1, r 1 1, r 1 1, f 1, s 1, a 2 1 3")
  end)

  it("does not retire at the event itself, a free, a reset or an empty request", function()
    assert.equal(1, pending_blocks "a 1 1, a 2 1, r 1 1, f 1, s 1, f 2, p, a 3 0")
  end)

  it("needs its stream to finish after the free, not before", function()
    assert.equal(1, pending_blocks "a 1 1, r 1 1, s 1, f 1, a 2 1")
  end)

  it("needs every one of its streams to finish", function()
    assert.equal(1, pending_blocks "a 1 1, r 1 1, r 1 2, f 1, s 2, a 2 1")
    assert.equal(0, pending_blocks "a 1 1, r 1 1, r 1 2, f 1, s 2, s 1, a 2 1")
  end)

  it("retires without a block that was freed after the stream finished", function()
    assert.equal(1, pending_blocks "a 1 1, a 2 1, r 1 1, r 2 1, f 1, s 1, f 2, a 3 1")
  end)

  it("returns to its own stream, and forgets the others", function()
    local stats, blocks = sketch "a 1 20M, r 1 1, f 1, s 1, a 2 20M 1, a 3 20M, f 3"
    assert.not_equal(blocks[1].address, blocks[2].address)
    assert.equal(blocks[1].address, blocks[3].address)
    assert.equal(1, stats.active.all.current)
  end)

  it("is waited for and released when the cache is emptied", function()
    local stats = sketch "a 1 20M, r 1 1, f 1, e"
    assert.same({ 0, 1 }, { stats.reserved_bytes.all.current, stats.num_sync_all_streams })
  end)

  it("is cached, not active, in memlab's own figures", function()
    local gpu = ml.device { policy = "pytorch" }
    api.free_behind_work(gpu, gpu:alloc "20MiB", "5ms"):synchronize()
    assert.memory_stats(gpu, { active_bytes = 0, requested_bytes = 0, cached_bytes = "20MiB" })
    assert.equal(20 * MiB, gpu:torch_stats().active_bytes.all.current)
  end)
end)

describe("emptying the cache under pytorch", function()
  it("releases whole free segments of both pools and all streams, and no others", function()
    local stats = sketch "a 1 1, a 2 30M 1, a 3 3M, a 4 3M, f 1, f 2, f 3, e"
    assert.same(stat(20 * MiB, 52 * MiB, 52 * MiB, 32 * MiB), stats.reserved_bytes.all)
    assert.same(stat(1, 3, 3, 2), stats.segment.all)
  end)

  it("counts as a synchronization, as a retry does, but not as a retry", function()
    local stats = sketch "e, e, a 1 1T"
    assert.same({ 3, 1 }, { stats.num_sync_all_streams, stats.num_alloc_retries })
  end)
end)

describe("torch_stats", function()
  it("counts each pool apart, and both together", function()
    local stats = sketch "a 1 1000, a 2 19M, f 2, a 3 100"
    assert.same({
      all = stat(2, 2, 3, 1),
      small_pool = stat(2, 2, 2, 0),
      large_pool = stat(0, 1, 1, 1),
    }, stats.allocation)
    assert.same(stat(1536, 20 * MiB + 1024, 20 * MiB + 1536, 20 * MiB), stats.allocated_bytes.all)
    assert.same(stat(1100, 19 * MiB + 1000, 19 * MiB + 1100, 19 * MiB), stats.requested_bytes.all)
  end)

  it("counts free blocks that are not whole as inactive splits", function()
    local stats = sketch "a 1 30M, a 2 4M, a 3 4M, f 2, f 1"
    assert.equal(2, stats.inactive_split.all.current)
    assert.equal(16 * MiB, stats.inactive_split_bytes.all.current)
  end)

  it("moves inactive splits once for each op, by the net amount", function()
    local stats = sketch "a 1 4M, a 2 4M, f 2, f 1"
    assert.same(stat(0, 1, 1, 1), stats.inactive_split.all)
    assert.same(stat(0, 16 * MiB, 20 * MiB, 20 * MiB), stats.inactive_split_bytes.all)
  end)

  it("counts blocks and segments from the largest split up as oversize", function()
    local stats = sketch("a 1 38M, a 2 39M, a 3 60M, f 3", { options = "max_split_size_mb:40" })
    assert.same(stat(1, 2, 2, 1), stats.oversize_allocations)
    assert.same(stat(2, 2, 2, 0), stats.oversize_segments)
  end)

  it("counts no driver call that failed", function()
    local stats = sketch "a 1 1, a 2 1T"
    assert.same({ 1, 0, 1 }, { stats.num_device_alloc, stats.num_device_free, stats.num_ooms })
  end)

  it("restarts every peak at a reset, and keeps the totals", function()
    local stats = sketch("a 1 1, a 2 60M, f 2, e, p", { options = "max_split_size_mb:40" })
    assert.same(stat(1, 1, 2, 1), stats.segment.all)
    assert.same(stat(0, 0, 60 * MiB, 60 * MiB), stats.active_bytes.large_pool)
    assert.same(stat(0, 0, 1, 1), stats.oversize_segments)
  end)

  it("answers to PyTorch's dotted keys", function()
    local stats = sketch "a 1 1"
    assert.equal(512, stats["allocated_bytes.small_pool.peak"])
    assert.is_nil(stats["allocated_bytes.tiny_pool.peak"])
  end)

  it("leaves out adopted mappings, which PyTorch does not have", function()
    local gpu = ml.device { policy = "pytorch" }
    local before = gpu:torch_stats()
    gpu:adopt { size = "1GiB" }
    assert.same(before, gpu:torch_stats())
  end)
end)

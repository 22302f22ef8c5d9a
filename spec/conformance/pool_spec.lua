local api = require "spec.support.api"
local device = require "spec.support.device"
local ml = require "memlab"

local KiB, MiB = api.KiB, api.MiB

for _, policy in ipairs(ml.policies()) do
  describe(("the %s policy on the run's device"):format(policy), function()
    local gpu
    before_each(function()
      gpu = ml.device { policy = policy, capacity = "256MiB" }
    end)

    it("C2, C3, C6, C8: counts the bytes asked for, and resets the peak to the present", function()
      local first = gpu:alloc(100)
      gpu:alloc(50)
      gpu:free(first)
      local expected = { current_bytes = 50, peak_bytes = 150, alloc_count = 2, free_count = 1 }
      assert.same(expected, gpu:counters())
      gpu:reset_peak()
      gpu:alloc(10)
      assert.equal(60, gpu:counters().peak_bytes)
    end)

    it("C9, C11: counts neither 0 bytes, nor a failure, nor a second free", function()
      local block = gpu:alloc(1)
      gpu:free(block)
      local before = gpu:counters()
      assert.equal(0, gpu:alloc(0))
      api.fails("already freed", gpu.free, gpu, block)
      assert.equal(257 * MiB, select(2, gpu:try_alloc "257MiB").requested_bytes)
      assert.same(before, gpu:counters())
      assert.memory_stats(gpu, { num_oom = 1 })
    end)

    it("P4, P5, P7, P10, P14: keeps its figures in step, and gives all back", function()
      local blocks, requested = {}, 0
      for i, size in ipairs { 1, 513, 100 * KiB, MiB + 1, 3 * MiB, 21 * MiB } do
        blocks[i], requested = gpu:alloc(size), requested + size
        local stats = gpu:memory_stats()
        assert.equal(requested, stats.requested_bytes)
        assert.is_true(stats.active_bytes >= requested)
        assert.equal(stats.reserved_bytes, stats.active_bytes + stats.cached_bytes)
      end
      for _, block in ipairs(blocks) do
        gpu:free(block)
        gpu:check()
      end
      assert.equal(gpu:memory_stats().cached_bytes, gpu:release_cached_memory())
      assert.equal(0, gpu:release_cached_memory())
      assert.memory_stats(gpu, { reserved_bytes = 0, peak_requested_bytes = requested })
      assert.memory_stats(gpu, { num_allocs = 6, num_frees = 6 })
    end)

    it("keeps the bytes of each block apart", function()
      device.needs "bytes"
      local written = {}
      for seed, size in ipairs { 1, 511, 512, 70001, MiB + 3, 2 * MiB } do
        local data = device.noise(size, seed)
        written[device.block_of(gpu, data)] = data
      end
      for block, data in pairs(written) do
        device.same_bytes(data, gpu:read(block))
      end
    end)
  end)
end

describe("the run's device", function()
  it("P2, P3: says how large it is, what is free, and how it knows", function()
    local stats = ml.device():memory_stats()
    local sources = { sim = "Simulated", host = "System", cuda = "Driver" }
    assert.equal(sources[device.backend()], stats.device_memory_source)
    assert.is_true(0 < stats.device_free_bytes)
    assert.is_true(stats.device_free_bytes <= stats.device_total_bytes)
  end)

  -- Other programs move a card's free memory, but not what is left of a small capacity.
  it("P2: has less free while the pool holds memory", function()
    local gpu = ml.device { policy = "direct", capacity = "128MiB" }
    local block = gpu:alloc "64MiB"
    assert.near(64 * MiB, gpu:memory_stats().device_free_bytes, 8 * MiB)
    gpu:free(block)
    assert.near(128 * MiB, gpu:memory_stats().device_free_bytes, 8 * MiB)
  end)

  it("P15: gives idle segments back before it fails", function()
    local gpu = ml.device { policy = "caching", capacity = "64MiB" }
    gpu:free(gpu:alloc "40MiB")
    gpu:alloc "50MiB"
    assert.memory_stats(gpu, { requested_bytes = "50MiB", num_oom = 0 })
  end)

  it("P11, P16: waits for a block in flight when the pool is at its limit", function()
    api.until_it_waits(function(duration)
      local gpu = ml.device { policy = "caching", limit = "32MiB" }
      local other, block = gpu:stream(), gpu:alloc "32MiB"
      local done = api.free_behind_work(gpu, block, duration):record()
      gpu:alloc("32MiB", { stream = other })
      assert.is_true(done:query())
      assert.memory_stats(gpu, { reserved_bytes = "32MiB", num_oom = 0 })
      local waits = gpu:memory_stats().num_inflight_park_waits
      gpu:close()
      return waits == 1
    end)
  end)

  it("counts a block that is freed behind work as in flight, until the work ends", function()
    local gpu = ml.device { policy = "caching" }
    local side = gpu:stream()
    gpu:free(gpu:alloc "1MiB")
    local stats = device.while_busy(side, function()
      local block = gpu:alloc "1MiB"
      gpu:record_stream(block, side)
      gpu:free(block)
      return gpu:memory_stats()
    end)
    assert.same({ 0, MiB }, { stats.active_bytes, stats.inflight_bytes })
    assert.memory_stats(gpu, { inflight_bytes = 0 })
  end)

  it("reads, writes and fills a range of a block, and nothing past its end", function()
    device.needs "bytes"
    local gpu = ml.device()
    local block = device.block_of(gpu, "0123456789")
    gpu:write(block, "a\0c", { offset = 1 })
    gpu:fill(block, ("x"):byte(), { offset = 7, size = 2 })
    api.fails("past the end", gpu.write, gpu, block, "ab", { offset = 9 })
    api.fails("past the end", gpu.fill, gpu, block, 0, { size = 11 })
    assert.equal("0a\0c456xx9", gpu:read(block))
    assert.equal("56x", gpu:read(block, { offset = 5, size = 3 }))
  end)
end)

describe("adoption on the run's device", function()
  it("P12, P13, P17: weighs on the pool until the mapping is dropped", function()
    device.needs "adoption"
    local gpu = ml.device()
    local mapping = gpu:adopt { size = "10MiB" }
    local function expect(bytes, mappings)
      for _, gauge in ipairs { "wrapped", "active", "requested", "reserved" } do
        assert.memory_stats(gpu, { [gauge .. "_bytes"] = bytes })
      end
      assert.memory_stats(gpu, { wrapped_allocs = mappings, peak_active_bytes = "10MiB" })
      assert.memory_stats(gpu, { cached_bytes = 0, num_allocs = 0, num_frees = 0 })
    end
    expect("10MiB", 1)
    mapping:drop()
    expect(0, 0)
  end)

  it("P12: shows a file's bytes, at their exact length", function()
    device.needs("adoption", "bytes")
    local data = device.noise(3 * device.PAGE + 5)
    api.with_files({ model = data }, function(folder)
      local mapping = ml.device():adopt(folder.path .. "/model")
      assert.memory_stats(ml.device(), { wrapped_bytes = #data })
      device.same_bytes(data, mapping:read())
    end)
  end)

  it("P13: is refused by a device that cannot adopt", function()
    local gpu = ml.device { can_adopt = false }
    api.fails("cannot adopt", gpu.adopt, gpu, { size = 100 })
    assert.memory_stats(gpu, { wrapped_bytes = 0, wrapped_allocs = 0 })
  end)
end)

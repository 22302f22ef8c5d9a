local api = require "spec.support.api"
local ml = require "memlab"

local MiB = api.MiB

local function address(gpu, block)
  return gpu:block(block).address
end

api.each_backend("caching", function(title, open)
  describe(title, function()
    it("keeps a freed block, and serves any stream from it", function()
      local gpu = open()
      gpu:free(gpu:alloc "20MiB")
      assert.memory_stats(gpu, { active_bytes = 0, cached_bytes = "20MiB" })
      gpu:alloc("20MiB", { stream = gpu:stream() })
      assert.memory_stats(gpu, { cached_bytes = 0, peak_reserved_bytes = "20MiB" })
    end)

    it("uses a limit to its last byte, whatever the rounding", function()
      local gpu = open { limit = 1e6 }
      gpu:default_stream():launch "2ms"
      gpu:free(gpu:alloc(1e6))
      gpu:alloc(1e6, { stream = gpu:stream() })
      assert.memory_stats(gpu, { peak_reserved_bytes = 1e6, num_oom = 0 })
      gpu:check()
      local _, problem = gpu:try_alloc(1)
      api.contains(problem.message, "0 B left under a pool limit of 976.56 KiB")
    end)

    it("picks the smallest cached block that fits", function()
      local gpu = open()
      local blocks = { gpu:alloc "40MiB", gpu:alloc "20MiB", gpu:alloc "10MiB", gpu:alloc "30MiB" }
      local best = address(gpu, blocks[2])
      gpu:free_all()
      assert.equal(best, address(gpu, gpu:alloc "16MiB"))
    end)

    it("hands out a block at the split ceiling uncut", function()
      local gpu = open { options = "split_ceiling:64MiB" }
      gpu:free(gpu:alloc "64MiB")
      gpu:alloc "48MiB"
      assert.memory_stats(gpu, { active_bytes = "64MiB", requested_bytes = "48MiB" })
      assert.memory_stats(gpu, { cached_bytes = 0 })
    end)

    it("compares the ceiling with the free block's size, not the request's", function()
      local gpu = open { options = "split_ceiling:64MiB" }
      gpu:free(gpu:alloc "100MiB")
      assert.equal(100 * MiB, gpu:block(gpu:alloc(1)).size)
    end)

    it("cuts a block under the ceiling, and keeps the rest cached", function()
      local gpu = open { options = "split_ceiling:64MiB" }
      gpu:free(gpu:alloc "62MiB")
      gpu:alloc "48MiB"
      assert.memory_stats(gpu, { active_bytes = "48MiB", cached_bytes = "14MiB" })
    end)

    it("merges free neighbours on both sides", function()
      local gpu = open()
      gpu:free(gpu:alloc "60MiB")
      local left, middle, right = gpu:alloc "20MiB", gpu:alloc "20MiB", gpu:alloc "20MiB"
      gpu:free(left)
      gpu:free(right)
      gpu:free(middle)
      gpu:alloc "60MiB"
      assert.memory_stats(gpu, { peak_reserved_bytes = "60MiB" })
    end)

    it("releases only segments that are wholly free", function()
      local gpu = open()
      gpu:free(gpu:alloc "60MiB")
      local pin = gpu:alloc "2MiB"
      assert.equal(0, gpu:release_cached_memory())
      gpu:free(pin)
      assert.equal(60 * MiB, gpu:release_cached_memory())
    end)

    it("neither releases a block in flight nor waits for it", function()
      local gpu = open()
      local side = api.free_behind_work(gpu, gpu:alloc "20MiB", api.FOREVER)
      assert.equal(0, gpu:release_cached_memory())
      assert.is_false(side:record():query())
    end)

    it("reuses a block whose work has ended before it grows", function()
      local gpu = open()
      api.free_behind_work(gpu, gpu:alloc "20MiB", "1ms"):synchronize()
      gpu:alloc "20MiB"
      assert.memory_stats(gpu, { reserved_bytes = "20MiB", num_inflight_park_waits = 0 })
    end)

    it("grows before it releases idle segments", function()
      local gpu = open()
      gpu:free(gpu:alloc "20MiB")
      gpu:alloc "40MiB"
      assert.memory_stats(gpu, { cached_bytes = "20MiB", reserved_bytes = "60MiB" })
    end)

    it("releases idle segments before it waits", function()
      local gpu = open { limit = "80MiB" }
      local busy, idle = gpu:alloc "40MiB", gpu:alloc "20MiB"
      api.free_behind_work(gpu, busy, api.FOREVER)
      gpu:free(idle)
      gpu:alloc "40MiB"
      assert.memory_stats(gpu, { reserved_bytes = "80MiB", num_inflight_park_waits = 0 })
    end)

    it("waits for the work that holds its only block, and then hands that out", function()
      api.until_it_waits(function(duration)
        local gpu = open { limit = "20MiB" }
        local own, other = gpu:default_stream(), gpu:stream()
        local block = gpu:alloc "20MiB"
        own:launch(duration)
        gpu:free(block)
        gpu:alloc("20MiB", { stream = other })
        assert.is_true(own:record():query())
        assert.memory_stats(gpu, { num_oom = 0, reserved_bytes = "20MiB", inflight_bytes = 0 })
        return gpu:memory_stats().num_inflight_park_waits == 1
      end)
    end)

    it("grows instead when its limit has room for two blocks", function()
      local gpu = open { limit = "40MiB" }
      local block = gpu:alloc "20MiB"
      gpu:default_stream():launch(api.FOREVER)
      gpu:free(block)
      gpu:alloc("20MiB", { stream = gpu:stream() })
      assert.memory_stats(gpu, { reserved_bytes = "40MiB", num_inflight_park_waits = 0 })
    end)

    it("fails without waiting when nothing in flight could serve the request", function()
      local gpu = open { limit = "60MiB" }
      gpu:alloc "40MiB"
      local side = api.free_behind_work(gpu, gpu:alloc "20MiB", api.FOREVER)
      assert.is_nil((gpu:try_alloc "22MiB"))
      assert.memory_stats(gpu, { num_oom = 1, num_inflight_park_waits = 0 })
      assert.is_false(side:record():query())
    end)

    it("gives a block in flight back to its own stream at once, whole or in part", function()
      local gpu = open { limit = "20MiB" }
      local block = gpu:alloc "20MiB"
      gpu:default_stream():launch(api.FOREVER)
      gpu:free(block)
      assert.memory_stats(gpu, { inflight_bytes = "20MiB" })
      local part = gpu:alloc "8MiB"
      assert.memory_stats(gpu, { inflight_bytes = "12MiB" })
      gpu:free(part)
      gpu:alloc "20MiB"
      assert.memory_stats(gpu, { inflight_bytes = 0, num_inflight_park_waits = 0 })
    end)

    it("keeps a block from its own stream while another still uses it", function()
      local gpu = open()
      local block = gpu:alloc "20MiB"
      gpu:default_stream():launch(api.FOREVER)
      api.free_behind_work(gpu, block, api.FOREVER)
      gpu:alloc "20MiB"
      assert.memory_stats(gpu, { inflight_bytes = "20MiB", reserved_bytes = "40MiB" })
    end)
  end)
end)

describe("a request that waits under the caching policy", function()
  local gpu
  before_each(function()
    gpu = ml.device { policy = "caching", limit = "60MiB" }
    gpu:free(gpu:alloc "60MiB")
    local blocks = { gpu:alloc "20MiB", gpu:alloc "20MiB", gpu:alloc "20MiB" }
    for i, duration in ipairs { "3ms", "5ms", "9ms" } do
      api.free_behind_work(gpu, blocks[i], duration)
    end
  end)

  it("waits no longer than it must", function()
    gpu:alloc "20MiB"
    assert.equal(3e6, ml.now())
    assert.memory_stats(gpu, { inflight_bytes = "40MiB" })
  end)

  it("counts once, however many events it waits for", function()
    gpu:alloc "60MiB"
    assert.equal(9e6, ml.now())
    assert.memory_stats(gpu, { num_inflight_park_waits = 1, num_oom = 0 })
  end)

  it("stays counted after a reset of the peaks", function()
    gpu:alloc "20MiB"
    gpu:alloc "20MiB"
    gpu:reset_peak_memory_stats()
    assert.memory_stats(gpu, { num_inflight_park_waits = 2 })
  end)

  it("trades segments that are each too small for one that fits", function()
    gpu = ml.device { policy = "caching", limit = "40MiB" }
    local first, second = gpu:alloc "20MiB", gpu:alloc "20MiB"
    api.free_behind_work(gpu, first, "1ms")
    api.free_behind_work(gpu, second, "2ms")
    gpu:alloc "40MiB"
    assert.memory_stats(gpu, { num_inflight_park_waits = 1, reserved_bytes = "40MiB" })
  end)
end)

local api = require "spec.support.api"
local ml = require "memlab"

local function bank(current, peak, allocs, frees)
  return { current_bytes = current, peak_bytes = peak, alloc_count = allocs, free_count = frees }
end

api.each_pool(function(title, open)
  describe("the counter bank under " .. title, function()
    local gpu
    before_each(function()
      gpu = open()
    end)

    it("has four counters that start at zero", function()
      assert.same(bank(0, 0, 0, 0), gpu:counters())
    end)

    it("counts the size asked for, not the rounded one", function()
      gpu:alloc(1)
      gpu:alloc(1000)
      assert.same(bank(1001, 1001, 2, 0), gpu:counters())
    end)

    it("keeps its peak through a free and a smaller allocation", function()
      gpu:free(gpu:alloc(100))
      assert.same(bank(0, 100, 1, 1), gpu:counters())
      gpu:alloc(40)
      assert.same(bank(40, 100, 2, 1), gpu:counters())
    end)

    it("counts a block as freed while work may still use it", function()
      api.free_behind_work(gpu, gpu:alloc(100), api.FOREVER)
      assert.same(bank(0, 100, 1, 1), gpu:counters())
    end)

    it("restarts its peak at the current total", function()
      local first = gpu:alloc(100)
      gpu:alloc(50)
      gpu:free(first)
      assert.same(bank(50, 150, 2, 1), gpu:counters())
      gpu:reset_peak()
      assert.same(bank(50, 50, 2, 1), gpu:counters())
      gpu:alloc(10)
      assert.same(bank(60, 60, 3, 1), gpu:counters())
    end)

    it("leaves the pool's peaks alone when its own is reset", function()
      gpu:free(gpu:alloc(100))
      local before = api.figures(gpu).stats
      gpu:reset_peak()
      assert.same(before, api.figures(gpu).stats)
    end)

    it("is reset along with the pool's peaks", function()
      gpu:alloc(50)
      gpu:free(gpu:alloc(100))
      gpu:reset_peak_memory_stats()
      assert.same(bank(50, 50, 2, 1), gpu:counters())
    end)

    it("is read as a copy, which neither follows it nor changes it", function()
      local copy = gpu:counters()
      gpu:alloc(100)
      assert.same(bank(0, 0, 0, 0), copy)
      copy.current_bytes = 7
      assert.same(bank(100, 100, 1, 0), gpu:counters())
    end)

    it("is apart from other devices' and from the host's", function()
      local other = open()
      other:free(other:alloc(7))
      gpu:alloc(100)
      ml.host():alloc(30)
      gpu:reset_peak()
      assert.same(bank(100, 100, 1, 0), gpu:counters())
      assert.same(bank(0, 7, 1, 1), other:counters())
      assert.same(bank(30, 30, 1, 0), ml.host():counters())
    end)

    it("does not move for zero bytes, which give the null block", function()
      local before = api.figures(gpu)
      assert.equal(0, gpu:alloc(0, { tag = "nothing" }))
      assert.equal(0, gpu:try_alloc "0GiB")
      gpu:record_stream(0, gpu:stream())
      gpu:free(0)
      assert.same(before, api.figures(gpu))
    end)

    it("does not move for a failed request, whose error gives its figures", function()
      gpu:free(gpu:alloc "30MiB")
      gpu:alloc "20MiB"
      local _, problem = gpu:try_alloc "1GiB"
      assert.same(bank(20 * api.MiB, 30 * api.MiB, 2, 1), gpu:counters())
      api.contains(problem, "1073741824", gpu:name(), "current 20.00 MiB", "peak 30.00 MiB")
    end)

    it("ends where it began after a thousand rounds", function()
      for _ = 1, 1000 do
        gpu:free(gpu:alloc(4096))
      end
      assert.same(bank(0, 4096, 1000, 1000), gpu:counters())
    end)

    it("starts at zero on a device that follows a closed one", function()
      gpu:alloc(100)
      gpu:close()
      assert.same(bank(0, 0, 0, 0), open():counters())
    end)
  end)
end)

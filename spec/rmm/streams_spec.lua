-- Memory that passes between streams must not be used by both at once.
local api = require "spec.support.api"
local ml = require "memlab"

api.each_backend("rmm-pool", function(title, open)
  describe(title, function()
    local gpu, busy, taker
    before_each(function()
      gpu = open { options = "initial_size:1024" }
      busy, taker = gpu:stream(), gpu:stream()
    end)
    after_each(function()
      gpu:check()
    end)

    local function is_held_up(stream)
      return not stream:record():query()
    end

    -- Leaves the low half of the pool on the busy stream's list, and the rest on the default one's.
    local function free_half_behind_work()
      local block = gpu:alloc(512, { stream = busy })
      busy:launch(api.FOREVER)
      gpu:free(block)
    end

    it("makes a stream wait for the one whose block it takes, but not the caller", function()
      free_half_behind_work()
      gpu:alloc(512, { stream = taker })
      assert.is_false(is_held_up(taker))
      gpu:alloc(512, { stream = taker })
      assert.is_true(is_held_up(taker))
      assert.memory_stats(gpu, { reserved_bytes = 1024, num_inflight_park_waits = 0 })
    end)

    it("does not make it wait for work that was queued after the free", function()
      gpu:free(gpu:alloc(1024, { stream = busy }))
      busy:launch(api.FOREVER)
      gpu:alloc(1024, { stream = taker })
      assert.is_false(is_held_up(taker))
    end)

    it("passes the wait on with the blocks of a merged list", function()
      free_half_behind_work()
      gpu:alloc(768, { stream = taker })
      local third = gpu:stream()
      gpu:alloc(256, { stream = third })
      assert.same({ true, true }, { is_held_up(taker), is_held_up(third) })
    end)

    it("releases a free segment that several lists share", function()
      gpu:free(gpu:alloc(512, { stream = taker }))
      assert.equal(1024, gpu:release_cached_memory())
    end)
  end)
end)

describe("the rmm-pool policy", function()
  it("holds a stream up for just as long as the other's work lasts", function()
    local gpu = ml.device { backend = "sim", policy = "rmm-pool" }
    local block, side = gpu:alloc "1MiB", gpu:stream()
    gpu:default_stream():launch "5ms"
    gpu:free(block)
    assert.equal(side, gpu:block(gpu:alloc("1MiB", { stream = side })).stream)
    assert.equal(0, ml.now())
    side:synchronize()
    assert.equal(5e6, ml.now())
  end)
end)

local api = require "spec.support.api"
local ml = require "memlab"

local MiB = api.MiB

local function tag(bytes, count, bytes_at_peak)
  return { bytes = bytes, count = count, bytes_at_peak = bytes_at_peak }
end

local function peaks(bytes)
  return { peak_requested_bytes = bytes, peak_active_bytes = bytes, peak_reserved_bytes = bytes }
end

describe("tags", function()
  it("give what each holds now, and what it held at the peak", function()
    local gpu = ml.device()
    gpu:alloc(100, { tag = "weights" })
    gpu:free(gpu:alloc(50, { tag = "scratch" }))
    gpu:alloc(20, { tag = "weights" })
    gpu:alloc(5)
    assert.same({
      weights = tag(120, 2, 100),
      scratch = tag(0, 0, 50),
      ["(untagged)"] = tag(5, 1, 0),
    }, gpu:tags())
  end)

  it("share out the lifetime peak, whatever is reset", function()
    local gpu = ml.device()
    gpu:free(gpu:alloc(100, { tag = "early" }))
    gpu:reset_peak_memory_stats()
    gpu:alloc(60, { tag = "late" })
    assert.same({ early = tag(0, 0, 100), late = tag(60, 1, 0) }, gpu:tags())
    gpu:alloc(60, { tag = "late" })
    assert.same({ early = tag(0, 0, 0), late = tag(120, 2, 120) }, gpu:tags())
  end)

  it("leave out one whose only request failed", function()
    ml.device():try_alloc("1TiB", { tag = "huge" })
    assert.same({}, ml.device():tags())
  end)
end)

describe("free_all", function()
  local gpu
  before_each(function()
    gpu = ml.device()
    gpu:alloc(100, { tag = "a" })
    gpu:alloc(20, { tag = "a" })
    gpu:alloc(3, { tag = "b" })
    gpu:alloc(4000)
    gpu:adopt { size = 50000, tag = "a" }
  end)

  it("frees one tag's blocks, and says how many and how much", function()
    assert.same({ 2, 120 }, { gpu:free_all { tag = "a" } })
    assert.memory_stats(gpu, { requested_bytes = 54003, num_frees = 2 })
  end)

  it("takes the name under which untagged blocks are listed", function()
    assert.same({ 1, 4000 }, { gpu:free_all { tag = "(untagged)" } })
  end)

  it("frees nothing for a tag that holds nothing", function()
    assert.same({ 0, 0 }, { gpu:free_all { tag = "c" } })
  end)

  it("frees every block when no tag is given, but drops no mapping", function()
    assert.same({ 4, 4123 }, { gpu:free_all() })
    assert.equal(50000, gpu:counters().current_bytes)
  end)
end)

describe("a block", function()
  it("is a whole number below 2^53 that is never given out again", function()
    local gpu, seen = ml.device(), {}
    for _ = 1, 20000 do
      local block = gpu:alloc(100)
      if seen[block] or block % 1 ~= 0 or block <= 0 or block >= 2 ^ 53 then
        error("bad block " .. ml.hex(block))
      end
      seen[block] = true
      gpu:free(block)
    end
  end)

  it("is described by its address, sizes, stream and tag", function()
    local gpu = ml.device { policy = "pytorch" }
    local side = gpu:stream()
    local block = gpu:alloc(1000, { tag = "bias", stream = side })
    assert.same({
      block = block,
      address = 2 ^ 40,
      size = 1024,
      requested = 1000,
      stream = side,
      tag = "bias",
      state = "live",
    }, gpu:block(block))
  end)

  it("belongs to the default stream, with no tag, unless it says otherwise", function()
    local gpu = ml.device()
    local info = gpu:block(gpu:alloc(1))
    assert.equal(gpu:default_stream(), info.stream)
    assert.is_nil(info.tag)
  end)

  it("has a simulated address from one counter, in steps of 2 MiB, never reused", function()
    local gpu = ml.device { policy = "direct" }
    gpu:free(gpu:alloc(2 * MiB + 1))
    gpu:try_alloc "1TiB"
    gpu:alloc(1)
    gpu:alloc(1)
    assert.same({ 2 ^ 40 + 4 * MiB, 2 ^ 40 + 6 * MiB }, api.column(gpu:blocks(), "address"))
  end)
end)

describe("the layout", function()
  local gpu
  before_each(function()
    gpu = ml.device { policy = "caching" }
    gpu:free(gpu:alloc "40MiB")
    local freed, busy = gpu:alloc "4MiB", gpu:alloc "6MiB"
    gpu:alloc("30MiB", { tag = "first" })
    gpu:adopt { size = "1MiB" }
    gpu:alloc("50MiB", { tag = "second" })
    gpu:free(freed)
    api.free_behind_work(gpu, busy, api.FOREVER)
  end)

  it("lists live blocks by address, and mappings apart", function()
    assert.same({ "first", "second" }, api.column(gpu:blocks(), "tag"))
    assert.same({ "adopted" }, api.column(gpu:mappings(), "state"))
  end)

  it("lists segments with the blocks that cover them", function()
    local segments = gpu:segments()
    assert.same({ 40 * MiB, 50 * MiB }, api.column(segments, "size"))
    local blocks, start = segments[1].blocks, segments[1].address
    assert.same({ "free", "in_flight", "live" }, api.column(blocks, "state"))
    assert.same({ 4 * MiB, 6 * MiB, 30 * MiB }, api.column(blocks, "size"))
    assert.same({ start, start + 4 * MiB, start + 10 * MiB }, api.column(blocks, "address"))
  end)

  it("shows a block as free once its work has ended", function()
    gpu:synchronize()
    assert.same({ "free", "live" }, api.column(gpu:segments()[1].blocks, "state"))
  end)

  it("names each segment's pool and stream under pytorch", function()
    gpu = ml.device { policy = "pytorch" }
    local side = gpu:stream()
    gpu:alloc(1)
    gpu:free(gpu:alloc("5MiB", { stream = side }))
    assert.same({ "small", "large" }, api.column(gpu:segments(), "pool"))
    assert.same({ gpu:default_stream(), side }, api.column(gpu:segments(), "stream"))
  end)
end)

describe("measuring", function()
  local gpu
  local function spike(bytes)
    gpu:free(gpu:alloc(bytes))
  end
  before_each(function()
    gpu = ml.device { policy = "direct" }
    gpu:alloc(100)
    spike(1000)
  end)

  it("gives the peaks inside the function, and the rise above entry", function()
    local expected = peaks(130)
    expected.transient_bytes = 30
    assert.same(expected, gpu:measure(spike, 30))
  end)

  it("tells the three gauges apart", function()
    gpu = ml.device { policy = "pytorch" }
    assert.same({
      peak_requested_bytes = 1,
      peak_active_bytes = 512,
      peak_reserved_bytes = 2 * MiB,
      transient_bytes = 1,
    }, gpu:measure(spike, 1))
  end)

  it("has no transient for a function that only frees", function()
    assert.equal(0, gpu:measure(gpu.free_all, gpu).transient_bytes)
  end)

  it("passes on the function's results", function()
    assert.same({ 1, 100 }, { select(2, gpu:measure(gpu.free_all, gpu)) })
  end)

  it("disturbs no outer peak", function()
    local outer = gpu:measure(function()
      spike(50)
      assert.equal(20, gpu:measure(spike, 20).transient_bytes)
    end)
    assert.equal(50, outer.transient_bytes)
    assert.memory_stats(gpu, peaks(1100))
    assert.equal(1100, gpu:counters().peak_bytes)
  end)

  it("is not disturbed by a reset inside", function()
    local measured = gpu:measure(function()
      spike(50)
      gpu:reset_peak_memory_stats()
    end)
    assert.equal(50, measured.transient_bytes)
    assert.memory_stats(gpu, peaks(100))
  end)

  it("passes on an error, and still works afterwards", function()
    assert.equal("out_of_memory", api.error_of(gpu.measure, gpu, spike, "1TiB").kind)
    assert.equal(7, gpu:measure(spike, 7).transient_bytes)
  end)

  it("can overlap another measurement in a coroutine", function()
    local resume = coroutine.wrap(gpu.measure)
    resume(gpu, coroutine.yield)
    spike(50)
    local later = gpu:measure(function()
      assert.equal(50, resume().transient_bytes)
      spike(20)
    end)
    assert.equal(20, later.transient_bytes)
  end)

  it("says so if the device closes meanwhile", function()
    api.fails("closed while it was being measured", gpu.measure, gpu, gpu.close, gpu)
  end)

  it("has lifetime peaks that no reset hides", function()
    gpu:reset_peak_memory_stats()
    gpu:reset_peak()
    assert.same(peaks(1100), gpu:lifetime_peaks())
    spike(2000)
    assert.same(peaks(2100), gpu:lifetime_peaks())
  end)
end)

-- What the pool does for a policy written in Lua, and what it refuses.
local api = require "spec.support.api"
local ml = require "memlab"
local policies = require "spec.support.policies"

local KiB = api.KiB

-- Each request's tag is the body of `place`. `s` is a segment of 4096 bytes, and `log` has what the
-- other hooks were told.
local PUPPET = [[
  log = {}
  return {
    per_stream = %s,
    place = function(pool, size, stream, tag)
      s = s or pool:grow(4096)
      return loadstring("local pool, size, stream = ... " .. tag, "=tag")(pool, size, stream)
    end,
    freed = function(pool, segment, offset, size)
      log[#log + 1] = ("freed %%d %%d %%d"):format(segment.number, offset, size)
      if on_freed then on_freed(pool, segment) end
    end,
    released = function(pool, segment)
      log[#log + 1] = "released " .. segment.number
      if on_released then on_released() end
    end,
  }
]]

describe("a pool under a Lua policy", function()
  local write = policies.writer()
  local gpu, path

  local function open(per_stream, settings)
    path = write(PUPPET:format(per_stream))
    settings = settings or {}
    settings.policy = path
    gpu = ml.device(settings)
  end

  local function place(size, body, stream)
    return gpu:alloc(size, { tag = body, stream = stream })
  end

  -- The values of an expression inside `place`, with a segment as its number.
  local function ask(expression, stream)
    local body = [[local v = { %s }
      for i, x in ipairs(v) do v[i] = tostring(type(x) == "table" and x.number or x) end
      error("<" .. table.concat(v, " ") .. ">")]]
    return api.error_of(place, 1, body:format(expression), stream):match "<(.*)>"
  end

  local function layout()
    local words = {}
    for i, block in ipairs(gpu:segments()[1].blocks) do
      words[i] = block.state .. " " .. block.size
    end
    return table.concat(words, ", ")
  end

  before_each(function()
    open(false)
  end)

  it("cuts a block out of the middle of a free range, and merges it back", function()
    local block = place(100, "return s, 1000, 128")
    assert.equal("free 1000, live 128, free 2968", layout())
    assert.memory_stats(gpu, { requested_bytes = 100, active_bytes = 128, reserved_bytes = 4096 })
    gpu:free(block)
    assert.equal("free 4096", layout())
    assert.equal("freed 1 1000 128", ask "unpack(log)")
    gpu:check()
  end)

  for _, case in ipairs {
    { "return s, 1000, 100", "overlaps the live block of 100 bytes at offset 1000" },
    { "return s, 901, 100", "overlaps the live block of 100 bytes at offset 1000" },
    { "return s, 1099, 100", "overlaps the live block of 100 bytes at offset 1000" },
    { "return s, 0, 4096", "overlaps the live block of 100 bytes at offset 1000" },
    { "return s, 1950, 100", "overlaps the in-flight block of 100 bytes at offset 2000" },
    { "return s, 3997, 100", "reaches outside the segment, which has 4096 bytes" },
    { "return s, 2^64 - 2048, 4096", "reaches outside the segment" },
    { "return s, 3000, 2^64 - 2048", "reaches outside the segment" },
    { "return s, 0, 99", "smaller than the request of 100 bytes" },
    { "return { number = 7 }, 0, 100", "segment 7 does not exist" },
    { "return { number = 2^32 + 1 }, 0, 100", "segment 4294967297 does not exist" },
    { "local t = pool:grow(100) pool:release(t) return t, 0, 100", "segment 2 has been released" },
    { "return s, 0.5, 100", "the offset from place must be a whole number of bytes, not 0.5" },
    { "return s, -512, 100", "the offset from place must be a whole number of bytes, not -512" },
    { "return s, '0', 100", "the offset from place must be a whole number of bytes, not a string" },
    { "return s, 0, 0/0", "the size from place must be a whole number of bytes, not nan" },
    { "return s, 0, 1/0", "the size from place must be a whole number of bytes, not inf" },
    { "return s, 0", "the size from place must be a whole number of bytes, not nil" },
    { "return 1, 0, 100", "the first result of place must be a segment, not 1" },
    { "pool:release(s)", "release: segment 1 is in use" },
    { "pool:grow(0)", "grow: a segment cannot be empty" },
    { "pool:grow(1.5)", "grow: the size must be a whole number of bytes, not 1.5" },
    { "pool:best_fit(1, {})", "a group must be a string or a number, not a table" },
    { "pool.grow(1)", "called with a colon" },
    { "error {}", "it raised a table" },
    { "local function f() return 1 + f() end f()", "stack overflow" },
  } do
    it("refuses `" .. case[1] .. "`, and stays as it was", function()
      place(100, "return s, 1000, 100")
      api.free_behind_work(gpu, place(100, "return s, 2000, 100"), api.FOREVER)
      local before, counters = layout(), gpu:counters()
      api.contains(api.error_of(place, 100, case[1]), path, case[2])
      gpu:check()
      assert.same({ before, counters }, { layout(), gpu:counters() })
      assert.memory_stats(gpu, { num_oom = 0 })
      place(100, "return s, 900, 100")
      place(100, "return s, 3996, 100")
    end)
  end

  it("finds the best fit, the first, and each later one, in one group", function()
    place(1, "return s, 500, 100")
    place(1, "return s, 800, 100") -- Free: 500 at 0, 200 at 600, 3196 at 900.
    assert.equal("2 0 300", ask "pool:grow(300, 'other')")
    assert.equal("3 0 200", ask "pool:grow(200)")
    assert.equal("1 600 200", ask "pool:best_fit(150)")
    assert.equal("1 0 500", ask "pool:best_fit(201)")
    assert.equal("1 0 500", ask "pool:first_fit(150)")
    assert.equal("1 900 3196", ask "pool:first_fit(501)")
    assert.equal("1 600 200", ask "pool:first_fit(150, nil, s, 0)")
    assert.equal("3 0 200", ask "pool:first_fit(150, nil, s, 900)")
    assert.equal("2 0 300", ask "pool:first_fit(1, 'other')")
    assert.equal("", ask "pool:first_fit(3197), pool:best_fit(3197)")
    assert.equal("", ask "pool:best_fit(1, 'unused'), pool:best_fit(2^63)")
    assert.equal("other", gpu:segments()[2].pool)
  end)

  it("holds a block back while its own stream is busy, and reports each as it was", function()
    local side = gpu:stream()
    local first, second = place(8, "return s, 0, 8", side), place(8, "return s, 8, 8", side)
    side:launch "1ms"
    gpu:free(first)
    gpu:free(second)
    assert.equal("", ask "unpack(log)")
    side:synchronize()
    assert.equal("freed 1 0 8 freed 1 8 8", ask "unpack(log)")
  end)

  it("keeps each stream to its own segments, which it gets back at once, if asked", function()
    open(true)
    local block, side = place(8, "return s, 0, 8"), gpu:stream()
    gpu:default_stream():launch(api.FOREVER)
    gpu:free(block)
    assert.equal("0 1 0 4096", ask "stream, pool:best_fit(1)")
    assert.equal("1", ask("stream, pool:best_fit(1)", side))
    api.fails("is stream 0's, and the request stream 1's", place, 8, "return s, 0, 8", side)
  end)

  it("releases idle segments and asks again before it runs out of memory", function()
    open(false, { limit = "10KiB" })
    assert.equal("6144 true", ask "pool:headroom(), pool:is_idle(s)")
    place(8 * KiB, "return pool:grow(size)")
    assert.equal("released 1 false", ask "log[1], pool:is_idle(s)")
    local _, problem = gpu:try_alloc(4 * KiB, { tag = "return pool:grow(size)" })
    assert.equal("out_of_memory", problem.kind)
    assert.memory_stats(gpu, { reserved_bytes = 8 * KiB, num_oom = 1 })
  end)

  it("waits for a block in flight that would make room", function()
    open(false, { limit = 4096 })
    api.free_behind_work(gpu, place(4096, "return s, 0, size"), "1ms")
    place(4096, "return pool:best_fit(size)")
    assert.memory_stats(gpu, { num_inflight_park_waits = 1, num_oom = 0 })
  end)

  it("lets `freed` give a segment back, but not grow", function()
    local releases = "function on_freed(pool, segment) pool:release(segment) end"
    gpu:free(place(1, releases .. " return s, 0, 1"))
    assert.memory_stats(gpu, { reserved_bytes = 0 })
    local block = place(1, "function on_freed(pool) pool:grow(1) end return pool:grow(1)")
    api.fails("grows and is searched only while placing", gpu.free, gpu, block)
  end)

  it("frees a block though `freed` fails, and reports that once", function()
    local block = place(100, "function on_freed() error 'oops' end return s, 0, 100")
    api.contains(api.error_of(gpu.free, gpu, block), path .. ":10:", "oops")
    assert.same({ "free 4096", 0 }, { layout(), gpu:counters().current_bytes })
    gpu:check()

    api.free_behind_work(gpu, place(100, "return s, 0, 100"), "1ms"):synchronize()
    api.fails("oops", place, 1, "return s, 0, 1")
    place(1, "return s, 0, 1")
  end)

  it("releases the cache though `released` fails", function()
    gpu:free(place(1, "function on_released() error 'oops' end return s, 0, 1"))
    api.fails("oops", gpu.release_cached_memory, gpu)
    assert.memory_stats(gpu, { reserved_bytes = 0 })
  end)
end)

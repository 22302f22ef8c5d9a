-- Where PyTorch 2.10 puts a request. With MEMLAB_ORACLE set, its allocator confirms each trace.
local api = require "spec.support.api"
local ml = require "memlab"
local torch = require "spec.support.torch"

local KiB, MiB = api.KiB, api.MiB
local sketch = torch.sketch

-- The sizes of the blocks that these requests get, cut from a segment with room for them all.
local function rounded(options, sizes)
  local ops = { "a 0 1024G", "f 0" }
  for id, size in ipairs(sizes) do
    ops[#ops + 1] = ("a %d %s"):format(id, size)
  end
  local _, blocks = sketch(table.concat(ops, ", "), { options = options, capacity = "2TiB" })
  return api.column(blocks, "size")
end

local function reserved(ops, settings)
  return sketch(ops, settings).reserved_bytes.all.current
end

describe("rounding under pytorch", function()
  it("goes up to 512 bytes", function()
    assert.same({ 512, 512, 1024, 5 * MiB + 512 }, rounded("", { "1", "512", "513", "5M+1" }))
  end)

  it("goes up to a division of the power of two below", function()
    assert.same(
      { 4 * MiB, 5 * MiB, 8 * MiB, 80 * KiB },
      rounded("roundup_power2_divisions:4", { "4M", "4M+1", "7M+1", "64K+1" })
    )
  end)

  it("uses divisions only above 512 bytes for each", function()
    assert.same({ 1536, 2560 }, rounded("roundup_power2_divisions:4", { "1025", "2049" }))
  end)

  it("treats one division as none", function()
    assert.same({ 4 * MiB + 512 }, rounded("roundup_power2_divisions:1", { "4M+1" }))
  end)

  it("applies a list below its first key and above its last, but not between keys", function()
    assert.same(
      { 96 * KiB, 6 * MiB, 8 * MiB + 512, 72 * MiB, 160 * MiB },
      rounded(
        "roundup_power2_divisions:[4:2,64:8,>:4]",
        { "64K+1", "4M+1", "8M+1", "64M+1", "128M+1" }
      )
    )
  end)

  it("has one interval for all below 2 MiB, and one for all from 32 GiB", function()
    assert.same(
      { 1536 * KiB, 2 * MiB + 512, 96 * api.GiB },
      rounded("roundup_power2_divisions:[1:2,1048576:2]", { "1M+1", "2M+1", "64G+1" })
    )
  end)

  it("refuses 2^60 bytes before it looks at the cache", function()
    local gpu = ml.device { policy = "pytorch" }
    gpu:free(gpu:alloc(1))
    assert.is_nil((gpu:try_alloc(2 ^ 60)))
    assert.equal(2 * MiB, gpu:torch_stats().reserved_bytes.all.current)
  end)
end)

describe("a new segment under pytorch", function()
  it("is 2 MiB of the small pool for up to 1 MiB", function()
    assert.equal(2 * MiB, sketch("a 1 1M, a 2 1M").reserved_bytes.small_pool.current)
  end)

  it("is 20 MiB of the large pool from there up to 10 MiB", function()
    assert.equal(20 * MiB, sketch("a 1 1M+1").reserved_bytes.large_pool.current)
    assert.equal(20 * MiB, reserved "a 1 10M-512")
  end)

  it("is the rounded size, up to 2 MiB, from 10 MiB on", function()
    assert.equal(10 * MiB, reserved "a 1 10M-1")
    assert.equal(12 * MiB, reserved "a 1 10M+1")
  end)

  it("takes the next address, and none for a request that fails", function()
    local _, blocks = sketch "a 1 1, a 2 1T, a 3 12M, f 3, e, a 4 12M"
    assert.same(
      { 2 ^ 40, 2 ^ 40 + 2 * MiB, 2 ^ 40 + 14 * MiB },
      { blocks[1].address, blocks[3].address, blocks[4].address }
    )
  end)

  it("is needed when the free block is in the other pool or on another stream", function()
    assert.equal(22 * MiB, reserved "a 1 20M, f 1, a 2 1")
    assert.equal(40 * MiB, reserved "a 1 20M, f 1, a 2 20M 1")
  end)
end)

describe("searching under pytorch", function()
  local LIMITED = { options = "max_split_size_mb:40" }

  it("takes the best fit, and the lowest address among equals", function()
    local _, blocks = sketch "a 1 30M, a 2 20M, a 3 20M, a 4 12M, f 1, f 2, f 3, f 4, a 5 14M"
    assert.equal(blocks[2].address, blocks[5].address)
  end)

  it("keeps an oversize block from a request that is not", function()
    assert.equal(78 * MiB, reserved("a 1 40M, f 1, a 2 38M", LIMITED))
    assert.equal(38 * MiB, reserved("a 1 38M, f 1, a 2 12M", LIMITED))
  end)

  it("gives an oversize request a block that is less than 20 MiB larger", function()
    assert.equal(60 * MiB, reserved("a 1 60M, f 1, a 2 40M+1", LIMITED))
    assert.equal(100 * MiB, reserved("a 1 60M, f 1, a 2 40M", LIMITED))
  end)

  it("lets max_non_split_rounding_mb widen that margin", function()
    local settings = { options = "max_split_size_mb:40,max_non_split_rounding_mb:21" }
    assert.equal(60 * MiB, reserved("a 1 60M, f 1, a 2 40M", settings))
  end)
end)

describe("splitting under pytorch", function()
  local function last_size(ops, options)
    local _, blocks = sketch(ops, { options = options })
    return blocks[#blocks].size
  end

  it("hands out the low part, and keeps the rest for the next request", function()
    local _, blocks = sketch "a 1 3M, a 2 3M"
    assert.equal(blocks[1].address + 3 * MiB, blocks[2].address)
  end)

  it("leaves as little as 512 bytes in the small pool", function()
    assert.equal(MiB - 512, last_size "a 1 1M, a 2 1M-512")
    assert.equal(2 * MiB, reserved "a 1 1M, a 2 1M-512, a 3 1")
  end)

  it("leaves only more than 1 MiB in the large pool", function()
    assert.equal(20 * MiB, last_size "a 1 19M")
    assert.equal(19 * MiB - 512, last_size "a 1 19M-512")
  end)

  it("never cuts for an oversize request", function()
    assert.equal(50 * MiB, last_size("a 1 50M, f 1, a 2 40M", "max_split_size_mb:40"))
  end)
end)

describe("freeing under pytorch", function()
  it("merges with free neighbours on both sides, and returns nothing to the device", function()
    local stats = sketch "a 1 5M, a 2 5M, a 3 5M, f 1, f 3, f 2, a 4 20M"
    assert.same({ 1, 0 }, { stats.num_device_alloc, stats.num_device_free })
  end)

  it("never merges segments that happen to touch", function()
    assert.equal(80 * MiB, reserved "a 1 20M, a 2 20M, f 1, f 2, a 3 40M")
  end)
end)

describe("a shortage under pytorch", function()
  -- What is reserved at the end, and the counts of released segments, retries and failures.
  local function outcome(capacity, options, ops)
    local stats = sketch(ops, { capacity = capacity, options = options })
    local mebibytes = stats.reserved_bytes.all.current / MiB
    return { mebibytes, stats.num_device_free, stats.num_alloc_retries, stats.num_ooms }
  end

  it("flushes both pools on all streams, and retries", function()
    assert.same({ 90, 2, 1, 0 }, outcome("100M", "", "a 1 1, a 2 60M 1, f 1, f 2, a 3 90M"))
  end)

  it("cannot release a segment that is partly in use", function()
    assert.same({ 60, 0, 1, 1 }, outcome("100M", "", "a 1 60M, f 1, a 2 2M, a 3 60M"))
  end)

  it("leaves released what it released before failing", function()
    assert.same({ 0, 1, 1, 1 }, outcome("100M", "", "a 1 60M, f 1, a 2 102M"))
  end)

  it("first releases the smallest oversize block that is large enough, with no retry", function()
    local ops = "a 1 50M, a 2 70M, f 1, f 2, a 3 30M"
    assert.same({ 100, 1, 0, 0 }, outcome("120M", "max_split_size_mb:40", ops))
  end)

  it("or else oversize blocks from the largest down, until they are enough", function()
    local ops = "a 1 40M, a 2 50M, a 3 60M, f 1, f 2, f 3, a 4 100M"
    assert.same({ 140, 2, 0, 0 }, outcome("150M", "max_split_size_mb:40", ops))
  end)

  it("releases the highest address among equals", function()
    local ops = "a 1 40M, a 2 40M, a 3 40M, f 1, f 2, f 3, a 4 80M, a 5 40M"
    local _, blocks = sketch(ops, { capacity = "120M", options = "max_split_size_mb:40" })
    assert.equal(blocks[1].address, blocks[5].address)
  end)

  it("retries when those come to too little, though there is room by then", function()
    local ops = "a 1 40M, a 2 20M, f 1, f 2, a 3 60M"
    assert.same({ 60, 2, 1, 0 }, outcome("100M", "max_split_size_mb:40", ops))
  end)

  it("looks for oversize blocks only on the request's own stream", function()
    local ops = "a 1 70M 1, f 1, a 2 60M"
    assert.same({ 60, 1, 1, 0 }, outcome("100M", "max_split_size_mb:40", ops))
  end)

  it("does not search again after the flush, so the same request then succeeds", function()
    local ops = "a 1 10M-512, a 2 10M, r 2 1, f 2, a 3 10M, a 4 10M"
    local _, blocks = sketch(ops, { capacity = "20M" })
    assert.is_nil(blocks[3])
    assert.equal(blocks[2].address, blocks[4].address)
  end)
end)

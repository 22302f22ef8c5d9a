local api = require "spec.support.api"
local ml = require "memlab"
local rmm = require "spec.support.rmm"

local function open(options)
  return ml.device { backend = "sim", policy = "rmm-pool", capacity = "1GiB", options = options }
end

describe("the rmm-pool policy's options", function()
  it("reserve the initial size at once", function()
    local gpu = open "initial_size:100MiB"
    assert.memory_stats(gpu, { reserved_bytes = "100MiB", cached_bytes = "100MiB", num_allocs = 0 })
  end)

  it("take a maximum of 0 at its word", function()
    assert.is_nil((open("maximum_size:0"):try_alloc(1)))
  end)

  it("leave adopted mappings out of the maximum", function()
    local gpu = open "maximum_size:1MiB"
    gpu:adopt { size = "1MiB" }
    gpu:alloc "1MiB"
    assert.memory_stats(gpu, { reserved_bytes = "2MiB" })
  end)

  for options, cause in pairs {
    ["initial_size:1000"] = "'initial_size': 1000 bytes is not a multiple of 256",
    ["maximum_size:1kB"] = "'maximum_size': 1000 bytes is not a multiple of 256",
    ["initial_size:512,maximum_size:256"] = "initial_size (512 bytes) is over maximum_size (256)",
    ["initial_size:2GiB"] = "initial_size of 2.00 GiB does not fit in the 1.00 GiB available",
    ["initial_size:none"] = "'initial_size'",
    ["reclaim:yes"] = "'yes' is neither true nor false",
    ["max_split_size_mb:20"] = "max_split_size_mb",
  } do
    it("refuse " .. options, function()
      api.contains(api.error_of(open, options), "rmm-pool policy", cause)
    end)
  end
end)

describe("a request for the whole of a pool's maximum (rapidsai/rmm 1957 and 2470)", function()
  it("fails before the fix, if the initial size is 256", function()
    local gpu = open "initial_size:256,maximum_size:1024,reclaim:false"
    assert.is_nil((gpu:try_alloc(1024)))
    assert.memory_stats(gpu, { reserved_bytes = 256, num_oom = 1 })
  end)

  it("passes before the fix, if the initial size is 0", function()
    local gpu = open "initial_size:0,maximum_size:1024,reclaim:false"
    gpu:alloc(1024)
    assert.memory_stats(gpu, { reserved_bytes = 1024 })
  end)

  for _, initial_size in ipairs { 256, 0 } do
    it("passes after the fix, if the initial size is " .. initial_size, function()
      local _, stats =
        rmm.play("a 1 1024 0\n", { initial_size = initial_size, maximum_size = 1024 })
      assert.same({ 0, 1024 }, { stats.num_oom, stats.peak_reserved_bytes })
    end)
  end
end)

local api = require "spec.support.api"
local ml = require "memlab"
local shell = require "spec.support.shell"

api.each_pool(function(title, open)
  describe("a memory fraction under " .. title, function()
    it("lets the pool reach its share of the capacity, and no more", function()
      local gpu = open { fraction = 0.25 }
      assert.is_nil((gpu:try_alloc "66MiB"))
      gpu:alloc "64MiB"
      assert.is_nil((gpu:try_alloc(1)))
      assert.memory_stats(gpu, { peak_reserved_bytes = "64MiB", device_total_bytes = "256MiB" })
      assert.equal(0.25, gpu:settings().fraction)
    end)

    it("holds beside a limit, whichever is lower", function()
      for limit, fraction in pairs { ["32MiB"] = 0.5, ["128MiB"] = 0.125 } do
        local gpu = open { fraction = fraction, limit = limit }
        assert.is_nil((gpu:try_alloc "34MiB"))
        assert.is_number(gpu:try_alloc "32MiB")
      end
    end)

    it("allows nothing at 0 and everything at 1", function()
      assert.is_nil((open({ fraction = 0 }):try_alloc(1)))
      assert.is_number(open({ fraction = 1 }):try_alloc "256MiB")
    end)
  end)
end)

describe("a memory fraction", function()
  it("is from 0 to 1", function()
    for _, fraction in ipairs { -0.1, 1.01, 0 / 0, 1 / 0 } do
      api.fails("fraction", ml.device, { fraction = fraction })
    end
  end)

  it("overrides PyTorch's option", function()
    local options = "per_process_memory_fraction:0.25"
    local settings = { capacity = "256MiB", policy = "pytorch", options = options }
    assert.is_nil((ml.device(settings):try_alloc "128MiB"))
    settings.fraction = 0.5
    assert.is_number(ml.device(settings):try_alloc "128MiB")
  end)
end)

describe("a setting that can have no effect", function()
  local function warnings(flags)
    local result = shell.run("memlab run a.lua --policy pytorch " .. flags, {
      ["a.lua"] = 'local ml = require "memlab" ml.device():alloc(1) ml.device {}:alloc(1)',
    })
    assert.equal(0, result.status, result.stderr)
    return result.stderr
  end

  for _, case in ipairs {
    { "garbage_collection_threshold:0.5", "without a memory fraction" },
    { "garbage_collection_threshold:0.5 --fraction 1", "without a memory fraction" },
    { "garbage_collection_threshold:0.5,expandable_segments:True --fraction 0.5", "expandable" },
    { "max_non_split_rounding_mb:64", "without max_split_size_mb" },
    { "roundup_power2_divisions:1", "1 division" },
  } do
    local options, cause = unpack(case)
    it("gets one warning: " .. options, function()
      local printed = warnings("--options " .. options)
      assert.matches("^memlab: warning: [^\n]*\n$", printed)
      api.contains(printed, options:match "[^:]*" .. " has no effect", cause)
    end)
  end

  it("gets none once it has one", function()
    assert.equal("", warnings "--options garbage_collection_threshold:0.5 --fraction 0.5")
    assert.equal("", warnings "--options max_non_split_rounding_mb:64,max_split_size_mb:128")
  end)
end)

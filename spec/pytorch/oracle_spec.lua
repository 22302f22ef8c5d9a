-- Every address and every figure of long seeded traces, against PyTorch's own allocator. This is
-- the path of a script, and has every statistic; `./dev compare` does the same for a replay.
local ml = require "memlab"
local torch = require "spec.support.torch"

local OPS = 3000

-- Each workload's second capacity is too small for it.
local WORKLOADS = {
  { "train", tight = "5GiB" },
  { "serve", tight = "2GiB" },
  { "random", tight = "3GiB" },
  { "boundary", tight = "2GiB" },
  { "streams", tight = "1GiB" },
  { "pressure", tight = "2GiB" },
  { "pools", tight = "2GiB" },
}

local OPTIONS = {
  "",
  "max_split_size_mb:20",
  "max_split_size_mb:128,max_non_split_rounding_mb:64",
  "roundup_power2_divisions:4",
  "max_split_size_mb:128,roundup_power2_divisions:[4:2,64:8,>:4]",
  "garbage_collection_threshold:0.6,per_process_memory_fraction:0.9",
  "expandable_segments:True",
}

describe("the pytorch policy beside the oracle", function()
  if not (torch.oracle and torch.generator) then
    pending "needs MEMLAB_ORACLE and MEMLAB_TRACE_GENERATOR"
    return
  end

  for _, workload in ipairs(WORKLOADS) do
    describe("on the " .. workload[1] .. " workload", function()
      local trace
      lazy_setup(function()
        local capacity = ml.size(workload.tight)
        trace = torch.generate(("%s --ops %d --capacity %d"):format(workload[1], OPS, capacity))
      end)

      for _, options in ipairs(OPTIONS) do
        local settings = options == "" and "the defaults" or options

        it("decides alike with room to spare, under " .. settings, function()
          local stats = torch.play(trace, { capacity = "80GiB", options = options })
          assert.is_true(stats.allocation.all.allocated > OPS / 4)
        end)

        it("decides alike under pressure, under " .. settings, function()
          local stats = torch.play(trace, { capacity = workload.tight, options = options })
          assert.is_true(stats.num_alloc_retries > 0, "there was no pressure")
        end)
      end
    end)
  end
end)

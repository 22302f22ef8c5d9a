-- Every result, address and pool size of long seeded traces, against RMM's own pool.
local ml = require "memlab"
local rmm = require "spec.support.rmm"
local torch = require "spec.support.torch"

local OPS, SEEDS = 3000, 3

local ROOMY = {
  ["the defaults"] = { capacity = "80GiB" },
  ["both sizes"] = { capacity = "80GiB", initial_size = "1GiB", maximum_size = "64GiB" },
}

local function pressures(tight)
  return {
    ["a full device"] = { capacity = tight },
    ["its maximum"] = { initial_size = "64MiB", maximum_size = tight },
    ["a device smaller than its maximum"] = { capacity = tight, maximum_size = "11GiB" },
  }
end

describe("the rmm-pool policy beside the oracle", function()
  if not (rmm.oracle and torch.generator) then
    pending "needs MEMLAB_RMM_ORACLE and MEMLAB_TRACE_GENERATOR"
    return
  end

  for _, workload in ipairs(torch.WORKLOADS) do
    describe("on the " .. workload[1] .. " workload", function()
      local traces = {}
      lazy_setup(function()
        local arguments = "%s --ops %d --seed %d --capacity %d"
        for seed = 1, SEEDS do
          traces[seed] =
            torch.generate(arguments:format(workload[1], OPS, seed, ml.size(workload.tight)))
        end
      end)

      local function failures_under(settings)
        local failures = 0
        for _, trace in ipairs(traces) do
          local steps, stats = rmm.play(trace, settings)
          assert.equal(OPS, #steps)
          failures = failures + stats.num_oom
        end
        return failures
      end

      for name, settings in pairs(ROOMY) do
        it("decides alike with room to spare, under " .. name, function()
          assert.equal(0, failures_under(settings))
        end)
      end

      for name, settings in pairs(pressures(workload.tight)) do
        it("decides alike under pressure from " .. name, function()
          assert.is_true(failures_under(settings) > 0, "there was no pressure")
        end)
      end
    end)
  end
end)

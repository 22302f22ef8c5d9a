-- A policy with no model of PyTorch's, verified against a recording that it made.
local api = require "spec.support.api"
local ml = require "memlab"
local policies = require "spec.support.policies"
local traces = require "spec.support.traces"
local workloads = require "memlab.workloads"

---Requests of up to 200 MiB, of which some fail on a card of 256.
local function job_of(seed)
  local random, lines, live = workloads.random(seed), {}, {}
  for block = 1, 30 do
    lines[#lines + 1] = ("a %d %d 0"):format(block, random:uniform(1, 100) * 2 * api.MiB)
    live[#live + 1] = block
    while live[1] and random:uniform(1, 2) == 1 do
      lines[#lines + 1] = "f " .. table.remove(live, random:uniform(1, #live))
    end
  end
  return traces.sketch(table.concat(lines, "\n") .. "\n")
end

describe("a policy's own recording, with failures,", function()
  for _, policy in ipairs { "caching", "bfc", "rmm-pool", policies.REMAP, policies.STITCH } do
    it("is matched by " .. policy, function()
      local settings = { policy = policy, capacity = "256MiB" }
      for seed = 1, 10 do
        local saved = traces.saved_as(".trace", job_of(seed), settings)
        local result = ml.verify(saved, settings).devices[1]
        assert.equal("matched", result.verdict, "seed " .. seed)
        assert.is_true(saved:info().devices[1].ooms > 0)
      end
    end)
  end
end)

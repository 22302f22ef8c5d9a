-- Every result, address and reserved size of long traces, against the real allocators.
local baselines = require "spec.support.baselines"
local dir = require "pl.dir"
local ml = require "memlab"
local torch = require "spec.support.torch"

local OPS, SEEDS = 3000, tonumber(os.getenv "MEMLAB_ORACLE_SEEDS") or 1
local RECORDINGS = os.getenv "MEMLAB_TRACES"
local MiB = 2 ^ 20

-- BFC's own tables grow with its regions, so the largest recordings would take gigabytes.
local LARGEST_PEAK = ml.size(os.getenv "MEMLAB_ORACLE_PEAK" or "4GiB")

-- LESS and MORE stand for sizes on each side of the capacity.
local OPTIONS = {
  bfc = {
    "",
    "garbage_collection:true",
    "memory_limit:LESS,fragmentation_fraction:0.0003",
    "memory_limit:MORE",
    "memory_limit:MORE,garbage_collection:true",
    "allow_growth:false",
    "allow_growth:false,memory_limit:MORE",
  },
  ["pytorch-pinned"] = {
    "",
    "pinned_max_round_threshold_mb:1",
    "pinned_max_cached_size_mb:24",
    "pinned_reserve_segment_size_mb:100",
    "pinned_reserve_segment_size_mb:64,pinned_max_round_threshold_mb:0,pinned_max_cached_size_mb:3",
  },
}

-- Plays a trace under each of the policy's options, and counts those under which a request failed.
local function play_all(policy, text, capacity)
  local sizes = { LESS = ("%d"):format(capacity * 0.9), MORE = ("%d"):format(capacity * 1.3) }
  local failures = 0
  for _, options in ipairs(OPTIONS[policy]) do
    local settings = { policy = policy, capacity = capacity, options = options:gsub("%u+", sizes) }
    local is_alike, problem, result = pcall(baselines.play, text, settings)
    assert(is_alike, ("under '%s': %s"):format(settings.options, problem))
    failures = failures + math.min(result.ooms, 1)
  end
  return failures
end

for policy in pairs(OPTIONS) do
  describe(("the %s policy beside its oracle"):format(policy), function()
    if not (baselines.oracles[policy] and torch.generator) then
      pending "needs the oracle, and MEMLAB_TRACE_GENERATOR"
      return
    end

    for _, workload in ipairs(torch.WORKLOADS) do
      it(("decides alike on the %s workload, under pressure"):format(workload[1]), function()
        local capacity, failures = ml.size(workload.tight), 0
        for seed = 1, SEEDS do
          local arguments = "%s --ops %d --seed %d --capacity %d"
          local text = torch.generate(arguments:format(workload[1], OPS, seed, capacity))
          failures = failures + play_all(policy, text, capacity)
        end
        assert.is_true(failures > 0, "there was no pressure")
      end)
    end

    for _, path in ipairs(RECORDINGS and dir.getfiles(RECORDINGS .. "/snapshots") or {}) do
      local trace = ml.trace.load(path)
      local gpu = trace:info().devices[1]
      local peak = gpu and gpu.allocs > 0 and gpu.peak_requested_bytes or 0
      if peak > 0 and peak <= LARGEST_PEAK then
        it("decides alike on " .. path:match "[^/]*$", function()
          play_all(policy, baselines.plain(trace, gpu.index), math.ceil(1.1 * peak / MiB) * MiB)
        end)
      end
    end
  end)
end

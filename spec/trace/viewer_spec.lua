-- The snapshots that `convert` writes, in PyTorch's own _memory_viz.py. bench/torch-oracle/setup
-- leaves that beside the oracle.
local api = require "spec.support.api"
local ml = require "memlab"
local path = require "pl.path"
local shell = require "spec.support.shell"
local traces = require "spec.support.traces"

local ORACLE, RECORDINGS = os.getenv "MEMLAB_ORACLE_2_16", os.getenv "MEMLAB_TRACES"

local has = traces.has

local function view(trace, settings)
  return api.with_files({}, function(folder)
    ml.convert(trace, folder.path .. "/job.pickle", settings)
    local result = folder:run(
      ("python3 -B %s %s job.pickle"):format(
        shell.quote(shell.root .. "/spec/support/view_snapshot.py"),
        shell.quote(path.join(path.dirname(ORACLE), "_memory_viz.py"))
      )
    )
    assert.equal(0, result.status, result.stderr)
    return shell.decode(result.stdout)
  end)
end

local function figures(allocs, ooms, reserved)
  return { allocs = allocs, ooms = ooms, segments_bytes = reserved, memory_bytes = reserved }
end

describe("PyTorch's viewer", function()
  if not ORACLE then
    pending "needs MEMLAB_ORACLE_2_16"
    return
  end

  it("reads the snapshot of a plain trace", function()
    local trace = traces.sketch "a 1 60M 0\nf 1\na 2 70M 0\na 3 40M 0\na 4 1000 1\nr 4 0\nf 4\n"
    local seen = view(trace, { capacity = "100MiB" })
    has(figures(3, 1, 72 * api.MiB), seen)
    assert.truthy(
      seen.summary:find "segments: 2\ntotal_reserved: 72.0MiB\ntotal_allocated: 70.0MiB"
    )
  end)

  it("shows a tag as a frame, whatever its bytes", function()
    local seen = view(traces.sketch 'a 1 20M 0 tag="weights\\xff"\n')
    assert.truthy(seen.stacks:find "active_allocated;[^\n]*weights[^\n]* 20971520\n")
  end)

  for _, options in ipairs { "", "expandable_segments:True" } do
    it(("reads the snapshot of a script, with options '%s'"):format(options), function()
      local trace = ml.trace.record(ml.run, "scripts/train_step.lua")
      local settings = { policy = "pytorch", options = options }
      local stats = trace:replay(settings).stats
      has(figures(stats.num_allocs, 0, stats.reserved_bytes), view(trace, settings))
    end)
  end

  for _, name in ipairs {
    "expandable-midrun.pickle.gz",
    "no-timestamps.pickle.gz",
    "oom-fragmented-rank0.pickle",
    "private-pools-no-events.pickle.gz",
    "ten-streams.pickle.gz",
  } do
    it("reads the snapshot of " .. name, function()
      if not RECORDINGS then
        return pending "needs MEMLAB_TRACES"
      end
      local trace = ml.trace.load(RECORDINGS .. "/snapshots/" .. name)
      local allocs, ooms, reserved = 0, 0, 0
      for _, device in ipairs(trace:info().devices) do
        allocs, ooms = allocs + device.allocs, ooms + device.ooms
        reserved = reserved + device.final_reserved_bytes
      end
      has(figures(allocs, ooms, reserved), view(trace))
    end)
  end
end)

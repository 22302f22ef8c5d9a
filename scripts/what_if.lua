-- What if the activations were half the size? Replays a job as it was, and again with those blocks
-- scaled. Without a recording, it records a small training loop of its own.
--
--   memlab run scripts/what_if.lua job.pickle --arg factor=0.25
--
-- In a snapshot, the activations are what was requested with `stack` in some frame. In any other
-- trace they are the blocks with `tag`.
local ml = require "memlab"

local p = ml.params {
  recording = arg[1] or "",
  factor = 0.5,
  stack = "forward",
  tag = "activations",
}

local function train(gpu)
  gpu:alloc("16MiB", { tag = "weights" })
  for _ = 1, 3 do
    local kept = {}
    for layer = 1, 4 do
      kept[layer] = gpu:alloc("24MiB", { tag = "activations" })
    end
    gpu:alloc("16MiB", { tag = "gradients" })
    for layer = #kept, 1, -1 do
      gpu:free(kept[layer])
    end
    gpu:free_all { tag = "gradients" }
  end
end

local trace = p.recording == "" and ml.trace.record(train, ml.device())
  or ml.trace.load(p.recording)
local activations = trace:info().format == "snapshot" and { stack = p.stack } or { tag = p.tag }
if not trace:events(activations)() then
  error(("no block has the %s '%s'"):format(next(activations)), 0)
end

-- An edited trace starts from an empty cache. Scaling by 1 gives the baseline the same start.
local before = trace:scale(1, activations):replay()
local after = trace:scale(p.factor, activations):replay()

local function report(name, replay)
  ml.result(name .. "_peak_requested_bytes", replay.lifetime_peaks.peak_requested_bytes)
  ml.result(name .. "_peak_reserved_bytes", replay.lifetime_peaks.peak_reserved_bytes)
  ml.result(name .. "_ooms", replay.ooms)
end
report("before", before)
report("after", after)

-- A loader that copies batches on a side stream while the default stream computes. Two slots hide
-- copies of one size, but each large batch has to be paid for by getting further ahead.
--
--   memlab run scripts/loader.lua --link pcie5 --arg large=256MiB
local ml = require "memlab"

local p = ml.params {
  batches = 48,
  small = "8MiB",
  large = "96MiB",
  large_every = 12,
  compute = "1ms",
  max_depth = 8,
}
local gpu = ml.device()
local compute, side = gpu:default_stream(), gpu:stream()
local slot_size = math.max(ml.size(p.small), ml.size(p.large))
local pool = ml.bounce.pool "pinned"
ml.bounce.set_buffer_size(slot_size)

-- Each slot of the queue is a block. The loader refills one once its batch has been computed on.
local function run_epoch(slots)
  local computed, start = {}, ml.now()
  for batch = 1, p.batches do
    if batch > #slots then
      computed[batch - #slots]:synchronize()
    end
    local buffer = pool:get()
    side:copy(slots[(batch - 1) % #slots + 1], buffer, {
      size = batch % p.large_every == 0 and p.large or p.small,
    })
    buffer:release() -- In flight until the copy ends.
    compute:wait(side:record())
    compute:launch(p.compute)
    computed[batch] = compute:record()
  end
  gpu:synchronize()
  return ml.now() - start
end

local slots, rows, least_idle = {}, {}, math.huge
for depth = 1, p.max_depth do
  slots[depth] = gpu:alloc(slot_size, { tag = "queue" })
  run_epoch(slots) -- Once to fill the pool, since pinning real memory is slow.
  local time = run_epoch(slots)
  rows[depth] = {
    depth = depth,
    idle_ns = time - p.batches * ml.duration(p.compute),
    pinned_bytes = pool:stats().held_bytes,
    time_ns = time,
  }
  least_idle = math.min(least_idle, rows[depth].idle_ns)
end
ml.result("by_depth", rows)

-- The first copy can never be hidden, so the aim is the best time and not zero.
for _, row in ipairs(rows) do
  if row.idle_ns - least_idle <= row.time_ns / 100 then
    ml.result("depth_needed", row.depth)
    break
  end
end

-- A side stream that is slower than the loop that feeds it. Each freed batch stays in flight until
-- its work ends, so the pool grows to its limit and then has to wait.
--
--   memlab run scripts/side_stream.lua --arg work=1ms
local ml = require "memlab"

local p = ml.params { batches = 20, size = "64MiB", limit = "256MiB", work = "5ms", gap = "1ms" }
local gpu = ml.device { limit = p.limit }
local side = gpu:stream()

local most_in_flight, stalled = 0, 0
for _ = 1, p.batches do
  local asked_at = ml.now()
  local batch = gpu:alloc(p.size, { tag = "batch" })
  stalled = stalled + ml.now() - asked_at

  side:launch(p.work)
  gpu:record_stream(batch, side)
  gpu:free(batch)
  most_in_flight = math.max(most_in_flight, gpu:memory_stats().inflight_bytes)
  ml.sleep(p.gap)
end
side:synchronize()

ml.result("most_inflight_bytes", most_in_flight)
ml.result("waits", gpu:memory_stats().num_inflight_park_waits)
ml.result("stalled_ns", stalled)

-- Seeded steps, each followed by the pool's own check and by a comparison with a plain tally.
local api = require "spec.support.api"
local workloads = require "memlab.workloads"

local STEPS = 600
local TAGS = { "weights", "activations", "scratch" }

-- luassert is too slow to call for every figure of every step.
local function expect(holds, what)
  if not holds then
    error("broken: " .. what, 2)
  end
end

local function compare(gpu, tally)
  local stats, counters = gpu:memory_stats(), gpu:counters()
  expect(stats.reserved_bytes == stats.active_bytes + stats.cached_bytes, "reserved is the sum")
  expect(stats.wrapped_bytes <= stats.requested_bytes, "wrapped is within requested")
  expect(stats.requested_bytes <= stats.active_bytes, "requested is within active")
  expect(stats.inflight_bytes <= stats.cached_bytes, "in flight is within cached")
  expect(stats.peak_active_bytes >= stats.active_bytes, "the peak of active")
  expect(stats.peak_reserved_bytes >= stats.reserved_bytes, "the peak of reserved")
  expect(stats.peak_reserved_bytes <= gpu:settings().limit, "the limit")
  expect(stats.requested_bytes == tally.bytes, "requested bytes")
  expect(stats.peak_requested_bytes == tally.peak, "the peak of requested")
  expect(stats.num_allocs - stats.num_frees == #tally.live, "the live blocks")
  expect(stats.wrapped_allocs == #tally.mappings, "the live mappings")
  expect(stats.num_oom == tally.failures, "the failures")
  expect(counters.current_bytes == tally.bytes and counters.peak_bytes == tally.peak, "the bank")

  local last_end = 0
  for _, block in ipairs(gpu:blocks()) do
    expect(block.address >= last_end, "no two blocks overlap")
    last_end = block.address + block.size
  end
end

local function step(gpu, streams, random, tally)
  local roll, live, mappings = random:uniform(1, 100), tally.live, tally.mappings
  if roll <= 45 then
    local size = random:log_uniform(1, "48MiB")
    local block =
      gpu:try_alloc(size, { tag = random:choice(TAGS), stream = random:choice(streams) })
    if block then
      live[#live + 1], tally.bytes = { block = block, size = size }, tally.bytes + size
    else
      tally.failures = tally.failures + 1
    end
  elseif roll <= 75 and #live > 0 then
    local gone = table.remove(live, random:uniform(1, #live))
    gpu:free(gone.block)
    tally.bytes = tally.bytes - gone.size
  elseif roll <= 90 and #live > 0 then
    local stream = random:choice(streams)
    stream:launch(random:uniform(0, 200000))
    gpu:record_stream(random:choice(live).block, stream)
  elseif roll <= 92 then
    random:choice(streams):synchronize()
  elseif roll <= 94 then
    gpu:release_cached_memory()
  elseif roll <= 96 then
    gpu:reset_peak_memory_stats()
    tally.peak = tally.bytes
  elseif #mappings > 1 then
    tally.bytes = tally.bytes - mappings[1]:size()
    table.remove(mappings, 1):drop()
  else
    local size = random:log_uniform(1, "8MiB")
    local adopted, mapping = pcall(gpu.adopt, gpu, { size = size })
    if adopted then
      mappings[#mappings + 1], tally.bytes = mapping, tally.bytes + size
    else
      tally.failures = tally.failures + 1
    end
  end
  tally.peak = math.max(tally.peak, tally.bytes)
end

api.each_pool(function(title, open)
  describe(title, function()
    it("keeps every invariant through a random workload, and ends empty", function()
      local gpu, random = open { limit = "96MiB" }, workloads.random(2)
      local streams = { gpu:default_stream(), gpu:stream(), gpu:stream() }
      local tally = { live = {}, mappings = {}, bytes = 0, peak = 0, failures = 0 }
      for _ = 1, STEPS do
        step(gpu, streams, random, tally)
        gpu:check()
        compare(gpu, tally)
      end
      assert.is_true(tally.failures > 0, "the workload never filled the pool")

      assert.equal(#tally.live, (gpu:free_all()))
      for _, mapping in ipairs(tally.mappings) do
        mapping:drop()
      end
      gpu:synchronize()
      gpu:release_cached_memory()
      assert.memory_stats(gpu, { reserved_bytes = 0, device_free_bytes = "256MiB" })
    end)
  end)
end)

-- A kernel reads a managed region that is larger than the card, again and again: by demand paging,
-- by prefetching, and under each kind of advice.
--
--   memlab run scripts/oversubscription.lua --link pcie3 --arg share=1.5
--
-- On a real card the capacity caps only the pool, so the region fits and is never oversubscribed.
local ml = require "memlab"

local p = ml.params { capacity = "1GiB", share = 1.25, sweeps = 4, piece = "32MiB", batch = 256 }
local size, piece = math.floor(ml.size(p.capacity) * p.share), ml.size(p.piece)
assert(piece > 0, "piece must be more than 0 bytes")

local function sweep(gpu, region)
  region:touch(gpu, { batch = p.batch })
end

local function sweep_behind_prefetches(gpu, region)
  for offset = 0, size - 1, piece do
    local part = region:sub(offset, math.min(piece, size - offset))
    part:prefetch(gpu)
    part:touch(gpu, { batch = p.batch, stream = gpu:default_stream() })
  end
  gpu:synchronize()
end

local strategies = {
  { name = "demand paging" },
  { name = "prefetch", sweep = sweep_behind_prefetches },
  {
    name = "read-mostly",
    advise = function(_, region)
      region:designate_read_mostly()
    end,
  },
  {
    name = "prefer the device",
    advise = function(gpu, region)
      region:set_preferred_location(gpu)
    end,
  },
  {
    name = "prefer the host",
    advise = function(_, region)
      region:set_preferred_location "host"
    end,
  },
  {
    name = "accessed by",
    advise = function(gpu, region)
      region:advise_expected_access_by(gpu)
    end,
  },
  {
    name = "prefetch what fits, accessed by",
    advise = function(gpu, region)
      region:advise_expected_access_by(gpu)
      region:sub(0, math.min(size, gpu:memory_stats().device_free_bytes)):prefetch(gpu)
    end,
  },
}

-- On a card a figure may be "not measured", as all are until the first has been counted.
local function growth(before, after)
  local grown = {}
  for name, value in pairs(after) do
    grown[name] = tonumber(value) and value - (tonumber(before[name]) or 0) or value
  end
  return grown
end

local gpu, rows = ml.device { capacity = p.capacity }, {}
for position, strategy in ipairs(strategies) do
  ml.with(ml.managed.allocate(gpu, size), function(region)
    region:touch("host", { write = true })
    local before = gpu:managed_stats()
    local start = ml.now()
    if strategy.advise then
      strategy.advise(gpu, region)
    end
    for _ = 1, p.sweeps do
      (strategy.sweep or sweep)(gpu, region)
    end
    local time, stats = ml.now() - start, growth(before, gpu:managed_stats())
    rows[position] = {
      strategy = strategy.name,
      bytes_to_device = stats.bytes_to_device,
      bytes_to_host = stats.bytes_to_host,
      device_faults = stats.device_faults,
      remote_bytes = stats.remote_bytes,
      total_ns = time,
    }
  end)
end
table.sort(rows, function(a, b)
  return a.total_ns < b.total_ns or a.total_ns == b.total_ns and a.strategy < b.strategy
end)
ml.result("oversubscribed", p.share > 1 and gpu:settings().backend == "sim")
ml.result("by_total_time", rows)

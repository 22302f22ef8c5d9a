-- Seeded random programs, run on `sim` and on a naive model of the same rules.
local Model = require "spec.support.paging_model"
local api = require "spec.support.api"
local ml = require "memlab"

local KiB, MiB, PAGE = api.KiB, api.MiB, 4096
local DEVICES, PLACES = Model.DEVICES, Model.PLACES
local SEEDS, STEPS = 12, 60

local Run = {}
Run.__index = Run

function Run.new(seed, capacities)
  local self = setmetatable({ state = seed * 7919, log = {}, regions = {}, held = {} }, Run)
  self.model, self.places = Model.new(capacities), { host = "host" }
  for _, name in ipairs(DEVICES) do
    self.places[name] = ml.device { capacity = capacities[name], policy = "direct" }
  end
  for i, name in ipairs(DEVICES) do
    local size = self:pick { 4 * MiB, 2 * MiB + 1, 5 * MiB + 12345, 300 * KiB, 7 * MiB - PAGE }
    local real = ml.managed.allocate(self.places[name], size)
    self.regions[i] = { id = i, size = size, real = real, model = Model.region(name, size) }
    self:note("region %d has %d bytes, for %s", i, size, name)
  end
  return self
end

-- From 0 up to the bound, by the Park-Miller generator.
function Run:below(bound)
  self.state = self.state * 48271 % 2147483647
  return math.floor(self.state / 2147483647 * bound)
end

function Run:pick(list)
  return list[self:below(#list) + 1]
end

function Run:note(format, ...)
  self.log[#self.log + 1] = format:format(...)
end

-- A region, and the offset and size of a part of it.
function Run:part()
  local region = self:pick(self.regions)
  if self:below(4) == 0 then
    return region, 0, region.size
  end
  local unit = self:pick { 1, PAGE, 64 * KiB, MiB }
  local offset = self:below(region.size / unit) * unit
  local most = math.min(region.size - offset, self:pick { 20 * KiB, 600 * KiB, region.size })
  return region, offset, 1 + self:below(most)
end

local steps = {}

function steps.touch(run)
  local region, offset, size = run:part()
  local user = run:pick(PLACES)
  local stride = run:pick { false, false, 1000, PAGE, 5000, 64 * KiB, 200 * KiB, MiB + 1 } or nil
  local batch, write = user == "host" and 1 or run:pick { 1, 1, 2, 7, 256 }, run:below(2) == 0
  local how = ("stride %s, batch %d, write %s"):format(stride, batch, write)
  run:note("%s touches %d at %d+%d: %s", user, region.id, offset, size, how)
  local options = { offset = offset, size = size, stride = stride, batch = batch, write = write }
  region.real:touch(run.places[user], options)

  -- A stride under a page enters each page once, as far as paging goes.
  local offsets, step = {}, math.max(stride or PAGE, PAGE)
  local first, last = offset, offset + size - 1
  if not stride or stride < PAGE then
    last = stride and last - (size - 1) % stride or last
    first = offset - offset % PAGE
  end
  for at = first, last, step do
    offsets[#offsets + 1] = at
  end
  run.model:touch(region.model, user, offsets, { batch = batch, write = write })
end

function steps.prefetch(run)
  local region, offset, size = run:part()
  local place = run:pick(PLACES)
  run:note("prefetch %d at %d+%d to %s", region.id, offset, size, place)
  region.real:sub(offset, size):prefetch(run.places[place])
  run.model:prefetch(region.model, place, offset, size)
end

function steps.accessor(run)
  local region, offset, size = run:part()
  local place, is_set = run:pick(PLACES), run:below(3) > 0
  run:note("accessor %s of %d at %d+%d: %s", place, region.id, offset, size, is_set)
  local part = region.real:sub(offset, size)
  local advise = is_set and part.advise_expected_access_by or part.advise_no_access_expected_by
  advise(part, run.places[place])
  Model.set_accessor(region.model, place, is_set, offset, size)
end

function steps.preferred(run)
  local region, offset, size = run:part()
  local place = PLACES[run:below(#PLACES + 1)]
  run:note("prefer %s for %d at %d+%d", place, region.id, offset, size)
  if place then
    region.real:sub(offset, size):set_preferred_location(run.places[place])
  else
    region.real:sub(offset, size):clear_preferred_location()
  end
  Model.set_preferred(region.model, place, offset, size)
end

function steps.read_mostly(run)
  local region, offset, size = run:part()
  local is_set = run:below(3) > 0 or not Model.can_collapse(region.model, offset, size)
  run:note("read-mostly %d at %d+%d: %s", region.id, offset, size, is_set)
  local part = region.real:sub(offset, size)
  local advise = is_set and part.designate_read_mostly or part.undesignate_read_mostly
  advise(part)
  run.model:set_read_mostly(region.model, is_set, offset, size)
end

function steps.pool(run)
  local name = run:pick(DEVICES)
  local gpu, held = run.places[name], run.held[name]
  if held then
    run:note("%s frees its block", name)
    gpu:free(held.block)
    run.model:release(name, held.size)
    run.held[name] = nil
    return
  end
  local size = (1 + run:below(8)) * MiB
  run:note("%s allocates %d", name, size)
  local block = gpu:try_alloc(size)
  run:expect("whether it fits", run.model:allocate(name, size), block ~= nil)
  run.held[name] = block and { block = block, size = size }
end

function Run:expect(what, expected, actual)
  if expected ~= actual then
    local program = table.concat(self.log, "\n")
    assert.equal(expected, actual, ("%s differs after:\n%s"):format(what, program))
  end
end

function Run:compare()
  local bytes_to_host = 0
  for name, device in pairs(self.model.devices) do
    local gpu = self.places[name]
    gpu:synchronize()
    local stats = gpu:managed_stats()
    bytes_to_host = bytes_to_host + stats.bytes_to_host
    for figure, expected in pairs(device.stats) do
      self:expect(figure .. " of " .. name, expected, stats[figure])
    end
    self:expect("free memory of " .. name, device.free, gpu:memory_stats().device_free_bytes)
  end
  self:expect("bytes_to_host", self.model.bytes_to_host, bytes_to_host)
  for _, region in ipairs(self.regions) do
    for offset = 0, region.size - 1, 256 * KiB do
      local size = math.min(256 * KiB, region.size - offset)
      local part = region.real:sub(offset, size)
      for _, place in ipairs(PLACES) do
        local expected = Model.resident_bytes(region.model, place, offset, size)
        local what = ("what %s holds of %d at %d"):format(place, region.id, offset)
        self:expect(what, expected, part:resident_bytes(self.places[place]))
      end
    end
  end
end

describe("simulated paging agrees with a page-by-page model", function()
  local roomy, tight = { a = 64 * MiB, b = 64 * MiB }, { a = 6 * MiB, b = 5 * MiB }
  for _, mix in ipairs {
    { "on touches and prefetches", roomy, "touch touch touch prefetch" },
    { "under eviction and pool pressure", tight, "touch touch touch prefetch pool" },
    { "with accessors", roomy, "touch touch touch prefetch accessor" },
    { "with preferred locations", roomy, "touch touch touch prefetch preferred" },
    { "with read-mostly pages", roomy, "touch touch touch prefetch read_mostly" },
    { "on all at once", tight, "touch touch touch prefetch pool accessor preferred read_mostly" },
  } do
    local title, capacities, kinds = mix[1], mix[2], {}
    for kind in mix[3]:gmatch "%S+" do
      kinds[#kinds + 1] = steps[kind]
    end
    it(title, function()
      for seed = 1, SEEDS do
        local run = Run.new(seed, capacities)
        for _ = 1, STEPS do
          run:pick(kinds)(run)
          run:compare()
        end
      end
    end)
  end
end)

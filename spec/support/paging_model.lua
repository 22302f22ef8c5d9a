-- The driver's paging rules, followed page by page with no shortcut, for comparison with `sim`.
-- Offsets and sizes are in bytes.
local PAGE, PAGES_PER_BIG_PAGE, PAGES_PER_BLOCK = 4096, 16, 512
local HOST, DEVICES, PLACES = "host", { "a", "b" }, { "host", "a", "b" }

local Model = { DEVICES = DEVICES, PLACES = PLACES }
Model.__index = Model

local function count(set)
  local members = 0
  for _, place in ipairs(PLACES) do
    members = members + (set[place] and 1 or 0)
  end
  return members
end

local function page_range(offset, size)
  return math.floor(offset / PAGE), math.floor((offset + size - 1) / PAGE)
end

local function span_around(index, length)
  local first = index - index % length
  return first, first + length - 1
end

-- `capacities` has the bytes of each device, by name. Bytes to the host are one total, since the
-- rules do not say which of two copies is sent.
function Model.new(capacities)
  local self = setmetatable({ devices = {}, bytes_to_host = 0 }, Model)
  for name, capacity in pairs(capacities) do
    self.devices[name] = {
      free = capacity,
      chunks = {}, -- The blocks that have pages here, oldest first.
      stats = {
        device_faults = 0,
        host_faults = 0,
        bytes_to_device = 0,
        evicted_bytes = 0,
        remote_bytes = 0,
      },
    }
  end
  return self
end

function Model.region(device, size)
  local region = { device = device, pages = {} }
  local _, last = page_range(0, size)
  local block
  for index = 0, last do
    if index % PAGES_PER_BLOCK == 0 then
      block = {}
    end
    local page = { index = index, block = block, at = {}, mapped = {}, accessors = {} }
    region.pages[index], block[#block + 1] = page, page
  end
  return region
end

function Model.resident_bytes(region, place, offset, size)
  local bytes = 0
  local first, last = page_range(offset, size)
  for index = first, last do
    if region.pages[index].at[place] then
      bytes = bytes + math.min(offset + size, (index + 1) * PAGE) - math.max(offset, index * PAGE)
    end
  end
  return bytes
end

function Model:add(device, figure, amount)
  local stats = self.devices[device].stats
  stats[figure] = stats[figure] + amount
end

local function has_page_at(block, place)
  for _, page in ipairs(block) do
    if page.at[place] then
      return true
    end
  end
  return false
end

local function remove_chunk(device, block)
  for position, chunk in ipairs(device.chunks) do
    if chunk == block then
      table.remove(device.chunks, position)
      device.free = device.free + #block * PAGE
      return
    end
  end
end

function Model:free_empty_chunks(block)
  for _, name in ipairs(DEVICES) do
    if not has_page_at(block, name) then
      remove_chunk(self.devices[name], block)
    end
  end
end

function Model:evict_oldest(name)
  local block = self.devices[name].chunks[1]
  for _, page in ipairs(block) do
    if page.at[name] then
      self:add(name, "evicted_bytes", PAGE)
      if not page.at[HOST] then
        self.bytes_to_host = self.bytes_to_host + PAGE
      end
      page.at[name], page.at[HOST], page.mapped = nil, true, {}
    end
  end
  remove_chunk(self.devices[name], block)
end

function Model:could_hold(name, bytes)
  local device = self.devices[name]
  local room = device.free
  for _, block in ipairs(device.chunks) do
    room = room + #block * PAGE
  end
  return room >= bytes
end

function Model:take(name, bytes)
  local device = self.devices[name]
  while device.free < bytes do
    self:evict_oldest(name)
  end
  device.free = device.free - bytes
end

-- Pool memory. Returns whether the device could give it.
function Model:allocate(name, bytes)
  local fits = self:could_hold(name, bytes)
  if fits then
    self:take(name, bytes)
  end
  return fits
end

function Model:release(name, bytes)
  self.devices[name].free = self.devices[name].free + bytes
end

function Model:has_room(place, block)
  return place == HOST or self:could_hold(place, #block * PAGE)
end

-- Brings pages of one block to a place. Read-mostly ones are copied, unless they are in `written`.
function Model:bring(pages, place, written)
  local block, has_arrivals = pages[1].block, false
  for _, page in ipairs(pages) do
    has_arrivals = has_arrivals or not page.at[place]
  end
  if has_arrivals and place ~= HOST then
    remove_chunk(self.devices[place], block)
    self:take(place, #block * PAGE)
    table.insert(self.devices[place].chunks, block)
  end
  for _, page in ipairs(pages) do
    if not page.at[place] then
      if count(page.at) > 0 and place == HOST then
        self.bytes_to_host = self.bytes_to_host + PAGE
      elseif count(page.at) > 0 then
        self:add(place, "bytes_to_device", PAGE)
      end
      page.at[place] = true
    end
    if count(page.at) > 1 and (written[page] or not page.read_mostly) then
      page.at, page.mapped = { [place] = true }, {}
    end
  end
  self:free_empty_chunks(block)
end

-- Over PCIe the host cannot map a device's memory.
local function can_reach(user, place)
  return user ~= HOST or place == HOST
end

-- An accessor's mappings are always there, unless other advice outranks its mark.
local function is_mapped_for(page, user)
  local is_outranked = page.read_mostly or page.preferred == user
  local is_accessor = page.accessors[user] and user ~= HOST and not is_outranked
  return page.mapped[user] or (is_accessor and count(page.at) > 0)
end

local function destination_of(page, user)
  if not page.read_mostly and page.preferred and can_reach(user, page.preferred) then
    return page.preferred
  end
  return user
end

local function have_equal_advice(one, other)
  for _, place in ipairs(PLACES) do
    if one.accessors[place] ~= other.accessors[place] then
      return false
    end
  end
  return one.read_mostly == other.read_mostly and one.preferred == other.preferred
end

-- The first and last index of the pages around this one, in its block, that have the same advice.
local function run_around(region, page)
  local function continues(index)
    local other = region.pages[index]
    return other and other.block == page.block and have_equal_advice(page, other)
  end
  local first, last = page.index, page.index
  while continues(first - 1) do
    first = first - 1
  end
  while continues(last + 1) do
    last = last + 1
  end
  return first, last
end

local function is_empty(block)
  for _, page in ipairs(block) do
    if count(page.at) > 0 then
      return false
    end
  end
  return true
end

-- The set of indexes that the prefetcher asks for, given the faults of one run.
local function prefetched(region, faults, place, run_first, run_last)
  local function clipped(index, length)
    local first, last = span_around(index, length)
    return math.max(first, run_first), math.min(last, run_last)
  end
  local function fill(set, first, last)
    for index = first, last do
      set[index] = true
    end
  end

  local wanted, marked, preferred = {}, {}, faults[1].preferred
  if preferred == place and is_empty(faults[1].block) then
    fill(wanted, run_first, run_last)
    return wanted
  end
  if preferred and preferred ~= place then
    return wanted
  end
  for index = run_first, run_last do
    marked[index] = region.pages[index].at[place]
  end
  for _, page in ipairs(faults) do
    fill(marked, clipped(page.index, PAGES_PER_BIG_PAGE))
  end
  for _, page in ipairs(faults) do
    for level = 0, 9 do
      local first, last = clipped(page.index, 2 ^ level)
      local marks = 0
      for index = first, last do
        marks = marks + (marked[index] and 1 or 0)
      end
      if marks * 100 > (last - first + 1) * 51 then
        fill(wanted, first, last)
      end
    end
  end
  return wanted
end

function Model:serve_run(region, faults, user, writes)
  local first, last = run_around(region, faults[1])
  local place = destination_of(faults[1], user)
  if not self:has_room(place, faults[1].block) then
    place = HOST
  end
  local wanted, written, pages = prefetched(region, faults, place, first, last), {}, {}
  for _, page in ipairs(faults) do
    wanted[page.index], written[page] = true, writes
  end
  for index = first, last do
    pages[#pages + 1] = wanted[index] and region.pages[index] or nil
  end
  self:bring(pages, place, written)
  if place ~= user then
    for _, page in ipairs(pages) do
      page.mapped[user] = true
    end
  end
  return place ~= user
end

function Model:serve(region, faults, user, writes)
  if user == HOST then
    self:add(region.device, "host_faults", #faults)
  else
    self:add(user, "device_faults", #faults)
  end
  while #faults > 0 do
    local _, last = run_around(region, faults[1])
    local run = {}
    while faults[1] and faults[1].index <= last do
      run[#run + 1] = table.remove(faults, 1)
    end
    if self:serve_run(region, run, user, writes) then
      self:add(user, "remote_bytes", #run * PAGE)
    end
  end
end

-- Accesses the bytes at these rising offsets, each in a page of its own.
function Model:touch(region, user, offsets, options)
  local batch = {}
  for _, offset in ipairs(offsets) do
    local page = region.pages[math.floor(offset / PAGE)]
    local must_drop_copies = options.write and count(page.at) > 1
    if must_drop_copies or not (page.at[user] or is_mapped_for(page, user)) then
      batch[#batch + 1] = page
    elseif not page.at[user] then
      self:add(user, "remote_bytes", PAGE)
    end
    if #batch == options.batch then
      self:serve(region, batch, user, options.write)
      batch = {}
    end
  end
  if #batch > 0 then
    self:serve(region, batch, user, options.write)
  end
end

function Model:prefetch(region, place, offset, size)
  local first, last = page_range(offset, size)
  local pages = {}
  for index = first, last do
    local page = region.pages[index]
    pages[#pages + 1] = page
    if index == last or region.pages[index + 1].block ~= page.block then
      if self:has_room(place, page.block) then
        self:bring(pages, place, {})
      end
      pages = {}
    end
  end
end

local function each_page(region, offset, size, change)
  local first, last = page_range(offset, size)
  for index = first, last do
    change(region.pages[index])
  end
end

function Model.set_accessor(region, place, is_accessor, offset, size)
  each_page(region, offset, size, function(page)
    page.accessors[place] = is_accessor or nil
  end)
end

-- Advice that changes any page drops the remote mappings of all its range.
local function set_advice(region, kind, value, offset, size)
  local is_new = false
  each_page(region, offset, size, function(page)
    is_new = is_new or page[kind] ~= value
  end)
  each_page(region, offset, size, function(page)
    page[kind], page.mapped = value, is_new and {} or page.mapped
  end)
end

function Model.set_preferred(region, place, offset, size)
  set_advice(region, "preferred", place, offset, size)
end

local function kept_copy(page)
  if page.at[page.preferred] then
    return page.preferred
  end
  return page.at[HOST] and HOST or count(page.at) == 1 and (page.at.a and "a" or "b")
end

-- Whether the rules say which copy of each page stays when the read-mostly mark goes.
function Model.can_collapse(region, offset, size)
  local is_decided = true
  each_page(region, offset, size, function(page)
    is_decided = is_decided and (count(page.at) == 0 or kept_copy(page))
  end)
  return is_decided
end

function Model:set_read_mostly(region, is_read_mostly, offset, size)
  set_advice(region, "read_mostly", is_read_mostly or nil, offset, size)
  each_page(region, offset, size, function(page)
    if not is_read_mostly and count(page.at) > 0 then
      page.at = { [kept_copy(page)] = true }
    end
  end)
  for index = 0, #region.pages, PAGES_PER_BLOCK do
    self:free_empty_chunks(region.pages[index].block)
  end
end

return Model

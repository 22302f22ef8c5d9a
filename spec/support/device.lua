-- What the conformance specs share. They run on the run's device, which may be a real card.
local api = require "spec.support.api"
local assert = require "luassert"
local ffi = require "ffi"
local ml = require "memlab"

ffi.cdef "int getpagesize(void);"

local device = { PAGE = ffi.C.getpagesize(), NOT_MEASURED = "not measured" }

function device.backend()
  return ml.device():settings().backend:match "^%a+"
end

-- Only on sim do blocks hold no bytes.
function device.holds_bytes()
  return device.backend() ~= "sim"
end

local function has_fault_counts()
  if device.backend() ~= "cuda" then
    return true
  end
  local gpu = ml.device {}
  ml.managed.allocate(gpu, "64KiB"):touch(gpu)
  local faults = gpu:managed_stats().device_faults
  gpu:close()
  return faults ~= device.NOT_MEASURED
end

-- Each gives a true value if the run's device has what it names, and the words for that.
local FEATURES = {
  managed = function(settings)
    return settings.managed_memory ~= false, "managed memory"
  end,
  concurrent = function(settings)
    return settings.concurrent_managed_access ~= false, "concurrent managed access"
  end,
  adoption = function(settings)
    return settings.can_adopt ~= false, "a device that can adopt"
  end,
  bytes = function()
    return device.holds_bytes(), "blocks that hold bytes"
  end,
  two = function()
    return device.backend() ~= "cuda" or #ml.hardware().cards > 1, "two cards"
  end,
  counts = function()
    return has_fault_counts(), "counts from CUPTI"
  end,
}

-- Leaves the calling spec pending unless the run's device has all of these features.
function device.needs(...)
  for _, feature in ipairs { ... } do
    local is_there, words = FEATURES[feature](ml.device():settings())
    if not is_there then
      getfenv(2).pending("needs " .. words)
    end
  end
end

-- A device that is another place than the run's. On cuda, that takes another card.
function device.second()
  if device.backend() ~= "cuda" then
    return ml.device {}
  end
  return ml.device { backend = ml.device():name() == "cuda:0" and "cuda:1" or "cuda:0" }
end

-- What `observe()` returns while the stream still has work from before the call. If the work ends
-- too soon, it is called again behind longer work. It must not wait for the device, as freeing
-- the driver's memory does.
function device.while_busy(stream, observe)
  local seen
  api.until_it_waits(function(duration)
    stream:launch(duration)
    local busy = stream:record()
    seen = observe()
    local was_busy = not busy:query()
    stream:synchronize()
    return was_busy
  end)
  return seen
end

-- A card's timer ticks coarsely, and not quite at the host's pace.
function device.at_least(duration, nanoseconds)
  local message = ("expected %s or more, not %d ns"):format(duration, nanoseconds)
  assert.is_true(nanoseconds >= 0.9 * ml.duration(duration), message)
end

-- Bytes that differ by seed, and in which a misplaced page or piece would show.
function device.noise(size, seed)
  local bytes, state = ffi.new("uint8_t[?]", size), seed or 1
  for i = 0, size - 1 do
    state = state * 48271 % 2147483647
    bytes[i] = state % 256
  end
  return ffi.string(bytes, size)
end

-- Like assert.equal, without printing all the bytes.
function device.same_bytes(expected, actual)
  assert.equal(#expected, #actual, "the lengths differ")
  assert.is_true(expected == actual, "the bytes differ")
end

-- A new block with these bytes in it, where blocks hold any.
function device.block_of(gpu, data)
  local block = gpu:alloc(#data)
  if device.holds_bytes() then
    gpu:write(block, data)
  end
  return block
end

return device

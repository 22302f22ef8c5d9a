-- Managed memory over time, which no trace has: it is sampled while a script runs.
local errors = require "memlab.errors"
local native = require "memlab.native"
local sessions = require "memlab.session"

local internal = native.internal

local COUNTERS = { "device_faults", "host_faults", "bytes_to_device", "bytes_to_host" }

---A sample reads every region, so after each so many, half as many calls are sampled.
local SAMPLES_PER_STRIDE = 500

---@class memlab.PagingHistory
---@field name string The device's.
---@field capacity_bytes integer
---@field samples table<string, number>[]

---@param device memlab.Device
---@param before_resets table<string, integer> What the counters had reached when they were reset.
---@return table<string, number>
local function sample_of(device, before_resets)
  local sample = { managed_bytes = 0, resident_bytes = 0 }
  sample.time_ns = internal.virtual_now(sessions.current.clock)
  for _, region in ipairs(device:regions()) do
    sample.managed_bytes = sample.managed_bytes + region:size()
    sample.resident_bytes = sample.resident_bytes + region:resident_bytes(device)
  end
  local stats = internal.managed.managed_stats(device)
  for _, name in ipairs(COUNTERS) do
    sample[name] = stats[name] + (before_resets[name] or 0)
  end
  return sample
end

---Calls `fn`, and returns the history of each device that had managed memory, then `fn`'s results.
---@param fn function
---@return memlab.PagingHistory[]
---@return any ...
return function(fn)
  local histories, history_of, before_resets = {}, {}, {}
  local calls, taken = 0, 0

  local function sample(device)
    if not history_of[device] then
      local capacity = device:settings().capacity
      history_of[device] = { name = device:name(), capacity_bytes = capacity, samples = {} }
      histories[#histories + 1] = history_of[device]
    end
    local taken_now = sample_of(device, before_resets[device] or {})
    table.insert(history_of[device].samples, taken_now)
    return taken_now
  end

  ---@param resetting memlab.Device? One whose counters are about to start again.
  local function on_paging(resetting)
    calls = calls + 1
    if resetting and history_of[resetting] then
      before_resets[resetting] = sample(resetting)
    elseif calls >= 2 ^ math.floor(taken / SAMPLES_PER_STRIDE) then
      calls, taken = 0, taken + 1
      for _, device in ipairs(sessions.current:devices()) do
        if history_of[device] or device:regions()[1] then
          sample(device)
        end
      end
    end
  end

  internal.managed.watch(on_paging)
  return histories, errors.finally(function()
    internal.managed.watch(nil)
  end, fn)
end

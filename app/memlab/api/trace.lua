-- The part of the Lua API that records traces and looks into them.
local errors = require "memlab.errors"
local gauges = require "memlab.api.gauges"
local inputs = require "memlab.inputs"
local limits = require "memlab.limits"
local native = require "memlab.native"
local policies = require "memlab.policy"
local tables = require "memlab.tables"

local internal = native.internal.trace

---@class memlab.Traces
local traces = {}
native.api.trace = traces

---@class memlab.Trace
local Trace = native.Trace

local module = {}

module.HOW_TO_RECORD = "To record events, call torch.cuda.memory._record_memory_history() before "
  .. "the work, and torch.cuda.memory._dump_snapshot(path) after it."

---What each trace has been asked for before.
---@class memlab.TraceFacts
---@field info memlab.TraceInfo
---@field stacks memlab.Frame[][] By number.
---@field tracks integer[] By their GPUs' indices.
---@field policies string[]

---@type table<memlab.Trace, memlab.TraceFacts>
local known = setmetatable({}, { __mode = "k" })

---@param trace memlab.Trace
---@return memlab.TraceFacts
local function facts(trace)
  if not known[trace] then
    local info, tracks, used = internal.info(trace), {}, {}
    for track, device in ipairs(info.devices) do
      tracks[device.index] = track
      device.policy = policies.as_recorded(device.policy)
      tables.include(used, device.policy)
    end
    known[trace] = { info = info, stacks = {}, tracks = tracks, policies = used }
  end
  return known[trace]
end

---The description that all callers share, and none may change.
---@param trace memlab.Trace
---@return memlab.TraceInfo
function module.info(trace)
  return facts(trace).info
end

---Whether a GPU is no part of the job. Each dump leaves a marker on all that the process can see.
---@param device memlab.TrackInfo
---@return boolean
function module.is_unused(device)
  return device.ops + device.older_blocks + device.unmatched_frees + device.peak_reserved_bytes == 0
end

---The policies of its GPUs, each once.
---@param trace memlab.Trace
---@return string[]
function module.policies(trace)
  return facts(trace).policies
end

---A recording with memory in use but no request has only a final state.
---@param trace memlab.Trace
---@return boolean
function module.is_peak_known(trace)
  local has_past = false
  for _, device in ipairs(facts(trace).info.devices) do
    if device.allocs + device.ooms > 0 then
      return true
    end
    has_past = has_past or device.history ~= "complete"
  end
  return not has_past
end

---Whether a GPU is the likelier to be asked about: it failed, or else was busier. A script's
---`ml.host()` is recorded as one too, but comes last.
---@param a memlab.TrackInfo
---@param b memlab.TrackInfo
---@return boolean
local function matters_more(a, b)
  if (a.ooms > 0) ~= (b.ooms > 0) then
    return a.ooms > 0
  elseif (a.name == "host") ~= (b.name == "host") then
    return b.name == "host"
  elseif a.allocs ~= b.allocs then
    return a.allocs > b.allocs
  end
  return a.peak_requested_bytes > b.peak_requested_bytes
end

---The track of the GPU with this index; by default the one that failed, else the busiest.
---@param op string
---@param trace memlab.Trace
---@param gpu integer?
---@return integer track
---@return memlab.TrackInfo
function module.find_track(op, trace, gpu)
  local devices, best, indices = facts(trace).info.devices, facts(trace).tracks[gpu], {}
  for track, device in ipairs(best and {} or devices) do
    indices[track] = device.index
    if gpu == nil and (not best or matters_more(device, devices[best])) then
      best = track
    end
  end
  if not devices[1] then
    errors.raise(op, "the trace has no memory in use on any GPU")
  elseif not best then
    errors.raise(op, "the trace has no GPU %s, only %s", tostring(gpu), table.concat(indices, ", "))
  end ---@cast best integer
  return best, devices[best]
end

---The GPUs' indices, with `first` and then the likeliest first; or only the one that is named.
---@param op string
---@param trace memlab.Trace
---@param gpu integer?
---@param first integer?
---@return integer[]
function module.by_importance(op, trace, gpu, first)
  if gpu ~= nil then
    return { select(2, module.find_track(op, trace, gpu)).index }
  end
  local devices = tables.copy(facts(trace).info.devices)
  table.sort(devices, function(a, b)
    if a.index == first or b.index == first then
      return b.index ~= first
    end
    return matters_more(a, b) or not matters_more(b, a) and a.index < b.index
  end)
  return tables.pluck(devices, "index")
end

---The frames of a stack, by its number. All callers share them.
---@param trace memlab.Trace
---@param number integer
---@return memlab.Frame[]
function module.stack(trace, number)
  local stacks = facts(trace).stacks
  stacks[number] = stacks[number] or internal.stack(trace, number)
  return stacks[number]
end

---@param trace memlab.Trace
---@param track integer
---@param index integer
---@return memlab.TraceEvent
function module.event(trace, track, index)
  local event, stack = internal.event(trace, track, index)
  event.stack = module.stack(trace, stack)
  return event
end

---The stamp of the file that each trace was loaded from.
---@type table<memlab.Trace, string?>
local stamps = setmetatable({}, { __mode = "k" })

---Whether the trace was loaded from this file, which has not changed since.
---@param trace memlab.Trace
---@param path string
---@return boolean
function module.is_held_by(trace, path)
  return stamps[trace] ~= nil and stamps[trace] == native.internal.file_stamp(path)
end

---@param load function
---@param path string
---@param changes memlab.FileLimits?
---@return memlab.Trace
---@return memlab.Log? In place of the trace, or from beside a folder's.
local function load_with(load, path, changes)
  inputs.note(path)
  local trace, log = load(path, limits.with("load", changes))
  if trace then
    stamps[trace] = native.internal.file_stamp(path)
    for _, device in ipairs(stamps[trace] and {} or module.info(trace).devices) do
      inputs.note(device.file and path .. "/" .. device.file)
    end
  end
  for _, message in ipairs(log and log.messages or {}) do
    inputs.note(message.file and path .. "/" .. message.file)
  end
  return trace, log
end

---Reads a snapshot, an RMM log, a minimalloc CSV or a .trace, gzipped or not, or a folder or a zip
---of a job's ranks. "-" is standard input.
---@param path string
---@param changes memlab.FileLimits? Other limits than those in force, for this file.
---@return memlab.Trace
function traces.load(path, changes)
  return (load_with(internal.load, path, changes))
end

---A pipe can be read only once, so one call gives whichever the file turns out to be.
---@param path string
---@return memlab.Trace
---@return memlab.Log? In place of the trace.
function module.load_trace_or_log(path)
  return load_with(native.internal.log.load, path)
end

local NONE = { peak = 0, bytes = 0 }

---Listens to the gauges, to give a recording what no event shows: managed and bounce bytes, and why
---the script stopped.
---@class memlab.Unpooled: memlab.GaugeListener
---@field annotate fun(trace: memlab.Trace, stopped: string?) For a trace that has just been made.

---@return memlab.Unpooled
function module.unpooled()
  local listener, bounce = { bounce_peak = 0 }, { peak = 0, bytes = 0 }
  local managed, counts, count_of = {}, {}, setmetatable({}, { __mode = "k" })

  function listener.allocated(allocated, device)
    if allocated.kind == "managed" and not counts[allocated.gauge] then
      managed[#managed + 1] = { name = device:name(), peak = 0, bytes = 0 }
      counts[allocated.gauge] = managed[#managed]
    end
    local count = counts[allocated.gauge] or bounce
    count.bytes = count.bytes + allocated.bytes
    count.peak, count_of[allocated] = math.max(count.peak, count.bytes), count
  end

  function listener.freed(allocated)
    local count = count_of[allocated]
    if count then
      count.bytes, count_of[allocated] = count.bytes - allocated.bytes, nil
    end
  end

  function listener.annotate(trace, stopped)
    if not (stopped or managed[1] or listener.bounce_peak > 0) then
      return
    end
    local function put(track, name, own)
      local bounce_peak = listener.bounce_peak
      internal.annotate(trace, track, name, stopped, own.peak, own.bytes, bounce_peak, bounce.bytes)
    end
    local devices, tracks_named = internal.info(trace).devices, {}
    for track, device in ipairs(devices) do
      put(track, device.name, NONE)
      tracks_named[device.name or ""] = tracks_named[device.name or ""] or {}
      table.insert(tracks_named[device.name or ""], track)
    end
    local last = #devices -- A device whose pool was never used has no track yet.
    for _, own in ipairs(managed) do
      local track = table.remove(tracks_named[own.name] or {}, 1) or last + 1
      put(track, own.name, own)
      last = math.max(last, track)
    end
    if last == 0 and listener.bounce_peak > 0 then
      put(1, nil, NONE)
    end
    known[trace] = nil
  end

  return listener --[[@as memlab.Unpooled]]
end

---As `ml.trace.record`, but with no statistics of managed or bounce memory.
---@param fn function
---@param ... any
---@return memlab.Trace
---@return any ...
function module.record_pools(fn, ...)
  local trace
  local function stop()
    trace = internal.stop_recording()
  end
  local function after(...)
    return trace, ...
  end
  internal.record()
  return after(errors.finally(stop, fn, ...))
end

---Calls `fn(...)`, and returns a trace of what it did to every device, then its results.
---@param fn function
---@param ... any
---@return memlab.Trace
---@return any ...
function traces.record(fn, ...)
  errors.check_type("record", "the first argument", fn, "function")
  local listener = module.unpooled()
  local function annotated(trace, ...)
    listener.annotate(trace)
    return trace, ...
  end
  return annotated(gauges.listen(listener, module.record_pools, fn, ...))
end

---@class memlab.EventOptions: memlab.Selection
---@field gpu integer? Default: the one that failed, else the busiest.
---@field kind string? Only events of this kind.

---An iterator over one GPU's events. A selection leaves only those about the blocks it chooses.
---@param options memlab.EventOptions?
---@return fun(): memlab.TraceEvent?
function Trace:events(options)
  errors.check_receiver("events", "a trace", self, Trace)
  errors.check_type("events", "options", options or {}, "table")
  local selection = tables.copy(options or {})
  local track, kind = module.find_track("events", self, selection.gpu), selection.kind
  errors.check_name("events", "kind", kind or "alloc", internal.event_kinds())
  selection.gpu, selection.kind = nil, nil

  local index, last = 0, facts(self).info.devices[track].ops
  local kept = next(selection) and internal.events(self, track, last, selection)
  return function()
    while index < last do
      index = index + 1
      if not kept or kept:byte(index) == 1 then
        local event = module.event(self, track, index)
        local is_about_a_block = event.block or event.kind == "failed_alloc"
        if event.kind == kind or not kind and (is_about_a_block or not kept) then
          return event
        end
      end
    end
  end
end

---A trace of one GPU alone.
---@param index integer
---@return memlab.Trace
function Trace:gpu(index)
  errors.check_receiver("gpu", "a trace", self, Trace)
  return internal.gpu(self, (module.find_track("gpu", self, index)))
end

return module

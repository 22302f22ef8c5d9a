-- Makes a side from a result: what `run`, `replay`, `info` or `explain` gave, or a baseline.
local Value = require "memlab.analysis.diff.value"
local errors = require "memlab.errors"
local native = require "memlab.native"
local tables = require "memlab.tables"
local traces = require "memlab.trace"

local saved = {}

local BASELINE_VERSION = 1

---@param source memlab.SavedValue
---@param peak integer?
---@return memlab.SideReserved?
local function reserved_of(source, peak)
  local policy, options = source:opt_text "policy", source:opt_text "options"
  return peak and { peak = peak, policy = policy, options = options }
end

---@param source memlab.SavedValue
---@return "layout"|"empty"
local function start_of(source)
  return source:opt_text "start" == "layout" and "layout" or "empty"
end

---A replay, or a device of a run.
---@param pool memlab.SavedValue
---@return table
local function read_pool(pool)
  local peaks, stats = pool:at "lifetime_peaks", pool:at "stats"
  local live = { peak = peaks:whole "peak_requested_bytes", final = stats:whole "requested_bytes" }
  return {
    gpu = pool:opt_whole "index",
    ooms = pool:opt_whole "ooms" or stats:whole "num_oom",
    allocs = stats:whole "num_allocs",
    peak_requested_bytes = live.peak,
    requested = { live = live },
    reserved = { [start_of(pool)] = reserved_of(pool, peaks:whole "peak_reserved_bytes") },
    holders = pool:at("tags"):map(function(figures, tag)
      local peak, final = figures:whole "bytes_at_peak", figures:whole "bytes"
      return { tag = tag ~= native.untagged and tag or nil, peak_bytes = peak, final_bytes = final }
    end),
  }
end

---@param device memlab.SavedValue
---@return table
local function read_track(device)
  local peak, final = device:whole "peak_requested_bytes", device:whole "final_requested_bytes"
  return {
    gpu = device:whole "index",
    ooms = device:whole "ooms",
    allocs = device:whole "allocs",
    peak_requested_bytes = peak,
    has_events = device:opt_text "history" ~= "none",
    requested = { with_in_flight = { peak = peak, final = final } },
    reserved = { recorded = reserved_of(device, device:opt_whole "peak_reserved_bytes") },
    holders = {},
  }
end

---@param holder memlab.SavedValue
---@return memlab.SideHolder
local function read_holder(holder)
  local site = holder:opt_frame "site"
  return {
    site = site,
    via = site and holder:opt_frame "via",
    tag = holder:opt_text "tag",
    peak_bytes = holder:opt_whole "bytes" or holder:whole "peak_bytes",
    final_bytes = holder:opt_whole "final_bytes" or 0,
  }
end

---@param result memlab.SavedValue
---@return table
local function read_explanation(result)
  local fits = result:at("verdict"):as "string" == "fits"
  return {
    gpu = result:opt_whole "index",
    ooms = math.max(result:opt_whole "ooms" or 0, fits and 0 or 1),
    requested = { live = { peak = result:whole "peak_requested_bytes" } },
    reserved = { [start_of(result)] = reserved_of(result, result:whole "peak_reserved_bytes") },
    holders = result:at("holders"):map(read_holder),
  }
end

---@param result memlab.SavedValue
---@return table
local function read_baseline(result)
  if result:whole "memlab_baseline" ~= BASELINE_VERSION then
    errors.raise("diff", "%s is a baseline of another version of memlab", result.name)
  end
  local side = {
    gpu = result:opt_whole "gpu",
    ooms = result:whole "ooms",
    error = result:opt_text "error",
    has_events = result:at("has_events").value == true,
    requested = {},
    reserved = {},
    holders = result:at("holders"):map(read_holder),
  }
  result:at("requested"):map(function(figures, kind)
    side.requested[kind] = { peak = figures:whole "peak", final = figures:opt_whole "final" }
  end)
  result:at("reserved"):map(function(figures, start)
    side.reserved[start] = reserved_of(figures, figures:whole "peak")
    side.reserved[start].ooms = figures:opt_whole "ooms"
  end)
  if not side.requested.live and not side.requested.with_in_flight then
    result:at("requested"):at("live"):refuse "given"
  end
  return side
end

---The side with this index, or else the one that `replay` would choose.
---@param result memlab.SavedValue
---@param read fun(device: memlab.SavedValue): table
---@param gpu integer?
---@return table
local function choose_device(result, read, gpu)
  local devices = result:at("devices"):map(read)
  local chosen
  for position, device in ipairs(devices) do
    device.gpu, device.gpu_count = device.gpu or position - 1, #devices
    if device.gpu == gpu or not gpu and (not chosen or traces.matters_more(device, chosen)) then
      chosen = device
    end
  end
  if not chosen then
    errors.raise("diff", "%s has no GPU %s", result.name, gpu or "with memory in use")
  end
  return chosen
end

---@param result memlab.SavedValue
---@param gpu integer?
---@return string? kind
---@return table side
local function read_any(result, gpu)
  local value = result.value
  local failure = result:at("error").value and result:at "error"
  if value.memlab_baseline then
    return "baseline", read_baseline(result)
  elseif value.verdict and value.holders then
    return "explain", read_explanation(result)
  elseif value.lifetime_peaks then
    return "replay", read_pool(result)
  elseif value.devices and value.format then
    return "info", choose_device(result, read_track, gpu)
  elseif value.devices and value.results then
    local side = choose_device(result, read_pool, gpu)
    if failure and failure:opt_text "kind" == "out_of_memory" then
      side.ooms = math.max(side.ooms, 1)
    elseif failure then
      side.error = failure:at("message"):as "string"
    end
    return "run", side
  end
  return nil, {}
end

---@param value table
---@param name string
---@param gpu integer?
---@return memlab.Side
function saved.read(value, name, gpu)
  local kind, side = read_any(Value.new(value, name), gpu)
  if not kind then
    local makers = "run, replay, info or explain, nor a baseline saved by diff"
    errors.raise("diff", "%s is not a result of %s", name, makers)
  elseif gpu and side.gpu and side.gpu ~= gpu then
    errors.raise("diff", "%s has no GPU %s, only %d", name, tostring(gpu), side.gpu)
  end
  return tables.copy(side, { name = name, kind = kind, has_events = side.has_events ~= false })
end

---What `read` takes for a baseline.
---@param side memlab.Side
---@return table
function saved.baseline_of(side)
  local keys = { "gpu", "ooms", "error", "has_events", "requested", "reserved", "holders" }
  return tables.copy(tables.pick(side, keys), { memlab_baseline = BASELINE_VERSION })
end

return saved

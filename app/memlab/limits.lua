-- How much a file may ask of its reader: the limits in force, which flags and scripts may change.
local errors = require "memlab.errors"
local native = require "memlab.native"
local tables = require "memlab.tables"

---@class memlab
local ml = native.api

local LARGEST = 2 ^ 53

local limits = {}

---@class memlab.FileLimits
---@field max_nesting integer? Containers one inside another, in a pickle, YAML or JSON.
---@field max_string memlab.Size? A line of text, or a string in a pickle.
---@field max_events integer? In a recording, on all its devices.
---@field max_devices integer? In a recording.
---@field max_unpacked memlab.Size? What comes out of a gzipped file or a zip.
---@field max_expansion integer? Times its own size that a file stands for, once past 256 MiB.
---@field max_yaml memlab.Size? A configuration or a grid.
---@field max_json memlab.Size? A saved result, a golden file, a model's config or a capture's log.
---@field max_points integer? In a sweep.

---@type { key: string, is_size: boolean?, help: string }[]
limits.all = {
  { key = "max_nesting", help = "Containers, one inside another." },
  { key = "max_string", is_size = true, help = "A line of text, or a string in a pickle." },
  { key = "max_events", help = "Events in a recording." },
  { key = "max_devices", help = "Devices in a recording." },
  { key = "max_unpacked", is_size = true, help = "What comes out of a gzipped file or a zip." },
  { key = "max_expansion", help = "Times its own size that a file stands for, past 256 MiB." },
  { key = "max_yaml", is_size = true, help = "A configuration or a grid." },
  { key = "max_json", is_size = true, help = "A result, golden file, model or capture's log." },
  { key = "max_points", help = "Points in a sweep." },
}

---@type table<string, integer>
limits.defaults = tables.copy(
  native.internal.trace.default_limits(),
  { max_yaml = 2 ^ 20, max_json = 2 ^ 26, max_points = 100000 }
)

---@type table<string, integer>
limits.current = limits.defaults

---@param key string
---@return string name Its flag's, without the dashes before it.
function limits.flag_of(key)
  return (key:gsub("_", "-"))
end

---How a refusal ends. The runtime's end in the same way.
---@param key string
---@return string
function limits.advice(key)
  return ("--%s raises that limit"):format(limits.flag_of(key))
end

---@param value any A number, or text as a flag gives it.
---@param is_size boolean?
---@return integer?
---@return string? problem
function limits.read(value, is_size)
  local number = tonumber(value)
  if is_size and not number then
    local is_valid, result = pcall(ml.size, value)
    if not is_valid then
      return nil, errors.cause(result)
    end
    number = result
  end
  if not number or number < 1 or number % 1 ~= 0 then
    return nil, ("'%s' is not a whole number above 0"):format(tostring(value))
  end
  return math.min(number, LARGEST)
end

---Those in force, with a caller's changes.
---@param op string
---@param changes memlab.FileLimits?
---@return table<string, integer>
function limits.with(op, changes)
  changes = changes or {}
  errors.check_type(op, "limits", changes, "table")
  errors.check_keys(op, "limit", changes, tables.sorted_keys(limits.defaults))
  local changed = tables.copy(limits.current)
  for _, limit in ipairs(limits.all) do
    if changes[limit.key] ~= nil then
      local value, problem = limits.read(changes[limit.key], limit.is_size)
      changed[limit.key] = value or errors.raise(op, "%s: %s", limit.key, problem)
    end
  end
  return changed
end

---Changes the limits on every file that is read from now on, and returns them all as they were.
---@param changes memlab.FileLimits? With none, it only returns them.
---@return memlab.FileLimits
function ml.file_limits(changes)
  local before = tables.copy(limits.current)
  limits.current = limits.with("file_limits", changes)
  return before
end

return limits

-- JSON as text. Keys are written in order, and null is NaN.
local limits = require "memlab.limits"
local native = require "memlab.native"
local tables = require "memlab.tables"

local json = {}

---On one line.
---@param value any
---@return string
function json.encode(value)
  return native.internal.format_json(value, tables.sorted_keys)
end

---@param text string
---@param within table<string, integer>? The limits, if it comes from a file.
---@return any value
---@return string? fault
function json.decode(text, within)
  return native.internal.parse_json(
    text,
    getmetatable(tables.as_object {}),
    within or limits.defaults
  )
end

return json

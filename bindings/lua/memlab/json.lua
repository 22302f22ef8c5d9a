-- JSON as text. Keys are written in order, and null is NaN.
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
---@return any value
---@return string? fault
function json.decode(text)
  return native.internal.parse_json(text, getmetatable(tables.as_object {}))
end

return json

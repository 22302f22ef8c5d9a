-- The files that a command is asked to write, checked before it starts on work that may be long.
local errors = require "memlab.errors"
local native = require "memlab.native"
local tables = require "memlab.tables"

local internal = native.internal
local outputs = {}

---@param op string
---@param path any
---@param allowed string[] In lower case, with their dots.
---@return string extension
function outputs.extension(op, path, allowed)
  errors.check_type(op, "the path", path, "string")
  local extension = path:lower():match "%.%a+$"
  if not tables.contains(allowed, extension) then
    local choices = table.concat(allowed, ", "):gsub(", ([^,]*)$", " or %1")
    errors.raise(op, "the name of %s must end in %s", path, choices)
  end
  return extension
end

---Raises unless the file can be written, and is none of the inputs under any name.
---@param op string
---@param path any
---@param inputs any[] Paths, with "-" for standard input. Other values are passed over.
function outputs.check(op, path, inputs)
  errors.check_type(op, "the path", path, "string")
  for _, input in pairs(inputs) do
    local source = input == "-" and "/dev/stdin" or input
    local is_stored = type(source) == "string" and internal.file_stamp(source) -- Not a terminal.
    if is_stored and internal.is_same_file(source, path) then
      errors.raise(op, "%s is an input, and would be overwritten", path)
    end
  end
  errors.on_behalf_of(op, internal.check_output, path)
end

return outputs

-- A policy's options as text: taking them apart, and the line that puts them to use.
local native = require "memlab.native"
local shell_word = require("memlab.text").shell_word
local tables = require "memlab.tables"

local ml = native.api
local options = {}

---Each `name:value`. A comma inside brackets is part of a value.
---@param text string
---@return string[]
local function items_of(text)
  local items = {}
  local shielded = text:gsub("%s", ""):gsub("%b[]", function(list)
    return (list:gsub(",", "\0"))
  end)
  for item in shielded:gmatch "[^,]+" do
    items[#items + 1] = item:gsub("%z", ",")
  end
  return items
end

---@param text string
---@return table<string, string>
function options.values(text)
  local values = {}
  for _, item in ipairs(items_of(text)) do
    local name, value = item:match "^([^:]*):?(.*)$"
    values[name] = value
  end
  return values
end

---@param text string
---@param names string[]
---@return string
function options.without(text, names)
  local kept = {}
  for _, item in ipairs(items_of(text)) do
    kept[#kept + 1] = not tables.contains(names, item:match "^[^:]*") and item or nil
  end
  return table.concat(kept, ",")
end

---@param ... string
---@return string
function options.join(...)
  return table.concat(items_of(table.concat({ ... }, ",")), ",")
end

---The same for options that differ only in their order.
---@param text string
---@return string
function options.identity(text)
  local values, items = options.values(text), {}
  for position, name in ipairs(tables.sorted_keys(values)) do
    items[position] = name .. ":" .. values[name]
  end
  return table.concat(items, ",")
end

---As the real allocator takes them: `version` is memlab's own.
---@param policy string
---@param text string
---@return string
function options.for_users(policy, text)
  return options.without(text, policy == "pytorch" and { "version" } or {})
end

---@param text string
---@return string
local function rmm_call(text)
  local values, arguments = options.values(text), { "pool_allocator=True" }
  for _, limit in ipairs { "initial", "maximum" } do
    local value = values[limit .. "_size"] or limit == "initial" and "0" or "none"
    if value:lower() ~= "none" then
      arguments[#arguments + 1] = ("%s_pool_size=%d"):format(limit, ml.size(value))
    end
  end
  return ("rmm.reinitialize(%s)"):format(table.concat(arguments, ", "))
end

---The line to paste: into a shell for PyTorch, Python for RMM, and otherwise memlab's command line.
---@param policy string
---@param text string
---@return string
function options.line(policy, text)
  if policy == "pytorch" then
    return "export PYTORCH_CUDA_ALLOC_CONF=" .. shell_word(options.for_users(policy, text))
  elseif policy == "rmm-pool" then
    return rmm_call(text)
  end
  return "--options " .. shell_word(text)
end

return options

-- A result as plain data that is the same on every run and machine, and that JSON can hold.
local errors = require "memlab.errors"
local limits = require "memlab.limits"
local native = require "memlab.native"
local paths = require "pl.path"
local tables = require "memlab.tables"
local text = require "memlab.text"

local DEEPEST = 64

local MODELLED = {
  "driver_time_ns",
  "step_driver_time_ns",
  "last_steps",
  "fails_if_repeated",
  "steady_capacity_bytes",
}

---What varies in each of memlab's records. A record is known by all the keys in `has`, so that a
---script's own `time_ns` stays.
local VARYING = {
  { has = { "total_flops", "device_time_ns" }, keys = { "total_time_ns", "mean_time_ns" } },
  { has = { "start_ns", "thread", "depth" }, keys = { "time_ns", "start_ns", "thread" } },
  { has = { "index", "kind", "time_ns" }, keys = { "time_ns", "stack" } },
  { has = { "address" }, keys = { "address" } },
  { has = { "block", "address", "requested" }, keys = { "block" } },
  { has = { "fits", "command", "guesses" }, keys = { "torch_version" } },
  { has = { "allocs", "frees" }, keys = { "duration_ns" } },

  -- These rest on the model of the driver, which changes as cards are measured.
  { has = { "lifetime_peaks", "tags" }, keys = MODELLED },
  { has = { "devices", "bounce" }, keys = MODELLED },
  { has = { "driver_allocs", "retries" }, keys = MODELLED },
  { has = { "lower_bound_bytes", "min_capacity_bytes" }, keys = MODELLED },
}

---Of a pool's statistics, by where they came from.
local OF_THE_MACHINE = {
  System = { "device_free_bytes", "device_total_bytes" },
  Driver = { "device_free_bytes" },
}

---@param record table
---@return string[]
local function varying_keys(record)
  local keys = tables.append({}, OF_THE_MACHINE[rawget(record, "device_memory_source")] or {})
  for _, kind in ipairs(VARYING) do
    local lacks = tables.find(kind.has, function(key)
      return rawget(record, key) == nil
    end)
    tables.append(keys, lacks and {} or kind.keys)
  end
  return keys
end

---Cuts each call site, and each absolute path that exists, to the file's name.
---@param value string
---@param key any
---@return string
local function without_folders(value, key)
  local is_path = key == "file" or key == "path" or value:find "^/" and paths.exists(value)
  if is_path then
    return value:match "%f[^%z/]([^/]+)/*$" or value
  end
  -- Each search takes up all that it has looked at, or a long text would take its length squared.
  value = value:gsub("%f[^%z ](/[^:,]*)(:?%d*)", function(path, line)
    local name = line:find ":%d" and path:match "^/.*/([^/]+)$" -- Its folders may have spaces.
    return name and name .. line
  end)
  value = value:gsub("[^%s'\"(=]+", function(word)
    return word:match "^.*/([^/]+%.%a+:%d.*)"
  end)
  return (
    value:gsub("%f[^%s'\"(=]/[^%s'\"),;:]+", function(path)
      return paths.exists(path) and path:match "([^/]+)/*$"
    end)
  )
end

---@param value any
---@return boolean
local function is_average(value)
  return type(value) == "table" and rawget(value, "mean_time_ns") and rawget(value, "total_flops")
end

---The path of a table's entry, as Lua would write it.
---@param path string The table's. It is empty for the outermost.
---@param key string|number
---@return string
local function path_to(path, key)
  if type(key) == "number" then
    return ("%s[%s]"):format(path, text.number(key))
  end
  return key:find "^[%a_][%w_]*$" and (path == "" and key or path .. "." .. key)
    or ('%s["%s"]'):format(path, text.printable(key))
end

---@param path string
---@param problem string
local function refuse(path, problem)
  errors.raise("matches_golden", "%s %s", path == "" and "the value" or path, problem)
end

---The fewest bytes that a value takes as a file, in which a table stands wherever it is used.
---@param value any
---@param depth integer
---@param known table<table, integer>
---@return number
local function least_bytes(value, depth, known)
  if type(value) ~= "table" then
    return type(value) == "string" and #value or 0
  elseif depth > DEEPEST then
    refuse("", ("is nested more than %d deep"):format(DEEPEST))
  elseif not known[value] then
    local bytes = 0
    known[value] = 0 -- It may contain itself.
    for key, item in next, value do
      bytes = bytes
        + #"  0,\n"
        + least_bytes(key, depth + 1, known)
        + least_bytes(item, depth + 1, known)
    end
    known[value] = bytes
  end
  return known[value]
end

---@param bytes number
local function check_size(bytes)
  local most = limits.current.max_json
  if bytes > most then
    local problem = "takes more than the %s that a golden file may have; %s"
    refuse("", problem:format(native.api.format_size(most), limits.advice "max_json"))
  end
end

local convert

---@param value table
---@param path string
---@param enclosing table<table, true?>
---@return table
local function convert_table(value, path, enclosing)
  if enclosing[value] then
    refuse(path, "contains itself")
  end
  enclosing[value] = true
  local copy, is_list, varying = {}, tables.is_list(value), varying_keys(value)
  for key, item in next, value do
    if type(key) ~= "string" and type(key) ~= "number" then
      refuse(path, ("has a %s as a key"):format(type(key)))
    end
    local name = is_list and key
      or type(key) == "number" and text.number(key)
      or text.printable_lines(key --[[@as string]])
    if copy[name] ~= nil then
      refuse(path, ("has two keys that are written '%s'"):format(name))
    elseif not tables.contains(varying, key) then
      copy[name] = convert(item, key, path_to(path, key), enclosing)
    end
  end
  enclosing[value] = nil

  if is_list and value[1] and #tables.map(value, is_average) == #value then
    table.sort(copy, function(a, b) -- They come in the order of their times.
      return a.name < b.name
    end)
  end
  return (getmetatable(value) or {}).__jsontype and not copy[1] and tables.as_object(copy) or copy
end

---@param value any
---@param key any
---@param path string
---@param enclosing table<table, true?>
---@return any
function convert(value, key, path, enclosing)
  local kind, class = type(value), errors.class_of(value)
  if class == native.Device then
    return value:name()
  elseif class == native.Trace then
    return convert(value:info(), key, path, enclosing)
  elseif class == native.Stream then
    return "stream"
  elseif kind == "table" then
    return convert_table(value, path, enclosing)
  elseif kind == "string" then
    return text.printable_lines(without_folders(value, key))
  elseif kind == "number" then
    return (value ~= value or math.abs(value) == math.huge) and tostring(value) or value
  elseif kind ~= "boolean" then
    refuse(path, ("is %s, which a file cannot hold"):format(value and "a " .. kind or "nil"))
  end
  return value
end

return {
  path_to = path_to,
  check_size = check_size,

  ---Always an object: any other value is put under the key `value`. A device stands for its
  ---statistics.
  ---@param value any
  ---@return table
  of = function(value)
    value = errors.class_of(value) == native.Device and value:memory_stats() or value
    check_size(least_bytes(value, 1, {}))
    local plain = convert(value, nil, "", {})
    return type(plain) == "table" and not tables.is_list(plain) and plain or { value = plain }
  end,
}

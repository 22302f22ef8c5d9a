-- Reads a configuration file. Every fault names the file and the line.
local errors = require "memlab.errors"
local native = require "memlab.native"
local settings = require "memlab.settings"
local tables = require "memlab.tables"

local internal = native.internal

local MAX_FILE_BYTES = 2 ^ 20
local TOP_KEYS = { "device", "devices", unpack(settings.keys) }
local DEVICE_KEYS = { "name", unpack(settings.keys) }
local BOOLEANS =
  { ["true"] = true, yes = true, on = true, ["false"] = false, no = false, off = false }

---Settings from one source, and where each was given.
---@class memlab.Layer
---@field values memlab.Settings
---@field origins table<string, string>

---@class memlab.Config
---@field top memlab.Layer
---@field devices table<string|integer, memlab.Layer> By name, and from a list by position too.
---@field first_device memlab.Layer?
---@field device { name: string, origin: string }? Which device is the run's, as `--device` says it.

---@class memlab.ConfigReader
---@field path string
local Reader = {}
Reader.__index = Reader

---@param node memlab.YamlNode
---@return string
function Reader:origin(node)
  return ("%s:%d"):format(self.path, node.line)
end

---@param node memlab.YamlNode
---@param format string
---@param ... any
function Reader:fail(node, format, ...)
  errors.usage("%s: %s", self:origin(node), format:format(...))
end

---@param node memlab.YamlNode
---@return boolean
local function is_null(node)
  local text = node.kind == "scalar" and not node.quoted and node.text:lower()
  return text == "" or text == "~" or text == "null"
end

---@param node memlab.YamlNode
---@param what string
---@return string
function Reader:text(node, what)
  if node.kind ~= "scalar" then
    self:fail(node, "%s must be a single value, not a %s", what, node.kind)
  end
  return node.text
end

---Calls `visit` on each entry of a mapping.
---@param node memlab.YamlNode
---@param what string
---@param known_keys string[]?
---@param visit fun(key: string, value: memlab.YamlNode)
function Reader:each_entry(node, what, known_keys, visit)
  if node.kind ~= "mapping" and not is_null(node) then
    self:fail(node, "%s must be lines of `key: value`, with a space after the colon", what)
  end
  local first_lines = {}
  for position = 1, #node, 2 do
    local key_node = node[position]
    local key = self:text(key_node, "a key")
    if known_keys and not tables.contains(known_keys, key) then
      self:fail(key_node, "%s", internal.unknown("key", key, known_keys))
    elseif first_lines[key] then
      self:fail(key_node, "'%s' was already given on line %d", key, first_lines[key])
    end
    first_lines[key] = key_node.line
    visit(key, node[position + 1])
  end
end

---An option string, or the same as a mapping or a list.
---@param node memlab.YamlNode
---@return string|table
function Reader:options(node)
  if node.kind == "scalar" then
    return node.text
  end
  local options = {}
  if node.kind == "list" then
    for position, item in ipairs(node) do
      options[position] = self:text(item, "an option")
    end
    return options
  end
  self:each_entry(node, "options", nil, function(key, value)
    local text = self:text(value, key)
    local is_boolean = text == "true" or text == "false"
    options[key] = is_boolean and text:gsub("^.", string.upper) or text
  end)
  return options
end

---@param layer memlab.Layer
---@param key string
---@param node memlab.YamlNode
function Reader:setting(layer, key, node)
  if is_null(node) then
    return
  end
  ---@type any
  local value = key == "options" and self:options(node) or self:text(node, key)
  if tables.contains(settings.switches, key) and BOOLEANS[value:lower()] ~= nil then
    value = BOOLEANS[value:lower()]
  elseif key == "index" then
    value = tonumber(value) or value
  end
  layer.values[key], layer.origins[key] = value, self:origin(node)
end

---@param node memlab.YamlNode
---@return memlab.Layer
function Reader:device(node)
  local layer = { values = {}, origins = {} }
  self:each_entry(node, "a device", DEVICE_KEYS, function(key, value)
    self:setting(layer, key, value)
  end)
  return layer
end

---@param node memlab.YamlNode
---@return table<string|integer, memlab.Layer> devices
---@return memlab.Layer? first
function Reader:devices(node)
  local devices, first = {}, nil
  if node.kind ~= "list" then
    self:each_entry(node, "devices", nil, function(name, value)
      devices[name] = self:device(value)
      devices[name].values.name = name
      first = first or devices[name]
    end)
    return devices, first
  end

  for position, item in ipairs(node) do
    local layer = self:device(item)
    local name = layer.values.name
    if devices[name] then
      self:fail(item, "two devices are named '%s'", name)
    end
    devices[position], devices[name or position] = layer, layer
  end
  return devices, devices[1]
end

---@return memlab.YamlNode[]
function Reader:documents()
  local file, open_problem = io.open(self.path, "rb")
  if not file then
    errors.usage("cannot open %s", open_problem)
  end ---@cast file file*
  local text, read_problem = file:read(MAX_FILE_BYTES + 1)
  file:close()
  if read_problem then
    errors.usage("cannot read %s: %s", self.path, read_problem)
  elseif #(text or "") > MAX_FILE_BYTES then
    errors.usage("%s: a configuration file holds at most 1 MiB", self.path)
  end

  local documents, problem, line = internal.parse_yaml(text or "")
  if not documents then
    errors.usage("%s:%d: %s", self.path, line, problem)
  end
  return documents --[[@as memlab.YamlNode[] ]]
end

local config = {}

---@param path string? Nil gives an empty configuration.
---@return memlab.Config
function config.read(path)
  local result = { top = { values = {}, origins = {} }, devices = {} }
  if not path then
    return result
  end
  local reader = setmetatable({ path = path }, Reader)
  for position, root in ipairs(reader:documents()) do
    if position > 1 and not is_null(root) then
      reader:fail(root, "a second YAML document starts here; a configuration has one")
    end
    reader:each_entry(root, "a configuration", TOP_KEYS, function(key, value)
      if key == "devices" then
        result.devices, result.first_device = reader:devices(value)
      elseif key ~= "device" then
        reader:setting(result.top, key, value)
      elseif value.kind == "mapping" then
        reader:each_entry(value, key, settings.keys, function(setting, node)
          reader:setting(result.top, setting, node)
        end)
      elseif not is_null(value) then
        result.device = { name = reader:text(value, key), origin = reader:origin(value) }
      end
    end)
  end
  return result
end

return config

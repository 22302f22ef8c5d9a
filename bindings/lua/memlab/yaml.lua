-- Walks the nodes of a YAML file. Every fault names the file and the line.
local errors = require "memlab.errors"
local limits = require "memlab.limits"
local native = require "memlab.native"
local tables = require "memlab.tables"

local internal = native.internal

local PIECE_BYTES = 2 ^ 16

local yaml = {}

---@param node memlab.YamlNode
---@return boolean
function yaml.is_null(node)
  local text = node.kind == "scalar" and not node.quoted and node.text:lower()
  return text == "" or text == "~" or text == "null"
end

---A value as a policy's option spells it, which for a boolean is as Python does.
---@param text string
---@return string
function yaml.option_value(text)
  local is_boolean = text == "true" or text == "false"
  return is_boolean and text:gsub("^.", string.upper) or text
end

---@class memlab.YamlReader
---@field path string
---@field noun string What the file holds, for messages.
local Reader = {}
Reader.__index = Reader

---@param path string
---@param noun string
---@return memlab.YamlReader
function yaml.reader(path, noun)
  return setmetatable({ path = path, noun = noun }, Reader)
end

---@param node memlab.YamlNode
---@return string
function Reader:origin(node)
  return node.origin or ("%s:%d"):format(self.path, node.line)
end

---@param node memlab.YamlNode
---@param format string
---@param ... any
function Reader:fail(node, format, ...)
  errors.usage("%s: %s", self:origin(node), format:format(...))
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
---@param visit fun(key: string, value: memlab.YamlNode, key_node: memlab.YamlNode)
function Reader:each_entry(node, what, known_keys, visit)
  if node.kind ~= "mapping" and not yaml.is_null(node) then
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
    visit(key, node[position + 1], key_node)
  end
end

---@return string
function Reader:content()
  local file, open_problem = io.open(self.path, "rb")
  if not file then
    errors.usage("cannot open %s", open_problem)
  end ---@cast file file*
  local most, pieces, size = limits.current.max_yaml, {}, 0
  local piece, read_problem = "", nil ---@type string?, string?
  while piece and size <= most do
    pieces[#pieces + 1], size = piece, size + #piece
    piece, read_problem = file:read(PIECE_BYTES)
  end
  file:close()
  if read_problem then
    errors.usage("cannot read %s: %s", self.path, read_problem)
  elseif size > most then
    local shown, advice = native.api.format_size(most), limits.advice "max_yaml"
    errors.usage("%s: a %s file holds at most %s; %s", self.path, self.noun, shown, advice)
  end
  return table.concat(pieces)
end

---Reads the file's one document. That of an empty file is null.
---@return memlab.YamlNode
function Reader:root()
  local documents, problem, line = internal.parse_yaml(self:content(), limits.current)
  if not documents then
    errors.usage("%s:%d: %s", self.path, line, problem)
  end ---@cast documents memlab.YamlNode[]
  for position = 2, #documents do
    if not yaml.is_null(documents[position]) then
      self:fail(documents[position], "a second YAML document starts here; a %s has one", self.noun)
    end
  end
  return documents[1] or { kind = "scalar", line = 1, text = "", quoted = false }
end

return yaml

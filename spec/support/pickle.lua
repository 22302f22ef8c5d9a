-- A tiny pickler, for snapshot fixtures: pickle.dumps(value, [protocol]) gives the bytes.
--
-- A table with string keys is a dict, and any other a list. A table or string that is used twice is
-- written once and then read from the memo, as Python does.
local ffi = require "ffi"

local pickle = { none = {} }

local DICT, TUPLE, RAW = {}, {}, {}
local BATCH_SIZE = 1000

-- For a dict that is empty or has other keys.
function pickle.dict(entries)
  return setmetatable(entries or {}, DICT)
end

function pickle.tuple(...)
  return setmetatable({ ... }, TUPLE)
end

-- Opcodes that go out as they are, in the place of a value.
function pickle.raw(bytes)
  return setmetatable({ bytes }, RAW)
end

local function little_endian(number, size)
  local bytes = {}
  for i = 1, size do
    bytes[i] = string.char(number % 256)
    number = math.floor(number / 256)
  end
  return table.concat(bytes)
end

local function encode_number(number)
  if number % 1 ~= 0 then
    local bytes = ffi.string(ffi.new("double[1]", number), 8)
    return "G" .. (ffi.abi "le" and bytes:reverse() or bytes)
  elseif number >= 0 and number < 2 ^ 8 then
    return "K" .. little_endian(number, 1)
  elseif number >= 0 and number < 2 ^ 16 then
    return "M" .. little_endian(number, 2)
  elseif math.abs(number) < 2 ^ 31 then
    return "J" .. little_endian(number, 4)
  end
  return "\138\8" .. little_endian(number, 8)
end

local Pickler = {}
Pickler.__index = Pickler

function Pickler:emit(bytes)
  self.pieces[#self.pieces + 1] = bytes
end

function Pickler:emit_index(short, long, index)
  self:emit(index < 256 and short .. little_endian(index, 1) or long .. little_endian(index, 4))
end

function Pickler:memoize(value)
  if self.protocol >= 4 then
    self:emit "\148"
  else
    self:emit_index("q", "r", self.memo_count)
  end
  self.memo[value] = self.memo_count
  self.memo_count = self.memo_count + 1
end

function Pickler:save_string(text)
  local is_short = self.protocol >= 4 and #text < 256
  self:emit(is_short and "\140" .. little_endian(#text, 1) or "X" .. little_endian(#text, 4))
  self:emit(text)
  self:memoize(text)
end

function Pickler:save_marked(values, first, last, opcode)
  self:emit "("
  for i = first, last do
    self:save(values[i])
  end
  self:emit(opcode)
end

function Pickler:save_list(list)
  self:emit "]"
  self:memoize(list)
  for first = 1, #list, BATCH_SIZE do
    self:save_marked(list, first, math.min(first + BATCH_SIZE - 1, #list), "e")
  end
end

function Pickler:save_dict(dict)
  local keys, items = {}, {}
  for key in pairs(dict) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  for i, key in ipairs(keys) do
    items[2 * i - 1], items[2 * i] = key, dict[key]
  end
  self:emit "}"
  self:memoize(dict)
  self:save_marked(items, 1, #items, "u")
end

function Pickler:save(value)
  if type(value) == "number" then
    self:emit(encode_number(value))
  elseif type(value) == "boolean" then
    self:emit(value and "\136" or "\137")
  elseif value == pickle.none then
    self:emit "N"
  elseif self.memo[value] then
    self:emit_index("h", "j", self.memo[value])
  elseif type(value) == "string" then
    self:save_string(value)
  elseif getmetatable(value) == RAW then
    self:emit(value[1])
  elseif getmetatable(value) == TUPLE then
    self:save_marked(value, 1, #value, "t")
  elseif getmetatable(value) == DICT or type(next(value)) == "string" then
    self:save_dict(value)
  else
    self:save_list(value)
  end
end

-- The protocol is 2, or 4 if it is not given.
function pickle.dumps(value, protocol)
  protocol = protocol or 4
  local pickler = { protocol = protocol, pieces = {}, memo = {}, memo_count = 0 }
  setmetatable(pickler, Pickler):save(value)
  local body = table.concat(pickler.pieces) .. "."
  local frame = protocol >= 4 and "\149" .. little_endian(#body, 8) or ""
  return "\128" .. string.char(protocol) .. frame .. body
end

return pickle

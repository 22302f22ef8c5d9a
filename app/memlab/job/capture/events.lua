-- The reader of a capture's log, in which each line is an event as JSON. It comes in pieces.
local errors = require "memlab.errors"
local json = require "memlab.json"
local limits = require "memlab.limits"
local ml = require("memlab.native").api

local MOST_BROKEN_LINES = 10000

---@alias memlab.Check fun(value: any): boolean

---@type memlab.Check
local function is_text(value)
  return type(value) == "string"
end

---@type memlab.Check
local function is_whole(value)
  return type(value) == "number" and value % 1 == 0 and math.abs(value) < 2 ^ 63
end

---@type memlab.Check
local function is_count(value)
  return is_whole(value) and value >= 0
end

---@param value any
---@param required table<string, memlab.Check>
---@param optional table<string, memlab.Check>?
---@return boolean
local function has_fields(value, required, optional)
  if type(value) ~= "table" then
    return false
  end
  for key, is_valid in pairs(required) do
    if not is_valid(value[key]) then
      return false
    end
  end
  for key, is_valid in pairs(optional or {}) do
    if value[key] ~= nil and not is_valid(value[key]) then
      return false
    end
  end
  return true
end

---Python may know no line, and JSON's null is NaN.
---@type memlab.Check
local function is_site(value)
  return has_fields(value, { file = is_text, name = is_text }) and type(value.line) == "number"
end

local OF_A_GUESS = { count = is_count, bytes = is_count, most_bytes = is_count, site = is_site }

---@type memlab.Check
local function are_guesses(list)
  if type(list) ~= "table" then
    return false
  end
  for _, guess in ipairs(list) do
    if not has_fields(guess, { kind = is_text }, OF_A_GUESS) then
      return false
    end
  end
  return true
end

local OF_AN_EVENT = {
  version = is_text,
  message = is_text,
  ending = is_text,
  error = is_text,
  signal = is_count,
  steps = is_count,
  requests = is_count,
  reserved_bytes = is_count,
  rank = is_whole,
  ranks = is_whole,
  site = is_site,
  trace = function(name)
    return is_text(name) and name:find "^%d+%.pickle$" ~= nil
  end,
  guesses = are_guesses,
}

---Nil for a line that a kill or a full disk cut short, or that the program itself wrote.
---@param line string
---@return table?
local function read_event(line)
  local event = json.decode(line)
  local is_event = has_fields(event, { event = is_text, pid = is_count }, OF_AN_EVENT)
  return is_event and (event.event ~= "progress" or event.steps and event.requests) and event or nil
end

---@param on_event fun(event: table)
---@return fun(piece: string) take
return function(on_event)
  local unfinished, bytes, broken = {}, 0, 0
  local function finish_line()
    local event = read_event(table.concat(unfinished))
    unfinished, broken = {}, broken + (event and 0 or 1)
    if event then
      on_event(event)
    elseif broken > MOST_BROKEN_LINES then
      errors.usage("the capture's log has over %d lines that are not memlab's", MOST_BROKEN_LINES)
    end
  end
  return function(piece)
    bytes = bytes + #piece
    if bytes > limits.current.max_json then
      local most = ml.format_size(limits.current.max_json)
      errors.usage("a capture's log has at most %s; %s", most, limits.advice "max_json")
    end
    for part, ending in piece:gmatch "([^\n]*)(\n?)" do
      unfinished[#unfinished + 1] = part
      if ending ~= "" then
        finish_line()
      end
    end
  end
end

-- Finished rows on disk, so that a sweep can resume. A line is a checksum, then a key and a value
-- as JSON, which has the row's statistics and the files that it read. A line that is torn or
-- damaged is passed over.
local inputs = require "memlab.inputs"
local json = require "memlab.json"
local native = require "memlab.native"
local warn = require "memlab.warnings"

local internal = native.internal

local HEADER = "# memlab sweep journal 1\n"

---@class memlab.Journal
---@field path string? Nil if nothing is kept.
---@field entries table<string, { figures: table?, inputs: memlab.Inputs? }>
---@field recalled table<string, boolean> By key: whether the entry is from an earlier sweep.
---@field file file*?
local Journal = {}
Journal.__index = Journal

---@param key string With no tab or line break.
---@param value table
---@return string
local function encode_line(key, value)
  local entry = key .. "\t" .. json.encode(value)
  return ("%d %s"):format(internal.checksum(entry), entry)
end

---@param line string
---@return string? key Nil if the line is torn or damaged.
---@return any value
local function decode_line(line)
  local sum, entry = line:match "^(%d+) (.*)"
  local key, value = (entry or ""):match "^([^\t]*)\t(.*)"
  if key and tonumber(sum) == internal.checksum(entry) then
    return key, (json.decode(value))
  end
end

---@param cause string?
function Journal:give_up(cause)
  warn(("this sweep cannot be resumed if it is interrupted: %s"):format(cause))
  self:close()
  self.path = nil
end

---@param content string
function Journal:read_entries(content)
  for line in content:gmatch "[^\n]+" do
    local key, value = decode_line(line)
    if key then
      self.entries[key], self.recalled[key] = value, true
    end
  end
end

---@param path string? Nil keeps nothing.
---@param is_fresh boolean? Whether to forget what it holds.
---@return memlab.Journal
local function open(path, is_fresh)
  local self = setmetatable({ path = path, entries = {}, recalled = {} }, Journal)
  local file = path and internal.file_stamp(path) and io.open(path, "rb")
  if not path or not file then
    return self
  end
  local header = file:read(#HEADER) or ""
  if header ~= HEADER:sub(1, #header) then
    self:give_up(path .. " is not a sweep's journal")
  elseif is_fresh or header ~= HEADER then
    os.remove(path)
  else
    self:read_entries(file:read "*a")
  end
  file:close()
  return self
end

---A row's statistics, unless a file that it read has changed. Those count as read again.
---@param key string With no tab or line break.
---@return table?
function Journal:find(key)
  local entry = self.entries[key] or {}
  local files_read = entry.inputs and json.unescape(entry.inputs)
  if files_read and inputs.are_unchanged(files_read) then
    inputs.note_all(files_read)
    return entry.figures
  end
end

---@param key string
---@param statistics table
---@param files_read memlab.Inputs
function Journal:add(key, statistics, files_read)
  local value = { figures = statistics, inputs = json.escape(files_read) }
  self.entries[key], self.recalled[key] = value, false
  if not self.path then
    return
  end
  local lead, problem = "", nil
  if not self.file then
    lead = internal.file_stamp(self.path) and "\n" or HEADER -- The last line may be torn.
    self.file, problem = io.open(self.path, "ab")
  end
  if self.file then
    local line = lead .. encode_line(key, value) .. "\n"
    problem = select(2, self.file:write(line)) or select(2, self.file:flush())
  end
  if problem then
    self:give_up(problem)
  end
end

function Journal:close()
  if self.file then
    self.file:close()
    self.file = nil
  end
end

function Journal:remove()
  if self.path and internal.file_stamp(self.path) then
    os.remove(self.path)
  end
end

return { open = open, encode_line = encode_line, decode_line = decode_line }

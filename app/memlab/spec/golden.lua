-- Golden files: results that are kept beside a spec, as JSON.
local errors = require "memlab.errors"
local json = require "memlab.json"
local limits = require "memlab.limits"
local native = require "memlab.native"
local paths = require "pl.path"
local portable = require "memlab.spec.portable"
local tables = require "memlab.tables"
local text = require "memlab.text"
local tolerances = require "memlab.tolerance"

local OP, CHANGES_SHOWN, LONGEST_NAME = "matches_golden", 40, 200
local internal = native.internal

local golden = {
  ---Whether a file that is missing or differs is written.
  updates = false,

  ---The paths of those that were.
  ---@type string[]
  written = {},
}

---That of the spec file that is running.
---@type { shown: string, absolute: string }?
local folder

---The files that have held in this run. A second use of a name must not undo the first.
---@type table<string, true>
local settled = {}

---@param busted table
function golden.follow(busted)
  busted.subscribe({ "file", "start" }, function(file)
    local stem = paths.splitext(paths.basename(file.name))
    local shown = paths.normpath(paths.join(paths.dirname(file.name), "golden", stem))
    folder = { shown = shown, absolute = paths.abspath(shown) }
    return nil, true
  end)
end

---@param name any
---@return string path
---@return string shown
local function locate(name)
  errors.check_type(OP, "the name", name, "string")
  if not name:find "^[^.%c/\\][^%c/\\]*$" or #name > LONGEST_NAME then
    local rule = "it must have 1 to %d bytes, no slash, and no dot at its start"
    errors.raise(OP, "'%s' cannot name a file: " .. rule, text.printable(name), LONGEST_NAME)
  elseif not folder then
    errors.raise(OP, "no spec file is running")
  end ---@cast folder -?
  local file = "/" .. name:gsub("%.json$", "") .. ".json"
  return folder.absolute .. file, folder.shown .. file
end

---@param path string
---@return table? kept
---@return string? problem
local function read(path)
  if not paths.exists(path) then
    return nil, "does not exist"
  end
  local is_read, content = pcall(internal.read_if_json, path, limits.current)
  if not is_read then
    return nil, "cannot be read: " .. errors.cause(content)
  elseif not content then
    return nil, "does not hold a JSON object"
  end
  local kept, problem = json.decode(content, limits.current)
  return kept, problem and "is not valid JSON: " .. problem
end

---@param path string
---@param shown string
---@param value table
local function write(path, shown, value)
  local content = json.encode(value, true):gsub("\n\n *", "") -- An empty list takes one line.
  portable.check_size(#content)
  local is_made, problem = require("pl.dir").makepath(paths.dirname(path))
  if not is_made then
    errors.raise(OP, "cannot make the folder of %s: %s", shown, problem)
  end
  errors.on_behalf_of(OP, internal.write_file, path, content)
  table.insert(golden.written, shown)
end

---A size would swallow any change in a count, so it covers only what may be bytes.
---@param tolerance memlab.Tolerance
---@param unit string
---@param before number
---@return number
local function allowed_change(tolerance, unit, before)
  local allowed = tolerances.allowed(tolerance, math.abs(before))
  local is_covered = tolerance.millionths
    or not unit:find "_ns$" and (text.with_unit(unit, 2 ^ 20) or math.abs(before) > allowed)
  return is_covered and allowed or 0
end

---@param value any
---@param unit string
---@return string
local function describe(value, unit)
  if type(value) == "table" then
    local is_encoded, whole = pcall(json.encode, value) -- A file may nest deeper than that goes.
    return is_encoded and #whole <= 60 and whole
      or ("(%s)"):format(text.count(#tables.sorted_keys(value), "item"))
  end
  return value == nil and "nothing"
    or text.with_unit(unit, value) and text.statistic(unit, value)
    or json.encode(value)
end

---@param before any
---@param after any
---@param unit string
---@return string
local function describe_change(before, after, unit)
  local line = describe(before, unit) .. " -> " .. describe(after, unit)
  if type(before) ~= "number" or type(after) ~= "number" or before ~= before then
    return line
  end
  local size = math.abs(after - before)
  local sign = after > before and "+" or "-"
  local share = before == 0 and "" or (", %s%.4g%%"):format(sign, 100 * size / math.abs(before))
  return ("%s, %s%s%s"):format(line, sign, text.with_unit(unit, size) or text.number(size), share)
end

---@param kept table
---@param actual table
---@param tolerance memlab.Tolerance
---@return integer count Of the paths at which they differ.
---@return string listing A line for each of the first.
local function changes_between(kept, actual, tolerance)
  local count, lines, keys = 0, {}, {}
  local function show(change)
    local path = ""
    for _, key in ipairs(keys) do
      path = portable.path_to(path, key)
    end
    lines[count] = ("  %s: %s"):format(path, change)
  end
  ---@param unit string The key, or that of an enclosing table if that one tells the unit.
  local function compare(before, after, unit)
    if type(before) == "table" and type(after) == "table" then
      local has_unit = text.with_unit(unit, 2 ^ 20)
      for _, key in ipairs(tables.sorted_keys(tables.copy(before, after))) do
        table.insert(keys, key)
        compare(before[key], after[key], has_unit and unit or tostring(key))
        table.remove(keys)
      end
      return
    end
    local is_close = before == after
      or type(before) == "number"
        and type(after) == "number"
        and math.abs(after - before) <= allowed_change(tolerance, unit, before)
    count = count + (is_close and 0 or 1)
    if not is_close and count <= CHANGES_SHOWN then
      show(describe_change(before, after, unit))
    end
  end
  compare(kept, actual, "")
  lines[#lines + 1] = count > #lines and ("  and %d more"):format(count - #lines) or nil
  return count, table.concat(lines, "\n")
end

---@param value any
---@param name any
---@param options any
---@param is_negated boolean Then nothing is written, and the file must be there.
---@return boolean holds
---@return string message
function golden.check(value, name, options, is_negated)
  options = (type(options) == "table" or options == nil) and options or { tolerance = options }
  errors.check_keys(OP, "key", options, { "tolerance" })
  local tolerance = tolerances.read(OP, "tolerance", options.tolerance or 0)
  local path, shown = locate(name)
  local actual = portable.of(value)

  local kept, problem = read(path)
  if problem and is_negated then
    errors.raise(OP, "%s %s", shown, problem)
  end
  local changes, listing = changes_between(kept or actual, actual, tolerance)
  local holds = kept ~= nil and changes == 0
  if not holds and golden.updates and not is_negated and not settled[path] then
    write(path, shown, actual)
    holds = true
  end
  if holds then
    settled[path] = true
    return true, ("Expected the value to differ from %s."):format(shown)
  elseif not kept then
    return false, ("%s %s.\n`memlab test --update` writes it."):format(shown, problem)
  end
  return false,
    ("Expected the value to match %s%s, but it has %s:\n%s\n%s"):format(
      shown,
      options.tolerance and " within " .. tostring(options.tolerance) or "",
      text.count(changes, "change"),
      listing,
      settled[path] and "An earlier assertion has this name too. Give each its own."
        or "If that is meant, run `memlab test --update`."
    )
end

return golden

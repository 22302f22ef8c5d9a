-- Reads a grid, and refuses all that can be known to be wrong with it before anything runs.
local axes = require "memlab.analysis.sweep.axes"
local built_in_policies = require("memlab.policy").NAMES
local cards = require "memlab.cards"
local errors = require "memlab.errors"
local json = require "memlab.json"
local metrics = require "memlab.analysis.sweep.metrics"
local native = require "memlab.native"
local pools = require "memlab.analysis.sweep.pools"
local read_command = require "memlab.analysis.sweep.command"
local scripts = require "memlab.job.scripts"
local sessions = require "memlab.session"
local settings = require "memlab.settings"
local sources = require "memlab.sources"
local tables = require "memlab.tables"
local warn = require "memlab.warnings"

local ml, internal = native.api, native.internal

local LONGEST_WORKLOAD = 32768

local KEYS = {
  workloads = "workload",
  params = "params",
  parameters = "params",
  workload = "workload",
  policies = "policy",
  policy = "policy",
  options = "options",
  settings = "options",
  capacities = "capacity",
  capacity = "capacity",
  limits = "limit",
  limit = "limit",
  overheads = "overhead",
  overhead = "overhead",
  fractions = "fraction",
  fraction = "fraction",
  gpus = "gpu",
  gpu = "gpu",
  baseline = "baseline",
  metrics = "metric",
  metric = "metric",
}

---@class memlab.GridWorkload
---@field name string As the grid has it.
---@field path string? Unless it is a command.
---@field is_script boolean
---@field command memlab.UserCommand?

---One value of a plain axis. It has neither field where the grid leaves the choice to others.
---@class memlab.GridValue
---@field value number?
---@field card string? The name that a capacity was given by.

---@class memlab.Grid
---@field workloads memlab.GridWorkload[]
---@field params table<string, string>[]
---@field pools memlab.GridPool[]
---@field values table<string, memlab.GridValue[]> For gpu, capacity, limit, overhead and fraction.
---@field metrics memlab.Metric[]
---@field baseline memlab.Baseline?
---@field most_points number

---A stray script among recordings must not be run, so only a pattern that ends in .lua matches one.
---@param names string[]
---@return string[]
local function without_scripts(names)
  local kept = {}
  for _, name in ipairs(names) do
    if scripts.is_script(name) then
      warn(("%s is a script, so only a pattern that ends in .lua runs it"):format(name))
    else
      kept[#kept + 1] = name
    end
  end
  return kept
end

---The files that a name stands for. One that stands for none is kept, to fail in its own rows.
---Matches are counted a folder at a time, since those of `*/../*/../*` multiply.
---@param reader memlab.AxisReader
---@param node memlab.YamlNode
---@param name string
---@return string[]
local function expand(reader, node, name)
  if not name:find "[*?[]" or internal.file_stamp(reader:locate(name)) then
    return { name }
  end
  local folder = name:find "^/" and "" or reader.folder
  local names = { "" }
  for step in name:gmatch "[^*?[]*[^/]*/?" do
    local longer = {}
    for _, start in ipairs(step ~= "" and names or {}) do
      reader.yaml:charge(node)
      for _, path in ipairs(internal.find_files(sources.literal(folder .. start) .. step)) do
        reader.yaml:charge(node, #path)
        longer[#longer + 1] = path:sub(#folder + 1)
      end
    end
    names = step ~= "" and longer or names
  end
  names = scripts.is_script(name) and names or without_scripts(names)
  return names[1] and names or { name }
end

---@param reader memlab.AxisReader
---@param node memlab.YamlNode
---@return memlab.GridWorkload[]
local function read_workloads(reader, node)
  local workloads, refuse_duplicate = {}, reader:duplicate_check()
  for _, item in ipairs(reader:items(node, "workloads")) do
    local command, title = read_command(reader, item)
    local written = title or reader:text(item, "a workload") or ""
    if written == "" then
      reader.yaml:fail(item, "a workload needs the path of a recording or a script")
    elseif #written > LONGEST_WORKLOAD or command and #tostring(command) > LONGEST_WORKLOAD then
      reader.yaml:fail(item, "a workload's name or command has at most %d bytes", LONGEST_WORKLOAD)
    elseif command then
      refuse_duplicate(item, written, ("the workload '%s'"):format(written))
      workloads[#workloads + 1] = { name = written, is_script = false, command = command }
    end
    for _, name in ipairs(command and {} or expand(reader, item, written)) do
      refuse_duplicate(item, (name:gsub("^%./", "")), ("the workload '%s'"):format(name))
      workloads[#workloads + 1] =
        { name = name, path = reader:locate(name), is_script = scripts.is_script(name) }
    end
  end
  return workloads
end

---@param reader memlab.AxisReader
---@param node memlab.YamlNode?
---@return table<string, string>[]
local function read_params(reader, node)
  if not node or node.kind ~= "scalar" and not node[1] then
    return { {} }
  end
  local sets, refuse_duplicate = {}, reader:duplicate_check()
  for _, item in ipairs(reader:items(node, "params")) do
    for _, assignments in ipairs(reader:combinations(item, "params")) do
      local texts = {}
      for _, assignment in ipairs(assignments) do
        texts[assignment.name] = assignment.text
      end
      refuse_duplicate(item, json.encode(texts), "this set of parameters")
      sets[#sets + 1] = texts
    end
    reader:check_count(item, #sets)
  end
  return sets
end

---@param key string
---@param text string
---@param beside memlab.Settings Those that it must go with.
---@return memlab.GridValue?
---@return string? problem
local function read_value(key, text, beside)
  if key == "gpu" then
    local index = tonumber(text:match "^%d+$")
    return index and { value = index }, ("'%s' is not the index of a GPU"):format(text)
  end
  local problem = settings.refusal(tables.copy(beside, { [key] = text }))
  if problem then
    return nil, problem
  end
  local card = key == "capacity" and cards.is_name(text) and text:lower() or nil
  local misreading = key == "capacity" and cards.about_advertised(text)
  if misreading then
    warn(misreading)
  end
  local value = key == "fraction" and tonumber(text) or ml.size(text)
  if value >= 2 ^ 64 then -- As a Lua number, the very largest sizes round up to that.
    return nil, ("size '%s' is too large"):format(text)
  end
  return { value = value, card = card }
end

---@param reader memlab.AxisReader
---@param node memlab.YamlNode?
---@param key string
---@param beside memlab.Settings
---@return memlab.GridValue[]
local function read_values(reader, node, key, beside)
  local values, refuse_duplicate = { {} }, reader:duplicate_check()
  for position, item in ipairs(node and reader:items(node, key) or {}) do
    local text = reader:text(item, key) or ""
    local value, problem = {}, nil ---@type memlab.GridValue?, string?
    if text ~= "" then
      value, problem = read_value(key, text, beside)
    end
    if not value then
      reader.yaml:fail(item, "%s", problem)
    end ---@cast value memlab.GridValue
    refuse_duplicate(item, value.card or value.value or "", ("the %s '%s'"):format(key, text))
    values[position] = value
  end
  return values
end

---@param reader memlab.AxisReader
---@param fields table<string, memlab.YamlNode>
---@param inherited memlab.Settings
---@return table<string, memlab.GridValue[]>
local function read_plain_axes(reader, fields, inherited)
  local values, smallest = {}, native.max_capacity
  local overhead = not fields.overhead and inherited.overhead or nil
  values.capacity = read_values(reader, fields.capacity, "capacity", { overhead = overhead })
  for _, capacity in ipairs(values.capacity) do
    smallest = math.min(smallest, ml.size(capacity.value or inherited.capacity or smallest))
  end
  for _, key in ipairs { "gpu", "limit", "overhead", "fraction" } do
    values[key] = read_values(reader, fields[key], key, { capacity = smallest })
  end
  return values
end

---The product of the lists' lengths, which is never less than the number of points.
---@param grid memlab.Grid
---@param policies memlab.GridPolicy[]
---@param shared memlab.OptionSet[]
---@return number
local function most_points(grid, policies, shared)
  local runs, pairings = 0, 0
  for _, workload in ipairs(grid.workloads) do
    runs = runs + ((workload.is_script or workload.command) and #grid.params or 1)
  end
  for _, policy in ipairs(policies) do
    pairings = pairings + math.max(1, #shared + #(policy.sets or {}))
  end
  for _, values in pairs(grid.values) do
    runs = runs * #values
  end
  return runs * pairings
end

---The most text that one row repeats.
---@param grid memlab.Grid
---@return integer
local function bytes_of_a_row(grid)
  local bytes = 0
  for _, axis in ipairs { grid.workloads, grid.params, grid.pools } do
    local longest = 0
    for _, entry in ipairs(axis) do
      longest = math.max(longest, #json.encode(entry))
    end
    bytes = bytes + longest
  end
  return bytes
end

---What the policy may be where the grid names none. A recording's is not known until it is read.
---@param workloads memlab.GridWorkload[]
---@param inherited memlab.Settings
---@return string[]
local function unnamed_policies(workloads, inherited)
  if inherited.policy or tables.pluck(workloads, "is_script")[1] then
    return { settings.inherit(sessions.current.setup.defaults, inherited).policy }
  end
  return built_in_policies
end

---@param reader memlab.AxisReader
---@param node memlab.YamlNode?
---@return string[]
local function read_metrics(reader, node)
  return tables.map(node and reader:items(node, "metrics") or {}, function(item)
    local name = reader:text(item, "a metric") or ""
    local metric, problem = metrics.find(name)
    return metric and name or reader.yaml:fail(item, "%s", problem)
  end)
end

---@param source string|table A file, or the same as a table.
---@param inherited memlab.Settings What stands for an axis that is left out.
---@param given memlab.SweepSettings Its baseline and its metrics take the place of the grid's.
---@return memlab.Grid
return function(source, inherited, given)
  local reader, root = axes.open(source)
  local fields = reader:fields(root, "a grid", KEYS)
  if not fields.workload then
    reader.yaml:fail(root, "a grid needs `workloads`: recordings, scripts or commands")
  end
  local grid = {
    workloads = read_workloads(reader, fields.workload),
    params = read_params(reader, fields.params),
    values = read_plain_axes(reader, fields, inherited),
  }
  local policies, shared = pools.read(reader, fields.policy, fields.options, inherited)
  local count = most_points(grid, policies, shared)
  reader:check_count(root, count)
  local unnamed = unnamed_policies(grid.workloads, inherited)
  grid.pools = pools.pair(reader, policies, shared, unnamed)
  reader.yaml:charge(root, count * bytes_of_a_row(grid))
  grid.most_points = most_points(grid, { {} }, {}) * #grid.pools

  grid.metrics = metrics.choose(given.metrics or read_metrics(reader, fields.metric))
  local baseline = given.baseline or fields.baseline and reader:joined(fields.baseline, "baseline")
  if baseline then
    local found, problem = pools.find_baseline(grid.pools, unnamed, baseline)
    grid.baseline = found
      or given.baseline and errors.raise("sweep", "%s", problem)
      or reader.yaml:fail(fields.baseline, "%s", problem)
  end
  return grid
end

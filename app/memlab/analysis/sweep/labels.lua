-- Short names for a sweep's workloads and policies, each unlike the others.
local ml = require("memlab.native").api
local options = require "memlab.options"
local policies = require "memlab.policy"
local tables = require "memlab.tables"
local text = require "memlab.text"

local labels = {}

---@param path string
---@return string
local function without_extension(path)
  return (path:gsub("%.gz$", ""):gsub("([^/])%.%a%w*$", "%1"):gsub("%.pt%.trace$", ""))
end

---@param path string
---@return string
local function without_folders(path)
  return path:find "/$" and path or text.file_name(path)
end

---The first of some ways to shorten names under which no two are alike.
---@param names string[] No two are the same.
---@param ways (fun(name: string): string)[]
---@return table<string, string>
local function shortened(names, ways)
  local short_of = {}
  for _, shorten in ipairs(tables.append(ways, { tostring })) do
    local is_taken, is_clear = {}, true
    for _, name in ipairs(names) do
      local short = shorten(name)
      short_of[name], is_clear, is_taken[short] = short, is_clear and not is_taken[short], true
    end
    if is_clear then
      break
    end
  end
  return short_of
end

---@param paths string[]
---@return table<string, string>
local function of_files(paths)
  local shared = #paths > 0 and paths[1]:match "^.*/" or ""
  for _, path in ipairs(paths) do
    while path:sub(1, #shared) ~= shared do
      shared = shared:match "^(.*/).-/$" or ""
    end
  end
  return shortened(paths, {
    function(path)
      return without_extension(without_folders(path))
    end,
    function(path)
      return without_extension(path:sub(#shared + 1))
    end,
    function(path)
      return path:sub(#shared + 1)
    end,
  })
end

---The parameters whose values are not the same in all of a workload's points.
---@param all memlab.Point[]
---@return table<memlab.GridWorkload, table<string, true>>
local function varying_params(all)
  local firsts, varying = {}, {}
  for _, point in ipairs(all) do
    local workload = point.workload
    firsts[workload], varying[workload] = firsts[workload] or point.params, varying[workload] or {}
    for name in pairs(tables.copy(firsts[workload], point.params)) do
      varying[workload][name] = varying[workload][name]
        or point.params[name] ~= firsts[workload][name]
        or nil
    end
  end
  return varying
end

---Gives a function that names a point's workload, with the parameters and the GPU that vary.
---@param grid memlab.Grid
---@param all memlab.Point[]
---@return fun(point: memlab.Point): string
function labels.of_workloads(grid, all)
  local varying = varying_params(all)
  local short_of = of_files(tables.map(grid.workloads, function(workload)
    return workload.path and workload.name
  end))
  return function(point)
    local facts = { short_of[point.workload.name] or point.workload.name }
    for _, name in ipairs(tables.sorted_keys(varying[point.workload])) do
      facts[#facts + 1] = point.params[name] and ("%s=%s"):format(name, point.params[name])
    end
    facts[#facts + 1] = grid.values.gpu[2] and point.gpu and "GPU " .. point.gpu or nil
    return table.concat(facts, ", ")
  end
end

---@param key string
---@param choice memlab.GridValue
---@return string
local function describe(key, choice)
  if not choice.value then
    return "default " .. key
  end
  local size = key ~= "fraction" and ml.format_size(choice.value)
  local value = choice.card
    or size and (ml.size(size) == choice.value and size or text.number(choice.value) .. " B")
    or text.number(choice.value)
  return key == "capacity" and value or key .. " " .. value
end

---Those of a point's capacity, limit, overhead and fraction that vary. It may be empty.
---@param grid memlab.Grid
---@param point memlab.Point
---@return string
function labels.of_device(grid, point)
  local facts = tables.map({ "capacity", "limit", "overhead", "fraction" }, function(key)
    return grid.values[key][2] and describe(key, point.device[key])
  end)
  return table.concat(facts, ", ")
end

---One policy with one set of options: a column of a table, or one kind of bar.
---@class memlab.Series
---@field policy string
---@field options string As the grid gave them.
---@field label string Both.

---@param grid memlab.Grid
---@param all memlab.Point[]
---@param rows memlab.SweepRow[] By point.
---@return memlab.Series[] By pool.
function labels.of_pools(grid, all, rows)
  local name_of, paths = {}, {}
  for position, point in ipairs(all) do
    local known, name = name_of[point.pool], rows[position].policy
    name_of[point.pool] = known and name and known ~= name and "own policy" or known or name
  end
  for _, name in pairs(name_of) do
    paths[name] = policies.is_path(name) or nil
  end
  local short_of = shortened(tables.sorted_keys(paths), { without_folders })
  return tables.map(grid.pools, function(pool)
    local name, given = name_of[pool] or "own policy", options.join(pool.options or "")
    local policy = short_of[name] or name
    return {
      policy = policy,
      options = given,
      label = given == "" and policy or policy .. " " .. given,
    }
  end)
end

return labels

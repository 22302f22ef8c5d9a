-- The statistics by which a sweep compares its policies.
local errors = require "memlab.errors"
local native = require "memlab.native"
local tables = require "memlab.tables"

local metrics = {}

---@class memlab.Metric
---@field name string A row's key, or "results.NAME".
---@field title string
---@field result string? The name that a script gives it.
---@field is_searched boolean? Whether it comes from `fit`, and not from the row's own run.

---@type memlab.Metric[]
local BUILT_IN = {
  { name = "peak_reserved_bytes", title = "Peak reserved memory" },
  { name = "peak_requested_bytes", title = "Peak requested memory" },
  { name = "min_capacity_bytes", title = "Smallest capacity", is_searched = true },
  { name = "steady_capacity_bytes", title = "Smallest steady capacity", is_searched = true },
  { name = "driver_time_ns", title = "Modelled driver time" },
  { name = "driver_allocs", title = "Allocations from the driver" },
  { name = "driver_frees", title = "Frees to the driver" },
  { name = "retries", title = "Retries" },
}

local DEFAULT = { "peak_reserved_bytes", "driver_time_ns" }

local MOST = 16

---"driver_time", of "driver_time_ns".
---@param name string
---@return string
function metrics.stem(name)
  return (name:gsub("_bytes$", ""):gsub("_ns$", ""))
end

---@param name string A built-in one needs no unit.
---@return memlab.Metric?
---@return string? problem
function metrics.find(name)
  local result = name:match "^results%.(.+)"
  local metric = result and { name = name, title = result, result = result }
    or tables.find(BUILT_IN, function(each)
      return name == each.name or name == metrics.stem(each.name)
    end)
  if metric then
    return metric
  end
  local problem = native.internal.unknown("metric", name, tables.pluck(BUILT_IN, "name"))
  return nil, problem .. " (a script's result is results.NAME)"
end

---@param names any One, or a list. Each may have several, with commas between.
---@return memlab.Metric[]
function metrics.choose(names)
  names = type(names) == "string" and { names } or names or {}
  errors.check_type("sweep", "metrics", names, "table")
  local chosen, is_chosen = {}, {}
  for _, list in ipairs(names[1] and names or DEFAULT) do
    errors.check_type("sweep", "a metric", list, "string")
    for name in (list .. ","):gmatch "([^,]*)," do
      local metric, problem = metrics.find(name:match "%S.*%S" or name:match "%S" or "")
      if not metric then
        errors.raise("sweep", "%s", problem)
      elseif not is_chosen[metric.name] then
        chosen[#chosen + 1], is_chosen[metric.name] = metric, true
      end
    end
  end
  if #chosen > MOST then
    errors.raise("sweep", "a sweep compares by at most %d metrics", MOST)
  end
  return chosen
end

---@alias memlab.Gap "error"|"out of memory"|"unknown"|"none"

---A run that failed stopped short or skipped requests, so its figures would flatter it.
---@param metric memlab.Metric
---@param row memlab.SweepRow
---@return number?
---@return memlab.Gap? gap Why there is no figure.
function metrics.value(metric, row)
  local value = metric.result and row.results[metric.result] or row[metric.name]
  if row.error then
    return nil, "error"
  elseif row.peak_is_known == false then
    return nil, "unknown"
  elseif not (row.fits or metric.is_searched) then
    return nil, "out of memory"
  elseif type(value) == "number" and math.abs(value) < math.huge then
    return value
  end
  return nil, "none"
end

return metrics

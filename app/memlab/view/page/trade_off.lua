-- The pages of a search and of a sweep, which plot one column of their rows against another.
local columns_of = require("memlab.analysis.sweep.columns").of
local html = require "memlab.view.page.html"
local json = require "memlab.json"
local notes_on = require "memlab.analysis.sweep.notes"
local options = require "memlab.options"
local rows = require "memlab.analysis.rows"
local tables = require "memlab.tables"
local text = require "memlab.text"

local trade_off = {}

local TUNING_COLUMNS = {
  "options",
  "fits",
  "peak_reserved_bytes",
  "margin_bytes",
  "driver_calls",
  "driver_time_ns",
  "retries",
  "ooms",
}

---@param row memlab.Row
---@return table
local function tuning_point(row)
  local name = row.options == "" and "(the defaults)" or row.options
  local label = name .. (row.is_recorded and " (its own)" or "")
  local cells = tables.copy(row, { options = label, driver_calls = rows.driver_calls(row) })
  local names = table.concat(tables.sorted_keys(options.values(row.options)), " and ")
  local kinds = { names == "" and name or names }
  return { cells = cells, label = label, kinds = kinds, group = "", is_own = row.is_recorded }
end

---@param result memlab.Tuning
---@return string
function trade_off.of_tuning(result)
  local names, notes = {}, tables.copy(result.notes)
  for position, entry in ipairs(result.traces) do
    names[position] = text.file_name(entry.name)
    notes[#notes + 1] = entry.error and ("%s was left out: %s"):format(entry.name, entry.error)
  end
  local best = result.results[1] and result.results[1].fits and result.results[1]
  local headline = best and "The lowest peak, of %s tried" or "Nothing fits, of %s tried"
  return html.render {
    kind = "trade_off",
    title = "tune " .. names[1] .. (names[2] and (" and %d more"):format(#names - 1) or ""),
    headline = headline:format(text.count(#result.results, "setting")),
    line = best and best.line or nil,
    notes = notes,
    columns = TUNING_COLUMNS,
    across = "driver_calls",
    up = "peak_reserved_bytes",
    rows = tables.map(rows.with_recorded(result), tuning_point),
  }
end

---@param row memlab.SweepRow
---@param columns memlab.SweepColumn[]
---@return table
local function sweep_point(row, columns)
  local cells, facts = {}, {}
  for _, column in ipairs(columns) do
    local value = column.value(row)
    cells[column.title] = type(value) == "table" and json.encode(value) or value
    if column.group == "params" and value ~= nil then
      facts[#facts + 1] = ("%s=%s"):format(column.name, text.statistic("", cells[column.title]))
    end
  end
  cells.fits = row.error and "error" or row.fits
  local name = ("%s, %s %s"):format(row.workload, row.policy or "", row.options or "")
  facts[#facts + 1] = row.card or text.with_unit("capacity", row.capacity_bytes)
  return { cells = cells, label = name .. "\n" .. table.concat(facts, ", "), group = row.workload }
end

---By row, what its mark may stand for, the most exact first: its policy, unless all have one.
---@param comparison memlab.SweepComparison
---@return table<memlab.SweepRow, string[]>
local function kinds_by_row(comparison)
  local kinds = {}
  for _, case in ipairs(comparison.cases) do
    for position, row in ipairs(case.rows) do
      local series = comparison.series[position]
      kinds[row] = comparison.series[2] and { series.label, series.policy } or { row.workload }
    end
  end
  return kinds
end

---Those of its other tables, and the sum of the driver's calls.
---@param results memlab.SweepRow[]
---@param comparison memlab.SweepComparison
---@return memlab.SweepColumn[]
---@return string calls_title
local function sweep_columns(results, comparison)
  local columns, position_of, title = columns_of(results, comparison), {}, "driver_calls"
  for position, column in ipairs(columns) do
    position_of[column.title] = position
  end
  while position_of[title] do
    title = "all_" .. title
  end
  table.insert(columns, position_of.driver_frees + 1, {
    title = title,
    name = title,
    value = function(row)
      return row.driver_allocs and rows.driver_calls(row --[[@as memlab.Row]])
    end,
  })
  return columns, title
end

---The title of the first parameter that is a number and varies.
---@param results memlab.SweepRow[]
---@param columns memlab.SweepColumn[]
---@return string?
local function swept_parameter(results, columns)
  for _, column in ipairs(columns) do
    for _, row in ipairs(column.group == "params" and results or {}) do
      if type(column.value(row)) == "number" and column.value(row) ~= column.value(results[1]) then
        return column.title
      end
    end
  end
end

---The titles of the ratios, which show workloads of any size on one scale.
---@param columns memlab.SweepColumn[]
---@return string[]
local function ratio_titles(columns)
  return tables.map(columns, function(column)
    return column.group == "ratios" and column.title:find "_ratio$" and column.title
  end)
end

---@param sweep memlab.Sweep
---@param comparison memlab.SweepComparison
---@return string
function trade_off.of_sweep(sweep, comparison)
  local columns, calls_title = sweep_columns(sweep.results, comparison)
  local fitting, broken =
    #tables.pluck(sweep.results, "fits"), #tables.pluck(sweep.results, "error")
  local points, is_filled, kinds = {}, {}, kinds_by_row(comparison)
  for position, row in ipairs(sweep.results) do
    points[position] = tables.copy(sweep_point(row, columns), { kinds = kinds[row] })
    for title in pairs(points[position].cells) do
      is_filled[title] = true
    end
  end
  local titles = tables.map(columns, function(column)
    return is_filled[column.title] and column.title
  end)
  local ratios = tables.map(ratio_titles(columns), function(title)
    return is_filled[title] and title
  end)
  local cost = comparison.series[2] and "driver_time_ns" or calls_title
  return html.render {
    kind = "trade_off",
    title = "sweep",
    headline = ("%d of %s fit"):format(fitting, text.count(#points, "row"))
      .. (broken > 0 and (", and %d had an error"):format(broken) or ""),
    notes = notes_on(sweep.results),
    columns = titles,
    across = swept_parameter(sweep.results, columns) or ratios[2] or cost,
    up = ratios[1] or "peak_reserved_bytes",
    rows = points,
  }
end

return trade_off

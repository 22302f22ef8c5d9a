-- ml.report: a job's page.
local comparisons = require "memlab.page.comparisons"
local errors = require "memlab.errors"
local explain = require "memlab.analysis.explain"
local films = require "memlab.page.films"
local html = require "memlab.page.html"
local jobs = require "memlab.analysis.job"
local native = require "memlab.native"
local remedies = require "memlab.analysis.remedies"
local report = require "memlab.report"
local tables = require "memlab.tables"
local traces = require "memlab.trace"
local with_paging = require "memlab.page.paging"

local internal = native.internal

local MOST_GPUS = 16

---@param job memlab.Job
---@param given memlab.ReportSettings
---@return table for_page
---@return memlab.ReportedDevice
local function describe(job, given)
  local explanation, texts = explain.of(job, given), comparisons.check(given.compare)
  local best = explanation.verdict ~= "fits" and explanation.remedies[1]
  if not texts[1] and best and remedies.is_cure(best, explanation) then
    texts = { best.options }
  end
  local overlays, compared = comparisons.shoot(job, texts), {}
  for position, overlay in ipairs(overlays) do
    compared[position] = overlay.figures
  end

  local shown = tables.copy(explanation, { cures = {} })
  shown.holders, shown.pins = nil, nil -- The page finds those of any moment itself.
  for _, row in ipairs(explanation.remedies) do
    shown.cures[#shown.cures + 1] = remedies.is_cure(row, explanation) and row or nil
  end
  local for_page = {
    info = job.device,
    explanation = shown,
    film = films.shoot(job, job.settings, true),
    overlays = overlays,
  }
  return for_page, tables.copy(explanation, { comparisons = compared })
end

---@param source memlab.Trace|string
---@param path any
local function check_path(source, path)
  errors.check_type("report", "the path", path, "string")
  local is_writable, problem = pcall(internal.check_output, path)
  if not html.is_page(path) then
    errors.raise("report", "the name of %s must end in .html", path)
  elseif not is_writable then
    errors.raise("report", "%s", errors.cause(problem))
  elseif type(source) == "string" and internal.is_same_file(source, path) then
    errors.raise("report", "%s is the input, and will not be replaced", path)
  end
end

---@param source memlab.Trace|string
---@param path string
---@param given memlab.ReportSettings
---@return memlab.Reported
return function(source, path, given)
  check_path(source, path)
  local paging, whole = with_paging(function()
    return jobs.load("report", source, given, "compare", "without")
  end)
  comparisons.check(given.compare)

  return jobs.using(whole, function()
    local info = traces.info(whole.trace)
    local result = { path = path, devices = {}, warnings = tables.copy(info.warnings) }
    local page = {
      kind = "job",
      title = whole.name:match "[^/]*$",
      version = native.version,
      format = whole.is_script and "script" or info.format,
      how_to_record = traces.HOW_TO_RECORD,
      gpus = {},
      profiler = whole.recorded and report.scope_rows(whole.recorded.session.profilers) or {},
      paging = paging,
    }
    local indices = traces.by_importance("report", whole.trace, given.gpu)
    for position = 1, math.min(#indices, MOST_GPUS) do
      page.gpus[position], result.devices[position] = describe(whole:on(indices[position]), given)
    end
    result.warnings[#result.warnings + 1] = indices[MOST_GPUS + 1]
      and ("the page has %d of the %d GPUs; --gpu chooses another"):format(MOST_GPUS, #indices)
    page.warnings = result.warnings
    result.size_bytes = html.write(path, page)
    return result
  end)
end

-- ml.report: a job's page.
local explain = require "memlab.analysis.explain"
local html = require "memlab.view.page.html"
local jobs = require "memlab.job"
local options = require "memlab.options"
local outputs = require "memlab.outputs"
local report = require "memlab.api.report"
local policies = require "memlab.policy"
local tables = require "memlab.tables"
local text = require "memlab.text"
local timelines = require "memlab.view.page.timelines"
local traces = require "memlab.api.trace"
local verdicts = require "memlab.analysis.verdicts"
local with_paging = require "memlab.view.page.paging"
local wording = require "memlab.view.wording"

local MOST_GPUS = 16

---An explanation as the page shows it. It finds the holders of any moment itself.
---@param result memlab.Explanation
---@return table
local function verdict_of(result)
  local index = result.event and result.event.index or 0
  local shown = tables.copy(result, {
    moment = result.is_reproduced and index or index - 1,
    has_failed = verdicts.is_failure(result.verdict),
    headline = wording.verdict(result),
    parts = wording.PARTS,
    scope = result.scope and text.scopes(result.scope),
    cures = tables.map(wording.cures(result), function(row)
      return tables.copy(row, { remapping = wording.remapping(row) })
    end),
    less_room = wording.less_room(result, result.overhead_bytes),
    own_settings = wording.own_settings(result):lower(),
    cures_heading = wording.remedies_heading(result),
    lack_of_cure = wording.lack_of_cure(result),
  })
  shown.holders, shown.pins, shown.by_scope = nil, nil, nil
  return shown
end

---@param job memlab.Job
---@param given memlab.ReportSettings
---@param warnings string[] May get more.
---@return table for_page
---@return memlab.ReportedDevice
local function describe(job, given, warnings)
  local explanation = explain.of(job, { without = given.without })
  local verdict, texts = verdict_of(explanation), timelines.check_comparisons(given.compare)
  if not texts[1] and explanation.verdict ~= "fits" and verdict.cures[1] then
    local own = policies.real_options(job:outcome().policy, job:outcome().options)
    texts = { options.replacement(own, verdict.cures[1].options) }
  end
  local overlays = timelines.comparisons(job, texts, warnings)
  local compared = tables.pluck(overlays, "statistics")
  local timeline = timelines.build(job, job.settings, true)
  return { info = job.device, explanation = verdict, timeline = timeline, overlays = overlays },
    tables.copy(explanation, { comparisons = compared }) --[[@as memlab.ReportedDevice]]
end

---@param source memlab.JobSource
---@param path string
---@param given memlab.ReportSettings
---@return memlab.Reported
return function(source, path, given)
  outputs.extension("report", path, { ".html" })
  local output = outputs.check("report", path, { source })
  local paging, whole = with_paging(function()
    return jobs.load("report", source, given, "compare", "without")
  end)
  timelines.check_comparisons(given.compare)

  return jobs.using(whole, function()
    local info = traces.info(whole.trace)
    local result = { path = path, devices = {}, warnings = tables.copy(info.warnings) }
    local page = {
      kind = "job",
      title = whole.name == "-" and "standard input"
        or whole.command and whole.name
        or text.file_name(whole.name),
      format = whole.can_react and whole.kind.name or info.format,
      how_to_record = traces.HOW_TO_RECORD,
      chosen_gpu = given.gpu,
      last_words = whole.problem ~= nil and tostring(whole.problem) or nil,
      gpus = {},
      profiler = whole.recorded and report.scope_rows(whole.recorded.session.profilers) or {},
      paging = paging,
      warnings = result.warnings,
    }
    local deciding = info.devices[1] and whole:on(given.gpu)
    local first = deciding and deciding.device.index
    for _, index in ipairs(traces.by_importance("report", whole.trace, given.gpu, first)) do
      if #page.gpus == MOST_GPUS then
        local warning = "a page has %d GPUs; --gpu chooses another"
        table.insert(result.warnings, warning:format(MOST_GPUS))
        break
      end
      local job, position = index == first and deciding or whole:on(index), #page.gpus + 1
      if job:outcome().peak_reserved_bytes + job:outcome().ooms > 0 then
        page.gpus[position], result.devices[position] = describe(job, given, result.warnings)
      end
    end
    local content = html.render(page)
    output:write(content)
    result.size_bytes = #content
    return result
  end)
end

-- Reads one input of a diff down to a *side*: the little of it that a comparison needs.
local errors = require "memlab.errors"
local jobs = require "memlab.analysis.job"
local json = require "memlab.json"
local limits = require "memlab.limits"
local native = require "memlab.native"
local play = require "memlab.analysis.trials"
local saved = require "memlab.analysis.diff.saved"
local scripts = require "memlab.analysis.scripts"
local sites = require "memlab.analysis.sites"
local tables = require "memlab.tables"
local traces = require "memlab.trace"

local internal = native.internal.diff

local COPY_BYTES = 2 ^ 20

---@class memlab.SideHolder
---@field site memlab.Frame?
---@field via memlab.Frame?
---@field tag string?
---@field peak_bytes integer
---@field final_bytes integer
---@field bytes_per_iteration integer?

---A figure may be known in several ways, so that the other side's way can be chosen.
---@class memlab.Side
---@field name string
---@field kind string
---@field gpu integer?
---@field gpu_count integer?
---@field ooms integer
---@field error string?
---@field has_events boolean
---@field requested table<"live"|"with_in_flight", { peak: integer, final: integer? }>
---@field reserved table<"recorded"|"layout"|"empty", memlab.SideReserved> By where it starts.
---@field holders memlab.SideHolder[] Even those with no bytes, since they help to match lines.
---@field growth memlab.Growth? Without its holders.
---@field warnings string[]?

---@alias memlab.SideReserved { peak: integer, policy: string?, options: string?, ooms: integer? }

---@param job memlab.Job
---@return table<string, memlab.SideReserved>
---@return string[] warnings About the settings.
local function reserved_of(job)
  local device, reserved, each = job.device, {}, { job.settings }
  if device.has_segments and job.is_as_recorded then
    local peak = device.peak_reserved_bytes
    reserved.recorded = { peak = peak, policy = device.policy, options = device.options }
  end
  if device.history ~= "complete" and not job.settings.from_empty then
    each[2] = tables.copy(job.settings, { from_empty = true })
  end
  local outcomes = play(job.trace, job.track, each, { threads = job.threads })
  for _, outcome in ipairs(outcomes) do
    if outcome.error then
      errors.raise("diff", "%s: %s", job.name, outcome.error)
    end
    local figures = tables.pick(outcome, { "policy", "options", "ooms" })
    figures.peak = outcome.peak_reserved_bytes
    reserved[outcome.start == "layout" and "layout" or "empty"] = figures
  end
  return reserved, outcomes[1].warnings
end

---Many stacks have one site, and are merged.
---@param trace memlab.Trace
---@param tallies memlab.Tally[]
---@return memlab.SideHolder[]
local function holders_of(trace, tallies)
  local holders, by_name = {}, {}
  for _, tally in ipairs(tallies) do
    local origin = sites.holder(trace, tally.stack, tally.tag)
    local key = ("%s\0%s"):format(origin.name, origin.site and origin.site.file)
    if not by_name[key] then
      by_name[key] = tables.pick(origin, { "site", "via", "tag" })
      holders[#holders + 1] = by_name[key]
    end
    for _, field in ipairs { "peak_bytes", "final_bytes", "bytes_per_iteration" } do
      by_name[key][field] = tally[field] and (by_name[key][field] or 0) + tally[field]
        or by_name[key][field]
    end
  end
  return holders
end

---@param job memlab.Job
---@return memlab.Side
local function side_of_job(job)
  local device, survey = job.device, internal.survey(job.trace, job.track)
  local growth, info = survey.growth, traces.info(job.trace)
  local reserved, warnings = reserved_of(job)
  for _, warning in ipairs(info.warnings) do
    warnings[#warnings + 1] = warning
  end
  local problem = job.recorded and job.recorded.problem
  if survey.has_numbered_scopes then
    growth.scope = growth.scope:gsub("%d+", "N")
  end
  return {
    name = job.name,
    kind = job.is_script and "script" or "recording",
    gpu = device.index,
    gpu_count = #info.devices,
    ooms = math.max(device.ooms, job.is_script and not job.has_finished and 1 or 0),
    error = problem and not errors.is_out_of_memory(problem) and tostring(problem) or nil,
    has_events = device.history ~= "none",
    requested = {
      live = { peak = survey.peak_bytes, final = survey.final_bytes },
      with_in_flight = { peak = device.peak_requested_bytes, final = device.final_requested_bytes },
    },
    reserved = reserved,
    holders = holders_of(job.trace, survey.tallies),
    growth = growth,
    warnings = warnings,
  }
end

---@param source memlab.Trace|string
---@param name string
---@param given memlab.JobSettings
---@return memlab.Side
local function read_job(source, name, given)
  local is_open, job = pcall(jobs.open, "diff", source, given)
  if not is_open and type(job) == "string" and not job:find(tostring(source), 1, true) then
    errors.raise("diff", "%s: %s", name, job:match "diff: (.*)" or job)
  elseif not is_open then
    error(job, 0)
  end ---@cast job memlab.Job
  job.name = name
  return jobs.using(job, side_of_job)
end

---@param path string
---@param name string
---@param given memlab.JobSettings
---@return memlab.Side
local function read_file(path, name, given)
  local text = native.internal.read_if_json(path, limits.current)
  if not text then
    return read_job(path, name, given)
  end
  local value, fault = json.decode(text, limits.current)
  if fault then
    errors.raise("diff", "%s is not valid JSON: %s", name, fault)
  elseif value.traceEvents then -- A profiler's. The loader says what to record instead.
    return read_job(path, name, given)
  end
  return saved.read(value, name, given.gpu)
end

---A pipe is copied, since its start must be seen twice to tell a result from a recording. The copy
---is in no folder, so nothing can leave it behind.
---@param pipe file*
---@param name string
---@param given memlab.JobSettings
---@return memlab.Side
local function read_pipe(pipe, name, given)
  local copy = assert(io.tmpfile())
  local path = native.internal.path_of(copy)
  local succeeded, result = pcall(function()
    for bytes in pipe:lines(COPY_BYTES) do
      local problem = select(2, copy:write(bytes)) or select(2, copy:flush())
      if problem then
        errors.raise("diff", "cannot make a temporary copy of %s: %s", name, problem)
      end
    end
    return read_file(path, name, given)
  end)
  copy:close()
  if not succeeded then
    error(tostring(result):gsub(path:gsub("%p", "%%%0"), { [path] = name }), 0)
  end
  return result
end

---@param path string
---@param given memlab.JobSettings
---@return memlab.Side
local function read_path(path, given)
  if path == "-" then
    return read_pipe(io.stdin, "standard input", given)
  elseif scripts.is_script(path) then
    return read_job(path, path, given)
  end
  local file = io.open(path, "rb")
  local piped = file and not file:seek() and read_pipe(file, path, given)
  if file then
    file:close()
  end
  return piped or read_file(path, path, given)
end

---@param source memlab.DiffInput
---@param name string For an input that is not a path.
---@param given memlab.JobSettings
---@return memlab.Side
return function(source, name, given)
  if type(source) == "string" then
    return read_path(source, given)
  elseif type(source) == "table" then
    return saved.read(source, name, given.gpu)
  elseif errors.class_of(source) ~= native.Trace then
    errors.raise("diff", "expected a trace, a result or a path, not %s", tostring(source))
  end
  return read_job(source, name, given)
end

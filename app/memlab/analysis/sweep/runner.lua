-- Gives points their statistics: from the journal, or else by running them.
local columns = require "memlab.analysis.sweep.columns"
local commands = require "memlab.job.capture.command"
local errors = require "memlab.errors"
local fit = require "memlab.analysis.fit"
local inputs = require "memlab.inputs"
local jobs = require "memlab.job"
local json = require "memlab.json"
local limits = require "memlab.limits"
local native = require "memlab.native"
local reruns = require "memlab.job.reruns"
local sessions = require "memlab.session"
local tables = require "memlab.tables"
local traces = require "memlab.api.trace"

local ml, internal = native.api, native.internal

local STATISTICS = columns.STATISTICS

---What `fit` is to find for each point. "steady" is the steady capacity as well as the least.
---@alias memlab.SweepSearch "fit"|"steady"

---@class memlab.SweepRunner
---@field journal memlab.Journal
---@field threads integer
---@field context integer A checksum of what all rows depend on.
---@field search memlab.SweepSearch?
---@field folder_keys table<string, table|false> By path.
---@field on_result? fun(point: memlab.Point, field: string, key: string?, read: memlab.Inputs?)
local Runner = {}
Runner.__index = Runner

---@param journal memlab.Journal
---@param threads integer
---@param search memlab.SweepSearch?
---@return memlab.SweepRunner
local function new(journal, threads, search)
  local setup = sessions.current.setup
  local context = { native.version, internal.file_stamp "/proc/self/exe" or "", setup.defaults }
  for _, key in ipairs(tables.sorted_keys(setup.listed)) do
    context[#context + 1] = { key, setup.listed[key] }
  end
  local sum = internal.checksum(json.encode(context))
  local self = { journal = journal, threads = threads, context = sum, search = search }
  self.folder_keys = {}
  return setmetatable(self, Runner)
end

---A folder of ranks is another job once a rank has come or gone, which its inputs do not show.
---@param path string
---@return table|false key False if it is no folder.
function Runner:folder_key(path)
  if self.folder_keys[path] == nil then
    local listing = internal.checksum_ranks(path, limits.current)
    self.folder_keys[path] = listing and { path, listing } or false
  end
  return self.folder_keys[path]
end

---All that a point's statistics depend on, but for the files that it reads. Nil if a change to its
---workload could not be noticed.
---@param point memlab.Point
---@return string?
function Runner:key(point)
  local path, command = point.workload.path, point.workload.command
  local what = command and { command.words, command.directory or "", point.options }
    or path and (internal.file_stamp(path) and path or self:folder_key(path))
  local key = { self.context, what, point.gpu or false, point.params, point.settings }
  return what and json.encode(json.escape(key)) or nil
end

---@param list memlab.Point[]
---@return memlab.Point[] rest Those that have no statistics yet.
function Runner:recall(list)
  return tables.map(list, function(point)
    point.key = point.key or self:key(point)
    point.statistics = point.statistics or point.key and self.journal:find(point.key)
    return not point.statistics and point
  end)
end

---@param point memlab.Point
---@param field memlab.ResultField The one that it has just been given.
---@param key string? Unless that is not to be kept.
---@param files_read memlab.Inputs?
function Runner:record(point, field, key, files_read)
  if key and files_read then
    self.journal:add(key, point[field], files_read)
  end
  if self.on_result then
    self.on_result(point, field, files_read and key, files_read)
  end
end

---An error may be the machine's, so it is not kept. Other statistics take the form that they will
---have when they are read back.
---@param point memlab.Point
---@param statistics table
---@param files_read memlab.Inputs?
function Runner:finish(point, statistics, files_read)
  point.statistics = json.decode(json.encode(statistics))
  self:record(point, "statistics", not statistics.error and point.key or nil, files_read)
end

---@param kind "input"|"error"
---@param message string
---@return table
local function failure(kind, message)
  return { error = { kind = kind, message = message } }
end

---Calls `fn`, whose error is that of each of the points that it leaves unfinished.
---@param list memlab.Point[]
---@param fn fun()
function Runner:attempt(list, fn)
  local succeeded, problem = pcall(fn)
  if not succeeded and internal.is_interrupted() then
    error(problem, 0)
  end
  for _, point in ipairs(succeeded and {} or list) do
    if not point.statistics then
      self:finish(point, failure("input", errors.cause(problem)))
    end
  end
end

---@param trace memlab.Trace
---@param list memlab.Point[] With one choice of GPU.
---@param files_read fun(): memlab.Inputs
function Runner:replay(trace, list, files_read)
  local job = jobs.load("sweep", trace, { threads = self.threads }):across(list[1].gpu)
  local about_job = {
    ends_at_failure = job:ends_at_failure(),
    peak_is_known = job:is_peak_known(),
    model = job:model_verdict(),
  }
  local warnings, changes = tables.copy(traces.info(trace).warnings), tables.pluck(list, "settings")
  if not job:is_peak_known() then
    warnings[#warnings + 1] = "the recording has no events. " .. traces.HOW_TO_RECORD
  end
  local function on_outcome(position, outcome)
    if outcome.error then
      return self:finish(list[position], failure("input", outcome.error))
    end
    tables.append(outcome.warnings, warnings)
    local statistics = tables.copy(about_job, tables.pick(outcome, STATISTICS))
    statistics.gpu, statistics.allowance = outcome.index, outcome.overhead_bytes
    self:finish(list[position], statistics, files_read())
  end
  job:try(changes, { on_outcome = on_outcome })
end

---The recording is loaded once if any of its points is still to run, and freed afterwards.
---@param list memlab.Point[] Of one recording.
function Runner:run_recording(list)
  local rest, by_gpu = self:recall(list), {}
  for position, point in ipairs(rest) do
    if position == 1 or point.gpu ~= rest[position - 1].gpu then
      by_gpu[#by_gpu + 1] = {}
    end
    table.insert(by_gpu[#by_gpu], point)
  end
  if not rest[1] then
    return
  end
  self:attempt(rest, function()
    local files_read = inputs.from_now()
    local trace = ml.trace.load(rest[1].workload.path)
    errors.finally(function()
      internal.trace.close(trace)
    end, function()
      for _, group in ipairs(by_gpu) do
        self:attempt(group, function()
          self:replay(trace, group, files_read)
        end)
      end
    end)
  end)
end

---@param outcome memlab.ScriptOutcome
---@return table
local function script_statistics(outcome)
  local message, problem = outcome.error or outcome.last_words, outcome.bad_input
  local statistics = message and failure(problem and "input" or "error", message)
    or tables.pick(outcome, STATISTICS)
  -- A script that failed early may not have come to its `ml.params`.
  if not message or problem == "name" or problem ~= "value" and next(outcome.params or {}) then
    statistics.declared = tables.sorted_keys(outcome.params)
  end
  return statistics
end

---@param list memlab.Point[] Of any scripts.
function Runner:run_scripts(list)
  local rest, runs = self:recall(list), {}
  for position, point in ipairs(rest) do
    runs[position] = {
      path = point.workload.path,
      params = point.params,
      settings = point.settings,
      gpu = point.gpu,
      is_narrowed = point.gpu ~= nil,
    }
  end
  reruns.try(runs, self.threads, function(position, outcome, files_read)
    self:finish(rest[position], script_statistics(outcome), files_read)
  end)
end

---The same for points of a command that one capture may serve.
---@param point memlab.Point
---@param on_any_card boolean? Whether it is the same for those that one search may serve, too.
---@return string
function Runner.batch_of(point, on_any_card)
  local card = not on_any_card and tables.pick(point.settings, { "capacity", "overhead" })
  return json.encode(json.escape { point.workload.name, point.params, card })
end

---@param list memlab.Point[] Of any commands.
function Runner:run_commands(list)
  local rest = self:recall(list)
  local tries = tables.map(rest, function(point)
    local changes =
      tables.copy(tables.copy(point.settings, point.options), { params = point.params })
    return {
      command = commands.with(point.workload.command, changes),
      gpu = point.gpu,
      batch = self.batch_of(point),
    }
  end)
  reruns.capture(tries, self.threads, function(position, outcome, files_read)
    local statistics = outcome.error
        and failure(outcome.bad_input and "input" or "error", outcome.error)
      or tables.copy(tables.pick(outcome, STATISTICS), { allowance = outcome.overhead_bytes })
    self:finish(rest[position], statistics, files_read)
  end)
end

---@param point memlab.Point
---@return memlab.Point
local function without_capacity(point)
  local unsized = tables.copy(point, { settings = tables.copy(point.settings) })
  unsized.settings.capacity = nil
  return unsized
end

---Points that differ only in capacity share one search.
---@param point memlab.Point
---@return string?
function Runner:needs_key(point)
  local key = self:key(without_capacity(point))
  return key and self.search .. " " .. key
end

---The needs of a point that has its statistics, if they take no search.
---@param point memlab.Point
---@return table?
function Runner:recall_needs(point)
  local key = self:needs_key(point)
  return point.statistics.error and {} or key and self.journal:find(key)
end

---@param point memlab.Point
---@param source any A job.
---@return table
function Runner:fit(point, source)
  local given = tables.copy(point.settings, { gpu = point.gpu, threads = self.threads })
  given.params, given.steady = next(point.params) and point.params or nil, self.search == "steady"
  return tables.pick(fit(source, tables.copy(given, point.options)), columns.NEEDS)
end

---Gives points what `fit` finds for them.
---@param list memlab.Point[] Of one workload, with their statistics.
function Runner:find_needs(list)
  local workload, files_read, trace = list[1].workload, inputs.from_now(), nil
  local function search(point)
    local is_recording = not (workload.is_script or workload.command)
    trace = trace or is_recording and ml.trace.load(workload.path) or nil
    return self:fit(without_capacity(point), trace or workload.command or workload.path)
  end
  local function find(point)
    point.needs = self:recall_needs(point)
    if point.needs then
      return self:record(point, "needs")
    end
    local succeeded, found = pcall(search, point)
    if not succeeded and internal.is_interrupted() then
      error(found, 0)
    elseif not succeeded then
      local warning = "no capacity was found: " .. errors.cause(found)
      found = { warnings = tables.append({ warning }, point.statistics.warnings or {}) }
    end
    point.needs = found
    self:record(point, "needs", succeeded and self:needs_key(point) or nil, files_read())
  end
  errors.finally(function()
    if trace then
      internal.trace.close(trace)
    end
  end, function()
    for _, point in ipairs(list) do
      if not point.needs then
        find(point)
      end
    end
  end)
end

---@param point memlab.Point
---@return boolean
function Runner:is_whole(point)
  return point.statistics ~= nil and (point.needs ~= nil or not self.search)
end

---@param list memlab.Point[]
---@return memlab.Point[] rest Those that the journal does not make whole.
function Runner:unfinished(list)
  self:recall(list)
  return tables.map(list, function(point)
    point.needs = point.needs or self.search and point.statistics and self:recall_needs(point)
    return not self:is_whole(point) and point
  end)
end

---Makes each point whole.
---@param list memlab.Point[] With those of a workload together.
function Runner:run(list)
  local of_scripts, of_commands, by_workload = {}, {}, {}
  for position, point in ipairs(list) do
    if position == 1 or point.workload ~= list[position - 1].workload then
      by_workload[#by_workload + 1] = {}
    end
    table.insert(by_workload[#by_workload], point)
    of_scripts[#of_scripts + 1] = point.workload.is_script and point or nil
    of_commands[#of_commands + 1] = point.workload.command and point or nil
  end
  for _, group in ipairs(by_workload) do
    if not (group[1].workload.is_script or group[1].workload.command) then
      self:run_recording(group)
    end
  end
  self:run_scripts(of_scripts)
  self:run_commands(of_commands)
  for _, group in ipairs(self.search and by_workload or {}) do
    self:find_needs(group)
  end
end

return { new = new }

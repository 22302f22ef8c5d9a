-- A job is one GPU of a recording or of a script, which can be tried under other settings.
local commands = require "memlab.trace.commands"
local errors = require "memlab.errors"
local native = require "memlab.native"
local play = require "memlab.analysis.trials"
local policies = require "memlab.policies"
local reruns = require "memlab.analysis.reruns"
local scripts = require "memlab.analysis.scripts"
local settings = require "memlab.settings"
local tables = require "memlab.tables"
local traces = require "memlab.trace"

local internal = native.internal

local MAX_THREADS = 1024

---Starting a process takes about as long as replaying this many events.
local PROCESS_COST = 200000

---@class memlab.Job
---@field op string The function whose errors these are.
---@field name string
---@field trace memlab.Trace
---@field track integer
---@field device memlab.TrackInfo
---@field settings table<string, any> Under which a replay of the trace is the job as it was given.
---@field threads integer
---@field is_script boolean
---@field is_as_recorded boolean Whether no setting was given.
---@field is_capacity_given boolean By the caller, and not only by the configuration.
---@field is_gpu_given boolean?
---@field verification memlab.Verification? Of a recording with an allocator's decisions.
---@field run memlab.ScriptRun? A script's.
---@field recorded memlab.RecordedRun? Likewise.
---@field params table<string, any>? The values of those that a script declared.
---@field has_finished boolean? Whether a script ended well, and not out of memory.
---@field package owns_trace boolean?
---@field package known_demand memlab.Demand?
---@field package known_outcome memlab.Outcome?
local Job = {}
Job.__index = Job

local jobs = {}

---How many threads the settings ask for: by default one for each core.
---@param op string
---@param given { threads: integer? }
---@return integer
function jobs.threads(op, given)
  local threads = given.threads == nil and internal.trials.processor_count() or given.threads
  if type(threads) ~= "number" or threads % 1 ~= 0 or threads < 1 or threads > MAX_THREADS then
    errors.raise(op, "threads must be from 1 to %d, not %s", MAX_THREADS, tostring(threads))
  end
  return threads --[[@as integer]]
end

---@param job memlab.Job
---@param path string
---@param given memlab.JobSettings
local function run_script(job, path, given)
  local forced = settings.merge({}, tables.pick(given, commands.POOL_KEYS))
  job.run = { path = path, params = given.params, settings = forced }
  local recorded = scripts.record(job.op, job.run)
  local fault = scripts.parameter_fault(recorded)
  if fault then
    errors.raise(job.op, "%s", fault)
  elseif not recorded.has_finished and not recorded.has_run_out then
    errors.blame_script(recorded.problem)
  end
  job.recorded, job.trace, job.has_finished = recorded, recorded.trace, recorded.has_finished
  job.params = recorded.session.params
end

---Loads a recording or runs a script. The job has no GPU yet, and perhaps none at all: see `on`.
---@param op string
---@param source memlab.Trace|string A trace, or the path of a recording or a script.
---@param given memlab.JobSettings
---@param ... string Other keys that may be given.
---@return memlab.Job
function jobs.load(op, source, given, ...)
  local chosen = commands.pool_settings(op, given, "from_empty", "params", "threads", ...)
  errors.check_type(op, "params", given.params or {}, "table")
  errors.check_type(op, "gpu", given.gpu or 0, "number")
  local is_path = type(source) == "string"
  local is_script = is_path and scripts.is_script(source --[[@as string]])
  local job = setmetatable({
    op = op,
    name = tostring(source),
    settings = chosen,
    threads = jobs.threads(op, given),
    is_script = is_script,
    is_as_recorded = not is_script and next(chosen) == nil,
    is_capacity_given = given.capacity ~= nil,
    owns_trace = is_path,
  }, Job)
  if is_script then
    run_script(job, source --[[@as string]], given)
  else
    job.trace = commands.as_trace(op, source)
  end
  return job
end

---The loaded job on one GPU, by default the one that failed or else the busiest. Shares the trace.
---@param gpu integer?
---@return memlab.Job
function Job:on(gpu)
  local job = setmetatable(tables.copy(self), Job)
  job.track, job.device = traces.find_track(job.op, job.trace, gpu)
  job.is_gpu_given = gpu ~= nil
  if job.recorded then
    job.settings = scripts.replay_settings(job.recorded, job.device)
    job.run = tables.copy(job.run, { gpu = job.device.index })
  else
    job.verification = commands.check_model(job.trace, job.track, job.device, self.settings)
    job.settings = commands.with_version(self.settings, job.verification, job.device)
    job.settings.policy = self.settings.policy or job.device.policy
  end
  return job
end

---Both at once.
---@param op string
---@param source memlab.Trace|string
---@param given memlab.JobSettings
---@param ... string
---@return memlab.Job
function jobs.open(op, source, given, ...)
  return jobs.load(op, source, given, ...):on(given.gpu)
end

---Frees a trace that the job loaded, without waiting for the collector.
function Job:close()
  if self.owns_trace then
    internal.trace.close(self.trace)
  end
end

---Calls `fn(job, ...)`, and then closes the job.
---@generic T
---@param job memlab.Job
---@param fn fun(job: memlab.Job, ...: any): T
---@param ... any
---@return T
function jobs.using(job, fn, ...)
  return (errors.finally(function()
    job:close()
  end, fn, job, ...))
end

---A script's run, with a change to its settings or its `params`.
---@param change table<string, any>
---@return memlab.ScriptRun
function Job:run_with(change)
  local forced = settings.merge(self.run.settings, tables.pick(change, commands.POOL_KEYS))
  forced.policy = forced.policy or change.options and self.settings.policy
  local params = tables.copy(self.run.params or {}, change.params)
  return tables.copy(self.run, { settings = forced, params = params }) --[[@as memlab.ScriptRun]]
end

---The job's outcome under each change to its settings.
---@param changes table<string, any>[]
---@param on_outcome memlab.OnOutcome?
---@param stops_at_failure boolean? Lets a replay's figures end at its first failure.
---@return memlab.Outcome[]
function Job:try(changes, on_outcome, stops_at_failure)
  local each = {}
  for position, change in ipairs(changes) do
    each[position] = self.run and self:run_with(change) or settings.merge(self.settings, change)
  end
  if self.run then
    return reruns.try(each, self.threads, on_outcome)
  end
  local how =
    { threads = self.threads, on_outcome = on_outcome, stops_at_failure = stops_at_failure }
  return play(self.trace, self.track, each, how)
end

---Its outcome as it was given. Raises if its settings are wrong.
---@return memlab.Outcome
function Job:outcome()
  if not self.known_outcome then
    local outcome = play(self.trace, self.track, { self.settings }, { threads = 1 })[1]
    if outcome.error then
      errors.raise(self.op, "%s", outcome.error)
    end
    outcome.fits = self.has_finished or not self.is_script and outcome.fits
    self.known_outcome = outcome
  end
  return self.known_outcome
end

---The outcomes of its own options and of others, all from one start: a recorded layout goes with
---only some. `on_outcome` gets its own at position 0.
---@param others string[]
---@param on_outcome memlab.OnOutcome?
---@return memlab.Outcome own
---@return memlab.Outcome[]
function Job:compare(others, on_outcome)
  local changes, replays_own = {}, self.device.has_segments and not self.settings.from_empty
  for position, options in ipairs(others) do
    changes[position] = { options = options, from_empty = true }
  end
  on_outcome = on_outcome or function() end
  if not replays_own then
    on_outcome(0, self:outcome())
    return self:outcome(), self:try(changes, on_outcome)
  end

  table.insert(changes, 1, { from_empty = true })
  local outcomes = self:try(changes, function(position, outcome)
    on_outcome(position - 1, outcome)
  end)
  return table.remove(outcomes, 1), outcomes
end

---A built-in policy's name, or the path of one that is written in Lua.
---@return string
function Job:policy()
  local policy = self.settings.policy
  return policies.is_path(policy) and policy or self:outcome().policy
end

---About how much work one try is, in events.
---@return integer
function Job:cost()
  return self.is_script and PROCESS_COST + 4 * self.device.ops
    or 1 + self.device.ops + self.device.older_blocks
end

---@return memlab.Demand
function Job:demand()
  self.known_demand = self.known_demand or internal.replay.demand(self.trace, self.track)
  return self.known_demand
end

---Whether it is a recording whose last request failed, so that nothing is known of what follows.
---@return boolean
function Job:ends_at_failure()
  local demand = self:demand()
  return not self.is_script
    and demand.last_failure ~= nil
    and demand.last_failure == demand.last_request
end

return jobs

-- A command as a job. A capture is dear, so other settings are tried by replaying its requests,
-- unless the program has been seen to react to a failure.
local captures = require "memlab.job.capture"
local commands = require "memlab.job.capture.command"
local errors = require "memlab.errors"
local gpus = require "memlab.job.gpus"
local json = require "memlab.json"
local options = require "memlab.options"
local outcomes_of = require "memlab.job.outcomes"
local plan_of = require "memlab.job.capture.plan"
local policies = require "memlab.policy"
local reruns = require "memlab.job.reruns"
local sessions = require "memlab.session"
local settings = require "memlab.settings"
local tables = require "memlab.tables"
local traces = require "memlab.api.trace"
local warn = require "memlab.warnings"

---The analyses that search settings, and so must know what follows a failure.
local SEARCHES = { fit = true, tune = true }

---What a replay can change without the program's seeing it.
local UNSEEN_VARIABLES = { "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "MEMLAB_FRACTION" }

---A command with the session's settings beneath its own. A configuration that was only found
---describes the card, and not the program's pool.
---@param command memlab.UserCommand
---@return memlab.UserCommand
local function in_session(command)
  local setup = sessions.current.setup
  local found = tables.pick(setup.found or {}, { "capacity", "overhead" })
  local inherited = settings.amend(found, tables.pick(setup.for_recordings, settings.pool_keys))
  return commands.new(
    tables.copy(command, { settings = settings.amend(inherited, command.settings) })
  )
end

---@param plan memlab.CapturePlan
---@param ignored string[] Variables.
---@return string
local function identity(plan, ignored)
  local environment = tables.copy(plan.environment)
  for _, name in ipairs(ignored) do
    environment[name] = nil
  end
  return json.encode(json.escape { plan.words, plan.allows_writes, environment })
end

---@param job memlab.Job
---@param run memlab.CapturedRun
---@param replayed string[]? The command's settings that it was not captured under.
local function adopt(job, run, replayed)
  job.capture, job.trace, job.owns_trace = run, run.trace, run ~= job.command.capture
  job.chosen = tables.pick(job.command.settings, replayed or { "fraction" })
  job.chosen.driver_costs = job.command.settings.driver_costs
  job.is_replayed = replayed ~= nil
  if job.op == "fit" then
    job.chosen.overhead = job.command.settings.overhead
  end
  if not replayed then
    job.has_finished = run.has_finished
  end
end

local POOL_KEYS = { "policy", "options", "limit", "fraction" }

---Adopts an earlier capture if the program cannot tell the difference: it is on the same card, and
---no request fails, then or now.
---@param job memlab.Job
---@param plan memlab.CapturePlan
---@return boolean
local function adopt_earlier(job, plan)
  local earlier = job.command.capture
  if
    not (earlier and captures.is_unconstrained(earlier))
    or identity(earlier.plan, UNSEEN_VARIABLES) ~= identity(plan, UNSEEN_VARIABLES)
  then
    return false
  end
  adopt(job, earlier, POOL_KEYS)
  if policies.is_of_captures(job.chosen.policy) then
    -- What the capture added, such as its version, goes last, as it would in a new one.
    local given = options.values(options.join(earlier.plan.options, plan.options))
    local recorded = traces.info(earlier.trace).devices[1].options or ""
    job.chosen.options = options.join(
      options.replacement(earlier.plan.options, plan.options),
      options.without(recorded, tables.sorted_keys(given))
    )
  end
  return job:across():outcome().ooms == 0
end

---Captures it again where nothing fails, to be replayed on its own card.
---@param job memlab.Job
---@param plan memlab.CapturePlan
local function adopt_whole(job, plan)
  local roomy = { MEMLAB_CAPACITY = ("%d"):format(gpus.VAST_CAPACITY), MEMLAB_FRACTION = false }
  local vast = tables.copy(plan, { environment = tables.copy(plan.environment, roomy) })
  warn(("%s ran out of memory, so it is captured again with room for it all"):format(job.name))
  job:close()
  adopt(job, captures.run(vast), settings.pool_keys)
  job.chosen.capacity, job.has_finished = plan.capacity, nil
end

---@param job memlab.Job
---@param source any
---@param given table<string, any>
local function load(job, source, given)
  job.command = in_session(commands.read(job.op, source, given))
  job.name, job.params = tostring(job.command), job.command.params
  local plan, earlier = plan_of(job.op, job.command, given.card), job.command.capture
  local is_known = earlier and identity(earlier.plan, {}) == identity(plan, {})
  if not is_known and adopt_earlier(job, plan) then
    return
  end

  local run = is_known and earlier or captures.run(plan)
  local is_own_pool = policies.is_of_captures(job.command.settings.policy)
  adopt(job, run, not is_own_pool and POOL_KEYS or nil)
  local is_search = SEARCHES[job.op] and not given.max
  job.can_react = is_search and is_own_pool and run.has_finished and run.ooms > 0 or false
  local needs_whole = not is_own_pool or is_search and not job.can_react
  if needs_whole and run.ooms > 0 and captures.has_verdict(run) then
    adopt_whole(job, plan)
  end
  if job.op ~= "capture" then
    captures.check(job.op, job.capture)
  end
end

---@param job memlab.Job
---@param changes table<string, any>[]
---@param how memlab.OutcomeOptions
---@return memlab.JobOutcome[]
local function try(job, changes, how)
  if not (job.can_react or tables.pluck(changes, "params")[1]) then
    return outcomes_of(job.gpus, changes, how)
  end
  local tries = tables.map(changes, function(change)
    local is_size = type(change.capacity) == "number"
    return {
      command = commands.with(job.command, change),
      card = is_size and job.capture.plan.card or nil,
      gpu = job.only_gpu,
    }
  end)
  return reruns.capture(tries, job.threads, function(position, outcome)
    if outcome.bad_input then
      errors.raise(job.op, "%s", outcome.error)
    elseif how.on_outcome then
      how.on_outcome(position, outcome)
    end
  end)
end

---@type memlab.JobKind
return {
  name = "command",
  noun = "program",
  keys = commands.option_keys,

  accepts = function(source)
    return type(source) == "table"
  end,

  load = load,

  select_gpus = function(job, index)
    job.gpus, job.only_gpu = gpus.of(job.op, job.trace, index, job.chosen), index
  end,

  try = try,

  given_capacity = function(job)
    return job.command.settings.capacity
  end,

  cost = function(events)
    return events
  end,
}

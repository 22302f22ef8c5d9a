-- Scripts as jobs. One may react to a failed request, so it is run again for each setting. Its
-- figures come from a replay of that run, and so mean what a recording's do.
local devices = require "memlab.devices"
local errors = require "memlab.errors"
local experiment = require "memlab.experiment"
local native = require "memlab.native"
local params = require "memlab.params"
local play = require "memlab.analysis.trials"
local settings = require "memlab.settings"
local tables = require "memlab.tables"
local traces = require "memlab.trace"

local ml = native.api
local scripts = {}

---@class memlab.ScriptRun
---@field path string
---@field params table<string, any>?
---@field settings table<string, any>? They override even those that the script gives its devices.
---@field gpu integer?

---@class memlab.RecordedRun
---@field trace memlab.Trace
---@field session memlab.Session
---@field policies table<string, string> As each device was given it, by the device's name.
---@field has_finished boolean
---@field problem any What it raised, if not.
---@field has_run_out boolean Whether it stopped for want of memory, in whatever words.

---@class memlab.ScriptOutcome: memlab.Outcome
---@field gpu integer? Whose figures these are, if the script used several devices.
---@field last_words string? The error of its own that it raised after its last request failed.

---@param path string
---@return boolean
function scripts.is_script(path)
  return path:lower():find "%.lua$" ~= nil
end

---@param trace memlab.Trace
---@return boolean
local function ends_at_failure(trace)
  for track, device in ipairs(traces.info(trace).devices) do
    local demand = device.ooms > 0 and native.internal.replay.demand(trace, track)
    if demand and demand.last_failure == demand.last_request then
      return true
    end
  end
  return false
end

---Calls `fn(...)` with the random numbers of a new Lua state, so that every run gets the same. The
---caller's then go on, from a seed of their own making.
---@param fn function
---@param ... any
---@return any ...
local function with_fresh_randomness(fn, ...)
  local next_seed = math.random(2 ^ 53)
  math.randomseed(0)
  return errors.finally(function()
    math.randomseed(next_seed)
  end, fn, ...)
end

---Runs a script in this process, on the session's devices. Raises only if it cannot be loaded.
---@param op string
---@param path string
---@param session memlab.Session
---@return memlab.RecordedRun
function scripts.record_in(op, path, session)
  local script, load_fault = experiment.load(path)
  if not script then
    errors.raise(op, "%s", load_fault)
  end ---@cast script function
  local trace, has_finished, problem =
    with_fresh_randomness(ml.trace.record, pcall, experiment.run_in, session, script, path, {})
  local may_have_given_up = not (has_finished or native.internal.is_interrupted())
  return {
    trace = trace,
    session = session,
    policies = {},
    has_finished = has_finished,
    problem = not has_finished and problem or nil,
    has_run_out = errors.is_out_of_memory(problem) or may_have_given_up and ends_at_failure(trace),
  }
end

---The same on simulated devices, under the run's settings.
---@param op string
---@param run memlab.ScriptRun
---@return memlab.RecordedRun
function scripts.record(op, run)
  local session, policies = experiment.new_session { params = run.params, backend = "sim" }, {}
  function session.overrule(chosen)
    if chosen.name ~= devices.HOST.name then
      chosen = settings.inherit(chosen, tables.copy(run.settings or {}, { backend = "sim" }))
      chosen.index = nil
    end
    policies[chosen.name] = chosen.policy
    return chosen
  end
  return tables.copy(scripts.record_in(op, run.path, session), { policies = policies })
end

---Why a run's parameters are wrong, if they are.
---@param recorded memlab.RecordedRun
---@return string?
function scripts.parameter_fault(recorded)
  if errors.is_usage(recorded.problem) then
    return tostring(recorded.problem)
  end
  local has_declared = recorded.has_finished or recorded.has_run_out
  return has_declared and params.undeclared_override(recorded.session) or nil
end

---The settings under which a replay repeats the run. A trace names no file as its policy.
---@param recorded memlab.RecordedRun
---@param device memlab.TrackInfo
---@return table<string, any>
function scripts.replay_settings(recorded, device)
  return { policy = recorded.policies[device.name] or device.policy, options = device.options }
end

---@param recorded memlab.RecordedRun
---@param run memlab.ScriptRun
---@return memlab.Outcome
local function figures_of(recorded, run)
  if not traces.info(recorded.trace).devices[1] then -- Its figures are then an idle device's.
    local gpu = ml.device(tables.copy(run.settings or {}, { backend = "sim" }))
    recorded.policies[gpu:name()] = run.settings and run.settings.policy
    recorded.trace = ml.trace.record(gpu.reset_peak_memory_stats, gpu)
  end
  local track, device = traces.find_track("gpu", recorded.trace, run.gpu)
  local chosen = scripts.replay_settings(recorded, device)
  local outcome = play(recorded.trace, track, { chosen }, { threads = 1 })[1]
  return tables.copy(outcome, { gpu = traces.info(recorded.trace).devices[2] and device.index })
end

---A script fits if it ends well, even after failures that it caught.
---@param run memlab.ScriptRun
---@return memlab.ScriptOutcome
function scripts.outcome_of(run)
  local is_loaded, recorded = pcall(scripts.record, "run", run)
  if not is_loaded then
    return { fits = false, error = errors.cause(recorded), bad_input = "script" } --[[@as any]]
  end
  local problem, session = recorded.problem, recorded.session
  local has_figures, figures = pcall(figures_of, recorded, run)
  local outcome = has_figures and figures or { error = errors.cause(figures), bad_input = "gpu" }
  ---@cast outcome memlab.ScriptOutcome
  local fault = scripts.parameter_fault(recorded)
  if fault then
    outcome.error, outcome.bad_input = fault, errors.is_usage(problem) and "value" or "name"
  elseif not recorded.has_finished and not recorded.has_run_out then
    outcome.error, outcome.bad_input = tostring(problem), nil
  elseif not recorded.has_finished and not errors.is_out_of_memory(problem) then
    outcome.last_words = tostring(problem)
  end
  outcome.fits = recorded.has_finished and not outcome.error
  outcome.params, outcome.results = session.params, tables.as_object(session.results)
  outcome.result_order = session.result_order
  return outcome
end

return scripts

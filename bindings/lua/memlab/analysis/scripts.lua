-- Scripts as jobs. One may react to a failed request, so it is run again for each setting. Its
-- figures come from a replay of that run, and so mean what a recording's do.
local devices = require "memlab.devices"
local errors = require "memlab.errors"
local experiment = require "memlab.experiment"
local json = require "memlab.json"
local native = require "memlab.native"
local params = require "memlab.params"
local play = require "memlab.analysis.trials"
local sessions = require "memlab.session"
local settings = require "memlab.settings"
local tables = require "memlab.tables"
local traces = require "memlab.trace"
local workers = require "memlab.workers"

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

---@param path string
---@return boolean
function scripts.is_script(path)
  return path:lower():find "%.lua$" ~= nil
end

---Runs a script in this process, on simulated devices. Raises only if it cannot be loaded.
---@param op string
---@param run memlab.ScriptRun
---@return memlab.RecordedRun
function scripts.record(op, run)
  local script, load_fault = experiment.load(run.path)
  if not script then
    errors.raise(op, "%s", load_fault)
  end ---@cast script function
  local session, policies = experiment.new_session { params = run.params, backend = "sim" }, {}
  function session.overrule(chosen)
    if chosen.name ~= devices.HOST.name then
      chosen = settings.inherit(chosen, tables.copy(run.settings or {}, { backend = "sim" }))
      chosen.index = nil
    end
    policies[chosen.name] = chosen.policy
    return chosen
  end

  local trace, has_finished, problem =
    ml.trace.record(pcall, experiment.run_in, session, script, run.path, {})
  return {
    trace = trace,
    session = session,
    policies = policies,
    has_finished = has_finished,
    problem = not has_finished and problem or nil,
  }
end

---Why a run's parameters are wrong, if they are.
---@param recorded memlab.RecordedRun
---@return string?
function scripts.parameter_fault(recorded)
  if errors.is_usage(recorded.problem) then
    return tostring(recorded.problem)
  end
  local has_declared = recorded.has_finished or errors.is_out_of_memory(recorded.problem)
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
  return play(recorded.trace, track, { chosen }, { threads = 1 })[1]
end

---A script fits if it ends well, even after failures that it caught.
---@param run memlab.ScriptRun
---@return memlab.Outcome
local function outcome_of(run)
  local is_loaded, recorded = pcall(scripts.record, "run", run)
  if not is_loaded then
    return { fits = false, error = errors.cause(recorded), bad_input = "script" } --[[@as any]]
  end
  local problem, session = recorded.problem, recorded.session
  local has_figures, figures = pcall(figures_of, recorded, run)
  local outcome = has_figures and figures or { error = errors.cause(figures), bad_input = "gpu" }
  local fault = scripts.parameter_fault(recorded)
  if fault then
    outcome.error, outcome.bad_input = fault, errors.is_usage(problem) and "value" or "name"
  elseif not recorded.has_finished and not errors.is_out_of_memory(problem) then
    outcome.error, outcome.bad_input = tostring(problem), nil
  end
  outcome.fits = recorded.has_finished and not outcome.error
  outcome.params, outcome.results = session.params, tables.as_object(session.results)
  outcome.result_order = session.result_order
  return outcome
end

---The flags and the configuration, in a form that JSON can hold: a device may have two keys.
---@param setup memlab.Setup
---@return table
local function pack_setup(setup)
  local entries, entry_of = {}, {}
  for _, key in ipairs(tables.sorted_keys(setup.listed)) do
    local chosen = setup.listed[key]
    if not entry_of[chosen] then
      entry_of[chosen] = { settings = chosen, keys = {} }
      entries[#entries + 1] = entry_of[chosen]
    end
    table.insert(entry_of[chosen].keys, key)
  end
  return { defaults = setup.defaults, listed = entries }
end

---@param packed table
---@return memlab.Setup
local function unpack_setup(packed)
  local listed = {}
  for _, entry in ipairs(packed.listed) do
    for _, key in ipairs(entry.keys) do
      listed[key] = entry.settings
    end
  end
  return { defaults = packed.defaults, listed = listed, params = {} }
end

---A worker's side of `try`. The path stands apart, since it need not be UTF-8.
---@param path string
---@param request string
---@return string answer
function scripts.serve(path, request)
  local run = assert(json.decode(request))
  sessions.current = sessions.new(unpack_setup(run.setup), 0, false)
  experiment.search_folder "."
  run.path = path
  return json.encode(outcome_of(run))
end

---@param worker memlab.Worker
---@return memlab.Outcome
local function hear(worker)
  local answer, ending = workers.finish(worker)
  return json.decode(answer)
    or { fits = false, error = "the script ended its process: " .. (ending or "exit status 0") }
end

---Makes each run in a process of its own, whose output is discarded.
---@param runs memlab.ScriptRun[]
---@param threads integer How many at once.
---@param on_outcome memlab.OnOutcome? Called in the order that they end.
---@return memlab.Outcome[]
function scripts.try(runs, threads, on_outcome)
  local setup = pack_setup(sessions.current.setup)
  local outcomes, running, positions, begun = {}, {}, {}, 0
  return errors.finally(function()
    for _, worker in ipairs(running) do
      workers.stop(worker)
    end
  end, function()
    for _ = 1, #runs do
      while #running < threads and begun < #runs do
        begun = begun + 1
        local request = json.encode(tables.copy(runs[begun], { setup = setup }))
        local worker = workers.start("worker", runs[begun].path, request)
        running[#running + 1], positions[worker] = worker, begun
      end
      local ready = workers.await_any(running)
      local position, outcome = positions[running[ready]], hear(running[ready])
      table.remove(running, ready)
      outcomes[position] = outcome
      if on_outcome then
        on_outcome(position, outcome)
      end
    end
    return outcomes
  end)
end

return scripts

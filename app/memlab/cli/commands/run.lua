local errors = require "memlab.errors"
local experiment = require "memlab.api.experiment"
local failures = require "memlab.cli.failure"
local flags = require "memlab.cli.flags"
local gauges = require "memlab.api.gauges"
local ml = require "memlab"
local modules = require "memlab.modules"
local native = require "memlab.native"
local outputs = require "memlab.outputs"
local params = require "memlab.api.params"
local process = require "memlab.process"
local report = require "memlab.api.report"
local runner = require "memlab.cli.runner"
local setup = require "memlab.cli.setup"
local status = require "memlab.cli.status"
local tables = require "memlab.tables"
local tasks = require "memlab.api.tasks"
local traces = require "memlab.api.trace"
local warn = require "memlab.warnings"

---@alias memlab.Failure { kind: string, message: string }

---Calls `fn`, which only a failing driver or disk or an interrupt can stop, and tells the user
---if one does.
---@param fn function
---@param ... any
---@return any result
---@return memlab.Failure?
local function attempt(fn, ...)
  local succeeded, result = pcall(fn, ...)
  if succeeded then
    return result
  end
  failures.print(result)
  return nil, { kind = "error", message = tostring(result) }
end

---A script may try hundreds of devices in turn.
local CLOSED_DEVICES_DRAWN = 8

local LONGEST_REASON = 500

---@type table<memlab.DeviceReport, string?>
local pictures = {}

---Has each device drawn as its statistics are taken, since it may be closed by the end.
---@param session memlab.Session
local function draw_devices(session)
  local closed_count = 0
  function session.on_device_report(device, made)
    local was_used = made.lifetime_peaks.peak_requested_bytes + made.stats.num_oom > 0
    closed_count = closed_count + (was_used and made.closed and 1 or 0)
    if was_used and not (made.closed and closed_count > CLOSED_DEVICES_DRAWN) then
      local when = made.closed and "when closed" or "at the end"
      pictures[made] = require("memlab.view.pictures.draw").device(device, when)
    end
  end
end

---@param session memlab.Session
---@param given table<string, any>
---@param failure memlab.Failure?
---@return memlab.Failure?
local function print_report(session, given, failure)
  local outcome, reading_failure = attempt(report.of_session, session)
  failure = failure or reading_failure
  if not given.interactive then
    local _, closing_failure = attempt(session.close_devices_after, session, 0)
    failure = failure or closing_failure
  end

  if given.json then
    process.divert_stdout(false)
    runner.print_json(tables.copy(outcome or {}, { error = failure }))
    process.divert_stdout(true)
  elseif outcome then
    io.stdout:write(require "memlab.view.answers.run"(outcome, session.result_order, pictures))
  end
  return failure
end

local function close_forgotten_scopes()
  if native.internal.scope_depth() > 0 then
    warn("the script never closed these scopes: " .. ml.error_context.trace())
    native.internal.close_scopes_above(0)
  end
end

---os.exit would end the process with no report.
---@param before_exit fun(code: any): integer? It may give another exit status.
local function report_on_exit(before_exit)
  local exit = os.exit
  rawset(os, "exit", function(...)
    rawset(os, "exit", exit)
    local overruling_status = before_exit((...))
    if overruling_status then
      return exit(overruling_status)
    end
    return exit(...)
  end)
  return function()
    rawset(os, "exit", exit)
  end
end

---@param given table<string, any>
---@param script function
---@return integer status
---@return memlab.Failure?
local function run_script(given, script)
  process.on_interrupt(given.interactive and "raise" or "raise_or_exit")
  local succeeded, problem =
    xpcall(experiment.call, errors.annotate, script, given.script, given.args, _G)
  local was_interrupted = process.take_interrupt()
  process.on_interrupt "exit"
  if (succeeded or problem == params.REFUSED) and not was_interrupted then
    return status.OK
  elseif errors.is_usage(problem) then
    error(problem)
  end

  problem = succeeded and "interrupted" or problem
  failures.print(problem)
  local kind = errors.is_out_of_memory(problem) and "out_of_memory" or "error"
  return was_interrupted and status.INTERRUPTED or status.FAILED,
    { kind = was_interrupted and "interrupted" or kind, message = failures.message(problem) }
end

---`batch=16` with no --arg before it is only an argument, which most scripts ignore.
---@param session memlab.Session
---@param arguments string[]
local function warn_of_bare_overrides(session, arguments)
  for _, argument in ipairs(arguments) do
    if session.params[argument:match "^([^=]+)="] ~= nil then
      warn(("'%s' sets no parameter unless --arg stands before it"):format(argument))
    end
  end
end

---Why a run stopped early, unless its trace shows that by a failed request.
---@param trace memlab.Trace
---@param failure memlab.Failure?
---@return string?
local function why_stopped(trace, failure)
  local is_out_of_memory = failure and failure.kind == "out_of_memory"
  if is_out_of_memory and tables.largest(traces.info(trace).devices, "ooms") > 0 then
    return nil
  end
  return failure and (failure.message:match "[^%z\n]+" or failure.kind):sub(1, LONGEST_REASON)
end

---@param path string
---@param script string
---@return memlab.Output
local function start_recording(path, script)
  local is_sound, output = pcall(function()
    return outputs.check("run", path, { script }, (native.internal.trace.output_format(path)))
  end)
  if not is_sound then
    errors.usage("--record: %s", errors.cause(output))
  end
  native.internal.trace.record()
  return output
end

---@param output memlab.Output
---@param listener memlab.Unpooled
---@param stop memlab.Failure?
---@return boolean is_saved
local function save_recording(output, listener, stop)
  local _, failure = attempt(function()
    local trace = native.internal.trace.stop_recording()
    listener.annotate(trace, why_stopped(trace, stop))
    output:check()
    trace:save(output.path)
  end)
  return not failure
end

---@param given table<string, any>
---@return integer
local function run(given)
  local session = setup.start_session(given, { finds_config = true, keeps_history = true })
  local script, problem = experiment.load(given.script)
  if not script and flags.names_recording(given.script) then
    errors.usage("%s; to play a recording, use `memlab replay`", problem)
  elseif not script then
    errors.usage("%s", problem)
  end ---@cast script function
  modules.search "."
  process.divert_stdout(given.json)
  if not given.json then
    draw_devices(session)
  end

  local listener = traces.unpooled()
  local output = given.record and start_recording(given.record, given.script)
  local restore_exit = report_on_exit(function(code)
    tasks.warn_of_rest()
    local has_failed = code ~= nil and code ~= true and code ~= 0
    local stop = { kind = "error", message = ("os.exit(%s)"):format(tostring(code)) }
    local is_saved = not output or save_recording(output, listener, has_failed and stop or nil)
    collectgarbage() -- Frees the trace, since an exit runs no finalisers.
    print_report(session, given)
    return not is_saved and status.BAD_INPUT or nil
  end)
  local exit_status, failure = gauges.listen(listener, run_script, given, script)
  tasks.cancel(0)
  restore_exit()
  warn_of_bare_overrides(session, given.args)
  local undeclared = not failure and params.undeclared_override(session)
  if undeclared then
    errors.usage("--arg: %s", undeclared)
  end
  if not given.interactive then
    close_forgotten_scopes()
  end
  local is_saved = not output or save_recording(output, listener, failure)
  if print_report(session, given, failure) and not failure then
    exit_status = status.FAILED
  end
  exit_status = is_saved and exit_status or status.BAD_INPUT

  return given.interactive and require "memlab.cli.prompt"() or exit_status
end

---@type memlab.Command
return {
  synopsis = "SCRIPT [ARGS]",
  summary = "Run an experiment and print its telemetry.",
  description = "Runs an experiment and prints its telemetry. Reads memlab.yaml if the "
    .. "working folder has one.",
  example = "memlab run scripts/train_step.lua --policy pytorch --arg batch=16",
  arguments = {
    { "script", "A Lua file, or - for standard input." },
    { "args", "The script's own `arg`. Put -- before any that start with a dash.", count = "*" },
  },
  flags = {
    { "--json", "Prints one JSON object. What the script prints goes to standard error." },
    { "--record FILE", "Saves a trace of the run, even after a failure." },
    { "-i --interactive", "Then opens the prompt on the live devices, even after a failure." },
  },
  inputs = "session",
  run = run,
}

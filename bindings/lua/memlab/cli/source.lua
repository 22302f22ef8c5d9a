-- The TRACE of a command: a file in any format, or a script, which is run and recorded.
local commands = require "memlab.trace.commands"
local errors = require "memlab.errors"
local experiment = require "memlab.experiment"
local flags = require "memlab.cli.flags"
local ml = require "memlab"
local modules = require "memlab.modules"
local native = require "memlab.native"
local params = require "memlab.params"
local process = require "memlab.process"
local progress = require "memlab.progress"
local scripts = require "memlab.analysis.scripts"
local setup = require "memlab.cli.setup"
local status = require "memlab.cli.status"
local tables = require "memlab.tables"
local traces = require "memlab.trace"
local warn = require "memlab.warnings"

local source = {}

source.TRACE_HELP = "A snapshot, an RMM log, a .trace or a .lua script; - for standard input."

local TAKES_EVERY_GPU = { info = true, verify = true, convert = true, report = true }

---@param parser argparse.Parser
---@param command string
local function add_shared_flags(parser, command)
  local default = TAKES_EVERY_GPU[command] and "all" or "the one that failed, else the busiest"
  parser:option("--gpu", ("Which GPU. Default: %s."):format(default)):argname "N"
  parser:flag("--json", "Prints one JSON object.")
end

---@param command string
---@param description string
---@param example string
---@return argparse.Parser
function source.parser(command, description, example)
  local parser = flags.parser(command, description, example)
  parser:argument("trace", source.TRACE_HELP)
  add_shared_flags(parser, command)
  return parser
end

---For a command that tries many settings. It adds its own arguments.
---@param command string
---@param description string
---@param example string
---@return argparse.Parser
function source.analysis_parser(command, description, example)
  local parser = flags.parser(command, description, example)
  add_shared_flags(parser, command)
  parser:option("--threads -j --jobs", "How many at once. Default: one for each core."):argname "N"
  return parser
end

---Calls `fn`, any failure of which is the fault of the input or of a flag, or else of a script.
---@param fn function
---@param ... any
---@return any
function source.attempt(fn, ...)
  local succeeded, result = pcall(progress.during, "", fn, ...)
  if succeeded then
    return result
  elseif process.take_interrupt() then
    io.stderr:write "memlab: interrupted\n"
    error { status = status.INTERRUPTED }
  elseif errors.is_scripts(result) then
    require("memlab.cli.failure").print(result.cause)
    error { status = status.NO }
  end
  errors.usage("%s", errors.cause(result))
end

---The same for a function that may run scripts, whose output then goes to standard error.
---@param fn function
---@param ... any
---@return any
function source.analyse(fn, ...)
  process.divert_stdout(true)
  local result = source.attempt(fn, ...)
  process.divert_stdout(false)
  return result
end

---@param flag string
---@param word string?
---@param meaning string
---@return integer?
function source.whole_number(flag, word, meaning)
  if word and not word:find "^%d+$" then
    errors.usage("%s: '%s' is not %s", flag, word, meaning)
  end
  return tonumber(word) --[[@as integer?]]
end

---Starts the session of an analysis, and gives its flags as the settings of its Lua function.
---@param given table<string, any> The parsed flags.
---@param paths string[]? Its inputs, if they are known.
---@return table<string, any>
function source.settings_of(given, paths)
  local script_count = 0
  for _, path in ipairs(paths or {}) do
    script_count = script_count + (scripts.is_script(path) and 1 or 0)
  end
  if paths and script_count == 0 and given.arg[1] then
    errors.usage("--arg: only a script has parameters, and %s is a recording", paths[1])
  end
  local options = { finds_config = true, keeps_history = false, defers_options = script_count == 0 }
  local session = setup.start_session(given, options)
  modules.search "."
  return tables.copy(tables.pick(given, commands.POOL_KEYS), {
    gpu = source.whole_number("--gpu", given.gpu, "the index of a GPU"),
    threads = source.whole_number("--threads", given.threads, "a number of threads"),
    params = next(session.setup.params) and session.setup.params,
  })
end

---A script that runs out of memory has still made a trace, which shows that.
---@param path string
---@param overrides table<string, any>
---@return memlab.Trace
local function record_script(path, overrides)
  modules.search "."
  local session = experiment.new_session { params = overrides }
  local recorded =
    source.analyse(progress.during, "running " .. path, scripts.record_in, "run", path, session)
  local problem = recorded.problem
  local undeclared = recorded.has_finished and params.undeclared_override(session)
  if undeclared then
    errors.usage("--arg: %s", undeclared)
  elseif errors.is_usage(problem) then
    error(problem)
  elseif not recorded.has_finished and not errors.is_out_of_memory(problem) then
    require("memlab.cli.failure").print(problem)
    error { status = status.NO }
  end
  return recorded.trace
end

---Starts the session, in which a recording's policy is the default, and gives the trace.
---@param given table<string, any> The parsed flags. Their `gpu` becomes a number.
---@return memlab.Trace
function source.open(given)
  local path, options = given.trace, { finds_config = true, keeps_history = false }
  given.gpu = source.whole_number("--gpu", given.gpu, "the index of a GPU")
  if scripts.is_script(path) then
    return record_script(path, setup.start_session(given, options).setup.params)
  elseif given.arg[1] then
    errors.usage("--arg: only a script has parameters, and %s is a recording", path)
  end

  local trace = source.attempt(ml.trace.load, path)
  local info = traces.info(trace)
  for _, warning in ipairs(info.warnings) do
    warn(warning)
  end
  if info.devices[1] or given.gpu then
    local track = source.attempt(traces.find_track, "gpu", trace, given.gpu)
    options.policy = info.devices[track].policy
  end
  setup.start_session(given, options)
  return trace
end

---@param value table
function source.print_json(value)
  native.internal.print_json(value, tables.sorted_keys)
end

---What stands for nil where JSON must have the key.
source.NULL = 0 / 0

return source

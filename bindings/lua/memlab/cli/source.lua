-- The TRACE of a command: a file in any format, or a script, which is run and recorded.
local errors = require "memlab.errors"
local experiment = require "memlab.experiment"
local flags = require "memlab.cli.flags"
local ml = require "memlab"
local native = require "memlab.native"
local process = require "memlab.process"
local setup = require "memlab.cli.setup"
local status = require "memlab.cli.status"
local tables = require "memlab.tables"
local traces = require "memlab.trace"
local warn = require "memlab.warnings"

local source = {}

source.HOW_TO_RECORD = "To record events, call torch.cuda.memory._record_memory_history() before "
  .. "the work, and torch.cuda.memory._dump_snapshot(path) after it."

---@param command string
---@param description string
---@param example string
---@return argparse.Parser
function source.parser(command, description, example)
  local parser = flags.parser(command, description, example)
  parser:argument(
    "trace",
    "A snapshot, an RMM log, a .trace or a .lua script; - for standard input."
  )
  parser:option("--gpu", "Which GPU. Default: the one that failed, else the busiest."):argname "N"
  parser:flag("--json", "Prints one JSON object.")
  return parser
end

---Calls `fn`, any failure of which is the fault of the input or of a flag.
---@param fn function
---@param ... any
---@return any
function source.attempt(fn, ...)
  local succeeded, result = pcall(fn, ...)
  if not succeeded then
    errors.usage("%s", (tostring(result):gsub("^[%a_]+: ", "")))
  end
  return result
end

---A script that runs out of memory has still made a trace, which shows that.
---@param path string
---@param params table<string, any>
---@return memlab.Trace
local function record_script(path, params)
  local _, load_fault = experiment.load(path)
  if load_fault then
    errors.usage("%s", load_fault)
  end
  experiment.search_folder "."
  process.divert_stdout(true)
  local trace, succeeded, problem = ml.trace.record(pcall, ml.run, path, { params = params })
  process.divert_stdout(false)
  if errors.is_usage(problem) then
    error(problem)
  elseif not succeeded and tostring(problem):find "^run: unknown parameter" then
    errors.usage("--arg: %s", (problem:gsub("^run: ", "")))
  elseif not succeeded and not errors.is_out_of_memory(problem) then
    require("memlab.cli.failure").print(problem)
    error { status = status.NO }
  end
  return trace
end

---Starts the session, in which a recording's policy is the default, and gives the trace.
---@param given table<string, any> The parsed flags. Their `gpu` becomes a number.
---@return memlab.Trace
function source.open(given)
  local path, options = given.trace, { finds_config = true, keeps_history = false }
  if given.gpu and not given.gpu:find "^%d+$" then
    errors.usage("--gpu: '%s' is not the index of a GPU", given.gpu)
  end
  given.gpu = tonumber(given.gpu)
  if path:lower():find "%.lua$" then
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

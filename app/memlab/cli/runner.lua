-- Runs a command: all that is the same for each, from its words to its exit status.
local commands = require "memlab.cli.commands"
local failure = require "memlab.cli.failure"
local flags = require "memlab.cli.flags"
local native = require "memlab.native"
local process = require "memlab.process"
local sessions = require "memlab.session"
local status = require "memlab.cli.status"
local tables = require "memlab.tables"
local warn = require "memlab.warnings"

---A command is such a table, in a file of commands/ that has a row in commands/init.lua.
---Its functions are called in the order of the fields. `given` is the parsed command line.
---@class memlab.Command
---@field name string? Its row's, once it is loaded.
---@field synopsis string? Its arguments, in `memlab --help`.
---@field summary string Its line there.
---@field description string
---@field example string
---@field arguments memlab.Argument[]?
---@field flags memlab.Flag[]? Besides those that its inputs bring.
---@field captures boolean? Whether it has the flags of a capture, though no argument is a command.
---@field compares boolean? Whether it may be given two commands.
---@field takes_others boolean? Words that it does not know go to `given.others`.
---What it works on, which brings flags and gives `run` its input. "trace": the trace that TRACE
---names. "jobs": settings for an analysis of its arguments. "session": none, for `run` starts that.
---@field inputs "trace"|"jobs"|"session"|nil
---@field settings string[]? For "jobs": its own flags that go into the settings.
---@field is_interruptible boolean? Whether `run` answers Ctrl-C with what it has so far.
---@field prepare? fun(given: table) Before anything is read: refuses flags that clash, say.
---@field outputs? fun(given: table): any Refuses a file that must not be written, before any work.
---@field open? fun(given: table): any Starts the session, in place of what `inputs` does.
---Gives the result, and any detail that is not for JSON. With no `render`, it gets only `given`,
---prints for itself and gives the exit status.
---@field run fun(given: table, input: any, output: any): any, any
---@field warnings? fun(result: any, given: table): string[] Default: `result.warnings`.
---@field render? fun(result: any, detail: any, given: table): string
---@field json? fun(result: any): table What --json prints, if not the very result.
---@field status? fun(result: any, detail: any): integer Default: OK.

local runner = {}

---@param value table
function runner.print_json(value)
  local config = sessions.current.setup.config
  native.internal.print_json(tables.copy(value, { config = config }), tables.sorted_keys)
end

---Standard output is for the answer, so what a job's script prints goes to standard error.
---@param command memlab.Command
---@param given table<string, any>
---@param ... any
---@return any result
---@return any detail
---@return boolean was_interrupted
local function work(command, given, ...)
  process.on_interrupt(command.is_interruptible and "raise_or_exit" or "exit")
  process.divert_stdout(command.inputs == "jobs")
  local result, detail = failure.attempt(command.run, given, ...)
  process.divert_stdout(false)
  local was_interrupted = process.take_interrupt()
  process.on_interrupt "exit"
  return result, detail, was_interrupted
end

---What loads now stays to the end and runs once, so to collect it would only cost time.
---@param name string
---@param words string[]
---@return memlab.Command
---@return table<string, any> given
local function load_and_parse(name, words)
  collectgarbage "stop"
  local command = commands.load(name)
  local given = flags.parse(command, words)
  collectgarbage "restart"
  return command, given
end

---@param name string
---@param words string[]
---@return integer status
function runner.run(name, words)
  local command, given = load_and_parse(name, words)
  if command.prepare then
    command.prepare(given)
  end
  local output = command.outputs and failure.attempt(command.outputs, given)
  if not command.render then
    return (command.run(given))
  end
  local input = command.inputs and require("memlab.cli.inputs").open(command, given)

  local result, detail, was_interrupted = work(command, given, input, output)
  local warnings = command.warnings and command.warnings(result, given) or result.warnings
  for _, warning in ipairs(warnings or {}) do
    warn(warning)
  end
  if given.json then
    runner.print_json(command.json and command.json(result) or result)
  else
    io.stdout:write(command.render(result, detail, given))
  end
  local exit_status = command.status and command.status(result, detail) or status.OK
  return was_interrupted and status.INTERRUPTED or exit_status
end

return runner

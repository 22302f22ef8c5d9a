-- The command line: loads only the chosen command, and turns its outcome into an exit status.
local commands = require "memlab.cli.commands"
local errors = require "memlab.errors"
local native = require "memlab.native"
local process = require "memlab.process"
local status = require "memlab.cli.status"
local tables = require "memlab.tables"

local USAGE = [[
Usage: memlab COMMAND [OPTIONS]

GPU memory experiments in Lua, on any Linux machine.

Commands:
%s

Options:
   -h, --help          Show this. `memlab COMMAND --help` describes a command.
   --version           Show the version.

Examples:
   memlab run scripts/train_step.lua --capacity a100-40gb --arg batch=16
   memlab explain job.pickle
]]

---@return string
local function usage()
  local lines = tables.map(commands.all(), function(command)
    return ("   %-19s %s"):format(command.name .. " " .. (command.synopsis or ""), command.summary)
  end)
  return USAGE:format(table.concat(lines, "\n"))
end

---A stray module in the working folder must not stand in for one that memlab or busted asks for.
---@param search_path string
---@return string
local function without_working_folder(search_path)
  return ((";" .. search_path):gsub(";%./[^;]*", ""):gsub("^;", ""))
end

---@param words string[]
---@return integer
local function dispatch(words)
  local command = words[1]
  if command == "help" and words[2] then
    return dispatch { words[2], "--help" }
  elseif command == "help" or command == "--help" or command == "-h" then
    io.write(usage())
    return status.OK
  elseif command == "--version" then
    io.write(("memlab %s (%s)\n"):format(native.version, jit.version))
    return status.OK
  elseif command == nil then
    io.stderr:write(usage())
    return status.BAD_INPUT
  elseif command:find "%.lua$" then
    errors.usage("to run a script, write `memlab run %s`", command)
  elseif command:find "^%-" then
    errors.usage("the command comes before '%s'; see `memlab --help`", command)
  elseif command == "worker" then
    return require "memlab.cli.worker" { unpack(words, 2) }
  elseif not tables.contains(commands.names, command) then
    if require("memlab.cli.flags").names_recording(command) then
      errors.usage("a command comes first, as in `memlab explain %s`", command)
    end
    errors.usage("%s", native.internal.unknown("command", command, commands.names))
  end
  return require("memlab.cli.runner").run(command, { unpack(words, 2) })
end

---@param problem any
---@return any
local function keep_traceback(problem)
  local is_deliberate = type(problem) == "table" and (problem.status or errors.is_usage(problem))
  return is_deliberate and problem or debug.traceback(tostring(problem), 2)
end

---@param words string[] The arguments, with the program's own name at 0.
---@return integer status
return function(words)
  process.on_interrupt "exit"
  -- A bundle names its modules in these, which another Lua that a script starts will not read.
  package.path = without_working_folder(os.getenv "MEMLAB_LUA_PATH" or package.path)
  package.cpath = without_working_folder(os.getenv "MEMLAB_LUA_CPATH" or package.cpath)
  local succeeded, result = xpcall(dispatch, keep_traceback, words)
  if succeeded then
    return result
  end
  local problem = result --[[@as { status: integer? }]]
  if problem.status then
    return problem.status
  end
  require("memlab.cli.failure").print(problem)
  return status.BAD_INPUT
end

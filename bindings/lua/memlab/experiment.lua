-- Running a script.
local errors = require "memlab.errors"
local native = require "memlab.native"
local params = require "memlab.params"
local report = require "memlab.report"
local scopes = require "memlab.scopes"
local sessions = require "memlab.session"
local settings = require "memlab.settings"
local tables = require "memlab.tables"

local internal = native.internal

---@class memlab
local ml = native.api

local MAX_NESTED_RUNS = 64

local experiment = {}

---Only as text, since LuaJIT does not verify bytecode.
---@param path string A file, or "-" for standard input.
---@return function
function experiment.load(path)
  local script, problem = loadfile(path ~= "-" and path or nil, "t")
  if not script then
    errors.usage("%s", problem)
  end
  return script --[[@as function]]
end

---Lets `require` find modules in a folder, after those that are installed.
---@param folder string
function experiment.search_folder(folder)
  package.path = ("%s;%s/?.lua;%s/?/init.lua"):format(package.path, folder, folder)
end

---Calls a loaded script with its own `arg`, beside the modules of its folder.
---@param script function
---@param path string
---@param arguments string[]
---@param globals table
function experiment.call(script, path, arguments, globals)
  globals.arg = tables.copy(arguments, { [0] = path })
  experiment.search_folder(path:match "^(.*)/" or ".")
  setfenv(script, globals)(unpack(arguments))
end

---@class memlab.RunOptions: memlab.Settings
---@field params table<string, any>? Overrides, as `--arg` gives them or already typed.
---@field args string[]? The script's `arg`.

local RUN_KEYS = { "params", "args", unpack(settings.keys) }

---@param options memlab.RunOptions
---@return memlab.Setup
local function nested_setup(options)
  local outer = sessions.current.setup
  local changes = tables.copy(options)
  changes.params, changes.args = nil, nil
  local inherited = tables.copy({ policy = settings.default_policy }, outer.defaults)
  return tables.copy(outer, {
    defaults = settings.merge(inherited, changes),
    params = options.params or {},
  })
end

---Runs a script as `memlab run` does, on devices and a clock of its own, and returns what `--json`
---would print. An error in the script is raised.
---@param path string
---@param options memlab.RunOptions? Its parameters, its arguments and its device's settings.
---@return memlab.Report
function ml.run(path, options)
  options = options or {}
  errors.check_type("run", "the path", path, "string")
  if path:find("\0", 1, true) then
    errors.raise("run", "the path contains a NUL byte")
  end
  errors.check_type("run", "options", options, "table")
  errors.check_keys("run", "key", options, RUN_KEYS)
  errors.check_type("run", "params", options.params or {}, "table")
  errors.check_type("run", "args", options.args or {}, "table")
  if #sessions.outer == MAX_NESTED_RUNS then
    errors.raise("run", "scripts run one another more than %d deep", MAX_NESTED_RUNS)
  end

  local script = experiment.load(path)
  local session = sessions.new(nested_setup(options), #sessions.outer + 1, true)
  local scope_depth, restore_profiler = internal.scope_depth(), scopes.remember_profiler()
  local module_path = package.path
  table.insert(sessions.outer, sessions.current)
  sessions.current = session
  ml.set_current_profiler(nil)

  return errors.finally(function()
    internal.close_scopes_above(scope_depth)
    session:close_devices_after(0)
    sessions.current = table.remove(sessions.outer)
    restore_profiler()
    package.path = module_path
  end, function()
    experiment.call(script, path, options.args or {}, setmetatable({}, { __index = _G }))
    internal.close_scopes_above(scope_depth)
    params.check_all_declared(session)
    return report.of_session(session)
  end)
end

return experiment

-- The part of the Lua API that opens op scopes and runs profilers.
local devices = require "memlab.api.devices"
local errors = require "memlab.errors"
local gauges = require "memlab.api.gauges"
local native = require "memlab.native"
local outputs = require "memlab.outputs"
local sessions = require "memlab.session"

local internal = native.internal
local open_scope, end_scope, annotate = internal.scope, internal.end_scope, errors.annotate
local is_callable, note_scope = errors.is_callable, gauges.note_scope

---@class memlab
local ml = native.api

---@class memlab.Profiler
local Profiler = native.Profiler

local export_chrome_trace = Profiler.export_chrome_trace

---@diagnostic disable-next-line: duplicate-set-field
function Profiler:export_chrome_trace(path)
  if type(path) == "string" then -- The binding names any other error.
    outputs.check("export_chrome_trace", path, nil, outputs.CHROME)
  end
  return export_chrome_trace(self, path)
end

---@param which any
---@return memlab.Device
local function resolve_device(which)
  if which ~= nil then
    return devices.find("scope", which)
  end
  return sessions.current:chosen_device() or sessions.current:run_device(true)
end

---@param op memlab.Scope
---@param succeeded boolean
---@param ... any
---@return any ...
local function leave(op, succeeded, ...)
  local disorder = end_scope(op)
  if not succeeded then
    error((...), 0)
  elseif disorder then
    errors.raise("scope", "%s", disorder)
  end
  return ...
end

-- This makes no closure, so that a scope in a hot loop leaves no garbage.
---@param name string
---@param options memlab.ScopeOptions?
---@param fn function
---@param ... any
---@return any ...
local function enter(name, options, fn, ...)
  if type(fn) ~= "function" then
    errors.check_type("scope", "fn in ml.scope(name, options, fn)", fn, "function")
  end
  local op = open_scope(name, options, resolve_device)
  note_scope(name)
  return leave(op, xpcall(fn, annotate, op, ...))
end

---Calls `fn(op, ...)` inside an op scope and returns its results. The scope closes even if `fn`
---raises, and its name joins the trace in any error. `options` may be left out.
---@param name string
---@param options memlab.ScopeOptions?
---@param ... any The function, then its arguments.
---@return any ...
---@overload fun(name: string, fn: fun(op: memlab.Scope, ...: any): (...: any), ...: any): ...: any
function ml.scope(name, options, ...)
  if is_callable(options) then
    return enter(name, nil, options --[[@as function]], ...)
  end
  return enter(name, options, ...)
end

---Opens an op scope that stays open until its `:close()`.
---@param name string
---@param options memlab.ScopeOptions?
---@return memlab.Scope
function ml.open_scope(name, options)
  local op = open_scope(name, options, resolve_device)
  note_scope(name)
  return op
end

---By the running task's record, or else by the API's table, since a profiler outlasts a session.
---@type table<table, memlab.Profiler?>
local installed_by_start = setmetatable({}, { __mode = "k" })

---@return table
local function activity()
  local group = sessions.current.tasks
  return group and group.scheduler:running() or ml
end

---Chooses the profiler that scopes report to from now on, or none.
---@param profiler memlab.Profiler?
function ml.set_current_profiler(profiler)
  internal.set_current_profiler(profiler)
  installed_by_start[activity()] = nil
end

---Starts recording, and keeps earlier events. If no profiler is current, this is until it stops.
function Profiler:start()
  internal.start(self)
  if not ml.current_profiler() then
    internal.set_current_profiler(self)
    installed_by_start[activity()] = self
  end
  if sessions.current.keeps_history then
    sessions.current.profilers[self] = true
  end
end

---Stops recording, and keeps the events.
function Profiler:stop()
  internal.stop(self)
  if installed_by_start[activity()] == self then
    ml.set_current_profiler(nil)
  end
end

local scopes = {}

---Returns a function that makes the current profiler current again, unless it has let go since.
---@return fun()
local function remember_profiler()
  local previous = ml.current_profiler()
  local until_stopped = previous ~= nil and previous == installed_by_start[activity()]
  return function()
    if previous and until_stopped and previous:is_active() then
      internal.set_current_profiler(previous)
      installed_by_start[activity()] = previous
    else
      ml.set_current_profiler(not until_stopped and previous or nil)
    end
  end
end

---Returns a function that closes the scopes opened since, and restores the error context and the
---current profiler.
---@return fun()
function scopes.checkpoint()
  local depth, trace, restore_profiler =
    internal.scope_depth(), ml.error_context.trace(), remember_profiler()
  return function()
    internal.close_scopes_above(depth)
    if trace == "" then
      ml.error_context.reset()
    end
    while #ml.error_context.trace() > #trace do
      ml.error_context.pop()
    end
    restore_profiler()
  end
end

---Runs `fn(...)` under a new profiler, then stops it and restores the previous one. Returns the
---profiler, and then `fn`'s results.
---@param fn function
---@param ... any
---@return memlab.Profiler
---@return any ...
function ml.profile(fn, ...)
  errors.check_type("profile", "the argument", fn, "function")
  local profiler, restore = ml.profiler(), remember_profiler()
  ml.set_current_profiler(profiler)
  profiler:start()
  local function finish()
    profiler:stop()
    restore()
  end
  return profiler, errors.finally(finish, fn, ...)
end

return scopes

-- Running a command under its supervisor: following its log and its output, and deciding when to
-- end it. bindings/lua/system/supervision.h has the messages.
local environment = require "memlab.job.capture.environment"
local errors = require "memlab.errors"
local internal = require("memlab.native").internal
local new_log_reader = require "memlab.job.capture.events"
local tables = require "memlab.tables"

local supervisor = internal.supervisor

local process = {}

---@class memlab.ProcessOptions
---@field words string[]
---@field directory? string Where it runs, if not where memlab does.
---@field environment? table<string, string|false> Over memlab's own. False removes.
---@field allows_writes? boolean
---@field max_idle? number Seconds with no sign of progress. 0 or nil for no limit.
---@field on_event? fun(event: table): "stop"? Gets each line of the log, and may end the command.

---@alias memlab.StopReason "interrupt"|"idle"|"caller"

---@class memlab.Ending
---@field status? integer
---@field signal? integer
---@field signal_name? string
---@field stopped_for? memlab.StopReason

local SURVEY_MS = 250

---Pages touched, and bytes read or written, that are a sign of progress. Waiting takes a few too,
---as when each try to reach a peer reads /etc/hosts.
local PROGRESS_BYTES = 256 * 1024

---How long hooks that were asked to save may show no progress. Work on a long history shows none.
local SAVING_IDLE_SECONDS, REQUESTS_SAVED_PER_SECOND = 5, 5000

local KILLED = { signal = 9, signal_name = "Killed" }

---@class memlab.Supervision
---@field options memlab.ProcessOptions
---@field folder? string
---@field ending? memlab.Ending
---@field stopped_for? memlab.StopReason
---@field is_killed? boolean
---@field is_over? boolean
---@field hooks table<integer, true> The processes whose hook has yet to save.
---@field read_log fun(piece: string)
---@field printed integer Bytes of output, which are no sign of progress.
---@field is_mid_line? boolean Whether the output so far ends within a line.
---@field work integer The survey's bytes at the last sign of progress.
---@field requests integer The most that a hook has reported.
---@field surveyed_at? integer
---@field idle_seconds number Counted in surveys, so that time spent suspended is left out.
local Supervision = {}
Supervision.__index = Supervision

---Has the hooks save. The command is killed once they have.
---@param reason memlab.StopReason
function Supervision:stop(reason)
  if not self.stopped_for then
    self.stopped_for, self.idle_seconds = reason, 0
    supervisor.send "stop"
  end
end

---@param event table
function Supervision:take_event(event)
  self.idle_seconds, self.requests = 0, math.max(self.requests, event.requests or 0)
  if event.event == "torch" or event.event == "ended" then
    self.hooks[event.pid] = event.event == "torch" or nil
  end
  if self.options.on_event and self.options.on_event(event) == "stop" then
    self:stop "caller"
  end
end

---What each message does.
---@type table<string, fun(run: memlab.Supervision, text: string)>
local TAKE = {}

function TAKE.folder(run, path)
  run.folder = path
end

function TAKE.log(run, text)
  run.read_log(text)
end

function TAKE.survey(run, text)
  local work = tonumber(text:match "%d+") - run.printed
  if math.abs(work - run.work) >= PROGRESS_BYTES then
    run.work, run.idle_seconds = work, 0
  else
    run.idle_seconds = run.idle_seconds + SURVEY_MS / 1000
  end
  for pid in pairs(run.hooks) do
    run.hooks[pid] = text:find((" %d%%f[%%D]"):format(pid)) and true or nil
  end
end

function TAKE.status(run, number)
  run.ending = { status = tonumber(number) }
end

function TAKE.signal(run, text)
  local number, name = text:match "(%d+) (.*)"
  run.ending = { signal = tonumber(number), signal_name = name }
end

function TAKE.error(_, cause)
  errors.usage("%s", cause)
end

function TAKE.over(run)
  run.is_over = true
end

---Waits for a message or for output, and acts on it.
---@param milliseconds integer -1 for no limit.
---@param takes_output boolean
---@return string? kind Of the message.
---@return string? output
function Supervision:receive(milliseconds, takes_output)
  local message, output = supervisor.receive(milliseconds, takes_output)
  if output and output ~= "" then
    self.printed, self.is_mid_line = self.printed + #output, output:sub(-1) ~= "\n"
    io.stderr:write(output)
  end
  if message == "" then
    io.stderr:write(select(2, supervisor.receive(0, true)) or "") -- The loader may have a reason.
    errors.usage(
      self.folder and "the program's supervisor was killed"
        or "the program's supervisor cannot start; capture needs glibc 2.34 or later"
    )
  elseif message then
    local kind, text = message:match "^(%a+) ?(.*)"
    TAKE[kind](self, text)
    return kind, output
  end
  return nil, output
end

---Takes no output meanwhile, so that what has been printed is known to within a pipe's capacity.
---@param kind string
function Supervision:await(kind)
  repeat
  until self:receive(-1, false) == kind
end

---@param installed string
function Supervision:start(installed)
  local libraries = environment.libraries(installed)
  self:await "folder"
  if self.options.directory then
    supervisor.send("enter " .. self.options.directory)
  end
  if installed:find "[ :;$]" then -- A list of paths has no way to quote these.
    supervisor.send("link " .. installed)
    installed = self.folder .. "/installed"
  end
  local changes = environment.changes(self.options, installed, libraries, self.folder)
  for _, name in ipairs(tables.sorted_keys(changes)) do
    supervisor.send(changes[name] and ("set %s=%s"):format(name, changes[name]) or "unset " .. name)
  end
  for kind, path in pairs(environment.download_caches(changes)) do
    supervisor.send(("keep %s %s"):format(kind, path))
  end
  supervisor.send(self.options.allows_writes and "start unguarded" or "start guarded")
end

---Brings the log up to date too.
function Supervision:survey()
  supervisor.send "survey"
  self:await "survey"
  self.surveyed_at = internal.real_now()
end

---@return boolean
function Supervision:is_saving()
  return next(self.hooks) ~= nil
    and self.idle_seconds < SAVING_IDLE_SECONDS + self.requests / REQUESTS_SAVED_PER_SECOND
    and supervisor.count_interrupts() < 2
end

function Supervision:stop_if_due()
  local max_idle = self.options.max_idle or 0
  if supervisor.count_interrupts() > 0 then
    self:stop "interrupt"
  elseif max_idle > 0 and self.idle_seconds >= max_idle then
    self:stop "idle"
  end
  if self.stopped_for and not self.is_killed and not self:is_saving() then
    self:survey() -- A hook may only just have started.
    self.is_killed = not self:is_saving()
    if self.is_killed then
      supervisor.send "kill"
    end
  end
end

---@return memlab.Ending
function Supervision:follow()
  self.surveyed_at = internal.real_now()
  while not self.is_over do
    local left_ms = SURVEY_MS - (internal.real_now() - self.surveyed_at) / 1e6
    if left_ms > 0 then
      self:receive(math.ceil(left_ms), true)
    else
      self:survey()
    end
    if not self.is_over then
      self:stop_if_due()
    end
  end
  repeat
    local _, output = self:receive(0, true)
  until not output
  if self.is_mid_line then
    io.stderr:write "\n"
  end
  local stopped_for = supervisor.count_interrupts() > 0 and "interrupt" or self.stopped_for
  return tables.copy(self.ending or KILLED, { stopped_for = stopped_for })
end

---Runs a command to its end. Ctrl-C meanwhile only stops the command, as the ending then says.
---@generic T
---@param options memlab.ProcessOptions
---@param conclude fun(ending: memlab.Ending, folder: string): T Called while the exchange folder
---exists, and no process of the command does.
---@return T
function process.run(options, conclude)
  local installed = supervisor.find_folder()
  if not installed then
    errors.usage "this installation cannot capture: its folder lib/memlab/capture is missing"
  end
  ---@cast installed string
  local self = setmetatable({
    options = options,
    hooks = {},
    printed = 0,
    work = 0,
    requests = 0,
    idle_seconds = 0,
  }, Supervision)
  self.read_log = new_log_reader(function(event)
    self:take_event(event)
  end)
  supervisor.start(installed, unpack(options.words))
  local ending
  return errors.finally(function()
    supervisor.close()
    if supervisor.count_interrupts() > 0 and not (ending and ending.stopped_for == "interrupt") then
      supervisor.interrupt() -- It came too late to stop the command.
    end
  end, function()
    self:start(installed)
    ending = self:follow()
    return conclude(ending, self.folder)
  end)
end

---After `run`, lets the Ctrl-C that stopped a command have its usual effect on memlab too.
function process.pass_on_interrupt()
  supervisor.interrupt()
end

return process

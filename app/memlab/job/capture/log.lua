-- How a captured command ended, from what its processes logged and how its first one exited.
local tables = require "memlab.tables"
local text = require "memlab.text"

---@class memlab.CapturedProcess What the hook logged as its last word.
---@field pid integer
---@field ending string
---@field error string?
---@field site memlab.Frame?
---@field steps integer?
---@field ranks integer?
---@field rank integer?
---@field trace string?
---@field guesses memlab.Guess[]?

---@class memlab.CaptureLog
---@field ended memlab.CapturedProcess[]
---@field torch string? Its version.
---@field steps integer The most that any process has reported.
---@field package plan memlab.CapturePlan
---@field package has_reached_limit boolean? That on steps.
---@field package looping integer? The first process to make too many requests with no step.
---@field package last_steps table<integer, { steps: integer, requests: integer }> By process.
---@field package used_cuda table<integer, true> Likewise, as is the next.
---@field package last_words table<integer, memlab.CapturedProcess>
---@field package refusal { pid: integer, message: string }? The first, as is the next.
---@field package crash { pid: integer, signal: integer }?
local Log = {}
Log.__index = Log

local SIGNALS =
  { [4] = "SIGILL", [6] = "SIGABRT", [7] = "SIGBUS", [8] = "SIGFPE", [11] = "SIGSEGV" }

local SIGKILL = 9

local ONE_CARD = "The program sees one card, unless CUDA_VISIBLE_DEVICES names more, as 0,1 does"

---@param log memlab.CaptureLog
---@param report { pid: integer, steps: integer, requests: integer }
local function add_progress(log, report)
  local last = log.last_steps[report.pid] or { steps = 0, requests = 0 }
  local most = log.plan.max_requests
  if report.steps > last.steps then
    log.last_steps[report.pid] = report
  elseif most > 0 and report.requests - last.requests >= most then
    log.looping = log.looping or report.pid
  end
end

---@param event table A line of the log.
function Log:add(event)
  local kind, pid = event.event, event.pid
  self.steps = math.max(self.steps, event.steps or 0)
  if kind == "torch" then
    self.torch = self.torch or event.version
  elseif kind == "cuda" then
    self.used_cuda[pid] = true
  elseif kind == "progress" then
    add_progress(self, event)
  elseif kind == "refusal" then
    self.refusal = self.refusal or event
  elseif kind == "crash" and not self.has_reached_limit then
    self.crash = self.crash or event
  elseif kind == "ended" then
    self.ended[#self.ended + 1], self.last_words[pid] = event, event
    self.has_reached_limit = self.has_reached_limit or event.ending == "max_steps"
  end
end

---Whether the command should be ended.
---@return boolean
function Log:has_seen_enough()
  return self.has_reached_limit or self.looping ~= nil
end

---The first process that ended in this way. One with no trace counts only if `has_failed`.
---@param ending string
---@param has_failed boolean?
---@return memlab.CapturedProcess?
function Log:find(ending, has_failed)
  return tables.find(self.ended, function(process)
    return process.ending == ending and process.trace
  end) or has_failed and tables.find(self.ended, function(process)
    return process.ending == ending
  end) or nil
end

---@param process memlab.CapturedProcess
---@return string
local function failure_of(process)
  local cause = process.error or "an exception"
  local hint = cause:lower():find "invalid device ordinal" and ". " .. ONE_CARD or ""
  return "the program failed: " .. (cause:match "^[^\n]*") .. hint
end

---What stopped it from outside, or from under it.
---@param log memlab.CaptureLog
---@param exit memlab.Ending
---@return memlab.CaptureEnding?
---@return string? message
---@return memlab.CapturedProcess?
local function mishap(log, exit)
  local refusal, crash = log.refusal, log.crash
  if exit.stopped_for == "interrupt" then
    return "interrupted", "the capture was interrupted", log:find("stopped", true)
  elseif refusal then
    return "refused", tostring(refusal.message), log.last_words[refusal.pid]
  elseif crash or exit.signal and not exit.stopped_for then
    local signal = crash and crash.signal or exit.signal
    local message = ("the program crashed with signal %s (%s)"):format(
      signal,
      signal == exit.signal and exit.signal_name or SIGNALS[signal] or "fatal"
    )
    local hint = signal == SIGKILL and ", which Linux sends when the host runs out of memory" or ""
    return "crashed", message .. hint, crash and log.last_words[crash.pid]
  elseif log.looping then
    local message = "the program seems to hang in a loop: it made %s with no optimizer step. It "
      .. "may be waiting for a value that only a card computes; --max-requests allows more"
    local requests = text.count(log.plan.max_requests, "request")
    return "hung", message:format(requests), log.last_words[log.looping]
  elseif exit.stopped_for == "idle" then
    local message = "the program hung: it made no progress for %s. It may be waiting for input, "
      .. "another process, or a value that only a card computes; --max-idle allows longer"
    local seconds = text.count(log.plan.max_idle, "second")
    return "hung", message:format(seconds), log:find("stopped", true)
  end
end

---@param log memlab.CaptureLog
---@param exit memlab.Ending
---@return memlab.CaptureEnding?
---@return string? message
---@return memlab.CapturedProcess?
local function failure(log, exit)
  local has_failed = not exit.stopped_for and exit.status ~= 0
  local starved, failed = log:find("out_of_memory", has_failed), log:find("failed", has_failed)
  if starved then
    return "out_of_memory", "the program ran out of memory", starved
  elseif failed then
    return "failed", failure_of(failed), failed
  elseif has_failed and not log.has_reached_limit then
    return "failed", ("the program failed: it exited with status %d"):format(exit.status)
  end
end

---Why a command that ended well has shown nothing, or not all.
---@param log memlab.CaptureLog
---@return memlab.CaptureEnding?
---@return string? message
local function omission(log)
  for _, pid in ipairs(tables.sorted_keys(log.used_cuda)) do
    if not (log.last_words[pid] or {}).trace then
      return "lost",
        "a process used CUDA and then ended without saving its requests, as happens "
          .. "after os._exit, exec or a kill"
    end
  end
  if tables.pluck(log.ended, "trace")[1] then
    return nil
  elseif not log.torch then
    return "no_torch",
      "the command never imported torch, or ran Python with -I, -E or -S, which keep memlab out"
  end
  return "no_cuda", "the program never used CUDA: it put no tensor on a GPU"
end

---@param exit memlab.Ending
---@return memlab.CaptureEnding
---@return string? message Unless it ended well.
---@return memlab.CapturedProcess? The one that ended so, if it had a last word.
function Log:judge(exit)
  local ending, message, process = mishap(self, exit)
  if not ending then
    ending, message, process = failure(self, exit)
  end
  if not ending then
    ending, message = omission(self)
  end
  return ending or self.has_reached_limit and "max_steps" or "finished", message, process
end

---@param plan memlab.CapturePlan
---@return memlab.CaptureLog
return function(plan)
  return setmetatable(
    { plan = plan, ended = {}, steps = 0, last_steps = {}, used_cuda = {}, last_words = {} },
    Log
  )
end

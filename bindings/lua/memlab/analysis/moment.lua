-- The moment of a job that needs explaining, and how the pool stood then.
local commands = require "memlab.trace.commands"
local errors = require "memlab.errors"
local native = require "memlab.native"
local traces = require "memlab.trace"

local internal = native.internal.replay

local moments = {}

---Where a replay with no bound fails.
local LARGEST_DEVICE = native.max_capacity

---@class memlab.Moment
---@field kind "failure"|"peak"|"event"
---@field verdict "fits"|"fragmented"|"full"
---@field event memlab.TraceEvent? Nil for the start, with only the older blocks.
---@field request_bytes integer? Of a failure: what was asked for and not given.
---@field is_reproduced boolean False if only the recording has the failure, and no replay.
---@field census memlab.Census Just after the event; just before one that is not reproduced.

---The failure that ended the job, or else the first; or else the peak.
---@param job memlab.Job
---@return "failure"|"peak" kind
---@return integer? index
---@return boolean is_reproduced
local function choose(job)
  local outcome, demand = job:outcome(), job:demand()
  local has_ended = job:ends_at_failure() or job.has_finished == false
  local is_last_fatal = has_ended and outcome.ooms <= job.device.ooms
  if is_last_fatal and outcome.last_failure == demand.last_failure and demand.last_failure then
    return "failure", outcome.last_failure, true
  elseif outcome.ooms > 0 then
    return "failure", outcome.first_failure, true
  elseif job.is_as_recorded and demand.last_failure then
    return "failure", demand.last_failure, false
  end
  return "peak", outcome.fullest_event, true
end

---@param job memlab.Job
---@param played integer How many events.
---@param asker integer?
---@return memlab.Census
---@return boolean has_just_failed
local function census_after(job, played, asker)
  local has_just_failed
  local census = commands.with_replay(job.trace, job.track, job.settings, function(replay)
    internal.run_to(replay, math.max(played - 1, 0))
    local earlier_failures = internal.summary(replay).ooms
    internal.run_to(replay, played)
    has_just_failed = internal.summary(replay).ooms > earlier_failures
    return internal.census(replay, asker)
  end)
  return census, has_just_failed
end

---@param job memlab.Job
---@param kind "failure"|"peak"|"event"
---@param index integer?
---@param is_reproduced boolean
---@return memlab.Moment
local function describe(job, kind, index, is_reproduced)
  local census, has_just_failed =
    census_after(job, (index or 0) - (is_reproduced and 0 or 1), index)
  local moment = {
    kind = kind == "event" and has_just_failed and "failure" or kind,
    verdict = "fits",
    event = index and traces.event(job.trace, job.track, index),
    is_reproduced = is_reproduced,
    census = census,
  }
  if moment.kind == "failure" then
    census.usable_bytes = census.usable_bytes or LARGEST_DEVICE
    local live = census.breakdown.requested
    moment.request_bytes = moment.event and moment.event.size or job:demand().older_bytes - live
    local is_full = live + moment.request_bytes > census.usable_bytes
    moment.verdict = is_full and "full" or "fragmented"
  end
  return moment
end

---@param job memlab.Job
---@return memlab.Moment
function moments.find(job)
  return describe(job, choose(job))
end

---Just after an event of the caller's choice. The verdict is the job's, unless that request failed.
---@param job memlab.Job
---@param index any
---@return memlab.Moment
function moments.at(job, index)
  errors.check_type(job.op, "at", index, "number")
  if index % 1 ~= 0 or index < 1 or index > job.device.ops then
    errors.raise(job.op, "there is no event %s: the GPU has %d", tostring(index), job.device.ops)
  end
  local moment = describe(job, "event", index, true)
  if moment.kind == "event" and choose(job) == "failure" then
    moment.verdict = moments.find(job).verdict
  end
  return moment
end

return moments

-- ml.explain: where the bytes were, and what helps.
local candidates = require "memlab.analysis.candidates"
local capacities = require "memlab.analysis.capacities"
local caveats = require "memlab.analysis.caveats"
local holders = require "memlab.analysis.holders"
local jobs = require "memlab.analysis.job"
local moments = require "memlab.analysis.moment"
local remedies = require "memlab.analysis.remedies"
local sites = require "memlab.analysis.sites"
local tables = require "memlab.tables"
local text = require "memlab.text"

---@param job memlab.Job
---@param moment memlab.Moment
---@return memlab.Explanation
local function describe(job, moment)
  local census, outcome, event = moment.census, job:outcome(), moment.event
  local result = tables.copy(caveats.grounds(job), {
    verdict = moment.verdict,
    at = moment.kind,
    event = event,
    origin = event and sites.origin(event.stack, event.tag),
    request_bytes = moment.request_bytes,
    usable_bytes = census.usable_bytes,
    reserved_bytes = census.reserved_bytes,
    largest_free_bytes = census.largest_free_bytes,
    breakdown = census.breakdown,
    start = outcome.start,
    ooms = outcome.ooms,
    peak_requested_bytes = outcome.peak_requested_bytes,
    peak_reserved_bytes = outcome.peak_reserved_bytes,
    lower_bound_bytes = job:demand().peak_bytes,
    lower_bound_event = job:demand().peak_event,
    remedies = {},
    settings_tried = 0,
    notes = {},
    warnings = {},
  }) --[[@as memlab.Explanation]]
  result.holders, result.pins = holders.of(job.trace, census)
  return result
end

---@param job memlab.Job
---@param moment memlab.Moment
---@return string?
local function about_failures(job, moment)
  local ooms = job:outcome().ooms
  if not moment.is_reproduced then
    return "The replay meets the request that failed in the recording. A memory fraction that the "
      .. "program set (give it as --fraction) or another process on the card would explain that."
  elseif job.has_finished and ooms > 0 then
    return ("The script caught %s and went on to its end."):format(text.count(ooms, "failure"))
  elseif ooms > 1 and job:outcome().last_failure then
    return ("%d requests failed in all. `explain --at EVENT` shows another."):format(ooms)
  end
end

---The headline says that a request failed, which a reader would take for the job's own failure.
---@param job memlab.Job
---@param moment memlab.Moment
---@return string?
local function about_failure_of_the_model(job, moment)
  local was_met = moment.kind == "failure" and moment.event and moment.event.kind == "alloc"
  if was_met and job.is_as_recorded and job.device.has_segments then
    local own = job:demand().last_failure
    return "The recorded job met this request, and only the replay fails it."
      .. (own and (" For its own last failure, see --at %d."):format(own) or "")
  end
end

---How many bytes the live requests alone exceed what is usable by, at their worst.
---@param result memlab.Explanation
---@return integer
local function excess(result)
  local at_failure = result.request_bytes and result.breakdown.requested + result.request_bytes
  local needed = math.max(result.lower_bound_bytes, at_failure or 0)
  return needed - (result.usable_bytes or math.huge)
end

---The capacity that the job's own settings lack, if capacity is what they lack.
---@param job memlab.Job
---@return integer?
local function shortfall(job)
  local capacity = job:outcome().capacity_bytes
  local enough = capacity and capacities.next_that_fits(job, capacity, remedies.budget(job))
  return enough and enough - capacity
end

---@param result memlab.Explanation
---@param job memlab.Job
---@param moment memlab.Moment
---@param ruled_out string[]
local function add_remedies(result, job, moment, ruled_out)
  local found = remedies.find(job, moment, ruled_out)
  result.remedies, result.baseline = found.remedies, found.baseline
  result.remedies_start, result.settings_tried = found.start, found.tried
  for _, warning in ipairs(found.warnings) do
    caveats.add(result.warnings, warning)
  end
  local is_offered = found.remedies[1] ~= nil
  caveats.add(result.notes, is_offered and found.start == "empty_cache" and caveats.FROM_EMPTY)
  if moment.verdict == "fits" then
    return
  elseif found.baseline.fits then
    caveats.add(result.notes, caveats.UNPROVEN)
  elseif not (is_offered and remedies.is_cure(found.remedies[1], result)) then
    caveats.add(result.notes, not found.is_complete and "`memlab tune` tries more settings.")
    result.short_bytes = excess(result) > 0 and excess(result) or shortfall(job)
  end
end

---@param job memlab.Job
---@param given memlab.ExplainSettings
---@return memlab.Explanation
local function explain(job, given)
  local ruled_out = candidates.ruled_out("explain", job:policy(), given.without)
  local moment = given.at ~= nil and moments.at(job, given.at) or moments.find(job)
  local result = describe(job, moment)
  caveats.add(result.notes, about_failure_of_the_model(job, moment))
  caveats.add_general(result, job)
  caveats.add(result.notes, about_failures(job, moment))
  caveats.add(result.notes, caveats.about_capacity(job))
  caveats.add(result.notes, result.start == "empty_cache" and caveats.STARTED_EMPTY)

  -- A job that survived its other failures may still be helped past its last.
  local is_last = result.ends_at_failure
    and moment.event
    and moment.event.index == job:demand().last_request
  if
    moment.verdict == "full"
    or moment.verdict == "fragmented" and excess(result) > 0 and not is_last
  then
    result.short_bytes = excess(result) -- No setting can help, so none is tried.
  elseif job:demand().last_request or moment.verdict ~= "fits" then
    add_remedies(result, job, moment, ruled_out)
  end
  return result
end

---@param source memlab.Trace|string
---@param given memlab.ExplainSettings
---@return memlab.Explanation
local function run(source, given)
  return jobs.using(jobs.open("explain", source, given, "without", "at"), explain, given)
end

---Whether the figures are of the moment before the event: a failure that only the recording has.
---@param result memlab.Explanation
---@return boolean
local function is_just_before(result)
  return result.at == "failure" and result.ooms == 0
end

return { is_just_before = is_just_before, of = explain, run = run }

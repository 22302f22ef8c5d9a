-- What an answer about a job rests on, for programs and in words.
local native = require "memlab.native"
local tables = require "memlab.tables"
local text = require "memlab.text"
local traces = require "memlab.trace"

local ml = native.api
local caveats = {}

caveats.FROM_EMPTY = "The recording starts mid-run, so settings were compared from an empty cache, "
  .. "with the older blocks allocated first. Record from the start for exact figures."

caveats.STARTED_EMPTY = "The replay started from an empty cache, with the older blocks allocated "
  .. "first, as the recorded layout does not go with its settings. Its figures are approximate."

---@param job memlab.Job
---@return memlab.Grounds
function caveats.grounds(job)
  local outcome = job:outcome()
  return {
    index = job.device.index,
    policy = outcome.policy,
    options = outcome.options,
    capacity_bytes = outcome.capacity_bytes,
    capacity_is_estimated = outcome.capacity_is_estimated,
    ends_at_failure = job:ends_at_failure(),
    model = job.verification and job.verification.verdict or "unchecked",
  }
end

---@param job memlab.Job
---@return string?
local function about_model(job)
  local verification = job.verification
  if verification and verification.first_divergence then
    return (
      "The model does not fit this recording: `memlab verify` predicts only the first %d of its "
      .. "%d allocations. Take the figures as the model's, not the job's."
    ):format(verification.matched, verification.allocs)
  elseif not verification and job.device.has_segments and job.device.policy == "pytorch" then
    return "The model could not be verified on this recording: no one setting makes its layout."
  end
end

---@param job memlab.Job
---@return string?
local function about_extent(job)
  local device = job.device
  if job:ends_at_failure() then
    return "The recording ends at its failure. What gets past that request is known; "
      .. "whether the job would then finish is not."
  elseif device.history == "none" and device.has_segments then
    return "The recording has no events, so only its final state is known. " .. traces.HOW_TO_RECORD
  elseif device.unmatched_frees > 0 then
    local older = text.count(device.unmatched_frees, "block")
    return ("The log frees %s older than itself, whose bytes are in no figure."):format(older)
  end
end

---@param job memlab.Job
---@return string?
local function about_survived_failures(job)
  local survived = job.is_script and 0 or job.device.ooms - (job:ends_at_failure() and 1 or 0)
  if survived > 0 then
    return ("The recorded job went on after %s. To fit is to meet even those requests."):format(
      text.count(survived, "failure")
    )
  end
end

---@param job memlab.Job
---@return string?
function caveats.about_capacity(job)
  local outcome = job:outcome()
  if outcome.capacity_is_estimated then
    return ("The capacity, %s, is an estimate of what the job could use of its card."):format(
      ml.format_size(outcome.capacity_bytes)
    )
  elseif not outcome.usable_bytes then
    return "The recording does not show its capacity, so nothing can fail. Give --capacity."
  end
end

---@param notes string[]
---@param note string|false|nil
function caveats.add(notes, note)
  notes[#notes + 1] = note and not tables.contains(notes, note) and note or nil
end

---Adds what holds for any answer about the job to a result's `notes` and `warnings`.
---@param result { notes: string[], warnings: string[] }
---@param job memlab.Job
function caveats.add_general(result, job)
  caveats.add(result.notes, about_model(job))
  caveats.add(result.notes, about_extent(job))
  caveats.add(result.notes, about_survived_failures(job))
  for _, warnings in ipairs { traces.info(job.trace).warnings, job:outcome().warnings } do
    for _, warning in ipairs(warnings) do
      caveats.add(result.warnings, warning)
    end
  end
end

return caveats

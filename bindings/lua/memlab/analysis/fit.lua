-- ml.fit: the smallest capacity that runs every job, and how each known card does.
local capacities = require "memlab.analysis.capacities"
local caveats = require "memlab.analysis.caveats"
local errors = require "memlab.errors"
local native = require "memlab.native"
local tables = require "memlab.tables"
local with_group = require "memlab.analysis.group"

local ml = native.api

---For the CUDA context and libraries, unless an overhead is given. It is a round figure.
local CONTEXT_ALLOWANCE = 2 ^ 30

---@param job memlab.Job
---@return memlab.CardFit[]
local function cards_for(job)
  local overhead, cards = job:outcome().overhead_bytes, {}
  for position, name in ipairs(ml.cards()) do
    local allowance = overhead > 0 and overhead or CONTEXT_ALLOWANCE
    cards[position] = { name = name, capacity_bytes = ml.size(name), allowance_bytes = allowance }
  end
  table.sort(cards, function(a, b)
    return a.capacity_bytes < b.capacity_bytes
  end)
  return cards
end

---Replays the job on each card, since fitting a smaller one proves nothing.
---@param job memlab.Job
---@param cards memlab.CardFit[]
local function try_cards(job, cards)
  local changes = {}
  for position, card in ipairs(cards) do
    changes[position] = { capacity = card.capacity_bytes, overhead = card.allowance_bytes }
  end
  for position, outcome in ipairs(job:try(changes, nil, true)) do
    cards[position].fits = cards[position].fits ~= false and outcome.fits
  end
end

---@param outcome memlab.Outcome At the largest capacity that was tried.
---@return string
local function why_none_fits(outcome)
  local usable, capacity = outcome.usable_bytes or math.huge, outcome.capacity_bytes or math.huge
  if usable < capacity - outcome.overhead_bytes then
    local sentence = "It still fails with %s, of which its settings let it reserve only %s."
    return sentence:format(ml.format_size(capacity), ml.format_size(usable))
  end
  return ("It still fails with %s, the most that was tried."):format(ml.format_size(capacity))
end

---Adds a job's own answer to the result, and to its entry.
---@param result memlab.Fit
---@param job memlab.Job
---@param entry memlab.GroupEntry
local function add_job(result, job, entry)
  local found, own, grounds = capacities.search(job), job:outcome(), caveats.grounds(job)
  local live = job.is_script and found.outcome and found.outcome.peak_requested_bytes
  entry.index, entry.model, entry.ends_at_failure =
    grounds.index, grounds.model, job:ends_at_failure()
  entry.min_capacity_bytes, entry.start = found.least, found.outcome and found.outcome.start
  entry.lower_bound_bytes = (live or job:demand().peak_bytes) + own.overhead_bytes
  entry.safe_capacity_bytes = found.safe

  result.cards = result.cards or cards_for(job)
  try_cards(job, result.cards)
  result.policy, result.options = result.policy or own.policy, result.options or own.options
  result.overhead_bytes = math.max(result.overhead_bytes, own.overhead_bytes)
  result.ends_at_failure = result.ends_at_failure or grounds.ends_at_failure
  result.capacities_tried = result.capacities_tried + found.tried
  result.is_exhaustive = result.is_exhaustive and found.is_exhaustive
  for _, range in ipairs(found.failures) do
    table.insert(result.failures_above, range)
  end
  if job.is_capacity_given then
    result.capacity_bytes, result.fits = own.capacity_bytes, result.fits ~= false and own.fits
  end
  caveats.add_general(result, job)
  caveats.add(result.notes, entry.start == "empty_cache" and caveats.STARTED_EMPTY)
  caveats.add(result.notes, found.outcome and found.outcome.ooms > 0 and caveats.CATCHES_FAILURES)
  caveats.add(result.notes, found.error)
  caveats.add(result.notes, not found.least and why_none_fits(found.at_largest))
end

---The largest of a figure among the jobs that were read; nil if one of them lacks it.
---@param entries memlab.GroupEntry[]
---@param name string
---@return integer?
local function largest(entries, name)
  local most = 0
  for _, entry in ipairs(entries) do
    most = most and (entry.error and most or entry[name] and math.max(most, entry[name]))
  end
  return most
end

---One job may fail where another only just fits, so this rises until all have run at one capacity.
---@param group memlab.Group
---@param capacity integer?
---@return integer?
local function agree_on(group, capacity)
  repeat
    local proposed = capacity
    group:each(function(job)
      if capacity and not job:try({ { capacity = capacity } }, nil, true)[1].fits then
        capacity = capacities.next_that_fits(job, capacity)
      end
    end)
  until capacity == proposed
  return capacity
end

---The ranges above a capacity, in order, with those that touch joined.
---@param ranges memlab.FailingRange[]
---@param least integer
---@return memlab.FailingRange[]
local function joined_above(ranges, least)
  table.sort(ranges, function(a, b)
    return a.from_bytes < b.from_bytes
      or a.from_bytes == b.from_bytes and a.capacity_bytes < b.capacity_bytes
  end)
  local joined = {}
  for _, range in ipairs(ranges) do
    local last = joined[#joined]
    if last and range.from_bytes <= last.to_bytes + 1 then
      last.to_bytes = math.max(last.to_bytes, range.to_bytes)
    elseif range.capacity_bytes > least then
      joined[#joined + 1] =
        tables.copy(range, { from_bytes = math.max(range.from_bytes, least + 1) })
    end
  end
  return joined
end

---@param group memlab.Group
---@return memlab.Fit
local function fit(group)
  ---@type any
  local result = {
    traces = group.entries,
    overhead_bytes = 0,
    capacities_tried = 0,
    is_exhaustive = true,
    failures_above = {},
    notes = {},
    warnings = {},
  }
  group:each(function(job, entry)
    add_job(result, job, entry)
  end)

  local most_needed = largest(group.entries, "min_capacity_bytes")
  local least = most_needed and agree_on(group, most_needed)
  result.min_capacity_bytes = least
  result.is_exhaustive = result.is_exhaustive and least == most_needed
  result.lower_bound_bytes = largest(group.entries, "lower_bound_bytes") --[[@as integer]]
  local safe = least and largest(group.entries, "safe_capacity_bytes")
  result.safe_capacity_bytes = safe and math.max(safe, least --[[@as integer]])
  result.failures_above = least and joined_above(result.failures_above, least) or {}
  for _, card in ipairs(least and result.cards or {}) do
    card.margin_bytes = card.capacity_bytes - card.allowance_bytes - (least - result.overhead_bytes)
  end
  result.allowance_bytes = result.cards[1].allowance_bytes
  result.margin_bytes = least and result.capacity_bytes and result.capacity_bytes - least
  return result
end

---@param sources any
---@param given memlab.FitSettings
---@return memlab.Fit|memlab.ParameterFit
return function(sources, given)
  errors.check_type("fit", "the settings", given, "table")
  if given.max ~= nil then
    return require "memlab.analysis.parameter"(sources, given)
  end
  return with_group("fit", sources, given, {}, fit)
end

-- The gate: whether growth is within a budget.
local errors = require "memlab.errors"
local native = require "memlab.native"
local tables = require "memlab.tables"

local budget = {}

---The figure that each gate on two sides looks at.
local FIGURES = {
  requested = "peak_requested_bytes",
  reserved = "peak_reserved_bytes",
  ["end"] = "final_requested_bytes",
}

local GATES = { "requested", "reserved", "end", "iteration" }

---A percentage is kept in whole millionths, so that growth of exactly that much passes.
local WHOLE, PERCENT_PLACES, MOST_PERCENT = 1e6, 4, 1e5

---@class memlab.Budget
---@field gate string
---@field bytes integer?
---@field millionths integer?
---@field allows_ooms boolean?

---@param number string
---@return integer
local function read_percentage(number)
  local whole, places = number:match "^%s*(%d*)%.?(%d*)%s*$"
  local percent = whole and tonumber(number)
  if not percent or percent > MOST_PERCENT or #places > PERCENT_PLACES then
    local expected = "a percentage from 0 to %d with at most %d decimal places"
    errors.raise("diff", "budget: '%s%%' is not " .. expected, number, MOST_PERCENT, PERCENT_PLACES)
  end
  return math.floor(percent * WHOLE / 100 + 0.5)
end

---@param given memlab.DiffSettings
---@param is_pair boolean
---@return memlab.Budget?
function budget.read(given, is_pair)
  local gate = given.gate or is_pair and "requested" or "iteration"
  errors.check_keys("diff", "gate", { [gate] = true }, GATES)
  if given.budget == nil then
    if given.gate or given.allow_ooms then
      errors.raise("diff", "choosing a gate or allowing failures does nothing without a budget")
    end
    return nil
  elseif FIGURES[gate] and not is_pair then
    errors.raise("diff", "the gate '%s' compares two inputs, and there is only one", gate)
  end

  local chosen = { gate = gate, allows_ooms = given.allow_ooms }
  local number = type(given.budget) == "string" and given.budget:match "^(.*)%%%s*$"
  if number then
    return tables.copy(chosen, { millionths = read_percentage(number) })
  end
  local is_size, bytes = pcall(native.api.size, given.budget)
  if not is_size then
    local expected = "a size such as 64MiB nor a percentage such as 5%"
    errors.raise("diff", "budget: '%s' is neither %s", tostring(given.budget), expected)
  end
  return tables.copy(chosen, { bytes = bytes })
end

---Rounded down, in steps that are each exact.
---@param bytes integer
---@param millionths integer
---@return integer
local function share_of(bytes, millionths)
  local rest = bytes % WHOLE
  return (bytes - rest) / WHOLE * millionths + math.floor(rest * millionths / WHOLE)
end

---Why a side's figures cannot be taken for those of a whole job.
---@param side memlab.DiffSide
---@param chosen memlab.Budget
---@return string?
local function doubt_about(side, chosen)
  if side.error then
    return ("%s stopped early: %s"):format(side.name, side.error)
  elseif side.ooms > 0 and not chosen.allows_ooms then
    return side.name .. " ran out of memory, so it may have needed more than it shows"
  elseif side.is_empty then
    return side.name .. " has no requests"
  elseif not side.has_events and chosen.gate ~= "end" then
    return side.name .. " has no events, only a final state"
  end
end

---@param result memlab.Diff
---@param gate string
---@return integer growth
---@return integer base What a percentage is of.
local function measure(result, gate)
  if gate == "iteration" then
    if not result.growth then
      errors.raise("diff", "%s has no events to find iterations in", result.after.name)
    end
    return result.growth.bytes_per_iteration, result.peak_requested_bytes.after
  end
  local figure = result[FIGURES[gate]]
  if not figure.change then
    local lacking = figure.before and result.after or result.before
    errors.raise("diff", "%s has no %s to hold to the budget", lacking.name, FIGURES[gate])
  end
  return figure.change, figure.before
end

---@param chosen memlab.Budget
---@param result memlab.Diff
---@return memlab.BudgetResult
function budget.judge(chosen, result)
  local growth, base = measure(result, chosen.gate)
  local allowed = chosen.bytes or share_of(base, chosen.millionths)
  local doubt = doubt_about(result.after, chosen)
    or result.before and doubt_about(result.before, chosen)
  if chosen.gate == "iteration" and result.growth.verdict == "unknown" then
    doubt = doubt or result.after.name .. " has too few iterations to tell"
  end
  return {
    gate = chosen.gate,
    growth_bytes = growth,
    allowed_bytes = allowed,
    passed = growth <= allowed and not doubt,
    doubt = doubt,
  }
end

return budget

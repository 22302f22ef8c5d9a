-- The function behind `ml.diff`.
local budget = require "memlab.analysis.diff.budget"
local commands = require "memlab.trace.commands"
local compare = require "memlab.analysis.diff.compare"
local errors = require "memlab.errors"
local json = require "memlab.json"
local native = require "memlab.native"
local outputs = require "memlab.outputs"
local read_side = require "memlab.analysis.diff.side"
local saved = require "memlab.analysis.diff.saved"
local tables = require "memlab.tables"

local REPLAY_KEYS = { "from_empty", "params", unpack(commands.POOL_KEYS) }
local JOB_KEYS = { "gpu", "threads", unpack(REPLAY_KEYS) }
local KEYS = { "by", "budget", "gate", "allow_ooms", "save", unpack(JOB_KEYS) }

---@param given memlab.DiffSettings
---@param inputs memlab.DiffInput[]
local function check(given, inputs)
  errors.check_type("diff", "the settings", given, "table")
  errors.check_keys("diff", "key", given, KEYS)
  errors.check_keys("diff", "grouping", { [given.by or "site"] = true }, { "site", "tag" })
  if inputs[1] == "-" and inputs[2] == "-" then
    errors.raise("diff", "only one input can be standard input")
  elseif given.save then
    outputs.extension("diff", given.save, { ".json" })
    outputs.check("diff", given.save, {})
  end
end

---A failed gate must not replace the baseline that it failed against, or it would pass next time.
---@param result memlab.Diff
---@param side memlab.Side
---@param path string
local function save(result, side, path)
  if result.budget and not result.budget.passed then
    table.insert(result.notes, path .. " was not written, since the gate failed.")
  else
    native.internal.write_file(path, json.encode(saved.baseline_of(side)) .. "\n")
    result.saved = path
  end
end

---@param first memlab.DiffInput
---@param second memlab.DiffInput?
---@param given memlab.DiffSettings?
---@return memlab.Diff
return function(first, second, given)
  given = given or {}
  check(given, { first, second })
  local is_pair, job_settings = second ~= nil, tables.pick(given, JOB_KEYS)
  local chosen_budget = budget.read(given, is_pair)

  local before = is_pair and read_side(first, "A", job_settings) or nil
  local after = second ~= nil and read_side(second, "B", job_settings)
    or read_side(first, "A", job_settings)
  if given.save then -- It may replace a saved result that it read, but not a job.
    outputs.check("diff", given.save, {
      before and before.growth and first,
      after.growth and (second or first),
    })
  end
  local result = compare(before, after, given.by)
  if not is_pair and not result.growth and not given.save then
    errors.raise("diff", "%s is a saved result, so it needs a second input", after.name)
  end
  local has_job = after.growth or before and before.growth
  if not has_job and next(tables.pick(given, REPLAY_KEYS)) then
    table.insert(result.warnings, "settings do nothing here, since a saved result is not replayed")
  end
  result.budget = chosen_budget and budget.judge(chosen_budget, result)
  if given.save then
    save(result, after, given.save)
  end
  return result
end

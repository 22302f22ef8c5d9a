-- Sets two sides, or one, side by side on equal terms.
local holders = require "memlab.analysis.diff.holders"
local tables = require "memlab.tables"

---The ways in which a side may know a figure, the best first. See memlab.Side.
local REQUESTED_KINDS = { "live", "with_in_flight" }
local RESERVED_KINDS = { "recorded", "layout", "empty" }

---@alias memlab.Note fun(format: string, ...: any)

---@param known table<string, any>
---@param kinds string[]
---@param also table<string, any>?
---@return string?
local function first_known(known, kinds, also)
  for _, kind in ipairs(kinds) do
    if known[kind] and (not also or also[kind]) then
      return kind
    end
  end
end

---The best kind that both know, or else the best of each.
---@param before table<string, any>
---@param after table<string, any>
---@param kinds string[]
---@return string?
---@return string?
local function choose_kinds(before, after, kinds)
  local shared = first_known(before, kinds, after)
  return shared or first_known(before, kinds), shared or first_known(after, kinds)
end

---@param before integer?
---@param after integer?
---@return memlab.Change
local function change_of(before, after)
  return tables.as_object {
    before = before,
    after = after,
    change = before and after and after - before,
  }
end

---@param side memlab.Side
---@param start string?
---@return memlab.DiffSide
local function describe(side, start)
  local reserved = side.reserved[start] or {}
  local requested = side.requested[first_known(side.requested, REQUESTED_KINDS)]
  return {
    name = side.name,
    kind = side.kind,
    gpu = side.gpu,
    start = start,
    policy = reserved.policy,
    options = reserved.options,
    ooms = math.max(side.ooms, reserved.ooms or 0),
    error = side.error,
    has_events = side.has_events,
    is_empty = requested.peak == 0,
  }
end

---@param side memlab.Side
---@param note memlab.Note
local function note_limits(side, note)
  if (side.gpu_count or 1) > 1 then
    note("%s has %d GPUs, and only GPU %d is looked at.", side.name, side.gpu_count, side.gpu)
  end
  if not side.has_events then
    note("%s has no events, so its peaks are only its final state.", side.name)
  end
end

---@param before memlab.Side
---@param after memlab.Side
---@param wanted string?
---@param note memlab.Note
---@return string
local function choose_grouping(before, after, wanted, note)
  local lacking = not holders.any_has(after, "site") and after
    or not holders.any_has(before, "site") and before
  if wanted == "tag" or not lacking then
    return wanted or "site"
  end
  local is_missed = wanted or holders.any_has(after, "site") or holders.any_has(before, "site")
  if is_missed and lacking.holders[1] then
    note("%s has no call sites, so holders are by tag.", lacking.name)
  end
  return "tag"
end

---The holders at one moment, if on both sides they make up the figure that is compared.
---@param sides memlab.Side[]
---@param by string
---@param field "peak_bytes"|"final_bytes"
---@param figure memlab.Change
---@return memlab.HolderChange[]?
---@return memlab.Side? lacking
local function break_down(sides, by, field, figure)
  for i, side in ipairs(sides) do
    local total = 0
    for _, holder in ipairs(side.holders) do
      total = total + holder[field]
    end
    if total ~= figure[i == 1 and "before" or "after"] then
      return nil, side
    end
  end
  return holders.changes(sides[1], sides[2], by, field)
end

---@param result memlab.Diff
---@param before memlab.Side
---@param after memlab.Side
---@param note memlab.Note
local function add_holders(result, before, after, note)
  local sides = { before, after }
  local at_peak, lacking = break_down(sides, result.by, "peak_bytes", result.peak_requested_bytes)
  result.holders = at_peak
  result.final_holders = break_down(sides, result.by, "final_bytes", result.final_requested_bytes)
  if lacking and before.kind == "explain" and after.kind == "explain" then
    result.explained_holders = holders.changes(before, after, result.by, "peak_bytes")
  end
  if lacking then
    note("%s does not say who held its peak. A baseline saved by `diff` does.", lacking.name)
  end
end

---@param result memlab.Diff
---@param note memlab.Note
local function note_differences(result, note)
  local before, after = result.before, result.after ---@cast before memlab.DiffSide
  for _, name in ipairs { "peak_reserved_bytes", "final_requested_bytes" } do
    for _, column in ipairs { "before", "after" } do
      if not result[name][column] then
        note("%s has no %s.", result[column].name, name)
      end
    end
  end
  if result.peak_reserved_bytes.change then
    if before.start ~= after.start then
      note "The reserved bytes are from different starts, since a saved result has only its own."
    end
    if before.policy and after.policy and before.policy ~= after.policy then
      note("The reserved bytes are under two policies, %s and %s.", before.policy, after.policy)
    elseif before.options and after.options and before.options ~= after.options then
      note(
        "The reserved bytes are under two settings, %s and %s.",
        before.options == "" and "the defaults" or before.options,
        after.options == "" and "the defaults" or after.options
      )
    end
  end
end

---@param side memlab.Side
---@param by string
---@return memlab.Growth?
local function growth_of(side, by)
  local growers, rate = holders.growers(side, by)
  return side.growth and tables.copy(side.growth, { holders = growers, bytes_per_iteration = rate })
end

---@param before memlab.Side? Nil to look at one side alone.
---@param after memlab.Side
---@param by string?
---@return memlab.Diff
return function(before, after, by)
  local notes = {}
  local function note(format, ...)
    local text = format:format(...)
    notes[#notes + 1] = not tables.contains(notes, text) and text or nil
  end

  local other = before or after
  local old_kind, new_kind = choose_kinds(other.requested, after.requested, REQUESTED_KINDS)
  local old_start, new_start = choose_kinds(other.reserved, after.reserved, RESERVED_KINDS)
  local old, new = before and before.requested[old_kind] or {}, after.requested[new_kind]
  local old_reserved = before and before.reserved[old_start] or {}
  local result = {
    before = before and describe(before, old_start),
    after = describe(after, new_start),
    peak_requested_bytes = change_of(old.peak, new.peak),
    peak_reserved_bytes = change_of(old_reserved.peak, (after.reserved[new_start] or {}).peak),
    final_requested_bytes = change_of(old.final, new.final),
    by = choose_grouping(other, after, by, note),
    notes = notes,
    warnings = {},
  }
  result.growth =
    growth_of(after, by ~= "tag" and holders.any_has(after, "site") and "site" or "tag")

  for _, side in ipairs(before and { before, after } or { after }) do
    note_limits(side, note)
    for _, warning in ipairs(side.warnings or {}) do
      table.insert(result.warnings, ("%s: %s"):format(side.name, warning))
    end
  end
  if before then
    if old_kind ~= new_kind then
      local name = old_kind == "live" and after.name or before.name
      note("Only %s counts a freed block while other streams may use it.", name)
    end
    note_differences(result, note)
    add_holders(result, before, after, note)
  end
  return result
end

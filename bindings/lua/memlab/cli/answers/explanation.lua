-- An explanation as text: the answer first, and then the evidence.
local answers = require "memlab.cli.answers"
local ml = require "memlab"
local native = require "memlab.native"
local remedies = require "memlab.analysis.remedies"
local rows = require "memlab.analysis.rows"
local text = require "memlab.text"

local size = ml.format_size

local HOLDERS_SHOWN, PINS_SHOWN = 6, 3

local TRIFLING_SHARE = 0.001

local PARTS = {
  { "requested", "requested" },
  { "rounding", "rounding and slack" },
  { "in_flight", "in flight" },
  { "free_in_used_segments", "free inside partly used segments" },
  { "idle_elsewhere", "idle on another stream or in another pool" },
  { "releasable", "releasable" },
}

---@param result memlab.Explanation
---@return string
local function verdict_of(result)
  local live, usable = result.breakdown.requested, result.usable_bytes
  if result.at == "event" then
    return ("At event %d, GPU %d had %s live. The job's verdict is `%s`."):format(
      result.event.index,
      result.index,
      size(live),
      result.verdict
    )
  elseif result.verdict == "fits" then
    return ("Fits: at its peak GPU %d reserved %s%s, for %s of live requests."):format(
      result.index,
      size(result.reserved_bytes),
      usable and " of " .. size(usable) or "",
      size(live)
    )
  end
  ---@cast usable integer
  local what = result.event and "a request for %s" or "%s of older blocks"
  local failed = ("%s failed on GPU %d"):format(
    what:format(size(result.request_bytes)),
    result.index
  )
  if result.verdict == "full" then
    return ("Full: %s, with %s of %s live."):format(failed, size(live), size(usable))
  end
  local sentence = "Fragmented: %s, though %s of %s held nothing live."
  return sentence:format(failed, size(usable - live), size(usable))
end

---The event at which live requests peak, if it is not the one that is being explained.
---@param result memlab.Explanation
---@return integer?
local function when_most_is_live(result)
  local here = result.breakdown.requested + (result.request_bytes or 0)
  return result.lower_bound_bytes > here and result.lower_bound_event or nil
end

---@param result memlab.Explanation
---@return string
local function headline(result)
  local facts = { result.event and "event " .. result.event.index or "at the start" }
  if result.origin and (result.origin.tag or result.origin.site) then
    facts[1] = ("%s: %s"):format(facts[1], text.printable(result.origin.name))
  end
  facts[2] = answers.settings(result)
  local busiest = result.at == "peak" and when_most_is_live(result)
  facts[3] = busiest
      and ("Live requests peak elsewhere, at %s: see --at %d"):format(
        size(result.lower_bound_bytes),
        busiest
      )
    or nil
  return verdict_of(result) .. "\n  " .. table.concat(facts, "\n  ")
end

---@param row memlab.Row
---@return string
local function cost_of(row)
  return ("%s, %s"):format(
    text.count(rows.driver_calls(row), "driver call"),
    answers.retries(row.retries)
  )
end

---@param result memlab.Explanation
---@return string
local function remedies_heading(result)
  if result.verdict == "fits" then
    return "These lower the peak (each was replayed)"
  elseif result.ends_at_failure then
    return "These get past the request (each was replayed)"
  end
  return "These run it to its end (each was replayed)"
end

---@param result memlab.Explanation
---@return string
local function cures(result)
  local lines = {}
  for _, row in ipairs(result.remedies) do
    if remedies.is_cure(row, result) then
      local margin = row.margin_bytes and ", " .. answers.margin(row.margin_bytes) or ""
      lines[#lines + 1] = "  " .. text.printable(row.line)
      lines[#lines + 1] = ("      peak %s%s; %s"):format(
        size(row.peak_reserved_bytes),
        margin,
        cost_of(row)
      )
    end
  end
  local own = lines[1] and result.baseline
  if own then
    local fate = own.fits and "peak " .. size(own.peak_reserved_bytes) or "fail"
    lines[#lines + 1] = ("  Its own settings: %s; %s"):format(fate, cost_of(own))
  end
  return answers.section(remedies_heading(result), table.concat(lines, "\n"))
end

---@param result memlab.Explanation
---@return string
local function lack_of_cure(result)
  local short, best = result.short_bytes, result.remedies[1]
  if result.verdict == "fits" or best and remedies.is_cure(best, result) then
    return ""
  end
  local is_hopeless = result.verdict == "full"
    or result.lower_bound_bytes > (result.usable_bytes or 0)
  local sentences = { "Nothing helps: there is no other setting to try." }
  if is_hopeless then
    sentences[1] = ("No setting can help: the live requests alone need %s%s."):format(
      size((result.usable_bytes or 0) + (short or 0)),
      when_most_is_live(result) and " at event " .. result.lower_bound_event or ""
    )
  elseif result.settings_tried > 0 then
    local tried = text.count(result.settings_tried, "setting")
    sentences[1] = ("Nothing helps, of the %s tried."):format(tried)
  end
  if short then
    local claim = is_hopeless and "The job is at least %s short."
      or result.ends_at_failure and "It gets past its last request with %s more."
      or "It runs with %s more."
    sentences[2] = claim:format(("%s (%s bytes)"):format(size(short), text.number(short)))
  end
  if best and best.gets_past then
    sentences[#sentences + 1] = ("'%s' gets past this request, but another fails."):format(
      text.printable(best.options)
    )
  end
  return table.concat(sentences, "\n")
end

---@param origin { name: string }
---@return string
local function name_of(origin)
  return origin.name == native.untagged and "(no stack or tag)" or text.printable(origin.name)
end

---@param bytes integer
---@param total integer
---@return string
local function share(bytes, total)
  return ("%.1f%%"):format(100 * bytes / math.max(total, 1))
end

---@param result memlab.Explanation
---@return string
local function breakdown(result)
  local lines, reserved = {}, result.reserved_bytes
  for position, part in ipairs(PARTS) do
    local bytes = result.breakdown[part[1]]
    lines[position] = { part[2], text.number(bytes), size(bytes), share(bytes, reserved) }
  end
  lines[#lines + 1] = { "reserved", text.number(reserved), size(reserved), "" }
  local body = text.columns("lrrr", lines)
  if result.at == "failure" and result.usable_bytes then
    body = ("%s\n  The largest free block was %s, and %s more could be reserved."):format(
      body,
      size(result.largest_free_bytes),
      size(math.max(result.usable_bytes - reserved, 0))
    )
  end
  return answers.section("Where the reserved bytes were", body)
end

---@param result memlab.Explanation
---@return string
local function holders(result)
  local lines, rest = {}, { bytes = 0, count = 0 }
  for position, holder in ipairs(result.holders) do
    if position <= HOLDERS_SHOWN or #result.holders == HOLDERS_SHOWN + 1 then
      lines[position] = holder
    else
      rest.name = ("%d others"):format(position - HOLDERS_SHOWN)
      rest.bytes, rest.count = rest.bytes + holder.bytes, rest.count + holder.count
      lines[HOLDERS_SHOWN + 1] = rest
    end
  end
  for position, holder in ipairs(lines) do
    lines[position] = {
      size(holder.bytes),
      share(holder.bytes, result.breakdown.requested),
      text.count(holder.count, "block"),
      name_of(holder),
    }
  end
  return answers.section("Who held the most", text.columns("rrrl", lines))
end

---@param result memlab.Explanation
---@return string
local function pins(result)
  local lines = {}
  for position, pin in ipairs(result.pins) do
    if position > PINS_SHOWN or pin.pinned_bytes < TRIFLING_SHARE * result.reserved_bytes then
      break
    end
    lines[position] = {
      size(pin.pinned_bytes),
      ("by %s in %s"):format(size(pin.bytes), text.count(pin.count, "block")),
      pin.worst.event and "as at event " .. pin.worst.event or "older",
      name_of(pin),
    }
  end
  return answers.section("Free memory that small blocks pin", text.columns("rlll", lines))
end

---@param result memlab.Explanation
---@return string[]
return function(result)
  return {
    headline(result),
    cures(result),
    lack_of_cure(result),
    answers.notes(result.notes),
    breakdown(result),
    holders(result),
    pins(result),
  }
end

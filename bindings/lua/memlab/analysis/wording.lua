-- The sentences of an explanation, which the terminal and the page share.
local native = require "memlab.native"
local remedies = require "memlab.analysis.remedies"
local text = require "memlab.text"

local size = native.api.format_size
local wording = {}

---Each key of a breakdown, and what it is called.
wording.PARTS = {
  { "requested", "requested" },
  { "rounding", "rounding and slack" },
  { "in_flight", "in flight" },
  { "free_in_used_segments", "free inside partly used segments" },
  { "idle_elsewhere", "idle on another stream or in another pool" },
  { "releasable", "releasable" },
}

---@param result memlab.Explanation
---@return string
function wording.verdict(result)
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
function wording.busier_event(result)
  local here = result.breakdown.requested + (result.request_bytes or 0)
  return result.lower_bound_bytes > here and result.lower_bound_event or nil
end

---@param result memlab.Explanation
---@return string
function wording.remedies_heading(result)
  if result.verdict == "fits" then
    return "These lower the peak (each was replayed)"
  elseif result.ends_at_failure then
    return "These get past the request (each was replayed)"
  end
  return "These run it to its end (each was replayed)"
end

---@param result memlab.Explanation
---@return string "" if there is a cure, or no need of one.
function wording.lack_of_cure(result)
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
      wording.busier_event(result) and " at event " .. result.lower_bound_event or ""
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

return wording

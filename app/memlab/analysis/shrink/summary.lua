-- What a reproducer shows, in words.
local file_name = require("memlab.text").file_name
local ml = require("memlab.native").api
local policies = require "memlab.policy"

local summary = {}

local CAUSES = {
  rounding = "lost to the rounding up of live blocks",
  pinned = "free only inside segments that live blocks pin",
  other_stream = "cached for other streams",
  other_pool = "cached in another pool than the request's",
  in_flight = "in flight, behind a stream's work, when the request comes",
  idle = "in idle segments that the policy does not release",
}

---Two sentences: the request, and why it fails.
---@param state memlab.FailureState
---@return string
---@return string
function summary.of(state)
  local size = ml.format_size
  local what = ("A request for %s runs out of memory with %s live of %s usable."):format(
    size(state.request_bytes),
    size(state.live_bytes),
    size(state.usable_bytes)
  )
  local spare = state.usable_bytes - state.live_bytes - state.request_bytes
  if state.verdict == "full" then
    return what, ("It is %s short, which no allocator could make up."):format(size(-spare))
  end
  local reason = state.cause and ("%s is %s"):format(size(state.cause_bytes), CAUSES[state.cause])
    or "the policy cannot get a segment for it"
  return what, ("It would fit with %s to spare, but %s."):format(size(spare), reason)
end

---The exact text of a fraction, as short as it can be.
---@param fraction number
---@return string
function summary.fraction(fraction)
  local short = tostring(fraction)
  return tonumber(short) == fraction and short or ("%.17g"):format(fraction)
end

---A policy written in Lua is named by its file, whose folder is nobody else's business.
---@param policy string
---@return string name
---@return boolean is_file
function summary.policy(policy)
  local name = file_name((policy:gsub("^custom:", "")))
  return name, policies.is_path(name)
end

return summary

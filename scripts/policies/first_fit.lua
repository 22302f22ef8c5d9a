-- A policy: first fit, with small blocks kept apart so that they cannot pin large segments.
--
--   memlab replay job.pickle --policy scripts/policies/first_fit.lua --options segment:256MiB
local policy = {
  per_stream = true,
  options = { small = "1MiB", segment = "20MiB" },
  choices = {
    small = { "64KiB", "1MiB", "8MiB" },
    segment = { "20MiB", "64MiB", "256MiB", "1GiB" },
  },
}

local ALIGNMENT, PAGE = 512, 2 * 2 ^ 20

---@param size integer
---@param step integer
---@return integer
local function round_up(size, step)
  return math.ceil(size / step) * step
end

---@param pool memlab.PolicyPool
---@param requested integer
function policy.place(pool, requested)
  local size = round_up(requested, ALIGNMENT)
  local group = size <= pool.options.small and "small" or "large"
  local segment, offset = pool:first_fit(size, group)
  if not segment then
    local preferred = round_up(math.max(size, group == "large" and pool.options.segment or 0), PAGE)
    segment, offset = pool:grow(preferred, group) or pool:grow(size, group), 0
  end
  return segment, offset, size
end

return policy

-- A policy with free lists of its own. Sizes round up to a class, of which each power of two has
-- `classes`, and a segment is cut into slots of one class. Without `keep`, none is left idle.
--
--   memlab replay job.pickle --policy scripts/policies/slabs.lua --options classes:64,keep:false
local policy = {
  options = { classes = 16, slab = "2MiB", keep = true },
  choices = { classes = { 4, 16, 64 }, keep = { true, false } },
}

local ALIGNMENT = 512
local stacks = {} -- For each class, the segments that have a free slot, or had when they went.

---@param pool memlab.PolicyPool
---@param size integer
function policy.place(pool, size)
  local power_of_two = 2 ^ (select(2, math.frexp(size)) - 1)
  local step = math.ceil(power_of_two / pool.options.classes / ALIGNMENT) * ALIGNMENT
  local class = math.ceil(size / step) * step
  stacks[class] = stacks[class] or {}
  local stack = stacks[class]
  while stack[1] and not stack[#stack].slots[1] do
    table.remove(stack)
  end
  if not stack[1] then
    stack[1] = pool:grow(math.max(1, math.floor(pool.options.slab / class)) * class, class)
    if not stack[1] then
      return nil
    end
    stack[1].slots = {}
    for offset = stack[1].size - class, 0, -class do
      table.insert(stack[1].slots, offset)
    end
  end
  return stack[#stack], table.remove(stack[#stack].slots), class
end

---@param segment memlab.PolicySegment
function policy.released(_, segment)
  segment.slots = {}
end

---@param pool memlab.PolicyPool
---@param segment memlab.PolicySegment
---@param offset integer
function policy.freed(pool, segment, offset)
  table.insert(segment.slots, offset)
  if not pool.options.keep and pool:is_idle(segment) then
    pool:release(segment)
    policy.released(pool, segment)
  elseif #segment.slots == 1 then
    table.insert(stacks[segment.group], segment)
  end
end

return policy

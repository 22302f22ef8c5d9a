-- LuaJIT has a bytecode of its own for a loop over the built-in `next`. Compiled, such a loop may
-- end early or never in some releases, Debian 12's among them, and a script's figures would be
-- wrong. A loop over any other function gets the usual bytecode, so this replaces `next` and
-- `pairs`.
local builtin_next, builtin_pairs = next, pairs

---@param subject table
---@param key any
---@return any key
---@return any value
local function plain_next(subject, key)
  return builtin_next(subject, key)
end

---@param subject any
---@return function step
---@return any state
---@return any start
local function plain_pairs(subject)
  if type(subject) ~= "table" then
    return builtin_pairs(subject) -- As a tail call, its error names the caller's line.
  end
  local step, state, start = builtin_pairs(subject)
  return step == builtin_next and plain_next or step, state, start
end

return function()
  rawset(_G, "next", plain_next)
  rawset(_G, "pairs", plain_pairs)
end

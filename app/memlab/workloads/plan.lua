-- A step's requests in order, worked out once and played many times. Nobody frees a buffer: it
-- goes after its last use, as PyTorch's reference counts would have it.
local errors = require "memlab.errors"
local ml = require "memlab"

local MOST_ACTIONS = 10 ^ 6

---@class workloads.Buffer
---@field bytes integer
---@field tag string
---@field last number The position of the action after which it is freed.
---@field module workloads.Opening? The innermost scope in which a forward pass made it.
---@field next_freed workloads.Buffer? Another that goes after the same action.
---@field block memlab.Block|false While it is allocated.

---@class workloads.Opening
---@field name string
---@field closed integer? The position of the action that closes it.

---@class workloads.Plan
---@field actions any[] A buffer to allocate, an opening, or false to close a scope.
---@field loops { first: integer, last: integer, times: integer }[]
---@field scopes memlab.Scope[] Those that playing has open.
---@field open workloads.Opening[]
local Plan = {}
Plan.__index = Plan

---@return workloads.Plan
function Plan.new()
  return setmetatable({ actions = {}, open = {}, scopes = {}, loops = {} }, Plan)
end

---@param count number Of the actions that are about to be added.
function Plan:check_room(count)
  if #self.actions + count > MOST_ACTIONS then
    errors.raise("train", "a step has at most %d requests and scopes", MOST_ACTIONS)
  end
end

---@param bytes integer
---@param is_forward boolean? Whether it becomes an activation by outliving the open scope.
---@return workloads.Buffer
function Plan:allocate(bytes, is_forward)
  self:check_room(1)
  local position, module = #self.actions + 1, is_forward and self.open[#self.open] or nil
  local buffer =
    { bytes = bytes, tag = "temporary", last = position, module = module, block = false }
  self.actions[position] = buffer
  return buffer
end

---A buffer that the first step allocates and the others find.
---@param bytes integer
---@param tag string
function Plan:allocate_once(bytes, tag)
  self.actions[#self.actions + 1] = { bytes = bytes, tag = tag, last = math.huge, block = false }
end

---@param buffer workloads.Buffer
function Plan:use(buffer)
  buffer.last = #self.actions
end

---Takes back the requests after a position.
---@param position integer
function Plan:cancel_after(position)
  for i = position + 1, #self.actions do
    local action = self.actions[i]
    if action and action.bytes then
      action.bytes = 0
    end
  end
end

---@param name string
function Plan:open_scope(name)
  local opening = { name = name }
  self.actions[#self.actions + 1], self.open[#self.open + 1] = opening, opening
end

function Plan:close_scope()
  self.actions[#self.actions + 1] = false
  table.remove(self.open).closed = #self.actions
end

---Has what `fn()` plans played so many times. Nothing that it allocates may outlive it.
---@param times integer
---@param fn fun()
function Plan:loop(times, fn)
  local first = #self.actions + 1
  fn()
  self.loops[#self.loops + 1] = { first = first, last = #self.actions, times = times }
end

---Settles the tags, and chains the buffers that go after each action.
---@return workloads.Plan
function Plan:finish()
  self.first_freed, self.options = {}, {}
  for _, action in ipairs(self.actions) do
    if action and action.bytes then
      if action.module and action.tag == "temporary" and action.last >= action.module.closed then
        action.tag = "activations"
      end
      self.options[action.tag] = self.options[action.tag] or { tag = action.tag }
      action.next_freed, self.first_freed[action.last] = self.first_freed[action.last], action
    end
  end
  return self
end

---@param gpu memlab.Device
---@param buffer table
local function free(gpu, buffer)
  if buffer.block then
    gpu:free(buffer.block)
    buffer.block = false
  end
end

---@param gpu memlab.Device
---@param first integer
---@param last integer
function Plan:play_range(gpu, first, last)
  local scopes, on_device = self.scopes, { device = gpu }
  for position = first, last do
    local action = self.actions[position]
    if not action then
      table.remove(scopes):close()
    elseif action.name then
      scopes[#scopes + 1] = ml.open_scope(action.name, on_device)
    elseif action.bytes > 0 and not action.block then
      action.block = gpu:alloc(action.bytes, self.options[action.tag])
    end
    local buffer = self.first_freed[position]
    while buffer do
      free(gpu, buffer)
      buffer = buffer.next_freed
    end
  end
end

---@param gpu memlab.Device
function Plan:play(gpu)
  local played = 0
  for _, loop in ipairs(self.loops) do
    self:play_range(gpu, played + 1, loop.first - 1)
    for _ = 1, loop.times do
      self:play_range(gpu, loop.first, loop.last)
    end
    played = loop.last
  end
  self:play_range(gpu, played + 1, #self.actions)
end

---Closes and frees whatever playing has left, even if it was cut short.
---@param gpu memlab.Device
function Plan:release(gpu)
  while #self.scopes > 0 do
    table.remove(self.scopes):close()
  end
  for _, action in ipairs(self.actions) do
    if action then
      free(gpu, action)
    end
  end
end

return Plan

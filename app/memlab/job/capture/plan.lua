-- From a command and its settings to all that the program will see: its words and its card.
local cards = require "memlab.cards"
local commands = require "memlab.job.capture.command"
local errors = require "memlab.errors"
local limits = require "memlab.limits"
local native = require "memlab.native"
local options = require "memlab.options"
local policies = require "memlab.policy"
local settings = require "memlab.settings"
local tables = require "memlab.tables"
local text = require "memlab.text"

local ml = native.api

local DEFAULT_MAX_STEPS, DEFAULT_MAX_IDLE = 10, 60

---A loop that never ends may look busy, and the history of each request takes host memory.
local DEFAULT_MAX_REQUESTS = 500000

---@class memlab.CapturePlan
---@field words string[]
---@field directory string?
---@field allows_writes boolean
---@field max_idle integer
---@field max_steps integer
---@field max_requests integer
---@field capacity memlab.Size As it was given, or the default card.
---@field card string The card or slice whose architecture it has.
---@field context_bytes integer
---@field options string The allocator's, as the environment gives them.
---@field environment table<string, string|false>

---As many cards as the user names, or one. The hook shows more to a program that has ranks.
---@return string
local function visible_devices()
  local own, indices = os.getenv "CUDA_VISIBLE_DEVICES" or "", {}
  local named = own:find "^%s*%-" and 0 or select(2, own:gsub("[^,%s]+", ""))
  for index = 1, math.max(named, 1) do
    indices[index] = index - 1
  end
  return table.concat(indices, ",")
end

---A limit is a share of the card too. Half a byte more survives PyTorch's rounding down.
---@param chosen table<string, any>
---@param capacity integer
---@return string|false
local function fraction_of(chosen, capacity)
  local of_limit = chosen.limit and (ml.size(chosen.limit) + 0.5) / capacity
  local fraction = math.min(tonumber(chosen.fraction) or 1, of_limit or 1)
  -- Before PyTorch 2.10, even a fraction of 1 turns the garbage collector on.
  return (fraction < 1 or chosen.fraction ~= nil) and ("%.17g"):format(fraction)
end

---The variables that give the allocator its options: the user's own, with these changes.
---@param changes string?
---@return table<string, string|false>
local function allocator_variables(changes)
  local own, generic = os.getenv "PYTORCH_CUDA_ALLOC_CONF", os.getenv "PYTORCH_ALLOC_CONF"
  if changes then
    local amended = options.apply(own or generic or "", changes)
    own, generic = policies.real_options(policies.OF_CAPTURES, amended), nil
  end
  return { PYTORCH_CUDA_ALLOC_CONF = own or false, PYTORCH_ALLOC_CONF = generic or false }
end

---@param count integer?
---@return string|false
local function digits(count)
  return count ~= nil and text.number(count)
end

---@param op string
---@param command memlab.UserCommand
---@param card string? In place of the one that its capacity implies.
---@return memlab.CapturePlan
return function(op, command, card)
  local chosen = settings.merge({ capacity = cards.DEFAULT }, command.settings) --[[@as table]]
  local problem = settings.refusal(tables.copy({ policy = policies.OF_CAPTURES }, chosen))
  if problem then
    errors.raise(op, "%s", problem)
  elseif cards.is_amd(chosen.capacity) then
    errors.raise(op, "%s is not a CUDA card, so nothing can be captured on it", chosen.capacity)
  end

  local capacity, given = ml.size(chosen.capacity), command.options
  local is_card = cards.is_name(chosen.capacity)
  local has_allowance = is_card and not chosen.overhead
  local plan = {
    words = commands.filled(op, command),
    directory = command.directory,
    allows_writes = given.allow_writes or false,
    max_idle = given.max_idle or DEFAULT_MAX_IDLE,
    max_steps = given.max_steps or DEFAULT_MAX_STEPS,
    max_requests = given.max_requests or DEFAULT_MAX_REQUESTS,
    capacity = chosen.capacity,
    card = tostring(card or is_card and chosen.capacity or cards.DEFAULT):lower(),
    context_bytes = has_allowance and cards.DEFAULT_ALLOWANCE or ml.size(chosen.overhead or 0),
  }
  local pool = policies.is_of_captures(chosen.policy) and chosen or {}
  plan.environment = tables.copy(allocator_variables(pool.options), {
    MEMLAB_CARD = plan.card,
    MEMLAB_CAPACITY = digits(capacity),
    MEMLAB_OVERHEAD = digits(plan.context_bytes),
    MEMLAB_NCCL_BYTES = digits(has_allowance and cards.NCCL_ALLOWANCE or 0),
    MEMLAB_RANKS = digits(given.ranks),
    MEMLAB_RANK = digits(given.rank),
    MEMLAB_MAX_STEPS = digits(plan.max_steps),
    MEMLAB_MAX_EVENTS = digits(limits.current.max_events),
    MEMLAB_FRACTION = fraction_of(pool, capacity),
    CUDA_VISIBLE_DEVICES = visible_devices(),
  })
  plan.options = plan.environment.PYTORCH_CUDA_ALLOC_CONF
    or plan.environment.PYTORCH_ALLOC_CONF
    or ""
  return plan
end

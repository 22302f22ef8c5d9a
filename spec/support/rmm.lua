-- Plays a trace under the rmm-pool policy, and holds it against RMM's own pool: the executable that
-- MEMLAB_RMM_ORACLE names, which prints a row for each op of the same trace.
--
-- Only `a ID BYTES STREAM` and `f ID` mean anything to RMM, so both sides pass over other ops.
local ml = require "memlab"
local shell = require "spec.support.shell"

local rmm = { oracle = os.getenv "MEMLAB_RMM_ORACLE" }

local DEFAULT_CAPACITY = "24GiB"

-- A simulated device with the settings `capacity`, `initial_size` and `maximum_size`.
function rmm.open(settings)
  return ml.device {
    backend = "sim",
    policy = "rmm-pool",
    capacity = settings.capacity or DEFAULT_CAPACITY,
    options = ("initial_size:%s,maximum_size:%s"):format(
      settings.initial_size or 0,
      settings.maximum_size or "none"
    ),
  }
end

local Player = {}
Player.__index = Player

function Player:allocate(id, bytes, stream)
  self.streams[stream] = self.streams[stream] or self.gpu:stream()
  local block = self.gpu:try_alloc(bytes, { stream = self.streams[stream] })
  self.blocks[id] = block
  return block
end

function Player:address_of(block)
  return block and block ~= 0 and self.gpu:block(block).address or 0
end

function Player:play(line)
  local kind, id, bytes, stream = line:match "^(%a) ?(%d*) ?(%d*) ?(%d*)$"
  local step = { kind = kind, result = "ok", address = 0 }
  if kind == "a" then
    local block = self:allocate(id, tonumber(bytes), tonumber(stream))
    step.result, step.address = block and "ok" or "oom", self:address_of(block)
  elseif kind == "f" and self.blocks[id] then
    step.address = self:address_of(self.blocks[id])
    self.gpu:free(self.blocks[id])
  end
  step.pool_size = self.gpu:memory_stats().reserved_bytes
  return step
end

local function ask_oracle(text, settings)
  local command = ("%s --capacity %d --initial-size %d"):format(
    shell.quote(rmm.oracle),
    ml.size(settings.capacity or DEFAULT_CAPACITY),
    ml.size(settings.initial_size or 0)
  )
  if settings.maximum_size then
    command = ("%s --maximum-size %d"):format(command, ml.size(settings.maximum_size))
  end
  local answer = shell.run(command, {}, text)
  assert(answer.status == 0, answer.stderr)
  return answer.stdout
end

-- Addresses are never reused, so they and the pool's size also pin the oracle's upstream counts.
local function compare(steps, csv)
  local next_row = csv:gmatch "\n([^\n]+),%d+,%d+"
  for index, step in ipairs(steps) do
    local expected = next_row()
    local actual = ("%d,%s,%s,%d,%d"):format(
      index - 1,
      step.kind,
      step.result,
      step.address,
      step.pool_size
    )
    if expected ~= actual then
      error(("a row differs\n  RMM:    %s\n  memlab: %s"):format(expected, actual), 0)
    end
  end
end

-- Gives each op's `kind`, `result`, `address` and `pool_size`, and the final `gpu:memory_stats()`.
-- Raises at the first op where the oracle, if there is one, says otherwise.
function rmm.play(text, settings)
  local gpu = rmm.open(settings)
  local player = setmetatable({ gpu = gpu, blocks = {}, streams = {} }, Player)
  player.streams[0] = gpu:default_stream()
  local steps = {}
  for line in text:gmatch "[^\n]+" do
    steps[#steps + 1] = player:play(line)
  end
  if rmm.oracle then
    compare(steps, ask_oracle(text, settings))
  end

  local stats = gpu:memory_stats()
  gpu:check()
  gpu:close()
  return steps, stats
end

return rmm

-- Plays a trace under the pytorch policy, and holds it against PyTorch's own allocator: the
-- executable that MEMLAB_ORACLE names, which prints a row for each op of the same trace.
--
--   a ID BYTES STREAM  allocate        s STREAM  complete the stream's work so far
--   f ID               free            e         empty the cache
--   r ID STREAM        record_stream   p         reset the peaks
--
-- An `a` may end with pool=POOL, and the lines `pool POOL OPTION...` and `release_pool POOL` have
-- no row. For a `version` such as 2.16, the oracle is the one that MEMLAB_ORACLE_2_16 names.
local ml = require "memlab"
local shell = require "spec.support.shell"
local tablex = require "pl.tablex"

local torch = { oracle = os.getenv "MEMLAB_ORACLE", generator = os.getenv "MEMLAB_TRACE_GENERATOR" }

local DEFAULT_CAPACITY = "24GiB"

local function parse(text)
  local ops = {}
  for kind, rest in text:gmatch "(%S+) ?([^\n]*)\n" do
    local first, second, third = rest:match "(%d*) ?(%d*) ?(%d*)"
    ops[#ops + 1] = {
      kind = kind,
      id = tonumber(first),
      bytes = kind == "a" and tonumber(second) or 0,
      stream = tonumber(kind == "a" and third or kind == "r" and second or first),
      pool = tonumber(rest:match "pool=(%d+)"),
      rest = rest,
    }
  end
  return ops
end

local Player = {}
Player.__index = Player

function Player:stream(number)
  self.streams[number] = self.streams[number] or self.gpu:stream()
  return self.streams[number]
end

function Player:pool(number, options)
  self.pools[number] = self.pools[number] or self.gpu:private_pool(options)
  return self.pools[number]
end

-- In a trace an event completes at its stream's next `s`, but in a script one on an idle stream
-- completes at once. So each op takes a nanosecond, and the stream is kept busy until that one.
function Player:keep_busy(number, index)
  local stream, ends_at = self:stream(number), index
  if stream:record():query() then
    repeat
      ends_at = ends_at + 1
      local op = self.ops[ends_at]
    until not op or op.kind == "s" and op.stream == number
    stream:launch(ends_at - index)
  end
end

-- Returns the block that the op concerns, if there is one.
function Player:play(index)
  local gpu, op = self.gpu, self.ops[index]
  ml.sleep(1)
  if op.kind == "a" then
    local pool = op.pool and self:pool(op.pool)
    local block = gpu:try_alloc(op.bytes, { stream = self:stream(op.stream), pool = pool })
    self.blocks[op.id] = block and block ~= 0 and gpu:block(block) or nil
    self.users[op.id] = {}
  elseif op.kind == "e" then
    gpu:release_cached_memory()
  elseif op.kind == "p" then
    gpu:reset_peak_memory_stats()
  elseif op.kind == "pool" then
    self:pool(
      op.id,
      { no_split = op.rest:find "no_split" ~= nil, use_on_oom = op.rest:find "use_on_oom" ~= nil }
    )
  elseif op.kind == "release_pool" then
    self:pool(op.id):release()
  end

  local info = op.kind:find "^[afr]$" and self.blocks[op.id] or nil
  if info and op.kind == "r" then
    gpu:record_stream(info.block, self:stream(op.stream))
    self.users[op.id][op.stream] = self:stream(op.stream) ~= info.stream or nil
  elseif info and op.kind == "f" then
    for number in pairs(self.users[op.id]) do
      self:keep_busy(number, index)
      self.polled[number] = true
    end
    gpu:free(info.block)
  end
  return info
end

local function row(index, kind, result, address, stats, field)
  return ("%d,%s,%s,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d"):format(
    index,
    kind,
    result,
    address,
    stats.requested_bytes.all[field],
    stats.allocated_bytes.all[field],
    stats.active_bytes.all[field],
    stats.reserved_bytes.all[field],
    stats.inactive_split_bytes.all[field],
    stats.num_device_alloc,
    stats.num_device_free,
    stats.num_alloc_retries,
    stats.num_ooms
  )
end

local function agree(what, expected, actual)
  if expected ~= actual then
    error(("%s differs\n  PyTorch: %s\n  memlab:  %s"):format(what, expected, actual), 0)
  end
end

-- PyTorch polls streams in the order of a hash table. With two or more, that order can move all but
-- the current value of the inactive_split statistics.
local function compare_ending(next_line, count, stats, order_matters)
  local expected, actual = next_line(), row(count, "peak", "ok", 0, stats, "peak")
  if order_matters then
    local up_to_inactive = "^(" .. ("[^,]*,"):rep(8) .. ")%d+"
    expected, actual = expected:gsub(up_to_inactive, "%1"), (actual:gsub(up_to_inactive, "%1"))
  end
  agree("the row of peaks", expected, actual)

  local last_name
  for line in next_line do
    local name, figures = line:match "^# (%S+) (.*)"
    for field, value in figures:gmatch "(%a*)=?(%d+)" do
      if field == "current" or not (order_matters and name:find "^inactive_split") then
        local key = field == "" and name or name .. "." .. field
        agree(key, tonumber(value), stats[key])
      end
    end
    last_name = name
  end
  agree("the last statistic", last_name, "num_sync_all_streams")
end

-- The oracle for these settings, if there is one.
function torch.oracle_for(settings)
  local version = settings.version or "2.10"
  return version == "2.10" and torch.oracle
    or os.getenv("MEMLAB_ORACLE_" .. version:gsub("%.", "_"))
end

-- The options as memlab takes them, which is with the version.
function torch.options_for(settings)
  local version = settings.version and ("version:%s,"):format(settings.version) or ""
  return version .. (settings.options or "")
end

-- What the oracle makes of a trace: its status, stdout and stderr.
function torch.ask(text, settings)
  local command = ("%s --all-stats --capacity %d --conf %s %s"):format(
    shell.quote(torch.oracle_for(settings)),
    ml.size(settings.capacity or DEFAULT_CAPACITY),
    shell.quote(settings.options or ""),
    settings.fraction and "--fraction " .. settings.fraction or ""
  )
  return shell.run(command, {}, text)
end

-- Plays a trace on a device with this capacity, options, fraction and version, and raises at the
-- first figure that differs from the oracle's, if there is an oracle. Gives the final
-- `gpu:torch_stats()`, and the last block that each ID stood for, as `gpu:block` described it.
function torch.play(text, settings)
  local gpu = ml.device {
    backend = "sim",
    policy = "pytorch",
    capacity = settings.capacity or DEFAULT_CAPACITY,
    options = torch.options_for(settings),
    fraction = settings.fraction,
  }
  local player = setmetatable({ gpu = gpu, ops = parse(text), streams = {}, pools = {} }, Player)
  player.blocks, player.users, player.polled = {}, {}, {}

  local next_line
  if torch.oracle_for(settings) then
    local answer = torch.ask(text, settings)
    assert(answer.status == 0, answer.stderr)
    next_line = answer.stdout:gmatch "[^\n]+"
    next_line()
  end
  local rows = 0
  for index, op in ipairs(player.ops) do
    local info = player:play(index)
    if next_line and not op.kind:find "pool" then
      local result, address =
        op.bytes > 0 and not info and "oom" or "ok", info and info.address or 0
      local actual = row(rows, op.kind, result, address, gpu:torch_stats(), "current")
      agree("a row", next_line(), actual)
      rows = rows + 1
    end
  end

  local stats = gpu:torch_stats()
  if next_line then
    compare_ending(next_line, rows, stats, tablex.size(player.polled) > 1)
  end
  gpu:check()
  gpu:close()
  return stats, player.blocks
end

-- The same for ops with commas between them. A size may be "10M-1", and the stream defaults to 0.
function torch.sketch(sketch, settings)
  local lines = {}
  for op in sketch:gmatch "%a[^,]*" do
    local id, size, nudge, stream, pool = op:match "^a (%d+) ([%w.]+)([+-]?%d*) ?(%d*) ?(%S*)$"
    local bytes = id and ml.size(size) + (tonumber(nudge) or 0)
    lines[#lines + 1] = id and ("a %d %d %d %s"):format(id, bytes, tonumber(stream) or 0, pool)
      or op
  end
  return torch.play(table.concat(lines, "\n") .. "\n", settings or {})
end

-- A seeded trace from the program that MEMLAB_TRACE_GENERATOR names.
function torch.generate(arguments)
  local answer = shell.run(("python3 %s %s"):format(shell.quote(torch.generator), arguments))
  assert(answer.status == 0, answer.stderr)
  return answer.stdout
end

-- The generator's. Each one's capacity is too small for it.
torch.WORKLOADS = {
  { "train", tight = "5GiB" },
  { "serve", tight = "2GiB" },
  { "random", tight = "3GiB" },
  { "boundary", tight = "1GiB" },
  { "streams", tight = "512MiB" },
  { "pressure", tight = "2GiB" },
}

return torch

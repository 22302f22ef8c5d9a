-- Calls every function and method with seeded wrong arguments. Each call must return, or raise an
-- error that is placed in this file, and must leave every pool sound.
local api = require "spec.support.api"
local ffi = require "ffi"
local ml = require "memlab"
local shell = require "spec.support.shell"
local workloads = require "memlab.workloads"

local CALLS = 400

-- stylua: ignore
local NUMBERS = {
  0, -0.0, 1, 2, -1, 0.5, 255, 256, 4096, 2 ^ 31, 2 ^ 32, 2 ^ 53, 2 ^ 53 + 2, 2 ^ 60, 2 ^ 63,
  2 ^ 64 - 2048, 2 ^ 64, -2 ^ 63, 1e308, 5e-324, math.huge, -math.huge, 0 / 0,
}

-- stylua: ignore
local TEXTS = {
  "", " ", "\0", "a\0b", "\255\254", "%s%n%d", ("x"):rep(5000), ("9"):rep(400), "1MiB", "16383PiB",
  "5ms", "f16", "sim", "host", "pytorch", "gpt2", "h100", "split_ceiling:0", "a:[,", "(untagged)",
}

-- stylua: ignore
local KEYS = {
  "tag", "stream", "size", "offset", "to_offset", "from_offset", "device", "dtype", "shape",
  "flops", "name", "time_ns", "depth", "backend", "capacity", "policy", "options", "limit",
  "overhead", "link", "unified", "params", "args", "layers", "hidden", "family", 1, 2, true,
}

local function nothing() end

-- Objects of each class in each state, and every value that an argument is drawn from. With
-- `is_virtual` none is on the host backend, where work and sleep would take real time.
local function make_world(is_virtual)
  local world = { Device = {}, Stream = {}, Event = {}, Mapping = {} }
  local blocks = {}
  for i, policy in ipairs { "caching", "pytorch", "direct", "caching" } do
    local backend = i % 2 == 1 and not is_virtual and "host" or "sim"
    local gpu = ml.device { backend = backend, policy = policy, capacity = "64MiB" }
    world.Device[i], world.Stream[i] = gpu, gpu:stream()
    world.Event[i], world.Mapping[i] = world.Stream[i]:record(), gpu:adopt { size = 100 }
    for _ = 1, 3 do
      blocks[#blocks + 1] = gpu:alloc(4096, { tag = "kept" })
    end
    gpu:free(blocks[#blocks])
  end
  world.Device[4]:close()
  world.Profiler = { ml.profiler(), ml.profiler() }
  world.Profiler[1]:start()
  world.Scope = { ml.open_scope "outer", ml.open_scope "inner" }
  world.Model, world.Random = { workloads.model "gpt2" }, { workloads.random(1) }

  local objects, loop = {}, {}
  loop[1] = loop
  for _, class in ipairs { "Device", "Stream", "Event", "Mapping", "Profiler", "Scope" } do
    for _, object in ipairs(world[class]) do
      objects[#objects + 1] = object
    end
  end
  local oddities = {
    true,
    false,
    nothing,
    {},
    loop,
    io.stdout,
    newproxy(),
    coroutine.create(nothing),
    ffi.new("int64_t", 1),
    setmetatable({}, { __metatable = true }),
    setmetatable({}, getmetatable(world.Device[1])),
    world.Model[1],
    world.Random[1],
  }
  world.kinds = { NUMBERS, NUMBERS, TEXTS, TEXTS, blocks, blocks, objects, oddities }
  return world
end

local function draw(random, world, depth)
  local roll = random:uniform(1, 10)
  if roll == 1 then
    return nil
  elseif roll <= 4 and depth < 2 then
    local options = {}
    for _ = 1, random:uniform(1, 2) do
      options[random:choice(KEYS)] = draw(random, world, depth + 1)
    end
    return options
  end
  return random:choice(random:choice(world.kinds))
end

-- Arguments that work. Each call spoils only some, so that it gets past the first check.
local function good_arguments(name, world)
  local block, stream = world.kinds[5][1], world.Stream[1]
  return ({
    alloc = { 100, {} },
    try_alloc = { 100, {} },
    adopt = { { size = 100 }, {} },
    read = { block, {} },
    write = { block, "data", {} },
    fill = { block, 1, {} },
    record_stream = { block, stream },
    copy = { block, block, {} },
    scope = { "op", {}, nothing },
    open_scope = { "op", {} },
    with = { world.Mapping[1], nothing },
    run = { "no-such-script.lua", {} },
    result = { "name", 1 },
    sizeof = { "f16", { 1 } },
    model = { { layers = 1, hidden = 8, heads = 2 } },
    layer_activations = { "f16", 1, 1 },
    uniform = { 1, 2 },
    log_uniform = { 1, 2 },
    record = { { name = "op" } },
  })[name] or {}
end

local function spoil(random, world, value)
  if type(value) == "table" and random:fraction() < 0.5 then
    value[random:choice(KEYS)] = draw(random, world, 1)
    return value
  end
  return draw(random, world, 0)
end

local function call(fn, arguments, count)
  fn(unpack(arguments, 1, count))
end

local function is_well_placed(problem)
  if type(problem) == "table" and problem.kind == "usage" then
    return true -- A script that cannot be read, which the message names instead.
  end
  local message = type(problem) == "table" and problem.message or problem
  return type(message) == "string" and message:find "^[^:]*wrong_arguments_spec%.lua:%d+: [%w_]+: "
end

local function exercise(class, name, fn)
  local world = make_world(name == "sleep" or name == "launch")
  local random, missing_folder = workloads.random(#name), shell.folder()
  missing_folder:remove()
  for _ = 1, CALLS do
    local arguments = good_arguments(name, world)
    local count = random:fraction() < 0.7 and math.max(1, #arguments) or random:uniform(0, 4)
    for i = 1, count do
      if arguments[i] == nil or random:fraction() < 0.4 then
        arguments[i] = spoil(random, world, arguments[i])
      end
    end
    if world[class] then
      local receiver = random:fraction() < 0.8 and random:choice(world[class])
      arguments = { receiver or draw(random, world, 0), unpack(arguments, 1, count) }
      count = count + 1
    end
    if name == "export_chrome_trace" and type(arguments[2]) == "string" then
      arguments[2] = missing_folder.path .. "/" .. arguments[2]
    end

    local succeeded, problem = pcall(call, fn, arguments, count)
    if not succeeded and not is_well_placed(problem) then
      error(("%s.%s raised: %s"):format(class, name, tostring(problem)), 0)
    end
  end

  for _, gpu in ipairs(ml.devices()) do
    gpu:check()
    local stats = gpu:memory_stats()
    assert.equal(stats.requested_bytes, gpu:counters().current_bytes)
    assert.equal(stats.num_allocs - stats.num_frees, #gpu:blocks())
  end
end

describe("wrong arguments #threads", function()
  local libraries = { ml = ml, error_context = ml.error_context, workloads = workloads }
  for _, class in ipairs { "Device", "Stream", "Event", "Mapping", "Profiler", "Scope" } do
    libraries[class] = require("memlab.native")[class]
  end
  libraries.Model = getmetatable(workloads.model "gpt2").__index
  libraries.Random = getmetatable(workloads.random(1)).__index

  for class, library in require("pl.tablex").sort(libraries) do
    for name, fn in require("pl.tablex").sort(library) do
      if type(fn) == "function" and not name:find "^__" then
        it(("do no harm to %s.%s"):format(class, name), function()
          exercise(class, name, fn)
        end)
      end
    end
  end

  it("do no harm when a finalizer closes the device in the middle of a call", function()
    for _, method in ipairs { "blocks", "segments", "tags" } do
      local gpu = ml.device { policy = "pytorch" }
      for i = 1, 200 do
        gpu:alloc(1, { tag = "tag " .. i })
      end
      getmetatable(newproxy(true)).__gc = function()
        gpu:close()
      end
      api.fails("is closed", function()
        while true do
          gpu[method](gpu)
        end
      end)
    end
  end)
end)

-- The targets of lua.c. Each takes a file's path and size, and raises on a fault.
jit.off() -- Compiled code calls no hook.

local capture = require "memlab.analysis.capture"
local clusters = require "memlab.analysis.sweep.cluster"
local errors = require "memlab.errors"
local exchange = require "memlab.analysis.sweep.exchange"
local golden = require "memlab.spec.golden"
local journals = require "memlab.analysis.sweep.journal"
local json = require "memlab.json"
local ml = require "memlab"
local native = require "memlab.native"
local new_log_reader = require "memlab.job.capture.events"
local points = require "memlab.analysis.sweep.points"
local process = require "memlab.job.capture.process"
local read_grid = require "memlab.analysis.sweep.grid"
local setup = require "memlab.cli.setup"
local slurm = require "memlab.analysis.sweep.slurm"
local utils = require "pl.utils"
local workloads = require "memlab.workloads"

-- So that one input stays quick.
ml.file_limits { max_points = 200, max_events = 2000, max_devices = 8, max_unpacked = "1MiB" }

-- A grid's patterns must not search the machine.
local find_files = native.internal.find_files
function native.internal.find_files(pattern)
  return not pattern:find "^[/~]" and not pattern:find "%." and find_files(pattern) or {}
end

-- Calls `fn`, which may refuse its input, but not fail at a line of memlab's own.
local function unless_refused(fn, ...)
  local succeeded, result = xpcall(fn, function(problem)
    local is_own = type(problem) == "string" and problem:find "^%[memlab%] [%w._]+:%d+: "
    return is_own and debug.traceback(problem) or { problem }
  end, ...)
  if succeeded then
    return result
  elseif type(result) == "string" then
    error(result, 0)
  end
  local cause = errors.cause(result[1])
  -- As patterns, since libFuzzer would learn plain text and put it in the input.
  assert(not cause:find "%[memlab%] [%w._]+:%d+: " and not cause:find "broken%sinvariant", cause)
end

local function show(answer, result)
  if result then
    json.encode(result)
    require("memlab.view.answers." .. answer)(result)
  end
end

local targets = {}

function targets.config(path)
  unless_refused(setup.start_session, { config = path, arg = {} }, { keeps_history = false })
end

function targets.grid(path)
  local grid = unless_refused(read_grid, path, {}, {})
  for _, workload in ipairs(grid and grid.workloads or {}) do
    for _, point in ipairs(points.of(grid, {}, workload, {})) do
      json.encode(points.row(point))
    end
  end
end

function targets.result(path, size)
  show("changes", unless_refused(ml.diff, path, path, { budget = size % 2 == 0 and "5%" or nil }))
end

function targets.log(path)
  local result = unless_refused(ml.explain, path, { threads = 1 })
  show("explanation", result)
  if result and result.at == "message" then
    local shown = require "memlab.view.answers.explanation"(result, { width = 80 })
    assert(not shown:find "[^\n -~]", "the log's text reaches the terminal as control")
  end
end

function targets.model(path)
  local model = unless_refused(workloads.model, path)
  if model and model.layers <= 8 then -- So that one input stays quick.
    unless_refused(model.parameters, model)
    unless_refused(model.kv_bytes, model, "bf16", 4096)
  end
end

local PINNED = { bytes = 2 ^ 21, gpus = { { time_ns = 5000, name = "a" }, {} }, fits = true }
local TOLERANCES = { 0, "2%", "1MiB" }

golden.follow {
  subscribe = function(_, on_start)
    on_start { name = "a_spec.lua" }
  end,
}

-- The input is a golden file, and then a value, which must match the file that it is written as.
function targets.golden(path, size)
  local file, content = "golden/a_spec/it.json", utils.readfile(path, true)
  require("pl.dir").makepath "golden/a_spec"
  utils.writefile(file, content, true)
  local _, message = golden.check(PINNED, "it", TOLERANCES[size % #TOLERANCES + 1], false)
  assert(not message:find "[%z\1-\9\11-\31]", "the file's text reaches the terminal as control")
  local value = json.decode(content)
  local plain = value ~= nil and unless_refused(require("memlab.spec.portable").of, value)
  if plain then
    utils.writefile(file, json.encode(plain, true), true)
    assert(golden.check(value, "it", nil, false))
  end
end

local EXITS = { { status = 0 }, { status = 1 }, { signal = 11 }, { stopped_for = "idle" } }

-- The input is the log of a program that is not run, and process 1 has saved a recording.
function targets.capture(path, size)
  local log = utils.readfile(path, true)
  utils.writefile("1.pickle", "a 1 512 0\n")
  function process.run(options, conclude)
    local read = new_log_reader(options.on_event)
    read(log:sub(1, size / 2))
    read(log:sub(size / 2 + 1))
    return conclude(EXITS[size % #EXITS + 1], ".")
  end
  show("capture", unless_refused(capture.attempt, { "true" }, {}))
end

-- The input is each file that a job on Slurm has left, and what Slurm's commands print.
function targets.slurm(path)
  local content, result = utils.readfile(path, true), "job/memlab-1/1.statistics"
  local printed = content .. " 0\n"
  rawset(io, "popen", function()
    utils.writefile("printed", printed, true)
    return io.open("printed", "rb")
  end)
  slurm.max_array_size()
  slurm.describe(assert(slurm.status { id = "1" }))

  local function take_over()
    local cluster = clusters.open("job", { journal = journals.open() }, { arguments = {} })
    return cluster.manifest and cluster:is_alive(), cluster:evidence()
  end
  require("pl.dir").makepath "job/memlab-1"
  for _, file in ipairs { "job/manifest", "job/job", "job/0.log", result } do
    utils.writefile(file, content, true)
  end
  unless_refused(take_over)
  exchange.write("job/manifest", { name = "memlab-1", signature = 1, results = 1, time = 0 })
  unless_refused(take_over)

  -- An input's path may have any byte but NUL.
  local input = "none/" .. content:gsub("%z", "")
  exchange.write_result(result, {}, "key", { [input] = "1 2" })
  assert(exchange.read_result(result, "").inputs[input] == "1 2")
end

-- Only `explain` reads all of an archive.
function targets.zip(path)
  show("explanation", unless_refused(ml.explain, path, { threads = 1 }))
end

local COMMANDS = {
  function(trace)
    show("explanation", unless_refused(ml.explain, trace, { threads = 1 }))
  end,
  function(trace)
    show("changes", unless_refused(ml.diff, trace, trace, { threads = 1 }))
  end,
  function(trace)
    unless_refused(ml.report, trace, "page.html", { threads = 1 })
  end,
  function(trace)
    unless_refused(ml.fit, trace, { threads = 1 })
  end,
  function(trace)
    unless_refused(ml.shrink, trace, { threads = 1 })
  end,
}

-- A recording, through one of the analyses.
function targets.commands(path, size)
  local trace = unless_refused(ml.trace.load, path)
  if trace then
    COMMANDS[size % #COMMANDS + 1](trace)
    native.internal.trace.close(trace)
  end
end

return targets

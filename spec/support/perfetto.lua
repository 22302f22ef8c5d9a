-- Reads the Trace Event Format as Perfetto's importer does, and asserts its rules on the way.
local assert = require "luassert"
local shell = require "spec.support.shell"

local perfetto = {}

local function check(condition, what, event)
  if not condition then
    assert.message(("%s: %s"):format(what, require("dkjson").encode(event))).is_true(false)
  end
end

local function is_whole(value)
  return type(value) == "number" and value >= 0 and value % 1 == 0
end

local function nanoseconds(microseconds)
  return math.floor(microseconds * 1000 + 0.5)
end

local function add(lists, key, item)
  lists[key] = lists[key] or {}
  table.insert(lists[key], item)
end

local PHASES = {}

function PHASES.M(event, process, thread)
  check(type(event.args.name) == "string", "a name is missing", event)
  local named = ({ process_name = process, thread_name = thread })[event.name]
  named.name = event.args.name
end

function PHASES.X(event, _, thread)
  check(type(event.dur) == "number" and event.dur >= 0, "a slice needs a duration", event)
  event.stop = event.start + nanoseconds(event.dur)
  table.insert(thread.slices, event)
end

function PHASES.i(event, process, thread)
  check(event.s == "t" or event.s == "p", "an instant's scope is unknown", event)
  add(event.s == "t" and thread.instants or process.marks, event.name, event)
end

function PHASES.C(event, process)
  for series, value in pairs(event.args) do
    local name = event.name .. " " .. series
    local earlier = process.counters[name] or {}
    check(is_whole(value), "a counter needs a number", event)
    check(not earlier[1] or earlier[#earlier].time < event.start, "it hides another", event)
    add(process.counters, name, { time = event.start, value = value })
  end
end

-- Sorts them, and gives each its depth.
local function nest(slices)
  table.sort(slices, function(a, b)
    return a.start < b.start or a.start == b.start and a.stop > b.stop
  end)
  local open = {}
  for _, slice in ipairs(slices) do
    while open[1] and open[#open].stop <= slice.start do
      table.remove(open)
    end
    check(not open[1] or slice.stop <= open[#open].stop, "slices overlap", slice)
    slice.depth = #open
    table.insert(open, slice)
  end
end

-- The processes in order. Each has `name`, and by name its `counters`, `marks` and `threads`. A
-- thread has `slices`, and `instants` by name. Times are in nanoseconds.
function perfetto.read(text)
  assert.is_nil(text:sub(1, -2):find "[%z\1-\31]", "a control character is not escaped")
  local processes, threads = {}, {}
  for _, event in ipairs(shell.decode(text).traceEvents) do
    check(is_whole(event.pid) and is_whole(event.tid), "it needs a process and a thread", event)
    check(type(event.ts) == "number" and event.ts >= 0, "it needs a time", event)
    check(type(event.name) == "string" and PHASES[event.ph], "it needs a name and a phase", event)
    event.start = nanoseconds(event.ts)
    processes[event.pid] = processes[event.pid] or { counters = {}, marks = {}, threads = {} }
    threads[event.tid] = threads[event.tid] or { pid = event.pid, slices = {}, instants = {} }
    check(threads[event.tid].pid == event.pid, "two processes share a thread", event)
    PHASES[event.ph](event, processes[event.pid], threads[event.tid])
  end
  for _, thread in pairs(threads) do
    nest(thread.slices)
    processes[thread.pid].threads[thread.name] = thread
  end
  return processes
end

-- A counter's values in turn, without repeats, in units of `unit` bytes.
function perfetto.values(process, gauge, unit)
  local values = {}
  for _, sample in ipairs(process.counters[gauge .. " bytes"]) do
    local value = sample.value / (unit or 1)
    if value ~= values[#values] then
      values[#values + 1] = value
    end
  end
  return values
end

function perfetto.peak(process, gauge)
  local peak = 0
  for _, value in ipairs(perfetto.values(process, gauge)) do
    peak = math.max(peak, value)
  end
  return peak
end

return perfetto

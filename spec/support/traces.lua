-- What the specs of traces share.
local api = require "spec.support.api"
local assert = require "luassert"
local ml = require "memlab"

local traces = {}

-- The address that is this many MiB into a fixture's memory.
function traces.at(mebibytes)
  return 0x7f0000000000 + mebibytes * api.MiB
end

-- Writes out each size such as 20M in bytes, and each address such as @40 as `traces.at` has it.
function traces.text(sketch)
  sketch = sketch:gsub("@([%d.]+)", function(offset)
    return ("%d"):format(traces.at(tonumber(offset)))
  end)
  return (
    sketch:gsub("%f[%w]%d+[KMG]%f[%W]", function(size)
      return ("%d"):format(ml.size(size))
    end)
  )
end

-- The trace in a file with this content.
function traces.read(content)
  return api.with_files({ input = content }, function(folder)
    return ml.trace.load(folder.path .. "/input")
  end)
end

function traces.sketch(sketch)
  return traces.read(traces.text(sketch))
end

-- What comes back from a file with this extension.
function traces.saved_as(extension, trace, settings)
  return api.with_files({}, function(folder)
    local path = folder.path .. "/saved" .. extension
    ml.convert(trace, path, settings)
    return ml.trace.load(path)
  end)
end

function traces.events(trace, options)
  local events = {}
  for event in trace:events(options) do
    events[#events + 1] = event
  end
  return events
end

-- The sizes of the requests that succeeded, in MiB.
function traces.mebibytes(trace, gpu)
  local sizes = {}
  for event in trace:events { kind = "alloc", gpu = gpu } do
    sizes[#sizes + 1] = event.size / api.MiB
  end
  return sizes
end

-- Where a replay puts each request, with false for one that fails; and then its result.
function traces.placements(trace, settings)
  local addresses = {}
  local result = ml.replay(trace, settings, function(event)
    if event.kind == "alloc" or event.kind == "failed_alloc" then
      addresses[#addresses + 1] = event.address or false
    end
  end)
  return addresses, result
end

-- Asserts that the table has these fields, whatever else it has.
function traces.has(expected, actual)
  local found = {}
  for key in pairs(expected) do
    found[key] = actual[key]
  end
  assert.same(expected, found)
end

return traces

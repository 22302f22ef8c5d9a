-- Small recorded jobs, as the bytes of their files. Addresses and sizes are in MiB.
local pickle = require "spec.support.pickle"
local traces = require "spec.support.traces"

local MiB = 2 ^ 20

local jobs = {}

local function frames(name)
  local outer = { filename = "train.py", name = "main", line = 40 }
  return name and { { filename = "model.py", name = name, line = 12 }, outer } or {}
end

-- { address, size, { address, size } of each live block..., stream, expandable }
local function segment_of(sketch, gpu)
  local blocks, at, live = {}, sketch[1], 0
  local function add(size, state)
    blocks[#blocks + 1] = size > 0
        and {
          address = traces.at(at),
          size = size * MiB,
          requested_size = size * MiB,
          state = state,
          frames = {},
        }
      or nil
    at = at + size
  end
  for i = 3, #sketch do
    add(sketch[i][1] - at, "inactive")
    add(sketch[i][2], "active_allocated")
    live = live + sketch[i][2] * MiB
  end
  add(sketch[1] + sketch[2] - at, "inactive")
  return {
    device = gpu,
    address = traces.at(sketch[1]),
    total_size = sketch[2] * MiB,
    allocated_size = live,
    active_size = live,
    requested_size = live,
    stream = sketch.stream or 0,
    segment_type = "large",
    is_expandable = sketch.expandable or false,
    blocks = blocks,
  }
end

-- { action, address, size, stream, ms, by }, where `by` names the innermost function. A "free" is
-- both of its events, and an "oom" has the driver's free memory in place of an address.
local function add_event(events, sketch)
  local kind, is_oom = sketch[1], sketch[1] == "oom"
  for _, action in ipairs(kind == "free" and { "free_requested", "free_completed" } or { kind }) do
    events[#events + 1] = {
      action = action,
      addr = not is_oom and traces.at(sketch[2]) or nil,
      device_free = is_oom and sketch[2] * MiB or nil,
      size = sketch[3] * MiB,
      stream = sketch.stream or 0,
      time_us = 1.7e15 + 1000 * (sketch.ms or 0),
      frames = frames(sketch.by),
    }
  end
end

-- A snapshot of GPUs 0, 1 and so on, each given as { events..., finally = segments }. The first
-- may have the `options`.
function jobs.snapshot(...)
  local root = { segments = {}, device_traces = {} }
  for position, gpu in ipairs { ... } do
    root.device_traces[position] = {}
    for _, event in ipairs(gpu) do
      add_event(root.device_traces[position], event)
    end
    for _, segment in ipairs(gpu.finally or {}) do
      table.insert(root.segments, segment_of(segment, position - 1))
    end
  end
  root.allocator_settings = { PYTORCH_CUDA_ALLOC_CONF = (...).options or "" }
  return pickle.dumps(root)
end

-- Requests for 4, 12 and 2 MiB, the second on another stream, with an op each millisecond.
jobs.simple = {
  trace = traces.text [[
frame 1 "train.py" 40 "main"
frame 2 "model.py" 12 "embed"
frame 3 "model.py" 12 "attend"
stack 1 2 1
stack 2 3 1
a 1 4M 0 t=0 stack=1
a 2 12M 1 t=1000000 stack=2
f 1 t=2000000
a 1 2M 0 t=3000000 stack=1
f 2 t=4000000
]],
  rmm = traces.text [[
Thread,Time,Action,Pointer,Size,Stream
41,09:15:02.000000,allocate,0x7f0000000000,4M,0
41,09:15:02.001000,allocate,0x7f0002800000,12M,0x55d0c0de0010
41,09:15:02.002000,free,0x7f0000000000,4M,0
41,09:15:02.003000,allocate,0x7f0000000000,2M,0
41,09:15:02.004000,free,0x7f0002800000,12M,0x55d0c0de0010
]],
  snapshot = jobs.snapshot {
    { "segment_alloc", 0, 20, by = "embed" },
    { "alloc", 0, 4, by = "embed" },
    { "segment_alloc", 40, 12, stream = 0x55d0c0de0010, ms = 1, by = "attend" },
    { "alloc", 40, 12, stream = 0x55d0c0de0010, ms = 1, by = "attend" },
    { "free", 0, 4, ms = 2 },
    { "alloc", 0, 2, ms = 3, by = "embed" },
    { "free", 40, 12, stream = 0x55d0c0de0010, ms = 4 },
    finally = { { 0, 20, { 0, 2 } }, { 40, 12, stream = 0x55d0c0de0010 } },
  },
}

-- It starts with 10 and 20 MiB live in a segment of 100, beside gaps of 30 and 40.
jobs.midrun = {
  trace = traces.text [[
device 0 has_segments
older_segment @0 100M 0 large
older_block 1 10M 0 at=@0
older_block 2 20M 0 at=@40
a 3 25M 0 at=@10
a 4 35M 0 at=@60
f 2
segment_alloc @200 50M 0
a 5 50M 0 at=@200
]],
  snapshot = jobs.snapshot {
    { "alloc", 10, 25 },
    { "alloc", 60, 35 },
    { "free", 40, 20 },
    { "segment_alloc", 200, 50 },
    { "alloc", 200, 50 },
    finally = { { 0, 100, { 0, 10 }, { 10, 25 }, { 60, 35 } }, { 200, 50, { 200, 50 } } },
  },
}

-- Its second block is not the best fit, which is at 4 MiB.
jobs.diverging = {
  trace = traces.text [[
device 0 has_segments
frame 1 "model.py" 12 "attend"
frame 2 "train.py" 40 "main"
stack 1 1 2
segment_alloc @0 20M 0
a 1 4M 0 at=@0
a 2 4M 0 at=@16 stack=1
a 3 4M 0 at=@4
]],
  snapshot = jobs.snapshot {
    { "segment_alloc", 0, 20 },
    { "alloc", 0, 4 },
    { "alloc", 16, 4, by = "attend" },
    { "alloc", 4, 4 },
    finally = { { 0, 20, { 0, 4 }, { 4, 4 }, { 16, 4 } } },
  },
}

-- With 60 MiB live and 30 free on the device, a request for 50 fails.
jobs.failing = jobs.snapshot {
  { "segment_alloc", 0, 60 },
  { "alloc", 0, 60 },
  { "oom", 30, 50, by = "attend" },
  finally = { { 0, 60, { 0, 60 } } },
}

-- The size of its older block is not known, and the next address shows that it had a tail.
jobs.hidden_tail = traces.text [[
device 0 has_segments
frame 1 "model.py" 12 "attend"
stack 1 1
older_segment @0 40M 0 large
older_block 1 12M 0 at=@0 may_have_tail
a 2 5M 0 at=@12.5 stack=1
f 1
]]

return jobs

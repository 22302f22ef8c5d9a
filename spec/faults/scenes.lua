-- Short scripts that between them use every part of the Lua API, for spec/faults/turns.lua. Each
-- returns plain data. Its working folder has the files that host_spec.lua gives it.
local ml = require "memlab"

local scenes = {}

function scenes.pool()
  local gpu = ml.device { policy = "pytorch", capacity = "64MiB" }
  local side, block = gpu:stream(), gpu:alloc(100, { tag = "weights" })
  side:launch "1ms"
  gpu:record_stream(block, side)
  gpu:free(block)
  gpu:default_stream():wait(side:record())
  gpu:alloc(100, { pool = gpu:private_pool() })
  gpu:adopt({ size = 100 }):drop()
  local _, problem = gpu:try_alloc "65MiB"
  local peaks = gpu:measure(gpu.alloc, gpu, 200)
  local seen = { problem.kind, peaks, #gpu:segments(), gpu:tags(), gpu:counters() }
  gpu:close()
  return seen
end

function scenes.profiler()
  local gpu = ml.device {}
  local profiler = ml.profile(function()
    ml.scope("matmul", { device = gpu, shape = { 2, 2 } }, function()
      gpu:alloc(100)
    end)
  end)
  profiler:export_chrome_trace "profile.json"
  return { profiler:events()[1].memory_delta_bytes, profiler:key_averages()[1].count }
end

function scenes.bounce()
  local gpu = ml.device { backend = "host" }
  local block, stream = gpu:alloc(8), gpu:stream()
  ml.bounce.set_buffer_size(4)
  local buffer = ml.bounce.cache():try_get(gpu) --[[@as memlab.Buffer]]
  buffer:write "data"
  stream:copy(block, buffer, { size = 4 })
  buffer:move():release(stream)
  gpu:write_file(block, "staged", { size = 4, stream = stream })
  gpu:read_file(block, "staged", { offset = 4 })
  return gpu:read(block)
end

function scenes.managed()
  local gpu = ml.device {}
  local span = ml.managed.make_unique_span(gpu, "i32", 2)
  span:fill(3)
  span:get():advise_expected_access_by(gpu)
  span:get():prefetch(gpu)
  ml.managed.add(span, span, span, gpu:default_stream())
  return { span:read(), #gpu:regions(), #span:get():expected_accessors(), gpu:managed_stats() }
end

function scenes.policy()
  local gpu = ml.device { policy = "policy.lua" }
  gpu:free(gpu:alloc(100))
  return {
    gpu:release_cached_memory(),
    require("memlab.native").internal.policy.choices "policy.lua",
  }
end

function scenes.recording()
  local trace = ml.trace.record(function()
    ml.device({}):alloc(100, { tag = "weights" })
  end)
  trace:save "saved.trace"
  return ml.info(ml.trace.load("saved.trace"):scale(2))
end

function scenes.json()
  local json = require "memlab.json"
  return json.decode(json.encode { list = { 1, "two\n", true }, ["é"] = ("long"):rep(600) })
end

function scenes.pattern()
  local find = require("memlab.native").internal.find_files
  return { find "*.*", find "./*.trace", find "*.absent" }
end

function scenes.replay()
  return { ml.replay "job.trace", ml.convert("job.trace", "job.pickle"), ml.verify "job.pickle" }
end

function scenes.explain()
  return ml.explain("job.trace", { threads = 2 })
end

function scenes.fit()
  return ml.fit("job.trace", { threads = 1 })
end

function scenes.tune()
  return ml.tune("job.trace", { threads = 1 }).results[1]
end

function scenes.sweep()
  local results = ml.sweep("grid.yaml", { threads = 1 }).results
  for _, point in ipairs(results) do
    assert(not point.error, point.error and point.error.message)
  end
  return results
end

function scenes.diff()
  return ml.diff("job.trace", "job.trace")
end

function scenes.shrink()
  return ml.shrink("job.trace", "job_spec.lua")
end

function scenes.report()
  return ml.report("job.trace", "job.html")
end

return scenes

-- The capture of CUDA graphs: in a script, in its trace, and in what the analyses make of that.
local api = require "spec.support.api"
local ml = require "memlab"
local shell = require "spec.support.shell"
local torch = require "spec.support.torch"
local traces = require "spec.support.traces"

local MiB = api.MiB
local REUSE = "graph_capture_record_stream_reuse:True"

local function card(options)
  return ml.device { backend = "sim", policy = "pytorch", capacity = "100MiB", options = options }
end

local function reserved(gpu)
  return gpu:memory_stats().reserved_bytes / MiB
end

local function pool_of(gpu, block)
  return gpu:block(block).private_pool
end

local function nothing() end

describe("gpu:graph", function()
  it("synchronizes and releases the cache first, and returns the pool and the results", function()
    local gpu = card()
    gpu:free(gpu:alloc "80MiB")
    gpu:default_stream():launch "1ms"
    local event = gpu:default_stream():record()
    local pool, block, word = gpu:graph(function()
      return gpu:alloc "30MiB", "done"
    end)
    assert.is_true(event:query())
    assert.same({ 30, 1, "done" }, { reserved(gpu), pool_of(gpu, block), word })
    assert.is_false(pool:is_released())
    assert.is_nil(pool_of(gpu, gpu:alloc(1)))
  end)

  it("takes the requests of its stream, and of those that wait for it", function()
    local gpu = card()
    local first, forked = gpu:stream(), gpu:stream()
    gpu:graph(function()
      assert.is_nil(pool_of(gpu, gpu:alloc(1)))
      assert.is_nil(pool_of(gpu, gpu:alloc(1, { stream = forked })))
      forked:wait(first:record())
      assert.equal(1, pool_of(gpu, gpu:alloc(1, { stream = first })))
      assert.equal(1, pool_of(gpu, gpu:alloc(1, { stream = forked })))
    end, { stream = first })
    assert.is_nil(pool_of(gpu, gpu:alloc(1, { stream = forked })))
  end)

  it("shares a pool, which keeps its cache until its last user is released", function()
    local gpu = card()
    local function step()
      gpu:free(gpu:alloc "60MiB")
    end
    local first = gpu:graph(step)
    local second = gpu:graph(step, { pool = first })
    first:release()
    api.contains(api.error_of(first.release, first), "already released")
    assert.equal(0, gpu:release_cached_memory())
    second:release()
    assert.equal(60 * MiB, gpu:release_cached_memory())
  end)

  it("runs no work", function()
    local gpu = ml.device { backend = "host", policy = "pytorch" }
    local from, to, stream = gpu:alloc(4), gpu:alloc(4), gpu:default_stream()
    gpu:write(from, "from")
    gpu:write(to, "kept")
    gpu:graph(function()
      stream:launch "1000s"
      stream:copy(to, from)
    end)
    gpu:synchronize()
    assert.equal("kept", gpu:read(to))
  end)

  it("refuses what CUDA does, and goes on", function()
    local gpu = card()
    local stream, other = gpu:default_stream(), gpu:stream()
    local earlier = stream:record()
    local _, event = gpu:graph(function()
      local event = stream:record()
      api.contains(api.error_of(gpu.synchronize, gpu), "capturing a graph")
      api.contains(api.error_of(stream.synchronize, stream), "cannot be synchronized")
      api.contains(api.error_of(event.query, event), "cannot be queried")
      api.contains(api.error_of(gpu.graph, gpu, nothing), "capturing a graph")
      api.contains(api.error_of(gpu.begin_graph, gpu), "already capturing")
      other:synchronize()
      assert.is_true(earlier:query())
      return event
    end)
    assert.is_true(event:query())
    api.contains(api.error_of(gpu.end_graph, gpu), "not capturing")
  end)

  it("ends the capture at an error, and deletes the graph", function()
    local gpu, problem = card(), {}
    local _, raised = pcall(gpu.graph, gpu, function()
      gpu:free(gpu:alloc "60MiB")
      error(problem)
    end)
    assert.equal(problem, raised)
    assert.is_nil(pool_of(gpu, gpu:alloc "60MiB"))
    gpu:check()
  end)

  it("belongs to its streams, whichever task uses them", function()
    local gpu = card()
    local task = ml.spawn(function()
      ml.sleep(1)
      return pool_of(gpu, gpu:alloc(1))
    end)
    gpu:graph(function()
      ml.sleep(2)
    end)
    assert.equal(1, task:join())
  end)

  it("has at most 256 streams", function()
    local gpu = card()
    gpu:graph(function()
      local event = gpu:default_stream():record()
      for _ = 2, 256 do
        gpu:stream():wait(event)
      end
      local stream = gpu:stream()
      api.contains(api.error_of(stream.wait, stream, event), "at most 256 streams")
    end)
  end)
end)

-- Each trace's requests are of 20 MiB, and the figure is how many of those end up reserved.
describe("a block that is freed in a capture", function()
  local FORKED = "begin_graph 0, a 1, join 1 0, launch 1 0, r 1 1, "

  for _, case in ipairs {
    { "waits for its end", FORKED .. "f 1, join 0 1, s 1, a 2", 2, "" },
    { "is free after it", FORKED .. "f 1, end_graph, a 9 512 0, a 2", 1.1, "" },
    { "is reused after a join", FORKED .. "f 1, join 0 1, a 2", 1 },
    { "is reused if the join came first", FORKED .. "join 0 1, f 1, a 2", 1 },
    { "is not reused without one", FORKED .. "f 1, launch 0 0, a 2", 2 },
    { "is reused through a third stream", FORKED .. "f 1, join 2 1, join 0 2, a 2", 1 },
    { "needs all the work up to the free", FORKED .. "join 0 1, launch 1 0, f 1, a 2", 2 },
    { "needs none after it", FORKED .. "f 1, launch 1 0, join 0 1 back=1, a 2", 1 },
    { "needs a late enough event", FORKED .. "launch 1 0, f 1, join 0 1 back=2, a 2", 2 },
    { "needs all its streams captured", FORKED .. "r 1 2, f 1, join 0 1, a 2", 2 },
    { "needs a launch after the join in 2.9", FORKED .. "f 1, join 0 1, a 2", 2, REUSE, "2.9" },
    { "has one in 2.9", FORKED .. "f 1, join 0 1, launch 0 0, a 2", 1, REUSE, "2.9" },
    {
      "still waits for a stream from before it",
      "a 1, r 1 1, begin_graph 0, f 1, end_graph, a 9 512 0, a 2",
      2.1,
      "",
    },
  } do
    local what, ops, blocks, options, version = unpack(case)
    it(what, function()
      local text = ops:gsub("a (%d),", "a %1 20M 0 pool=1,"):gsub("a 2$", "a 2 20M 0 pool=1")
      text = traces.text(text:gsub(", ", "\n") .. "\n")
      local settings = { options = options or REUSE, version = version }
      local replayed = ml.replay(traces.read(text), { options = torch.options_for(settings) })
      assert.equal(blocks * 20 * MiB, replayed.lifetime_peaks.peak_reserved_bytes)
      if torch.oracle_for(settings) then
        local peaks = torch.ask(text, settings).stdout:match ",peak,ok,0,%d+,%d+,%d+,(%d+)"
        assert.equal(blocks * 20 * MiB, tonumber(peaks))
      end
    end)
  end
end)

describe("a request in a capture", function()
  it("releases an oversize block, but not from 2.16", function()
    local trace = traces.sketch "begin_graph 0\na 1 80M 0 pool=1\nf 1\na 2 30M 0 pool=1\n"
    for version, failures in pairs { ["2.15"] = 0, ["2.16"] = 1 } do
      local options = "max_split_size_mb:64,version:" .. version
      assert.equal(failures, ml.replay(trace, { capacity = "100MiB", options = options }).ooms)
    end
  end)
end)

describe("a recording of graphs", function()
  -- Random work on three streams, in and out of captures. Gives each request's address.
  local function work(gpu, seed)
    math.randomseed(seed)
    local streams = { gpu:default_stream(), gpu:stream(), gpu:stream() }
    local live, events, addresses, graph = {}, {}, {}, nil
    local function act()
      local choice, stream = math.random(10), streams[math.random(3)]
      if choice <= 3 then
        local block = gpu:try_alloc(math.random(12 * MiB), { stream = stream })
        live[#live + 1], addresses[#addresses + 1] = block, block and gpu:block(block).address or 0
      elseif choice <= 6 and live[1] then
        gpu:free(table.remove(live, math.random(#live)))
      elseif choice == 7 and live[1] then
        gpu:record_stream(live[#live], stream)
      elseif choice == 8 then
        stream:launch(math.random(1000))
        ml.sleep(math.random(300))
      elseif choice == 9 then
        events[#events + 1] = stream:record()
      elseif events[1] then
        stream:wait(events[math.max(1, #events - math.random(0, 2))])
      end
      gpu:check()
    end
    local function some()
      for _ = 1, 60 do
        act()
      end
    end
    for _ = 1, 4 do
      some()
      local earlier = graph
      graph = gpu:graph(some, { pool = math.random(2) == 1 and earlier or nil })
      if earlier then
        earlier:release()
      end
    end
    return addresses
  end

  for _, options in ipairs { "", REUSE, REUSE .. ",version:2.9", REUSE .. ",version:2.16" } do
    it("replays as it ran, under the options " .. options, function()
      for seed = 1, 10 do
        local ran
        local trace = ml.trace.record(function()
          ran = work(card(options), seed)
        end)
        local replayed = {}
        ml.replay(traces.saved_as(".trace", trace), {}, function(event)
          if event.kind == "alloc" or event.kind == "failed_alloc" then
            replayed[#replayed + 1] = event.address or 0
          end
        end)
        assert.same(ran, replayed)
        assert.equal(
          "matched",
          ml.verify(traces.saved_as(".pickle", trace)).devices[1].verdict,
          seed
        )
        assert.equal(0, ml.replay(trace, { policy = "caching", capacity = "1GiB" }).ooms)
      end
    end)
  end

  local function failing(options)
    return ml.trace.record(function()
      local gpu = card(options)
      local main, side = gpu:default_stream(), gpu:stream()
      pcall(gpu.graph, gpu, function()
        for _ = 1, 4 do
          local block = gpu:alloc "30MiB"
          gpu:record_stream(block, side)
          gpu:free(block)
          main:wait(side:record())
        end
      end)
    end)
  end

  it("is explained, with the option that cures it", function()
    local result = ml.explain(failing "version:2.16")
    assert.same({ "in_flight", true }, { result.verdict, result.is_in_graph })
    api.contains(result.remedies[1].options, REUSE)
    api.contains(result.advice, "capture")
    for _, remedy in ipairs(ml.explain(failing "version:2.8").remedies) do
      assert.is_false(remedy.gets_past)
    end
  end)

  it("needs room for every deferred block", function()
    assert.equal(120 * MiB, ml.fit(failing "version:2.16").min_capacity_bytes)
  end)

  it("shrinks to a spec and a trace that fail in a capture", function()
    api.with_files({}, function(folder)
      for _, name in ipairs { "a_spec.lua", "a.trace" } do
        ml.shrink(failing(), folder.path .. "/" .. name)
        api.contains(folder:read(name), "begin_graph")
      end
      assert.equal(0, shell.run("memlab test " .. shell.quote(folder.path .. "/a_spec.lua")).status)
      assert.equal(1, ml.replay(folder.path .. "/a.trace", { capacity = "100MiB" }).ooms)
    end)
  end)

  it("stays in its capture when it is sliced, and leaves it when it is repeated", function()
    local trace = traces.sketch "a 1 80M 0\nf 1\nbegin_graph 0\np\na 2 80M 0\nf 2\na 3 90M 0\n"
    local settings = { capacity = "100MiB" }
    local sliced = traces.saved_as(".trace", trace:slice { first = 4 })
    assert.equal(1, ml.replay(sliced, settings).ooms)
    assert.equal(2, ml.replay(traces.saved_as(".trace", trace:repeated(2)), settings).ooms)
  end)

  it("takes a request in a graph's own pool as captured, where nothing marks captures", function()
    for first, failures in pairs { [0] = 0, [1] = 1 } do
      local trace =
        traces.sketch(("pool 1 first=%d\na 1 80M 0\nf 1\na 2 80M 0 pool=1\n"):format(first))
      assert.equal(
        failures,
        ml.replay(trace, { capacity = "100MiB", options = "version:2.16" }).ooms
      )
    end
  end)

  it("is refused if its captures do not pair up", function()
    api.contains(api.error_of(traces.read, "begin_graph 0\nbegin_graph 1\n"), ":2: ", "already")
    api.contains(api.error_of(traces.read, "a 1 1 0\njoin 1 0\n"), ":2: no graph")
  end)
end)

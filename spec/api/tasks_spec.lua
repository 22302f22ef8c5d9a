local api = require "spec.support.api"
local ml = require "memlab"

local MiB, ms = api.MiB, 1e6

-- A function that notes a word, and the list of those words with their times in milliseconds.
local function diary()
  local entries = {}
  return function(word)
    entries[#entries + 1] = ("%s@%g"):format(word, ml.now() / ms)
  end,
    entries
end

describe("a task", function()
  it("starts once its spawner waits, and gives its results to every join", function()
    local task = ml.spawn(function(...)
      return select("#", ...), ...
    end, nil, "b", nil)
    assert.is_false(task:is_done())
    assert.same({ 3, nil, "b" }, { task:join() })
    assert.equal(4, select("#", task:join()))
    assert.is_true(task:is_done())
  end)

  it("runs by its time, and then by when it began to wait", function()
    local note, entries = diary()
    for _, plan in ipairs { { "a", 3, 1 }, { "b", 1, 3 }, { "c", 3, 0 } } do
      ml.spawn(function()
        for step = 2, 3 do
          ml.sleep(plan[step] * ms)
          note(plan[1])
        end
      end)
    end
    ml.sleep(2 * ms)
    note "main"
    ml.sleep(5 * ms)
    assert.same({ "b@1", "main@2", "a@3", "c@3", "c@3", "b@4", "a@4" }, entries)
  end)

  it("wakes on time among a thousand, of which some are cancelled", function()
    local random, tasks, woken, expected = require("memlab.workloads").random(1), {}, {}, {}
    for number = 1, 1000 do
      local time = random:uniform(2, 200)
      expected[#expected + 1] = number % 3 > 0 and time * 1e4 + number or nil
      tasks[number] = ml.spawn(function()
        ml.sleep(time)
        woken[#woken + 1] = ml.now() * 1e4 + number
      end)
    end
    ml.sleep(1)
    for number = 3, 1000, 3 do
      tasks[number]:cancel()
    end
    ml.sleep(200)
    table.sort(expected)
    assert.same(expected, woken)
  end)

  it("raises its error through join, with its own scopes and an error table intact", function()
    local gpu = ml.device { capacity = "64MiB" }
    local failing = ml.spawn(ml.scope, "inner", function()
      ml.sleep(ms)
      error "broken"
    end)
    local greedy = ml.spawn(gpu.alloc, gpu, "1GiB")
    ml.scope("outer", function()
      ml.sleep(2 * ms)
      assert.matches("broken %[trace=inner%]$", api.error_of(failing.join, failing))
      assert.equal("out_of_memory", api.error_of(greedy.join, greedy).kind)
    end)
  end)

  it("releases what it holds when cancelled, even if it catches errors for ever", function()
    local gpu, profiler = ml.device {}, ml.profiler()
    profiler:start()
    local holder = ml.spawn(ml.with, gpu, function()
      ml.scope("held", function()
        ml.sleep "1h"
      end)
    end)
    local stubborn = ml.spawn(function()
      while true do
        pcall(ml.sleep, ms)
      end
    end)
    local unstarted
    ml.sleep(2 * ms)
    unstarted = ml.spawn(error, "never runs")
    for _, task in ipairs { holder, stubborn, unstarted } do
      task:cancel()
      api.fails("was cancelled", task.join, task)
    end
    assert.same({ false, 2 * ms }, { gpu:is_open(), ml.now() })
    assert.same({ "held" }, api.column(profiler:events(), "name"))
  end)

  it("may cancel the task that is cancelling it", function()
    local first, second
    second = ml.spawn(function()
      pcall(ml.sleep, "1h")
      first:cancel()
    end)
    first = ml.spawn(second.cancel, second)
    ml.sleep(1)
    assert.same({ true, true }, { first:is_done(), second:is_done() })
  end)

  it("leaves a script's own coroutines alone", function()
    local note, entries = diary()
    local function generate(name, gap)
      for _ in
        coroutine.wrap(function()
          for step = 1, 2 do
            ml.sleep(gap * ms)
            coroutine.yield(step)
          end
        end)
      do
        note(name)
      end
    end
    ml.spawn(generate, "a", 2)
    generate("main", 3)
    assert.same({ "a@2", "main@3", "a@4", "main@6" }, entries)
    local task = ml.spawn(coroutine.yield)
    api.fails("yield", task.join, task)
  end)

  it("refuses bad arguments", function()
    api.fails("fn in ml.spawn(fn, ...) must be a function, not a string", ml.spawn, "name")
    local task
    task = ml.spawn(function()
      task:join()
    end)
    api.fails("call it with a colon", task.join)
    api.fails("cannot join itself", task.join, task)
  end)
end)

describe("other tasks run on time during", function()
  local function pending(gpu)
    local stream = gpu:stream()
    stream:launch(5 * ms)
    return stream
  end

  local function resident_region(gpu)
    local region = ml.managed.allocate(gpu, "192MiB")
    region:touch(gpu)
    return region
  end

  -- Each sets a device up, and returns a call that waits.
  local WAITS = {
    ["a sleep inside wrappers"] = function(gpu)
      return pcall,
        gpu.measure,
        gpu,
        ml.profile,
        ml.scope,
        "s",
        function()
          assert.peak_within(gpu, 0, function()
            string.gsub("x", "x", function()
              ml.sleep(5 * ms)
            end)
          end)
        end
    end,
    ["a wait for a stream"] = function(gpu)
      local stream = pending(gpu)
      return stream.synchronize, stream
    end,
    ["a wait for an event"] = function(gpu)
      local event = pending(gpu):record()
      return event.synchronize, event
    end,
    ["a wait for a device"] = function(gpu)
      pending(gpu)
      return gpu.synchronize, gpu
    end,
    ["a staged transfer"] = function(gpu)
      local path = os.tmpname()
      os.remove(path)
      return gpu.write_file, gpu, gpu:alloc "128MiB", path
    end,
    ["a device's faults"] = function(gpu)
      local region = ml.managed.allocate(gpu, "64MiB")
      region:touch "host"
      return region.touch, region, gpu
    end,
    ["the host's faults"] = function(gpu)
      local region = resident_region(gpu)
      return region.touch, region, "host"
    end,
    ["a request that evicts managed pages"] = function(gpu)
      resident_region(gpu)
      return gpu.alloc, gpu, "200MiB"
    end,
  }
  for _, policy in ipairs(ml.policies()) do
    WAITS["a request for memory in flight, under " .. policy] = function()
      local gpu = ml.device { capacity = "256MiB", policy = policy }
      local stream = pending(gpu)
      gpu:free(gpu:alloc("200MiB", { stream = stream }))
      return function()
        if policy == "pytorch-pinned" then -- It fails rather than wait.
          stream:synchronize()
        end
        gpu:alloc "200MiB"
        gpu:synchronize() -- RMM and BFC hand the block over at once, and have the stream wait.
      end
    end
  end

  for name, prepare in pairs(WAITS) do
    it(name, function()
      local function time(around)
        local call = { prepare(ml.device { capacity = "256MiB" }) }
        local start = ml.now()
        around(unpack(call))
        return ml.now() - start
      end
      local alone = time(function(fn, ...)
        fn(...)
      end)
      assert.is_true(alone > 1000)

      for _, is_in_task in ipairs { false, true } do
        local took = time(function(fn, ...)
          local start = ml.now()
          local waiter = is_in_task and ml.spawn(fn, ...)
          local other = ml.spawn(function()
            ml.sleep(alone - 1)
            return ml.now() - start, waiter and waiter:is_done()
          end)
          if waiter then
            waiter:join()
          else
            fn(...)
          end
          assert.is_true(other:is_done())
          assert.same({ alone - 1, false }, { other:join() })
        end)
        assert.equal(alone, took)
      end
    end)
  end

  it("a wait for a device, which leaves out the work that they queue meanwhile", function()
    local gpu = ml.device()
    local first, second = pending(gpu), gpu:stream()
    ml.spawn(function()
      first:launch "1h"
      second:launch "1h"
    end)
    gpu:synchronize()
    assert.equal(5 * ms, ml.now())
  end)

  it("a wait on a device that one of them closes", function()
    local gpu = ml.device {}
    pending(gpu)
    ml.spawn(gpu.close, gpu)
    api.fails("was closed during the wait", gpu.synchronize, gpu)
  end)

  it("real sleeps and real work #threads", function()
    local gpu = ml.device { backend = "host", capacity = "64MiB" }
    local slow, fast = gpu:stream(), gpu:stream()
    slow:launch(api.FOREVER)
    local waiting, sleeping = ml.spawn(slow.synchronize, slow), ml.spawn(ml.sleep, api.FOREVER)
    local start = ml.now()
    fast:launch(2 * ms)
    ml.spawn(fast.synchronize, fast):join()
    ml.sleep(ms)
    assert.is_true(ml.now() - start >= 3 * ms)
    assert.same({ false, false }, { waiting:is_done(), sleeping:is_done() })
    waiting:cancel()
    sleeping:cancel()
  end)
end)

describe("a channel", function()
  for capacity, sent in pairs {
    [0] = { "sent@1", "sent@2", "sent@3" },
    [1] = { "sent@0", "sent@1", "sent@2" },
    [math.huge] = { "sent@0", "sent@0", "sent@0" },
  } do
    it("of capacity " .. capacity .. " keeps order, and holds its sender back", function()
      local channel, received = ml.channel(capacity), {}
      local note, entries = diary()
      ml.spawn(function()
        for number = 1, 3 do
          channel:send(number)
          note "sent"
        end
        channel:close()
      end)
      for _ = 1, 4 do
        ml.sleep(ms)
        table.insert(received, channel:receive())
      end
      assert.same({ { 1, 2, 3 }, sent }, { received, entries })
    end)
  end

  it("serves receivers in turn, passes over a cancelled one, and tells the rest its end", function()
    local channel, receivers = ml.channel(), {}
    for number = 1, 4 do
      receivers[number] = ml.spawn(channel.receive, channel)
    end
    ml.sleep(0)
    receivers[1]:cancel()
    channel:send(false, nil, 3)
    channel:send "second"
    channel:close()
    assert.same({ false, nil, 3 }, { receivers[2]:join() })
    assert.equal("second", receivers[3]:join())
    assert.is_nil(receivers[4]:join())
  end)

  it("refuses nil, a send once closed, and bad options", function()
    local channel = ml.channel { capacity = 0, name = "work" }
    api.fails("cannot send nil", channel.send, channel)
    ml.spawn(channel.close, channel)
    api.fails("channel 'work' was closed during the wait", channel.send, channel, 1)
    api.fails("channel 'work' is closed", channel.send, channel, 1)
    assert.is_nil(channel:receive())
    for _, capacity in ipairs { -1, 0.5, 0 / 0, "2", false } do
      api.fails("the capacity must be a whole number", ml.channel, capacity)
    end
    api.fails("did you mean 'capacity'", ml.channel, { capacty = 1 })
  end)
end)

describe("a deadlock", function()
  it("names who waits for what, and where, and can be mended", function()
    local left, right = ml.channel { name = "left" }, ml.channel { name = "right", capacity = 0 }
    local line = debug.getinfo(1, "l").currentline
    local reader = ml.spawn("reader", function()
      return (left:receive())
    end)
    ml.spawn("writer", function()
      right:send(1)
    end)
    api.contains(
      api.error_of(reader.join, reader),
      "join: deadlock:\n  the script waits at ",
      " to join task 'reader'\n  task 'reader' waits at ",
      (":%d to receive from channel 'left'\n  task 'writer' waits at "):format(line + 2),
      (":%d to send on channel 'right'"):format(line + 5)
    )
    left:send "mended"
    assert.equal("mended", reader:join())
  end)

  it("needs no task", function()
    local channel = ml.channel()
    api.fails("deadlock", channel.receive, channel)
  end)

  it("gives way to the failure that led to it", function()
    local channel = ml.channel()
    ml.spawn("producer", error, "broken")
    api.contains(api.error_of(channel.receive, channel), "broken", "task 'producer'", "deadlock")
    local gpu = ml.device { capacity = "64MiB" }
    ml.spawn(gpu.alloc, gpu, "1GiB")
    assert.out_of_memory(function()
      channel:receive()
    end)
  end)
end)

describe("tasks that interleave", function()
  -- Holds some mebibytes inside two scopes, from one time to another.
  local function hold(gpu, name, size, from, to)
    ml.sleep(from * ms)
    return ml.scope(name, function()
      return ml.scope("hold", function()
        local block = gpu:alloc(size * MiB, { tag = name })
        ml.sleep((to - from) * ms)
        gpu:free(block)
        return ml.error_context.trace()
      end)
    end)
  end

  it("have their own scopes, and a row each in the script's profiler", function()
    local gpu = ml.device()
    local a, b = ml.spawn(hold, gpu, "a", 1, 0, 2), ml.spawn(hold, gpu, "b", 2, 1, 3)
    local events = ml.profile(ml.scope, "main", function()
      assert.same({ "a > hold", "b > hold" }, { a:join(), b:join() })
      assert.equal("main", ml.error_context.trace())
    end):events()
    assert.same({ "hold", "a", "hold", "b", "main" }, api.column(events, "name"))
    assert.same({ 1, 0, 1, 0, 0 }, api.column(events, "depth"))
    assert.same({ 3 * MiB, 2 * MiB }, { events[2].peak_delta_bytes, events[4].peak_delta_bytes })
    assert.equal(events[1].thread, events[2].thread)
    assert.not_equal(events[2].thread, events[4].thread)
  end)

  it("each see the peak of their own time, however their scopes and windows overlap", function()
    math.randomseed(1)
    local gpu, totals, expected, tasks = ml.device {}, {}, {}, {}
    local function change(act, value)
      local result = act(gpu, value)
      totals[#totals + 1] = gpu:memory_stats().requested_bytes
      ml.sleep(math.random(100))
      return result
    end
    local function watch(name, depth)
      local at_first, first = gpu:memory_stats().requested_bytes, #totals + 1
      local peaks = ml.scope(name, function()
        return gpu:measure(function()
          local block = change(gpu.alloc, math.random(1000))
          for inner = 1, math.random(0, depth) do
            watch(name .. "." .. inner, depth - 1)
          end
          change(gpu.free, block)
        end)
      end)
      local highest = math.max(at_first, unpack(totals, first))
      assert.equal(highest, peaks.peak_requested_bytes)
      expected[name] = highest - at_first
    end
    ml.set_current_device(gpu)
    local profiler = ml.profile(function()
      for number = 1, 30 do
        tasks[number] = ml.spawn(watch, tostring(number), 2)
        ml.sleep(math.random(100))
      end
      for _, task in ipairs(tasks) do
        task:join()
      end
    end)
    local found = {}
    for _, event in ipairs(profiler:events()) do
      found[event.name] = event.peak_delta_bytes
    end
    assert.same(expected, found)
  end)

  it("cannot close each other's scopes", function()
    local op = ml.open_scope "main"
    local task = ml.spawn(op.close, op)
    api.fails("only by the task that opened it", task.join, task)
    op:close()
  end)

  it("keep their own profilers, peak windows and current devices, and pass them on", function()
    local gpu = ml.device()
    local function measured(name, ...)
      local own = ml.device { name = name }
      ml.set_current_device(own)
      local profiler, peaks = ml.profile(gpu.measure, gpu, function(...)
        ml.spawn(hold, gpu, name, ...):join()
      end, ...)
      local events = profiler:events()
      assert.same({ own, own }, api.column(events, "device"))
      return { events[2].name, peaks.peak_requested_bytes / MiB }
    end
    local a, b = ml.spawn(measured, "a", 1, 0, 1), ml.spawn(measured, "b", 4, 2, 3)
    assert.same({ { "a", 1 }, { "b", 4 } }, { a:join(), b:join() })
    assert.equal(gpu, ml.current_device())
    assert.is_nil(ml.current_profiler())
  end)

  it("record a trace whose scopes nest, with each request in its own task's", function()
    local gpu = ml.device {}
    local trace = ml.trace.record(function()
      ml.spawn(hold, gpu, "a", 2, 0, 2)
      ml.spawn(hold, gpu, "b", 4, 1, 4)
      ml.spawn(hold, gpu, "unfinished", 8, 3, 9)
      ml.sleep(5 * ms)
    end)
    api.with_files({}, function(folder)
      trace:save(folder.path .. "/tasks.trace")
      trace = ml.trace.load(folder.path .. "/tasks.trace")
    end)
    local open, last, held = {}, 0, {}
    for event in trace:events() do
      assert.is_true(event.time_ns >= last)
      last = event.time_ns
      if event.kind == "begin_scope" then
        table.insert(open, event.name)
      elseif event.kind == "end_scope" then
        table.remove(open)
      elseif event.kind == "alloc" or event.kind == "free" then
        table.insert(held, ("%s %s@%g"):format(event.kind, table.concat(open, "/"), last / ms))
      end
    end
    assert.same({}, open)
    assert.same({
      "alloc a/hold@0",
      "alloc b/hold@1",
      "free a/hold@2",
      "alloc unfinished/hold@3",
      "free b/hold@4",
    }, held)
    assert.equal(12 * MiB, ml.replay(trace).stats.peak_requested_bytes)
  end)

  it("record a step that another task splits as one iteration", function()
    local gpu = ml.device {}
    local function step()
      for _ = 1, 3 do
        gpu:free(gpu:alloc "4MiB")
        ml.sleep(ms)
      end
      gpu:alloc("1MiB", { tag = "leak" })
      ml.sleep(ms) -- So the step ends while the other task has the device.
    end
    local trace = ml.trace.record(function()
      local other = ml.spawn(function()
        ml.sleep(ms / 2)
        for _ = 1, 25 do
          gpu:free(gpu:alloc "1KiB")
          ml.sleep(ms)
        end
      end)
      for _ = 1, 6 do
        ml.scope("step", step)
      end
      other:join()
    end)
    api.with_files({}, function(folder)
      trace:save(folder.path .. "/tasks.trace")
      local growth = ml.diff(folder.path .. "/tasks.trace").growth
      assert.same({ 6, MiB }, { growth.iterations, growth.bytes_per_iteration })
    end)
  end)

  for _, policy in ipairs(ml.policies()) do
    it("record what a replay repeats, under " .. policy, function()
      local gpu = ml.device { capacity = "256MiB", policy = policy }
      local function work(number)
        local random, stream = require("memlab.workloads").random(number), gpu:stream()
        for _ = 1, 40 do
          ml.scope("step", function()
            local block = gpu:try_alloc(random:uniform(10, 30) * MiB, { stream = stream })
            ml.sleep(random:uniform(0, ms))
            stream:launch(random:uniform(ms, 3 * ms))
            gpu:free(block or 0)
          end)
        end
      end
      local replayed = ml.replay((ml.trace.record(function()
        for _, task in ipairs { ml.spawn(work, 1), ml.spawn(work, 2), ml.spawn(work, 3) } do
          task:join()
        end
      end)))
      gpu:check()
      assert.equal(gpu:memory_stats().peak_requested_bytes, replayed.stats.peak_requested_bytes)
      assert.equal(gpu:memory_stats().peak_reserved_bytes, replayed.stats.peak_reserved_bytes)
    end)
  end
end)

describe("a script", function()
  it("ends once its tasks have", function()
    local source = [[ml.spawn(function()
      ml.sleep(5)
      ml.spawn(function() ml.sleep(2); ml.result("end_ns", ml.now()) end)
    end)]]
    assert.equal(7, api.run(source).results.end_ns)
  end)

  it("fails if a task that it never joined fails, or can never end", function()
    api.fails("unseen", api.run, "ml.spawn(error, 'unseen')")
    local stuck = "local c = ml.channel(); ml.spawn(c.receive, c)"
    api.fails("the script waits after its last line for task 1\n  task 1 waits", api.run, stuck)
  end)

  it("ends when a task calls os.exit", function()
    local source = "ml.spawn(os.exit, %d); ml.sleep(5); ml.result('went_on', true)"
    assert.same({}, api.run(source:format(0)).results)
    api.fails("exited with status 3", api.run, source:format(3))
  end)

  it("that a task runs has tasks and a clock of its own", function()
    local note, entries = diary()
    local source = "ml.spawn(ml.sleep, 9e6):join(); ml.result('end_ns', ml.now())"
    local task = ml.spawn(api.run, source)
    ml.spawn(note, "other")
    ml.sleep(ms)
    assert.same({ 9e6, { "other@0" } }, { task:join().results.end_ns, entries })
  end)
end)

describe("a message whose receiver is cancelled before it runs", function()
  it("stays first in its channel", function()
    local channel = ml.channel()
    local receiver = ml.spawn(channel.receive, channel)
    ml.sleep(0)
    channel:send "first"
    channel:send "second"
    receiver:cancel()
    channel:close()
    assert.same({ "first", "second" }, { channel:receive(), (channel:receive()) })
  end)

  it("goes to the next receiver", function()
    local channel = ml.channel()
    local first, second = ml.spawn(channel.receive, channel), ml.spawn(channel.receive, channel)
    ml.sleep(0)
    channel:send "only"
    first:cancel()
    assert.equal("only", second:join())
  end)
end)

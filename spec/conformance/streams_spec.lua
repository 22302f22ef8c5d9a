local api = require "spec.support.api"
local device = require "spec.support.device"
local ml = require "memlab"

describe("on the run's device,", function()
  local gpu, first, second
  before_each(function()
    gpu = ml.device()
    first, second = gpu:stream(), gpu:stream()
  end)

  local function holding(data, owner)
    return device.block_of(owner or gpu, data)
  end

  describe("a stream", function()
    it("runs its work in order, and takes its time", function()
      local start = ml.now()
      first:launch "3ms"
      first:launch "3ms"
      first:synchronize()
      device.at_least("6ms", ml.now() - start)
    end)

    it("completes an event at once when idle, and otherwise after its work", function()
      assert.is_true(first:record():query())
      local event
      assert.is_false(device.while_busy(first, function()
        event = first:record()
        return event:query()
      end))
      assert.is_true(event:query())
    end)

    it("completes many events in order", function()
      local events = {}
      for i = 1, 40 do
        first:launch "20us"
        events[i] = first:record()
      end
      for _, last in ipairs { 1, 17, 40 } do
        events[last]:synchronize()
        for i = 1, last do
          assert.is_true(events[i]:query())
        end
      end
    end)

    it("does not hold up another", function()
      assert.is_true(device.while_busy(first, function()
        second:launch "100us"
        second:synchronize()
        return second:record():query()
      end))
    end)

    it("waits for another's event, without holding up the script", function()
      assert.is_false(device.while_busy(first, function()
        second:wait(first:record())
        return second:record():query()
      end))
      second:synchronize()
      assert.is_true(second:record():query())
    end)

    it("waits for another device's event", function()
      local other, start = ml.device({}):stream(), ml.now()
      other:launch "5ms"
      first:wait(other:record())
      first:launch "1ms"
      first:synchronize()
      device.at_least("6ms", ml.now() - start)
    end)

    it("is waited for, with all the others, by its device", function()
      local events = {}
      for i, stream in ipairs { first, second, gpu:default_stream() } do
        stream:launch(i * 1e6)
        events[i] = stream:record()
      end
      gpu:synchronize()
      assert.same({ true, true, true }, { events[1]:query(), events[2]:query(), events[3]:query() })
    end)

    it("still runs its work once destroyed, but takes no more", function()
      local start = ml.now()
      first:launch "3ms"
      local event = first:record()
      first:launch "3ms"
      first:destroy()
      api.fails("destroyed", first.launch, first, "1ms")
      api.fails("destroyed", first.destroy, first)
      second:wait(event)
      second:synchronize()
      device.at_least("3ms", ml.now() - start)
      gpu:synchronize()
      device.at_least("6ms", ml.now() - start)
    end)

    it("cannot be destroyed if it is the default one", function()
      api.fails("default stream", first.destroy, gpu:default_stream())
    end)

    it("lets its waiters go when its device closes", function()
      local other = ml.device {}
      local stream = other:stream()
      stream:launch "200ms"
      first:wait(stream:record())
      other:close()
      first:synchronize()
      assert.is_true(first:record():query())
    end)
  end)

  describe("a copy", function()
    it("moves the range that is asked for", function()
      device.needs "bytes"
      for expected, options in pairs {
        abcdef = {},
        ["..cd.."] = { offset = 2, size = 2 },
        ["ef...."] = { from_offset = 4 },
        ["...abc"] = { to_offset = 3, size = 3 },
        ["......"] = { size = 0 },
      } do
        local to = holding "......"
        first:copy(to, holding "abcdef", options)
        first:synchronize()
        assert.equal(expected, gpu:read(to))
      end
    end)

    it("goes from the host, through two devices, and back", function()
      device.needs("bytes", "two")
      local data, host = device.noise(300001), ml.host()
      local near, far, back = gpu:alloc(#data), device.second():alloc(#data), host:alloc(#data)
      local again = gpu:alloc(#data)
      first:copy(near, holding(data, host))
      first:copy(far, near)
      first:copy(again, far)
      first:copy(back, again)
      first:synchronize()
      device.same_bytes(data, host:read(back))
    end)

    it("goes to and from a buffer of each policy, with offsets into either", function()
      device.needs "bytes"
      for _, policy in ipairs(ml.bounce.policies()) do
        local buffer, block = ml.bounce.allocate(policy, 6), holding "........"
        buffer:write "abcdef"
        first:copy(block, buffer, { offset = 4 })
        first:copy(block, buffer, { from_offset = 5 })
        first:copy(buffer, block, { from_offset = 4, to_offset = 1, size = 2 })
        first:synchronize()
        assert.same({ "f...abcd", "aabdef" }, { gpu:read(block), buffer:read() })
      end
    end)

    it("is kept back until the event that its stream waits for", function()
      device.needs "bytes"
      local source, middle, last = holding "abc", holding "...", holding "---"
      first:launch "5ms"
      first:copy(middle, source)
      second:wait(first:record())
      second:copy(last, middle)
      second:synchronize()
      assert.equal("abc", gpu:read(last))
    end)

    for title, open in pairs {
      ["the same card"] = function()
        return ml.device {}
      end,
      ["another card"] = device.second,
    } do
      it(("still arrives if its source, on %s, is gone meanwhile"):format(title), function()
        device.needs("bytes", "two")
        local data = device.noise(4 * api.MiB)
        for _, ending in ipairs { "free", "close" } do
          local other = open()
          local to, from = gpu:alloc(#data), holding(data, other)
          gpu:fill(to, 0)
          first:launch "20ms"
          first:copy(to, from)
          if ending == "free" then
            other:free(from)
            other:release_cached_memory()
          else
            other:close()
          end
          first:synchronize()
          device.same_bytes(data, gpu:read(to))
        end
      end)
    end

    it("still arrives from a buffer that is released, outdated and cleared meanwhile", function()
      device.needs("bytes", "two")
      for _, policy in ipairs(ml.bounce.policies()) do
        local buffer, block = ml.bounce.allocate(policy, 3, device.second()), holding "..."
        buffer:write "abc"
        first:launch "5ms"
        first:copy(block, buffer)
        buffer:release()
        ml.bounce.clear()
        first:synchronize()
        assert.equal("abc", gpu:read(block))
      end
    end)

    it("spares the next block, if its freed target was recorded on its stream", function()
      device.needs "bytes"
      local source, target = holding "AAAA", gpu:alloc(4)
      first:launch "20ms"
      first:copy(target, source)
      gpu:record_stream(target, first)
      gpu:free(target)
      local next_block = holding "BBBB"
      first:synchronize()
      assert.equal("BBBB", gpu:read(next_block))
    end)

    it("must fit both ends", function()
      local small, large, buffer = gpu:alloc(10), gpu:alloc(11), ml.bounce.allocate("pinned", 10)
      api.fails("past the end", first.copy, first, small, large)
      api.fails("past the end", first.copy, first, large, small, { size = 11 })
      api.fails("past the end", first.copy, first, buffer, large, { size = 11 })
      api.fails("past the end", first.copy, first, small, buffer, { offset = 1, size = 10 })
    end)
  end)

  describe("a scope", function()
    local function launch(stream, duration)
      ml.scope(duration, function()
        stream:launch(duration)
      end)
    end

    it("S4: reports the memory that it kept", function()
      local events = ml.profile(ml.scope, "keep", function()
        gpu:alloc(4096)
      end):events()
      assert.equal(4096, events[1].memory_delta_bytes)
    end)

    it("reports the device time of its work, inner scopes' included", function()
      local events = ml.profile(ml.scope, "outer", function()
        launch(first, "2ms")
        launch(first, "3ms")
      end):events()
      assert.same({ "2ms", "3ms", "outer" }, api.column(events, "name"))
      device.at_least("2ms", events[1].device_time_ns)
      device.at_least("5ms", events[3].device_time_ns)
      assert.is_true(events[3].device_time_ns >= events[2].device_time_ns)
    end)

    it("does not wait for its work", function()
      local profiler = ml.profiler()
      profiler:start()
      assert.is_false(device.while_busy(first, function()
        launch(first, "1ms")
        return first:record():query()
      end))
      assert.equal("1ms", profiler:events()[1].name)
    end)
  end)
end)

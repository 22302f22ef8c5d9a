-- Making, owning, using and freeing managed memory. Advice and paging are in paging_spec.lua.
local api = require "spec.support.api"
local device = require "spec.support.device"
local ml = require "memlab"

local managed, PAGE = ml.managed, device.PAGE
local SUPPORTERS = "to_supporters_of_concurrent_managed_access"

describe("managed memory:", function()
  local gpu
  before_each(function()
    gpu = ml.device()
  end)

  local function live_bytes()
    return gpu:counters().current_bytes
  end

  describe("a region", function()
    it("M1: shows each side what the other wrote, with no copy", function()
      device.needs "managed"
      local first, second = device.noise(70001, 1), device.noise(70001, 2)
      local region = managed.allocate(#first)
      region:write(first)
      device.same_bytes(first, region:read { by = gpu })
      region:write(second, { by = gpu })
      device.same_bytes(second, region:read())
      region:write("edge", { offset = PAGE - 2, by = gpu })
      assert.equal("edge", region:read { offset = PAGE - 2, size = 4 })
    end)

    it("M1: shows one device what another wrote", function()
      device.needs("managed", "concurrent", "two")
      local region, other = managed.allocate(6), device.second()
      region:write("abcdef", { by = gpu })
      region:write("XY", { offset = 2, by = other })
      assert.equal("abXYef", region:read { by = other })
      assert.equal("abXYef", region:read { by = gpu })
    end)

    it("M1: keeps its contents through touches of every pattern", function()
      device.needs "managed"
      local data = device.noise(33 * PAGE + 1)
      local region = managed.allocate(#data)
      region:write(data)
      for _, options in ipairs {
        { write = true },
        { write = true, batch = true },
        { write = true, pattern = "strided", stride = 1001, offset = 3 },
        { write = true, pattern = "random", seed = 7 },
      } do
        region:touch(gpu, options)
        options.batch = nil
        region:touch("host", options)
      end
      device.same_bytes(data, region:read())
    end)

    it("refuses a range past its end before any work is queued", function()
      device.needs "managed"
      local region = managed.allocate(100)
      api.fails("past the end", region.touch, region, gpu, { size = 101 })
      api.fails("past the end", region.touch, region, gpu, { offset = 101 })
      api.fails("past the end", region.read, region, { offset = 99, size = 2, by = gpu })
      api.fails("past the end", region.write, region, "ab", { offset = 99, by = gpu })
      api.fails("past the end", region.sub, region:sub(10, 10), 5, 6)
    end)

    it("M2: is a start and a size, and its parts view the same bytes", function()
      device.needs "managed"
      local region = managed.allocate(10)
      local part = region:sub(2, 6):sub(1)
      assert.same({ region:start() + 3, 5 }, { part:start(), part:size() })
      region:write "0123456789"
      assert.equal("34567", part:read())
    end)

    it("M2: can be read through a const view, but neither written nor freed", function()
      device.needs "managed"
      local region = managed.allocate(3)
      local view = region:as_const()
      region:write "abc"
      assert.same({ false, true }, { region:is_const(), view:sub(1):is_const() })
      api.fails("const", view.write, view, "x")
      api.fails("const", view.touch, view, gpu, { write = true })
      api.fails("const", view.free, view)
      assert.equal("abc", view:read { by = gpu })
    end)

    it("M3: has the size asked for, and counts in its device's bank, not its pool", function()
      device.needs "managed"
      local other = ml.device {}
      local region = managed.allocate(other, 1001)
      assert.same({ 1001, "global" }, { region:size(), region:attachment() })
      assert.equal(other, region:device())
      assert.equal(region, other:regions()[1])
      assert.same({ 1001, 0 }, { other:counters().current_bytes, live_bytes() })
      assert.memory_stats(other, { requested_bytes = 0, reserved_bytes = 0, num_allocs = 0 })
    end)

    it("M4: is for the current device unless it names one", function()
      device.needs "managed"
      assert.equal(gpu, managed.allocate(1):device())
      local other = ml.device {}
      ml.set_current_device(other)
      assert.equal(other, managed.allocate(1):device())
      assert.equal(gpu, managed.allocate(gpu:name(), 1):device())
    end)

    it("M5: is attached globally or to the host, by its visibility", function()
      device.needs "managed"
      assert.equal("global", managed.allocate(1, "to_all_devices"):attachment())
      assert.equal("host", managed.allocate(1, SUPPORTERS):attachment())
      assert.equal("host", managed.allocate(gpu, 1, { visibility = SUPPORTERS }):attachment())
    end)

    it("M5: for supporters alone is kept from a device without concurrent access", function()
      device.needs "managed"
      local plain = ml.device { concurrent_managed_access = false }
      local region = managed.allocate(plain, 2, SUPPORTERS)
      region:write "ab"
      api.fails("concurrent managed access", region.touch, region, plain)
      region:attach(plain:default_stream(), "global")
      plain:synchronize()
      assert.equal("ab", region:read { by = plain })
    end)

    it("M5: for supporters alone serves a device with concurrent access", function()
      device.needs("managed", "concurrent")
      local region = managed.allocate(2, SUPPORTERS)
      region:write "ab"
      assert.equal("ab", region:read { by = gpu })
    end)

    it("M8: is freed by its address or by itself, once", function()
      device.needs "managed"
      local a, b = managed.allocate(10), managed.allocate(20)
      managed.free(a:start())
      assert.same({ true, false, 20 }, { a:is_freed(), b:is_freed(), live_bytes() })
      managed.free(b)
      api.fails("already freed", managed.free, a:start())
      api.fails("already freed", managed.free, b)
      api.fails("already freed", b.touch, b, gpu)
      assert.same({ 0, 2 }, { live_bytes(), gpu:counters().free_count })
    end)

    it("M8: is not freed by an interior pointer, by null, or by a stale region", function()
      device.needs "managed"
      local stale = managed.allocate(10)
      stale:free()
      local region = managed.allocate(10)
      api.fails("interior", managed.free, region:start() + 1)
      api.fails("interior", managed.free, region:sub(1))
      api.fails("already freed", managed.free, stale)
      managed.free(nil)
      managed.free(0)
      assert.same({ false, 10 }, { region:is_freed(), live_bytes() })
    end)

    it("M8: can be freed behind work that uses it, and goes with its device", function()
      device.needs "managed"
      local other = ml.device {}
      local stream = other:stream()
      local freed, left = managed.allocate(other, "64KiB"), managed.allocate(other, "64KiB")
      stream:launch "2ms"
      freed:touch(other, { stream = stream, write = true })
      freed:free()
      left:touch(other, { stream = stream, write = true })
      other:close()
      assert.same({ true, true }, { freed:is_freed(), left:is_freed() })
    end)

    it("M8: can be freed, or lose its device, behind another device's work on it", function()
      device.needs("managed", "concurrent", "two")
      local owner, user = ml.device {}, device.second()
      local stream = user:stream()
      for _, ending in ipairs { "free", "close" } do
        local region = managed.allocate(owner, "4MiB")
        stream:launch "20ms"
        region:touch(user, { stream = stream, write = true })
        local ended = ending == "free" and region or owner
        ended[ending](ended)
        stream:synchronize()
        assert.is_true(region:is_freed())
      end
    end)

    it("is a leak to assert.no_leaks, even at the address of an older one", function()
      device.needs "managed"
      local older = managed.allocate "4MiB"
      assert.is_not.no_leaks(gpu, function()
        older:free()
        managed.allocate "4MiB"
      end)
    end)

    it("M18: cannot have 0 bytes, or a count that overflows", function()
      device.needs "managed"
      api.fails("0 bytes", managed.allocate, 0)
      api.fails("0 bytes", managed.make_unique_span, "f32", 0)
      api.fails("large", managed.make_unique_span, "f64", 2 ^ 61)
      assert.equal(0, gpu:counters().alloc_count)
    end)

    it("is named in a span's errors as the script wrote it", function()
      device.needs "managed"
      local span = managed.make_unique_span("i8", 2)
      api.fails(": make_unique_span: ", managed.make_unique_span, "f64", 2 ^ 61)
      api.fails(": make_unique_span: ", managed.make_unique_span, "f65", 1)
      api.fails(": fill: 300 does not fit", span.fill, span, 300)
      api.fails(": span[1]: 300 does not fit", function()
        span[1] = 300
      end)
      api.fails(": span[3]: ", function()
        return span[3]
      end)
    end)

    it("M18: is not supported by a device without managed memory", function()
      api.fails("not supported", managed.allocate, ml.device { managed_memory = false }, 1)
    end)
  end)

  describe("an attachment", function()
    it("M6, M7: is global, host or, by default, a single stream's", function()
      device.needs "managed"
      local region, stream = managed.allocate(100), gpu:stream()
      for _, attachment in ipairs { "host", "single_stream", "global", false } do
        region:attach(stream, attachment or nil)
        stream:synchronize()
        assert.equal(attachment or "single_stream", region:attachment())
      end
    end)

    it("M7: is ordered on its stream", function()
      device.needs "managed"
      local regions, stream = {}, gpu:stream()
      for i = 1, 5 do
        regions[i] = managed.allocate(100)
      end
      local region
      local meanwhile = device.while_busy(stream, function()
        region = table.remove(regions)
        region:attach(stream, "host")
        return region:attachment()
      end)
      assert.same({ "global", "host" }, { meanwhile, region:attachment() })
    end)

    it("M7: covers a whole region, and is a single stream's only on a real stream", function()
      device.needs "managed"
      local region = managed.allocate(2 * PAGE)
      api.fails("whole", region.attach, region:sub(0, PAGE), gpu:stream())
      api.fails("default stream", region.attach, region, gpu:default_stream())
      api.fails("visibility", managed.allocate, 100, "single_stream")
      assert.equal("global", region:attachment())
    end)

    it("M7: goes back to the first one when its stream is destroyed", function()
      device.needs "managed"
      for visibility, first in pairs { to_all_devices = "global", [SUPPORTERS] = "host" } do
        local region, stream = managed.allocate(100, visibility), gpu:stream()
        region:attach(stream)
        stream:destroy()
        gpu:synchronize()
        assert.equal(first, region:attachment())
      end
    end)

    it("M7: binds a device without concurrent access to its stream", function()
      device.needs "managed"
      local plain = ml.device { concurrent_managed_access = false }
      local region, own, other = managed.allocate(plain, 2), plain:stream(), plain:stream()
      region:write "ab"
      region:attach(own)
      region:touch(plain, { stream = own, write = true })
      own:synchronize()
      api.fails("another stream", region.touch, region, plain, { stream = other })
      local function try_to_read()
        return select(2, pcall(region.read, region))
      end
      api.contains(device.while_busy(own, try_to_read), "synchronize first")
      assert.equal("ab", device.while_busy(other, try_to_read))
    end)
  end)

  describe("an owner", function()
    it("M2, M15: takes a device, a visibility, both or neither, and frees at its end", function()
      device.needs "managed"
      local other = ml.device {}
      local function check(owner, expected_device, attachment)
        local region = ml.with(owner, function()
          assert.equal(expected_device, owner:get():device())
          assert.same({ 7, attachment }, { owner:get():size(), owner:get():attachment() })
          return owner:get()
        end)
        assert.is_true(region:is_freed())
      end
      check(managed.make_unique_region(7), gpu, "global")
      check(managed.make_unique_region(7, SUPPORTERS), gpu, "host")
      check(managed.make_unique_region(other, 7), other, "global")
      check(managed.make_unique_region(other:name(), 7, SUPPORTERS), other, "host")
    end)

    it("M16: of a span knows its elements, and frees them even after an error", function()
      device.needs "managed"
      local other = ml.device {}
      local span = managed.make_unique_span(other, "i16", 5, SUPPORTERS)
      assert.same({ 5, "i16", 10 }, { #span, span:dtype(), span:get():size() })
      assert.same({ "host", 10 }, { span:get():attachment(), other:counters().current_bytes })
      api.fails("on purpose", ml.with, managed.make_unique_span("f64", 3), function(own)
        assert.same({ "global", 24 }, { own:get():attachment(), live_bytes() })
        error "on purpose"
      end)
      assert.equal(0, live_bytes())
    end)

    it("M16: of a span holds values of each dtype, and no more than its count", function()
      device.needs "managed"
      for dtype, values in pairs {
        bool = { true, false },
        i8 = { -128, 127 },
        i16 = { -32768, 32767 },
        i32 = { -2 ^ 31, 2 ^ 31 - 1 },
        i64 = { -2 ^ 53, 2 ^ 53 },
        f32 = { -0.5, math.huge },
        f64 = { 0.1, 1e308 },
      } do
        local span = managed.make_unique_span(dtype, 2)
        span:fill(values[1], { by = gpu })
        span[2] = values[2]
        assert.same(values, span:read { by = gpu })
        assert.same(values, { span[1], span[2] })
        api.fails("out of range", span.write, span, values, { first = 2 })
        api.fails("out of range", span.read, span, { first = 0 })
      end
    end)

    it("M17: moves, gives up and resets, and frees nothing when empty", function()
      device.needs "managed"
      for _, make in ipairs {
        managed.make_unique_region,
        function(count)
          return managed.make_unique_span("i8", count)
        end,
      } do
        local old = make(8)
        local region, new = old:get(), old:move()
        old:reset()
        assert.is_nil(old:get())
        assert.equal(region, new:release())
        new:reset()
        assert.equal(8, live_bytes())
        region:free()
        make(8):reset()
        assert.equal(0, live_bytes())
      end
    end)

    it("M17: frees what it held when it takes over another region", function()
      device.needs "managed"
      local owner, next_one = managed.make_unique_region(8), managed.allocate(3)
      owner:reset(next_one)
      owner:reset(owner:get())
      assert.equal(next_one, owner:get())
      assert.equal(3, live_bytes())
    end)
  end)

  describe("a kernel", function()
    for dtype, scale in pairs { i32 = 1000, i64 = 2 ^ 33, f32 = 0.25, f64 = 2 ^ -40 } do
      it(("M19: adds two spans of %s that the host filled"):format(dtype), function()
        device.needs "managed"
        local count, left, right, sums = 1001, {}, {}, {}
        for i = 1, count do
          left[i], right[i], sums[i] = i * scale, (7 - 3 * i) * scale, (7 - 2 * i) * scale
        end
        local spans = {}
        for i = 1, 3 do
          spans[i] = managed.make_unique_span(dtype, count)
        end
        spans[2]:write(left)
        spans[3]:write(right)
        managed.add(spans[1], spans[2], spans[3])
        gpu:synchronize()
        assert.same(sums, spans[1]:read())
      end)
    end

    it("M19: adds in place and in order on a stream, and only spans that match", function()
      device.needs "managed"
      local span, stream = managed.make_unique_span("i32", 3), gpu:stream()
      span:write { 1, 2, 3 }
      stream:launch "1ms"
      managed.add(span, span, span, stream)
      managed.add(span, span, span, stream)
      stream:synchronize()
      api.fails("length", managed.add, span, span, managed.make_unique_span("i32", 4))
      api.fails("dtype", managed.add, span, span, managed.make_unique_span("f32", 3))
      assert.same({ 4, 8, 12 }, span:read())
    end)
  end)
end)

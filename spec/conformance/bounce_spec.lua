-- Lua has one thread, so what B1, B17 and B18 say of threads is left to the tests in C.
local api = require "spec.support.api"
local device = require "spec.support.device"
local ml = require "memlab"

local bounce = ml.bounce
local POLICIES = { "pinned", "page_aligned", "page_aligned_pinned" }
local SIZE = 1024

describe("the bounce pools", function()
  it("B1: are one for each policy, and share no buffers", function()
    bounce.set_buffer_size(SIZE)
    local addresses = {}
    for _, policy in ipairs(POLICIES) do
      assert.equal(bounce.pool(policy), bounce.pool(policy))
      local buffer = bounce.pool(policy):get()
      assert.equal(policy, buffer:policy())
      assert.is_nil(addresses[buffer:address()])
      addresses[buffer:address()] = true
      buffer:release()
    end
    for _, policy in ipairs(POLICIES) do
      assert.equal(1, bounce.pool(policy):num_free_buffers())
    end
  end)

  it("B2: have three policies, of which pinned is the default", function()
    assert.same(POLICIES, bounce.policies())
    assert.equal(bounce.pool "pinned", bounce.pool())
    api.fails("did you mean 'pinned'?", bounce.pool, "pined")
  end)

  it("B4: share one size, which is 16 MiB unless the environment gives one", function()
    local size = ml.size(os.getenv "MEMLAB_BOUNCE_BUFFER_SIZE" or 16777216)
    assert.equal(size, bounce.buffer_size())
    bounce.set_buffer_size "5KiB"
    for _, policy in ipairs(POLICIES) do
      assert.equal(5120, bounce.pool(policy):get():size())
    end
  end)

  it("B5: refuse a size of 0 or less, and keep the old one", function()
    bounce.set_buffer_size(SIZE)
    api.fails("more than 0", bounce.set_buffer_size, 0)
    api.fails("set_buffer_size", bounce.set_buffer_size, -1)
    assert.equal(SIZE, bounce.buffer_size())
  end)

  it("B11: are all cleared by one call, which returns the sum", function()
    for i, policy in ipairs(POLICIES) do
      bounce.set_buffer_size(10 ^ i)
      bounce.pool(policy):get():release()
    end
    assert.equal(1110, bounce.clear())
    assert.equal(0, bounce.clear())
  end)

  it("stay out of the device's pool figures and counters", function()
    local gpu = ml.device()
    bounce.allocate("pinned", SIZE, gpu)
    assert.memory_stats(gpu, { reserved_bytes = 0, num_allocs = 0 })
    assert.equal(0, gpu:counters().alloc_count)
  end)
end)

for _, policy in ipairs(POLICIES) do
  describe(("the %s bounce"):format(policy), function()
    local pool, cache = bounce.pool(policy), bounce.cache(policy)
    before_each(function()
      bounce.set_buffer_size(SIZE)
    end)

    local function keep_two()
      local a, b = pool:get(), pool:get()
      a:release()
      b:release()
    end

    describe("pool", function()
      it("B3, B5: gives aligned buffers of any size, even 3", function()
        for _, size in ipairs { 3, device.PAGE, device.PAGE + 1 } do
          bounce.set_buffer_size(size)
          local buffer, data = pool:get(), device.noise(size)
          assert.equal(size, buffer:size())
          assert.equal(0, buffer:address() % (policy == "pinned" and 256 or device.PAGE))
          buffer:write(data)
          device.same_bytes(data, buffer:read())
          api.fails("past the end", buffer.write, buffer, "x", { offset = size })
        end
      end)

      it("B6: reuses last in, first out, and does not wipe", function()
        local a, b = pool:get(), pool:get()
        local addresses = { b:address(), a:address() }
        a:write "A"
        b:write "B"
        a:release()
        b:release()
        local first, second = pool:get(), pool:get()
        assert.same(addresses, { first:address(), second:address() })
        assert.equal("BA", first:read { size = 1 } .. second:read { size = 1 })
      end)

      it("B6: has no cap, and counts hits, misses and bytes", function()
        local buffers = {}
        for i = 1, 260 do
          buffers[i] = pool:get()
        end
        for _, buffer in ipairs(buffers) do
          buffer:release()
        end
        pool:get()
        assert.equal(259 * SIZE, pool:clear())
        assert.same({
          buffer_size = SIZE,
          hits = 1,
          misses = 260,
          num_free_buffers = 0,
          num_in_use = 1,
          num_in_flight = 0,
          held_bytes = SIZE,
          peak_held_bytes = 260 * SIZE,
          failed_frees = 0,
        }, pool:stats())
        pool:reset_stats()
        assert.same({ 0, SIZE }, { pool:stats().misses, pool:stats().peak_held_bytes })
      end)

      it("B7: reports a get that has no device to serve, and holds nothing for it", function()
        local closed = ml.device {}
        closed:close()
        api.fails("is closed", pool.get, pool, closed)
        assert.equal(0, pool:stats().held_bytes)
      end)

      it("B8: gets its buffer back when ml.with ends, even by an error", function()
        api.fails("on purpose", ml.with, pool:get(), function(buffer)
          assert.equal(buffer:address() + 7, buffer:address(7))
          error "on purpose"
        end)
        assert.equal(1, pool:num_free_buffers())
      end)

      it("B8, B14: gets nothing back from a handle that was moved from", function()
        local old = pool:get()
        local address, new = old:address(), old:move()
        assert.is_true(old:is_released())
        old:release()
        assert.same({ 0, address }, { pool:num_free_buffers(), new:address() })
        new:release()
        assert.equal(1, pool:num_free_buffers())
      end)

      it("B9: keeps a buffer made past it only if that has the present size", function()
        pool:put(bounce.allocate(policy, SIZE + 1))
        assert.same({ 0, 0 }, { pool:num_free_buffers(), pool:stats().held_bytes })
        local made = bounce.allocate(policy, SIZE)
        local address = made:address()
        pool:put(made)
        assert.equal(address, pool:get():address())
        local foreign = bounce.allocate(policy == "pinned" and "page_aligned" or "pinned", SIZE)
        api.fails("does not belong", pool.put, pool, foreign)
      end)

      it("B10, B13, B15: follows a new size at its next get, not before", function()
        local in_use = pool:get()
        keep_two()
        bounce.set_buffer_size(2 * SIZE)
        assert.same({ 2, SIZE }, { pool:num_free_buffers(), pool:buffer_size() })
        local buffer = pool:get()
        assert.same({ 0, 2 * SIZE }, { pool:num_free_buffers(), pool:buffer_size() })
        assert.same({ SIZE, 2 * SIZE }, { in_use:size(), buffer:size() })
        buffer:release()
        assert.equal(1, pool:num_free_buffers())
      end)

      it("B10, B15: follows a new size at its next release too", function()
        local buffer = pool:get()
        keep_two()
        bounce.set_buffer_size(2 * SIZE)
        buffer:release()
        assert.same({ 0, 2 * SIZE }, { pool:num_free_buffers(), pool:buffer_size() })
        assert.equal(0, pool:stats().held_bytes)
      end)

      it("B11: clears at the size that it kept, and leaves buffers in use alone", function()
        local in_use = pool:get()
        in_use:write "kept"
        keep_two()
        bounce.set_buffer_size(3 * SIZE)
        assert.equal(2 * SIZE, pool:clear())
        bounce.set_buffer_size(SIZE)
        assert.equal("kept", in_use:read { size = 4 })
        in_use:release()
        assert.equal(1, pool:num_free_buffers())
      end)

      it("B12: keeps its buffers, fit for use, after their device has gone", function()
        local gone = ml.device {}
        local buffer = pool:get(gone)
        buffer:write "kept"
        buffer:release()
        gone:close()
        local gpu = ml.device {}
        local block = gpu:alloc(4)
        buffer = pool:get(gpu)
        gpu:default_stream():copy(block, buffer)
        gpu:synchronize()
        assert.equal(1, pool:stats().hits)
        assert.equal("kept", device.holds_bytes() and gpu:read(block) or buffer:read { size = 4 })
      end)

      it("B13, B14: counts its free buffers", function()
        for _ = 1, 2 do
          local a, b = pool:get(), pool:get()
          assert.equal(0, pool:num_free_buffers())
          a:release()
          b:release()
          assert.equal(2, pool:num_free_buffers())
        end
      end)

      it("B16: keeps one buffer after a staged write", function()
        api.with_files({}, function(folder)
          local gpu = ml.device()
          local block = device.block_of(gpu, device.noise(5000))
          local function write()
            gpu:write_file(block, folder.path .. "/out", { policy = policy })
          end
          write()
          assert.equal(1024, bounce.clear())
          assert.equal(0, bounce.clear())
          write()
          bounce.set_buffer_size(2048)
          write()
          assert.equal(2048, bounce.clear())
        end)
      end)

      it("B19: refuses a buffer that is returned twice, though it is in use again", function()
        local buffer = pool:get()
        buffer:release()
        api.fails("already", buffer.release, buffer)
        assert.equal(1, pool:num_free_buffers())
        pool:get()
        api.fails("already", pool.put, pool, buffer)
        api.fails("already", buffer.read, buffer)
        assert.same({ 0, 1 }, { pool:num_free_buffers(), pool:stats().num_in_use })
      end)

      it("B19: does not hand out a buffer that a queued copy has yet to read", function()
        local gpu = ml.device()
        local stream, block = gpu:stream(), gpu:alloc(5)
        keep_two()
        local function copy_and_reuse()
          local buffer = pool:get()
          buffer:write "right"
          stream:copy(block, buffer)
          buffer:release()
          local in_flight, next_one = pool:stats().num_in_flight, pool:get()
          next_one:write "wrong"
          next_one:release()
          return in_flight
        end
        if policy == "page_aligned" and device.backend() == "cuda" then
          stream:launch "5ms"
          assert.equal(0, copy_and_reuse()) -- A copy from memory that is not pinned waits.
        else
          assert.equal(1, device.while_busy(stream, copy_and_reuse))
        end
        assert.equal(2, pool:num_free_buffers())
        if device.holds_bytes() then
          assert.equal("right", gpu:read(block))
        end
      end)
    end)

    describe("cache", function()
      it("B17: has a cap of 256, which can be lifted", function()
        assert.equal(256, cache:cap())
        for _ = 1, 256 do
          assert.is_not_nil(cache:try_get())
        end
        assert.is_nil(cache:try_get())
        cache:set_cap(math.huge)
        assert.is_not_nil(cache:try_get())
        api.fails("at least 1", cache.set_cap, cache, 0)
      end)

      it("B17: discards buffers of an outdated size", function()
        cache:set_cap(2)
        local free, in_use = cache:try_get(), cache:try_get()
        cache:recycle_now(free)
        bounce.set_buffer_size(2 * SIZE)
        assert.equal(2 * SIZE, cache:try_get():size())
        cache:recycle_now(in_use)
        assert.equal(2 * SIZE, cache:try_get():size())
        assert.equal(4 * SIZE, pool:stats().held_bytes)
      end)

      it("B18: gives nothing at its cap, while another device is still served", function()
        cache:set_cap(2)
        local buffer = cache:try_get()
        local address = buffer:address()
        assert.is_not_nil(cache:try_get())
        assert.is_nil(cache:try_get())
        assert.is_not_nil(cache:try_get(ml.device {}))
        cache:recycle_now(buffer)
        assert.equal(address, cache:try_get():address())
        api.fails("already", cache.recycle_now, cache, buffer)
      end)

      it("B17, B18: recycles after a stream's work, and counts it until then", function()
        cache:set_cap(1)
        local stream, buffer = ml.device():stream(), cache:try_get()
        local address = buffer:address()
        local seen = device.while_busy(stream, function()
          cache:recycle_after(buffer or cache:try_get(), stream)
          buffer = cache:try_get()
          return { in_flight = cache:stats().num_in_flight, served = buffer ~= nil }
        end)
        assert.same({ in_flight = 1, served = false }, seen)
        assert.equal(address, cache:try_get():address())
      end)

      it("B18, B19: carries 64 rounds through two buffers, and loses none", function()
        cache:set_cap(2)
        local gpu, data = ml.device(), device.noise(64 * SIZE)
        local stream, block = gpu:stream(), gpu:alloc(#data)
        for offset = 0, #data - 1, SIZE do
          local buffer = cache:try_get()
          if not buffer then
            stream:synchronize()
            buffer = cache:try_get()
          end
          buffer:write(data:sub(offset + 1, offset + SIZE))
          stream:launch "50us"
          stream:copy(block, buffer, { offset = offset })
          cache:recycle_after(buffer, stream)
        end
        stream:synchronize()
        assert.is_true(cache:stats().peak_held_bytes <= 2 * SIZE)
        cache:clear()
        assert.same({ 0, 0 }, { pool:stats().num_in_use, pool:stats().num_in_flight })
        if device.holds_bytes() then
          device.same_bytes(data, gpu:read(block))
        end
      end)
    end)
  end)
end

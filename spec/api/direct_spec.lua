local api = require "spec.support.api"

api.each_backend("direct", function(title, open)
  describe(title, function()
    it("reserves exactly what is asked for, a segment a block", function()
      local gpu = open()
      gpu:alloc(1001)
      gpu:alloc(3)
      assert.memory_stats(gpu, { active_bytes = 1004, reserved_bytes = 1004, cached_bytes = 0 })
      assert.equal(2, #gpu:segments())
    end)

    it("gives a block back to the device when it is freed", function()
      local gpu = open()
      gpu:free(gpu:alloc "20MiB")
      assert.memory_stats(gpu, { reserved_bytes = 0, device_free_bytes = "256MiB" })
      assert.equal(0, gpu:release_cached_memory())
    end)

    it("gives a block in flight back once its work has ended", function()
      local gpu = open()
      api.free_behind_work(gpu, gpu:alloc "20MiB", "1ms"):synchronize()
      assert.memory_stats(gpu, { reserved_bytes = 0 })
    end)

    it("waits for a block in flight when it needs the room", function()
      api.until_it_waits(function(duration)
        local gpu = open()
        local side = api.free_behind_work(gpu, gpu:alloc "200MiB", duration)
        gpu:alloc "100MiB"
        assert.is_true(side:record():query())
        assert.memory_stats(gpu, { reserved_bytes = "100MiB", num_oom = 0 })
        return gpu:memory_stats().num_inflight_park_waits == 1
      end)
    end)

    it("has no options", function()
      api.fails("unknown option 'split_ceiling'", open, { options = "split_ceiling:1MiB" })
    end)
  end)
end)

local api = require "spec.support.api"

local MiB = api.MiB

api.each_backend("pytorch", function(title, open)
  describe("a private pool under " .. title, function()
    local gpu, pool
    before_each(function()
      gpu = open()
      pool = gpu:private_pool()
    end)

    -- Allocates a block and frees it, and says where it was.
    local function visit(size, where)
      local block = gpu:alloc(size, { pool = where })
      local address = gpu:block(block).address
      gpu:free(block)
      return address
    end

    it("reuses its own blocks, and shares none", function()
      local own = visit("30MiB", pool)
      assert.not_equal(own, visit "30MiB")
      assert.not_equal(own, visit("30MiB", gpu:private_pool()))
      assert.equal(own, visit("30MiB", pool))
      assert.memory_stats(gpu, { reserved_bytes = "90MiB", num_allocs = 4 })
      gpu:check()
    end)

    it("is named by its blocks and segments", function()
      local inside, outside = gpu:alloc(1, { pool = pool }), gpu:alloc(1)
      assert.equal(1, gpu:block(inside).private_pool)
      assert.is_nil(gpu:block(outside).private_pool)
      assert.equal(2, #gpu:segments())
      for _, segment in ipairs(gpu:segments()) do
        local is_inside = segment.address == gpu:block(inside).address
        assert.equal(is_inside and 1 or nil, segment.private_pool)
      end
    end)

    it("keeps its cache until it is released, and its live blocks after that", function()
      local kept = gpu:alloc("12MiB", { pool = pool })
      visit("30MiB", pool)
      assert.equal(0, gpu:release_cached_memory())
      assert.is_false(pool:is_released())
      pool:release()
      assert.is_true(pool:is_released())
      assert.memory_stats(gpu, { reserved_bytes = "42MiB" })
      assert.equal(30 * MiB, gpu:release_cached_memory())
      gpu:free(kept)
      assert.equal(12 * MiB, gpu:release_cached_memory())
      gpu:check()
    end)

    it("starves the ordinary pool until it is released", function()
      visit("200MiB", pool)
      assert.is_nil((gpu:try_alloc "100MiB"))
      pool:release()
      gpu:alloc "100MiB"
      assert.memory_stats(gpu, { reserved_bytes = "100MiB", num_oom = 1 })
    end)

    it("does not flush the ordinary pool for a request of its own", function()
      visit "200MiB"
      assert.is_nil((gpu:try_alloc("100MiB", { pool = pool })))
      assert.memory_stats(gpu, { reserved_bytes = "200MiB" })
      assert.equal(0, gpu:torch_stats().num_alloc_retries)
    end)

    it("hands out blocks entire with no_split", function()
      local block = gpu:alloc("2MiB", { pool = gpu:private_pool { no_split = true } })
      assert.equal(20 * MiB, gpu:block(block).size)
    end)

    it("lends a block to a request that would fail with use_on_oom", function()
      local lent = visit("200MiB", gpu:private_pool { use_on_oom = true })
      assert.not_equal(lent, visit "40MiB")
      assert.equal(lent, visit "100MiB")
      gpu:check()
    end)

    it("is passed over by garbage collection", function()
      gpu = open { fraction = 0.5, options = "garbage_collection_threshold:0.25" }
      visit("40MiB", gpu:private_pool())
      visit "12MiB"
      gpu:alloc "14MiB"
      assert.memory_stats(gpu, { reserved_bytes = "54MiB" })
    end)

    it("can be expandable", function()
      gpu = open { options = "expandable_segments:True" }
      pool = gpu:private_pool()
      assert.equal(visit("30MiB", pool), visit("50MiB", pool))
      assert.equal(0, gpu:release_cached_memory())
      pool:release()
      assert.equal(60 * MiB, gpu:release_cached_memory())
      gpu:check()
    end)

    it("takes no request once released, nor one of another device", function()
      local other = open()
      api.fails("not a private pool of " .. other:name(), other.alloc, other, 1, { pool = pool })
      pool:release()
      api.fails("released", gpu.alloc, gpu, 1, { pool = pool })
      assert.memory_stats(gpu, { num_allocs = 0, num_oom = 0 })
    end)

    it("is released when its device closes", function()
      gpu:close()
      assert.is_true(pool:is_released())
    end)
  end)
end)

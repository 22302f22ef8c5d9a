-- Private pools and graphs under the policies that have none of their own.
local api = require "spec.support.api"
local ml = require "memlab"
local policies = require "spec.support.policies"
local traces = require "spec.support.traces"

local MiB = api.MiB

local POLICIES = {
  { policy = "caching" },
  { policy = "direct" },
  { policy = "rmm-pool" },
  { policy = "bfc" },
  { policy = "bfc", options = "allow_growth:false" },
  { policy = "pytorch-pinned" },
  { policy = "pytorch-pinned", options = "pinned_reserve_segment_size_mb:16" },
  { policy = policies.FIRST_FIT },
  { policy = policies.SLABS },
  { policy = policies.REMAP },
  { policy = policies.STITCH },
}

local function card(chosen, capacity)
  return ml.device {
    backend = "sim",
    policy = chosen.policy,
    options = chosen.options,
    capacity = capacity,
  }
end

-- Random work on three streams, in and out of graphs. It holds each request against the addresses
-- that live graphs have used, and gives each one's address.
local function work(gpu, seed)
  math.randomseed(seed)
  local streams = { gpu:default_stream(), gpu:stream(), gpu:stream() }
  local live, events, addresses, graphs, used = {}, {}, {}, {}, {}
  local function request(stream)
    local size = math.random(2) == 1 and math.random(4000) or math.random(6 * MiB)
    local block = gpu:try_alloc(size, { stream = stream })
    local info = block and gpu:block(block)
    live[#live + 1], addresses[#addresses + 1] = block, info and info.address or 0
    for number, ranges in pairs(info and used or {}) do
      for _, range in ipairs(number ~= info.private_pool and ranges or {}) do
        assert(info.address >= range[2] or info.address + size <= range[1], "a graph has that")
      end
    end
    if info and info.private_pool then
      table.insert(used[info.private_pool], { info.address, info.address + size })
    end
  end
  local function some()
    for _ = 1, 50 do
      local choice, stream = math.random(10), streams[math.random(3)]
      if choice <= 3 then
        request(stream)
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
        stream:wait(events[#events])
      end
      gpu:check()
    end
  end
  for number = 1, 4 do
    some()
    used[number] = {}
    if number % 2 == 1 then
      graphs[number] = gpu:graph(some)
    else
      graphs[number] = gpu:begin_graph()
      some()
      gpu:end_graph()
    end
    some()
    if number > 1 then
      graphs[number - 1]:release()
      used[number - 1] = nil
    end
  end
  graphs[4]:release()
  gpu:free_all()
  gpu:synchronize()
  gpu:release_cached_memory()
  gpu:check()
  return addresses
end

for _, chosen in ipairs(POLICIES) do
  describe(
    ("a graph under %s %s"):format(chosen.policy:match "[^/]*$", chosen.options or ""),
    function()
      it("keeps its freed memory from other requests until it is released", function()
        local gpu = card(chosen, "100MiB")
        local graph = gpu:graph(function()
          gpu:free(gpu:alloc "64MiB")
        end)
        assert.memory_stats(gpu, { requested_bytes = 0, active_bytes = 0 })
        assert.equal(0, gpu:release_cached_memory())
        assert.is_nil(gpu:try_alloc "64MiB")
        graph:release()
        gpu:alloc "64MiB"
      end)

      it("reuses that memory itself, cut and merged", function()
        local gpu = card(chosen, "100MiB")
        gpu:graph(function()
          for _ = 1, 3 do
            gpu:default_stream():launch "1ms"
            gpu:free(gpu:alloc "64MiB")
            local halves = { gpu:alloc "32MiB", gpu:alloc "32MiB" }
            gpu:free(halves[1])
            gpu:free(halves[2])
          end
        end)
        assert.memory_stats(gpu, { num_oom = 0, peak_requested_bytes = "64MiB" })
      end)

      it("shares no address, gives all back, and replays as it ran", function()
        for seed = 1, 2 do
          local ran
          local trace = ml.trace.record(function()
            local gpu = card(chosen, seed % 2 == 0 and "60MiB" or "1GiB")
            ran = work(gpu, seed)
            local lasting = (chosen.options or ""):find "reserve" and 16 * MiB or 0
            assert.equal(lasting, gpu:memory_stats().reserved_bytes, seed)
          end)
          local replayed = {}
          ml.replay(traces.saved_as(".trace", trace), { policy = chosen.policy }, function(event)
            if event.kind == "alloc" or event.kind == "failed_alloc" then
              replayed[#replayed + 1] = event.address or 0
            end
          end)
          assert.same(ran, replayed, seed)
        end
      end)
    end
  )
end

describe("a recording of a graph", function()
  -- The graph needs 8 MiB at each launch, of which 4 seem free once it is captured.
  local GRAPH = "begin_graph 0\na 1 8M 0 pool=1\nf 1\na 2 4M 0 pool=1\nend_graph\n"

  local function reserved(text, policy)
    local result = ml.replay(traces.sketch(text), { policy = policy })
    assert.same({}, result.warnings)
    return result.lifetime_peaks.peak_reserved_bytes / MiB
  end

  for _, policy in ipairs { "caching", "direct", "planned" } do
    it("needs its pool beside later requests, under " .. policy, function()
      assert.equal(12, reserved(GRAPH .. "a 3 4M 0\n", policy))
      assert.equal(12, reserved(GRAPH .. "release_pool 1\na 3 4M 0\n", policy))
      assert.equal(8, reserved(GRAPH .. "f 2\nrelease_pool 1\na 3 8M 0\n", policy))
      assert.equal(8, reserved("a 3 8M 0\nf 3\n" .. GRAPH, policy))
    end)

    it("keeps its pools and their release in a snapshot, under " .. policy, function()
      local job = traces.sketch(GRAPH .. "a 3 4M 0\nf 2\nrelease_pool 1\na 4 8M 0\n")
      local saved = traces.saved_as(".pickle", job, { policy = policy })
      local peaks = ml.replay(saved, { policy = policy }).lifetime_peaks
      assert.equal(12 * MiB, peaks.peak_reserved_bytes)
    end)

    it("need not mark the capture, as PyTorch's snapshots do not, under " .. policy, function()
      assert.equal(12, reserved("a 1 8M 0 pool=1\nf 1\na 2 4M 0\n", policy))
    end)

    it("cannot reuse what another stream has in the capture, under " .. policy, function()
      local ops = "begin_graph 0\na 1 8M 0 pool=1\njoin 1 0\nr 1 1\nf 1\na 2 8M 0 pool=1\n"
      assert.equal(16, reserved(ops, policy))
    end)
  end

  it("merges blocks that the policy placed side by side", function()
    local ops = "a 9 8M 0\nf 9\na 1 4M 0 pool=1\na 2 4M 0 pool=1\nf 1\nf 2\na 3 8M 0 pool=1\n"
    assert.same({ 8, 16 }, { reserved(ops, "caching"), reserved(ops, "direct") })
  end)

  it("is explained by what the graph keeps", function()
    local job = traces.sketch(GRAPH .. "a 3 4M 0\n")
    local result = ml.explain(job, { policy = "caching", capacity = "10MiB" })
    assert.equal(4 * MiB, result.breakdown.idle_elsewhere)
    assert.equal(12 * MiB, ml.fit(job, { policy = "direct" }).min_capacity_bytes)
  end)

  describe("under a policy that looks ahead", function()
    local write = policies.writer()

    it("has the lifetime of its pool", function()
      local path = write [[return { place = function(pool, size)
        local first = pool:foresight()[1]
        assert(first.freed == 7 and first.reusable == 7, first.freed)
        return pool:grow(size)
      end }]]
      assert.equal(8, reserved(GRAPH .. "release_pool 1\nf 2\n", path))
    end)
  end)
end)

describe("a private pool under caching", function()
  it("hands out blocks entire with no_split", function()
    local gpu = card(POLICIES[1], "100MiB")
    local within = { pool = gpu:private_pool { no_split = true } }
    gpu:free(gpu:alloc("8MiB", within))
    assert.equal(8 * MiB, gpu:block(gpu:alloc(1, within)).size)
  end)

  it("lends with use_on_oom, but only when the device has no room", function()
    local gpu = card(POLICIES[1], "100MiB")
    gpu:free(gpu:alloc("60MiB", { pool = gpu:private_pool { use_on_oom = true } }))
    assert.is_nil(gpu:block(gpu:alloc "30MiB").private_pool)
    assert.equal(1, gpu:block(gpu:alloc "30MiB").private_pool)
  end)

  it("gives no other stream a block that its own may still use", function()
    local gpu = card(POLICIES[1], "100MiB")
    local pool, side = gpu:private_pool(), gpu:stream()
    local block = gpu:alloc("60MiB", { pool = pool })
    gpu:default_stream():launch "5ms"
    gpu:free(block)
    pool:release()
    local before = ml.now()
    gpu:alloc("60MiB", { stream = side })
    assert.equal(ml.duration "5ms", ml.now() - before)
  end)
end)

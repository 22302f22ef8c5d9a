-- What reaches the driver. The numbers are those of cuda.h.
local api = require "spec.support.api"
local fake = require "spec.support.fake"
local shell = require "spec.support.shell"
local tablex = require "pl.tablex"

local PAGE = 4096

fake.describe("the driver", function()
  it("B3: pins a buffer as its policy says, portably, until it is freed", function()
    local seen = fake.call(function(ml, driver)
      ml.device()
      local pinned, seen = driver.live "pinned", {}
      local function live()
        return { driver.live "pinned" - pinned, driver.live "registered" }
      end
      ml.bounce.set_buffer_size(3)
      for _, policy in ipairs(ml.bounce.policies()) do
        local buffer = ml.bounce.pool(policy):get()
        seen[policy] = { flags = driver.flags(buffer:address()), live = live() }
        buffer:release()
        ml.bounce.clear()
      end
      seen.at_last = live()
      return seen
    end)
    assert.same({
      pinned = { flags = 1, live = { 1, 0 } },
      page_aligned = { flags = -1, live = { 0, 0 } },
      page_aligned_pinned = { flags = 1, live = { 0, 1 } },
      at_last = { 0, 0 },
    }, seen)
  end)

  it("B3, B6: pins a buffer for the card, though the pool keeps one made for sim", function()
    local flags = fake.call(function(ml, driver)
      local pool = ml.bounce.pool "pinned"
      pool:get(ml.device { backend = "sim" }):release()
      return driver.flags(pool:get(ml.device()):address())
    end)
    assert.equal(1, flags)
  end)

  it("B7: fails a get that cannot be pinned, which holds nothing afterwards", function()
    local calls = { pinned = "cuMemHostAlloc", page_aligned_pinned = "cuMemHostRegister" }
    for policy, call in pairs(calls) do
      local seen = fake.call(function(ml, driver, case)
        local pool, gpu = ml.bounce.pool(case.policy), ml.device()
        driver.fail(case.call, 1, 2)
        local _, problem = pcall(pool.get, pool, gpu)
        return { problem = tostring(problem), held = pool:stats().held_bytes }
      end, {}, { policy = policy, call = call })
      api.contains(seen.problem, call, "CUDA_ERROR_OUT_OF_MEMORY")
      assert.equal(0, seen.held)
    end
  end)

  it("B9: may refuse a free during a release, which succeeds and counts that", function()
    local stats = fake.call(function(ml, driver)
      local buffer = ml.bounce.allocate("pinned", 5)
      driver.fail("cuMemFreeHost", 1, 999)
      buffer:release()
      return ml.bounce.pool():stats()
    end)
    assert.same({ 1, 0 }, { stats.failed_frees, stats.held_bytes })
  end)

  it("B12: keeps free buffers pinned, with their context, after every device has closed", function()
    local live = fake.call(function(ml, driver)
      ml.bounce.pool("pinned"):get():release()
      ml.bounce.pool("page_aligned_pinned"):get():release()
      ml.device():close()
      return { driver.live "pinned", driver.live "registered", driver.leaks() }
    end)
    assert.same({ 1, 1, 0 }, live)
  end)

  it("M5, M6, M7: gets the flags for each visibility and attachment", function()
    local flags = fake.call(function(ml, driver)
      local region, stream = ml.managed.allocate(1), ml.device():stream()
      local other = ml.managed.allocate(1, "to_supporters_of_concurrent_managed_access")
      local flags = { all = driver.flags(region:start()), supporters = driver.flags(other:start()) }
      for _, attachment in ipairs { "single_stream", "global", "host" } do
        region:attach(stream, attachment)
        flags[attachment] = driver.attachment(region:start())
      end
      other:attach(stream)
      flags.default = driver.attachment(other:start())
      stream:destroy()
      flags.destroyed = driver.attachment(other:start())
      return flags
    end)
    assert.same({
      all = 1,
      supporters = 2,
      global = 1,
      host = 2,
      single_stream = 4,
      default = 4,
      destroyed = 2,
    }, flags)
  end)

  it("M20: is asked for prefetches, and tells places apart, on each of eight cards", function()
    local seen = fake.call(function(ml, driver)
      local region, preferred = ml.managed.allocate "64KiB", {}
      for index = 7, 0, -1 do
        local gpu = index == 0 and ml.device() or ml.device { backend = "cuda:" .. index }
        region:advise_expected_access_by(gpu)
        region:set_preferred_location(gpu)
        region:prefetch(gpu)
        preferred[#preferred + 1] = region:preferred_location():name():sub(-1)
      end
      region:advise_expected_access_by "host"
      region:prefetch_to_host()
      local prefetches = driver.calls "cuMemPrefetchAsync"
      return { table.concat(preferred), #region:expected_accessors(), prefetches }
    end, { FAKE_CUDA_CARDS = 8 })
    assert.same({ "76543210", 9, 9 }, seen)
  end)

  it("M8, M20: has nothing left, not even a context, after a free and a close", function()
    local live = fake.call(function(ml, driver)
      ml.managed.free(ml.managed.allocate(1):start())
      local managed = driver.live "managed"
      ml.device():close()
      return { managed, driver.live(nil), driver.leaks(), driver.context_depth() }
    end)
    assert.same({ 0, 0, 0, 0 }, live)
  end)

  it("registers a file on a card that has the host's page tables but no read-only flag", function()
    local text = fake.call(function(ml)
      return ml.device():adopt("spec/cuda/driver_spec.lua"):read { size = 7 }
    end, { FAKE_CUDA_ATTRIBUTES = "100=1,113=0" })
    assert.equal("-- What", text)
  end)

  it("has a timed launch cut short by closing, and by the end of the run", function()
    local is_open = fake.call(function(ml)
      local gpu, left_open = ml.device(), ml.device {}
      ml.managed.allocate(1) -- So that the summary has figures to wait for.
      gpu:stream():launch "1h"
      gpu:close()
      left_open:stream():launch "1h"
      return gpu:is_open()
    end)
    assert.is_false(is_open)
  end)
end)

fake.describe("an expandable pool", function()
  it("holds bytes across two pages, and unmaps them when its cache is released", function()
    local seen = fake.call(function(ml, driver)
      local gpu = ml.device { policy = "pytorch", options = "expandable_segments:True" }
      local block, offset = gpu:alloc "30MiB", ml.size "20MiB" - 3 -- PyTorch's pages are 20 MiB.
      gpu:write(block, "across", { offset = offset })
      local seen = { text = gpu:read(block, { offset = offset, size = 6 }) }
      gpu:free(block)
      seen.cached = driver.live "mapping"
      gpu:release_cached_memory()
      seen.released = driver.live "mapping"
      return seen
    end)
    assert.same({ text = "across", cached = 2, released = 0 }, seen)
  end)
end)

fake.describe("the oversubscription guard", function()
  local CARD = { FAKE_CUDA_MEMORY = 64 * api.MiB }

  it("refuses more than is free before the driver sees it, and names the option", function()
    local seen = fake.call(function(ml, driver)
      local _, problem = pcall(ml.managed.allocate, "65MiB")
      return { tostring(problem), driver.calls "cuMemAllocManaged" }
    end, CARD)
    api.contains(seen[1], "65.00 MiB", "hang", "oversubscribe")
    assert.equal(0, seen[2])
  end)

  it("adds up untouched regions and pool memory, of every device on the card", function()
    local allowed = fake.call(function(ml)
      local gpu, twin, allowed = ml.device(), ml.device { policy = "direct" }, {}
      local function try(title, device, size)
        local succeeded, region = pcall(ml.managed.allocate, device, size)
        allowed[title] = succeeded
        return region
      end
      local first = try("first", gpu, "30MiB")
      try("second", twin, "30MiB")
      try("third", gpu, "30MiB")
      try("on another card", ml.device { backend = "cuda:1" }, "60MiB")
      first:free()
      local block = twin:alloc "20MiB"
      try("beside a block", gpu, "30MiB")
      twin:free(block)
      try("after frees", gpu, "30MiB")
      return allowed
    end, CARD)
    assert.same({
      first = true,
      second = true,
      third = false,
      ["on another card"] = true,
      ["beside a block"] = false,
      ["after frees"] = true,
    }, allowed)
  end)

  it("refuses every use on the card while the pool has the room, and none by the host", function()
    local seen = fake.call(function(ml, driver)
      local gpu = ml.device { policy = "direct" }
      local span = ml.managed.make_unique_span(gpu, "i32", ml.size "10MiB")
      local region, block, errors = span:get():sub(0, 4), gpu:alloc "40MiB", {}
      for name, use in pairs {
        prefetch = { region.prefetch, region, gpu },
        touch = { region.touch, region, gpu },
        add = { ml.managed.add, span, span, span },
        read = { region.read, region, { by = gpu } },
        write = { region.write, region, "x", { by = gpu } },
      } do
        errors[name] = select(2, pcall(unpack(use)))
      end
      local calls = driver.calls "cuMemPrefetchAsync" + driver.calls "cuLaunchKernel"
      region:touch "host"
      region:prefetch "host"
      gpu:free(block)
      region:touch(gpu)
      return { errors = errors, calls = calls }
    end, CARD)
    for _, name in ipairs { "prefetch", "touch", "add", "read", "write" } do
      api.contains(seen.errors[name], name .. ": 40.00 MiB", "24.00 MiB", "oversubscribe")
    end
    assert.equal(0, seen.calls)
  end)

  it("counts a region once on each other card that uses it, until it is freed", function()
    local allowed = fake.call(function(ml)
      local other, allowed = ml.device { backend = "cuda:1", policy = "direct" }, {}
      local region, block = ml.managed.allocate(ml.device(), "40MiB"), other:alloc "40MiB"
      allowed.beside_a_block = pcall(region.prefetch, region, other)
      other:free(block)
      allowed.first = pcall(region.prefetch, region, other)
      allowed.again = pcall(region.touch, region, other)
      allowed.beside_the_visitor = pcall(ml.managed.allocate, other, "40MiB")
      region:free()
      allowed.afterwards = pcall(ml.managed.allocate, other, "40MiB")
      return allowed
    end, CARD)
    assert.same({
      beside_a_block = false,
      first = true,
      again = true,
      beside_the_visitor = false,
      afterwards = true,
    }, allowed)
  end)

  it("lets a region that opted in go anywhere, without barring an earlier one", function()
    fake.call(function(ml)
      local small = ml.managed.allocate "1MiB"
      local large = ml.managed.allocate("128MiB", { oversubscribe = true })
      large:prefetch(ml.device())
      small:prefetch(ml.device())
      large:prefetch(ml.device { backend = "cuda:1" })
    end, CARD)
  end)

  it("M1: lets a script opt in, for that region alone", function()
    local seen = fake.call(function(ml)
      local region = ml.managed.allocate("128MiB", { oversubscribe = true })
      region:write("far", { offset = "127MiB", by = ml.device() })
      return { region:read { offset = "127MiB", size = 3 }, (pcall(ml.managed.allocate, 1)) }
    end, CARD)
    assert.same({ "far", false }, seen)
  end)
end)

fake.describe("the touch kernel", function()
  -- For each set of options, the offsets that were loaded and the number of threads.
  local function walks(size, ...)
    return unpack(fake.call(function(ml, driver, given)
      local region, seen = ml.managed.allocate(given.size), {}
      for i, options in ipairs(given.options) do
        region:touch(ml.device(), options)
        local threads = driver.launch_blocks() * driver.launch_block_threads()
        seen[i] = { loads = driver.loads(region), threads = threads }
      end
      return seen
    end, {}, { size = size, options = { ... } }))
  end

  local function sorted(list)
    local copy = tablex.copy(list)
    table.sort(copy)
    return copy
  end

  local function page_of(offset)
    return math.floor(offset / PAGE)
  end

  -- The fake starts a region of this size on a page.
  local SIZE = 300 * PAGE + 1
  local EVERY_PAGE = tablex.range(0, SIZE - 1, PAGE)

  it("loads each page once, in order, on one thread", function()
    local whole, part = walks(SIZE, {}, { offset = 2 * PAGE - 1, size = PAGE + 2 })
    assert.same({ loads = EVERY_PAGE, threads = 1 }, whole)
    assert.same({ 1, 2, 3 }, tablex.imap(page_of, part.loads))
    assert.same({ 2 * PAGE - 1, 3 * PAGE }, { part.loads[1], part.loads[3] })
  end)

  it("follows a stride, up to the last byte and no further", function()
    local wide, fine, huge = walks(
      SIZE,
      { pattern = "strided", stride = 100 * PAGE },
      { stride = 7, offset = 5, size = 21 },
      { stride = "1TiB" }
    )
    assert.same({ 0, 100 * PAGE, 200 * PAGE, 300 * PAGE }, wide.loads)
    assert.same({ 5, 12, 19 }, fine.loads)
    assert.same({ 0 }, huge.loads)
  end)

  it("shuffles the same accesses, alike for one seed and otherwise for another", function()
    local one, again, two = walks(
      SIZE,
      { pattern = "random", seed = 1 },
      { pattern = "random", seed = 1 },
      { pattern = "random", seed = 2 }
    )
    assert.same(EVERY_PAGE, sorted(one.loads))
    assert.same(EVERY_PAGE, sorted(two.loads))
    assert.not_same(EVERY_PAGE, one.loads)
    assert.same(one.loads, again.loads)
    assert.not_same(one.loads, two.loads)
  end)

  it("has a thread for each fault of a batch, and still loads each page once", function()
    local few, full = walks(SIZE, { batch = 7 }, { batch = true, pattern = "random" })
    assert.same({ 7, 256 }, { few.threads, full.threads })
    assert.same(EVERY_PAGE, sorted(few.loads))
    assert.same(EVERY_PAGE, sorted(full.loads))
  end)

  it("ends within 1024 accesses once its device closes", function()
    local loads = fake.call(function(ml, driver)
      local gpu = ml.device {}
      local stream = gpu:stream()
      stream:launch "1h" -- So that the touch starts only after the close.
      ml.managed.allocate(gpu, "1MiB"):touch(gpu, { stride = 1, stream = stream })
      gpu:close()
      return tonumber(driver.launch_loads(nil, 0))
    end)
    assert.is_true(loads <= 1024, loads)
  end)

  it("assembles with ptxas, beside the other kernels", function()
    local home = os.getenv "CUDA_HOME"
    local find = ("PATH=%s:$PATH; command -v ptxas"):format(shell.quote((home or "") .. "/bin"))
    local ptxas = shell.run(find).stdout:match "[^\n]+"
    if not ptxas then
      assert.is_nil(os.getenv "MEMLAB_REQUIRE_CUDA", "there is no ptxas")
      pending "needs ptxas"
    end
    for _, card in ipairs { "sm_75", "sm_90", "sm_120" } do
      local source = shell.root .. "/runtime/backend/cuda/kernels.ptx"
      local result = shell.run(shell.quote { ptxas, "-arch", card, "-o", "kernels.cubin", source })
      assert.same({ 0, "" }, { result.status, result.stderr })
    end
  end)
end)

-- Expandable segments on each backend. spec/pytorch has their rules.
local api = require "spec.support.api"
local workloads = require "memlab.workloads"

local MiB = api.MiB
local STEPS, MARK = 300, 8

-- Each segment as its offset and size in MiB, then the states of its blocks.
local function layout(gpu, base)
  local lines = {}
  for i, segment in ipairs(gpu:segments()) do
    local states = table.concat(api.column(segment.blocks, "state"), " ")
    lines[i] = ("%d+%d %s"):format((segment.address - base) / MiB, segment.size / MiB, states)
  end
  return lines
end

local function check_segments(gpu)
  local reserved, last_end = 0, 0
  for _, segment in ipairs(gpu:segments()) do
    local page, at = (segment.pool == "small" and 2 or 20) * MiB, segment.address
    for _, block in ipairs(segment.blocks) do
      at = block.address == at and at + block.size or error "blocks leave a gap"
    end
    if segment.address < last_end or at - segment.address ~= segment.size then
      error "segments overlap, or their blocks do not cover them"
    elseif not segment.expandable or segment.size % page ~= 0 then
      error "a segment is not a stretch of whole pages"
    end
    reserved, last_end = reserved + segment.size, at
  end
  return reserved == gpu:memory_stats().reserved_bytes or error "segments do not sum to reserved"
end

api.each_backend("pytorch", function(title, open, backend)
  describe("expandable segments under " .. title, function()
    local gpu
    before_each(function()
      gpu = open { options = "expandable_segments:True" }
    end)

    it("grow in place, a page at a time", function()
      local base = gpu:block(gpu:alloc "30MiB").address
      assert.same({ "0+40 live free" }, layout(gpu, base))
      assert.equal(base + 30 * MiB, gpu:block(gpu:alloc "30MiB").address)
      assert.same({ "0+60 live live" }, layout(gpu, base))
      gpu:alloc(1)
      assert.memory_stats(gpu, { reserved_bytes = "62MiB", device_free_bytes = "194MiB" })
    end)

    it("give back the whole pages inside a free block, and map them again", function()
      local first, middle = gpu:alloc "30MiB", gpu:alloc "60MiB"
      local base = gpu:block(first).address
      gpu:alloc "10MiB"
      gpu:free(middle)
      assert.equal(40 * MiB, gpu:release_cached_memory())
      assert.same({ "0+40 live free", "80+20 free live" }, layout(gpu, base))
      assert.equal(base + 30 * MiB, gpu:block(gpu:alloc "60MiB").address)
      assert.same({ "0+100 live live live" }, layout(gpu, base))
    end)

    it("show a block in flight", function()
      local block = gpu:alloc "20MiB"
      local base = gpu:block(block).address
      api.free_behind_work(gpu, block, api.FOREVER)
      assert.same({ "0+20 in_flight" }, layout(gpu, base))
    end)

    it("keep every invariant and every byte through a random workload", function()
      local random, live, failures = workloads.random(4), {}, 0
      local streams = { gpu:default_stream(), gpu:stream() }

      -- A mark in each page of the block, and at its end.
      local function each_mark(held, fn)
        for offset = 0, backend == "host" and held.size + 2 * MiB or -1, 2 * MiB do
          local at = math.min(offset, held.size - MARK)
          fn(at - at % MARK, ("%08d"):format(held.serial))
        end
      end

      for serial = 1, STEPS do
        local roll = random:uniform(1, 100)
        if roll <= 52 or #live == 0 then
          local held = { size = random:log_uniform("64KiB", "96MiB"), serial = serial }
          held.block = gpu:try_alloc(held.size, { stream = random:choice(streams) })
          if held.block then
            live[#live + 1] = held
            each_mark(held, function(offset, mark)
              gpu:write(held.block, mark, { offset = offset })
            end)
          else
            failures = failures + 1
          end
        elseif roll <= 90 then
          local held = table.remove(live, random:uniform(1, #live))
          each_mark(held, function(offset, mark)
            assert.equal(mark, gpu:read(held.block, { offset = offset, size = MARK }))
          end)
          gpu:record_stream(held.block, random:choice(streams))
          gpu:free(held.block)
        else
          gpu:release_cached_memory()
        end
        gpu:check()
        check_segments(gpu)
      end
      assert.is_true(failures > 0, "the workload never filled the device")
      assert.is_true(gpu:torch_stats().num_device_free > 10, "the workload hardly unmapped")

      gpu:free_all()
      gpu:release_cached_memory()
      assert.same({}, gpu:segments())
      assert.memory_stats(gpu, { reserved_bytes = 0, device_free_bytes = "256MiB" })
    end)
  end)
end)

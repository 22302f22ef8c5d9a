-- The timeline and the segment map. Standard output is a pipe here, so they are in ASCII.
require "spec.support.text"
local ml = require "memlab"
local shell = require "spec.support.shell"
local utils = require "pl.utils"

local MiB = 2 ^ 20

-- Output of the API depends on the terminal that the suite runs in, so it is read as ASCII.
local ASCII =
  { ["█"] = "#", ["▌"] = "|", ["░"] = ":", ["≈"] = "~", ["│"] = "|", ["▲"] = "^" }

local function lines_of(picture)
  local plain = picture:gsub("\226..", ASCII):gsub("└", "+"):gsub("─", "-"):gsub("╌", "=")
  return utils.split(plain, "\n", true)
end

-- The chart's rows from the top, and then its axis.
local function chart(picture)
  local rows = {}
  for _, line in ipairs(lines_of(picture)) do
    rows[#rows + 1] = line:match "^[ %d.%a]*[|+](.*)"
  end
  return rows
end

local function bars(picture)
  local found = {}
  for _, line in ipairs(lines_of(picture)) do
    local bar = line:match "^ +[%d.]+ %a+  (%S+)"
    found[#found + 1] = bar and bar:gsub(":", ".")
  end
  return found
end

describe("a timeline", function()
  it("shows what each event left", function()
    local gpu = ml.device { policy = "caching", capacity = "80GiB" }
    local first = gpu:alloc "512MiB"
    gpu:alloc "512MiB"
    gpu:free(first)
    gpu:release_cached_memory()
    -- The start and four events, over 25 columns beside a margin of 14.
    local rows = chart(gpu:timeline { width = 39 })
    for row = 1, 4 do
      assert.equal("          #####:::::", rows[row])
      assert.equal("     ####################", rows[row + 4])
    end
  end)

  it("hides no peak at any width, however long the run", function()
    local gpu = ml.device { policy = "direct", capacity = "80GiB" }
    for step = 1, 20000 do
      gpu:free(gpu:alloc(step == 5000 and "1GiB" or "1MiB"))
    end
    for width = 40, 160 do
      local rows = chart(gpu:timeline { width = width })
      local spike = assert(rows[1]:match "^ *()#$", rows[1])
      assert.near(#rows[9] / 4, spike, 2)
    end
    assert.contains(gpu:timeline { width = 100 }, "Memory over 40000 events")
  end)

  it("is not disturbed by resets, measurements or being looked at", function()
    local function draw(disturb)
      local gpu = ml.device { policy = "pytorch", capacity = "80GiB" }
      for step = 1, 1500 do
        local block = gpu:alloc((step % 97 + 1) * MiB)
        disturb(gpu)
        gpu:free(block)
        disturb(gpu)
      end
      gpu:check()
      return gpu:timeline { width = 120 }
    end
    local disturbed = draw(function(gpu)
      gpu:reset_peak_memory_stats()
      gpu:measure(ml.now)
      require("memlab.native").internal.pictures.history(gpu)
    end)
    assert.equal(draw(function() end), disturbed)
  end)

  it("marks failures, and the capacity or limit only when it is near", function()
    local gpu = ml.device { policy = "direct", capacity = "1GiB" }
    gpu:alloc "100MiB"
    assert.is_nil(gpu:timeline():find "capacity")
    gpu:alloc "700MiB"
    assert.is_nil((gpu:try_alloc "500MiB"))
    local picture = gpu:timeline { width = 38 }
    assert.equal("  1.00 GiB", lines_of(picture)[2]:match "^ *(  %S+ GiB)")
    assert.equal(("-"):rep(18) .. "X-----", chart(picture)[10])
    assert.contains(picture, "capacity")
    assert.contains(picture, "X 1 failed request")

    local refused = ml.device { policy = "direct", capacity = "1GiB" }
    refused:alloc "300MiB"
    refused:try_alloc "1GiB"
    assert.contains(refused:timeline(), "capacity")

    local limited = ml.device { policy = "direct", capacity = "80GiB", limit = "1GiB" }
    limited:alloc "1GiB"
    assert.contains(limited:timeline(), " limit")
  end)
end)

describe("a segment map", function()
  local gpu

  before_each(function()
    gpu = ml.device { policy = "pytorch", options = "", capacity = "80GiB" }
  end)

  it("has the live, in-flight and free parts to scale", function()
    gpu:alloc "5MiB" -- In a segment of 20 MiB.
    local busy, side = gpu:alloc "10MiB", gpu:stream()
    side:launch "1s"
    gpu:record_stream(busy, side)
    gpu:free(busy)
    local picture = gpu:segment_map { width = 80 }
    assert.same({ ("#"):rep(10) .. ("~"):rep(20) .. ("."):rep(10) }, bars(picture))
    assert.matches("20.00 MiB  %S+  25%% live  stream 0, large\n", picture)
    assert.contains(picture, "in flight")
  end)

  it("never rounds away a block that pins a segment", function()
    gpu:free(gpu:alloc "8GiB")
    local before = gpu:alloc "4GiB"
    gpu:alloc "2MiB"
    gpu:free(before)
    for width = 20, 160 do
      local left, right = bars(gpu:segment_map { width = width })[1]:match "^(%.+)|(%.+)$"
      assert.near(#left, #right, 1)
    end
    assert.contains(gpu:segment_map { width = 80 }, "<1% live")
  end)

  it("puts the most wasteful first, and sums the rest", function()
    for _, size in ipairs { 100, 200, 300 } do
      gpu:alloc(size * MiB)
    end
    gpu:alloc "5MiB"
    gpu:free(gpu:alloc "1GiB")
    local lines = lines_of(gpu:segment_map { width = 100, rows = 2 })
    assert.matches("^ +20.00 MiB ", lines[2])
    assert.matches("^ +300.00 MiB ", lines[3])
    assert.equal(
      "  and 2 more in use (300.00 MiB, 100% live), 1 more wholly free (1.00 GiB)",
      lines[4]
    )
  end)

  it("takes each mapped stretch of an expandable segment for one", function()
    gpu = ml.device { policy = "pytorch", options = "expandable_segments:True" }
    local _, middle = gpu:alloc "40MiB", gpu:alloc "100MiB"
    gpu:alloc "20MiB"
    gpu:free(middle)
    gpu:release_cached_memory()
    assert.matches("40.00 MiB .* expandable\n +20.00 MiB ", gpu:segment_map { width = 100 })
  end)
end)

describe("the pictures", function()
  local JOB = [[
    local gpu = require("memlab").device()
    local first = gpu:alloc "600MiB"
    gpu:free(first)
    gpu:alloc "2MiB"
    gpu:alloc "700MiB"
  ]]
  local FLAGS = " job.lua --policy pytorch --capacity 1GiB"

  local function drawn(command)
    local output = shell.run(command, { ["job.lua"] = JOB }).stdout
    return output:match "\n(Memory over.*)", output
  end

  for command, when in pairs {
    run = "at the end",
    replay = "at the first failure (event 4)",
    explain = "at the failure (event 4)",
  } do
    it("end " .. command .. ", fit the width, and reach a pipe as plain ASCII", function()
      for _, width in ipairs { 20, 47, 132 } do
        local setting = ("COLUMNS=%d TERM=xterm LANG=C.UTF-8 memlab "):format(width)
        local pictures, whole = drawn(setting .. command .. FLAGS)
        assert.is_nil(whole:find "[^\n -~]")
        local widest = 0
        for line in pictures:gmatch "[^\n]+" do
          widest = math.max(widest, #line)
        end
        assert.equal(width, widest)
        assert.contains(pictures:gsub("%s+", " "), "Segments " .. when)
        assert.matches("^|%.+$", bars(pictures)[1])
      end
      assert.is_nil((drawn("memlab " .. command .. FLAGS .. " --json")))
    end)
  end

  it("are of the moment that explain is asked about", function()
    local pictures = drawn("memlab explain --at 1" .. FLAGS)
    assert.contains(pictures, "^ event 1")
    assert.matches("Segments at event 1\n  600.00 MiB  #+  100%% live", pictures)
  end)

  it("show a device as it was closed, and none that was never used", function()
    local output = shell.run(
      "memlab run -",
      nil,
      "local ml = require 'memlab' ml.device() local g = ml.device {} g:alloc(1) g:close()"
    ).stdout
    assert.equal(1, select(2, output:gsub("Memory over", "")))
    assert.contains(output, "Segments when closed")
  end)

  it("can be had of a trace, under other settings, and inside a replay", function()
    local trace = ml.trace.record(function()
      local gpu = ml.device { policy = "pytorch", options = "", capacity = "80GiB" }
      gpu:free(gpu:alloc "600MiB")
      gpu:alloc "2MiB"
    end)
    assert.contains(trace:segment_map(), "at the peak (event 1)")
    assert.contains(trace:segment_map { at = 3 }, "<1% live")
    assert.contains(trace:segment_map { at = 2, policy = "direct" }, "No segments")
    assert.contains(trace:timeline { capacity = "500MiB" }, "1 failed request")
    local seen = {}
    trace:replay({}, function(event, replay)
      assert.contains(replay:timeline(), "Memory over " .. event.index)
      seen[event.index] = replay:segment_map({ width = 80 }):match "(%S+)%% live"
    end)
    assert.same({ "100", "0", "<1" }, seen)
  end)

  it("print as they are at the prompt, where an analysis shows its answer in brief", function()
    local function typed(lines)
      return shell.run("memlab repl" .. FLAGS, { ["job.lua"] = JOB }, lines).stdout
    end
    assert.matches("^Memory over 4 events\n", typed "trace:timeline()")
    assert.matches("^Fragmented: .*\nfragmented\n$", typed "ml.explain(trace)\n_.verdict")
    assert.matches("\n  min_capacity_bytes = .*_%.cards", typed "ml.fit(trace)")
    assert.matches("\n  best = .*expandable_segments:True", typed "ml.tune(trace)")
  end)

  it("refuse what makes no sense", function()
    local gpu = ml.device {}
    assert.equal("Nothing has been allocated.", gpu:timeline())
    assert.error_matches(function()
      gpu:timeline { width = 0 }
    end, "timeline: width must be from 1 to")
    assert.error_matches(function()
      gpu:segment_map { row = 3 }
    end, "did you mean 'rows'")
    gpu:close()
    assert.error_matches(function()
      gpu:segment_map()
    end, "segment_map: .*closed")
  end)
end)

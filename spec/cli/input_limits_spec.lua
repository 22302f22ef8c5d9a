-- Inputs other than one recording are refused quickly past their limits, and are cheap below them.
require "spec.support.text"
local caps = require "spec.support.caps"
local exchange = require "memlab.analysis.sweep.exchange"
local fake_captures = require "spec.support.fake_captures"
local shell = require "spec.support.shell"
local zip = require "spec.support.zip"

local function assert_ends(status, command, files, words)
  local result = shell.run(caps .. command, files)
  assert.equal(status, result.status, result.stderr:sub(1, 1000))
  assert.contains(result.stdout .. result.stderr, words)
end

local function gzip(content)
  return shell.run("gzip", {}, content).stdout
end

describe("a log", function()
  local FLOOD = ("CUDA error: out of memory\n"):rep(600)

  it("has as many messages as a trace has events, alone or with others", function()
    local files, words = { ["job/0.log"] = FLOOD, ["job/1.log"] = FLOOD }, "only 1000 messages"
    assert_ends(0, "memlab explain job/0.log --max-events 1000", files, "600 times")
    assert_ends(2, "cat job/* | memlab explain - --max-events 1000", files, words)
    assert_ends(2, "memlab explain job --max-events 1000", files, words)
  end)

  it("cannot be endless", function()
    assert_ends(2, "yes | memlab explain - --max-unpacked 8MiB", {}, "--max-unpacked raises")
  end)

  it("may expand as far as gzip takes it, but not again in a zip", function()
    local packed = gzip(("step 10\n"):rep(2 ^ 20)):rep(34) .. gzip(FLOOD)
    local files = { log = packed, zip = zip { { "job.log", packed:rep(7), method = 8 } } }
    assert_ends(0, "memlab explain log", files, "600 times")
    assert_ends(2, "memlab explain zip", files, "--max-expansion raises")
    files.zip = zip { { "job.log", packed:rep(7), method = 8 }, { "other.log", FLOOD } }
    assert_ends(0, "memlab explain zip", files, "--max-expansion raises")
  end)
end)

describe("a zip", function()
  it("has at most 65,536 files", function()
    local one = zip({ { "a", "" } }, true)
    local body, entry, ending = one:match "^(.-)(PK\1\2.-)(PK\6\6.*)"
    local function eight(number)
      return require("ffi").string(require("ffi").new("uint64_t[1]", number), 8)
    end
    local count = 65537
    local many = table.concat {
      body,
      entry:rep(count),
      ending:sub(1, 24) .. eight(count):rep(2) .. eight(count * #entry) .. ending:sub(49, 64),
      eight(#body + count * #entry) .. ending:sub(73),
    }
    assert_ends(2, "memlab explain zip", { zip = many }, "more than 65536 files")
  end)
end)

describe("a graph in a trace", function()
  it("has a limit on its waits times its streams", function()
    local lines = { "begin_graph 1" }
    for stream = 2, 256 do
      lines[stream] = ("join %d 1"):format(stream)
    end
    local trace = table.concat(lines, "\n") .. ("\njoin 2 1"):rep(300000)
    assert_ends(2, "memlab replay job", { job = trace }, "waits times its streams are at most")
  end)

  it("may free many blocks that no wait can make reusable", function()
    local lines = { 'device 0 options="graph_capture_record_stream_reuse:True"', "begin_graph 1" }
    for id = 1, 30000 do
      lines[#lines + 1] = ("a %d 512 1 pool=1\njoin 2 1\nr %d 2\nf %d\njoin 1 2"):format(id, id, id)
    end
    local files = { job = table.concat(lines, "\n") }
    assert_ends(0, "memlab replay job --policy pytorch", files, "16.00 MiB")
  end)
end)

describe("a policy's virtual memory", function()
  local function assert_limited(loop, words)
    local policy = "return { place = function(pool) local page = pool:create_page() %s end }"
    local files = { ["greedy.lua"] = policy:format(loop), job = "device 0 unbounded\na 1 1 0" }
    assert_ends(2, "memlab replay job --policy greedy.lua", files, words)
  end

  it("has a limit on its pages and its reserved segments", function()
    assert_limited("while true do pool:create_page() end", "at most 1048576 pages")
    assert_limited("while true do pool:reserve(2 ^ 21) end", "at most 1048576 reserved segments")
  end)

  it("has a limit on its mappings", function()
    local loop = "while true do local view = pool:reserve(2 ^ 31) "
      .. "for i = 0, 1023 do pool:map(view, i * 2 ^ 21, page) end end"
    assert_limited(loop, "at most 4194304 mappings")
  end)

  it("has a limit on the addresses that it spreads over", function()
    local loop = "while true do pool:map(pool:reserve(2 ^ 42), 2 ^ 42 - 2 ^ 21, page) end"
    assert_limited(loop, "span at most 64.00 TiB")
  end)
end)

describe("a script's tasks", function()
  it("have a limit on how many are unfinished", function()
    local script = "local ml = require 'memlab' while true do ml.spawn(ml.sleep, 1) end"
    local files = { ["job.lua"] = script }
    assert_ends(1, "memlab run job.lua", files, "job.lua:1: spawn: ")

    -- Their stacks take more addresses than the cap leaves.
    local result = shell.run("ulimit -t 60; memlab run job.lua", files)
    assert.contains(result.stderr, "at most 30000 tasks can be unfinished at once")
  end)

  -- With so many, LuaJIT compiles the loop over them; see tools/embed/embed.lua.
  it("are cancelled when it fails, however many", function()
    local script =
      "local ml = require 'memlab' for _ = 1, 150 do ml.spawn(ml.sleep, 1) end error 'x'"
    assert_ends(1, "memlab run job.lua", { ["job.lua"] = script }, "job.lua:1: x")
  end)
end)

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

  it("has a message for every ten events of a trace, alone or with others", function()
    local files, words = { ["job/0.log"] = FLOOD, ["job/1.log"] = FLOOD }, "only 1000 messages"
    assert_ends(0, "memlab explain job/0.log --max-events 10000", files, "600 times")
    assert_ends(2, "cat job/* | memlab explain - --max-events 10000", files, words)
    assert_ends(2, "memlab explain job --max-events 10000", files, words)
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

describe("an expandable segment in a trace", function()
  it("cannot run past the last address", function()
    local trace = 'device 0 options="expandable_segments:True" has_segments\n'
      .. "segment_map 0xffffffffc0000000 62914560 0\noom 281475029139456 0 driver_free=5\n"
    assert_ends(2, "memlab verify job", { job = trace }, "would run past the last address")
  end)
end)

describe("a model", function()
  local function assert_trains(status, config, options, words)
    local script = "require 'memlab.workloads'.train { model = './config', %s } print 'trained'"
    local files = { config = config, ["job.lua"] = script:format(options) }
    assert_ends(status, "memlab run job.lua --capacity 1000TiB --max-json 4MiB", files, words)
  end

  it("has a config of a limited size and depth", function()
    assert_trains(1, "{" .. (" "):rep(2 ^ 22), "length = 1", "--max-json raises")
    assert_trains(1, '{"a":' .. ("["):rep(10 ^ 6), "length = 1", "--max-nesting raises")
  end)

  it("may list many dense layers", function()
    local config =
      '{"model_type": "qwen3_moe", "num_hidden_layers": 10000, "mlp_only_layers": [%s]}'
    local script = "local layers = require 'memlab.workloads'.model './config'.expert_layers "
      .. "print(layers[1], layers[2], layers[3])"
    local files = { config = config:format(("0,"):rep(10 ^ 6) .. 2), ["job.lua"] = script }
    assert_ends(0, "memlab run job.lua", files, "nil\ttrue\tnil")
  end)

  it("may be as large as any that is trained", function()
    local experts = '{"model_type": "qwen3_moe", "hidden_size": 7168, "num_hidden_layers": 61, '
      .. '"num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048}'
    local options = "batch = 2, length = 2 ^ 17, checkpoint = true, fsdp = 64, steps = 1"
    assert_trains(0, experts, options, "trained")
  end)

  it("has a limit on the requests of a step", function()
    local options = "batch = 2 ^ 16, length = 2 ^ 20"
    assert_trains(1, '{"model_type": "mixtral"}', options, "a step has at most 1000000 requests")
  end)
end)

describe("a golden file", function()
  local function assert_updates(status, code, words)
    local spec = "it('holds', function() local v = {} %s assert.matches_golden(v, 'it') end)"
    local command = "memlab test a_spec.lua --update --max-json 1MiB"
    assert_ends(status, command, { ["a_spec.lua"] = spec:format(code) }, words)
  end

  it("is not written if it could not be read back", function()
    assert_updates(1, "for _ = 1, 60 do v = { v, v } end", "--max-json raises")
    assert_updates(1, "for i = 1, 1e5 do v[i] = 2 ^ 50 end", "--max-json raises")
    assert_updates(1, "for _ = 1, 1e5 do v = { v } end", "nested more than 64 deep")
  end)

  it("may have long text", function()
    assert_updates(
      0,
      "v = { ('a'):rep(2e5), (' /a'):rep(5e4), file = ('a'):rep(2e5) .. '/b' }",
      "Wrote"
    )
  end)

  it("may nest deeper than a value does", function()
    local files = {
      ["a_spec.lua"] = "it('holds', function() assert.matches_golden({ a = 1 }, 'it') end)",
      ["golden/a_spec/it.json"] = '{"a":' .. ("["):rep(200) .. ("]"):rep(200) .. "}",
    }
    assert_ends(1, "memlab test a_spec.lua", files, "a: (1 item) -> 1")
  end)
end)

describe("a capture's log", function()
  local function assert_captures(status, text, flags, words)
    local script = "cat text >>$MEMLAB_CAPTURE/log; exec " .. fake_captures.line
    local command = ("memlab capture --allow-writes %s -- sh job"):format(flags)
    assert_ends(status, command, { text = text, job = script }, words)
  end

  it("has a limit on its size, and on broken lines", function()
    assert_captures(2, ("x"):rep(2 ^ 21), "--max-json 1MiB", "--max-json raises")
    assert_captures(2, ("x\n"):rep(2 ^ 20), "", "lines that are not memlab's")
  end)

  it("may have a long line, and lines whose fields are not the hook's", function()
    local lines = {
      ('{"event": "other", "pid": 1, "error": "%s"}'):format(("x"):rep(2 ^ 24)),
      '{"event": "progress", "pid": 1}',
      '{"event": "torch", "pid": null, "requests": "many"}',
      '{"event": "ended", "pid": 1, "trace": {}}',
    }
    assert_captures(0, table.concat(lines, "\n") .. "\n", "", "It fits")
  end)
end)

describe("a grid", function()
  local function assert_sweeps(grid, words)
    assert_ends(2, "memlab sweep grid -o rows.md", { grid = grid, job = "a 1 1 0" }, words)
  end

  it("has a limit on a workload's name and command", function()
    local long = ("a"):rep(40000)
    assert_sweeps("workloads: " .. long, "grid:1: a workload's name or command has at most 32768")
    assert_sweeps(("workloads: { name: a, command: [sh, %s] }"):format(long), "at most 32768")
  end)

  it("may have a long metric", function()
    assert_sweeps(("workloads: job\nmetrics: a%sb"):format((" "):rep(500000)), "unknown metric")
  end)
end)

describe("a file that a sweep shares with its tasks", function()
  it("is passed over if it is misnamed, or cut short or damaged anywhere", function()
    local folder = shell.folder()
    local path = folder.path .. "/1.statistics"
    exchange.write(path, { peak = 1024 })
    assert.same({ peak = 1024 }, exchange.read(path))
    local whole = folder:read "1.statistics"
    folder:write("2.statistics", whole)
    assert.is_nil(exchange.read(folder.path .. "/2.statistics"))
    for size = 0, #whole - 1 do
      folder:write("1.statistics", whole:sub(1, size))
      assert.is_nil(exchange.read(path))
      local other = string.char(bit.bxor(whole:byte(size + 1), 1))
      folder:write("1.statistics", whole:sub(1, size) .. other .. whole:sub(size + 2))
      assert.is_nil(exchange.read(path))
    end
    folder:remove()
  end)

  it("is read only at its end if it is a task's log", function()
    local script = "print(require 'memlab.analysis.sweep.exchange'.read_end('0.log', 4))"
    local command = "truncate -s 8G 0.log; printf 'out of time' >>0.log; memlab run job.lua"
    assert_ends(0, command, { ["job.lua"] = script }, "time\n")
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

  -- With so many, the loop over them is hot, and Debian 12's LuaJIT would miscompile it.
  it("are cancelled when it fails, however many", function()
    local script =
      "jit.on() local ml = require 'memlab' for _ = 1, 150 do ml.spawn(ml.sleep, 1) end error 'x'"
    assert_ends(1, "memlab run job.lua", { ["job.lua"] = script }, "job.lua:1: x")
  end)
end)

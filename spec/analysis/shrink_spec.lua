require "spec.support.text"
local api = require "spec.support.api"
local jobs = require "spec.support.jobs"
local ml = require "memlab"
local shell = require "spec.support.shell"
local traces = require "spec.support.traces"

local MiB, has = api.MiB, traces.has

-- Runs a spec's one test here, on whatever devices it opens.
local function run_spec(text)
  local tests = 0
  local environment = setmetatable({ assert = assert }, { __index = _G })
  function environment.describe(_, body)
    body()
  end
  function environment.it(_, body)
    tests = tests + 1
    body()
  end
  setfenv(assert(loadstring(text)), environment)()
  assert.equal(1, tests)
end

local function shrink(sketch, settings)
  local result = ml.shrink(traces.sketch(sketch), nil, settings)
  run_spec(result.text)
  return result
end

-- Lines of a trace, from a format whose $ stands for each number in turn.
local function each(first, last, step, format)
  local lines = {}
  for number = first, last, step do
    lines[#lines + 1] = format:gsub("%$", number) .. "\n"
  end
  return table.concat(lines)
end

-- A segment of 1000 MiB in 100 blocks, of which every other is freed.
local COMB = "a 0 1000M 0\nf 0\n" .. each(1, 100, 1, "a $ 10M 0") .. each(1, 100, 2, "f $")

describe("shrink", function()
  it("says what its answer rests on", function()
    local result = ml.shrink(traces.read(jobs.failing))
    assert.contains(result.notes[1], "90.00 MiB, is an estimate")
    local idle = { options = "garbage_collection_threshold:0.5" }
    assert.contains(ml.shrink(traces.sketch(COMB), nil, idle).warnings[1], "has no effect")
  end)

  it("keeps the live bytes and the holes of a fragmented pool", function()
    local result = shrink(COMB .. "a 200 300M 0\n", { capacity = "1GiB" })
    local figures = { verdict = "fragmented", cause = "pinned", live_bytes = 500 * MiB }
    has(figures, result)
    has(figures, result.original)
    has({ original_ops = 153, request_bytes = 300 * MiB, capacity_bytes = 1024 * MiB }, result)
    assert.equal(500 * MiB, result.original.cause_bytes)
    assert.near(500 * MiB, result.cause_bytes, 500 * MiB / 8)
    assert.is_true(result.ops <= 10)
  end)

  it("names a remedy that cures both", function()
    local result =
      shrink("a 0 900M 0\nf 0\na 1 400M 0\na 2 100M 0\nf 1\na 3 600M 0\n", { capacity = "1GiB" })
    assert.equal("expandable_segments:True", result.remedy)
    local remedied = result.text:gsub('options = ""', 'options = "expandable_segments:True"')
    run_spec((remedied:gsub("assert%.out_of_memory(%b()).-\n  end%)", "assert.no_error%1 end)")))
  end)

  it("makes two operations of a full pool", function()
    local result = shrink(COMB .. "a 200 600M 0\n", { capacity = "1GiB" })
    has({ verdict = "full", ops = 2, live_bytes = 500 * MiB }, result)
    assert.is_nil(result.cause)
  end)

  it("makes one of a request that is larger than the card", function()
    has({ verdict = "full", ops = 1 }, shrink("a 0 1M 0\nf 0\na 1 2G 0\n", { capacity = "1GiB" }))
  end)

  for name, case in pairs {
    other_stream = { COMB .. "a 200 100M 3\n", "stream = stream1" },
    other_pool = {
      each(1, 9, 1, "a $ 100M 0 pool=1") .. each(1, 9, 1, "f $") .. "a 0 300M 0\n",
      "pool1",
    },
    idle = { "a 1 600M 0 pool=1\nf 1\na 2 700M 0 pool=1\n", "private_pool" },
    in_flight = {
      "a 0 1000M 0\nf 0\na 1 100M 0\na 2 900M 0\nr 2 1\nf 2\na 3 500M 0\n",
      "record_stream",
    },
    rounding = { "a 0 513M 0\na 1 300M 0\n", "513MiB", "roundup_power2_divisions:2" },
  } do
    it("keeps the cause " .. name, function()
      local result = shrink(case[1], { capacity = "1GiB", options = case[3] })
      has({ verdict = "fragmented", cause = name, live_bytes = result.original.live_bytes }, result)
      assert.contains(result.text, case[2])
      assert.is_true(result.ops <= 10)
    end)
  end

  for _, policy in ipairs { "caching", "rmm-pool" } do
    it("shrinks fragmentation under " .. policy, function()
      local result = shrink(COMB .. "a 200 300M 0\n", { capacity = "1GiB", policy = policy })
      has({ verdict = "fragmented", policy = policy, live_bytes = 500 * MiB }, result)
      assert.is_true(result.ops <= 10)
    end)
  end

  for _, case in ipairs {
    { overhead = "1GiB" },
    { limit = "1GiB" },
    { fraction = 0.5 },
    { fraction = 0.5, policy = "caching" },
    { options = "per_process_memory_fraction:0.5" },
  } do
    it("judges by what is usable under " .. require("pl.pretty").write(case, ""), function()
      case.capacity = "2GiB"
      has(
        { verdict = "fragmented", usable_bytes = 1024 * MiB },
        shrink(COMB .. "a 0 524M 0\n", case)
      )
      has({ verdict = "full", usable_bytes = 1024 * MiB }, shrink(COMB .. "a 0 525M 0\n", case))
    end)
  end

  it("keeps mappings that count against a limit", function()
    local result = shrink(
      "adopt 1 300M\nadopt 2 300M\na 3 200M 0\nadopt 4 300M\n",
      { capacity = "4GiB", limit = "1GiB" }
    )
    has({ verdict = "full", live_bytes = 800 * MiB }, result)
    assert.contains(result.text, 'gpu:adopt({ size = "300MiB" })')
  end)

  it("keeps mappings that take no room on a discrete card", function()
    local result = shrink("adopt 0 5G\na 1 600M 0\na 2 600M 0\n", { capacity = "1GiB" })
    has({ verdict = "full", live_bytes = (5120 + 600) * MiB }, result)
  end)

  it("takes an older block that does not fit as the failure", function()
    local result =
      shrink("older_block 1 600M 0\nolder_block 2 500M 0\nf 1\n", { capacity = "1GiB" })
    has({ verdict = "full", request_bytes = 500 * MiB, live_bytes = 600 * MiB }, result)
  end)

  it("takes the failure that ended a recording, and else the first", function()
    local start = "device 0 capacity=1G\na 1 600M 0\noom 500M 0\noom 700M 0\n"
    assert.equal(700 * MiB, shrink(start).request_bytes)
    assert.equal(500 * MiB, shrink(start .. "a 2 1M 0\n").request_bytes)
  end)

  it("writes code for more blocks than Lua has locals", function()
    local actions = {}
    for block = 0, 299 do
      actions[block + 1] = { kind = "alloc", block = block, size = MiB, stream = 0 }
      actions[block + 301] = { kind = "free", block = block }
    end
    actions[601] = actions[1]
    local lines = require("memlab.analysis.shrink.code").of(actions)
    local gpu = ml.device { backend = "sim" }
    assert(loadstring("local gpu = ...\n" .. table.concat(lines, "\n")))(gpu)
    assert.memory_stats(gpu, { num_allocs = 300, num_frees = 300 })
  end)

  it("quotes any text as one line", function()
    local awkward = 'a"b\\c\n\0001\r]]\255'
    local literal = require("memlab.analysis.shrink.code").quote(awkward)
    assert.equal(awkward, assert(loadstring("return " .. literal))())
    assert.is_nil(literal:find "[^ -~]")
  end)
end)

describe("memlab shrink", function()
  local SCRIPT = [[
    local ml = require "memlab"
    local gpu = ml.device { name = "secret_card", capacity = "1GiB", policy = "pytorch" }
    ml.scope("secret_scope", {}, function()
      gpu:free(gpu:alloc("1000MiB", { tag = "secret_tag" }))
      local blocks = {}
      for i = 1, 10 do blocks[i] = gpu:alloc("100MiB", { tag = "secret_tag" }) end
      for i = 1, 10, 2 do gpu:free(blocks[i]) end
      print "secret_output"
      gpu:alloc "300MiB"
    end)
  ]]
  local folder
  before_each(function()
    folder = shell.folder {
      ["secret.lua"] = SCRIPT,
      ["job.trace"] = traces.text(COMB .. "a 200 300M 0\n"),
    }
  end)
  after_each(function()
    folder:remove()
  end)

  it("writes an anonymous spec that passes whatever the flags", function()
    local result = folder:run "memlab shrink secret.lua -o oom_spec.lua --json"
    assert.equal(0, result.status, result.stderr)
    has(
      { path = "oom_spec.lua", verdict = "fragmented", policy = "pytorch", options = "" },
      shell.decode(result.stdout)
    )
    assert.is_nil(folder:read("oom_spec.lua"):find "secret")
    assert.equal(folder:read "oom_spec.lua", folder:run("memlab shrink secret.lua").stdout)

    local flags = "--policy direct --capacity 9GiB --limit 1MiB --fraction 0.1 --overhead 2GiB"
    local tested = folder:run("memlab test oom_spec.lua " .. flags)
    assert.equal(0, tested.status, tested.stdout)
    assert.contains(tested.stdout, "1 success")
  end)

  it("writes a plain trace, with the flags under which it fails", function()
    folder:run "memlab shrink job.trace --capacity 2GiB --fraction 0.5 -o small.trace"
    local flags = folder:read("small.trace"):match "%-%-capacity[^\n]*"
    local replayed = shell.decode(folder:run("memlab replay small.trace --json " .. flags).stdout)
    has({ index = replayed.ops, size = 300 * MiB }, replayed.first_failure)
    assert.equal(500 * MiB, replayed.stats.requested_bytes)
  end)

  it("writes nothing for a job that fits", function()
    local result = folder:run "memlab shrink job.trace -o oom_spec.lua --json"
    assert.equal(1, result.status)
    assert.contains(result.stderr, "does not run out of memory")
    assert.equal("fits", shell.decode(result.stdout).verdict)
    assert.is_nil((folder:read "oom_spec.lua"))
  end)

  for arguments, cause in pairs {
    ["missing.trace -o nowhere/oom_spec.lua"] = "cannot write nowhere/oom_spec.lua",
    ["missing.trace -o oom.txt"] = "must end in .lua or .trace",
    ["secret.lua -o ./secret.lua"] = "would be overwritten",
    ["- -o job.trace --capacity 1GiB <job.trace"] = "would be overwritten",
  } do
    it("refuses " .. arguments, function()
      local result = folder:run("memlab shrink " .. arguments)
      assert.equal(2, result.status)
      assert.contains(result.stderr, cause)
      assert.equal(SCRIPT, folder:read "secret.lua")
    end)
  end
end)

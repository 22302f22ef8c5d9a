local api = require "spec.support.api"
local build = require "spec.support.build"
local caps = require "spec.support.caps"
local ml = require "memlab"
local shell = require "spec.support.shell"

local THREE_EVENTS = "a 1 512 0\nf 1\ne\n"
local RMM_HEADER = "Action,Pointer,Size,Stream\n"

local function assert_refused(result, ...)
  assert.equal(2, result.status, result.stderr)
  for _, words in ipairs { ... } do
    assert.matches(words, result.stderr, 1, true)
  end
end

describe("limits on files", function()
  local saved = '{"memlab_baseline":1,"ooms":0,"holders":[],"reserved":{},'
    .. '"requested":{"live":{"peak":1}}}'
  local files = {
    ["job.trace"] = THREE_EVENTS,
    ["two.trace"] = "device 0\ne\ndevice 7\ne\ndevice 0\ne\n",
    ["log.csv"] = RMM_HEADER .. "allocate,0x100,8,0\nfree,0x100,8,0\n",
    ["card.yaml"] = "devices:\n  a: { capacity: 1GiB }\n",
    ["grid.yaml"] = "workloads: job.trace\ncapacities: [1GiB, 2GiB, 3GiB]\n",
    ["saved.json"] = saved,
  }

  -- A command, a flag, the least value that lets it pass, and the refusal at one less.
  for _, case in ipairs {
    { "info job.trace", "events", 3, "job.trace:3: a trace can have only 2 events" },
    { "tune job.trace", "events", 3, "job.trace:3: a trace can have only 2 events" },
    { "replay two.trace", "events", 3, "two.trace:6: a trace can have only 2 events" },
    { "info log.csv", "events", 2, "log.csv:3: a trace can have only 1 events" },
    { "info two.trace", "devices", 2, "two.trace:3: a trace can have only 1 devices" },
    { "info job.trace", "string", 9, "job.trace:1: the line is longer than 8 B" },
    { "info log.csv", "string", 26, "log.csv:1: the line is longer than 25 B" },
    { "info job.trace --config card.yaml", "nesting", 3, "card.yaml:2: nested more than 2 deep" },
    { "info job.trace --config card.yaml", "yaml", 33, "file holds at most 32 B" },
    { "sweep grid.yaml", "points", 3, "this makes 3 points, and a grid has at most 2" },
    { "diff saved.json saved.json", "nesting", 3, "nested more than 2 deep" },
    { "diff saved.json saved.json", "json", #saved, ("at most %d B"):format(#saved - 1) },
  } do
    local command, limit, least, refusal = unpack(case)
    it(("has --max-%s for %s"):format(limit, command), function()
      local line = ("memlab %s --max-%s "):format(command, limit)
      local advice = ("; --max-%s raises that limit"):format(limit)
      assert_refused(shell.run(line .. least - 1, files), refusal .. advice)
      local passed = shell.run(line .. least, files)
      assert.equal(0, passed.status, passed.stderr)
    end)
  end

  it("lets a flag go past a default", function()
    local lines = {}
    for index = 1, 5000 do
      lines[index] = ("device %d\ne\n"):format(index)
    end
    local many = { ["many.trace"] = table.concat(lines) }
    assert_refused(shell.run("memlab replay many.trace", many), "only 4096 devices; --max-devices")
    assert.equal(0, shell.run("memlab replay many.trace --max-devices 1e4", many).status)
  end)

  it("refuses a line that never ends, in little memory", function()
    local result = shell.run(caps .. "(echo e; tr '\\0' '#' </dev/zero) | memlab info -")
    assert_refused(result, "standard input:2: the line is longer than 16.00 MiB; --max-string")
  end)

  it("refuses gzip data that stands for endless events, in bounded memory", function()
    if build.is_sanitized then
      return pending "would take gigabytes under a sanitizer"
    end
    local bomb = "yes e | head -n 2000000 | gzip >piece; while cat piece; do :; done 2>&-"
    assert_refused(shell.run(("%s%s | memlab info -"):format(caps, bomb)), "; --max-expansion")
  end)

  it("survives nesting that a raised limit lets in", function()
    local deep = { ["deep.yaml"] = ("- "):rep(20000), ["deep.json"] = ('{"a":'):rep(20000) }
    for _, command in ipairs { "sweep deep.yaml", "diff deep.json deep.json" } do
      local result = shell.run(("%smemlab %s --max-nesting 1e9"):format(caps, command), deep)
      assert_refused(result, "nested deeper than Lua has memory for")
    end
  end)

  it("refuses a value that is no limit", function()
    for _, word in ipairs { "0", "1.5", "many", "nan", "inf" } do
      local result = shell.run("memlab info job.trace --max-events " .. word, files)
      assert_refused(result, ("--max-events: '%s' is not a whole number above 0"):format(word))
    end
    assert_refused(shell.run("memlab info job.trace --max-string 1GiX", files), "unknown size unit")
  end)

  it("reaches a script, and the workers that run it again", function()
    local script = [[
      local ml = require "memlab"
      ml.trace.load "job.trace"
      ml.device():alloc(512)]]
    local all = { ["job.trace"] = THREE_EVENTS, ["s.lua"] = script, ["g.yaml"] = "workload: s.lua" }
    for _, command in ipairs { "run s.lua", "sweep g.yaml --json" } do
      local result = shell.run(("memlab %s --max-events 2"):format(command), all)
      assert.matches("only 2 events; --max-events", result.stdout .. result.stderr, 1, true)
    end
  end)

  it("changes from Lua, for one file or for all", function()
    api.with_files(files, function(folder)
      local path = folder.path .. "/job.trace"
      api.fails("only 2 events", ml.trace.load, path, { max_events = 2 })
      api.fails("did you mean 'max_events'", ml.trace.load, path, { max_event = 2 })
      local before = ml.file_limits { max_events = 2, max_string = "1KiB" }
      finally(function()
        ml.file_limits(before)
      end)
      assert.equal(100000000, before.max_events)
      assert.equal(1024, ml.file_limits().max_string)
      api.fails("only 2 events", ml.replay, path)
      assert.equal(3, ml.info(ml.trace.load(path, { max_events = 3 })).devices[1].ops)
    end)
  end)
end)

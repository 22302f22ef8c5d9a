require "spec.support.text"
local shell = require "spec.support.shell"

local MIB, GIB = 2 ^ 20, 2 ^ 30
local PRELUDE = 'local ml = require "memlab"\n'

local function run(script, flags, files)
  files = files or {}
  files["a.lua"] = PRELUDE .. script
  return shell.run("memlab run a.lua " .. (flags or ""), files)
end

local function run_json(script, flags)
  local result = run(script, "--json " .. (flags or ""))
  return shell.decode(result.stdout), result
end

local STEP = [[
  local gpu = ml.device()
  gpu:alloc("6MiB", { tag = "weights" })
  ml.profile(function()
    ml.scope("forward", { flops = 1000 }, function()
      gpu:free(gpu:alloc("2MiB", { tag = "activations" }))
    end)
  end)
  gpu:reset_peak_memory_stats()
  ml.result("loss", 0.25)
  ml.result("saved_bytes", 3 * 2 ^ 20)
]]

describe("memlab run", function()
  it("prints the figures, the peak by tag, what is live, the scopes and the results", function()
    local result = run(STEP)
    assert.equal(0, result.status)
    assert.equal("", result.stderr)
    for _, pattern in ipairs {
      "^Device sim:0 %(80.00 GiB, caching policy%)\n",
      "\n  requested_bytes +6291456 +6.00 MiB\n",
      "\n  num_allocs +2\n",
      "\nHeld at the peak[^\n]*\n  weights +6291456 +6.00 MiB +75.0%%\n  activations +2097152",
      "\nStill live\n  weights +6291456 +6.00 MiB +1 block\n\n",
      "\n  forward +1 [^\n]* 0 B +2.00 MiB +1000\n",
      "\nResults\n  loss +0.25\n  saved_bytes +3145728 %(3.00 MiB%)\n$",
    } do
      assert.matches(pattern, result.stdout)
    end
  end)

  it("does not let a reset hide a peak", function()
    local shown = "peak_requested_bytes +8388608 +8.00 MiB +%(6.00 MiB since the last reset%)"
    assert.matches(shown, run(STEP).stdout)
  end)

  it("prints the same as data", function()
    local report = run_json(STEP)
    local device = report.devices[1]
    assert.equal(6 * MIB, device.stats.peak_requested_bytes)
    assert.equal(8 * MIB, device.lifetime_peaks.peak_requested_bytes)
    assert.same(
      { current_bytes = 6 * MIB, peak_bytes = 6 * MIB, alloc_count = 2, free_count = 1 },
      device.counters
    )
    assert.same({ bytes = 0, count = 0, bytes_at_peak = 2 * MIB }, device.tags.activations)
    assert.same({ loss = 0.25, saved_bytes = 3 * MIB }, report.results)
    assert.same({ "forward", 1, 1000 }, {
      report.scopes[1].name,
      report.scopes[1].count,
      report.scopes[1].total_flops,
    })
  end)

  it("reports the run's device, and objects as objects, for a script that does nothing", function()
    local report, result = run_json ""
    assert.equal(80 * GIB, report.devices[1].stats.device_total_bytes)
    assert.equal("object", getmetatable(report.results).__jsontype, result.stdout)
    assert.equal("array", getmetatable(report.scopes).__jsontype)
  end)

  it("shows a list of like records as a table, and any other list as it is", function()
    local script = [[
      local ml = require "memlab"
      ml.result("rows", { { z = "a\tb", n_bytes = 2048, x = 1 / 3 },
                          { z = "c", n_bytes = 1, x = 2 } })
      ml.result("ragged", { { a = 1 }, { b = 2 } })
    ]]
    local shown = shell.run("memlab run -", {}, script).stdout
    assert.matches(
      "\nResult rows\n  z +n_bytes +x\n  a\\%w+b +2.00 KiB +0.3333\n  c +1 +2\n",
      shown
    )
    assert.matches("\nResults\n  ragged +{", shown)
  end)

  it("keeps every digit, and gives the same bytes each time", function()
    local script = [[ml.device():alloc(2 ^ 52 + 1); ml.result("third", 1 / 3)]]
    local report, result = run_json(script, "--capacity 8PiB")
    assert.contains(result.stdout, '"requested_bytes": 4503599627370497')
    assert.equal(1 / 3, report.results.third)
    assert.equal(result.stdout, select(2, run_json(script, "--capacity 8PiB")).stdout)
  end)

  it("sends all that a script prints to standard error under --json", function()
    local _, result = run_json [[print "one"; io.stdout:write "two\n"; os.execute "echo three"]]
    for _, word in ipairs { "one", "two", "three" } do
      assert.contains(result.stderr, word)
    end
  end)

  it(
    "lists devices in the order opened, closed ones too, but none that only a scope used",
    function()
      local report = run_json [[
      ml.profile(function() ml.scope("names no device", function() end) end)
      ml.with(ml.device { name = "first" }, function(gpu) gpu:alloc(1000) end)
      ml.device { name = "second" }
    ]]
      assert.equal(2, #report.devices)
      local first, second = unpack(report.devices)
      assert.same(
        { "first", true, 1000 },
        { first.name, first.closed, first.stats.requested_bytes }
      )
      assert.same({ "second", false }, { second.name, second.closed })
    end
  )

  it("keeps the JSON clean even with standard error closed", function()
    assert.same({}, run_json("print 'noise'", "2>&-").results)
  end)

  it("adds up the scopes of several profilers", function()
    local report = run_json [[
      for size = 1, 3 do
        ml.profile(ml.scope, "op", function() ml.device():alloc(size) end)
      end
    ]]
    local row = report.scopes[1]
    assert.same({ 1, 3, 6, 3 }, {
      #report.scopes,
      row.count,
      row.memory_delta_bytes,
      row.peak_delta_bytes,
    })
  end)

  it("takes flags before or after the script, and gives it the plain arguments", function()
    local result = shell.run(
      "memlab run --capacity t4 a.lua one --policy pytorch 'tw o' --json --overhead 1G -- --three",
      { ["a.lua"] = PRELUDE .. 'ml.result("arg", { arg[0], ... })' }
    )
    local report = shell.decode(result.stdout)
    assert.same({ "a.lua", "one", "tw o", "--three" }, report.results.arg)
    assert.equal("pytorch", report.devices[1].policy)
    assert.equal(15637086208 - GIB, report.devices[1].stats.device_free_bytes)
  end)

  it("overrides parameters by the type of their defaults", function()
    local report = run_json(
      [[ml.params { batch = 8, budget = 0, fused = true, name = "a", sizes = { 1 }, kept = 3 }]],
      "--arg batch=64 --arg budget=2KiB --arg fused=no --arg name=7=x --arg sizes=4,1K"
    )
    assert.same(
      { batch = 64, budget = 2048, fused = false, name = "7=x", sizes = { 4, 1024 }, kept = 3 },
      report.params
    )
  end)

  it("refuses a parameter that the script lacks, or one of the wrong type", function()
    local mistyped = run("ml.params { batch = 8 }", "--arg bacth=64")
    assert.same({ 2, "" }, { mistyped.status, mistyped.stdout })
    assert.contains(mistyped.stderr, "unknown parameter 'bacth'; did you mean 'batch'?")

    local wrong = run("ml.params { batch = 8 }", "--arg batch=many")
    assert.equal(2, wrong.status)
    assert.contains(wrong.stderr, "a.lua:2: params: parameter batch must be a number")
  end)

  it("finds modules beside the script", function()
    local result = shell.run("memlab run 'my job/é.lua'", {
      ["my job/é.lua"] = "print((require 'shapes'))",
      ["my job/shapes.lua"] = "return 'found'",
    })
    assert.matches("^found\n", result.stdout)
  end)

  it("reads a script from standard input, with a byte order mark and CRLF", function()
    local script = "\239\187\191local ml = require 'memlab'\r\nml.result('n', 1)\r\n"
    assert.same(
      { n = 1 },
      shell.decode(shell.run("memlab run - --json", {}, script).stdout).results
    )
  end)

  it("keeps users' text as text, in JSON and on the terminal", function()
    local script = [[
      ml.device():alloc(1, { tag = "a\27[31m\"\255é" })
      ml.result("n\n", { 0 / 0, "\0" })
      error "\27[2J"
    ]]
    local report = run_json(script)
    assert.equal('a\27[31m"\239\191\189é', (next(report.devices[1].tags)))
    assert.equal("\0", report.results["n\n"][2])

    local result = run(script)
    assert.contains(result.stdout, [[a\x1b[31m"\xffé]])
    assert.not_contains(result.stdout .. result.stderr, "\27")
  end)

  it("escapes in JSON the controls that are above a space too", function()
    local TEXT, ESCAPED = "\127\194\155\226\128\168é", [[\u007F\u009B\u2028é]]
    local report, result = run_json(("ml.result(%q, %q)"):format(TEXT, TEXT))
    assert.same({ [TEXT] = TEXT }, report.results)
    assert.contains(result.stdout, ('"%s": "%s"'):format(ESCAPED, ESCAPED))
    assert.equal(('["%s"]'):format(ESCAPED), require("memlab.json").encode { TEXT })
  end)

  it("shows the largest tags and sums up the rest", function()
    local result = run [[for n = 1, 30 do ml.device():alloc(n, { tag = "t" .. n }) end]]
    assert.matches("\n  t21 +21 [^\n]*\n  20 more tags +210 ", result.stdout)
  end)

  it("warns of a scope left open, and counts it", function()
    local report, result = run_json [[ml.profiler():start(); ml.open_scope "forgotten"]]
    assert.contains(result.stderr, "never closed these scopes: forgotten")
    assert.equal("forgotten", report.scopes[1].name)
  end)

  it("still reports when the script calls os.exit", function()
    local report, result = run_json [[ml.result("n", 1); os.exit(7)]]
    assert.same({ 7, 1 }, { result.status, report.results.n })
  end)

  it("exits with queued work unfinished #threads", function()
    local result = run([[ml.device():stream():launch "10h"]], "--device host")
    assert.equal(0, result.status)
  end)
end)

describe("a script that fails", function()
  it("exits 1 with the line, its callers and the scopes, and still reports", function()
    local result = run [[
      local function inner() ml.device():alloc(-1) end
      ml.device():alloc(5)
      ml.scope("step", function()
        inner()
      end)
    ]]
    assert.equal(1, result.status)
    assert.equal(
      "memlab: a.lua:2: alloc: size -1 is negative [trace=step]\n"
        .. "  called from a.lua:5\n  called from a.lua:4\n",
      result.stderr
    )
    assert.matches("requested_bytes +5 ", result.stdout)
  end)

  it("has the kind of its error in the JSON", function()
    local report, result = run_json([[ml.device():alloc "2GiB"]], "--capacity 1GiB")
    assert.same({ 1, "out_of_memory", 1 }, {
      result.status,
      report.error.kind,
      report.devices[1].stats.num_oom,
    })
    assert.same({ kind = "error", message = "a.lua:2: boom" }, run_json("error 'boom'").error)
  end)

  it("shows an error that is not a string, and where it was raised", function()
    assert.equal("memlab: { code = 3 }\n  at a.lua:2\n", run("error { code = 3 }").stderr)
  end)

  it("is offered the nearest name for a mistyped function", function()
    assert.contains(run("ml.device():memory_stat()").stderr, "did you mean 'memory_stats'?")
    assert.contains(run("ml.devcie()").stderr, "did you mean 'device'?")
  end)

  it("exits 2 with the line if it does not parse", function()
    local result = run "local = 1"
    assert.same({ 2, "" }, { result.status, result.stdout })
    assert.contains(result.stderr, "a.lua:2:")
  end)

  it("can be examined at the prompt with -i", function()
    local result = shell.run("memlab run -i a.lua", {
      ["a.lua"] = PRELUDE .. "ml.device { name = 'mine' }:alloc(77); error 'boom'",
    }, "gpu:name(), gpu:counters().current_bytes\n")
    assert.equal(1, result.status)
    assert.matches("\nmine\t77\n$", result.stdout)
  end)
end)

describe("Ctrl-C", function()
  -- The script signals itself, so the signal cannot come too early.
  local INTERRUPT = [[
    local ffi = require "ffi"
    ffi.cdef "int getpid(void);"
    io.popen(("sleep 0.1; kill -INT %d"):format(ffi.C.getpid()))
  ]]

  for name, body in pairs {
    ["a hot loop"] = "while true do end",
    ["a loop that catches errors"] = "while true do pcall(function() end) end",
    ["a real wait #threads"] = "local s = ml.host():stream(); s:launch '1h'; s:synchronize()",
  } do
    it("ends " .. name .. ", with a report", function()
      local report, result = run_json(INTERRUPT .. body)
      assert.same({ 130, "interrupted" }, { result.status, report.error.kind })
    end)
  end

  it("ends a compiled loop", function()
    local result = run(INTERRUPT .. "jit.on() while true do end")
    assert.equal(130, result.status)
    assert.contains(result.stderr, "interrupted")
  end)
end)

describe("a script's finalizer", function()
  it("may be the first to use a module", function()
    local answer = run_json [[
      ml.result("was_loaded", package.loaded["memlab.workloads"] ~= nil)
      getmetatable(newproxy(true)).__gc = function()
        ml.result("loads", (pcall(require, "memlab.workloads")))
      end
      collectgarbage()
    ]]
    assert.same({ was_loaded = false, loads = true }, answer.results)
  end)
end)

describe("a script's hot loop", function()
  -- Debian 12's LuaJIT gives up compiling the outer loop after a while, and then cuts it short.
  it("meets every entry of a table, however long it has run", function()
    for _, loop in ipairs { "pairs(layers)", "next, layers" } do
      local answer = run_json(([[
        local sizes, layers, visits = { 1, 2, 3, 4 }, {}, 0
        for name in ("q k v up down"):gmatch "%%S+" do layers[name] = sizes end
        local function work(...) for _ = 1, 100 do end end
        for _ = 1, 100000 do
          work()
          for _, layer in %s do
            for _ in pairs(layer) do end
            visits = visits + 1
          end
        end
        ml.result("visits", visits)
      ]]):format(loop))
      assert.equal(500000, answer.results.visits)
    end
  end)

  -- There it also misreads a key that `next` gives, and a list in JSON then loses its end.
  it("gets the right keys from an iterator of its own", function()
    local answer = run_json [[
      local function step(subject, key) return next(subject, key) end
      function pairs(subject) return step, subject, nil end
      local json, short = require "dkjson", 0
      math.randomseed(1)
      for _ = 1, 300 do
        jit.flush()
        for _ = 1, math.random(25) do
          local list = {}
          for i = 1, math.random(3) do
            list[i] = { loads = require("pl.tablex").range(1, math.random(2) == 1 and 100 or 3) }
          end
          short = short + #list - #json.decode(json.encode { value = list }).value
        end
      end
      ml.result("short", short)
    ]]
    assert.equal(0, answer.results.short)
  end)

  it("runs compiled in a task that has caught an error while others ran", function()
    local answer = run_json [[
      jit.on()
      local tasks, sum = {}, 0
      for number = 1, 200 do
        tasks[number] = ml.spawn(function()
          pcall(ml.sleep, 1000)
          for _ = 1, 1000 do sum = sum + #{ number } end
        end)
      end
      ml.sleep(1)
      for _, task in ipairs(tasks) do task:cancel() end
      ml.result("sum", sum)
    ]]
    assert.equal(200 * 1000, answer.results.sum)
  end)

  it("is compiled only if the script asks", function()
    local answer = run_json [[
      local function is_compiled()
        for _ = 1, 1000 do end
        return require("jit.util").traceinfo(1) ~= nil
      end
      ml.result("at_first", is_compiled())
      jit.on()
      ml.result("on_request", is_compiled())
    ]]
    assert.same({ at_first = false, on_request = true }, answer.results)
  end)
end)

-- memlab.so, in the system's own LuaJIT.
require "spec.support.text"
local build = require "spec.support.build"
local shell = require "spec.support.shell"

if build.is_sanitized then
  pending "a sanitized build has no module"
  return
end

local FILES = {
  ["job.lua"] = [[
    local ml = require "memlab"
    ml.device():alloc(ml.params { batch = 1 }.batch * 2 ^ 30)
  ]],
  ["a_spec.lua"] = [[
    local ml = require "memlab"
    for _ = 1, 2 do
      it("has a fresh device", function()
        ml.device():alloc "1MiB"
        assert.memory_stats(ml.device(), { requested_bytes = "1MiB" })
      end)
    end
    it("leaks", function()
      assert.no_leaks(ml.device(), function() ml.device():alloc(1, { tag = "lost" }) end)
    end)
  ]],
}

-- With no memlab on the path.
local function run(command, input, files)
  local paths = "PATH=/usr/bin:/bin LUA_CPATH=" .. shell.quote(build.folder .. "/?.so;;")
  return shell.run(paths .. " " .. command, files or FILES, input)
end

local function prints(expected, code)
  local result = run("luajit -", code)
  assert.same({ status = 0, stdout = expected, stderr = "" }, result)
end

describe("stock LuaJIT", function()
  it("has every function of the API, and gains no global and no foreign module", function()
    prints(
      "true\tnil\tnil\n",
      [[
        setmetatable(_G, { __newindex = function(_, name) error("sets " .. name) end })
        local ml, classes, count = require "memlab", require "memlab.cli.classes", 0
        for _, entry in ipairs(require("memlab.reference").functions) do
          local owner = classes.libraries[entry.owner] or classes.methods[entry.owner]
          count = count + (owner and assert(owner[entry.name], entry.signature) and 1 or 0)
        end
        print(count > 150, package.preload.argparse, rawget(_G, "memlab"))
      ]]
    )
  end)

  it("compiles its host's code, and none of memlab's", function()
    prints(
      "true\tnil\n",
      [[
        local ml, util = require "memlab", require "jit.util"
        local recorded, compiled = {}, {}
        jit.attach(function(_, fn)
          recorded[(util.funcinfo(fn).source or ""):match "%a+" or "C"] = true
        end, "record")
        jit.attach(function(event)
          for source in pairs(event == "stop" and recorded or {}) do compiled[source] = true end
          recorded = {}
        end, "trace")
        for _ = 1, 1000 do
          ml.scope("step", function() for _ = 1, 100 do end end)
        end
        print(compiled.stdin, compiled.memlab)
      ]]
    )
  end)

  it("allocates, and gets out of memory as an error table", function()
    prints(
      "1024\tout_of_memory\n",
      [[
        local gpu = require("memlab").device { capacity = "1GiB" }
        gpu:alloc "1KiB"
        print(gpu:memory_stats().requested_bytes, select(2, pcall(gpu.alloc, gpu, "2GiB")).kind)
      ]]
    )
  end)

  it("can require the workloads first", function()
    prints("12\n", [[print(require("memlab.workloads").model("gpt2").layers)]])
  end)

  it("analyses scripts, which takes worker processes", function()
    prints(
      "5\ttoo_large\ttrue\tfalse\n",
      [[
        local ml = require "memlab"
        local fit = ml.fit("job.lua", { max = "batch", capacity = "5GiB", policy = "direct" })
        local explained = ml.explain("job.lua", { capacity = "512MiB", policy = "pytorch" })
        local swept = ml.sweep { workloads = { "job.lua" }, capacities = { "2GiB", "512MiB" } }
        print(fit.max_value, explained.verdict, swept.results[1].fits, swept.results[2].fits)
      ]]
    )
  end)

  it("names the executable that it lacks, once it is moved away from it", function()
    local copy = "cp " .. shell.quote(build.folder .. "/memlab.so") .. " . && luajit -"
    local result = shell.run(copy, FILES, [[require("memlab").fit("job.lua", { max = "batch" })]])
    assert.matches("cannot start %S+/memlab: No such file", result.stderr)
  end)

  it("ends cleanly with work still queued", function()
    prints("", [[require("memlab").device({ backend = "host" }):stream():launch "1ms"]])
  end)
end)

describe("the system's busted", function()
  it("has memlab's assertions and fresh devices, with the helper", function()
    local result = run "busted --lua=luajit --helper=memlab.busted a_spec.lua"
    assert.contains(result.stdout, "2 successes / 1 failure / 0 errors")
    assert.contains(result.stdout, "lost")
  end)

  it("can share its settings with memlab test", function()
    local result = run(shell.quote(shell.memlab) .. " test --helper=memlab.busted a_spec.lua")
    assert.contains(result.stdout, "2 successes / 1 failure / 0 errors")
  end)

  it("loads memlab anew for each file, without it", function()
    local spec = [[
      it("counts", function()
        local gpu = require("memlab").device()
        gpu:alloc(1)
        collectgarbage()
        assert.equal(1, gpu:memory_stats().num_allocs)
      end)
    ]]
    local result =
      run("busted --lua=luajit .", "", { ["a_spec.lua"] = spec, ["b_spec.lua"] = spec })
    assert.contains(result.stdout, "2 successes / 0 failures / 0 errors")
  end)
end)

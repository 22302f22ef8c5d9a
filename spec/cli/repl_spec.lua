require "spec.support.text"
local shell = require "spec.support.shell"

local function repl(input, flags)
  return shell.run("memlab repl " .. (flags or ""), {}, input)
end

describe("the prompt, through a pipe", function()
  it("has ml and gpu, and prints only the answers", function()
    local result = repl("gpu == ml.device()\ngpu\nx = 2\nx + 1, 'a', nil\n", "--capacity 1G")
    assert.equal("true\ndevice sim:0 (1.00 GiB, caching)\n3\ta\tnil\n", result.stdout)
    assert.same({ 0, "" }, { result.status, result.stderr })
  end)

  it("joins statements and expressions over several lines", function()
    assert.equal("1\n2\n7\n", repl("for i = 1, 2 do\nprint(i)\nend\n3 +\r\n4").stdout)
  end)

  it("keeps locals, and the last value", function()
    local input = "local a, b = 1, 2\nlocal function sum() return a + b end\nsum()\n_ * 2\n"
    assert.equal("3\n6\n", repl(input).stdout)
  end)

  it("leaves on exit, unless that is a variable", function()
    for _, word in ipairs { "exit", " exit() ", "quit" } do
      local result = repl("1\n" .. word .. "\n2\n")
      assert.same({ 0, "1\n", "" }, { result.status, result.stdout, result.stderr })
    end
    assert.equal("5\n2\n", repl("exit = 5\nexit\n2\n").stdout)
  end)

  it("blames an error in a lone call on the line that was typed", function()
    assert.equal(("memlab: prompt:1: x\n"):rep(2), repl("error 'x'\nassert(false, 'x');\n").stderr)
    assert.matches("prompt:1: bad argument #1 to 'rep'", repl("string.rep()\n").stderr)
  end)

  it("leaves with the status that exit is given, from anywhere in a statement", function()
    for line, status in pairs {
      ["exit(3)"] = 3,
      ["quit(1 + 2)"] = 3,
      ["exit 3"] = 3,
      ["exit -- bye"] = 0,
      ["exit(false)"] = 1,
      ["exit(true)"] = 0,
      ["if gpu then exit(4) end print 'late'"] = 4,
      ["ml.spawn(exit, 5):join() print 'late'"] = 5,
    } do
      local result = repl("1\n" .. line .. "\n2\n")
      assert.same({ status, "1\n", "" }, { result.status, result.stdout, result.stderr }, line)
    end
    local result = repl "exit(256)\n2\n"
    assert.same({ 0, "2\n" }, { result.status, result.stdout })
    assert.matches("from 0 to 255", result.stderr)
  end)

  it("points from PyTorch's names to memlab's", function()
    for _, line in ipairs {
      "empty_cache",
      "empty_cache()",
      "gpu.empty_cache",
      "gpu:empty_cache()",
      "ml.empty_cache()",
      "torch.cuda.empty_cache()",
      "help 'empty_cache'",
    } do
      local result = repl(line)
      assert.contains(result.stdout .. result.stderr, "use gpu:release_cached_memory()")
    end
    assert.equal("", repl("gpu.synchronize\nempty_cache = 1\nempty_cache").stderr)
  end)

  it("survives each kind of error", function()
    local result =
      repl "gpu:alloc(-1)\n= =\nerror()\ngpu:alloc '1TiB'\nx = 'open\n'alive'\nif x then"
    assert.same({ 0, "alive\n" }, { result.status, result.stdout })
    for _, cause in ipairs {
      "size -1 is negative",
      "unexpected symbol",
      "out of memory on sim:0",
      "unfinished string",
      "'end' expected",
    } do
      assert.contains(result.stderr, cause)
    end
  end)

  it("is not upset by a variable with a standard function's name", function()
    local input =
      "local type, select, pairs, io, load = 1, 2, 3, 4, 5\ngpu:free(type)\n{ type, io }\n"
    local result = repl(input)
    assert.contains(result.stderr, "1 is not a block")
    assert.same({ 0, "{ 1, 4 }\n" }, { result.status, result.stdout })
  end)

  it("holds a scope open across lines, errors included", function()
    local result = repl [[
      p = ml.profiler(); p:start()
      op = ml.open_scope "step"
      b = gpu:alloc(100)
      gpu:free(7)
      op:close()
      p:events()[1].memory_delta_bytes
    ]]
    assert.contains(result.stderr, "[trace=step]")
    assert.equal("100\n", result.stdout)
  end)

  it("shows sizes, durations, blocks and addresses readably, with every digit", function()
    local shown = repl([[
      gpu:alloc("3MiB", { tag = "w" })
      gpu:block(_)
      gpu:memory_stats().active_bytes
      ml.size "1.5G"
      { wait_ns = 5e6, list = { 1, 2 }, ["odd key"] = "a\n" }
      2 ^ 53
    ]]).stdout
    assert.matches('^0x%x+ %-%- a block of 3.00 MiB tagged "w" on sim:0\n', shown)
    assert.contains(shown, "  address = 0x10000000000,\n")
    assert.contains(shown, "  requested = 3145728, -- 3.00 MiB\n")
    assert.contains(shown, "\n3145728 -- 3.00 MiB\n1610612736 -- 1.50 GiB\n")
    assert.contains(
      shown,
      '  list = { 1, 2 },\n  ["odd key"] = "a\\n",\n  wait_ns = 5000000, -- 5.00 ms'
    )
    assert.contains(shown, "\n9007199254740992\n")
  end)

  it("cuts a long or circular table short", function()
    local shown = repl("t = {}; for i = 1, 500 do t[i] = t end\nt\n").stdout
    assert.contains(shown, "  {...},\n  -- and 450 more\n}")
  end)

  it("explains functions, objects and fields", function()
    assert.contains(repl("help()").stdout, "help(gpu.alloc)")
    assert.contains(
      repl("help(gpu.alloc)").stdout,
      "gpu:alloc(size, options)\n  Allocates a block."
    )
    assert.contains(repl("help(ml.scope)").stdout, "dtype")
    assert.contains(repl("help(gpu)").stdout, "gpu:measure(fn, ...)")
    assert.contains(repl("help(ml)").stdout, "ml.params(defaults)")
    assert.contains(repl("help 'gpu:memory_stats'").stdout, "inflight_bytes")
    assert.contains(repl("help 'cached_bytes'").stdout, "keeps for reuse")
    assert.contains(repl("help 'aloc'").stdout, 'did you mean "alloc"?')
    assert.contains(repl("help(3)").stdout, "No help on this number")
  end)

  it("has help on every function of the API", function()
    local result = repl [[
      native, count = require "memlab.native", 0
      owners = { ml, ml.error_context, (require "memlab.workloads"), native.Device, native.Stream,
        native.Event, native.Mapping, native.Scope, native.Profiler }
      for _, owner in ipairs(owners) do
        for name, value in pairs(owner) do
          if type(value) == "function" then io.write(name, ": "); help(value) end
        end
      end
    ]]
    assert.equal("", result.stderr)
    assert.contains(result.stdout, "export_chrome_trace: profiler:export_chrome_trace(path)")
    assert.is_nil(result.stdout:match "[%w_]+: No help")
  end)
end)

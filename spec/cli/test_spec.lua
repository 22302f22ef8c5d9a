require "spec.support.text"
local shell = require "spec.support.shell"
local xml = require "pl.xml"

local PRELUDE = 'local ml = require "memlab"\n'

local function test(spec, flags, files)
  files = files or {}
  files["my specs/a_spec.lua"] = PRELUDE .. spec
  return shell.run("memlab test 'my specs' " .. (flags or ""), files)
end

local function assert_passes(count, result)
  assert.contains(result.stdout .. result.stderr, count .. " success")
  assert.equal(0, result.status, result.stdout)
end

local ONE_OF_EACH = [[
  it("passes #quick", function() print "noise" end)
  it("fails", function()
    ml.device():alloc("3MiB", { tag = "weights" })
    assert.memory_stats(ml.device(), { requested_bytes = "2MiB" })
  end)
]]

describe("memlab test", function()
  it("exits 1 on a failure, and shows both figures and who holds the bytes", function()
    local result = test(ONE_OF_EACH)
    assert.equal(1, result.status)
    assert.contains(result.stdout, "1 success / 1 failure / 0 errors")
    assert.contains(result.stdout, "a_spec.lua:5: Expected the memory stats of sim:0 to match")
    assert.contains(result.stdout, "expected 2097152 (2.00 MiB)  actual 3145728 (3.00 MiB)")
    assert.matches("weights +3145728", result.stdout)
  end)

  it("takes busted's arguments beside its own", function()
    assert_passes(1, test(ONE_OF_EACH, "--filter passes --capacity=t4"))
    assert_passes(1, test(ONE_OF_EACH, "--policy direct -t quick"))
    assert.contains(shell.run("memlab test --busted-help").stdout, "--exclude-tags")
  end)

  it("writes JUnit", function()
    local result = test(ONE_OF_EACH, "-o junit -Xoutput out.xml >/dev/null; cat out.xml")
    local suites = assert(xml.parse(result.stdout, false, true))
    assert.same({ "2", "1" }, { suites.attr.tests, suites.attr.failures })
  end)

  it("prints one JSON object under --json", function()
    local result = test(ONE_OF_EACH, "--json")
    local outcome = shell.decode(result.stdout)
    assert.same({ 1, 1, 1 }, { result.status, #outcome.successes, #outcome.failures })
    assert.contains(result.stderr, "noise")
  end)

  it("runs the .busted file, and its helper", function()
    assert_passes(
      1,
      test([[it("is helped", function() assert.is_true(HELPED) end)]], "", {
        [".busted"] = "return { default = { helper = 'help.lua', lua = 'lua5.2' } }",
        ["help.lua"] = "HELPED = true",
      })
    )
  end)

  it("exits 2 for an unknown option or a missing spec, and 1 for one that is broken", function()
    local unknown = test("", "--colour")
    assert.equal(2, unknown.status)
    assert.contains(unknown.stderr, "--colour")
    local missing = shell.run "memlab test none_spec.lua"
    assert.equal(2, missing.status)
    assert.contains(missing.stderr, "none_spec.lua")
    assert.equal(1, test("it(").status)
  end)

  it("reads memlab.yaml only if it is named", function()
    local function capacity_is(size, flags)
      local spec =
        "it('', function() assert.memory_stats(ml.device(), { device_total_bytes = %q }) end)"
      assert_passes(1, test(spec:format(size), flags, { ["memlab.yaml"] = "capacity: 1GiB" }))
    end
    capacity_is "80GiB"
    capacity_is("1GiB", "--config memlab.yaml")
    capacity_is("t4", "--capacity t4")
  end)

  it("does not run a stray module from the working folder", function()
    local stray = "os.exit(9)"
    local files = { ["moonscript.lua"] = stray, ["say.lua"] = stray, ["luassert.lua"] = stray }
    assert_passes(1, test("it('', function() end)", "", files))
  end)
end)

describe("specs under memlab test", function()
  it("leave nothing behind for the next, even when they fail", function()
    local result = test [[
      local earlier
      it("makes a mess", function()
        earlier = ml.device { capacity = "1GiB" }
        ml.device():alloc(1); ml.host():alloc(1)
        ml.set_current_device(earlier)
        ml.profiler():start()
        ml.open_scope "left open"
        ml.error_context.push "pushed"
        ml.sleep "5ms"
        error "on purpose"
      end)
      it("finds none", function()
        assert.is_false(earlier:is_open())
        assert.equal(0, ml.now())
        assert.same({}, ml.devices())
        assert.equal("sim:0", ml.current_device():name())
        assert.equal(0, ml.device():counters().alloc_count + ml.host():counters().alloc_count)
        assert.is_nil(ml.current_profiler())
        assert.equal("", ml.error_context.trace())
      end)
    ]]
    assert.contains(result.stdout, "1 success / 0 failures / 1 error")
    assert.contains(result.stdout, "on purpose")
  end)

  it("get a fresh run's device even if the file holds on to it", function()
    assert_passes(
      4,
      test([[
      local gpu = ml.device()
      local side = gpu:stream()
      for _ = 1, 2 do
        it("starts from zero", function()
          assert.equal(gpu, ml.device())
          assert.memory_stats(gpu, { num_allocs = 0, peak_reserved_bytes = 0 })
          gpu:alloc(1, { stream = side })
        end)
      end
      describe("closing it", function()
        it("is allowed", function() gpu:close() end)
        it("is undone", function() assert.is_true(gpu:is_open()) end)
      end)
    ]])
    )
  end)

  it("keep what before_each made until after_each is done, on every repeat", function()
    local spec = [[
      local gpu
      before_each(function() gpu = ml.device(); gpu:alloc(1) end)
      after_each(function() assert.memory_stats(gpu, { num_allocs = 2 }) end)
      it("one", function() gpu:alloc(1) end)
      it("two", function() gpu:alloc(1) end)
    ]]
    assert_passes(2, test(spec, "--repeat 2"))
  end)

  it("share what setup made, until its block ends", function()
    assert_passes(
      3,
      test [[
      local shared
      describe("inside", function()
        setup(function() shared = ml.device {} end)
        it("one", function() shared:alloc(1) end)
        it("two", function() assert.memory_stats(shared, { num_allocs = 1 }) end)
      end)
      it("after", function() assert.is_false(shared:is_open()) end)
    ]]
    )
  end)

  it("share what a lazy setup made with every block inside its own", function()
    local spec = [[
      local shared, inner
      describe("outer", function()
        setup(function() shared = ml.device {} end)
        describe("a", function()
          setup(function() inner = ml.device {} end)
          it("one", function() shared:alloc(1) end)
        end)
        describe("b", function()
          it("two", function() shared:alloc(1); assert.is_false(inner:is_open()) end)
        end)
      end)
      it("after", function() assert.is_false(shared:is_open()) end)
    ]]
    assert_passes(3, test(spec, "--lazy"))
  end)

  it("find the error context as their block left it", function()
    assert_passes(
      2,
      test [[
      ml.open_scope "file"
      it("pushes", function() ml.error_context.push "mine" end)
      it("looks", function() assert.equal("file", ml.error_context.trace()) end)
    ]]
    )
  end)

  it("go on after a script that they run calls os.exit", function()
    local spec = [[
      local function exit_with(status) return ml.run("exit.lua", { args = { status } }) end
      it("ends well", function() assert.equal(1, exit_with("0").results.n) end)
      it("ends badly", function() exit_with "3" end)
    ]]
    local result = test(spec, "", {
      ["exit.lua"] = PRELUDE .. "ml.result('n', 1); os.exit(tonumber(arg[1])); ml.result('n', 2)",
    })
    assert.equal(1, result.status)
    assert.contains(result.stdout, "1 success / 0 failures / 1 error")
    assert.contains(result.stdout, "exit.lua:2: run: the script exited with status 3")
  end)

  it("do not share the run's device across files", function()
    local spec = [[
      ml.device():alloc(1)
      it("has only its own file's block", function()
        assert.memory_stats(ml.device(), { num_allocs = 1 })
      end)
    ]]
    assert_passes(2, test(spec, "", { ["my specs/b_spec.lua"] = PRELUDE .. spec }))
  end)
end)

require "spec.support.text"
local api = require "spec.support.api"
local fake = require "spec.support.fake"
local shell = require "spec.support.shell"
local utils = require "pl.utils"

local LEFT_OUT = {
  cuGetErrorName = "describes a failure",
  cuGetErrorString = "describes a failure",
  cuDeviceGetCount = "is made once, while the driver loads",
}

fake.describe("a failure is an error that names the call, and leaks nothing, at each", function()
  local header = assert(utils.readfile "runtime/backend/cuda/driver.h")
  for name in header:gmatch "X%((%w+), %d+%)" do
    local call = "cu" .. name
    if not LEFT_OUT[call] then
      it(call, function()
        local outcome = api.with_files({}, function(folder)
          return fake.call(function(_, _, given)
            return require "spec.support.driver_failures"(given.call, given.path)
          end, {}, { call = call, path = folder.path .. "/staged" })
        end)
        assert.equal("", outcome.faults)
        assert.is_true(outcome.turns > 0, "the call was never made")
      end)
    end
  end
end)

fake.describe("memlab run", function()
  -- A region is freed behind memlab's back, so a kernel strays and spoils the context for good.
  local POISON = [=[
    local ffi, ml, driver = require "ffi", require "memlab", require "spec.support.driver"
    local gpu = ml.device()
    gpu:alloc(100)
    local region = ml.managed.allocate "1MiB"
    ffi.cdef "int cuGetProcAddress_v2(const char *, void *, int, uint64_t, void *);"
    local function find(name, version, parameters)
      local found = ffi.new("void *[1]")
      ffi.load("libcuda.so.1").cuGetProcAddress_v2(name, found, version, 1, nil)
      return ffi.cast("int (*)(" .. parameters .. ")", found[0])
    end
    local context = ffi.new "void *[1]"
    find("cuDevicePrimaryCtxRetain", 7000, "void *, int")(context, 0)
    find("cuCtxPushCurrent", 4000, "void *")(context[0])
    find("cuMemFree", 3020, "uint64_t")(region:start())
    find("cuCtxPopCurrent", 4000, "void *")(context)
    driver.expect_problems()
    region:touch(gpu, { stream = gpu:default_stream() })
  ]=]

  local function expect_clean_failure(cause, script, variables)
    local plain = fake.memlab("run - --device cuda:0", variables, script)
    local as_json = fake.memlab("run - --device cuda:0 --json", variables, script)
    for _, child in ipairs { plain, as_json } do
      assert.equal(1, child.status, child.stderr)
      assert.matches("memlab: [^\n]*" .. cause, child.stderr)
      assert.not_contains(child.stderr, "memlab/cli")
    end
    local report = shell.decode(as_json.stdout)
    assert.equal("error", report.error.kind)
    assert.matches(cause, report.error.message)
  end

  local ILLEGAL = "cu%w+ failed with CUDA_ERROR_ILLEGAL_ADDRESS"

  it("exits 1 when the driver fails for good in the script", function()
    expect_clean_failure(ILLEGAL, POISON .. "gpu:synchronize()")
  end)

  it("exits 1 when the driver fails for good in work that the script left queued", function()
    expect_clean_failure(ILLEGAL, POISON)
  end)

  it("exits 1 when the driver fails only as the device closes", function()
    local script = 'require("memlab").device():alloc(1)'
    expect_clean_failure("cuMemFree failed", script, { FAKE_CUDA_FAIL = "cuMemFree" })
  end)

  it("accepts that the driver has already shut down by then", function()
    local script = 'require("memlab").device():alloc(1)'
    local child = fake.memlab("run - --device cuda:0", { FAKE_CUDA_FAIL = "cuMemFree:1:4" }, script)
    assert.same({ 0, "" }, { child.status, child.stderr })
  end)

  it("reports a full card as out of memory, which a script can recover from", function()
    local seen = fake.call(function(ml, driver)
      local gpu = ml.device { policy = "direct" }
      driver.fail("cuMemAlloc", 1, 2)
      local _, problem = gpu:try_alloc "1MiB"
      gpu:alloc "1MiB"
      return { problem.kind, gpu:memory_stats().num_oom, gpu:memory_stats().num_allocs }
    end)
    assert.same({ "out_of_memory", 1, 1 }, seen)
  end)
end)

-- Running the executable under test over the fake CUDA driver and CUPTI, in a child process.
local assert = require "luassert"
local build = require "spec.support.build"
local json = require "dkjson"
local path = require "pl.path"
local shell = require "spec.support.shell"

local fake = {}

local DRIVER, CUPTI = build.folder .. "/fake_cuda", build.folder .. "/fake_cupti"

local function has_toolkit()
  return path.exists "/usr/local/cuda/include/cuda.h" or shell.run("command -v nvcc").status == 0
end

-- A shell command that runs `memlab` over the fakes, with these variables set too.
function fake.command(arguments, variables)
  local words = { "env", ("LD_LIBRARY_PATH=%s:%s"):format(DRIVER, CUPTI), "MEMLAB_CUPTI=" }
  for name, value in pairs(variables or {}) do
    words[#words + 1] = ("%s=%s"):format(name, value)
  end
  -- A child that hangs, as behind a launch of an hour, must not hang the suite.
  local limited = shell.quote { "timeout", "--foreground", "--signal=KILL", "5m", shell.memlab }
  return ("%s %s %s"):format(shell.quote(words), limited, arguments)
end

-- Why the specs over the fake cannot run, or nil. Without the fake, they would reach a real card.
local function find_obstacle()
  if not (path.exists(DRIVER .. "/libcuda.so.1") and path.exists(CUPTI .. "/libcupti.so.13")) then
    return "this build has no cuda backend, or no fake driver to test it with"
  end
  return shell.decode(shell.run(fake.command "devices --json").stdout).backends[3].reason
end

-- Like describe, for specs over the fake. They may be pending only where there is no toolkit.
function fake.describe(title, body)
  local busted, obstacle = getfenv(2), find_obstacle()
  if not obstacle then
    busted.describe(title, body)
  elseif os.getenv "MEMLAB_REQUIRE_CUDA" or has_toolkit() then
    busted.it(title, function()
      assert.is_nil(obstacle, "the cuda backend must be built and tested on this machine")
    end)
  else
    busted.pending(("%s: %s"):format(title, obstacle))
  end
end

-- Runs `memlab` in the repository's root. Gives its status, stdout and stderr.
function fake.memlab(arguments, variables, input)
  local command = ("cd %s && %s"):format(
    shell.quote(shell.root),
    fake.command(arguments, variables)
  )
  return shell.run(command, {}, input)
end

local CALLER = [[
  local ml, driver = require "memlab", require "spec.support.driver"
  local value = loadstring(%q)(ml, driver, require("dkjson").decode(%q))
  ml.result("json", require("dkjson").encode { value = value })
]]

-- Calls `fn(ml, driver, argument)` in a child whose device is cuda:0, and returns its result. The
-- function has no upvalues, and its argument and result are plain data. The child must succeed,
-- which it does not after a violation or a leak.
function fake.call(fn, variables, argument)
  assert.is_nil(debug.getupvalue(fn, 1))
  local script = CALLER:format(string.dump(fn), json.encode(argument))
  local child = fake.memlab("run - --device cuda:0 --json", variables, script)
  assert.equal(0, child.status, child.stderr)
  return shell.decode(shell.decode(child.stdout).results.json).value
end

return fake

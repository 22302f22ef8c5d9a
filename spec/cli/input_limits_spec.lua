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

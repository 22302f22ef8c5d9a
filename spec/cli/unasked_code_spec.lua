-- Only the scripts, specs and policies that the user asked for are run as code.
require "spec.support.text"
local api = require "spec.support.api"
local failures = require "spec.support.failures"
local shell = require "spec.support.shell"

local function marker(name)
  return ("io.open('ran', 'a'):write(%q)"):format(name .. " ")
end

-- What memlab, LuaJIT, busted and their libraries require, or look for in case it is there.
local MODULES = [[
  argparse bit busted busted/done busted/execute busted/languages/en busted/luajit
  busted/modules/files/lua busted/modules/files/moonscript busted/modules/test_file_loader
  busted/outputHandlers/base busted/outputHandlers/json busted/outputHandlers/junit
  busted/outputHandlers/plainTerminal busted/outputHandlers/utfTerminal busted/runner cliargs dkjson
  ffi init jit/v jit/vmdef lfs lpeg luacov/runner luassert lxp/lom mediator memlab memlab/cli
  memlab/native memlab/page moonscript pl/dir pl/path pl/pretty pl/xml say system term term/colors
]]

-- An empty library cannot be loaded, so a try at one is an error.
local LIBRARIES = "lfs system/core term/core memlab moonscript loadall"
local SHARED_OBJECTS = "libc.so.6 libm.so.6 libz.so.1 libedit.so.2 libyaml-0.so.2 libmemlab.so"

local folder

local function assert_runs_no_marker(command, status)
  local result = folder:run(command)
  assert.is_nil(folder:read "ran")
  assert.equal(status or 0, result.status, result.stderr)
  return result
end

describe("a working folder full of stray modules", function()
  setup(function()
    folder = shell.folder {
      ["own/job.lua"] = failures.script,
      ["own/job.trace"] = "device 0 capacity=1073741824\na 1 629145600 0\na 2 629145600 0\n",
      ["own/grid.yaml"] = "workloads: [job.lua, job.trace]",
      ["own/a_spec.lua"] = "it('passes', function() assert.same({}, {}) end)",
      ["own/library.lua"] = "assert(require 'pl.dir' and require 'dkjson' and require 'lfs')",
      ["memlab.yaml"] = "link: pcie4",
    }
    for _, root in ipairs { "", "src/", "own/" } do
      for name in MODULES:gmatch "%S+" do
        folder:write(root .. name .. ".lua", marker(root .. name))
      end
    end
    for name in LIBRARIES:gmatch "%S+" do
      folder:write(name .. ".so", "")
      folder:write("csrc/" .. name .. ".so", "")
    end
    for name in SHARED_OBJECTS:gmatch "%S+" do
      folder:write(name, "")
    end
  end)

  before_each(function()
    os.remove(folder.path .. "/ran")
  end)

  teardown(function()
    folder:remove()
  end)

  for _, words in ipairs {
    "--version",
    "devices",
    "run own/job.lua --record o.trace",
    "run own/library.lua",
    "repl own/job.trace <own/library.lua",
    "test own/a_spec.lua",
    "test own/a_spec.lua --json",
    "test own/a_spec.lua --output junit",
    "test own/a_spec.lua --output utfTerminal --repeat 2",
    "info own/job.trace",
    "convert own/job.trace o.json",
    "explain own/job.trace",
    "fit own/job.trace",
    "diff own/job.trace own/job.lua",
    "shrink own/job.trace",
    "report own/job.trace -o o.html",
    "sweep own/grid.yaml",
  } do
    it(("runs none for `%s`"):format(words), function()
      assert_runs_no_marker("memlab " .. words)
    end)
  end

  it("runs none when $LUA_PATH takes in the default path", function()
    assert_runs_no_marker "LUA_PATH='./?/init.lua;;' LUA_CPATH=';;' memlab test own/a_spec.lua"
  end)
end)

describe("a module that is asked for", function()
  local function with_files(files, fn)
    api.with_files(files, function(made)
      folder = made
      fn()
    end)
  end

  it("is the script's neighbour, and not a stray one of the same name", function()
    local files = {
      ["helper.lua"] = marker "helper",
      ["shared.lua"] = "return 'shared'",
      ["own/helper.lua"] = "return 'neighbour'",
      ["own/job.lua"] = "assert(require 'helper' == 'neighbour' and require 'shared' == 'shared')",
      ["own/grid.yaml"] = "workloads: job.lua",
      ["outer.lua"] = "require('memlab').run 'own/job.lua'",
    }
    with_files(files, function()
      for _, words in ipairs { "run own/job.lua", "info own/job.lua", "sweep own/grid.yaml" } do
        assert_runs_no_marker("memlab " .. words)
      end
      assert_runs_no_marker "memlab run outer.lua"
    end)
  end)

  it("is an installed one or the neighbour for a policy too", function()
    local files = {
      ["helper.lua"] = marker "helper",
      ["dkjson.lua"] = marker "dkjson",
      ["shared.lua"] = "",
      ["own/helper.lua"] = "return { place = print }",
      ["own/policy.lua"] = "require 'dkjson' require 'shared' return require 'helper'",
    }
    with_files(files, function()
      assert_runs_no_marker "memlab run - --policy own/policy.lua"
    end)
  end)

  it("may be a policy's init.lua, or in a folder that $LUA_PATH names for it", function()
    local files = {
      ["lib/named.lua"] = "",
      ["own/near/init.lua"] = "return { place = print }",
      ["own/policy.lua"] = "require 'named' return require 'near'",
    }
    with_files(files, function()
      assert_runs_no_marker "LUA_PATH='./lib/?.lua;;' memlab run - --policy own/policy.lua"
    end)
  end)

  it("is not a data file whose name is a part of the script's path", function()
    with_files(
      { data = marker "data", ["data;2/job.lua"] = "pcall(require, 'optional')" },
      function()
        assert_runs_no_marker "memlab run 'data;2/job.lua'"
      end
    )
  end)

  it("may be a spec's own, in src/ or the working folder, even beside busted's", function()
    local files = {
      ["src/model.lua"] = "return 1",
      ["src/luassert/mine.lua"] = "return 2",
      ["sizes.lua"] = "return 3",
      ["a_spec.lua"] = [[it("", function()
        assert.equal(6, require "model" + require "luassert.mine" + require "sizes") end)]],
    }
    with_files(files, function()
      assert_runs_no_marker "memlab test a_spec.lua"
    end)
  end)
end)

describe("Lua in a file that is given as data", function()
  before_each(function()
    folder = shell.folder { ["job.trace"] = "a 1 512 0\n", ["grid.yaml"] = "workloads: job.trace" }
  end)

  after_each(function()
    folder:remove()
  end)

  for name, words in pairs {
    ["code.trace"] = "explain code.trace",
    ["code.lua.gz"] = "info code.lua.gz",
    ["code.json"] = "diff code.json job.trace",
    ["code.yaml"] = "sweep code.yaml",
    ["memlab.yaml"] = "info job.trace",
    ["piped"] = "info - <piped",
  } do
    it("is refused, in " .. name, function()
      folder:write(name, marker(name))
      assert_runs_no_marker("memlab " .. words, 2)
    end)
  end

  it("is not run by a pattern for recordings in a grid", function()
    folder:write("job.lua", marker "job.lua")
    folder:write("grid.yaml", "workloads: job.*")
    local result = assert_runs_no_marker "memlab sweep grid.yaml"
    assert.contains(result.stdout, "job.trace")
    assert.contains(result.stderr, "job.lua is a script")
  end)

  it("is passed over, in a journal, or in .busted except under `test`", function()
    folder:write("grid.yaml.journal", "# memlab sweep journal 1\n" .. marker "journal")
    folder:write(".busted", marker ".busted")
    assert_runs_no_marker "memlab sweep grid.yaml && memlab repl"
  end)
end)

describe("text from a trace or a policy's options", function()
  local AWKWARD = [[x'"$(>ran)`>ran`;>ran;\]]

  local POLICY = [[
    return {
      options = { note = "", grows = false },
      choices = { grows = { true } },
      place = function(pool, size)
        local segment = pool.options.grows and pool:grow(size)
        return segment, 0, size
      end,
    }
  ]]

  before_each(function()
    folder = shell.folder {
      ["p.lua"] = POLICY,
      ["job.trace"] = ("device 0 capacity=1073741824\na 1 2097152 0 tag=%q\n"):format(
        "]] " .. marker "tag"
      ),
    }
  end)

  after_each(function()
    folder:remove()
  end)

  local FLAGS = " job.trace --policy p.lua --options " .. shell.quote("note:" .. AWKWARD)

  it("stays one word in the line that explain suggests", function()
    local line =
      shell.decode(assert_runs_no_marker("memlab explain --json" .. FLAGS).stdout).remedies[1].line
    assert.equal(
      ("--options\ngrows:true,note:%s\n"):format(AWKWARD),
      assert_runs_no_marker("printf '%s\\n' " .. line).stdout
    )
  end)

  it("stays text in the spec and in the flags that shrink writes", function()
    assert_runs_no_marker(("memlab shrink -o a_spec.lua%s && memlab test a_spec.lua"):format(FLAGS))
    assert_runs_no_marker("memlab shrink -o small.trace" .. FLAGS)
    local flags = folder:read("small.trace"):match "Replay it with ([^\n]*)"
    local replayed = assert_runs_no_marker("memlab replay small.trace --json " .. flags, 1)
    assert.equal("note:" .. AWKWARD, shell.decode(replayed.stdout).options)
  end)

  it("cannot end a comment of shrink's with a line break", function()
    local name = shell.quote(("p\n%s--.lua"):format(marker "name"))
    local shrink = ("cp p.lua %s; memlab shrink job.trace --policy %s -o "):format(name, name)
    assert_runs_no_marker(shrink .. "a_spec.lua && memlab test a_spec.lua")
    assert_runs_no_marker(shrink .. "small.trace && memlab info small.trace")
  end)
end)

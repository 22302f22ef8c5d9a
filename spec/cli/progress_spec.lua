-- Progress and pictures on a terminal. Each job waits on a named pipe until the spec has looked.
require "spec.support.text"
local shell = require "spec.support.shell"
local terminal = require "spec.support.terminal"

local start, await, expect = terminal.start, terminal.await, terminal.expect

local ALLOCATE = "require('memlab').device():alloc '3MiB' "

describe("on a terminal,", function()
  local folder

  before_each(function()
    folder = terminal.open { ["job.lua"] = ALLOCATE }
    folder:run "mkfifo gate"
  end)

  after_each(terminal.close)

  describe("progress", function()
    it("counts a pipe's bytes, and is erased before an error", function()
      folder:run "memlab run job.lua --record job.trace"
      folder:write("long.trace", folder:read "job.trace" .. ("# padding\n"):rep(15000))
      start "cat long.trace gate | memlab info -"
      await "^%[%d+ s%] loading 128.00 KiB of standard input$"
      folder:run "echo nonsense >gate"
      assert.matches("^memlab: standard input[^\n]*\nstatus 2$", expect "status 2")
    end)

    it("keeps a file's name to one line of plain text, and is erased by Ctrl-C", function()
      local name = shell.quote("a\27[2J\n\255" .. ("long"):rep(20))
      folder:run("mkfifo " .. name)
      start("memlab replay " .. name, 40)
      assert.equal(37, #await "^%[%d+ s%] loading a%?%[2J%?%?long%a*$")
      terminal.press "C-c"
      assert.equal("memlab: interrupted\nstatus 130", expect "status 130")
    end)

    it("makes way for what a script prints, and leaves the answer alone", function()
      local wait = "if io.open 'first' then os.remove 'first' io.open('gate'):read '*a' end "
      folder:write("first", "")
      folder:write("job.lua", wait .. "print 'hi' " .. ALLOCATE)
      start "memlab explain job.lua"
      await "^%[%d+ s%] explaining$"
      folder:run "echo >gate"
      local screen = expect "status 0"
      assert.matches("^hi\nFits: ", screen)
      assert.is_nil(screen:find "explaining")
    end)

    it("counts the runs of a sweep", function()
      local wait = "if require('memlab').params { n = 1 }.n == 3 then io.open 'gate' end "
      folder:write("job.lua", wait .. ALLOCATE)
      folder:write("grid.yaml", "workloads: [job.lua]\nparams: { n: [1, 2, 3, 4] }\n")
      start "memlab sweep grid.yaml -j 1"
      await "^%[%d+ s%] sweeping, 2 of 4 runs$"
      folder:run ": >gate"
      assert.is_nil(expect("status 0"):find "sweeping")
    end)

    it("stays out of a file", function()
      -- The second load starts later, so once it shows, the first has lasted long enough.
      folder:run "mkfifo other"
      start "memlab info gate 2>errors & exec 3>gate; memlab info other 3>&-; exec 3>&-; wait"
      await "%[%d+ s%] loading other$"
      terminal.press "C-c"
      await "status %d+$"
      assert.matches("^memlab: [^\r\n]*\n$", folder:read "errors")
    end)
  end)

  for setting, expected in pairs {
    ["LC_ALL=C.UTF-8"] = { colour = true, unicode = true },
    ["NO_COLOR=1"] = { colour = false, unicode = true },
    ["NO_COLOR="] = { colour = true, unicode = true },
    ["TERM=dumb"] = { colour = false, unicode = false },
    ["LC_ALL=C"] = { colour = true, unicode = false },
  } do
    it("the pictures take the window's width, and suit " .. setting, function()
      start(("env -u NO_COLOR COLUMNS=33 %s memlab run job.lua"):format(setting), 70)
      local axis = expect("status 0"):match "\n( +0 B [^\n]*)"
      assert.equal(70, #axis:gsub("[\128-\191]", ""))
      assert.same(expected, {
        colour = terminal.tmux("capture-pane -p -e"):find "\27%[38;5;" ~= nil,
        unicode = axis:find "─" ~= nil,
      })
    end)
  end
end)

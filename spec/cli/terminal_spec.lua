-- The prompt on a real pseudo-terminal, which tmux provides and renders.
require "spec.support.text"
local terminal = require "spec.support.terminal"

local start, expect, tmux = terminal.start, terminal.expect, terminal.tmux
local press, type_in, enter = terminal.press, terminal.type_in, terminal.enter

describe("the prompt, on a terminal", function()
  local folder

  before_each(function()
    folder = terminal.open()
  end)

  after_each(terminal.close)

  it("keeps the history that it had when there is no room to save more", function()
    local old = "_HiStOrY_V2_\nold\n"
    folder:write("history", old)
    start "sh -c 'ulimit -f 0; exec memlab repl'"
    expect "memlab>"
    enter "6 * 7"
    expect "42\nmemlab>"
    assert.equal(old, folder:read "history")
  end)

  it("reads the editrc of the home folder, and never the working folder's", function()
    for _, name in ipairs { ".editrc", "home/.editrc" } do
      folder:write(name, "bind -s q 2\n")
    end
    start "sh -c 'unset EDITRC; HOME=home memlab repl; HOME= memlab repl'"
    expect "memlab>"
    enter "'q' .. 1"
    expect "\n21\nmemlab>"
    press "C-d"
    expect "leaves.\nmemlab>"
    enter "'q' .. 1"
    expect "\nq1\nmemlab>"
  end)

  describe("of memlab repl", function()
    before_each(function()
      start "memlab repl"
      expect "memlab>"
    end)

    it("completes a name, and lists the choices when there are several", function()
      type_in "gpu:count"
      press "Tab"
      enter "().alloc_count"
      expect "memlab> gpu:counters().alloc_count\n0\nmemlab>"

      type_in "x = gpu:reset_p"
      press "Tab"
      expect "x = gpu:reset_peak"
      press "Tab"
      assert.matches(
        "\nreset_peak +reset_peak_memory_stats\n",
        expect "stats\nmemlab> x = gpu:reset_peak"
      )
    end)

    it("recalls history, in this prompt and in the next", function()
      enter "'é' .. 6 * 7"
      expect "é42\nmemlab>"
      press "Up Enter"
      expect "é42\nmemlab> 'é' .. 6 * 7\né42\nmemlab>"
      press "C-d"
      expect "status 0"

      tmux "respawn-pane -k sh -c 'MEMLAB_HISTORY=history memlab repl'"
      expect "leaves.\nmemlab>"
      press "Up"
      expect "memlab> 'é' .. 6 * 7"
    end)

    it("takes a statement over two lines, and recalls it whole", function()
      enter "if gpu then -- why"
      expect "..>"
      enter "print 'two lines' end"
      expect "end\ntwo lines\nmemlab>"
      press "Up Enter"
      expect "two lines\nmemlab> if gpu then -- why\nprint 'two lines' end\ntwo lines\nmemlab>"
    end)

    it("goes on after an error, and shows the scopes that are open", function()
      enter "op = ml.open_scope 'step'"
      expect "memlab [step]>"
      enter "gpu:alloc '1GiG'"
      expect "did you mean 'GiB'? [trace=step]\nmemlab [step]>"
      enter "op:close()"
      expect "op:close()\nmemlab>"
    end)

    for name, endless in pairs {
      ["an endless loop"] = "while true do end",
      ["a loop that catches errors"] = "while true do pcall(ml.scope, 'inner', ml.now) end",
      ["a wait for a real stream"] = "local s = ml.host():stream() s:launch '1h' s:synchronize()",
    } do
      it("survives Ctrl-C in " .. name, function()
        enter(
          "b = gpu:alloc(5) ml.scope('outer', function() print 'running' " .. endless .. " end)"
        )
        expect "\nrunning"
        press "C-c"
        assert.contains(expect "]\nmemlab>", "interrupted [trace=outer")
        enter "gpu:block(b).requested"
        expect "\n5\nmemlab>"
      end)
    end

    it("drops an unfinished statement on Ctrl-C", function()
      enter "for i = 1, 3 do"
      type_in "half a line"
      expect "..> half a line"
      press "C-c"
      expect "\nmemlab>"
      enter "1 + 1"
      expect "\n2\nmemlab>"
    end)
  end)

  it("opens under run -i after Ctrl-C ends the script", function()
    folder:write("a.lua", "require('memlab').device():alloc(9) print 'running' while true do end")
    start "memlab run -i a.lua"
    expect "running"
    press "C-c"
    expect "memlab>"
    enter "gpu:counters().current_bytes"
    expect "\n9\nmemlab>"
    press "C-d"
    expect "status 130"
  end)
end)

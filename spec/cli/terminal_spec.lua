-- The prompt on a real pseudo-terminal, which tmux provides and renders.
require "spec.support.text"
local shell = require "spec.support.shell"
local system = require "system"

local PATIENCE_SECONDS = 60

describe("the prompt, on a terminal", function()
  local folder

  local function tmux(arguments)
    local result = folder:run("LC_ALL=C.UTF-8 tmux -u -f /dev/null -S tmux.sock " .. arguments)
    assert(result.status == 0, result.stderr)
    return result.stdout
  end

  -- Waits until the screen's text ends with the given text.
  local function expect(ending)
    local deadline, screen = system.monotime() + PATIENCE_SECONDS
    repeat
      screen = tmux("capture-pane -p -J"):gsub(" +\n", "\n"):gsub("%s+$", "")
      if screen:sub(-#ending) == ending then
        return screen
      end
      system.sleep(0.02)
    until system.monotime() > deadline
    error(("the screen never ended with\n%s\nbut is\n%s"):format(ending, screen))
  end

  local function press(keys)
    tmux("send-keys " .. keys)
  end

  local function type_in(text)
    tmux("send-keys -l " .. shell.quote(text))
  end

  local function enter(text)
    type_in(text)
    press "Enter"
  end

  local function start(command)
    local line = "trap : INT; MEMLAB_HISTORY=history " .. command .. "; echo status $?; exec cat"
    tmux("new-session -d -x 120 -y 60 sh -c " .. shell.quote(line))
  end

  before_each(function()
    folder = shell.folder()
  end)

  after_each(function()
    folder:run "tmux -S tmux.sock kill-server"
    folder:remove()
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

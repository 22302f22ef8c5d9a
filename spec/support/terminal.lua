-- A real pseudo-terminal, which tmux provides and renders. One is open at a time.
local shell = require "spec.support.shell"
local system = require "system"

local PATIENCE_SECONDS = 60

local terminal = {}
local folder

-- Gives the folder that commands start in.
function terminal.open(files)
  folder = shell.folder(files)
  return folder
end

function terminal.close()
  folder:run "tmux -S tmux.sock kill-server"
  folder:remove()
end

function terminal.tmux(arguments)
  local result = folder:run("LC_ALL=C.UTF-8 tmux -u -f /dev/null -S tmux.sock " .. arguments)
  assert(result.status == 0, result.stderr)
  return result.stdout
end

function terminal.start(command, columns)
  local line = "trap : INT; MEMLAB_HISTORY=history " .. command .. "; echo status $?; exec cat"
  terminal.tmux(("new-session -d -x %d -y 60 sh -c %s"):format(columns or 120, shell.quote(line)))
end

-- Waits until the screen's text has the pattern, and gives that text.
function terminal.await(pattern)
  local deadline, screen = system.monotime() + PATIENCE_SECONDS
  repeat
    screen = terminal.tmux("capture-pane -p -J"):gsub(" +\n", "\n"):gsub("%s+$", "")
    if screen:find(pattern) then
      return screen
    end
    system.sleep(0.02)
  until system.monotime() > deadline
  error(("the screen never matched\n%s\nbut is\n%s"):format(pattern, screen))
end

-- The same, until it ends with the given text.
function terminal.expect(ending)
  return terminal.await(ending:gsub("%p", "%%%0") .. "$")
end

function terminal.press(keys)
  terminal.tmux("send-keys " .. keys)
end

function terminal.type_in(text)
  terminal.tmux("send-keys -l " .. shell.quote(text))
end

function terminal.enter(text)
  terminal.type_in(text)
  terminal.press "Enter"
end

return terminal

-- Running shell commands under capture's supervisor, as each kind of user that the specs can be.
local path = require "pl.path"
local pretty = require "pl.pretty"
local shell = require "spec.support.shell"

local supervised = {}

local function works(command)
  return shell.run(command).status == 0
end

supervised.is_root = works "test $(id -u) = 0 && unshare --mount true"
supervised.has_namespaces = works "unshare --map-root-user --mount true"

-- Each has a name, what goes before a command to be that user, and the owner of its files.
supervised.users = { { name = "this user", prefix = "" } }
if supervised.is_root then
  supervised.ordinary = {
    name = "an ordinary user",
    prefix = "setpriv --reuid 4321 --regid 4321 --groups 4322 ",
    owner = "4321:4321",
  }
  table.insert(supervised.users, supervised.ordinary)
  table.insert(supervised.users, {
    name = "a container's root",
    prefix = "setpriv --bounding-set -sys_admin ",
  })
end

-- A copy of the program that any user can reach, at a path that no list of paths could hold.
function supervised.install()
  local installation = shell.folder()
  local build = path.dirname(shell.memlab)
  local copy = shell.quote { "cp", "-R", shell.memlab, build .. "/capture", "a b:c" }
  assert(installation:run("mkdir 'a b:c' && " .. copy .. " && chmod -R a+rX .").status == 0)
  supervised.installation, supervised.memlab = installation, installation.path .. "/a b:c/memlab"
end

function supervised.uninstall()
  os.execute(shell.quote { "rm", "-rf", supervised.installation.path })
end

local DRIVER = [[
  local options, events = %s, {}
  function options.on_event(event)
    events[#events + 1] = event
    return event.answer
  end
  print(require("memlab.job.capture.process").run(options, function(ending, folder)
    local saved = io.open(folder .. "/saved")
    return require("memlab.json").encode {
      ending = ending, events = events, saved = saved and saved:read "*a",
    }
  end))
]]

local Scene = {}
Scene.__index = Scene

-- A folder with the program's files in work/, its scratch folders in tmp/, and home/.
function supervised.scene(user, files)
  local folder = shell.folder()
  for name, content in pairs(files or {}) do
    folder:write("work/" .. name, content)
  end
  folder:run(
    "mkdir -p work tmp home" .. (user.owner and " && chown -R " .. user.owner .. " ." or "")
  )
  return setmetatable({ user = user, folder = folder }, Scene)
end

function Scene:remove()
  os.execute(shell.quote { "rm", "-rf", self.folder.path })
end

-- A shell command in work/, which must succeed. Gives its output.
function Scene:shell(command)
  local result = self.folder:run("cd work && " .. command)
  assert(result.status == 0, command .. "\n" .. result.stdout .. result.stderr)
  return result.stdout
end

-- Every name, mode and byte in work/ and home/.
function Scene:contents()
  return self:shell "cd .. && find work home -printf '%p %m %l\n' -type f -exec cat {} \\; | sort"
end

-- The command that runs memlab as the scene's user.
function Scene:memlab()
  -- Under ./dev coverage, another user cannot write counts in the build's folder.
  local counts = self.user.owner and ("GCOV_PREFIX=%s/counts"):format(self.folder.path) or ""
  return ("env %s HOME=%s/home TMPDIR=%s/tmp %s %s%s"):format(
    "-u XDG_CACHE_HOME -u HF_HOME -u HF_HUB_CACHE -u HUGGINGFACE_HUB_CACHE -u TORCH_HOME",
    self.folder.path,
    self.folder.path,
    counts,
    self.user.prefix,
    shell.quote(supervised.memlab)
  )
end

-- Runs a script under the supervisor. In `around`, a shell command, MEMLAB stands for memlab's.
-- Adds `ending`, `events` and `saved` to the result if it got that far.
function Scene:run(script, options, around)
  options = options or {}
  options.words = options.words or { "sh", "-ec", script }
  self.folder:write("driver.lua", DRIVER:format(pretty.write(options, "")))
  local command = self:memlab() .. " run " .. self.folder.path .. "/driver.lua"
  local result = self.folder:run(
    "chmod a+r driver.lua; cd work; "
      .. (around or "MEMLAB"):gsub("MEMLAB", function()
        return command
      end)
  )
  for key, value in pairs(shell.decode(result.stdout:match "^{[^\n]*" or "{}")) do
    result[key] = value
  end
  return result
end

-- The same for a script that must succeed. Gives its output.
function Scene:output(...)
  local result = self:run(...)
  assert(result.ending and result.ending.status == 0, result.stdout .. result.stderr)
  return result.stderr
end

return supervised

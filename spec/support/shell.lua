-- Running the executable under test, in folders that last as long as the spec.
local dir = require "pl.dir"
local json = require "dkjson"
local lfs = require "lfs"
local path = require "pl.path"
local utils = require "pl.utils"

local shell = {
  root = lfs.currentdir(),
  memlab = os.getenv "MEMLAB_EXECUTABLE" or lfs.symlinkattributes("/proc/self/exe").target,
  quote = utils.quote_arg,
}

local Folder = {}
Folder.__index = Folder

-- A new folder that holds the given files, by name. The caller removes it.
function shell.folder(files)
  local folder = setmetatable({ path = os.tmpname() }, Folder)
  os.remove(folder.path)
  assert(lfs.mkdir(folder.path))
  for name, content in pairs(files or {}) do
    folder:write(name, content)
  end
  return folder
end

function Folder:write(name, content)
  local file = path.join(self.path, name)
  dir.makepath(path.dirname(file))
  assert(utils.writefile(file, content, true))
  return file
end

function Folder:read(name)
  return utils.readfile(path.join(self.path, name), true)
end

function Folder:remove()
  assert(dir.rmtree(self.path))
end

-- Runs a shell command here, with `memlab` on its path. Gives its status, stdout and stderr.
function Folder:run(command, input)
  self:write(".stdin", input or "")
  os.execute(
    ("cd %s && (PATH=%s:$PATH; %s\n) <.stdin >.stdout 2>.stderr; echo $? >.status"):format(
      shell.quote(self.path),
      shell.quote(path.dirname(shell.memlab)),
      command
    )
  )
  return {
    status = tonumber(self:read ".status"),
    stdout = self:read ".stdout",
    stderr = self:read ".stderr",
  }
end

-- The same in a folder of its own, which holds the given files.
function shell.run(command, files, input)
  local folder = shell.folder(files)
  local result = folder:run(command, input)
  folder:remove()
  return result
end

-- Text that must be one JSON value and nothing else.
function shell.decode(text)
  local value, position, problem = json.decode(text)
  assert(not problem and not text:find("%S", position), "not one JSON value:\n" .. text)
  return value
end

return shell

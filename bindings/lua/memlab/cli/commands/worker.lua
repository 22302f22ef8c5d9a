-- Not for users: the process in which an analysis runs a script once.
local errors = require "memlab.errors"
local process = require "memlab.process"
local status = require "memlab.cli.status"
local workers = require "memlab.workers"

---@param words string[]
---@return integer
return function(words)
  if #words ~= 2 then
    errors.usage "memlab starts its workers itself; see `memlab --help`"
  end
  workers.follow_parent()
  require "memlab"
  process.divert_stdout(true)
  local answer = require("memlab.analysis.scripts").serve(words[1], words[2])
  process.divert_stdout(false)
  io.stdout:write(answer)
  return status.YES
end

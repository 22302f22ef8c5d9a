local experiment = require "memlab.experiment"
local flags = require "memlab.cli.flags"
local prompt = require "memlab.prompt"
local setup = require "memlab.cli.setup"
local status = require "memlab.cli.status"

---@param words string[]
---@return integer
return function(words)
  local parser = flags.parser(
    "repl",
    "Opens a Lua prompt with `ml` and `gpu` defined. Tab completes, and help(x) explains.",
    "memlab repl --capacity t4 --policy pytorch"
  )
  setup.start_session(flags.parse(parser, words), { finds_config = true, keeps_history = false })
  experiment.search_folder "."
  prompt()
  return status.YES
end

local modules = require "memlab.modules"
local prompt = require "memlab.cli.prompt"
local setup = require "memlab.cli.setup"
local status = require "memlab.cli.status"

---@type memlab.Command
return {
  synopsis = "[TRACE]",
  summary = "Explore the Lua API at a prompt.",
  description = "Opens a Lua prompt with `ml` and `gpu` defined. Tab completes, and "
    .. "help(x) explains.",
  example = "memlab repl --capacity t4 --policy pytorch",
  arguments = { { "trace", "A recording or a script, which becomes `trace`.", count = "?" } },
  flags = { { "--gpu N", "Keeps only this GPU of it.", number = "the index of a GPU" } },
  inputs = "session",
  run = function(given)
    if given.trace then
      local trace = require("memlab.cli.inputs").trace(given, "prompt")
      rawset(_G, "trace", given.gpu and trace:gpu(given.gpu) or trace)
    else
      setup.start_session(given, { finds_config = true })
    end
    modules.search "."
    return prompt() or status.OK
  end,
}

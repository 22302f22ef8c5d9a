local answers = require "memlab.cli.answers"
local flags = require "memlab.cli.flags"
local ml = require "memlab"
local source = require "memlab.cli.source"
local status = require "memlab.cli.status"

---@param words string[]
---@return integer
return function(words)
  local parser = source.analysis_parser(
    "explain",
    "Shows where the bytes were at the failure, or else at the peak, and replays what might help.",
    "memlab explain job.pickle"
  )
  parser:argument("trace", source.TRACE_HELP)
  parser:option("--without", "Rules an option out. May be repeated."):argname("NAME"):count "*"
  parser:option("--at", "Explains the moment just after this event."):argname "EVENT"
  local given = flags.parse(parser, words)
  local settings = source.settings_of(given, { given.trace })
  settings.without = given.without
  settings.at = source.whole_number("--at", given.at, "the index of an event")

  local result = source.analyse(ml.explain, given.trace, settings)
  answers.print(result, given.json, require "memlab.cli.answers.explanation")
  return status.YES
end

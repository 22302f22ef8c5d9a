-- Writes the completion for bash. Usage: memlab run completion.lua OUTPUT USAGE.txt
local argparse = require "argparse" --[[@as function]]
local ml = require "memlab"

local CHOICES = {
  ["--capacity"] = ml.cards(),
  ["--device"] = { "sim", "host", "cuda:0" },
  ["--policy"] = ml.policies(),
}

local memlab = argparse "memlab"
memlab:flag "--version"
for _, command in ipairs((require "commands"(arg[2]))) do
  local parser = memlab:command(command.name):add_help(false)
  for _, option in ipairs(command.options) do
    -- Where no choice matches, bash completes a file's name, and better than argparse does.
    local choices = option._maxargs > 0 and (CHOICES[option._name] or {}) or nil
    parser:flag(table.concat(option._aliases, " ")) { choices = choices }
  end
end

local script = memlab:get_bash_complete()
script = script:gsub('opts="%$opts ', 'opts="') -- A command does not take `memlab`'s own options.
script = script:gsub("COMP_WORDS%[@%]", "%0:0:COMP_CWORD") -- Nor is it chosen until it is complete.
local file = assert(io.open(arg[1], "w"))
assert(file:write(script))
assert(file:close())

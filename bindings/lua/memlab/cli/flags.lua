-- The flags that every command takes.
local argparse = require "argparse"
local errors = require "memlab.errors"

local flags = {}

---Name, metavariable and help. Each takes a value.
flags.shared = {
  { "device", "NAME", "sim (default), host, cuda:N, or a device of the configuration." },
  { "capacity", "SIZE", "The device's size, such as 24GiB or a100-40gb. Default: 80GiB." },
  {
    "policy",
    "NAME",
    "caching, pytorch, direct, rmm-pool or a .lua file. Default: a recording's, or caching.",
  },
  { "options", "TEXT", "The policy's settings, such as max_split_size_mb:128." },
  { "limit", "SIZE", "Caps the pool's reserved bytes." },
  { "fraction", "F", "The share of the capacity that the pool may use, from 0 to 1." },
  { "overhead", "SIZE", "What the CUDA context takes. Default: 0." },
  { "link", "NAME", "What a simulated copy or page crosses. Default: pcie4." },
  { "arg", "NAME=VALUE", "Overrides one of a script's ml.params. May be repeated." },
  { "config", "FILE", "A YAML configuration. Flags override it." },
}

---@param command string
---@param description string
---@param example string
---@return argparse.Parser
function flags.parser(command, description, example)
  local parser = argparse("memlab " .. command, description, "Example:\n   " .. example)
  parser:usage_max_width(100):help_max_width(100)
  for _, flag in ipairs(flags.shared) do
    local name, metavariable, help = unpack(flag)
    parser:option("--" .. name, help):argname(metavariable):count(name == "arg" and "*" or "0-1")
  end
  return parser
end

---@param parser argparse.Parser
---@param words string[]
---@return table<string, any>
function flags.parse(parser, words)
  local succeeded, result = parser:pparse(words)
  if not succeeded then
    errors.usage("%s\n%s", result, parser:get_usage())
  end
  return result
end

return flags

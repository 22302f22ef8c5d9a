-- Writes the manual's reference, from the API's annotations and the tables of the commands.
-- Usage: memlab run reference.lua FOLDER DEFINITIONS.lua..., which luacats.lua has written.
local flags = require "memlab.cli.flags"
local tables = require "memlab.tables"

local NOTICE = "<!-- Generated. Edit the source, then: cmake --build build --target reference -->\n"
local FUNCTIONS = [[
# Lua functions

`ml` is `require "memlab"`, and `workloads` is `require "memlab.workloads"`. A `?` marks what may be
nil. [Writing experiments](../experiments.md) is the guide.]]
local TYPES = [[
# Options and results

These are the tables that the [Lua functions](lua.md) take and return. A command's `--json` prints
what its function returns. A `?` marks a key that may have no value.

]]
local COMMANDS = [[
# Commands and flags

[Running memlab](../commands.md) has the rules that they share. `--json` prints what the
[Lua function](lua.md#ml) of the same name returns, or for `devices` what `ml.hardware` does.]]

---@param name string
---@param text string
local function write_page(name, text)
  local file = assert(io.open(arg[1] .. "/" .. name, "w"))
  assert(file:write(NOTICE, (text:gsub(" +\n", "\n"):gsub("\n\n\n+", "\n\n")), "\n"))
  assert(file:close())
end

---@param annotation string A type, and then its description.
---@return string type With links to the types that it names.
---@return string description
local function split(annotation)
  local masked = annotation:gsub("([).]): ", "%1:_")
  for _, brackets in ipairs { "%b()", "%b<>", "%b{}", '%b""' } do
    masked = masked:gsub(brackets, function(inside)
      return (inside:gsub(" ", "_"))
    end)
  end
  local length = #masked:match "^%S*"
  local type = annotation:sub(1, length):gsub("|", " or "):gsub("<", "&lt;")
  type = type:gsub("memlab%.(%w+)", function(name)
    return ("[%s](types.md#%s)"):format(name, name:lower())
  end)
  return type, annotation:sub(length + 2)
end

local signatures, functions, types = {}, { FUNCTIONS }, {}
for _, entry in ipairs(require("memlab.reference").functions) do
  signatures[entry.owner .. "." .. entry.name] = entry.signature
end

---@param declaration string Of a class or an alias.
---@param words string
local function add_type(declaration, words)
  local kind, name, rest = declaration:match "@(%l+) memlab%.(%w+):? ?([^\n]*)"
  local lines = { "## " .. name, "", words, "" }
  if rest ~= "" then
    lines[#lines + 1] = (kind == "alias" and "%s. %s" or "It has the keys of %s too."):format(
      split(rest)
    )
  end
  if declaration:find "\nlocal " then
    functions[#functions + 1] = "## " .. name
    lines[#lines + 1] = ("See [its functions](lua.md#%s)."):format(name:lower())
  end
  local header = "\n| Key | Type | Meaning |\n|---|---|---|\n"
  for key, annotation in declaration:gsub("@field private ", ""):gmatch "@field (%S+) ([^\n]*)" do
    lines[#lines + 1], header = header .. ("| `%s` | %s | %s |"):format(key, split(annotation)), ""
  end
  types[name:lower()] = table.concat(lines, "\n")
end

---@param declaration string
---@param words string
local function add_function(declaration, words)
  local owner, call, name = declaration:match "function ([%w_]+)([.:]([%w_]+)%b())"
  local signature = signatures[owner .. "." .. name] or owner:lower() .. call
  local lines = { ("**`%s`** %s"):format(signature, words) }
  for parameter, annotation in declaration:gmatch "@param (%S+) ([^\n]*)" do
    lines[#lines + 1] = ("- `%s`: %s. %s"):format(parameter, split(annotation))
  end
  for annotation in declaration:gmatch "@return ([^\n]*)" do
    lines[#lines + 1] = ("- Returns %s %s"):format(split(annotation))
  end
  functions[#functions + 1] = table.concat(lines, "\n")
end

for position = 2, #arg do
  local source = assert(io.open(arg[position])):read "*a"
  source = source:gsub("@class memlab\n", "@class memlab.ml\n"):gsub("\n\n", "\n\0")
  for block in source:gmatch "%z(%-%-%-%Z*)" do
    local declaration = block:gsub("\n%-%-%-([^@])", " %1")
    local add = declaration:find "\nfunction " and add_function or add_type
    add(declaration, declaration:match "^%-%-%-([^@][^\n]*)" or "")
  end
end
write_page("lua.md", table.concat(functions, "\n\n"))

local sections = {}
for position, name in ipairs(tables.sorted_keys(types)) do
  sections[position] = types[name]
end
write_page("types.md", TYPES .. table.concat(sections, "\n\n"))

local lines = { COMMANDS }

---@param list memlab.Flag[]
local function add_flags(list)
  for _, flag in ipairs(list) do
    local names, value = flags.spelling(flag)
    local spelling = table.concat(names, "`, `") .. (value and " " .. value or "")
    local default = flag.default and (" Default: %s."):format(flag.default) or ""
    lines[#lines + 1] = ("- `%s`: %s%s"):format(spelling, flag[2], default)
  end
end

lines[#lines + 1] = "\n## Shared flags\n\nEvery command but `devices` takes these.\n"
add_flags(flags.session)
lines[#lines + 1] = "\n## Limits on files\n\nThe same commands take these.\n"
add_flags(flags.limits)
lines[#lines + 1] = "\n## Flags of a capture\n"
lines[#lines + 1] = "`sweep` takes these, and so does every command that takes `-- COMMAND`.\n"
add_flags(flags.capture)
for _, command in ipairs(require("memlab.cli.commands").all()) do
  lines[#lines + 1] = ("\n## %s\n"):format(command.name)
  lines[#lines + 1] = ("    memlab %s [FLAGS] %s\n"):format(command.name, command.synopsis or "")
  lines[#lines + 1] = command.description .. "\n"
  for _, argument in ipairs(command.arguments or {}) do
    lines[#lines + 1] = ("- `%s`: %s"):format(argument[1]:upper(), argument[2])
  end
  add_flags(flags.of(command))
  lines[#lines + 1] = "\nFor example:\n\n    " .. command.example:gsub("\n *", "\n    ")
end
write_page("commands.md", table.concat(lines, "\n"))

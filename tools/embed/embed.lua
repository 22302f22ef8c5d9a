-- Compiles Lua modules into a C file of bytecode, with memlab.reference from their annotations.
-- Usage: luajit embed.lua OUTPUT.c ANNOTATIONS.lua... NAME=FILE...
-- A FILE that is not Lua becomes a module that is its text.
local gather_reference = dofile((arg[0]:gsub("embed%.lua$", "reference.lua")))

local OWN_CHUNK = "=[memlab] " -- MLUA_OWN_CHUNK

---@param path string
---@return string
local function read(path)
  local file = assert(io.open(path, "rb"))
  local content = file:read "*a"
  file:close()
  return content
end

local arrays, rows, sources = {}, {}, {}

---@param name string
---@param source string
local function embed(name, source)
  local bytecode = string.dump(assert(loadstring(source, OWN_CHUNK .. name)))
  local bytes = bytecode:gsub(".", function(byte)
    return byte:byte() .. ","
  end)
  local array = "module_" .. #arrays
  arrays[#arrays + 1] = ("static const unsigned char %s[] = {%s};\n"):format(array, bytes)
  rows[#rows + 1] = ("  {%q, %s, sizeof %s},\n"):format(name, array, array)
end

for position = 2, #arg do
  local name, path = arg[position]:match "^([%w_.]+)=(.*)$"
  local content, is_lua = read(path or arg[position]), arg[position]:find "%.lua$"
  sources[#sources + 1] = is_lua and content or nil
  if name then
    embed(name, is_lua and content or ("return %q"):format(content))
  end
end
embed("memlab.reference", gather_reference(table.concat(sources, "\n")))

local output = assert(io.open(arg[1], "w"))
assert(
  output:write(
    '#include "native/binding.h"\n',
    table.concat(arrays),
    "const mlua_embedded_module mlua_embedded_modules[] = {\n",
    table.concat(rows),
    "  {0},\n};\n"
  )
)
assert(output:close())

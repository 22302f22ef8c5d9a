-- Writes the public API's annotations, with no code, as a library for lua-language-server.
-- Usage: luajit luacats.lua FOLDER SOURCE.lua...
local NAME = "memlab[%w.]*%f[%W]"

---@class manual.Type A class, which several files may add to, or an alias.
---@field heading string
---@field fields string[]
---@field variable string?
---@field functions string[]

---@type table<string, manual.Type>
local types = {}

---@param name string
---@param comment string
---@return manual.Type
local function declare(name, comment)
  local joined
  repeat -- A field's description may go on in the next lines.
    comment, joined = comment:gsub("(@field [^\n]*)\n%-%-%-([^@])", "%1 %2")
  until joined == 0
  local heading = comment:gsub("%-%-%-@field [^\n]*\n", "")
  types[name] = types[name] or { heading = heading, fields = {}, functions = {} }
  for field in comment:gmatch "%-%-%-@field [^\n]*\n" do
    if not field:find "^%-%-%-@field package " then
      table.insert(types[name].fields, field)
    end
  end
  return types[name]
end

---@param path string
local function gather(path)
  local type_of, comment = {}, ""
  for line in (assert(io.open(path)):read "*a" .. "\n"):gmatch "[^\n]*\n" do
    local alias = line:match("^%-%-%-@alias (" .. NAME .. ")")
    local class = comment:match("%-%-%-@class (" .. NAME .. ")")
    local owner, signature = line:match "^function ([%w_]+)([.:]%l[%w_]*%b())"
    if alias then
      declare(alias, comment .. line)
    elseif class and not line:find "^%-%-%-" then
      type_of[line:match "^local ([%w_]+) =" or ""] = declare(class, comment)
    elseif type_of[owner] and not comment:find "duplicate%-set%-field" then
      local declared = type_of[owner]
      declared.variable = declared.variable or owner
      local stub = ("\n%sfunction %s%s end\n"):format(comment, declared.variable, signature)
      table.insert(declared.functions, stub)
    end
    comment = line:find "^%-%-%-" and not alias and comment .. line or ""
  end
end

local is_written = {}

---Writes a type, and then each that it names.
---@param name string
---@param file file*
local function write_type(name, file)
  local declared = types[name]
  if not declared or is_written[name] then
    return
  end
  is_written[name] = true
  local text = declared.heading
    .. table.concat(declared.fields)
    .. (declared.variable and ("local %s = {}\n"):format(declared.variable) or "")
    .. table.concat(declared.functions)
  assert(file:write("\n", text))
  for named in text:gmatch(NAME) do
    write_type(named, file)
  end
end

---@param module string Also the name of its class.
---@param ... string Types that no function of it names.
local function write_module(module, ...)
  local file = assert(io.open(("%s/%s.lua"):format(arg[1], (module:gsub("%.", "/"))), "w"))
  assert(file:write(("---@meta %s\n"):format(module)))
  for _, name in ipairs { module, ... } do
    write_type(name, file)
  end
  assert(file:write(("\nreturn %s\n"):format(types[module].variable)))
  assert(file:close())
end

for position = 2, #arg do
  gather(arg[position])
end
write_module("memlab", "memlab.PolicyPool")
write_module("memlab.workloads", "memlab.Graph")

-- What the public headers declare, as the C compiler sees it.
local shell = require "spec.support.shell"

local headers = {
  cc = "cc -std=c11 -D_DEFAULT_SOURCE -I" .. shell.quote(shell.root .. "/runtime/include"),
  STRUCT = "typedef struct (ml_[%w_]+) (%b{})",
}

local function output_of(command, input)
  local result = shell.run(command, nil, input)
  assert(result.status == 0, result.stderr)
  return result.stdout
end

function headers.preprocess(source)
  return output_of(headers.cc .. " -E -P -x c -", source)
end

-- The names in one declaration: `uint64_t a, b[4]`, or `void (*hook)(void *state)`.
function headers.field_names(declaration)
  local names = { declaration:match "%(%*([%w_]+)%)" }
  if not names[1] then
    for name in (declaration:gsub("%b[]", "") .. ","):gmatch "([%w_]+)%s*," do
      names[#names + 1] = name
    end
  end
  return names
end

local INCLUDE = "#include <memlab/memlab.h>\n"
headers.text = headers.preprocess(INCLUDE)

-- Each exported function's or variable's declaration, by name.
headers.exports = {}
for declaration in headers.text:gmatch 'visibility%("default"%)%)%)([^;]*;)' do
  headers.exports[declaration:match "(ml_[%w_]+)[(;]"] = declaration
end

-- A struct can grow unless it is part of another, or a function takes it without its size.
function headers.can_grow(struct)
  local name = "%f[%w_]" .. struct .. "%f[^%w_]"
  for _, body in headers.text:gmatch(headers.STRUCT) do
    if body:find(name .. " [^*]") then
      return false
    end
  end
  for export, declaration in pairs(headers.exports) do
    local is_sized = export:find "_sized$" and declaration:find(name .. " %*[%w_]+,%s+size_t ")
    if declaration:find(name) and not is_sized then
      return false
    end
  end
  return true
end

-- A line for each struct, enum and export: its name, a struct's size, and `member=number`s, where
-- a field's number is its offset and its size.
function headers.interface()
  local lines = { INCLUDE, "#include <stdio.h>\nint main(void) {" }
  local function add(format, ...)
    lines[#lines + 1] = format:format(...)
  end
  for struct, body in headers.text:gmatch(headers.STRUCT) do
    add('{ typedef %s type; printf("%s %%zu", sizeof(type));', struct, struct)
    for declaration in body:gmatch "([^;]*);" do
      for _, name in ipairs(headers.field_names(declaration)) do
        add('printf(" %s=%%zu+%%zu", offsetof(type, %s), sizeof(type){0}.%s);', name, name, name)
      end
    end
    add 'puts(""); }'
  end
  for enum, body in headers.text:gmatch "typedef enum (ml_[%w_]+) (%b{})" do
    add('printf("%s");', enum)
    for name in body:gmatch "ML_[%w_]+" do
      add('printf(" %s=%%d", %s);', name, name)
    end
    add 'puts("");'
  end
  for export in pairs(headers.exports) do
    add('puts("%s");', export)
  end
  add "}"
  return output_of(headers.cc .. " -x c - && ./a.out | LC_ALL=C sort", table.concat(lines, "\n"))
end

return headers

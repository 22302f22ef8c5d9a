-- What lets a program that was built against another version of libmemlab run on this one.
require "spec.support.text"
local build = require "spec.support.build"
local shell = require "spec.support.shell"
local tablex = require "pl.tablex"
local utils = require "pl.utils"

if build.is_sanitized then
  pending "a sanitized library is not one that programs link"
  return
end

local headers = require "spec.support.headers"
local library = shell.quote(build.folder .. "/libmemlab.so")

local function succeeds(command, files)
  local result = shell.run(command, files)
  assert.equal(0, result.status, command .. "\n" .. result.stdout .. result.stderr)
  return result.stdout
end

local function set_of(text, pattern)
  local set = {}
  for word in text:gmatch(pattern) do
    set[word] = true
  end
  return set
end

describe("libmemlab", function()
  it("has a soname", function()
    assert.matches("SONAME +libmemlab%.so%.0\n", succeeds("objdump -p " .. library))
  end)

  it("exports what its headers declare, all of it named ml_, and nothing else", function()
    local exported = set_of(succeeds("nm -D --defined-only " .. library), "(%S+)\n")
    assert.is_true(exported.ml_alloc_sized)
    for name in pairs(headers.exports) do
      assert(exported[name], name .. " is not exported")
    end
    for name in pairs(exported) do
      assert(name:find "^ml_" and headers.exports[name], name .. " is exported")
    end
  end)

  it("says which of its structs cannot grow", function()
    local rules = assert(utils.readfile "runtime/include/memlab/memlab.h")
    local fixed = {}
    for struct in headers.text:gmatch(headers.STRUCT) do
      fixed[struct] = not headers.can_grow(struct) or nil
    end
    assert.same(set_of(rules:match "never grow:(.-)%.", "ml_[%w_]+"), fixed)
  end)

  -- At a release, the file is replaced with what headers.interface() gives.
  it("keeps the last release's functions, constants and fields", function()
    local now = {}
    for name, members in headers.interface():gmatch "(%S+)([^\n]*)\n" do
      now[name] = members .. " "
    end
    for line in io.lines "spec/fixtures/released-abi.txt" do
      local name, size, members = line:match "^(%S+) ?(%d*)(.*)"
      assert(now[name], name .. " is gone")
      local released = set_of(members, "%S+")
      for member in pairs(released) do
        assert.contains(now[name], " " .. member .. " ")
      end
      -- An older caller's padding may hold anything, and a field there would not show in a size.
      for member, offset in now[name]:gmatch "(%S+=(%d+)%+%d+)" do
        local is_past_end = headers.can_grow(name) and tonumber(offset) >= tonumber(size)
        assert(released[member] or is_past_end, ("%s cannot gain %s"):format(name, member))
      end
    end
  end)
end)

describe("a program that passes every struct", function()
  local source = assert(utils.readfile "spec/library/other_caller.c")

  -- `change` gives each struct that can grow other declarations. Returns the functions called.
  local function runs(prelude, change)
    local program = headers.preprocess(prelude .. source):gsub(headers.STRUCT, function(name, body)
      if headers.can_grow(name) then
        local declarations = change(utils.split(body:match "^{(.*);", ";"), name)
        return ("typedef struct %s {%s;}"):format(name, table.concat(declarations, ";"))
      end
    end)
    local link = ("cc caller.i %s -Wl,-rpath,%s"):format(library, shell.quote(build.folder))
    return set_of(succeeds(link .. " && ./a.out && nm -u a.out", { ["caller.i"] = program }), "%S+")
  end

  -- By the program, through its results and variables of that type.
  local function fields_used(struct)
    local used = {}
    for line in source:gmatch("ASK%(" .. struct .. ",[^;]*") do
      tablex.update(used, set_of(line, "got%->([%w_]+)"))
    end
    for variable, rest in source:gmatch(struct .. " %*([%w_]+)(.-)\n}") do
      tablex.update(used, set_of(rest, "%f[%w_]" .. variable .. "%->([%w_]+)"))
    end
    return used
  end

  it("runs when it was built with the shortest structs that it could have been", function()
    local called = runs("", function(declarations, struct)
      local used, kept = fields_used(struct), 1
      for position, declaration in ipairs(declarations) do
        for _, name in ipairs(headers.field_names(declaration)) do
          kept = used[name] and position or kept
        end
      end
      assert(kept < #declarations or not source:find(struct .. "%W"), struct .. " is no shorter")
      return { unpack(declarations, 1, kept) }
    end)
    for name in pairs(headers.exports) do
      assert(called[name] or not name:find "_sized$", "other_caller.c does not call " .. name)
    end
  end)

  it("runs when it was built with longer ones", function()
    runs("#define HAS_NEWER_FIELD\n", function(declarations)
      table.insert(declarations, "uint64_t newer_field")
      return declarations
    end)
  end)
end)

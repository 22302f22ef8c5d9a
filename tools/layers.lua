#!/usr/bin/env -S luajit -joff
-- Checks the sources against the layers in docs/architecture.md, and exits 1 if one breaks them.
-- Usage: tools/layers.lua [ROOT]
local dir = require "pl.dir"
local path = require "pl.path"
local stringx = require "pl.stringx"
local utils = require "pl.utils"

---A file may use its own layer and those before it. It is in that of its longest prefix here.
local LAYERS = {
  { "runtime/include/" },
  { "runtime/core/" },
  { "runtime/plan/" },
  { "runtime/backend/" },
  { "runtime/pool/", "runtime/pool/policy/policy.h" }, -- The interface by which it calls a policy.
  { "runtime/pool/policy/" },
  { "runtime/device/" },
  { "runtime/profile/" },
  { "runtime/bounce/" },
  { "runtime/managed/" },
  { "runtime/trace/" },
  { "runtime/format/" },
  { "runtime/replay/" },
  { "runtime/analysis/" },
  { "bindings/cuda/" },
  { "bindings/lua/" },
  { "app/memlab/", "app/memlab/policy/" },
  { "app/memlab/api/" },
  { "app/memlab/job/" },
  { "app/memlab/analysis/" },
  { "app/memlab/view/" },
  { "app/memlab/init.lua", "app/memlab/analysis/init.lua" }, -- What `require "memlab"` loads.
  { "app/memlab/workloads/" },
  { "app/memlab/spec/", "app/memlab/busted.lua" },
  { "app/memlab/cli/", "app/main/", "app/supervisor/" },
}

---The first layer that may print or exit.
local COMMANDS = "app/memlab/cli/"

---Files before that layer that name a standard stream or an exit, and why they may.
local EXCUSED = {
  ["bindings/cuda/process.c"] = "ends a captured process that is refused",
  ["bindings/lua/system/terminal.c"] = "asks for a terminal and its size, and draws its last line",
  ["bindings/lua/system/workers.c"] = "gives a worker its standard streams",
  ["bindings/lua/system/supervisor.c"] = "gives a captured command its standard streams",
  ["runtime/core/error.h"] = "aborts a debug build at a broken invariant",
  ["runtime/core/output_file.c"] = "flushes standard output if the path is /dev/stdout",
  ["runtime/analysis/steps.c"] = "writes to standard output if the path is -",
  ["bindings/lua/native/json.c"] = "prints for the commands, so that the text is never held whole",
  ["app/memlab/warnings.lua"] = "is the one way to warn",
  ["app/memlab/progress.lua"] = "erases its line before others print",
  ["app/memlab/job/capture/process.lua"] = "passes on what a captured command prints",
  ["app/memlab/api/experiment.lua"] = "catches a script's os.exit",
}

---The pytorch policy's name as a string, its descriptor, its private headers and its traits.
local PYTORCH = { "[\"']pytorch[\"']", "ml_pytorch_policy", "policy[/.]pytorch" }

---Where they may stand: its own files, its file format, and the registries.
local PYTORCH_HOMES = {
  "runtime/pool/policy/pytorch/",
  "runtime/pool/policy/registry.c",
  "runtime/format/snapshot/",
  "runtime/format/formats.h",
  "app/memlab/policy/pytorch.lua",
  "app/memlab/policy/pytorch_pinned.lua",
  "app/memlab/policy/init.lua",
}

---@class Language
---@field use string Captures the name of what a line includes or requires.
---@field files fun(name: string, folder: string): string[] Where that may be.
---@field prose string[] Comments, and text of many lines.
---@field loud string[] What prints or exits.

---@type table<string, Language>
local LANGUAGES = {}

LANGUAGES[".c"] = {
  use = '#%s*include%s*["<]([^">]+)',
  files = function(name, folder)
    local files = {}
    for position, root in ipairs { folder, "runtime/include", "runtime", "bindings/lua", "app" } do
      files[position] = path.normpath(root .. "/" .. name)
    end
    return files
  end,
  prose = { "^/%*.-%*/", "^//[^\n]*" },
  loud = utils.split [[stdout stderr STDOUT_FILENO STDERR_FILENO printf%( vprintf%( puts%( putchar%(
    perror%( exit%( _exit%( _Exit%( quick_exit%( abort%( assert%(]],
}
LANGUAGES[".h"] = LANGUAGES[".c"]

LANGUAGES[".lua"] = {
  use = "require[%s(,]*[\"']([%w_.]+)[\"']",
  files = function(name)
    local stem = "app/" .. name:gsub("%.", "/")
    return { stem .. ".lua", stem .. "/init.lua" }
  end,
  prose = { "^%[(=*)%[.-%]%1%]", "^%-%-%[(=*)%[.-%]%1%]", "^%-%-[^\n]*" },
  loud = { 'print%s*[("{]', "io%.stdout", "io%.stderr", "io%.write", "os%.exit" },
}

local STRINGS = { '^"[^"\n]*"', "^'[^'\n]*'" }

---@param text string
---@param at integer
---@param patterns string[]
---@return integer? last
local function end_of_any(text, at, patterns)
  for _, pattern in ipairs(patterns) do
    local _, last = text:find(pattern, at)
    if last then
      return last
    end
  end
end

---The lines of some source, without its prose, and again with its strings emptied too.
---@param source string
---@param language Language
---@return string[] with_strings
---@return string[] without
local function lines_of(source, language)
  local text, with_strings, without, at = source:gsub("\\[^\n]", "_"), {}, {}, 1
  while at <= #text do
    local prose, quoted = end_of_any(text, at, language.prose), end_of_any(text, at, STRINGS)
    local last = prose or quoted or end_of_any(text, at, { "^.[^\"'/[-]*" })
    local piece = text:sub(at, last)
    with_strings[#with_strings + 1] = prose and piece:gsub("[^\n]", "") or piece
    without[#without + 1] = quoted and '""' or with_strings[#with_strings]
    at = last + 1
  end
  return utils.split(table.concat(with_strings), "\n"), utils.split(table.concat(without), "\n")
end

---@param file string
---@return integer?
local function layer_of(file)
  local found, longest = nil, 0
  for layer, prefixes in ipairs(LAYERS) do
    for _, prefix in ipairs(prefixes) do
      if #prefix > longest and stringx.startswith(file, prefix) then
        found, longest = layer, #prefix
      end
    end
  end
  return found
end

local status = 0

---@param file string
---@param line integer
---@param problem string A format, of the rest.
local function report(file, line, problem, ...)
  io.stderr:write(("%s:%d: %s\n"):format(file, line, problem:format(...)))
  status = 1
end

---@param file string
---@param language Language
---@param layer integer
local function check(file, language, layer)
  local lines, without_strings = lines_of(assert(utils.readfile(file)), language)
  local is_command = layer >= layer_of(COMMANDS)
  local loud = (is_command or EXCUSED[file]) and {} or language.loud
  local policy_names = stringx.startswith(file, PYTORCH_HOMES) and {} or PYTORCH
  for number, line in ipairs(lines) do
    for name in line:gmatch(language.use) do
      if file:find "^runtime/" and path.basename(name):find "^la?u[ax]" then
        report(file, number, "includes %s, but the runtime has no Lua in it", name)
      elseif name == "memlab.process" and not is_command then
        report(file, number, "requires memlab.process, but only commands may steer the process")
      end
      for _, used in ipairs(language.files(name, path.dirname(file))) do
        if path.isfile(used) and (layer_of(used) or 0) > layer then
          report(file, number, "uses %s, of a later layer", used)
        end
      end
    end
    for _, pattern in ipairs(policy_names) do
      if line:find(pattern) then
        report(file, number, "names the pytorch policy, which should bring this itself")
      end
    end
    for _, pattern in ipairs(loud) do
      local found = without_strings[number]:match("%f[%w_.:]" .. pattern)
      if found then
        report(file, number, "has %s, but only commands print or exit", found:match "[%w_.]+")
      end
    end
  end
end

assert(path.chdir(arg[1] or "."))
for _, folder in ipairs { "runtime", "bindings", "app" } do
  for _, file in ipairs(dir.getallfiles(folder):sort()) do
    local language, layer = LANGUAGES[path.extension(file)], layer_of(file)
    if language and layer then
      check(file, language, layer)
    elseif language then
      report(file, 1, "is in no layer")
    end
  end
end
os.exit(status)

-- Fingerprints of workloads and policies, which change when a row would have to be run again.
local is_lua = require("memlab.analysis.scripts").is_script
local json = require "memlab.json"
local modules = require "memlab.modules"
local native = require "memlab.native"

local internal = native.internal

local sources = {}

---A pattern for `find_files` that matches only this text.
---@param text string
---@return string
function sources.literal(text)
  return (text:gsub("[*?[\\]", "\\%0"))
end

---@param list string[]
---@param more string[]
local function append_all(list, more)
  table.move(more, 1, #more, #list + 1, list)
end

---@param path string
---@return string?
local function content_of(path)
  local file = internal.file_stamp(path) and io.open(path, "rb")
  local content = file and file:read "*a"
  if file then
    file:close()
  end
  return content
end

---Whether the code asks for a module or a file by a name that it works out as it runs.
---@param code string
---@return boolean
local function computes_a_name(code)
  for _, loader in ipairs { "require", "dofile", "loadfile" } do
    local call = "%f[%w_]" .. loader .. "%s*"
    if
      code:find(call .. "[,(]%s*[%a_(]") or code:find(call .. "[,(]%s*[\"'][^\"']*[\"']%s*%.%.")
    then
      return true
    end
  end
  return false
end

---The files that a string in some code could name, as a path or as a module.
---@param name string
---@param folder string That of the script or the policy.
---@return string[]
local function files_called(name, folder)
  if is_lua(name) then
    return { name, folder .. "/" .. name }
  end
  local files = {}
  local search_path =
    table.concat({ modules.search_path(folder), modules.search_path ".", package.path }, ";")
  for template in search_path:gmatch "[^;]+" do
    files[#files + 1] = package.searchpath(name, template)
  end
  return files
end

---@param folder string
---@return string[]
local function files_near(folder)
  local files = {}
  for _, root in ipairs { sources.literal(folder), "." } do
    for _, depth in ipairs { "/", "/*/", "/*/*/" } do
      append_all(files, internal.find_files(root .. depth .. "*.lua"))
    end
  end
  return files
end

---A Lua file, and all that it may load: each file that a string in one of them names, and where
---that cannot be all, those nearby.
---@param path string
---@return table<string, integer> checksums By path.
local function checksums_from(path)
  local folder, waiting = modules.folder_of(path), { path }
  local checksums, names, has_looked_around = {}, {}, false
  while waiting[1] do
    local file = table.remove(waiting)
    local code = not checksums[file] and content_of(file)
    if code then
      checksums[file] = internal.checksum(code)
      for name in code:gmatch "[\"'[]([%w_./%-\128-\255]+)%f[\"'%]]" do
        append_all(waiting, names[name] and {} or files_called(name, folder))
        names[name] = true
      end
      if not has_looked_around and computes_a_name(code) then
        append_all(waiting, files_near(folder))
        has_looked_around = true
      end
    end
  end
  return checksums
end

---Of a recording, or of a Lua file with what it may load. Nil for what is not a regular file.
---@param path string
---@return string?
function sources.fingerprint(path)
  local stamp = internal.file_stamp(path)
  if not stamp or not is_lua(path) then
    return stamp
  end
  return ("%s %d"):format(path, internal.checksum(json.encode(checksums_from(path))))
end

return sources

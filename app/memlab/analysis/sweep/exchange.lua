-- The shared folder through which a sweep and its tasks meet. It may be on NFS, so each file has
-- one writer and appears whole, nothing is locked, and no name is used by two jobs.
--
--   manifest         The job's name and what it is for.
--   job              Its id, from sbatch.
--   TASK.log         What a task printed.
--   NAME/task.sh     The batch script. It, or the manifest, marks the folder as memlab's.
--   NAME/TASK.plan   A task's points.
--   NAME/N.FIELD     A result: the statistics or the needs of point N.
--
-- The manifest, a plan or a result is a line as the journal has them, whose key is the file's own
-- name. One that is damaged or under another name counts as missing.
local file_name = require("memlab.text").file_name
local journals = require "memlab.analysis.sweep.journal"
local json = require "memlab.json"
local native = require "memlab.native"
local sources = require "memlab.sources"
local tables = require "memlab.tables"

local internal = native.internal

local exchange = {}

---How much of a file tells it from another of its size.
local FINGERPRINT_BYTES = 2 ^ 24

---@alias memlab.ResultField "statistics"|"needs"

---@class memlab.TaskResult
---@field figures table
---@field key string? In the journal, if it is to be kept there.
---@field inputs memlab.Inputs As the node saw them.
---@field fingerprints table<string, string> Of those.

---@param path string
---@return string?
function exchange.read_text(path)
  local file = io.open(path, "rb")
  local content = file and file:read "*a"
  if file then
    file:close()
  end
  return content
end

---The end of a file, which may be of any size.
---@param path string
---@param bytes integer
---@return string
function exchange.read_end(path, bytes)
  local file = io.open(path, "rb")
  if not file then
    return ""
  end
  file:seek("set", math.max((file:seek "end" or 0) - bytes, 0))
  local content = file:read(bytes)
  file:close()
  return content or ""
end

---@param path string
---@return any value Nil if it is not there yet.
function exchange.read(path)
  local name, value = journals.decode_line(exchange.read_text(path) or "")
  return name == file_name(path) and value or nil
end

---@param path string
---@param value table
function exchange.write(path, value)
  internal.write_file(path, journals.encode_line(file_name(path), value))
end

---If the manifest is damaged, the job's name is still known, so it can be cancelled and its rows
---kept.
---@param folder string
---@return memlab.JobManifest? manifest Nil if the folder is not memlab's.
function exchange.read_manifest(folder)
  -- In this order, since a sweep that is submitting writes the script last.
  local script = internal.find_files(sources.literal(folder) .. "/memlab-*/task.sh")[1] or ""
  local manifest = exchange.read(folder .. "/manifest")
  if type(manifest) ~= "table" then
    manifest = { name = script:match "([^/]*)/task%.sh$", results = 0, time = 0 }
  end
  return tostring(manifest.name):find "^memlab%-%d+$" and manifest or nil
end

---@param number integer
---@param field memlab.ResultField
---@return string
function exchange.result_name(number, field)
  return ("%d.%s"):format(number, field)
end

---@param folder string
---@return string[] names
function exchange.result_names(folder)
  return tables.map(internal.find_files(sources.literal(folder) .. "/*"), function(path)
    return path:match "/(%d+%.statistics)$" or path:match "/(%d+%.needs)$"
  end)
end

---@param folder string
---@return string[] paths
function exchange.logs(folder)
  return internal.find_files(sources.literal(folder) .. "/[0-9]*.log")
end

---@type table<string, string>
local fingerprints = {}

---What copies of a file on two machines have in common, though their stamps differ.
---@param path string
---@return string
local function fingerprint(path)
  local stamp = internal.file_stamp(path)
  local key = stamp and stamp .. path or ""
  local file = stamp and not fingerprints[key] and io.open(path, "rb")
  if file then
    local size = file:seek "end" or 0
    file:seek "set"
    local head = file:read(math.min(size, FINGERPRINT_BYTES)) or ""
    file:close()
    fingerprints[key] = ("%.0f %.0f"):format(size, internal.checksum(head))
  end
  return fingerprints[key] or ""
end

---@param path string
---@param figures table
---@param key string?
---@param files_read memlab.Inputs
function exchange.write_result(path, figures, key, files_read)
  local seen = {}
  for file in pairs(files_read) do
    seen[file] = fingerprint(file)
  end
  local files = json.escape { inputs = files_read, fingerprints = seen }
  exchange.write(path, tables.copy(files, { figures = figures, key = key }))
end

---@param stamp string
---@return number seconds
local function changed_at(stamp)
  return tonumber(stamp:match "%S+$") or 0
end

---Where a node has its own copy of an input, the result gets the stamp of this machine's.
---@param path string
---@param submitted string The stamp of a file that was written as the job was submitted.
---@return memlab.TaskResult? result Nil if it is not there yet.
---@return string? unshared An input that has not changed here, and is otherwise on the node.
function exchange.read_result(path, submitted)
  local result = exchange.read(path)
  if not result then
    return nil
  end
  result.inputs, result.fingerprints =
    json.unescape(result.inputs), json.unescape(result.fingerprints)
  for _, file in ipairs(tables.sorted_keys(result.inputs)) do
    local own = internal.file_stamp(file)
    if own and own ~= result.inputs[file] and changed_at(own) <= changed_at(submitted) then
      if fingerprint(file) ~= result.fingerprints[file] then
        return result, file
      end
      result.inputs[file] = own
    end
  end
  return result
end

return exchange

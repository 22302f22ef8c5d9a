-- Feeds a job's requests through the Lua API. The file has one a line: `a ID BYTES STREAM`
-- allocates, `f ID` frees, `e` releases the cache and `p` resets the peaks. Blank lines and those
-- that start with # are skipped.
--
--   memlab run --policy pytorch scripts/requests.lua job.trace
local ml = require "memlab"

local path = arg[1] or error("name a file of requests after the script", 0)
local gpu = ml.device()
local blocks, streams = {}, { ["0"] = gpu:default_stream() }
local ops, requests = {}, 0

function ops.a(id, bytes, stream)
  assert(not blocks[id], "the id is already in use")
  streams[stream] = streams[stream] or gpu:stream()
  blocks[id] = gpu:alloc(bytes, { stream = streams[stream] })
end

function ops.f(id)
  gpu:free(assert(blocks[id], "the id is not in use"))
  blocks[id] = nil
end

function ops.e()
  gpu:release_cached_memory()
end

function ops.p()
  gpu:reset_peak_memory_stats()
end

local NUMBER = "%s+0*(%d+)"
local FIELDS = { a = NUMBER:rep(3), f = NUMBER, e = "", p = "" }

local function play(line)
  local op = line:match "^%s*(%S)"
  if op and op ~= "#" then
    local pattern = FIELDS[op] and "^%s*" .. op .. FIELDS[op] .. "%s*$"
    assert(pattern and line:find(pattern), "expected `a ID BYTES STREAM`, `f ID`, `e` or `p`")
    ops[op](line:match(pattern))
    requests = requests + 1
  end
end

-- Read whole, since io.lines drops text after a NUL. Some editors start with a byte order mark.
local file = assert(io.open(path, "rb"))
local text = assert(file:read "*a"):gsub("^\239\187\191", "")
file:close()

local number = 0
for line in text:gsub("\r\n?", "\n"):gmatch "([^\n]*)\n?" do
  number = number + 1
  ml.scope(("%s:%d"):format(path, number), function()
    play(line)
  end)
end
ml.result("requests", requests)

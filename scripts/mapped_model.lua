-- A model adopted in place from a mapped file, beside one that is copied in. Both weigh the same on
-- the pool; they differ in time to load and, on a discrete card, in the device memory left.
--
--   memlab run scripts/mapped_model.lua --arg file=model.safetensors
local ml = require "memlab"

local p = ml.params { file = "", size = "512MiB", chunk = "64MiB", unified = false }
assert(ml.size(p.chunk) > 0, "chunk must be more than 0 bytes")

local mapped = ml.device { name = "mapped", unified = p.unified }
local source = p.file ~= "" and p.file or { size = p.size }
local size = mapped:adopt(source, { tag = "weights" }):size()

local copied = ml.device { name = "copied", unified = p.unified }
local weights, stream = copied:alloc(size, { tag = "weights" }), copied:default_stream()
local chunk = math.min(ml.size(p.chunk), size)
local staging = ml.host():alloc(chunk, { tag = "staging" })
local start = ml.now()
for offset = 0, size - 1, chunk do
  stream:copy(weights, staging, { to_offset = offset, size = math.min(chunk, size - offset) })
end
stream:synchronize()
ml.host():free(staging)

ml.result("copy_time_ns", ml.now() - start)
for _, gpu in ipairs { mapped, copied } do
  ml.result(gpu:name() .. "_device_free_bytes", gpu:memory_stats().device_free_bytes)
end

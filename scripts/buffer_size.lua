-- A file read into a block through bounce buffers of each size in turn. Small buffers make many
-- slow copies, and those larger than a task only hold more memory.
--
--   memlab run scripts/buffer_size.lua --arg file=weights.bin --arg policy=page_aligned_pinned
local ml = require "memlab"

local p = ml.params {
  file = "", -- Without one, a file of `size` zeros is made.
  size = "256MiB",
  buffer_sizes = { "16KiB", "64KiB", "256KiB", "1MiB", "4MiB", "16MiB", "64MiB" },
  task_size = "40MB",
  threads = 4,
  policy = "pinned",
}

local function sweep(path)
  local file = assert(io.open(path, "rb"))
  local size = file:seek "end"
  file:close()

  local gpu, pool, rows = ml.device(), ml.bounce.pool(p.policy), {}
  local block = gpu:alloc(size, { tag = "file" })
  for _, buffer_size in ipairs(p.buffer_sizes) do
    ml.bounce.set_buffer_size(buffer_size)
    pool:clear()
    pool:reset_stats()
    local options = { policy = p.policy, task_size = p.task_size, threads = p.threads }
    local transfer = gpu:read_file(block, path, options)
    table.insert(rows, {
      buffer = ml.format_size(buffer_size),
      buffers = transfer.buffers,
      copies = transfer.copies,
      held_bytes = pool:stats().peak_held_bytes,
      throughput_gb_per_s = transfer.bytes / math.max(transfer.time_ns, 1),
    })
  end
  ml.result("by_buffer_size", rows)
end

if p.file ~= "" then
  return sweep(p.file)
end
local path = os.tmpname()
local succeeded, problem = pcall(function()
  local file = assert(io.open(path, "wb"))
  assert(file:seek("set", math.max(ml.size(p.size), 1) - 1) and file:write "\0" and file:close())
  sweep(path)
end)
os.remove(path)
if not succeeded then
  error(problem, 0)
end

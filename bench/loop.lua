-- memlab run loop.lua CAPACITY PASSES SIZE...
-- Each pass allocates a block of every size, then frees them all. Prints the time of one call.
local ml = require "memlab"

local numbers = {}
for i, word in ipairs(arg) do
  numbers[i] = assert(tonumber(word), "every argument must be a number")
end
local capacity, passes, sizes = numbers[1], numbers[2], { unpack(numbers, 3) }

local gpu = ml.device { backend = "sim", policy = "caching", capacity = capacity }
ml.set_current_device(ml.device { backend = "host" }) -- For its clock, which is the real one.

local function run()
  local blocks = {}
  for _ = 1, passes do
    for i = 1, #sizes do
      blocks[i] = gpu:alloc(sizes[i])
    end
    for i = 1, #sizes do
      gpu:free(blocks[i])
    end
  end
end

run() -- To warm up, as the oracle does.
local before, start = gpu:memory_stats(), ml.now()
run()
local elapsed, after = ml.now() - start, gpu:memory_stats()

local ops = after.num_allocs - before.num_allocs + after.num_frees - before.num_frees
ml.result("timing", { ops = ops, median_ns = elapsed / ops, num_ooms = after.num_oom })

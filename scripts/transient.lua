-- How much does one step need beyond what is always there? A reset before each op shows that op's
-- transient, while the scopes and the measurement around them still see the whole step.
--
--   memlab run scripts/transient.lua --arg length=8192
local ml = require "memlab"

local p = ml.params { batch = 4, length = 2048, hidden = 4096, heads = 32 }
local gpu = ml.device()
local hidden = { p.batch, p.length, p.hidden }

gpu:alloc(ml.sizeof("f16", { 12, p.hidden, p.hidden }), { tag = "weights" })

-- Runs an op that needs a temporary to make its output, and returns the output.
local function op(name, temporary_shape, flops)
  return ml.scope(name, { dtype = "f16", shape = hidden, flops = flops }, function()
    gpu:reset_peak_memory_stats()
    local before = gpu:memory_stats().requested_bytes
    local temporary = gpu:alloc(ml.sizeof("f16", temporary_shape), { tag = name })
    local output = gpu:alloc(ml.sizeof("f16", hidden), { tag = "outputs" })
    gpu:free(temporary)
    ml.result(name .. "_transient_bytes", gpu:memory_stats().peak_requested_bytes - before)
    return output
  end)
end

local function step()
  local tokens = p.batch * p.length
  op("attention", { p.batch, p.heads, p.length, p.length }, 4 * tokens * p.length * p.hidden)
  op("mlp", { tokens, 4 * p.hidden }, 16 * tokens * p.hidden ^ 2)
  gpu:free_all { tag = "outputs" }
end

ml.profile(function()
  local measured = gpu:measure(ml.scope, "step", step)
  ml.result("step_transient_bytes", measured.transient_bytes)
end)

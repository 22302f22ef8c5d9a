-- One training step of a transformer, in mixed precision with Adam. Who holds the peak, and what
-- does checkpointing save?
--
--   memlab run scripts/train_step.lua --arg batch=16 --arg checkpoint=true
local ml = require "memlab"
local workloads = require "memlab.workloads"

local p = ml.params { model = "gpt2", batch = 8, length = 1024, checkpoint = false }
local gpu, model = ml.device(), workloads.model(p.model)

local function allocate(tensors, tag)
  local blocks = {}
  for i, tensor in ipairs(tensors) do
    blocks[i] = gpu:alloc(tensor.bytes, { tag = tag })
  end
  return blocks
end

local function free(blocks)
  for _, block in ipairs(blocks) do
    gpu:free(block)
  end
end

allocate(model:weights "bf16", "weights")
allocate(model:weights "bf16", "gradients")
for _ = 1, 3 do -- A full-precision copy of the weights, and Adam's two moments.
  allocate(model:weights "f32", "optimizer")
end

local inner = model:layer_activations("bf16", p.batch, p.length)
local input = table.remove(inner, 1)
local logits_bytes = ml.sizeof("f32", { p.batch, p.length, model.vocabulary })
local inputs, saved = {}, {}

ml.profile(function()
  ml.scope("forward", function()
    for layer = 1, model.layers do
      inputs[layer] = gpu:alloc(input.bytes, { tag = "activations" })
      saved[layer] = allocate(inner, "activations")
      if p.checkpoint then
        free(saved[layer])
      end
    end
  end)

  ml.scope("loss", function()
    gpu:free(gpu:alloc(logits_bytes, { tag = "logits" }))
  end)

  ml.scope("backward", function()
    for layer = model.layers, 1, -1 do
      free(p.checkpoint and allocate(inner, "activations") or saved[layer])
      gpu:free(inputs[layer])
    end
  end)
end)

-- The same peak in closed form: 16 bytes a parameter, and what the forward pass keeps.
local inner_bytes = 0
for _, tensor in ipairs(inner) do
  inner_bytes = inner_bytes + tensor.bytes
end
local kept = model.layers * input.bytes
  + (
    p.checkpoint and math.max(inner_bytes, logits_bytes)
    or model.layers * inner_bytes + logits_bytes
  )

ml.result("parameters", model:parameters())
ml.result("formula_bytes", 16 * model:parameters() + kept)
ml.result("peak_bytes", gpu:lifetime_peaks().peak_requested_bytes)

-- Adam makes its state during the first step, in the segment that the logits have just left. That
-- segment can then never be released, and on a T4 the larger logits of evaluation find no room.
--
--   memlab explain scripts/train_then_evaluate.lua --policy pytorch --capacity t4
local ml = require "memlab"
local workloads = require "memlab.workloads"

local p = ml.params { batch = 32 }
local gpu, model = ml.device(), workloads.model "gpt2"

local function copy_of_weights(tag)
  for _, tensor in ipairs(model:weights "f32") do
    gpu:alloc(tensor.bytes, { tag = tag })
  end
end

local function forward(batch)
  local bytes = ml.sizeof("f32", { batch, model.context, model.vocabulary })
  gpu:free(gpu:alloc(bytes, { tag = "logits" }))
end

copy_of_weights "weights"
copy_of_weights "gradients"

ml.scope("train", function()
  forward(p.batch)
  copy_of_weights "optimizer"
  copy_of_weights "optimizer"
end)

ml.scope("evaluate", function()
  forward(math.ceil(1.5 * p.batch))
end)

-- Training steps: the options, the loop, and the model that holds the parts together.
local Plan = require "memlab.workloads.plan"
local autograd = require "memlab.workloads.graph"
local cards = require "memlab.cards"
local errors = require "memlab.errors"
local families = require "memlab.workloads.families"
local fsdp = require "memlab.workloads.fsdp"
local ml = require "memlab"
local models = require "memlab.workloads.model"
local native = require "memlab.native"
local optimizers = require "memlab.workloads.optimizers"
local parts = require "memlab.workloads.parts"
local tables = require "memlab.tables"

---@class memlab.Lora
---@field rank integer
---@field targets string[]|"all-linear"|nil By name. Default: q_proj and v_proj, or c_attn.
---@field dropout number? Default 0.

---@class memlab.TrainOptions
---@field model memlab.Model|memlab.ModelShape|string Or whatever `workloads.model` takes.
---@field batch integer? Sequences in one pass on this rank. Default 1.
---@field length integer Tokens in each sequence.
---@field dtype "bf16"|"f16"|"f32"|nil Default "bf16". PyTorch's names work too.
---@field checkpoint boolean? Whether each layer is computed again in the backward pass.
---@field steps integer? Default 2, since the first has no optimizer state until its end.
---@field mixed_precision boolean? Stores weights in f32, and computes in `dtype`.
---@field optimizer string? "adamw" (default), "adam", "adamw_fused", "sgd" or "sgd_momentum".
---@field accumulation integer? Passes in each step. Default 1.
---@field attention "sdpa"|"eager"|nil Default: the model's, which is "sdpa" except for Gemma 2.
---@field lora integer|memlab.Lora|nil Trains only adapters, of this rank.
---@field loss_chunks integer? Takes the loss in so many pieces, each under a checkpoint.
---@field fsdp integer? The number of ranks that weights, gradients and state are sharded over.
---@field tensor_parallel integer? The number of ranks that each layer is split over.
---@field parts memlab.Parts? Replacements for some of `workloads.parts()`.
---@field device memlab.Device? Default: the run's.
---@field after_step function? Is called with the step's number, while weights and state are held.

local OP = "train"
local MOST = 2 ^ 24
local MOST_CHUNKS = 1024 -- Each is planned.

local DEFAULTS = {
  batch = 1,
  dtype = "bf16",
  checkpoint = false,
  steps = 2,
  mixed_precision = false,
  optimizer = "adamw",
  accumulation = 1,
  tensor_parallel = 1,
  parts = {},
}
local KEYS = tables.append(
  tables.sorted_keys(DEFAULTS),
  { "model", "length", "attention", "lora", "loss_chunks", "fsdp", "device", "after_step" }
)
-- stylua: ignore
local DTYPES = {
  bf16 = "bf16", bfloat16 = "bf16",
  f16 = "f16", fp16 = "f16", float16 = "f16", half = "f16",
  f32 = "f32", fp32 = "f32", float32 = "f32", float = "f32",
}

---@param given any
---@param model memlab.Model
---@return memlab.Lora
local function check_lora(given, model)
  local targets = model.family == "gpt2" and { "c_attn" } or { "q_proj", "v_proj" }
  local lora = tables.copy(
    { targets = targets, dropout = 0 },
    type(given) == "table" and given or { rank = given }
  )
  errors.check_keys(OP, "key of lora", lora, { "rank", "targets", "dropout" })
  errors.check_count(OP, "lora's rank", lora.rank or "nil", MOST)
  models.check_probability(OP, "lora's dropout", lora.dropout)
  if lora.targets ~= "all-linear" and not (type(lora.targets) == "table" and lora.targets[1]) then
    errors.raise(OP, 'lora\'s targets must be a list of names, or "all-linear"')
  end
  return lora
end

---@param given any
---@return table
local function check_options(given)
  errors.check_type(OP, "the options", given, "table")
  errors.check_keys(OP, "option", given, KEYS)
  local options = tables.copy(DEFAULTS, given)
  if not options.model or not options.length then
    errors.raise(OP, "the option '%s' is required", options.model and "length" or "model")
  end
  local model = models.is_model(options.model) and options.model or models.new(options.model)
  if model.heads % model.kv_heads ~= 0 then
    local rule = "the model's %d key and value heads must divide its %d heads"
    errors.raise(OP, rule, model.kv_heads, model.heads)
  end
  options.model, options.attention = model, options.attention or model.attention
  for _, key in ipairs { "fsdp", "lora", "loss_chunks" } do -- A parameter turns one off with 0.
    options[key] = options[key] ~= 0 and options[key] or nil
  end
  for _, key in ipairs { "batch", "length", "steps", "accumulation", "fsdp", "tensor_parallel" } do
    errors.check_count(OP, key, options[key], MOST)
  end
  errors.check_count(OP, "loss_chunks", options.loss_chunks, MOST_CHUNKS)
  errors.check_type(OP, "checkpoint", options.checkpoint, "boolean")
  errors.check_type(OP, "mixed_precision", options.mixed_precision, "boolean")
  errors.check_type(OP, "after_step", options.after_step or print, "function")
  errors.check_name(OP, "optimizer", options.optimizer, optimizers.NAMES)
  errors.check_name(OP, "attention", options.attention, { "sdpa", "eager" })
  local dtype = tostring(options.dtype):gsub("^torch%.", "")
  errors.check_name(OP, "dtype", dtype, tables.sorted_keys(DTYPES))
  options.dtype, options.lora = DTYPES[dtype], options.lora and check_lora(options.lora, model)
  options.fsdp = options.fsdp ~= 1 and options.fsdp or nil

  errors.check_type(OP, "parts", options.parts, "table")
  errors.check_keys(OP, "part", options.parts, tables.sorted_keys(parts))
  for name, part in pairs(options.parts) do
    errors.check_type(OP, "the part " .. name, part, "function")
  end
  if options.device ~= nil and errors.class_of(options.device) ~= native.Device then
    errors.raise(OP, "device must be a device, not a %s", type(options.device))
  elseif model.kv_heads % options.tensor_parallel ~= 0 then
    local cause = "tensor_parallel (%d) must divide the model's %d key and value heads"
    errors.raise(OP, cause, options.tensor_parallel, model.kv_heads)
  end
  return options
end

---What every layer is handed: masks, and the tables of rotary positions.
---@param graph memlab.Graph
---@param x memlab.Value
local function prepare_layers(graph, x)
  local model, batch, length = graph.model, graph.options.batch, graph.options.length
  local function mask(is_needed)
    if graph.options.attention == "eager" then
      return graph:tensor(batch * length, length, x.dtype)
    end
    return is_needed and graph:tensor(length, length, "bool") or nil
  end
  local sliding_count = #tables.sorted_keys(model.sliding_layers)
  local has_window, all_slide = sliding_count > 0, sliding_count == model.layers
  local full, sliding
  if not (all_slide and graph.traits.has_one_mask) then
    full = mask(false)
  end
  if has_window or graph.traits.has_two_masks then
    sliding = mask(has_window and length >= model.window)
  end
  graph.masks = {}
  for index = 1, model.layers do
    graph.masks[index] = model.sliding_layers[index] and sliding or full
  end
  tables.append(graph.held, { full or sliding, sliding })
  if model.family ~= "gpt2" then
    graph.cos = graph:tensor(length, model.head_dim, x.dtype)
    graph.sin = graph:like(graph.cos)
  end
  if model.family == "gemma3_text" and has_window and not all_slide then -- Each kind has its own.
    local other_tables = graph:tensor(2 * length, model.head_dim, x.dtype)
    graph:on_backward(function()
      graph:keep(other_tables)
    end)
  end
end

---@param graph memlab.Graph
---@param tokens memlab.Value
---@return memlab.Value
local function body(graph, tokens)
  local own, names = graph.parts, graph.traits.names
  graph.held = {}
  local x = own.embedding(graph, tokens)
  prepare_layers(graph, x)
  for index = 1, graph.model.layers do
    local function layer(_, input)
      if not graph.options.checkpoint then
        return own.layer(graph, input, index)
      end
      graph:on_backward(function() -- The checkpoint holds the layer's other arguments too.
        graph:keep(graph.masks[index], graph.cos, graph.sin)
      end)
      return graph:checkpoint(own.layer, input, index)
    end
    x = graph:module(("%s.%d"):format(names.layers, index - 1), function(_, input)
      return own.sharding(graph, layer, input)
    end, x)
  end
  x = graph:module(names.final_norm, own.norm, x)
  graph:keep(unpack(graph.held))
  return x
end

---@param graph memlab.Graph
---@param tokens memlab.Value
---@return memlab.Value loss
local function whole_model(graph, tokens)
  return graph.parts.sharding(graph, function()
    if graph.model.vision_parameters then -- Text gives them no gradient.
      graph:parameter("vision_tower", 1, graph.model.vision_parameters)
    end
    return graph.parts.loss(graph, (graph:module(graph.traits.names.body, body, tokens)))
  end, tokens)
end

---@param graph memlab.Graph
---@return memlab.Value loss
local function forward(graph)
  local tokens = graph:tensor(graph.options.batch * graph.options.length, 1, "i64")
  local loss = autograd.forward(graph, whole_model, tokens)
  local targets = graph.options.lora and graph.options.lora.targets
  for _, target in ipairs(type(targets) == "table" and targets or {}) do
    errors.check_name(OP, "lora target", target, tables.sorted_keys(graph.linear_names))
  end
  if type(loss) ~= "table" or not loss.requires_grad then
    errors.raise(OP, "the loss must be a tensor that depends on a trained weight")
  end
  return loss
end

---@param graph memlab.Graph
local function step_optimizer(graph)
  local trained = {}
  for _, weight in ipairs(graph.parameters) do
    trained[#trained + 1] = (weight.grad or weight.is_reduced) and fsdp.shard(graph, weight) or nil
  end
  graph.plan:open_scope "optimizer"
  graph.parts.optimizer(graph, trained)
  for _, weight in ipairs(graph.parameters) do
    if weight.grad and weight.grad.bytes > weight.bytes then -- This rank's rows are cut out of it.
      graph:like(weight)
    end
  end
  graph.plan:close_scope()
  for _, weight in ipairs(graph.parameters) do
    graph:keep(weight.grad)
  end
  for _, unit in pairs(graph.units) do
    graph:keep(unit.gradients)
  end
end

---@param options table
---@param gpu memlab.Device
---@return workloads.Plan loading
---@return workloads.Plan step
local function make_plans(options, gpu)
  local is_autocast = options.mixed_precision and not options.fsdp
  local graph = setmetatable({
    model = options.model,
    traits = families[options.model.family],
    options = options,
    parts = tables.copy(parts, options.parts),
    autocast = is_autocast and options.dtype ~= "f32" and options.dtype,
    weights_dtype = is_autocast and "f32" or options.dtype,
    card = cards.of_size(ml.size(gpu:settings().capacity), "a100-80gb"),
    parameters = {},
    by_name = {},
    linear_names = {},
    units = {},
  }, autograd.Graph)
  if options.fsdp then -- A unit gathers its weights before its parts declare them, so rehearse.
    graph.plan, graph.workspaces = Plan.new(), { forward = {} }
    forward(graph)
    for _, unit in pairs(graph.units) do
      unit.gathered = nil
    end
  end
  graph.plan, graph.workspaces = Plan.new(), { forward = {}, backward = {} }
  local function pass()
    autograd.backward(graph, forward(graph))
  end
  pass()
  if options.accumulation > 1 then -- The first pass makes the gradients, and the others are alike.
    graph.plan:loop(options.accumulation - 1, pass)
  end
  step_optimizer(graph)

  local loading = Plan.new()
  for _, weight in ipairs(graph.parameters) do
    loading:allocate_once(fsdp.shard(graph, weight).bytes, "weights")
  end
  return loading:finish(), graph.plan:finish()
end

---With less collecting, since planning keeps what it makes.
---@param options table
---@param gpu memlab.Device
---@return workloads.Plan loading
---@return workloads.Plan step
local function make_plans_quickly(options, gpu)
  local pause = collectgarbage("setpause", 400)
  return errors.finally(function()
    collectgarbage("setpause", pause)
  end, make_plans, options, gpu)
end

---@param given memlab.TrainOptions
---@return memlab.Measurement
return function(given)
  local options = check_options(given)
  local gpu = options.device or ml.device()
  local loading, plan = make_plans_quickly(options, gpu)
  local function play()
    loading:play(gpu)
    for step = 1, options.steps do
      plan:play(gpu)
      if options.after_step then
        options.after_step(step)
      end
    end
  end
  return (
    gpu:measure(errors.finally, function()
      plan:release(gpu)
      loading:release(gpu)
    end, play)
  )
end

-- Reads a Hugging Face config.json into a model's shape.
local errors = require "memlab.errors"
local families = require "memlab.workloads.families"
local internal = require("memlab.native").internal
local json = require "memlab.json"
local limits = require "memlab.limits"
local tables = require "memlab.tables"

local config = {}

local MOST = 2 ^ 31
config.MAX_LAYERS = 10000 -- Each has its tensors listed.

---Keys that change memory in ways that are not modelled, unless they are off.
local UNMODELLED = {
  "quantization_config",
  "compression_config",
  "add_cross_attention",
  "use_bidirectional_attention",
  "output_attentions",
  "output_hidden_states",
  "output_router_logits",
  "router_jitter_noise",
  "pruned_heads",
  "per_layer_config",
}

---Other names that transformers takes for a key.
local ALIASES = {
  n_embd = "hidden_size",
  n_layer = "num_hidden_layers",
  n_head = "num_attention_heads",
  n_positions = "max_position_embeddings",
  num_experts = "num_local_experts",
  num_local_experts = "num_experts",
}

local MAY_BE_ZERO = { max_window_layers = true, num_experts = true }
local MAY_BE_NULL = {
  num_key_value_heads = true,
  sliding_window = true,
  attn_logit_softcapping = true,
  final_logit_softcapping = true,
}

local SIGLIP = {
  hidden_size = 768,
  intermediate_size = 3072,
  num_hidden_layers = 12,
  num_channels = 3,
  image_size = 224,
  patch_size = 16,
  vision_use_head = true,
}

---@param value any
---@return boolean
local function is_null(value)
  return value == nil or value ~= value
end

---@param value any
---@return boolean
local function is_off(value)
  return is_null(value) or not value or value == 0 or type(value) == "table" and not next(value)
end

---@param format string
---@param ... any
local function refuse(format, ...)
  error(format:format(...), 0)
end

---@param key string
---@param value any
---@param default any
---@return string? expected If the value is not that.
local function mismatch(key, value, default)
  if key:find "drop" or key:find "softcapping" then
    return type(value) ~= "number" and "a number" or nil
  elseif key == "mlp_only_layers" then
    return type(value) ~= "table" and "a list" or nil
  elseif type(default) == "string" then
    return type(value) ~= "string" and "text" or nil
  elseif key:find "bias$" or key:find "^tie_" or key:find "use_" then
    return type(value) ~= "boolean" and "true or false" or nil
  end
  local least = (MAY_BE_ZERO[key] or key == "sliding_window") and 0 or 1
  local most = key:find "_layers?$" and config.MAX_LAYERS or MOST
  local is_count = type(value) == "number" and value % 1 == 0 and value >= least and value <= most
  return not is_count and ("a whole number from %d to %.0f"):format(least, most) or nil
end

---The keys that have defaults, checked. Null becomes false.
---@param given table
---@param defaults table
---@return table
local function settle(given, defaults)
  local settled = {}
  for _, key in ipairs(tables.sorted_keys(defaults)) do
    local value = given[ALIASES[key]] or given[key]
    if is_null(value) then
      settled[key] = not (value and MAY_BE_NULL[key]) and defaults[key]
    else
      local expected = mismatch(key, value, defaults[key])
      if expected then
        refuse("%s must be %s, not %s", key, expected, json.encode(value))
      end
      settled[key] = value
    end
  end
  return settled
end

---@param given table
local function refuse_unmodelled(given)
  for _, key in ipairs(UNMODELLED) do
    if not is_off(given[key]) then
      refuse("%s changes memory, and is not modelled", key)
    end
  end
  for _, name in ipairs(type(given.architectures) == "table" and given.architectures or {}) do
    name = tostring(name)
    if not (name:find "CausalLM$" or name:find "2LMHeadModel$" or name:find "^Gemma3ForCond") then
      refuse("the architecture %s is not modelled, only causal language models", name)
    end
  end
end

---@param given table
---@param own table
---@param family workloads.Family
---@return table<integer, true>
local function sliding_layers(given, own, family)
  local sliding, types = {}, not is_null(given.layer_types) and given.layer_types
  if types and (type(types) ~= "table" or #types ~= own.num_hidden_layers) then
    refuse("layer_types must be a list with an item for each layer")
  end
  for index = 1, own.num_hidden_layers do
    if not types then
      sliding[index] = family.slides(index - 1, own) or nil
    elseif types[index] == "sliding_attention" then
      sliding[index] = true
    elseif types[index] ~= "full_attention" then
      refuse("layer_types has %s, which is not modelled", json.encode(types[index]))
    end
  end
  return sliding
end

---@param own table
---@return table<integer, true>
local function expert_layers(own)
  local sparse = {}
  for index = 1, own.num_hidden_layers do
    sparse[index] = index % (own.decoder_sparse_step or 1) == 0 or nil
  end
  for _, dense in ipairs(own.mlp_only_layers or {}) do
    if type(dense) == "number" and sparse[dense + 1] then
      sparse[dense + 1] = nil
    end
  end
  return sparse
end

---@param own table
---@return table
local function gpt2_shape(own)
  return {
    layers = own.n_layer,
    hidden = own.n_embd,
    heads = own.n_head,
    feed_forward = own.n_inner or nil,
    context = own.n_positions,
    activation = own.activation_function,
    attention_dropout = own.attn_pdrop,
    residual_dropout = own.resid_pdrop,
    embedding_dropout = own.embd_pdrop,
  }
end

---@param own table
---@param given table
---@return table
local function decoder_shape(own, given)
  local shape = {
    layers = own.num_hidden_layers,
    hidden = own.hidden_size,
    heads = own.num_attention_heads,
    kv_heads = own.num_key_value_heads or nil,
    head_dim = own.head_dim or math.floor(own.hidden_size / own.num_attention_heads),
    feed_forward = own.intermediate_size,
    context = own.max_position_embeddings,
    activation = own.hidden_activation or own.hidden_act,
    qkv_bias = own.attention_bias or own.qkv_bias,
    output_bias = own.attention_bias,
    mlp_bias = own.mlp_bias,
    attention_dropout = own.attention_dropout,
    caps_scores = not is_off(own.attn_logit_softcapping),
    caps_logits = not is_off(own.final_logit_softcapping),
  }
  if not is_off(own.sliding_window) and own.use_sliding_window ~= false then
    shape.window = own.sliding_window
    shape.sliding_layers = sliding_layers(given, own, families[given.model_type])
  end
  if not is_off(own.num_experts or own.num_local_experts) then
    shape.experts = own.num_experts or own.num_local_experts
    shape.experts_per_token, shape.expert_layers = own.num_experts_per_tok, expert_layers(own)
    shape.expert_feed_forward = own.moe_intermediate_size
    shape.shared_feed_forward = own.shared_expert_intermediate_size
  end
  return shape
end

---The weights of Gemma 3's SigLIP tower and its projection.
---@param given table
---@param text_hidden integer
---@return integer
local function vision_parameters(given, text_hidden)
  local own = settle(given, SIGLIP)
  local hidden, inner = own.hidden_size, own.intermediate_size
  local block = 4 * (hidden + 1) * hidden + 2 * hidden * inner + inner + hidden
  local patches = math.floor(own.image_size / own.patch_size) ^ 2
  return (own.num_channels * own.patch_size ^ 2 + 1 + patches) * hidden
    + own.num_hidden_layers * (block + 4 * hidden)
    + (own.vision_use_head and block + 3 * hidden or 0)
    + (3 + text_hidden) * hidden
end

---@param given table
---@return memlab.ModelShape
local function shape_of(given)
  if type(given.model_type) ~= "string" then
    refuse "it has no model_type"
  elseif given.model_type == "gemma3" then
    local function nested(key)
      return type(given[key]) == "table" and given[key] or {}
    end
    refuse_unmodelled(given)
    local shape = shape_of(tables.copy(nested "text_config", { model_type = "gemma3_text" }))
    shape.vision_parameters = vision_parameters(nested "vision_config", shape.hidden)
    return shape
  elseif not families[given.model_type] then
    refuse("%s", internal.unknown("model_type", given.model_type, tables.sorted_keys(families)))
  end
  refuse_unmodelled(given)
  local own = settle(given, families[given.model_type].defaults)
  local shape = given.model_type == "gpt2" and gpt2_shape(own) or decoder_shape(own, given)
  local kernel = given.attn_implementation or given._attn_implementation
  shape.family, shape.vocabulary = given.model_type, own.vocab_size
  shape.tied, shape.attention = own.tie_word_embeddings, kernel == "eager" and kernel or nil
  return shape
end

---A table that was written in Lua may have a typo, which would leave its key at the default.
---@param given table
local function refuse_misspelt(given)
  local family, any_family = families[given.model_type], {}
  local known = family and tables.sorted_keys(family.defaults) or {}
  for _, each in pairs(families) do
    any_family = tables.copy(any_family, each.defaults)
  end
  for _, key in ipairs(tables.sorted_keys(given)) do
    local is_other = type(key) == "string" and key:find "^%a" and any_family[key] == nil
    local meant = is_other and internal.nearest(key, known)
    if meant and given[meant] == nil and math.abs(#meant - #key) <= 1 then
      refuse("%s", internal.unknown("key", key, known))
    end
  end
end

---@param path string
---@return table
local function read(path)
  local text = internal.read_if_json(path, limits.current)
  local value, problem = json.decode(text or "", limits.current)
  if not text or problem then
    refuse("it is not a JSON object%s", text and ": " .. problem or "")
  end
  return value
end

---@param path string
---@return boolean
function config.is_folder(path)
  local folder = io.open(path .. "/.")
  return folder ~= nil and folder:close() == true
end

---Calls `build` on the shape in a config, a file or a model's folder. Errors name the file.
---@generic T
---@param source string|table
---@param build fun(shape: memlab.ModelShape): T
---@return T
function config.load(source, build)
  if type(source) == "table" then
    return errors.on_behalf_of("model", function()
      refuse_misspelt(source)
      return build(shape_of(source))
    end)
  end
  local path = config.is_folder(source) and source:gsub("/*$", "/config.json", 1) or source
  local succeeded, result = pcall(function()
    return build(shape_of(read(path)))
  end)
  if not succeeded then
    local cause = errors.cause(result)
    errors.raise("model", "%s%s", cause:find(path, 1, true) and "" or path .. ": ", cause)
  end
  return result
end

return config

-- What PyTorch's operators allocate on CUDA, what they save, and what their gradients allocate.
local autograd = require "memlab.workloads.graph"
local tables = require "memlab.tables"
local workspaces = require "memlab.workloads.workspaces"

---@class memlab.Graph
local Graph = autograd.Graph

local operators = {}

---@param x memlab.Value
---@param rows integer?
---@param width integer?
---@return memlab.Value
local function alias(x, rows, width)
  local view = autograd.describe(rows or x.rows, width or x.width, x.dtype)
  view.buffer, view.is_view = x.buffer, true
  return view
end

---@type workloads.Backward
local function pass_on(_, grad)
  return { grad, grad }
end

---@type workloads.Backward
local function pass_views(_, grad, node)
  return tables.map(node.inputs, function(input)
    return alias(grad, input.rows, input.width)
  end)
end

---The same memory in another shape.
---@param x memlab.Value
---@param rows integer
---@param width integer
---@return memlab.Value
function Graph:view(x, rows, width)
  return self:record(alias(x, rows, width), { x }, nil, pass_views)
end

---A copy in another dtype, or `x` itself if it has that one.
---@param x memlab.Value
---@param dtype string
---@return memlab.Value
function Graph:cast(x, dtype)
  return x.dtype == dtype and x or self:record(self:like(x, dtype), { x })
end

---An operand in the dtype that autocast gives to matrix products.
---@param graph memlab.Graph
---@param x memlab.Value
---@return memlab.Value
function operators.autocast(graph, x)
  if not graph.autocast then
    return x
  end
  local copy = graph.cast_weights[x] or graph:cast(x, graph.autocast)
  graph.cast_weights[x] = x.name and x.requires_grad and copy or nil
  return copy
end

---A copy whose gradient is not copied, as from `contiguous` or from adding a number.
---@param graph memlab.Graph
---@param x memlab.Value
---@return memlab.Value
function operators.copy(graph, x)
  return graph:record(graph:like(x), { x }, nil, pass_on)
end

---A function of each element. Its gradient needs what `saves` names: "input" as for silu, "output"
---as for tanh, or nothing as for a product with a number.
---@param x memlab.Value
---@param saves "input"|"output"|nil
---@return memlab.Value
function Graph:pointwise(x, saves)
  local y = self:like(x)
  return self:record(y, { x }, saves and { saves == "input" and x or y })
end

---@param graph memlab.Graph
---@param a memlab.Value
---@param b memlab.Value
---@return memlab.Value
local function broadcast(graph, a, b)
  local dtype = a.dtype == b.dtype and a.dtype or "f32"
  return graph:tensor(math.max(a.rows, b.rows), math.max(a.width, b.width), dtype)
end

---The sum, with broadcasting.
---@param a memlab.Value
---@param b memlab.Value
---@return memlab.Value
function Graph:add(a, b)
  return self:record(broadcast(self, a, b), { a, b }, nil, pass_on)
end

---Each factor of a product is needed for the other's gradient.
---@param a memlab.Value
---@param b memlab.Value
---@return memlab.Value[]
local function factors_needed(a, b)
  local saved = { b.requires_grad and a or nil }
  saved[#saved + 1] = a.requires_grad and b or nil
  return saved
end

---@type workloads.Backward
local function multiply_backward(graph, grad, node)
  local second = node.inputs[2].requires_grad and graph:like(grad)
  return { node.inputs[1].requires_grad and graph:like(grad), second }
end

---The product of each pair of elements, with broadcasting.
---@param a memlab.Value
---@param b memlab.Value
---@return memlab.Value
function Graph:multiply(a, b)
  return self:record(broadcast(self, a, b), { a, b }, factors_needed(a, b), multiply_backward)
end

---@param count integer
---@return workloads.Backward backward One that holds so many intermediate results.
local function with_intermediates(count)
  return function(graph, _, node)
    local x, held = node.inputs[1], {}
    for i = 1, count do
      held[i] = graph:like(node.output)
    end
    local grad = graph:like(x)
    graph:keep(unpack(held))
    return { grad }
  end
end

local POWER_BACKWARD, SOFTMAX_BACKWARD = with_intermediates(2), with_intermediates(1)

---@param graph memlab.Graph
---@param x memlab.Value
---@return memlab.Value
function operators.power(graph, x)
  x = graph.autocast and graph:cast(x, "f32") or x
  return graph:record(graph:like(x), { x }, { x }, POWER_BACKWARD)
end

---@param graph memlab.Graph
---@param x memlab.Value
---@param dtype string
---@return memlab.Value
function operators.softmax(graph, x, dtype)
  x = x.dtype == "f16" and x or graph:cast(x, dtype) -- Only f16 has a kernel that widens.
  local y = graph:like(x, dtype)
  return graph:record(y, { x }, { y }, SOFTMAX_BACKWARD)
end

---`x` itself if the probability is 0.
---@param x memlab.Value
---@param probability number
---@return memlab.Value
function Graph:dropout(x, probability)
  if probability == 0 then
    return x
  end
  local y = self:like(x)
  return self:record(y, { x }, { self:like(x, "bool") })
end

---@param graph memlab.Graph
---@param pieces memlab.Value[]
---@param rows integer
---@param width integer
---@return memlab.Value
function operators.concatenate(graph, pieces, rows, width)
  return graph:record(graph:tensor(rows, width, pieces[1].dtype), pieces, nil, pass_views)
end

---A view of part of `x`, or one that repeats it. The gradient of `x` is then a new tensor.
---@param graph memlab.Graph
---@param x memlab.Value
---@param rows integer
---@param width integer
---@return memlab.Value
function operators.select(graph, x, rows, width)
  return graph:record(alias(x, rows, width), { x })
end

---Views of at most `rows` by `width` that cover `x`. Their gradients are concatenated.
---@param graph memlab.Graph
---@param x memlab.Value
---@param rows integer
---@param width integer
---@return memlab.Value[]
function operators.split(graph, x, rows, width)
  graph.plan:check_room(x.rows / rows * x.width / width)
  local pieces = {}
  for row = 0, x.rows - 1, rows do
    for _ = 1, x.width, width do
      pieces[#pieces + 1] = alias(x, math.min(rows, x.rows - row), width)
      pieces[#pieces].requires_grad = x.requires_grad
    end
  end
  graph:on_backward(function()
    if x.requires_grad then
      local grad = graph:like(x)
      for _, piece in ipairs(pieces) do
        graph:keep(piece.incoming)
      end
      autograd.accumulate(graph, x, grad)
    end
  end)
  return pieces
end

---cuBLAS gets a workspace for each thread, and autograd has a thread of its own.
---@param graph memlab.Graph
---@param name string
---@param bytes integer
local function use_workspace(graph, name, bytes)
  local taken = graph.workspaces[graph.is_backward and "backward" or "forward"]
  if not taken[name] then
    taken[name] = true
    graph:state(bytes, "temporary")
  end
end

---@type workloads.Backward
local function product_backward(graph, grad, node)
  local grads = { nil, nil, grad } -- That of a bias is summed over the rows.
  for i = 2, 1, -1 do
    if node.inputs[i].requires_grad then
      grads[i] = graph:like(node.inputs[i])
      grads[i].is_view = true -- Transposed, or unfolded into a batch.
    end
  end
  use_workspace(graph, "cublas", workspaces.cublas(graph.card))
  return grads
end

---A matrix product of `rows` by `width`, in the dtype of `a`. Autocast is the caller's concern.
---@param graph memlab.Graph
---@param a memlab.Value
---@param b memlab.Value
---@param rows integer
---@param width integer
---@param bias memlab.Value?
---@return memlab.Value
function operators.product(graph, a, b, rows, width, bias)
  local y = graph:tensor(rows, width, a.dtype)
  graph:record(y, { a, b, bias }, factors_needed(a, b), product_backward)
  use_workspace(graph, "cublas", workspaces.cublas(graph.card))
  if bias then
    use_workspace(graph, "cublaslt", workspaces.CUBLASLT)
  end
  return y
end

---@param graph memlab.Graph
---@param x memlab.Value
---@param weight memlab.Value
---@param bias memlab.Value?
---@return memlab.Value
function operators.linear(graph, x, weight, bias)
  local autocast = operators.autocast
  local b, w = bias and autocast(graph, bias), autocast(graph, weight)
  return operators.product(graph, autocast(graph, x), w, x.rows, weight.rows, b)
end

---As peft adds it. Adapters are in f32, unless FSDP casts them with the rest.
---@param graph memlab.Graph
---@param x memlab.Value
---@param y memlab.Value
---@return memlab.Value
local function add_adapter(graph, x, y)
  local lora = graph.options.lora --[[@as memlab.Lora]]
  local dtype = graph.options.mixed_precision and graph.weights_dtype or "f32"
  local down = graph:parameter("lora_A.weight", lora.rank, x.width, dtype)
  local up = graph:parameter("lora_B.weight", y.width, lora.rank, dtype)
  local input = graph:cast(x, dtype)
  local low = operators.linear(graph, graph:dropout(input, lora.dropout), down)
  local sum = graph:add(y, graph:pointwise(operators.linear(graph, low, up)))
  local result = graph:cast(sum, y.dtype)
  graph:keep(input)
  return result
end

---@param graph memlab.Graph
---@param x memlab.Value
---@param name string
---@param width integer
---@param has_bias boolean?
---@return memlab.Value
local function linear_module(graph, x, name, width, has_bias)
  local weight = graph:parameter("weight", width, x.width)
  local y =
    operators.linear(graph, x, weight, has_bias and graph:parameter("bias", 1, width) or nil)
  local targets = graph.options.lora and graph.options.lora.targets
  graph.linear_names[name] = true
  if targets == "all-linear" or type(targets) == "table" and tables.contains(targets, name) then
    return add_adapter(graph, x, y)
  end
  return y
end

---An `nn.Linear` of that name with `width` outputs, and with an adapter if LoRA targets it.
---@param name string
---@param x memlab.Value
---@param width integer
---@param has_bias boolean?
---@return memlab.Value
function Graph:linear(name, x, width, has_bias)
  return (self:module(name, linear_module, x, name, width, has_bias))
end

local MOST_UNSORTED_INDICES, ROWS_PER_THREAD = 3072, 10

---@param graph memlab.Graph
---@param indices memlab.Value
---@param weight memlab.Value This rank's rows.
---@param count integer The rows of all ranks. DTensor gives each rank the gradient of them all.
---@return memlab.Value
function operators.embed(graph, indices, weight, count)
  local y = graph:tensor(indices.rows, weight.width, weight.dtype)
  return graph:record(y, { weight }, { indices }, function()
    local dense = graph:tensor(count, weight.width, weight.dtype)
    if y.rows > MOST_UNSORTED_INDICES then -- Runs of equal indices are summed apart, in f32.
      local runs = math.floor(y.rows / ROWS_PER_THREAD) + math.min(y.rows, count)
      graph:tensor(runs, weight.width, "f32")
    end
    if weight.incoming and count > weight.rows then -- Its own rows are added to the output layer's.
      local own, sum = graph:like(weight), graph:like(weight)
      graph:keep(dense, own, weight.incoming)
      weight.incoming = nil
      return { sum }
    end
    dense.rows = weight.rows
    return { dense }
  end)
end

return operators

-- PyTorch's autograd, with sizes in place of values. Operators write their requests into a plan and
-- a node on the tape, and the backward pass runs the tape from its end.
local errors = require "memlab.errors"
local ml = require "memlab"
local workspaces = require "memlab.workloads.workspaces"

---A tensor, as a matrix with a row for each token.
---@class memlab.Value
---@field rows integer
---@field width integer
---@field dtype string
---@field bytes integer
---@field requires_grad boolean?
---@field name string? A parameter's, as in `named_parameters()`.

-- What the manual leaves out is declared apart.
---@class (partial) memlab.Value
---@field buffer workloads.Buffer? A view shares its base's. A weight has none in a step's plan.
---@field is_view boolean? Autograd does not add to a gradient in place if it is one.
---@field incoming memlab.Value? The sum of the gradients that have reached it in this pass.
---@field uses integer? For a parameter, how many of those are still to come.
---@field grad memlab.Value?
---@field is_reduced boolean? Whether FSDP has taken a gradient from it.
---@field experts integer? For a stack of matrices, how many.

---@alias workloads.Backward fun(graph: memlab.Graph, grad: any, node: workloads.Node): any[]

---@class workloads.Node
---@field inputs memlab.Value[]
---@field output memlab.Value?
---@field saved memlab.Value[]?
---@field backward workloads.Backward?
---@field hook fun()? Runs in place of all that.
---@field checkpoint table? What recomputes `saved`.

---@class (partial) memlab.Graph
---@field plan workloads.Plan
---@field tape workloads.Node[]
---@field traits workloads.Family
---@field card memlab.CardModel
---@field path string The open module's name and a dot, or nothing.
---@field by_name table<string, memlab.Value>
---@field linear_names table<string, true>
---@field weights_dtype string As operators see them.
---@field autocast string|false The dtype of matrix products, under autocast.
---@field cast_weights table<memlab.Value, memlab.Value> Autocast's cache.
---@field is_forward boolean True while a checkpoint recomputes, too.
---@field is_backward boolean
---@field last_save integer The plan's position when a tensor was last saved.
---@field workspaces table<string, table<string, true>> Those that each thread has.
---@field held memlab.Value[] What the model's own variables hold until its last norm.
---@field masks table<integer, memlab.Value> By layer.
---@field cos memlab.Value
---@field sin memlab.Value
---@field units table<string, workloads.Unit> FSDP's, by path.
---@field unit workloads.Unit? The open one.
---@field previous_unit workloads.Unit?
---@field last_gather memlab.Value?
---@field last_reduction memlab.Value?

---What a part builds on.
---@class memlab.Graph
---@field model memlab.Model
---@field options memlab.TrainOptions With the defaults filled in.
---@field parts memlab.Parts Those in use.
---@field parameters memlab.Value[] Those declared so far, in order.
local Graph = {}
Graph.__index = Graph

local NONE = {}

---@type table<string, number>
local ELEMENT_BYTES = setmetatable({}, {
  __index = function(known, dtype)
    known[dtype] = ml.sizeof(dtype, 2) / 2 -- Two, for types of four bits.
    return known[dtype]
  end,
})

---@param rows integer
---@param width integer
---@param dtype string
---@return memlab.Value
local function describe(rows, width, dtype)
  local bytes = math.ceil(rows * width * ELEMENT_BYTES[dtype])
  -- The fifth key makes room for the rest. Growing each table took a third of the time.
  return { rows = rows, width = width, dtype = dtype, bytes = bytes, requires_grad = false }
end

---A new tensor, which needs no gradient. Like any other, it is freed after its last use.
---@param rows integer
---@param width integer
---@param dtype string
---@return memlab.Value
function Graph:tensor(rows, width, dtype)
  local tensor = describe(rows, width, dtype)
  tensor.buffer = self.plan:allocate(tensor.bytes, self.is_forward)
  return tensor
end

---A new tensor of the same shape, and by default of the same dtype.
---@param x memlab.Value
---@param dtype string?
---@return memlab.Value
function Graph:like(x, dtype)
  return self:tensor(x.rows, x.width, dtype or x.dtype)
end

---@param graph memlab.Graph
---@param tensor memlab.Value?
local function keep(graph, tensor)
  if tensor and tensor.buffer then
    graph.plan:use(tensor.buffer)
  end
end

---Keeps tensors allocated until now, as a Python variable or a kernel that reads them would.
---@param ... memlab.Value?
function Graph:keep(...)
  for i = 1, select("#", ...) do
    keep(self, (select(i, ...)))
  end
end

---@param graph memlab.Graph
---@param tensors memlab.Value[]
local function keep_all(graph, tensors)
  for i = 1, #tensors do
    keep(graph, tensors[i])
  end
end

---Memory that is allocated here in the first step, and lasts through the others.
---@param bytes integer
---@param tag string
function Graph:state(bytes, tag)
  self.plan:allocate_once(bytes, tag)
end

---The open module's weight of that name, which is declared by its first use.
---@param name string
---@param rows integer
---@param width integer
---@param dtype string? Default: that of the model's weights.
---@return memlab.Value
function Graph:parameter(name, rows, width, dtype)
  local path = self.path .. name
  local weight = self.by_name[path]
  if not weight then
    weight = describe(rows, width, dtype or self.weights_dtype)
    weight.name, weight.requires_grad = path, not self.options.lora or name:find "lora_" ~= nil
    table.insert(self.unit and self.unit.weights or {}, weight)
    self.by_name[path], self.parameters[#self.parameters + 1] = weight, weight
  end
  return weight
end

---Calls `fn(graph, x, ...)` as a module, which has a scope and holds `x` until it returns.
---@param name string Within the open module.
---@param fn fun(graph: memlab.Graph, x: memlab.Value, ...: any): (memlab.Value, any)
---@param x memlab.Value
---@param ... any
---@return memlab.Value
---@return any
function Graph:module(name, fn, x, ...)
  local outer = self.path
  self.plan:open_scope(outer .. name)
  self.path = outer .. name .. "."
  local output, other = fn(self, x, ...)
  if type(output) ~= "table" or not output.rows then
    errors.raise("train", "the part for %s%s must return a tensor", outer, name)
  end
  self:keep(x)
  self.path = outer
  self.plan:close_scope()
  self:keep(output)
  return output, other
end

---Puts an operator that has made `output` on the tape, and returns `output`. `saved` stays
---allocated until its backward pass. That makes a gradient for each input, or calls
---`backward(graph, grad)`, which returns a list of them.
---@param output memlab.Value
---@param inputs memlab.Value[]
---@param saved memlab.Value[]?
---@param backward function?
---@return memlab.Value
function Graph:record(output, inputs, saved, backward)
  keep_all(self, inputs)
  for i = 1, #inputs do
    output.requires_grad = output.requires_grad or inputs[i].requires_grad
  end
  saved = saved and saved[1] and saved or nil
  keep_all(self, saved or NONE)
  if output.requires_grad then
    local node = { output = output, inputs = inputs, saved = saved, backward = backward }
    self.tape[#self.tape + 1] = node
    if saved then -- Inputs are saved before the operator runs.
      local is_before = saved[#saved] ~= output
        and self.plan.actions[#self.plan.actions] == output.buffer
      self.last_save = #self.plan.actions - (is_before and 1 or 0)
    end
  end
  return output
end

---Calls `hook()` when the backward pass gets back to this point.
---@param hook fun()
function Graph:on_backward(hook)
  self.tape[#self.tape + 1] = { hook = hook, inputs = NONE }
end

---Calls `fn(graph, x, ...)` and saves nothing but `x`. The backward pass calls it again, as far as
---the last tensor that it needs.
---@param fn fun(graph: memlab.Graph, x: memlab.Value, ...: any): memlab.Value
---@param x memlab.Value
---@param ... any
---@return memlab.Value
function Graph:checkpoint(fn, x, ...)
  local first, arguments = #self.tape + 1, { n = select("#", ...), ... }
  local checkpoint = { fn = fn, input = x, arguments = arguments, path = self.path, nodes = {} }
  local output = fn(self, x, ...)
  for i = first, #self.tape do
    local node = self.tape[i]
    if node.saved then
      node.checkpoint, checkpoint.nodes[#checkpoint.nodes + 1] = checkpoint, node
    end
  end
  return output
end

---Ends a forward pass: autocast lets go of the weights that it has cast.
---@param graph memlab.Graph
local function leave_forward(graph)
  for _, copy in pairs(graph.cast_weights) do
    graph:keep(copy)
  end
  graph.is_forward, graph.cast_weights = false, {}
end

---@param graph memlab.Graph
---@param checkpoint table
local function recompute(graph, checkpoint)
  local tape, path, arguments = graph.tape, graph.path, checkpoint.arguments
  graph.tape, graph.path, graph.is_forward = {}, checkpoint.path, true
  checkpoint.fn(graph, checkpoint.input, unpack(arguments, 1, arguments.n))
  graph.plan:cancel_after(graph.last_save)
  leave_forward(graph)
  local count = 0
  for _, twin in ipairs(graph.tape) do
    if twin.saved then
      count = count + 1
      checkpoint.nodes[count].saved = twin.saved
    end
  end
  graph.tape, graph.path, checkpoint.is_recomputed = tape, path, true
end

---Hands a tensor one of its gradients.
---@param graph memlab.Graph
---@param x memlab.Value
---@param grad memlab.Value
local function accumulate(graph, x, grad)
  local sum = x.incoming
  x.incoming = sum and sum.is_view and graph:like(sum) or sum or grad
  keep(graph, sum)
  keep(graph, grad)
end

---A parameter takes its first gradient as it is, and adds later ones to it.
---@param graph memlab.Graph
---@param weight memlab.Value
local function store_gradient(graph, weight)
  weight.uses = weight.uses - 1
  if weight.uses == 0 and weight.incoming then
    graph:keep(weight.incoming)
    weight.grad, weight.incoming = weight.grad or weight.incoming, nil
    weight.grad.buffer.tag = "gradients"
  end
end

---A gradient in the shape and dtype of its tensor, which may have been broadcast or promoted.
---@param graph memlab.Graph
---@param x memlab.Value
---@param grad memlab.Value
---@return memlab.Value
local function conform(graph, x, grad)
  if grad.rows * grad.width ~= x.rows * x.width then
    local whole = grad
    grad = graph:like(x, whole.dtype)
    if x.rows == 1 then
      graph:tensor(1, workspaces.column_sums(graph.card, whole.rows, x.width), "u8")
    end
    graph:keep(whole)
  end
  if grad.dtype ~= x.dtype then
    local promoted = grad
    grad = graph:like(x)
    graph:keep(promoted)
  end
  return grad
end

---@type workloads.Backward
local function gradient_for_each(graph, _, node)
  local grads = {}
  for i = #node.inputs, 1, -1 do
    grads[i] = node.inputs[i].requires_grad and graph:like(node.inputs[i]) or nil
  end
  return grads
end

---@param graph memlab.Graph
---@param node workloads.Node
local function run(graph, node)
  local checkpoint, grad, inputs = node.checkpoint, node.output.incoming, node.inputs
  if checkpoint and not checkpoint.is_recomputed then
    recompute(graph, checkpoint)
  end
  local grads = (node.backward or gradient_for_each)(graph, grad, node)
  for i = 1, #inputs do -- Even one that nothing wants lasts as long as its kernel.
    keep(graph, grads[i])
  end
  keep_all(graph, node.saved or NONE) -- A checkpoint lets go of them here.
  for i = 1, #inputs do
    grads[i] = inputs[i].requires_grad and grads[i] and conform(graph, inputs[i], grads[i]) or nil
  end
  keep(graph, grad)
  keep(graph, checkpoint and checkpoint.input)
  keep_all(graph, not checkpoint and node.saved or NONE)
  for i = 1, #inputs do
    if grads[i] then
      accumulate(graph, inputs[i], grads[i])
    end
  end
end

-- The rest is for the training loop, and not for parts.
local autograd = { Graph = Graph, describe = describe, accumulate = accumulate }

---@param graph memlab.Graph
---@param fn fun(graph: memlab.Graph, tokens: memlab.Value): memlab.Value
---@param tokens memlab.Value
---@return memlab.Value loss
function autograd.forward(graph, fn, tokens)
  graph.tape, graph.path, graph.is_forward, graph.cast_weights = {}, "", true, {}
  graph.plan:open_scope "forward"
  local loss = fn(graph, tokens)
  leave_forward(graph)
  graph.plan:close_scope()
  return loss
end

---@param graph memlab.Graph
---@param loss memlab.Value
function autograd.backward(graph, loss)
  local tape = graph.tape
  for _, node in ipairs(tape) do
    for _, input in ipairs(node.inputs) do
      if input.name then
        input.uses = (input.uses or 0) + 1
      end
    end
  end
  graph.plan:open_scope "backward"
  loss.incoming = graph:like(loss)
  graph.is_backward = true
  for i = #tape, 1, -1 do
    local node = tape[i]
    if node.hook then
      node.hook()
    elseif node.output.incoming then
      run(graph, node)
    end
    for _, input in ipairs(node.inputs) do
      if input.name then
        store_gradient(graph, input)
      end
    end
  end
  graph.is_backward = false
  graph:keep(loss)
  graph.plan:close_scope()
end

return autograd

-- Turns a script's graph into the one that a method runs: composite operators give way to their definitions, biases,
-- residuals and activations move into the library calls that can do them, and each node is either kept or fused.
local graph = require "tuner.graph.graph"

---One way to run a graph.
---@class Method
---@field math "fp64"|"fp32"|"tf32"|"fp16"|"bf16" of the library calls
---@field matmul_epilogues? boolean
---@field tanh_gelu? boolean lets cuBLASLt's approximation stand in for GELU
---@field conv_epilogues? boolean
---@field channels_last? boolean
---@field library_norm? boolean batch norms go to cuDNN
---@field rounding? table the buffer that tells kernels how to round, for a graph with rounding's marks

local rewrite = {}

-- cuDNN counts elements in 32 bits; larger tensors go to it some images at a time.
rewrite.CUDNN_ELEMENT_LIMIT = 1 << 30

-- Costs count operations and reads for one element.
local UNROLLED_LENGTH = 16 -- a reduction this short, such as a pool's, is part of an expression
local REPEATED_COST = 12 -- computing this much again is cheaper than a round trip through memory
local FUSED_COST = 200 -- bounds the size of one kernel

local ALWAYS_KEPT = { tensor = true, concat = true, matmul = true, solve = true, conv = true, batch_norm = true }

---@param roots Node[]
---@param change fun(copy: Node, original: Node): Node
---@param skip? fun(node: Node): Node? another node to take in place of this one
---@return Node[]
function rewrite.transform(roots, change, skip)
  local done = {}
  local function mapped(node)
    if done[node] then return done[node] end
    local other = skip and skip(node)
    if other then
      done[node] = mapped(other)
    else
      local inputs = {}
      for i, input in ipairs(node.inputs) do inputs[i] = mapped(input) end
      local copy = graph.node(node.op, node.shape, inputs, node.attributes)
      copy.tensor = node.tensor
      done[node] = change(copy, node)
    end
    return done[node]
  end
  local result = {}
  for i, root in ipairs(roots) do result[i] = mapped(root) end
  return result
end

---@param roots Node[]
---@return table<Node, integer> how often each node is used, as an input or an output
local function count_uses(roots)
  local uses = {}
  for _, node in ipairs(graph.order(roots)) do
    uses[node] = 0
    for _, input in ipairs(node.inputs) do uses[input] = uses[input] + 1 end
  end
  for _, root in ipairs(roots) do uses[root] = uses[root] + 1 end
  return uses
end

---@param node Node
---@param method Method
---@return Node?
local function definition_to_use(node, method)
  local in_library = node.op == "batch_norm" and method.library_norm
    and node.count // node.shape[1] <= rewrite.CUDNN_ELEMENT_LIMIT
  return not in_library and node.definition or nil
end

---Whether `value` has one element for each index of dimension 2 of `call`, its columns or its channels.
---@param value Node
---@param call Node
---@return boolean
local function is_bias(value, call)
  return value.count == call.shape[2] and value.shape[#value.shape - #call.shape + 2] == value.count
end

---The attributes and extra input that let `call` also do `node`; nil when it cannot. A call's inputs are its two
---operands, then the bias, then the residual.
---@param call Node
---@param node Node an elementwise operator on the call's result
---@param other Node? the operator's other operand
---@param method Method
---@return table?
local function epilogue(call, node, other, method)
  local formula, has = node.attributes.formula, call.attributes
  if has.activation or node.count ~= call.count or #node.shape ~= #call.shape then return nil end
  if call.op == "matmul" and method.matmul_epilogues then
    -- cuBLASLt has few epilogues for stacks of matrices, or for vectors.
    if #call.shape > 2 or math.min(call.shape[1], call.shape[2], call.inputs[1].shape[2]) == 1 then return nil end
    if formula == "relu" or (formula == "gelu" and method.tanh_gelu) then return { activation = formula } end
  elseif call.op == "conv" and method.conv_epilogues then
    if has.bias and formula == "relu" then return { activation = formula } end
    if has.bias and not has.residual and formula == "add" and other.count == call.count then
      return { residual = true }
    end
  else
    return nil
  end
  return formula == "add" and not has.bias and is_bias(other, call) and { bias = true } or nil
end

---@param roots Node[]
---@param method Method
---@return Node[]
local function fuse_epilogues(roots, method)
  local uses = count_uses(roots)
  return rewrite.transform(roots, function(node, original)
    for i, call in ipairs(node.op == "map" and node.inputs or {}) do
      local other = node.inputs[3 - i]
      local attributes = uses[original.inputs[i]] == 1 and epilogue(call, node, other, method)
      if attributes then
        for name, value in pairs(call.attributes) do attributes[name] = value end
        call.attributes, call.inputs[#call.inputs + 1] = attributes, other
        return call
      end
    end
    return node
  end)
end

---@param node Node
---@return boolean
function rewrite.is_long_reduction(node)
  return node.op == "reduce" and node.inputs[1].shape[node.attributes.dim] > UNROLLED_LENGTH
end

---The nodes that get memory of their own.
---@param roots Node[]
---@return table<Node, boolean>
function rewrite.kept_nodes(roots)
  local uses, order, kept, costs = count_uses(roots), graph.order(roots), {}, {}
  for _, node in ipairs(order) do
    for _, input in ipairs((node.op == "map" or node.op == "expand") and node.inputs or {}) do
      if input.count < node.count then uses[input] = uses[input] + 1 end -- broadcasting repeats it too
    end
  end
  for _, node in ipairs(order) do
    local cost = node.op == "map" and node.attributes.formula ~= "rounded" and 1 or 0
    for _, input in ipairs(node.inputs) do cost = cost + costs[input] end
    if node.op == "reduce" then cost = (cost + 1) * node.inputs[1].shape[node.attributes.dim] - 1 end
    kept[node] = ALWAYS_KEPT[node.op] or rewrite.is_long_reduction(node)
      or cost > (uses[node] > 1 and REPEATED_COST or FUSED_COST)
    costs[node] = kept[node] and 1 or cost
  end
  return kept
end

---@param roots Node[]
---@param method Method
---@return Node[] roots of a graph that shares no node with the script's
function rewrite.apply(roots, method)
  local plain = rewrite.transform(roots, function(node) return node end, function(node)
    return definition_to_use(node, method)
  end)
  return fuse_epilogues(plain, method)
end

return rewrite

-- What validation needs to know of a reference's graph, to choose inputs that look for trouble.
local element_types = require "tuner.base.element_types"
local graph = require "tuner.graph.graph"

---@class Traits
---@field read table<table, boolean> the tensors that the graph reads
---@field longest_sum integer
---@field has_products boolean
---@field summed_dimensions table<table, integer> for tensors that meet in a product; negated for its second operand

local traits = {}

-- Both operands' values differ from term to term of a product, so its sum can be longer before rounding is biased.
local PRODUCT_SLACK = 2

---The number of terms in each of a node's sums; nil when it has none.
---@param node Node
---@return integer?
function traits.terms(node)
  local first = node.inputs[1]
  if node.op == "matmul" or node.op == "solve" then return first.shape[#first.shape] end
  if node.op == "conv" then return node.inputs[2].count // node.inputs[2].shape[1] end
  local kind = node.op == "reduce" and node.attributes.kind
  return kind and kind ~= "max" and kind ~= "min" and first.shape[node.attributes.dim] or nil
end

---The floating-point tensor, and the dimension of it, that one dimension of a node is a view of.
---@param node Node
---@param dim integer
---@return table? tensor, integer? dim
local function trace(node, dim)
  if node.tensor then
    return element_types[node.tensor.type].kind == "float" and not node.tensor.is_promised and node.tensor or nil, dim
  end
  local input = node.inputs[1]
  if node.op == "permute" then return trace(input, node.attributes.dims[dim]) end
  if node.op ~= "reshape" and (node.op ~= "expand" or input.count ~= node.count) then return nil end
  local inner = graph.product(table.move(node.shape, dim + 1, #node.shape, 1, {}))
  for from = #input.shape, 1, -1 do
    if inner == 1 and input.shape[from] == node.shape[dim] then return trace(input, from) end
    inner = inner / input.shape[from]
  end
  return nil
end

---@param node Node
---@param summed table<table, integer>
local function note_product(node, summed)
  local a, b = node.inputs[1], node.inputs[2]
  if node.op == "solve" or (node.op == "conv" and node.attributes.groups > 1) then return end
  local left, left_dim = trace(a, node.op == "conv" and 2 or #a.shape)
  local right, right_dim = trace(b, node.op == "conv" and 2 or #b.shape - 1)
  if left and right and left ~= right and not summed[right] and (summed[left] or left_dim) == left_dim then
    summed[left], summed[right] = left_dim, -right_dim
  end
end

---@param outputs Output[]
---@return Traits
function traits.of(outputs)
  local found = { read = {}, longest_sum = 1, has_products = false, summed_dimensions = {} }
  for _, node in ipairs(graph.order(select(2, graph.roots(outputs)))) do
    local terms = traits.terms(node)
    if node.tensor then found.read[node.tensor] = true end
    if terms and node.op ~= "reduce" then
      found.has_products, terms = true, terms // PRODUCT_SLACK
      note_product(node, found.summed_dimensions)
    end
    found.longest_sum = math.max(found.longest_sum, terms or 1)
  end
  return found
end

return traits

-- Recognises what a linear layer's kernel takes in besides the product: several weights side by side, a gate between
-- the two halves of its columns, and a norm of its rows.
local product = require "templates.matmul.product"
local statistics = require "templates.statistics"

local pattern = {}

local MOST_WEIGHTS, ALIGNMENT_BYTES = 3, 16
local unshaped = statistics.unshaped

---Whether TMA can read a matrix of k x n where it lies, and if so, how.
---@param matrix Node
---@return "along_k"|"along_n"|nil
local function layout_of(matrix)
  local is_transposed, aligned = matrix.op == "permute", ALIGNMENT_BYTES // product.bytes_of(matrix.type)
  local node = is_transposed and matrix.inputs[1] or matrix
  if node.op == "slice" and not node.attributes.step then
    if node.attributes.dim == 2 and node.attributes.start % aligned ~= 0 then return nil end
    node = node.inputs[1]
  end
  local is_readable = unshaped(node).op == "tensor" and node.shape[2] % aligned == 0
  return is_readable and math.min(table.unpack(matrix.shape)) > 1 and (is_transposed and "along_k" or "along_n") or nil
end

---@class Weights
---@field nodes Node[]
---@field layout string the same for all
---@field granule integer a power of two that divides the first column of each

---@param node Node a product
---@return Weights? unless one of them is not a tensor of the product's type
function pattern.weights(node)
  local b = node.inputs[2]
  local nodes = b.op == "concat" and b.attributes.dim == 2 and b.inputs or { b }
  if #node.shape > 2 or #nodes > MOST_WEIGHTS or node.inputs[1].type ~= node.type then return nil end
  local layout, starts, start = layout_of(nodes[1]), 1 << 30, 0
  for _, weight in ipairs(nodes) do
    if not layout or layout_of(weight) ~= layout or weight.type ~= node.type then return nil end
    starts, start = starts | start, start + weight.shape[2]
  end
  return { nodes = nodes, layout = layout, granule = starts & -starts }
end

---The other inputs of the elementwise operators that lead from `ends` to `top`.
---@param top Node
---@param ends Node[]
---@param context table
---@return Node[]? nothing if the ends, or a value on the way, are used elsewhere too
local function other_inputs(top, ends, context)
  local _, is_near = statistics.cone(top)
  local leads, uses, others = {}, {}, {}
  for _, node in ipairs(ends) do leads[node] = true end
  local function visit(node)
    if leads[node] ~= nil then return leads[node] end
    local inputs = is_near[node] and statistics.is_elementwise(node) and node.inputs or {}
    leads[node] = false
    for _, input in ipairs(inputs) do leads[node] = visit(input) or leads[node] end
    for _, input in ipairs(leads[node] and inputs or {}) do
      others[#others + 1], uses[input] = not leads[input] and not uses[input] and input or nil, (uses[input] or 0) + 1
    end
    return leads[node]
  end
  if not visit(top) then return nil end
  for node, count in pairs(uses) do
    if leads[node] and count < (context.uses(node) or 1) then return nil end
  end
  return others
end

---@param node Node
---@param is_wanted fun(node: Node): any
---@return Node? the nearest behind `node` whose elements are in the same places
local function nearest(node, is_wanted)
  for _, member in ipairs(statistics.cone(node)) do
    if is_wanted(member) then return member end
  end
end

---@param node Node
---@return boolean
local function is_half(node)
  local dim, step = node.attributes.dim, node.attributes.step
  return node.op == "slice" and dim == #node.shape and not step and 2 * node.count == node.inputs[1].count
    and node.attributes.start % node.shape[dim] == 0
end

---@class Gate
---@field product Node
---@field halved Node the product after what is done to all its columns
---@field first Node
---@field second Node
---@field others Node[]

---@param node Node an operator in which the halves may meet
---@param context table
---@return Gate?
function pattern.gate(node, context)
  local first = #node.inputs == 2 and nearest(node.inputs[1], is_half)
  local second = first and nearest(node.inputs[2], is_half)
  if not (first and second) or first.attributes.start == second.attributes.start then return nil end
  if first.attributes.start > 0 then first, second = second, first end
  local halved = first.inputs[1]
  local found = halved == second.inputs[1] and first.count == node.count and context.uses(halved) == 2 and
    nearest(halved, function(member) return member.op == "matmul" end)
  if not found or found.shape[#found.shape] ~= halved.shape[#halved.shape] then return nil end
  local before, after = other_inputs(halved, { found }, context), other_inputs(node, { first, second }, context)
  return before and after and
    { product = found, halved = halved, first = first, second = second, others = product.joined(before, after) } or nil
end

---@param node Node
---@param formula string
---@return Node?, Node? its inputs, if it is that operator
local function inputs_of(node, formula)
  node = unshaped(node.op == "expand" and node.inputs[1] or node)
  if node.attributes.formula == formula then return node.inputs[1], node.inputs[2] end
end

---Reads `x * rsqrt(mean(x * x) + epsilon)` and `x / sqrt(...)`, along the last dimension.
---@param x Node?
---@param factor Node?
---@param root string
---@return number? epsilon
local function spelled_epsilon(x, factor, root)
  local sum = x and factor and factor.count < x.count and factor.shape[#factor.shape] == 1 and inputs_of(factor, root)
  if not (x and sum) then return nil end
  local mean, epsilon = inputs_of(sum, "add")
  if not (mean and epsilon and epsilon.op == "constant") then return nil end
  local found = unshaped(mean).attributes.kind == "mean" and statistics.of(unshaped(mean))
  if not found or not statistics.same_lines(found.sizes, statistics.sizes(x.shape, #x.shape)) then return nil end
  local left, right = inputs_of(found.operand, "mul")
  local is_aligned = statistics.same_lines(statistics.repeated_along(factor, x.shape), found.sizes)
  return is_aligned and left and left == right and unshaped(left) == unshaped(x) and epsilon.attributes.value or nil
end

---@class Norm
---@field normalised Node
---@field held Node its input
---@field epsilon number
---@field centres boolean?
---@field others Node[]?

---@param node Node
---@return Norm?
local function norm_at(node)
  local a, b, attributes = node.inputs[1], node.inputs[2], node.attributes
  if node.op == "norm" then
    return { normalised = node, held = a, epsilon = attributes.epsilon, centres = attributes.centres }
  end
  local root = attributes.formula == "mul" and "rsqrt" or attributes.formula == "div" and "sqrt"
  if root == "rsqrt" and a.count < b.count then a, b = b, a end
  local epsilon = root and spelled_epsilon(a, b, root)
  return epsilon and { normalised = node, held = a, epsilon = epsilon } or nil
end

---@param rows Node a product's first operand
---@param context table
---@return Norm? one that nothing else needs
function pattern.norm(rows, context)
  local found = context.uses(rows) == 1 and nearest(rows, norm_at)
  local norm = found and norm_at(found)
  if not norm or norm.held.shape[#norm.held.shape] ~= rows.shape[2] or context.arithmetic(norm.held) ~= "f32" then
    return nil
  end
  norm.others = other_inputs(rows, { norm.normalised }, context)
  return norm.others and norm or nil
end

return pattern

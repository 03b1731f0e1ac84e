-- Attention that is spelled out with its scores in another order: keys before queries, heads last, or the values on the
-- left. The views between the two products move to their operands and their result, which are far smaller, and what is
-- left is the form that a template knows. A temperature that is a tensor moves to the queries likewise.
local graph = require "tuner.graph.graph"
local norms = require "tuner.graph.norms"
local operators = require "tuner.graph.operators"

local reshape, transpose = operators.reshape, operators.transpose

---A list of these, the outermost first, says in which order a view takes the elements of a row-major value.
---@alias ViewAxis { size: integer, stride: integer }

local score_order = {}

local LONGEST_CHAIN = 16

---@param axes ViewAxis[]
---@param shape integer[]
---@return ViewAxis[][]? those of each dimension
local function split(axes, shape)
  local groups, waiting = {}, {}
  for i = #axes, 1, -1 do
    local axis, inner = axes[i], waiting[#waiting]
    local joins = inner and axis.stride == inner.size * inner.stride
    waiting[#waiting + (joins and 0 or 1)] = joins and { size = axis.size * inner.size, stride = inner.stride } or axis
  end
  for dim, left in ipairs(shape) do
    groups[dim] = {}
    while left > 1 do
      local axis = table.remove(waiting)
      local size = math.min(left, axis.size)
      if math.max(left, axis.size) % size > 0 then return nil end
      table.insert(groups[dim], { size = size, stride = axis.stride * axis.size // size })
      waiting[#waiting + 1] = size < axis.size and { size = axis.size // size, stride = axis.stride } or nil
      left = left // size
    end
  end
  return groups
end

---@param node Node
---@param around Surroundings
---@return Node? base that it only reorders, and that nothing else reads
---@return ViewAxis[]
local function unviewed(node, around)
  local x = node.inputs[1]
  if around.is_shared(node) then return nil, {} end
  if node.op == "reshape" or node.op == "expand" and node.count == x.count then return unviewed(x, around) end
  if node.op ~= "permute" then return node, { { size = node.count, stride = 1 } } end
  local base, axes = unviewed(x, around)
  local groups, moved = base and split(axes, x.shape), {}
  for _, dim in ipairs(groups and node.attributes.dims or {}) do moved = graph.join(moved, groups[dim]) end
  return groups and base, moved
end

---@param x Node
---@param axes ViewAxis[]
---@param shape integer[]
---@return Node
local function viewed(x, axes, shape)
  local sizes, dims = {}, {}
  for i, axis in ipairs(axes) do
    dims[i] = 1
    for _, other in ipairs(axes) do dims[i] = dims[i] + (other.stride > axis.stride and 1 or 0) end
    sizes[dims[i]] = axis.size
  end
  return reshape(operators.permute(reshape(x, sizes), dims), shape)
end

---@param axes ViewAxis[]
---@param size integer
---@param stride integer
---@param unit integer the stride that this dimension has in another value
---@return ViewAxis[]? the same there, if they make up just that dimension
local function spanning(axes, size, stride, unit)
  local found = {}
  for i, axis in ipairs(axes) do
    if axis.stride % stride > 0 or axis.size * axis.stride > stride * size then return nil end
    found[i] = { size = axis.size, stride = axis.stride // stride * unit }
  end
  return found
end

---A view of a product as a product of views.
---@param node Node
---@param groups ViewAxis[][] of the view's three dimensions
---@param shape integer[]
---@return Node?
local function reordered_product(node, groups, shape)
  local m, n, depth = node.shape[#node.shape - 1], node.shape[#node.shape], node.inputs[2].shape[#node.shape - 1]
  local sides = { { node.inputs[1], m, n }, { transpose(node.inputs[2]), n, 1 } }
  local function operand(side, dim)
    local x, size, stride = table.unpack(sides[side])
    local batch = spanning(groups[1], shape[1], m * n, size * depth)
    local rows = size == shape[dim] and spanning(groups[dim], size, stride, depth)
    return batch and rows and
      viewed(x, graph.join(batch, rows, depth > 1 and { { size = depth, stride = 1 } } or {}), { -1, size, depth })
  end
  for side = 1, 2 do
    local queries, keys = operand(side, 2), operand(3 - side, 3)
    if queries and keys then return graph.node("matmul", shape, { queries, transpose(keys) }) end
  end
end

---`node` with no view left between it and its product, if it is elementwise operators and one softmax of that.
---@param node Node of matrices, queries and keys
---@param around Surroundings
---@param room integer
---@param has_softmax boolean whether that has been passed
---@return Node?, boolean? is_changed
local function ordered(node, around, room, has_softmax)
  local shape, base, axes = node.shape, unviewed(node, around)
  local groups = base and room > 0 and split(axes, shape)
  if not (base and groups) then return nil end
  local is_moved = #split(axes, { node.count })[1] > 1
  if base.op == "matmul" then return has_softmax and reordered_product(base, groups, shape) or nil, is_moved end
  if base.op == "softmax" then
    local dim, keys = base.attributes.dim, shape[3]
    if has_softmax or base.shape[dim] ~= keys or
      not spanning(groups[3], keys, graph.product(graph.part(base.shape, dim + 1)), 1) then
      return nil
    end
    local scores, is_changed = ordered(viewed(base.inputs[1], axes, shape), around, room - 1, true)
    return scores and norms.softmax(scores, 3), is_changed or is_moved
  end
  local inputs = {}
  for i, input in ipairs(base.op == "map" and base.inputs or {}) do
    inputs[i] = input.count == 1 and reshape(input, 1) or viewed(operators.expand(input, base.shape), axes, shape)
  end
  for i, input in ipairs(inputs) do
    local found, is_changed
    if base.inputs[i].count == node.count then found, is_changed = ordered(input, around, room - 1, has_softmax) end
    if found then
      return graph.node("map", shape, graph.copy(inputs, i, found), base.attributes), is_changed or is_moved
    end
  end
end

---@type Identity
function score_order.rule(node, around)
  if node.op ~= "matmul" then return nil end
  for side, x in ipairs(node.inputs) do
    local rows, columns = x.shape[#x.shape - 1], x.shape[#x.shape]
    if rows > 1 and columns > 1 then
      local given, values = reshape(x, -1, rows, columns), node.inputs[3 - side]
      local weights, is_changed = ordered(side == 1 and given or transpose(given), around, LONGEST_CHAIN, false)
      if weights and (is_changed or side == 2) then
        values = reshape(side == 1 and values or transpose(values), weights.shape[1], weights.shape[3], -1)
        local mixed = graph.node("matmul", graph.copy(weights.shape, 3, values.shape[3]), { weights, values })
        return reshape(side == 1 and mixed or transpose(mixed), node.shape)
      end
    end
  end
end

---`x` with `apply` done to the left operand of its product, if it is one in float32, times numbers.
---@param x Node
---@param apply fun(queries: Node): Node
---@param around Surroundings
---@return Node?
local function with_queries(x, apply, around)
  local first, second = x.inputs[1], x.inputs[2]
  if around.is_shared(x) or x.type ~= "f32" then return nil end
  local passes = x.op == "reshape" and first.shape[#first.shape] == x.shape[#x.shape] or
    x.attributes.formula == "mul" and second.op == "constant"
  local changed = x.op == "matmul" and apply(first) or passes and with_queries(first, apply, around)
  return changed and graph.rebuilt(x, graph.copy(x.inputs, 1, changed)) or nil
end

---`node` with a factor of whole rows moved from before its softmax to the queries.
---@param node Node
---@param around Surroundings
---@param room integer
---@param has_softmax boolean whether that has been passed
---@return Node?
local function tempered(node, around, room, has_softmax)
  local op, formula = node.op, node.attributes.formula
  local goes_on = op == "map" or op == "reshape" or op == "expand" or op == "softmax" and not has_softmax
  for i, input in ipairs(goes_on and room > 0 and not around.is_shared(node) and node.inputs or {}) do
    local factor = has_softmax and (formula == "mul" or formula == "div" and i == 1) and node.inputs[3 - i]
    if input.count == node.count then
      local moved = factor and factor.op ~= "constant" and factor.shape[#factor.shape] == 1 and node.type == "f32" and
        with_queries(input, function(queries)
          return reshape(operators[formula](reshape(queries, graph.copy(node.shape, #node.shape, -1)), factor),
                         queries.shape)
        end, around)
      if moved then return reshape(moved, node.shape) end
      local changed = tempered(input, around, room - 1, has_softmax or op == "softmax")
      if changed then return graph.rebuilt(node, graph.copy(node.inputs, i, changed)) end
    end
  end
end

---A learned temperature may magnify a score's error without bound, so tensor cores cannot take it after the product.
---@type Identity
function score_order.temperature(node, around)
  local weights = node.op == "matmul" and tempered(node.inputs[1], around, LONGEST_CHAIN, false)
  return weights and graph.rebuilt(node, graph.copy(node.inputs, 1, weights)) or nil
end

return score_order

-- The identity of simplify.lua that moves a sum or mean before a product or a norm.
local filters = require "tuner.graph.filters"
local graph = require "tuner.graph.graph"
local norms = require "tuner.graph.norms"
local operators = require "tuner.graph.operators"
local products = require "tuner.graph.products"
local windows = require "tuner.graph.windows"

local reshape = operators.reshape
local sums = {}

local PRODUCTS = { matmul = true, conv = true, conv_transpose = true }
local LEAST_PIECE = 16 -- of a row, for its moments to be much less data than itself

---Sums of `length` elements that are `spacing` apart in row-major order, which no reshape changes.
---@param x Node
---@param length integer
---@param spacing integer
---@return Node
local function sums_of(x, length, spacing)
  return operators.sum(reshape(x, -1, length, spacing), 2)
end

---The neighbouring dimensions that such sums run over, if they take them whole.
---@param shape integer[]
---@param length integer
---@param spacing integer
---@return integer? first, integer? last
local function whole_dims(shape, length, spacing)
  local inner, last = 1, nil
  for dim = #shape, 1, -1 do
    last, inner = inner == spacing and dim or last, inner * shape[dim]
    if last and inner == length * spacing then return dim, last end
  end
end

---Those sums of a product, taken of one of its operands instead. A sum of 16-bit weights would have to be rounded.
---@param node Node
---@param length integer
---@param spacing integer
---@return Node?
local function summed_product(node, length, spacing)
  local a, b, shape = node.inputs[1], node.inputs[2], node.shape
  if node.type ~= "f32" and node.type ~= "f64" then return nil end
  if node.op ~= "matmul" then
    local first, last = whole_dims(shape, length, spacing)
    if first and first > 2 then return filters.summed_over_places(node, first, last) end
    return first == 2 and last == 2 and node.attributes.groups == 1 and
      windows[node.op](a, operators.sum(b, node.op == "conv" and 1 or 2), nil, node.attributes) or nil
  end
  local m, n, k = shape[#shape - 1], shape[#shape], a.shape[#a.shape]
  if n % (length * spacing) == 0 and b.op == "permute" and b.attributes.dims[#b.shape] < #b.shape then
    -- A linear layer's weights are summed in the order in which they are stored.
    local rows = sums_of(operators.transpose(b), length, spacing * k)
    return products.matmul(a, operators.transpose(reshape(rows, graph.join(graph.part(b.shape, 1, #b.shape - 2),
                                                                           { n // length, k }))))
  elseif n % (length * spacing) == 0 then
    return products.matmul(a, reshape(operators.sum(reshape(b, -1, k, n // (length * spacing), length, spacing), 4),
                                      graph.copy(b.shape, #shape, n // length)))
  elseif spacing % n == 0 and m * n % (length * spacing) == 0 then
    return products.matmul(reshape(sums_of(a, length, spacing // n * k), graph.copy(a.shape, #shape - 1, -1)), b)
  end
end

---`x` broadcast over as few of the last dimensions of `shape` as hold it and whole runs of `run` elements. Over the
---others it only repeats.
---@param x Node
---@param shape integer[]
---@param run integer
---@return Node
local function repeating_part(x, shape, run)
  local sizes, part = graph.copy(x.shape), graph.copy(shape)
  while part[2] and (#sizes < #part or sizes[1] == 1) and graph.product(part) // part[1] % run == 0 do
    if #sizes == #part then table.remove(sizes, 1) end
    table.remove(part, 1)
  end
  return operators.expand(reshape(x, sizes), part)
end

---@param node Node a batch norm
---@param x Node
---@return Node the same of `x`, which has as many channels
function sums.batch_norm_like(node, x)
  local _, weight, bias, mean, variance = table.unpack(node.inputs)
  return norms.batch_norm(x, { weight = weight, bias = bias, mean = mean, variance = variance,
                               epsilon = node.attributes.epsilon })
end

---Sums of the pieces of a norm's rows follow from the moments of those pieces, which takes one reading.
---@param node Node
---@param length integer
---@return Node
local function summed_norm(node, length)
  local means, variances = norms.batch_statistics(reshape(node.inputs[1], 1, -1, length))
  means, variances = reshape(means, node.shape[1], -1), reshape(variances, node.shape[1], -1)
  local centred = operators.sub(means, operators.mean(means, 2))
  local variance = operators.mean(operators.add(variances, operators.mul(centred, centred)), 2)
  local scale = operators.rsqrt(operators.add(variance, node.attributes.epsilon))
  return operators.mul(operators.mul(centred, length), scale)
end

---The shape of those sums of `node`, if `other` is the same for all terms of each.
---@param other Node that is broadcast to `node`
---@param node Node
---@param length integer
---@param spacing integer
---@return integer[]?
local function shape_if_repeated(other, node, length, spacing)
  local shape, first, last = graph.copy(node.shape), whole_dims(node.shape, length, spacing)
  for dim = first or 1, last or 0 do
    if (other.shape[dim - #shape + #other.shape] or 1) > 1 then return nil end
    shape[dim] = 1
  end
  return first and shape
end

---Follows reshapes, scales and additions back to a product or a norm, and moves the sums before it.
---@param node Node
---@param length integer
---@param spacing integer
---@param around Surroundings
---@return Node? in any shape
local function summed_early(node, length, spacing, around)
  local op, formula = node.op, node.attributes.formula
  if around.is_shared(node) then return nil end
  if PRODUCTS[op] then return summed_product(node, length, spacing) end
  if op == "norm" then
    return node.attributes.centres and spacing == 1 and node.shape[2] % length == 0 and length >= LEAST_PIECE and
      summed_norm(node, length) or nil
  end
  local function of_input(i) return summed_early(node.inputs[i], length, spacing, around) end
  if op == "reshape" then return of_input(1) end
  if op == "batch_norm" then
    local shape = shape_if_repeated(graph.along(node.inputs[2], node, 2), node, length, spacing)
    local inner = shape and of_input(1)
    return inner and operators.mul(sums.batch_norm_like(node, reshape(operators.div(inner, length), shape)), length)
  end
  local is_sum = formula == "add" or formula == "sub"
  for i = 1, (is_sum or formula == "mul") and 2 or formula == "div" and 1 or 0 do
    local other = node.inputs[3 - i]
    local shape = shape_if_repeated(other, node, length, spacing)
    local inner = node.inputs[i].count == node.count and (shape or other.count == 1 or is_sum) and of_input(i)
    if inner then
      if shape then
        inner, other = reshape(inner, shape), is_sum and operators.mul(other, length) or other
      else
        other = is_sum and sums_of(repeating_part(other, node.shape, length * spacing), length, spacing) or other
        inner, other = reshape(inner, -1, other.count), reshape(other, -1)
      end
      return operators[formula](i == 1 and inner or other, i == 1 and other or inner)
    end
  end
end

---A sum or mean over a product's rows, columns, channels or places is a smaller product.
---@type Identity
function sums.before_product(node, around)
  local kind, dim, x = node.attributes.kind, node.attributes.dim, node.inputs[1]
  if node.op ~= "reduce" or kind ~= "sum" and kind ~= "mean" or x.shape[dim] == 1 then return nil end
  local early = summed_early(x, x.shape[dim], graph.product(graph.part(x.shape, dim + 1)), around)
  return early and reshape(kind == "mean" and operators.div(early, x.shape[dim]) or early, node.shape) or nil
end

return sums

-- Identities that save work. Each holds in real arithmetic for all values: a rule looks at operators, shapes and the
-- script's own constants, and at nothing else.
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"
local products = require "tuner.graph.products"
local traits = require "tuner.graph.traits"
local types = require "tuner.graph.types"
local windows = require "tuner.graph.windows"

local reshape, show = operators.reshape, graph.show

---What a rule may ask of the graph.
---@class Surroundings
---@field is_shared fun(node: Node): boolean whether it has a second user, so that it is computed anyway
---@field is_rounded boolean whether the node at hand is about to be compared or made whole

---@alias Identity fun(node: Node, around: Surroundings): Node? the same value, or nil where it does not apply

local simplify = {}

---@type table<string, Identity>
local rules = {}
simplify.rules = rules

---@param node Node
---@return number?
local function number_of(node)
  return node.op == "constant" and node.attributes.value or nil
end

-- A cast to the same type, a view of everything as it is, a factor of 1, and a reduction of one element.
function rules.no_effect(node)
  local x, formula = node.inputs[1], node.attributes.formula
  if node.type ~= x.type or show(node.shape) ~= show(x.shape) then return nil end
  for position, dim in ipairs(node.attributes.dims or {}) do
    if dim ~= position then return nil end
  end
  local is_unit = (formula == "mul" or formula == "div") and number_of(node.inputs[2]) == 1
  return (is_unit or formula == "cast" or graph.VIEWS[node.op] or node.op == "reduce") and x or nil
end

function rules.joined_views(node)
  local inner, dims = node.inputs[1], {}
  if node.op == "reshape" and inner.op == "reshape" then return reshape(inner.inputs[1], node.shape) end
  if node.op ~= "permute" or inner.op ~= "permute" then return nil end
  for position, dim in ipairs(node.attributes.dims) do dims[position] = inner.attributes.dims[dim] end
  return operators.permute(inner.inputs[1], dims)
end

-- A permutation that moves only dimensions of size 1 leaves the elements in their order.
function rules.idle_permutation(node)
  local last = 0
  for position, dim in ipairs(node.attributes.dims or {}) do
    if node.shape[position] > 1 and dim < last then return nil end
    last = node.shape[position] > 1 and dim or last
  end
  return node.op == "permute" and reshape(node.inputs[1], node.shape) or nil
end

---@param node Node
---@return Node? x, number? factor where `node` is a floating-point x times or over a number
local function as_scaled(node)
  local formula, x, y = node.attributes.formula, node.inputs[1], node.inputs[2]
  if formula == "mul" and number_of(x) then x, y = y, x end
  local number = (formula == "mul" or formula == "div") and types.is_float(x.type) and number_of(y)
  local factor = number and (formula == "div" and 1 / number or number)
  -- Far from the ends of float32's range, the product of two factors is as good as they are.
  if factor and math.abs(factor) > 1e-12 and math.abs(factor) < 1e12 then return x, factor end
end

-- Factors and divisors that are numbers become one factor. A quotient that is then floored must stay exact.
function rules.folded_scales(node, around)
  local x, factor = as_scaled(node)
  if not x or around.is_rounded then return nil end
  local inner, inner_factor = as_scaled(x)
  if inner then return operators.mul(inner, factor * inner_factor) end
  return node.attributes.formula == "div" and operators.mul(x, factor) or nil
end

-- Windows that tile the last dimension exactly are a reshape, which leaves their sums open to the rules below.
function rules.tiling_windows(node)
  local x, geometry = node.inputs[1], node.attributes
  if node.op ~= "windows" or #geometry.size > 1 or geometry.dilation or geometry.padding[1] > 0 then return nil end
  return geometry.size[1] == geometry.stride[1] and x.shape[3] == node.shape[3] * node.shape[4] and
    reshape(x, node.shape) or nil
end

---Sums of `length` elements that are `spacing` apart in row-major order, which no reshape changes.
---@param x Node
---@param length integer
---@param spacing integer
---@return Node
local function sums_of(x, length, spacing)
  return operators.sum(reshape(x, -1, length, spacing), 2)
end

---Those sums of a product, taken of one of its operands instead. A sum of 16-bit weights would have to be rounded.
---@param node Node
---@param length integer
---@param spacing integer
---@return Node?
local function summed_product(node, length, spacing)
  local a, b, shape = node.inputs[1], node.inputs[2], node.shape
  if node.type ~= "f32" and node.type ~= "f64" then return nil end
  if node.op == "conv" then
    local is_over_channels = length == shape[2] and spacing * length * shape[1] == node.count
    return is_over_channels and node.attributes.groups == 1 and
      windows.conv(a, operators.sum(b, 1), nil, node.attributes) or nil
  end
  local m, n, k = shape[#shape - 1], shape[#shape], a.shape[#a.shape]
  if n % (length * spacing) == 0 and b.op == "permute" and b.attributes.dims[#b.shape] < #b.shape then
    -- A linear layer's weights are summed in the order in which they are stored.
    local sums = sums_of(operators.transpose(b), length, spacing * k)
    return products.matmul(a, operators.transpose(reshape(sums, graph.join(graph.part(b.shape, 1, #b.shape - 2),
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

---Follows reshapes, scales and additions back to a product, and moves the sums before it.
---@param node Node
---@param length integer
---@param spacing integer
---@param around Surroundings
---@return Node? in any shape
local function summed_early(node, length, spacing, around)
  if around.is_shared(node) then return nil end
  if node.op == "matmul" or node.op == "conv" then return summed_product(node, length, spacing) end
  if node.op == "reshape" then return summed_early(node.inputs[1], length, spacing, around) end
  local formula = node.attributes.formula
  local is_sum = formula == "add" or formula == "sub"
  for i = 1, (is_sum or formula == "mul") and 2 or formula == "div" and 1 or 0 do
    local x, other = node.inputs[i], node.inputs[3 - i]
    local sums = x.count == node.count and (is_sum or other.count == 1) and summed_early(x, length, spacing, around)
    if sums then
      other = is_sum and sums_of(repeating_part(other, node.shape, length * spacing), length, spacing) or other
      other = reshape(other, -1)
      sums = reshape(sums, -1, other.count)
      return operators[formula](i == 1 and sums or other, i == 1 and other or sums)
    end
  end
end

-- A sum or mean over a product's rows, columns or channels is a smaller product.
function rules.sum_before_product(node, around)
  local kind, dim, x = node.attributes.kind, node.attributes.dim, node.inputs[1]
  if node.op ~= "reduce" or kind ~= "sum" and kind ~= "mean" or x.shape[dim] == 1 then return nil end
  local sums = summed_early(x, x.shape[dim], graph.product(graph.part(x.shape, dim + 1)), around)
  return sums and reshape(kind == "mean" and operators.div(sums, x.shape[dim]) or sums, node.shape)
end

---@param node Node
---@return boolean
local function is_pointwise_conv(node)
  local geometry = node.attributes
  return node.op == "conv" and graph.product(graph.part(node.inputs[2].shape, 3)) == 1 and
    graph.product(geometry.stride) == 1 and math.max(table.unpack(geometry.padding)) == 0
end

-- A convolution of one tap mixes channels and an average pool mixes places, so the one that shrinks goes first.
function rules.pool_before_conv(node, around)
  local all = node.inputs[1]
  if node.op ~= "reduce" or node.attributes.kind ~= "mean" or all.op ~= "windows" or
    node.attributes.dim ~= #all.shape or all.attributes.value ~= 0 or around.is_shared(all) then
    return nil
  end
  local conv = all.inputs[1]
  if not is_pointwise_conv(conv) or around.is_shared(conv) or node.count >= conv.count then return nil end
  local x, shape = conv.inputs[1], graph.part(all.shape, 1, #all.shape - 1)
  local pooled = operators.mean(graph.node("windows", graph.copy(all.shape, 2, x.shape[2]), { x }, all.attributes), -1)
  return reshape(windows.conv(reshape(pooled, graph.copy(shape, 2, x.shape[2])), conv.inputs[2], nil, conv.attributes),
                 node.shape)
end

-- Zeros before a running sum are a running sum of zeros before its terms, which is how an exclusive one is written.
function rules.zeros_before_scan(node, around)
  local dim, zeros, scan = node.attributes.dim, node.inputs[1], node.inputs[#node.inputs]
  if scan.op ~= "scan" or scan.attributes.kind ~= "sum" or scan.attributes.dim ~= dim or scan.type ~= node.type or
    around.is_shared(scan) then
    return nil
  end
  while graph.VIEWS[zeros.op] or zeros.attributes.formula == "cast" do zeros = zeros.inputs[1] end
  local before = node.shape[dim] - scan.shape[dim]
  local applies = node.op == "concat" and #node.inputs == 2 and number_of(zeros) == 0 or
    node.op == "pad" and node.attributes.value == 0 and node.attributes.before == before
  return applies and operators.cumsum(operators.pad(scan.inputs[1], dim, before, 0), dim) or nil
end

local ORDER = { "no_effect", "joined_views", "idle_permutation", "folded_scales", "tiling_windows",
                "sum_before_product", "pool_before_conv", "zeros_before_scan" }

---@param node Node
---@param inputs Node[]
---@return Node the same operator on those inputs, with its definition
local function rebuilt(node, inputs)
  local ends, changed = {}, false
  for i, input in ipairs(node.inputs) do ends[input], changed = inputs[i], changed or input ~= inputs[i] end
  return changed and graph.copy_until(node, ends) or node
end

---Applies the rules from the inputs on, and makes one node of those that are equal.
---@param roots Node[]
---@param names? string[] of the rules; all by default
---@return Node[]
function simplify.run(roots, names)
  local order, uses, is_rounded = graph.order(roots), graph.count_uses(roots), {}
  local done, by_text, numbers, number_count, new_uses = {}, {}, {}, 0, {}
  for i = #order, 1, -1 do
    local node = order[i]
    local passes_on = is_rounded[node] and (graph.VIEWS[node.op] or node.op == "map")
    for _, input in ipairs((passes_on or traits.is_discrete(node)) and node.inputs or {}) do
      is_rounded[input] = true
    end
  end
  local around = { is_shared = function(node) return (new_uses[node] or 0) > 1 end, is_rounded = false }
  local function settled(node)
    if done[node] then return done[node] end
    local inputs, other = {}, nil
    for i, input in ipairs(node.inputs) do inputs[i] = settled(input) end
    local copy = rebuilt(node, inputs)
    around.is_rounded = is_rounded[node] or false
    for _, name in ipairs(inputs[1] and (names or ORDER) or {}) do other = other or rules[name](copy, around) end
    local text = not other and graph.describe(copy, numbers)
    if other then
      done[node] = settled(other)
    elseif by_text[text] then
      done[node] = by_text[text]
    else
      number_count = number_count + 1
      done[node], done[copy], by_text[text], numbers[copy] = copy, copy, copy, number_count
    end
    -- A node that gives way to its input takes that one's place among its users.
    local earlier = math.max(0, (new_uses[done[node]] or 0) - (other == inputs[1] and 1 or 0))
    new_uses[done[node]] = earlier + (uses[node] or 0)
    return done[node]
  end
  for _, node in ipairs(order) do settled(node) end
  local result = {}
  for i, root in ipairs(roots) do result[i] = done[root] end
  return result
end

return simplify

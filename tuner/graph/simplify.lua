-- Identities that save work. Each holds in real arithmetic for all values: a rule looks at operators, shapes and the
-- script's own constants, and at nothing else.
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"
local pooling = require "tuner.graph.pooling"
local products = require "tuner.graph.products"
local score_order = require "tuner.graph.score_order"
local sums = require "tuner.graph.sums"
local traits = require "tuner.graph.traits"
local types = require "tuner.graph.types"

local reshape, show = operators.reshape, graph.show

---What a rule may ask of the graph.
---@class Surroundings
---@field is_shared fun(node: Node): boolean whether it has a second user, so that it is computed anyway
---@field is_rounded boolean whether the node at hand is about to be compared or made whole

---@alias Identity fun(node: Node, around: Surroundings): Node? the same value, or nil where it does not apply

local simplify = {}

---@type table<string, Identity>
local rules = { sum_before_product = sums.before_product, score_order = score_order.rule,
                temperature = score_order.temperature }
for name, rule in pairs(pooling) do rules[name] = rule end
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

-- One log-probability of a line, as in a cross entropy, needs the line's sum alone. Measured from the element that is
-- picked, the sum loses no digits to a large mean.
function rules.picked_before_softmax(node, around)
  local whole, index, dim = node.inputs[1], node.inputs[2], node.attributes.dim
  if node.op ~= "gather" or whole.op ~= "log_softmax" or whole.attributes.dim ~= dim or
    show(node.shape) ~= show(graph.copy(whole.shape, dim, 1)) or around.is_shared(whole) then return nil end
  local x = whole.inputs[1]
  local picked = graph.node("gather", node.shape, { x, index }, { dim = dim })
  local shift = graph.node("map", node.shape, { picked }, { formula = "finite_or_zero", is_stored = true })
  return operators.sub(operators.sub(picked, shift), operators.logsumexp(operators.sub(x, shift), dim))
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

---The first `count` columns of a product, or of elementwise operators on one, from a product with no others.
---@param node Node
---@param count integer
---@param around Surroundings
---@return Node?
local function first_columns(node, count, around)
  local columns, slice, transpose = node.shape[#node.shape], operators.slice, operators.transpose
  if around.is_shared(node) then return nil end
  if node.op == "matmul" then
    local a, b = table.unpack(node.inputs)
    b = b.op == "permute" and transpose(slice(transpose(b), -2, 0, count)) or slice(b, -1, 0, count)
    return products.matmul(a, b)
  end
  local inputs, found = {}, nil
  for i, input in ipairs((node.op == "reshape" or node.op == "map") and node.inputs or {}) do
    local has_columns = input.shape[#input.shape] == columns
    local first = has_columns and not found and first_columns(input, count, around)
    inputs[i], found = first or has_columns and slice(input, -1, 0, count) or input, found or first
  end
  return found and graph.node(node.op, graph.copy(node.shape, #node.shape, count), inputs, node.attributes) or nil
end

-- Windows that tile the last dimension exactly are a reshape, which leaves their sums open to the rules below. They do
-- once a product has lost the columns that they leave over.
function rules.tiling_windows(node, around)
  local x, geometry = node.inputs[1], node.attributes
  if node.op ~= "windows" or #geometry.size > 1 or geometry.dilation or geometry.padding[1] > 0 then return nil end
  local covered = node.shape[3] * node.shape[4]
  local tiled = geometry.size[1] == geometry.stride[1] and
    (covered == x.shape[3] and x or covered < x.shape[3] and first_columns(x, covered, around))
  return tiled and reshape(tiled, node.shape) or nil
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

local ORDER = { "picked_before_softmax",
                "no_effect", "joined_views", "idle_permutation", "folded_scales", "tiling_windows",
                "sum_before_product", "pool_before_elementwise", "pool_before_conv", "pool_in_filter", "joined_pools",
                "zeros_before_scan", "score_order", "temperature" }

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
    local copy = graph.rebuilt(node, inputs)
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
    -- A node that gives way to its input, or undoes a reshape that it alone reads, was one of the users so far.
    local x = inputs[1]
    local undoes = other and x.op == "reshape" and other == x.inputs[1] and not around.is_shared(x)
    local earlier = math.max(0, (new_uses[done[node]] or 0) - ((other == x or undoes) and 1 or 0))
    new_uses[done[node]] = earlier + (uses[node] or 0)
    return done[node]
  end
  for _, node in ipairs(order) do settled(node) end
  local result = {}
  for i, root in ipairs(roots) do result[i] = done[root] end
  return result
end

return simplify

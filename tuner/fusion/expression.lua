-- Writes the expression for a node's elements at given coordinates. This is where fusion happens: a node that is not
-- kept in memory is computed in place from its inputs, and a rearrangement only changes the coordinates.
local Body = require "tuner.fusion.body"
local dialect = require "tuner.fusion.dialect"
local graph = require "tuner.graph.graph"
local index = require "tuner.fusion.index"
local types = require "tuner.graph.types"

---@alias Locator fun(node: Node): Storage? where a node is kept, computing it first if need be; nil when it is fused

local expression = {}

local SATURATED = 10 -- from here on, tanh is 1 in float

---@param at Index[]
---@param shape integer[] of an operand that is broadcast
---@return Index[]
local function broadcast(at, shape)
  local coordinates = {}
  for dim, size in ipairs(shape) do coordinates[dim] = size == 1 and index.constant(0) or at[#at - #shape + dim] end
  return coordinates
end

---For each rearrangement: the input's coordinates, and the condition outside of which the element is a fixed value.
---@type table<string, fun(node: Node, at: Index[], define: Definer): Index[], string?>
local sources = {}

function sources.expand(node, at)
  return broadcast(at, node.inputs[1].shape)
end

-- Most reshapes only add or drop dimensions of size 1, which takes no arithmetic.
function sources.reshape(node, at, define)
  local shape, coordinates, from = node.inputs[1].shape, {}, 1
  for dim, size in ipairs(shape) do
    while node.shape[from] == 1 do from = from + 1 end
    if size == 1 then
      coordinates[dim] = index.constant(0)
    elseif size == node.shape[from] then
      coordinates[dim], from = at[from], from + 1
    else
      return index.split(define, index.sum(at, index.strides(node.shape)), shape)
    end
  end
  return coordinates
end

function sources.permute(node, at)
  local coordinates = {}
  for i, dim in ipairs(node.attributes.dims) do coordinates[dim] = at[i] end
  return coordinates
end

function sources.slice(node, at)
  local dim = node.attributes.dim
  return graph.copy(at, dim, index.sum({ at[dim] }, { node.attributes.step or 1 }, node.attributes.start))
end

function sources.flip(node, at, define)
  local dim = node.attributes.dim
  return graph.copy(at, dim, index.mirror(define, at[dim], node.shape[dim]))
end

function sources.diagonal(_, at)
  local coordinates = graph.copy(at)
  coordinates[#at + 1] = at[#at]
  return coordinates
end

function sources.pad(node, at, define)
  local dim = node.attributes.dim
  local clamped, inside = index.clamp(define, at[dim], node.attributes.before, node.inputs[1].shape[dim])
  return graph.copy(at, dim, clamped), inside
end

function sources.triangle(node, at)
  local row, column = index.text(at[#at - 1]), index.text(at[#at])
  local relation = node.attributes.upper and ">=" or "<="
  return at, ("(long long)(%s) - (long long)(%s) %s %d"):format(column, row, relation, node.attributes.offset)
end

function sources.windows(node, at, define)
  local geometry, coordinates, conditions = node.attributes, { at[1], at[2] }, {}
  for i, within in ipairs(index.split(define, at[#at], geometry.size)) do
    local padded = index.sum({ at[i + 2], within }, { geometry.stride[i], (geometry.dilation or {})[i] or 1 })
    local clamped, inside = index.clamp(define, padded, geometry.padding[i], node.inputs[1].shape[i + 2])
    coordinates[i + 2], conditions[#conditions + 1] = clamped, inside
  end
  return coordinates, conditions[1] and table.concat(conditions, " && ")
end

---@param lanes Lanes
---@param change fun(at: Index[], lane: integer): Index[]
---@return Lanes
local function moved(lanes, change)
  local result = {}
  for lane, at in ipairs(lanes) do result[lane] = change(at, lane) end
  return result
end

---The positions that an index node holds. A negative one counts from the end, and none leaves the dimension.
---@param body Body
---@param locate Locator
---@param node Node
---@param lanes Lanes
---@param size integer
---@return Index[] one for each lane
function expression.positions(body, locate, node, lanes, size)
  local positions = {}
  for lane, value in ipairs(expression.read(body, locate, node, lanes, "double")) do
    local whole = body.define("long long", ("(long long)%s + (%s < 0 ? %d : 0)"):format(value, value, size))
    local clamped = ("Index(%s < 0 ? 0 : %s < %d ? %s : %d)"):format(whole, whole, size, whole, size - 1)
    positions[lane] = index.variable(body.define("Index", clamped), size)
  end
  return positions
end

---Reads an input of the node at changed coordinates, as the given C type.
---@alias InputReader fun(position: integer, real: string, change?: fun(at: Index[], lane: integer): Index[]): string[]

---@param body Body
---@param node Node
---@param input InputReader
---@return string[] values, string real
local function compute_map(body, node, input)
  local attributes, operands, values = node.attributes, { {}, {}, {} }, {}
  local formula = attributes.formula
  local reads_others = types.TESTS[formula] or types.ROUNDINGS[formula] or formula == "cast"
  local real = body:real(reads_others and types.common(node.inputs) or node.type)
  for i, operand in ipairs(node.inputs) do
    local stays = operand.op == "constant" or operand.count == node.count and #operand.shape == #node.shape
    operands[i] = input(i, real, not stays and function(at) return broadcast(at, operand.shape) end or nil)
  end
  for lane, a in ipairs(operands[1]) do
    local b, c = operands[2][lane], operands[3][lane]
    values[lane] = body.define(real, formula == "rounded" and dialect.rounded(attributes, a, b or a)
                                       or dialect.apply(formula, real, a, b, c, body.is_quick and real == "Real"))
  end
  return values, real
end

---@param body Body
---@param node Node
---@param input InputReader
---@return string[] values, string real
local function compute_reduction(body, node, input)
  local dim, real, values = node.attributes.dim, body:real(node.type), {}
  local formula, is_quick = dialect.reductions[node.attributes.kind].formula, body.is_quick and real == "Real"
  for step = 0, node.inputs[1].shape[dim] - 1 do
    for lane, value in ipairs(input(1, real, function(at) return graph.copy(at, dim, index.constant(step)) end)) do
      values[lane] = step == 0 and value or
        body.define(real, dialect.apply(formula, real, values[lane], value, nil, is_quick))
    end
  end
  return values, real
end

---@param body Body
---@param node Node
---@param input InputReader
---@param real string
---@return string[]
local function rearrange(body, node, input, real)
  local conditions = {}
  local values = input(1, real, function(at, lane)
    local coordinates, inside = sources[node.op](node, at, body.define)
    conditions[lane] = inside
    return coordinates
  end)
  for lane, value in ipairs(values) do
    if conditions[lane] then
      local outside = dialect.literal(node.attributes.value or 0, real)
      values[lane] = body.define(real, ("%s ? %s : %s"):format(conditions[lane], value, outside))
    end
  end
  return values
end

---The x of tanh(softplus(x)). PyTorch's softplus is x itself above a threshold, where that is 1 in float either way.
---@param locate Locator
---@param node Node
---@return Node?
local function gated_by_mish(locate, node)
  local function operands(of, formula)
    if of and of.attributes.formula == formula and not locate(of) then return table.unpack(of.inputs) end
  end
  local inner = operands(node, "tanh")
  local test, above, below = operands(inner, "where")
  local compared, threshold = operands(test, "gt")
  local x = operands(below or inner, "softplus")
  local is_saturated = x and x == above and x == compared and threshold.op == "constant" and
    threshold.attributes.value >= SATURATED
  return (not test or is_saturated) and x or nil
end

---@param body Body
---@param locate Locator
---@param node Node
---@param lanes Lanes
---@param real string
---@return string[] values
local function evaluate(body, locate, node, lanes, real)
  local storage = locate(node)
  if storage then return body:load(storage, lanes, real) end
  if node.op == "batch_norm" then return expression.read(body, locate, node.definition, lanes, real) end
  local gated = body.is_quick and body:real(node.type) == "Real" and gated_by_mish(locate, node)
  if gated then node = graph.node("map", node.shape, { gated }, { formula = "tanh_softplus" }) end
  local function input(position, wanted, change)
    return expression.read(body, locate, node.inputs[position], change and moved(lanes, change) or lanes, wanted)
  end
  body.largest_index = math.max(body.largest_index, node.count)
  if sources[node.op] then return rearrange(body, node, input, real) end
  if node.op == "gather" then
    local dim, indices = node.attributes.dim, node.inputs[2]
    local spread = moved(lanes, function(at) return broadcast(at, indices.shape) end)
    local positions = expression.positions(body, locate, indices, spread, node.inputs[1].shape[dim])
    return input(1, real, function(at, lane) return graph.copy(at, dim, positions[lane]) end)
  end
  local values, own = {}, real
  if node.inputs[1] then values, own = (node.op == "map" and compute_map or compute_reduction)(body, node, input) end
  for lane, at in ipairs(lanes) do
    if node.op == "constant" then
      values[lane] = dialect.literal(node.attributes.value, real)
    elseif node.op == "arange" or own ~= real then
      values[lane] = body.define(real, ("%s(%s)"):format(real, values[lane] or index.text(at[1])))
    end
  end
  return values
end

---@param body Body
---@param locate Locator
---@param node Node
---@param lanes Lanes
---@param real? string the C type of the values; by default the node's own
---@return string[] values
function expression.read(body, locate, node, lanes, real)
  real = real or body:real(node.type)
  local known = body.values[lanes] or {}
  body.values[lanes] = known
  if not known[node] or known[node].real ~= real then
    known[node] = { real = real, values = evaluate(body, locate, node, lanes, real) }
  end
  return graph.copy(known[node].values)
end

---Each read of memory that one element of `node` makes, with its strides along the dimensions of `node`. A read is
---`regular` when those strides tell the whole story.
---@param locate Locator
---@param node Node
---@return { storage: Storage, strides: integer[], offset: integer, regular: boolean }[]
function expression.reads(locate, node)
  local body, at, reads = Body.new(), {}, {}
  for dim, size in ipairs(node.shape) do at[dim] = index.variable("d" .. dim, size) end
  expression.read(body, locate, node, { at })
  for i, load in ipairs(body.loads) do
    local read = { storage = load.storage, strides = {}, offset = load.position.constant, regular = true }
    for dim = 1, #at do read.strides[dim] = 0 end
    for _, term in ipairs(load.position.terms) do
      local dim = tonumber(term.atom.name:match("^d(%d+)$"))
      if dim then read.strides[dim] = term.factor else read.regular = false end
    end
    reads[i] = read
  end
  return reads
end

---The dimensions of `node` along which its largest operands are contiguous.
---@param locate Locator
---@param node Node
---@return table<integer, boolean>
function expression.contiguous_dims(locate, node)
  local largest, dims = 0, {}
  for _, read in ipairs(expression.reads(locate, node)) do
    local count = graph.product(read.storage.shape)
    if count > largest then largest, dims = count, {} end
    for dim, stride in ipairs(read.strides) do
      if count == largest and stride == 1 then dims[dim] = true end
    end
  end
  return dims
end

return expression

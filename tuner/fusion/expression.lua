-- Writes the expression for a node's elements at given coordinates. This is where fusion happens: a node that is not
-- kept in memory is computed in place from its inputs, and a rearrangement only changes the coordinates.
local Body = require "tuner.fusion.body"
local dialect = require "tuner.fusion.dialect"
local graph = require "tuner.graph.graph"
local index = require "tuner.fusion.index"

---@alias Locator fun(node: Node): Storage? where a node is kept, computing it first if need be; nil when it is fused

local expression = {}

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
  return graph.copy(at, dim, index.sum({ at[dim] }, { 1 }, node.attributes.start))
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
    local padded = index.sum({ at[i + 2], within }, { geometry.stride[i], 1 })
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

---@param body Body
---@param locate Locator
---@param node Node
---@param lanes Lanes
---@return string[] values
function expression.read(body, locate, node, lanes)
  local storage = locate(node)
  if storage then return body:load(storage, lanes) end
  local attributes, values = node.attributes, {}
  local function input(position, change)
    return expression.read(body, locate, node.inputs[position], moved(lanes, change))
  end
  body.largest_index = math.max(body.largest_index, node.count)
  if node.op == "constant" then
    for lane = 1, #lanes do values[lane] = dialect.literal(attributes.value) end
  elseif node.op == "map" then
    local operands = { {}, {} }
    for i, operand in ipairs(node.inputs) do
      operands[i] = input(i, function(at) return broadcast(at, operand.shape) end)
    end
    for lane = 1, #lanes do
      local a, b = operands[1][lane], operands[2][lane]
      values[lane] = body.define("Real", attributes.formula == "rounded" and dialect.rounded(attributes, a, b or a)
                                           or dialect.apply(attributes.formula, a, b))
    end
  elseif node.op == "reduce" then
    local formula = dialect.reductions[attributes.kind].formula
    for step = 0, node.inputs[1].shape[attributes.dim] - 1 do
      local terms = input(1, function(at) return graph.copy(at, attributes.dim, index.constant(step)) end)
      for lane, value in ipairs(terms) do
        values[lane] = step == 0 and value or body.define("Real", dialect.apply(formula, values[lane], value))
      end
    end
  else
    local conditions = {}
    values = input(1, function(at, lane)
      local coordinates, inside = sources[node.op](node, at, body.define)
      conditions[lane] = inside
      return coordinates
    end)
    for lane, value in ipairs(values) do
      if conditions[lane] then
        local outside = dialect.literal(attributes.value or 0)
        values[lane] = body.define("Real", ("%s ? %s : %s"):format(conditions[lane], value, outside))
      end
    end
  end
  return values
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

-- The elementwise, reducing and rearranging operators of `ref`. Each checks its arguments and returns a node.
local check = require "tuner.base.check"
local graph = require "tuner.graph.graph"
local types = require "tuner.graph.types"

local operand, show = graph.operand, graph.show
local operators = {}

local UNARY = [[neg abs exp log sqrt rsqrt tanh sigmoid erf relu gelu sin cos tan asin acos atan sinh cosh exp2 log2
  log1p expm1 erfc floor ceil trunc round sign reciprocal isnan isinf logical_not silu gelu_tanh softplus]]
local BINARY = [[add sub mul div maximum minimum pow atan2 fmod remainder eq ne lt le gt ge logical_and logical_or
  logical_xor]]
local CAST_TYPES = { "f32", "f64", "f16", "bf16", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "bool",
                     "f8e4m3", "f8e5m2" }
local EIGHT_BIT_FLOATS = { f8e4m3 = { fraction_bits = 3, least_normal = 2 ^ -6, largest = 448 },
                           f8e5m2 = { fraction_bits = 2, least_normal = 2 ^ -14, largest = 57344 } }

---@param formula string
---@param x Node
---@return Node
local function unary(formula, x)
  return graph.node("map", x.shape, { x }, { formula = formula })
end

---@param name string
---@param a Node
---@param b { shape: integer[] }
---@return integer[]
local function joint_shape(name, a, b)
  return graph.broadcast(a.shape, b.shape) or
    check.fail("ref.%s: %s and %s do not broadcast", name, show(a.shape), show(b.shape))
end

for name in UNARY:gmatch("%S+") do
  operators[name] = function(x) return unary(name, operand(name, x, "the argument")) end
end

for name in BINARY:gmatch("%S+") do
  operators[name] = function(a, b, extra)
    if extra ~= nil then check.fail("ref.%s takes two arguments", name) end
    if name == "pow" and (b == 2 or b == 3) then
      return operators.mul(b == 3 and operators.pow(a, 2) or operand(name, a, "the first argument"), a)
    end
    a, b = operand(name, a, "the first argument"), operand(name, b, "the second argument")
    return graph.node("map", joint_shape(name, a, b), { a, b }, { formula = name })
  end
end

---@param a Value
---@param b Value
---@return Node
function operators.floor_div(a, b)
  a, b = operand("floor_div", a, "the first argument"), operand("floor_div", b, "the second argument")
  joint_shape("floor_div", a, b)
  return operators.floor(operators.div(a, b))
end

---@param condition Value
---@param a Value
---@param b Value
---@return Node
function operators.where(condition, a, b)
  condition = operators.cast(operand("where", condition, "the condition"), "bool")
  a, b = operand("where", a, "the second argument"), operand("where", b, "the third argument")
  local shape = joint_shape("where", condition, { shape = joint_shape("where", a, b) })
  return graph.node("map", shape, { condition, a, b }, { formula = "where" })
end

---@param x Value
---@param low? Value
---@param high? Value
---@return Node
function operators.clamp(x, low, high)
  x = operand("clamp", x, "the first argument")
  x = low and operators.maximum(x, operand("clamp", low, "the lower bound")) or x
  return high and operators.minimum(x, operand("clamp", high, "the upper bound")) or x
end

---So few bits are part of what is computed, as an integer's truncation is, and not an error that a variant may spare.
---@param x Node
---@param format { fraction_bits: integer, least_normal: number, largest: number }
---@return Node
local function quantized(x, format)
  x = operators.clamp(x, -format.largest, format.largest)
  local exponent = operators.floor(operators.log2(operators.maximum(operators.abs(x), format.least_normal)))
  local step = operators.exp2(operators.sub(exponent, format.fraction_bits))
  return operators.mul(operators.round(operators.div(x, step)), step)
end

---@param x Value
---@param type string
---@return Node
function operators.cast(x, type)
  x = operand("cast", x, "the first argument")
  check.choice(type, CAST_TYPES, "element type in ref.cast:")
  if type == "bool" then return x.type == type and x or operators.ne(x, 0) end
  if types.is_integer(type) and not types.is_integer(x.type) then x = operators.trunc(x) end
  if EIGHT_BIT_FLOATS[type] then x = quantized(x, EIGHT_BIT_FLOATS[type]) end
  return graph.node("map", x.shape, { x }, { formula = "cast", type = type })
end

---@param count integer
---@param start? number
---@param step? number
---@return Node
function operators.arange(count, start, step)
  local positions = graph.node("arange", { graph.integer("arange", count, "the count", 1) }, {})
  start, step = check.finite(start or 0, "ref.arange: the start"), check.finite(step or 1, "ref.arange: the step")
  positions = step == 1 and positions or operators.mul(positions, step)
  return start == 0 and positions or operators.add(positions, start)
end

---@param x Value
---@param factor number
---@return Node
function operators.scale(x, factor)
  if type(factor) ~= "number" then check.fail("ref.scale: the factor must be a number; ref.mul takes tensors") end
  return operators.mul(operand("scale", x, "the first argument"), factor)
end

---The arguments as a list, whether they were given one by one or as one.
---@return any[]
local function listed(...)
  local first = ...
  if type(first) == "table" and not graph.is_value(first) then return graph.copy(first) end
  local list = table.pack(...)
  for i = 1, list.n do list[i] = list[i] or "nil" end
  return graph.copy(list)
end

---@param x Value
---@param ... integer|integer[] one size may be -1, for what is left
---@return Node
function operators.reshape(x, ...)
  x = operand("reshape", x, "the first argument")
  local shape, free = listed(...), nil
  for dim, size in ipairs(shape) do
    if size == -1 and not free then free, size = dim, 1 end
    shape[dim] = graph.integer("reshape", size, "a size", 1)
  end
  local asked = show(graph.copy(shape, free, -1))
  if free then shape[free] = x.count // graph.product(shape) end
  if #shape == 0 or graph.product(shape) ~= x.count then
    check.fail("ref.reshape: %s has %d elements, which do not make %s", show(x.shape), x.count, asked)
  end
  if show(shape) == show(x.shape) then return x end
  return graph.node("reshape", shape, { x })
end

for _, name in ipairs { "expand", "full" } do
  operators[name] = function(x, ...)
    x = operand(name, x, "the first argument")
    local shape = listed(...)
    for dim, size in ipairs(shape) do shape[dim] = graph.integer(name, size, "a size", 1) end
    if show(graph.broadcast(x.shape, shape) or {}) ~= show(shape) or #shape == 0 then
      check.fail("ref.%s: %s does not broadcast to %s", name, show(x.shape), show(shape))
    end
    return show(shape) == show(x.shape) and x or graph.node("expand", shape, { x })
  end
end

---@param x Value
---@param ... integer|integer[] the dimension of `x` that comes first, second and so on
---@return Node
function operators.permute(x, ...)
  x = operand("permute", x, "the first argument")
  local dims, shape, seen, repeated = listed(...), {}, {}, false
  for i, given in ipairs(dims) do
    local dim = graph.dimension("permute", x, given)
    repeated = repeated or seen[dim]
    dims[i], shape[i], seen[dim] = dim, x.shape[dim], true
  end
  if repeated or #dims ~= #x.shape then
    check.fail("ref.permute: (%s) does not name each dimension of %s once", table.concat(dims, ", "), show(x.shape))
  end
  return graph.node("permute", shape, { x }, { dims = dims })
end

---@param name string
---@param x Value
---@return Node
local function matrices(name, x)
  x = operand(name, x, "the first argument")
  if #x.shape < 2 then check.fail("ref.%s: needs two dimensions or more, not %s", name, show(x.shape)) end
  return x
end

---@param x Value
---@param extra nil
---@return Node
function operators.transpose(x, extra)
  if extra ~= nil then check.fail("ref.transpose swaps the last two dimensions; ref.permute moves others") end
  x = matrices("transpose", x)
  local dims = {}
  for dim = 1, #x.shape do dims[dim] = dim end
  dims[#dims - 1], dims[#dims] = #dims, #dims - 1
  return operators.permute(x, dims)
end

---@param x Value
---@param dim integer
---@param start integer counted from 0
---@param count integer
---@param step? integer
---@return Node
function operators.slice(x, dim, start, count, step)
  x = operand("slice", x, "the first argument")
  dim = graph.dimension("slice", x, dim)
  start, count = graph.integer("slice", start, "the start", 0), graph.integer("slice", count, "the count", 1)
  step = graph.integer("slice", step or 1, "the step", 1)
  if start + (count - 1.0) * step >= x.shape[dim] then
    check.fail("ref.slice: %d elements from %d overrun dimension %d of %s", count, start, dim, show(x.shape))
  end
  local attributes = { dim = dim, start = start, step = step > 1 and step or nil }
  return graph.node("slice", graph.copy(x.shape, dim, count), { x }, attributes)
end

---@param x Value
---@param dim integer
---@return Node
function operators.flip(x, dim)
  x = operand("flip", x, "the first argument")
  return graph.node("flip", x.shape, { x }, { dim = graph.dimension("flip", x, dim) })
end

---@param values Value[]
---@param dim integer
---@return Node
function operators.concat(values, dim)
  if type(values) ~= "table" or graph.is_value(values) or #values == 0 then
    check.fail("ref.concat: takes a list of values and a dimension, as in ref.concat({ a, b }, 2)")
  end
  local parts, size = {}, 0
  for i, value in ipairs(check.list(values, "the list of ref.concat")) do
    parts[i] = operand("concat", value, "item " .. i)
  end
  dim = graph.dimension("concat", parts[1], dim)
  for _, part in ipairs(parts) do
    if show(graph.copy(part.shape, dim, 0)) ~= show(graph.copy(parts[1].shape, dim, 0)) then
      check.fail("ref.concat: %s and %s differ outside dimension %d", show(parts[1].shape), show(part.shape), dim)
    end
    size = size + part.shape[dim]
  end
  return graph.node("concat", graph.copy(parts[1].shape, dim, size), parts, { dim = dim })
end

---@param x Value
---@param dim integer
---@param before integer
---@param after integer
---@param value? number
---@return Node
function operators.pad(x, dim, before, after, value)
  x = operand("pad", x, "the first argument")
  dim = graph.dimension("pad", x, dim)
  before, after = graph.integer("pad", before, "the count before", 0), graph.integer("pad", after, "the count after", 0)
  value = value or 0
  if type(value) ~= "number" or value ~= value then check.fail("ref.pad: the value must be a number") end
  local shape = graph.copy(x.shape, dim, before + x.shape[dim] + after)
  return graph.node("pad", shape, { x }, { dim = dim, before = before, value = value * 1.0 })
end

for name, upper in pairs { tril = false, triu = true } do
  operators[name] = function(x, offset)
    x = matrices(name, x)
    offset = graph.integer(name, offset or 0, "the offset")
    return graph.node("triangle", x.shape, { x }, { upper = upper, offset = offset })
  end
end

---@param x Value
---@return Node
function operators.diagonal(x)
  x = matrices("diagonal", x)
  local shape = graph.copy(x.shape)
  local columns = table.remove(shape)
  shape[#shape] = math.min(shape[#shape], columns)
  return graph.node("diagonal", shape, { x })
end

---@type table<string, fun(x: Node, dim: integer): Node>
local definitions = {
  mean = function(x, dim) return operators.div(operators.sum(x, dim), x.shape[dim]) end,
  logsumexp = function(x, dim)
    if x.shape[dim] == 1 then return x end
    local shift = unary("finite_or_zero", operators.max(x, dim))
    return operators.add(operators.log(operators.sum(operators.exp(operators.sub(x, shift)), dim)), shift)
  end,
}

for _, name in ipairs { "sum", "prod", "max", "min", "mean", "logsumexp" } do
  operators[name] = function(x, dim)
    x = operand(name, x, "the first argument")
    if dim == nil then x, dim = operators.reshape(x, x.count), 1 end
    if graph.is_value(dim) then
      check.fail("ref.%s reduces over a dimension; ref.add, ref.maximum and ref.minimum combine two values", name)
    end
    dim = graph.dimension(name, x, dim)
    local definition = definitions[name] and definitions[name](x, dim)
    return graph.node("reduce", graph.copy(x.shape, dim, 1), { x }, { kind = name, dim = dim }, definition)
  end
end

for name, kind in pairs { cumsum = "sum", cumprod = "prod" } do
  operators[name] = function(x, dim)
    x = operand(name, x, "the first argument")
    return graph.node("scan", x.shape, { x }, { kind = kind, dim = graph.dimension(name, x, dim) })
  end
end

return operators

-- The linear-algebra and network operators of `ref`, with PyTorch's meanings and layouts.
local check = require "tuner.base.check"
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"

local operand, show, reshape = graph.operand, graph.show, operators.reshape
local layers = {}

---@param name string
---@param options any
---@param known string[]
---@return table
local function options_of(name, options, known)
  if type(options) ~= "table" or graph.is_value(options) then
    check.fail("ref.%s: the last argument must be a table of %s", name, table.concat(known, ", "))
  end
  check.fields(options, known, "ref." .. name)
  return options
end

---`leading` followed by more sizes.
---@param leading integer[]
---@param ... integer
---@return integer[]
local function extended(leading, ...)
  return table.move({ ... }, 1, select("#", ...), #leading + 1, graph.copy(leading))
end

---@param x Node
---@return integer[] batch, integer rows, integer columns
local function split_matrices(x)
  local rank = #x.shape
  return table.move(x.shape, 1, rank - 2, 1, {}), x.shape[rank - 1], x.shape[rank]
end

---`x` broadcast over `batch`, as one stack of matrices.
---@param x Node
---@param batch integer[]
---@return Node
local function stacked(x, batch)
  local _, rows, columns = split_matrices(x)
  return reshape(graph.node("expand", extended(batch, rows, columns), { x }), -1, rows, columns)
end

---@param a Value
---@param b Value
---@return Node
function layers.matmul(a, b)
  a, b = operand("matmul", a, "the first argument"), operand("matmul", b, "the second argument")
  local left, right = #a.shape == 1 and reshape(a, 1, -1) or a, #b.shape == 1 and reshape(b, -1, 1) or b
  local left_batch, m, k = split_matrices(left)
  local right_batch, depth, n = split_matrices(right)
  local batch = graph.broadcast(left_batch, right_batch)
  if k ~= depth or not batch then check.fail("ref.matmul: cannot multiply %s by %s", show(a.shape), show(b.shape)) end
  local product
  if graph.product(right_batch) == 1 then
    product = graph.node("matmul", { left.count // k, n }, { reshape(left, -1, k), reshape(right, k, n) })
  else
    product = graph.node("matmul", { graph.product(batch), m, n }, { stacked(left, batch), stacked(right, batch) })
  end
  local shape = graph.copy(batch)
  if #a.shape > 1 then shape[#shape + 1] = m end
  if #b.shape > 1 or #shape == 0 then shape[#shape + 1] = n end
  return reshape(product, shape)
end

---An argument with one value for each of `count` channels.
---@param name string
---@param value Value
---@param what string
---@param count integer
---@return Node
local function per_channel(name, value, what, count)
  local node = operand(name, value, what)
  if #node.shape ~= 1 or node.count ~= count then
    check.fail("ref.%s: %s is %s, not [%d]", name, what, show(node.shape), count)
  end
  return node
end

---@param x Value
---@param weight Value
---@param bias? Value
---@return Node
function layers.linear(x, weight, bias)
  x, weight = operand("linear", x, "the input"), operand("linear", weight, "the weight")
  local rank = #x.shape
  if #weight.shape ~= 2 or weight.shape[2] ~= x.shape[rank] then
    check.fail("ref.linear: the input %s needs a weight of [outputs x %d], not %s", show(x.shape), x.shape[rank],
               show(weight.shape))
  end
  local y = layers.matmul(reshape(x, -1, x.shape[rank]), operators.transpose(weight))
  if bias then y = operators.add(y, per_channel("linear", bias, "the bias", weight.shape[1])) end
  return reshape(y, graph.copy(x.shape, rank, weight.shape[1]))
end

---@param a Value
---@param b Value
---@param options { upper: boolean, left?: boolean }
---@return Node
function layers.solve_triangular(a, b, options)
  local name = "solve_triangular"
  a, b = operand(name, a, "the first argument"), operand(name, b, "the second argument")
  options = options_of(name, options, { "upper", "left" })
  local left = options.left == nil or options.left
  if type(options.upper) ~= "boolean" or type(left) ~= "boolean" then
    check.fail("ref.%s: 'upper' must be true or false, and so must 'left' if it is given", name)
  end
  local a_batch, order, width = split_matrices(a)
  local b_batch, rows, columns = split_matrices(b)
  local batch = graph.broadcast(a_batch, b_batch)
  if not (batch and rows and order == width and order == (left and rows or columns)) then
    check.fail("ref.%s: cannot solve %s = B with A %s and B %s", name, left and "A X" or "X A", show(a.shape),
               show(b.shape))
  end
  local inputs = { stacked(a, batch), stacked(b, batch) }
  local solution = graph.node("solve", inputs[2].shape, inputs, { upper = options.upper, left = left })
  return reshape(solution, extended(batch, rows, columns))
end

---An option with a value for each spatial dimension of `x`; one number serves them all.
---@param name string
---@param x Node
---@param value any
---@param what string
---@param least integer
---@return integer[]
local function spatial(name, x, value, what, least)
  local count, sizes = #x.shape - 2, {}
  if count ~= 1 and count ~= 2 then
    check.fail("ref.%s: the input must be [batch x channels x length] or [batch x channels x height x width], not %s",
               name, show(x.shape))
  end
  if type(value) == "table" and #value ~= count then
    check.fail("ref.%s: '%s' has %d values, and the input %s needs %d", name, what, #value, show(x.shape), count)
  end
  for i = 1, count do
    sizes[i] = graph.integer(name, type(value) == "table" and value[i] or value, "'" .. what .. "'", least)
  end
  return sizes
end

---The shape that sliding a window over `x` gives.
---@param name string
---@param x Node
---@param extents integer[]
---@param geometry { stride: integer[], padding: integer[] }
---@return integer[]
local function slid(name, x, extents, geometry)
  local shape = graph.copy(x.shape)
  for i, extent in ipairs(extents) do
    local room = x.shape[i + 2] + 2 * geometry.padding[i] - extent
    if room < 0 then
      check.fail("ref.%s: a window of %s does not fit in %s with padding %s", name, show(extents), show(x.shape),
                 show(geometry.padding))
    end
    shape[i + 2] = room // geometry.stride[i] + 1
  end
  return shape
end

---A vector shaped to broadcast along dimension 2 of `x`.
---@param vector Node
---@param x Node
---@return Node
local function along_channels(vector, x)
  local shape = { vector.count }
  for dim = 3, #x.shape do shape[dim - 1] = 1 end
  return reshape(vector, shape)
end

---@param x Value
---@param weight Value
---@param bias? Value
---@param options? { stride?: integer|integer[], padding?: integer|integer[], dilation?: integer|integer[],
---groups?: integer }
---@return Node
function layers.conv(x, weight, bias, options)
  x, weight = operand("conv", x, "the input"), operand("conv", weight, "the weight")
  if options == nil and type(bias) == "table" and not graph.is_value(bias) then bias, options = nil, bias end
  options = options_of("conv", options or {}, { "stride", "padding", "dilation", "groups" })
  local geometry = {
    stride = spatial("conv", x, options.stride or 1, "stride", 1),
    padding = spatial("conv", x, options.padding or 0, "padding", 0),
    dilation = spatial("conv", x, options.dilation or 1, "dilation", 1),
    groups = graph.integer("conv", options.groups or 1, "'groups'", 1),
  }
  local filters, extents = weight.shape[1], {}
  if #weight.shape ~= #x.shape or weight.shape[2] * geometry.groups ~= x.shape[2] or filters % geometry.groups ~= 0 then
    check.fail("ref.conv: the weight %s does not suit the input %s with groups = %d", show(weight.shape),
               show(x.shape), geometry.groups)
  end
  for i, dilation in ipairs(geometry.dilation) do extents[i] = (weight.shape[i + 2] - 1) * dilation + 1 end
  local y = graph.node("conv", graph.copy(slid("conv", x, extents, geometry), 2, filters), { x, weight }, geometry)
  return bias and operators.add(y, along_channels(per_channel("conv", bias, "the bias", filters), y)) or y
end

---@param x Value
---@param options { weight?: Value, bias?: Value, mean: Value, variance: Value, epsilon?: number }
---@return Node
function layers.batch_norm(x, options)
  x = operand("batch_norm", x, "the input")
  options = options_of("batch_norm", options, { "weight", "bias", "mean", "variance", "epsilon" })
  if #x.shape < 2 then check.fail("ref.batch_norm: the input %s has no dimension of channels", show(x.shape)) end
  local epsilon = options.epsilon or 1e-5 -- PyTorch's default
  if type(epsilon) ~= "number" or epsilon < 0 then check.fail("ref.batch_norm: 'epsilon' must be 0 or more") end
  local inputs, defaults, spread = { x }, { weight = 1, bias = 0 }, {}
  for i, field in ipairs { "weight", "bias", "mean", "variance" } do
    local value = options[field]
    if not value and defaults[field] then
      value = graph.node("expand", { x.shape[2] }, { operand("batch_norm", defaults[field], field) })
    end
    inputs[i + 1] = per_channel("batch_norm", value, "'" .. field .. "'", x.shape[2])
    spread[field] = along_channels(inputs[i + 1], x)
  end
  local factor = operators.mul(spread.weight, operators.rsqrt(operators.add(spread.variance, epsilon)))
  local definition = operators.add(operators.mul(operators.sub(x, spread.mean), factor), spread.bias)
  return graph.node("batch_norm", x.shape, inputs, { epsilon = epsilon + 0.0 }, definition)
end

-- A pool reduces a "windows" node, whose extra last dimension runs over one window, with `value` in the padding.
for name, pool in pairs { max_pool = { "max", -math.huge }, avg_pool = { "mean", 0.0 } } do
  layers[name] = function(x, options)
    x = operand(name, x, "the input")
    options = options_of(name, options, { "size", "stride", "padding" })
    local geometry = {
      size = spatial(name, x, options.size, "size", 1),
      stride = spatial(name, x, options.stride or options.size, "stride", 1),
      padding = spatial(name, x, options.padding or 0, "padding", 0),
      value = pool[2],
    }
    for i, padding in ipairs(geometry.padding) do
      if 2 * padding > geometry.size[i] then
        check.fail("ref.%s: padding %s is more than half of the window %s", name, show(geometry.padding),
                   show(geometry.size))
      end
    end
    local shape = slid(name, x, geometry.size, geometry)
    local windows = graph.node("windows", extended(shape, graph.product(geometry.size)), { x }, geometry)
    return reshape(operators[pool[1]](windows, -1), shape)
  end
end

return layers

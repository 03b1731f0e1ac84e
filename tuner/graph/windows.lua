-- Convolutions and pools, with PyTorch's meanings and layouts.
local check = require "tuner.base.check"
local graph = require "tuner.graph.graph"
local indexing = require "tuner.graph.indexing"
local operators = require "tuner.graph.operators"
local sliding = require "tuner.graph.sliding"
local transposed = require "tuner.graph.transposed"

local join, operand, part, show = graph.join, graph.operand, graph.part, graph.show
local reshape = operators.reshape
local windows = {}

---An option with a value for each spatial dimension of `x`; one number serves them all.
---@param name string
---@param x Node
---@param value any
---@param what string
---@param least integer
---@return integer[]
local function spatial(name, x, value, what, least)
  local count, sizes = #x.shape - 2, {}
  if count < 1 or count > 3 then
    check.fail("ref.%s: the input must be [batch x channels] and one to three more sizes, not %s", name, show(x.shape))
  end
  if type(value) == "table" and #value ~= count then
    check.fail("ref.%s: '%s' has %d values, and the input %s needs %d", name, what, #value, show(x.shape), count)
  end
  for i = 1, count do
    sizes[i] = graph.integer(name, type(value) == "table" and value[i] or value, "'" .. what .. "'", least)
  end
  return sizes
end

---Checks what both kinds of convolution take.
---@param name string
---@param known string[]
---@param x Value
---@param weight Value
---@param bias any
---@param options any
---@return Node x, Node weight, Value? bias, table geometry, table options
local function conv_arguments(name, known, x, weight, bias, options)
  x, weight = operand(name, x, "the input"), operand(name, weight, "the weight")
  if options == nil and type(bias) == "table" and not graph.is_value(bias) then bias, options = nil, bias end
  options = graph.options(name, options or {}, join({ "stride", "padding", "dilation", "groups" }, known))
  local geometry = {
    stride = spatial(name, x, options.stride or 1, "stride", 1),
    padding = spatial(name, x, options.padding or 0, "padding", 0),
    dilation = spatial(name, x, options.dilation or 1, "dilation", 1),
    groups = graph.integer(name, options.groups or 1, "'groups'", 1),
  }
  if #weight.shape ~= #x.shape or weight.shape[1] % geometry.groups ~= 0 or
    x.shape[2] ~= (name == "conv" and weight.shape[2] * geometry.groups or weight.shape[1]) then
    check.fail("ref.%s: the weight %s does not suit the input %s with groups = %d", name, show(weight.shape),
               show(x.shape), geometry.groups)
  end
  return x, weight, bias, geometry, options
end

---@param name string
---@param y Node
---@param bias Value?
---@return Node
local function biased(name, y, bias)
  return bias and operators.add(y, graph.along(graph.vector(name, bias, "the bias", y.shape[2]), y, 2)) or y
end

---@param ... any the input, the weight, the bias and the options
---@return Node
function windows.conv(...)
  local x, weight, bias, geometry = conv_arguments("conv", {}, ...)
  return biased("conv", sliding.conv(x, weight, geometry), bias)
end

---@param ... any the input, the weight, the bias and the options
---@return Node
function windows.conv_transpose(...)
  local name = "conv_transpose"
  local x, weight, bias, geometry, options = conv_arguments(name, { "output_padding" }, ...)
  geometry.output_padding = spatial(name, x, options.output_padding or 0, "output_padding", 0)
  local shape = graph.copy(x.shape, 2, weight.shape[2] * geometry.groups)
  for i, stride in ipairs(geometry.stride) do
    shape[i + 2] = (x.shape[i + 2] - 1) * stride + (weight.shape[i + 2] - 1) * geometry.dilation[i] + 1
      - 2 * geometry.padding[i] + geometry.output_padding[i]
    if shape[i + 2] < 1 then check.fail("ref.%s: padding %s leaves no output", name, show(geometry.padding)) end
  end
  local definition = transposed.by_phases(x, weight, shape, geometry)
  return biased(name, graph.composite(name, { x, weight }, geometry, definition), bias)
end

---@param name string
---@param x Value
---@param options any
---@param extra string the option that only this kind of pool has
---@param value number in the padding
---@return Node
local function pool_windows(name, x, options, extra, value)
  x = operand(name, x, "the input")
  options = graph.options(name, options, { "size", "stride", "padding", "ceil_mode", extra })
  local dilation = spatial(name, x, options.dilation or 1, "dilation", 1)
  local geometry = {
    size = spatial(name, x, options.size, "size", 1),
    stride = spatial(name, x, options.stride or options.size, "stride", 1),
    padding = spatial(name, x, options.padding or 0, "padding", 0),
    dilation = graph.product(dilation) > 1 and dilation or nil,
    value = value,
  }
  for i, padding in ipairs(geometry.padding) do
    if 2 * padding > (geometry.size[i] - 1) * dilation[i] + 1 then
      check.fail("ref.%s: padding %s is more than half of the window %s", name, show(geometry.padding),
                 show(geometry.size))
    end
  end
  local shape = sliding.shape(name, x, geometry.size, geometry, graph.flag(name, options, "ceil_mode", false))
  return sliding.windows(x, shape, geometry)
end

---@param x Value
---@param options table
---@return Node
function windows.max_pool(x, options)
  local all = pool_windows("max_pool", x, options, "dilation", -math.huge)
  return reshape(operators.max(all, -1), part(all.shape, 1, #all.shape - 1))
end

---@param x Value
---@param options table
---@return Node
function windows.avg_pool(x, options)
  local all = pool_windows("avg_pool", x, options, "count_padding", 0.0)
  local shape, geometry = part(all.shape, 1, #all.shape - 1), all.attributes
  local counts_padding = graph.flag("avg_pool", options, "count_padding", true)
  local y = reshape(operators.mean(all, -1), shape)
  for i, size in ipairs(geometry.size) do
    local stride, padding, last = geometry.stride[i], geometry.padding[i], shape[i + 2] - 1
    local low = counts_padding and -padding or 0
    local high = all.inputs[1].shape[i + 2] - low
    if low > -padding or last * stride - padding + size > high then
      local starts = operators.arange(last + 1, -padding, stride)
      local ends = operators.minimum(operators.add(starts, size), high)
      local counted = operators.sub(ends, operators.maximum(starts, low))
      y = operators.div(operators.mul(y, size), graph.along(counted, y, i + 2))
    end
  end
  return y
end

---@param x Value
---@param options { size: integer|integer[] }
---@return Node
function windows.adaptive_avg_pool(x, options)
  local name = "adaptive_avg_pool"
  x = operand(name, x, "the input")
  local sizes, even = spatial(name, x, graph.options(name, options, { "size" }).size, "size", 1), {}
  for i, size in ipairs(sizes) do even[i] = x.shape[i + 2] % size == 0 and x.shape[i + 2] // size or 1 end
  x = windows.avg_pool(x, { size = even })
  for i, size in ipairs(sizes) do
    local dim, length = i + 2, x.shape[i + 2]
    if length ~= size then
      local starts = operators.floor_div(operators.arange(size, 0, length), size)
      local ends = operators.floor_div(operators.arange(size, length + size - 1, length), size)
      local taps = operators.add(reshape(starts, -1, 1), operators.arange(length // size + 2))
      local inside = operators.lt(taps, reshape(ends, -1, 1))
      local terms = indexing.index_select(x, dim, operators.minimum(taps, length - 1))
      inside = reshape(inside, join(inside.shape, part({ 1, 1 }, 1, #sizes - i)))
      local sums = reshape(operators.sum(operators.where(inside, terms, 0), dim + 1), graph.copy(x.shape, dim, size))
      x = operators.div(sums, graph.along(operators.sub(ends, starts), x, dim))
    end
  end
  return x
end

return windows

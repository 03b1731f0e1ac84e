-- A convolution, ordinary or transposed, in three dimensions: z, y and x.
local product = require "templates.matmul.product"

local geometry = {}

---Output `out_stride * q + phase` reads input `in_stride * q + reach` through each tap that the phase meets.
---@class ConvAxis
---@field input integer
---@field output integer
---@field taps integer
---@field dilation integer
---@field padding integer
---@field in_stride integer
---@field out_stride integer

---@class Geometry
---@field images integer
---@field groups integer
---@field inputs integer channels in a group
---@field outputs integer likewise
---@field taps integer
---@field is_transposed boolean
---@field axes ConvAxis[]

geometry.MOST_FOLDED = 4 -- input channels

local SHORT_ROW = 16
local MOST_FUSED_OPERATORS = 8
local PASSING = { map = true, reshape = true, permute = true, expand = true, slice = true, pad = true }
local ELEMENTWISE, FLOATS = { map = true, reshape = true }, { f32 = true, f16 = true, bf16 = true }
local COSTLY = { reduce = true, concat = true, gather = true }
local INSTRUCTIONS = { add = 1, sub = 1, mul = 1, div = 6, exp = 5, log = 10, tanh = 12, erf = 16, gelu = 14, pow = 30,
                       gelu_tanh = 12, sigmoid = 8, silu = 8, softplus = 4 }

---Each input is computed again for every tile of filters, so only a few elementwise operators are worth fusing.
---@param node Node
---@param budget integer
---@return integer what is left of it
local function after_computing(node, budget)
  if COSTLY[node.op] then return -1 end
  budget = budget - (node.op == "map" and 1 or 0)
  for _, input in ipairs(PASSING[node.op] and node.inputs or {}) do
    local is_broadcast = node.op == "map" and input.count < node.count
    if budget >= 0 and not is_broadcast then budget = after_computing(input, budget) end
  end
  return budget
end

---@param node Node
---@param context table
---@return Match?
function geometry.match(node, context)
  local x, weight, groups = node.inputs[1], node.inputs[2], node.attributes.groups
  local sizes = { batch = node.shape[1] * groups, m = node.shape[2] // groups,
                  n = node.count // (node.shape[1] * node.shape[2]), k = weight.count // node.shape[2] }
  return product.is_in_floats(node, context) and product.fits_indices(sizes) and
    { sizes = sizes, fuses_before = after_computing(x, MOST_FUSED_OPERATORS) >= 0, fuses_after = true } or nil
end

---Roughly what the operators from `start` to `last` take.
---@param start Node
---@param last Node
---@return integer instructions for each element
---@return integer broadcast_instructions for each element of what is broadcast, such as a norm's factors
---@return integer broadcast_tensors which that reads
---@return boolean reads_whole a tensor as large as `start`, such as a residual
function geometry.cost_between(start, last)
  local seen, own, broadcast, tensors, reads_whole = { [start] = true }, 0, 0, 0, false
  local function visit(node)
    if seen[node] then return end
    seen[node] = true
    local cost = node.op == "map" and (INSTRUCTIONS[node.attributes.formula] or 2) or 0
    local is_small = node.count < start.count
    own, broadcast = own + (is_small and 0 or cost), broadcast + (is_small and cost or 0)
    tensors = tensors + (is_small and node.op == "tensor" and node.count > 1 and 1 or 0)
    reads_whole = reads_whole or not is_small and node.op == "tensor"
    for _, input in ipairs(node.inputs) do visit(input) end
  end
  visit(last)
  return own, broadcast, tensors, reads_whole
end

---Whether a node is made of several tensors, which then all take a loader's registers.
---@param node Node
---@return boolean
function geometry.is_computed(node)
  local tensors = 0
  for _, input in ipairs(PASSING[node.op] and node.inputs or {}) do
    if geometry.is_computed(input) then return true end
    tensors = tensors + (input.count > 1 and 1 or 0)
  end
  return tensors > 1
end

---What the loaders fetch first.
---@param x Node the input
---@return Node the one value of its size from which it follows elementwise; or else itself
function geometry.source_of(x)
  local sources, followed, read_elsewhere = {}, {}, {}
  local function visit(node, is_in_step)
    is_in_step = is_in_step and node.count == x.count
    local seen = is_in_step and followed or read_elsewhere
    if seen[node] then return end
    seen[node], sources[#sources + 1] = true, is_in_step and not ELEMENTWISE[node.op] and node or nil
    for _, input in ipairs(node.inputs) do visit(input, is_in_step and ELEMENTWISE[node.op]) end
  end
  visit(x, true)
  local source = #sources == 1 and sources[1]
  return source and not read_elsewhere[source] and FLOATS[source.type] and geometry.is_computed(x) and source or x
end

---@param axis ConvAxis
---@return boolean
local function is_pointwise(axis)
  return axis.taps == 1 and axis.padding == 0 and axis.in_stride == 1 and axis.input == axis.output
end

---@param region Region
---@return Geometry
function geometry.of(region)
  local x, weight, y = region.operands[1], region.operands[2], region.anchor
  local given, is_transposed, axes, taps = y.attributes, y.op == "conv_transpose", {}, 1
  for i = 1, #x.shape - 2 do
    local axis, outer = {
      input = x.shape[i + 2], output = y.shape[i + 2], taps = weight.shape[i + 2], dilation = given.dilation[i],
      padding = given.padding[i], in_stride = is_transposed and 1 or given.stride[i],
      out_stride = is_transposed and given.stride[i] or 1,
    }, axes[#axes]
    -- Rows that the taps do not move along join into longer ones.
    if outer and not region.match.stages and is_pointwise(axis) and outer.in_stride * outer.out_stride == 1 and
      (is_pointwise(outer) or axis.input <= SHORT_ROW) then
      for _, field in ipairs { "input", "output", "dilation", "padding" } do
        outer[field] = outer[field] * axis.input
      end
    else
      axes[#axes + 1] = axis
    end
    taps = taps * axis.taps
  end
  while #axes < 3 do
    table.insert(axes, 1, { input = 1, output = 1, taps = 1, dilation = 1, padding = 0, in_stride = 1, out_stride = 1 })
  end
  -- With very few channels, neighbouring inputs can share a vector, and then even and odd outputs differ in their taps.
  local row = axes[3]
  if not is_transposed and x.shape[2] // given.groups <= geometry.MOST_FOLDED and row.in_stride == 1 and row.taps > 2
    and row.dilation == 1 and row.output > 1 then
    row.in_stride, row.out_stride = 2, 2
  end
  return { images = x.shape[1], groups = given.groups, inputs = x.shape[2] // given.groups,
           outputs = y.shape[2] // given.groups, taps = taps, is_transposed = is_transposed, axes = axes }
end

---Whether each window is the channels at one position, so that the input is its own matrix of windows.
---@param g Geometry
---@return boolean
function geometry.is_pointwise(g)
  return is_pointwise(g.axes[1]) and is_pointwise(g.axes[2]) and is_pointwise(g.axes[3])
end

return geometry

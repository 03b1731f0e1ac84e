-- Rewrites a convolutional network so that its maps have their channels last. The result has the same values.
--
-- Convolutions and pools keep PyTorch's meaning, between two permutations, of which the outer is marked
-- `is_channels_last` for the templates. What lies between two of them works on the permuted values. Any other operator
-- reads a permuted view.
--
-- A map whose batch statistics are needed becomes a matrix marked `has_moments`: a row for each pixel, one of means and
-- one of variances. One region then makes all three, and joining such maps joins their statistics too.
local concats = require "tuner.graph.concats"
local graph = require "tuner.graph.graph"
local norms = require "tuner.graph.norms"
local operators = require "tuner.graph.operators"
local windows = require "tuner.graph.windows"

local part, permute, slice = graph.part, operators.permute, operators.slice
local channels_last = {}

local MOST_UNROLLED_TAPS = 49 -- of a pool or a depthwise convolution
local LEAST_GROUP = 8 -- input channels, for the tensor cores
-- For each size of a group that is faster without them, the most taps.
local SMALL_GROUPS = { [1] = MOST_UNROLLED_TAPS, [2] = 25, [4] = 25, [8] = 25 }
local MOST_ELEMENTS = 1 << 30
-- An image that so many taps read is first stored with its padding, and with a whole vector of channels.
local MANY_TAPS, VECTOR = 16, 4
local NARROW_LAYER = 128 -- filters in a group; a wider layer loads its input several times
local LEAST_LAYERS, LEAST_NORMS = 8, 3
local MOST_MEAN_FMAS = 4e9 -- larger layers in 32 bits gain more from operands that are scaled into fp16
local TO_FIRST, TO_LAST = { 1, 4, 2, 3 }, { 1, 3, 4, 2 }
local NARROW = { f16 = true, bf16 = true }
local ALONG_ONE_DIM = { reduce = true, concat = true, slice = true, pad = true, flip = true }

---@param x Node
---@param ... integer|integer[]
---@return Node
local function reshape(x, ...)
  return operators.reshape(x.op == "reshape" and x.inputs[1] or x, ...)
end

---@param shape integer[]
---@return integer[]
local function last_shape(shape)
  return graph.join({ shape[1] }, part(shape, 3), { shape[2] })
end

---@param x Node
---@param is_last boolean where its channels are; they go to the other place
---@return Node
local function moved(x, is_last)
  local rank, dims, shape = #x.shape, {}, {}
  for dim = 1, rank do dims[dim] = dim end
  table.insert(dims, is_last and 2 or rank, (table.remove(dims, is_last and rank or 2)))
  for i, dim in ipairs(dims) do shape[i] = x.shape[dim] end
  local channels = x.shape[is_last and rank or 2]
  return (channels == 1 or channels * x.shape[1] == x.count) and reshape(x, shape) or permute(x, dims)
end

---@param node Node
---@param dims integer[]
---@return boolean
local function permutes(node, dims)
  return node.op == "permute" and graph.show(node.attributes.dims) == graph.show(dims)
end

---@param node Node
---@return boolean
local function is_channelwise(node)
  if node.op ~= "conv" then return false end
  local groups, _, inputs, height, width = node.attributes.groups, table.unpack(node.inputs[2].shape)
  return groups > 1 and node.shape[2] == groups * inputs and height * width <= (SMALL_GROUPS[inputs] or 0)
end

---Whether the templates have a kernel for it, with the accuracy of the class.
---@param node Node
---@param precision string
---@return boolean
local function is_convertible(node, precision)
  if node.op ~= "conv" or #node.shape ~= 4 or precision == "fp64" then return false end
  local x, weight = node.inputs[1], node.inputs[2]
  local is_accurate = NARROW[x.type] and x.type == weight.type or node.type == "f32" and precision ~= "fp32"
  if not is_accurate or math.max(x.count, node.count, weight.count) >= MOST_ELEMENTS then return false end
  return is_channelwise(node) or node.attributes.groups == 1 or weight.shape[2] >= LEAST_GROUP
end

---Whether an operator that is not converted reads a map plane by plane, as a group norm does.
---@param node Node
---@return boolean
local function wants_planes(node)
  local x = node.op == "norm" and node.inputs[1].op == "reshape" and node.inputs[1].inputs[1]
  return node.op == "conv" or node.op == "conv_transpose" or x and #x.shape == 4 and node.shape[2] > x.shape[4]
end

---Channels last pay for many layers, unless those are large and wide. They also pay for a few whose batch statistics
---then come free, unless their channels are odd, or much of that work must be turned back into outputs.
---@param roots Node[]
---@param precision string
---@param device table
---@return boolean is_possible, boolean is_faster
function channels_last.judge(roots, precision, device)
  local layers, in_vectors, others, norms_count, fmas, written, returned = 0, 0, 0, 0, 0, 0, 0
  for _, node in ipairs(device.arch == 90 and graph.order(roots) or {}) do
    if is_convertible(node, precision) then
      local is_narrow = NARROW[node.type] or precision ~= "tf32"
      layers, fmas = layers + 1, fmas + (is_narrow and 0 or node.count / node.shape[2] * node.inputs[2].count)
      written, in_vectors = written + node.count, in_vectors + (node.shape[2] % 2 == 0 and 1 or 0)
    elseif wants_planes(node) then
      others = others + 1
    end
    norms_count = norms_count + (node.op == "moments" and node.type == "f32" and 1 or 0)
  end
  for _, root in ipairs(roots) do returned = returned + root.count end
  return layers > 0, layers >= LEAST_LAYERS + 4 * others and fmas <= MOST_MEAN_FMAS * layers or
    math.min(in_vectors, norms_count) >= LEAST_NORMS + 4 * others and 2 * returned < written
end

---@param node Node
---@return Node? the map that it holds the moments of
local function measured_by(node)
  local x = node.op == "moments" and concats.unshaped(node.inputs[1])
  return x and #x.shape >= 4 and x.type == "f32" and x or nil
end

---@param order Node[]
---@return table<Node, boolean> the maps whose moments are needed, and those that lie beside one in a concatenation
local function measured_maps(order)
  local found = {}
  local function measure(x)
    for _, input in ipairs(found[x] and {} or concats.channel_parts(x)) do measure(input) end
    found[x] = true
  end
  for _, node in ipairs(order) do
    if measured_by(node) then measure(measured_by(node)) end
  end
  for _, node in ipairs(order) do
    local first = concats.channel_parts(node)[1]
    if found[first] then measure(node) end
  end
  return found
end

---@param x Node with its channels last
---@return Node
local function with_moments(x)
  local rows = reshape(x, -1, x.shape[#x.shape])
  return graph.node("concat", { rows.shape[1] + 2, rows.shape[2] }, { rows, reshape(concats.moments(rows), 2, -1) },
                    { dim = 1, has_moments = true })
end

---@param node Node the result of a convolution or a pool
---@return Node
local function marked(node)
  return graph.node("permute", last_shape(node.shape), { node },
                    { dims = TO_LAST, is_channels_last = true, is_channelwise = is_channelwise(node) or nil })
end

---@param x Node
---@return Node the same, which the partition gives memory of its own
local function stored(x)
  return graph.node("map", x.shape, { x }, { formula = "cast", type = x.type, is_stored = true })
end

---@class Conversion
---@field precision string
---@field first table<Node, Node> every node so far, in its own shape
---@field last table<Node, Node> those that are computed with their channels last
---@field views table<Node, Node> others, seen so
---@field depths table<Node, integer> the most convolutions on a way to each
local Conversion = {}
Conversion.__index = Conversion

---@param node Node
---@param rank integer which it is broadcast to
---@return Node
function Conversion:last_of(node, rank)
  if node.count == 1 and #node.shape < rank then return self.first[node] end
  if #node.shape == rank then
    self.views[node] = self.last[node] or self.views[node] or moved(self.first[node], false)
    return self.views[node]
  end
  local shape = graph.copy(node.shape)
  while #shape < rank do table.insert(shape, 1, 1) end
  return moved(reshape(self.first[node], shape), false)
end

---@param node Node a convolution
---@return Node
function Conversion:convolved(node)
  local x, weight, given = self:last_of(node.inputs[1], 4), self.first[node.inputs[2]], node.attributes
  local missing = VECTOR - x.shape[4]
  local options = { stride = given.stride, dilation = given.dilation, groups = given.groups }
  if missing > 0 and given.groups == 1 and weight.shape[3] * weight.shape[4] >= MANY_TAPS then
    for axis, padding in ipairs(given.padding) do x = operators.pad(x, axis + 1, padding, padding) end
    x, weight = stored(operators.pad(x, 4, 0, missing)), operators.pad(weight, 2, 0, missing)
  else
    options.padding = given.padding
    local is_gathered = x.op == "permute" and not x.attributes.is_channels_last and x.shape[4] >= LEAST_GROUP
    if is_gathered and weight.shape[1] > NARROW_LAYER * given.groups then
      x = stored(x)
      self.views[node.inputs[1]] = x
    end
  end
  return marked(windows.conv(permute(x, TO_FIRST), weight, nil, options))
end

---@param node Node a reduction of windows
---@return Node?
function Conversion:pooled(node)
  local all, kind = node.inputs[1], node.attributes.kind
  local x, geometry, taps = all.inputs[1], all.attributes, all.shape[5]
  if not self.last[x] or #x.shape ~= 4 or node.attributes.dim ~= 5 or kind ~= "max" and kind ~= "mean" then
    return nil
  end
  if node.count * taps == x.count and graph.show(geometry.size) == graph.show(part(x.shape, 3)) and
    geometry.padding[1] + geometry.padding[2] == 0 and not geometry.dilation then
    return reshape(operators[kind](reshape(self.last[x], x.shape[1], taps, -1), 2), last_shape(node.shape))
  end
  if taps > MOST_UNROLLED_TAPS or node.type ~= "f32" and not NARROW[node.type] or x.count >= MOST_ELEMENTS then
    return nil
  end
  local copy = graph.copy_until(node, { [x] = permute(self.last[x], TO_FIRST) })
  return reshape(marked(operators.reshape(copy, part(node.shape, 1, 4))), last_shape(node.shape))
end

---@param node Node
---@return Node? its value with the channels last, if it is best computed so
function Conversion:converted(node)
  local op, x, rank, follows = node.op, node.inputs[1], #node.shape, false
  if is_convertible(node, self.precision) then return self:convolved(node) end
  if permutes(node, TO_FIRST) then return self.first[x] end
  if op == "reduce" and x.op == "windows" then return self:pooled(node) end
  for _, input in ipairs(node.inputs) do follows = follows or self.last[input] ~= nil and #input.shape == rank end
  if op == "reshape" and self.last[x] and rank > 2 and node.shape[1] == x.shape[1] and node.shape[2] == x.shape[2] then
    return reshape(self.last[x], last_shape(node.shape))
  elseif op == "batch_norm" and follows then
    local options, first = { epsilon = node.attributes.epsilon }, self.first
    for i, name in ipairs { "weight", "bias", "mean", "variance" } do options[name] = first[node.inputs[i + 1]] end
    return reshape(norms.batch_norm(reshape(self.last[x], -1, x.shape[2]), options), last_shape(node.shape))
  elseif not follows or op ~= "map" and op ~= "expand" and not ALONG_ONE_DIM[op] then
    return nil
  end
  local inputs, attributes, dim = {}, {}, node.attributes.dim
  for i, input in ipairs(node.inputs) do inputs[i] = self:last_of(input, rank) end
  -- The later operand's region takes the sum, which leaves a shortcut free to run beside the longer way.
  if node.attributes.formula == "add" and self.depths[x] > self.depths[node.inputs[2]] then
    inputs = { inputs[2], inputs[1] }
  end
  for name, value in pairs(node.attributes) do attributes[name] = value end
  attributes.dim = dim and (dim == 2 and rank or math.max(1, dim - 1))
  if op == "reduce" then return operators[attributes.kind](inputs[1], attributes.dim) end
  local copy = graph.node(op, last_shape(node.shape), inputs, attributes)
  copy.origin = node.origin
  return copy
end

---@param roots Node[]
---@param precision string
---@return Node[]
function channels_last.run(roots, precision)
  local order, first, last, matrices = graph.order(roots), {}, {}, {}
  local self = setmetatable({ precision = precision, first = first, last = last, views = {}, depths = {} }, Conversion)
  local is_measured = measured_maps(order)
  for _, node in ipairs(order) do
    local x, images = measured_by(node), node.op == "moments" and last[node.inputs[1]]
    local depth = 0
    for _, input in ipairs(node.inputs) do depth = math.max(depth, self.depths[input]) end
    self.depths[node] = depth + (node.op == "conv" and 1 or 0)
    last[node] = self:converted(node)
    if is_measured[node] then
      local parts = concats.channel_parts(node)
      for i, input in ipairs(parts) do parts[i] = matrices[input] end
      matrices[node] = parts[1] and operators.concat(parts, 2) or
        with_moments(last[node] or moved(graph.copy_until(node, first), false))
      last[node] = reshape(slice(matrices[node], 1, 0, node.count // node.shape[2]), last_shape(node.shape))
    end
    first[node] = x and reshape(slice(matrices[x], 1, x.count // x.shape[2], 2), node.shape) or
      images and concats.moments(reshape(images, -1, node.shape[2])) or last[node] and moved(last[node], true) or
      permutes(node, TO_LAST) and last[node.inputs[1]] or graph.copy_until(node, first)
  end
  local converted = {}
  for i, root in ipairs(roots) do converted[i] = first[root] end
  return converted
end

return channels_last

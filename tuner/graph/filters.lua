-- Sums and averages of a convolution's places, as smaller convolutions with summed filters.
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"
local products = require "tuner.graph.products"
local windows = require "tuner.graph.windows"

local join, part, reshape = graph.join, graph.part, operators.reshape
local filters = {}

local MOST_CLASSES, MOST_TAPS_VISITED = 9, 1 << 20
local SPREAD, LARGE_COUNT = 3, 1 << 22
local MOST_POOLED_TAPS, MOST_POOLED_STRIDE = 128, 4
local AFFINE = { add = true, sub = true, mul = true, div = true }

---Whether a node is a convolution whose result is so large that its input had better be read in its place.
---@param node Node
---@return boolean
function filters.spreads(node)
  return (node.op == "conv" or node.op == "conv_transpose") and node.count >= LARGE_COUNT and
    node.count >= SPREAD * node.inputs[1].count
end

---Whether a node scales and shifts a convolution that spreads.
---@param node Node
---@return boolean
function filters.behind(node)
  while (AFFINE[node.attributes.formula] and node.inputs[2].count < node.count) or node.op == "batch_norm" do
    node = node.inputs[1]
  end
  return filters.spreads(node)
end

---Evenly spaced places.
---@alias Run { first: integer, count: integer, step: integer }

---@param run Run?
---@param place integer
---@return Run? with that place after its others, unless that breaks the spacing
local function lengthened(run, place)
  if not run then return { first = place, count = 1, step = 1 } end
  run.step = run.count == 1 and place - run.first or run.step
  run.count = run.count + 1
  return place == run.first + (run.count - 1) * run.step and run or nil
end

---@param x Node
---@param dim integer
---@param run Run
---@return Node
local function sum_of_run(x, dim, run)
  return operators.sum(operators.slice(x, dim, run.first, run.count, run.step), dim)
end

---Sorts the inputs along a dimension by the taps through which they reach an output. Most are in one class, and each
---near an edge in its own.
---@param conv Node
---@param dim integer
---@return { inputs: Run, taps: Run }[]?
local function classes_of(conv, dim)
  local geometry, length, taps = conv.attributes, conv.inputs[1].shape[dim], conv.inputs[2].shape[dim]
  local stride, padding, dilation = geometry.stride[dim - 2], geometry.padding[dim - 2], geometry.dilation[dim - 2]
  local classes, by_taps = {}, {}
  if length * taps > MOST_TAPS_VISITED then return nil end
  for input = 0, length - 1 do
    local met
    for tap = 0, taps - 1 do
      local reach = tap * dilation - padding
      local output = conv.op == "conv" and (input - reach) / stride or input * stride + reach
      if output % 1 == 0 and output >= 0 and output < conv.shape[dim] then met = lengthened(met, tap) end
    end
    if met then
      local key = (met.first * taps + met.count - 1) * taps + met.step
      if not by_taps[key] then by_taps[key], classes[#classes + 1] = #classes + 1, { taps = met } end
      local class = classes[by_taps[key]]
      class.inputs = lengthened(class.inputs, input)
      if not class.inputs or #classes > MOST_CLASSES then return nil end
    end
  end
  return classes[1] and classes
end

---`x` with dimension `dim` made the minor part of dimension `into`.
---@param x Node
---@param dim integer
---@param into integer
---@return Node
local function merged(x, dim, into)
  local order, shape = {}, graph.copy(x.shape, into, x.shape[into] * x.shape[dim])
  for other = 1, #x.shape do order[other] = other end
  table.insert(order, into + 1, table.remove(order, dim))
  table.remove(shape, dim)
  return reshape(operators.permute(x, order), shape)
end

---@param conv Node
---@param x Node images x channels
---@param weight Node in the convolution's layout, with no taps
---@return Node
local function without_places(conv, x, weight)
  local groups = conv.attributes.groups
  weight = reshape(weight, groups, -1, weight.shape[2])
  weight = conv.op == "conv" and operators.transpose(weight) or weight
  return operators.permute(products.matmul(operators.permute(reshape(x, x.shape[1], groups, -1), 2, 1, 3), weight),
                           2, 1, 3)
end

---Each class of inputs is summed and becomes a channel, whose filter is the sum of the taps that it meets.
---@param conv Node
---@param first integer
---@param last integer
---@return Node? the sums over those dimensions, in any shape
function filters.summed_over_places(conv, first, last)
  local x, weight, options, count = conv.inputs[1], conv.inputs[2], {}, 1
  for dim = first, last do
    local classes, inputs, taps = classes_of(conv, dim), {}, {}
    if not classes then return nil end
    for i, class in ipairs(classes) do
      inputs[i], taps[i] = sum_of_run(x, first, class.inputs), sum_of_run(weight, first, class.taps)
    end
    x = merged(inputs[2] and operators.concat(inputs, first) or inputs[1], first, 2)
    weight = merged(taps[2] and operators.concat(taps, first) or taps[1], first, conv.op == "conv" and 2 or 1)
    count = count * #classes
  end
  if 2 * count > graph.product(part(conv.shape, first, last)) then return nil end
  for name, value in pairs(conv.attributes) do
    options[name] = type(value) == "table" and join(part(value, 1, first - 3), part(value, last - 1)) or value
  end
  return #x.shape == 2 and without_places(conv, x, weight) or windows[conv.op](x, weight, nil, options)
end

---The means of `size` taps that are `dilation` apart, wherever they meet a filter.
---@param weight Node
---@param size integer[]
---@param dilation integer[]
---@return Node
local function smoothed(weight, size, dilation)
  local shape, geometry = graph.copy(weight.shape), { size = size, stride = {}, padding = {}, value = 0.0 }
  for i, taps in ipairs(size) do
    geometry.stride[i], geometry.padding[i] = 1, (taps - 1) * dilation[i]
    shape[i + 2] = shape[i + 2] + geometry.padding[i]
  end
  geometry.dilation = graph.product(dilation) > 1 and dilation or nil
  return reshape(operators.mean(graph.node("windows", join(shape, { graph.product(size) }), { weight }, geometry), -1),
                 shape)
end

---The ordinary convolution that a transposed one and a pool of whole strides make.
---@param conv Node
---@param pool table the geometry of its windows
---@param options table gains the strides and the paddings
---@return Node? weight
local function pooled_transposed(conv, pool, options)
  local geometry, weight = conv.attributes, smoothed(conv.inputs[2], pool.size, conv.attributes.dilation)
  for i, stride in ipairs(geometry.stride) do
    -- Output 0 meets input 0 through this tap, and each later input through one that is a stride earlier.
    local tap, taps = geometry.padding[i] + pool.size[i] - 1, weight.shape[i + 2]
    if pool.stride[i] % stride ~= 0 or tap >= taps or taps < stride then return nil end
    options.stride[i], options.padding[i] = pool.stride[i] // stride, (taps - 1 - tap) // stride
    weight = operators.slice(weight, i + 2, tap % stride, tap // stride + options.padding[i] + 1, stride)
    weight = operators.flip(weight, i + 2)
  end
  local grouped = reshape(weight, geometry.groups, -1, weight.shape[2], graph.product(part(weight.shape, 3)))
  return reshape(operators.permute(grouped, 1, 3, 2, 4), join({ conv.shape[2], -1 }, part(weight.shape, 3)))
end

---@param conv Node
---@param all Node its windows, which are all inside it
---@return Node? their means, if they take fewer products that way
function filters.pooled(conv, all)
  local x, weight, geometry, pool = conv.inputs[1], conv.inputs[2], conv.attributes, all.attributes
  local options = { stride = {}, padding = graph.copy(geometry.padding), groups = geometry.groups }
  if conv.type ~= "f32" and conv.type ~= "f64" or graph.product(geometry.dilation) > 1 then return nil end
  local products_before = weight.count * graph.product(part((conv.op == "conv" and conv or x).shape, 3))
  for i, stride in ipairs(geometry.stride) do
    if conv.op == "conv" and stride > weight.shape[i + 2] then return nil end -- zeros would come between the taps
    options.stride[i] = stride * pool.stride[i]
  end
  if conv.op == "conv" then
    weight = smoothed(weight, pool.size, geometry.stride)
  else
    weight = pooled_transposed(conv, pool, options)
  end
  if not weight or weight.count * graph.product(part(all.shape, 3, #x.shape)) > products_before or
    graph.product(part(weight.shape, 3)) > MOST_POOLED_TAPS or
    math.max(table.unpack(options.stride)) > MOST_POOLED_STRIDE then
    return nil
  end
  -- A convolution pads both ends alike, which may not give the pool's number of outputs.
  for i, padding in ipairs(options.padding) do
    local dim, reached = i + 2, (all.shape[i + 2] - 1) * options.stride[i] + weight.shape[i + 2]
    local spare = x.shape[dim] + 2 * padding - reached
    if spare < 0 or spare >= options.stride[i] then
      x = operators.pad(x, dim, padding, math.max(0, padding - spare))
      x, options.padding[i] = operators.slice(x, dim, 0, reached), 0
    end
  end
  return windows.conv(x, weight, nil, options)
end

return filters

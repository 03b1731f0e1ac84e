-- The identities of simplify.lua that move or remove a pool.
local filters = require "tuner.graph.filters"
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"
local sums = require "tuner.graph.sums"
local types = require "tuner.graph.types"
local windows = require "tuner.graph.windows"

local reshape = operators.reshape

---@type table<string, Identity>
local pooling = {}

local MOST_JOINED_TAPS = 64
-- These never fall as their operand rises, and are NaN only where it is.
local RISING = { relu = true, tanh = true, sigmoid = true, exp = true, erf = true, softplus = true, atan = true,
                 sinh = true, exp2 = true, expm1 = true }
local RISING_IN_BOTH = { add = true, maximum = true, minimum = true }

---@param node Node
---@param around Surroundings
---@return Node? windows where `node` is a maximum or average pool of them
local function windows_of(node, around)
  local all, kind = node.inputs[1], node.attributes.kind
  return node.op == "reduce" and all.op == "windows" and node.attributes.dim == #all.shape and
    (kind == "mean" and all.attributes.value == 0 or kind == "max" and all.attributes.value == -math.huge) and
    not around.is_shared(all) and all or nil
end

---@param all Node windows
---@return boolean whether none of them reaches into the padding
local function are_inside(all)
  local geometry = all.attributes
  for i, size in ipairs(geometry.size) do
    local extent = (all.shape[i + 2] - 1) * geometry.stride[i] + size
    if geometry.dilation or geometry.padding[i] > 0 or extent > all.inputs[1].shape[i + 2] then return false end
  end
  return true
end

---@param node Node a pool
---@param x Node
---@param geometry? table of the windows; those of `node` by default
---@return Node the same pool of `x`, without the dimension of its taps
local function pool_like(node, x, geometry)
  geometry = geometry or node.inputs[1].attributes
  local shape = graph.copy(graph.part(node.shape, 1, #node.shape - 1), 2, x.shape[2])
  local all = graph.node("windows", graph.join(shape, { graph.product(geometry.size) }), { x }, geometry)
  return reshape(operators[node.attributes.kind](all, -1), shape)
end

---@param map Node
---@param i integer
---@param kind "max"|"mean"
---@return boolean whether that pool of the map is the map of that pool of its i-th operand
local function commutes(map, i, kind)
  local formula, x, other = map.attributes.formula, map.inputs[i], map.inputs[3 - i]
  if x.type ~= map.type or graph.show(x.shape) ~= graph.show(map.shape) then return false end
  if not other then return kind == "max" and RISING[formula] and not map.inputs[2] or false end
  if graph.product(graph.part(other.shape, math.max(1, #other.shape - #x.shape + 3))) > 1 then return false end
  local scales = formula == "mul" or formula == "div" and i == 1
  if kind == "mean" then return scales or formula == "add" or formula == "sub" end
  local number = other.op == "constant" and other.attributes.value or 0
  return RISING_IN_BOTH[formula] or formula == "sub" and i == 1 or scales and number > 0 and number < math.huge
end

-- A maximum goes before what never falls, and an average before scales and shifts, so those are left fewer elements.
-- One that is then compared must stay the very number that was in its window.
function pooling.pool_before_elementwise(node, around)
  local all, kind = windows_of(node, around), node.attributes.kind
  local map = all and all.inputs[1]
  -- Only dilated windows can miss the input altogether.
  if not map or not types.is_float(map.type) or node.count >= map.count or all.attributes.dilation or
    around.is_rounded or kind == "mean" and not are_inside(all) or
    around.is_shared(map) and not (kind == "mean" and filters.behind(map)) then
    return nil
  end
  if map.op == "batch_norm" and kind == "mean" then
    return reshape(sums.batch_norm_like(map, pool_like(node, map.inputs[1])), node.shape)
  end
  for i = 1, map.op == "map" and #map.inputs <= 2 and #map.inputs or 0 do
    if commutes(map, i, kind) then
      local operands = graph.copy(map.inputs, i, pool_like(node, map.inputs[i]))
      return reshape(operators[map.attributes.formula](table.unpack(operands)), node.shape)
    end
  end
end

---@param node Node
---@return boolean
local function is_pointwise_conv(node)
  local geometry = node.attributes
  return node.op == "conv" and graph.product(graph.part(node.inputs[2].shape, 3)) == 1 and
    graph.product(geometry.stride) == 1 and math.max(table.unpack(geometry.padding)) == 0
end

-- A convolution of one tap mixes channels and an average pool mixes places, so the one that shrinks goes first.
function pooling.pool_before_conv(node, around)
  local all = node.attributes.kind == "mean" and windows_of(node, around)
  local conv = all and all.inputs[1]
  if not conv or not is_pointwise_conv(conv) or around.is_shared(conv) or node.count >= conv.count then return nil end
  return reshape(windows.conv(pool_like(node, conv.inputs[1]), conv.inputs[2], nil, conv.attributes), node.shape)
end

-- An average pool of a convolution is a convolution with averaged filters and a longer stride.
function pooling.pool_in_filter(node, around)
  local all = node.attributes.kind == "mean" and windows_of(node, around)
  local conv = all and all.inputs[1]
  if not conv or conv.op ~= "conv" and conv.op ~= "conv_transpose" or not are_inside(all) or
    around.is_shared(conv) and not filters.spreads(conv) then
    return nil
  end
  local pooled = filters.pooled(conv, all)
  return pooled and reshape(pooled, node.shape)
end

-- A pool of a pool whose windows lie side by side is one pool with larger windows.
function pooling.joined_pools(node, around)
  local outer = windows_of(node, around)
  local between = outer and outer.inputs[1]
  local first = between and between.op == "reshape" and between.inputs[1]
  local inner = first and first.attributes.kind == node.attributes.kind and windows_of(first, around)
  if not inner or around.is_shared(between) or around.is_shared(first) or not are_inside(inner) or not are_inside(outer)
    or graph.show(graph.join(between.shape, { 1 })) ~= graph.show(first.shape) then
    return nil
  end
  local geometry = { size = {}, stride = {}, padding = outer.attributes.padding, value = outer.attributes.value }
  for i, size in ipairs(inner.attributes.size) do
    if inner.attributes.stride[i] ~= size or outer.attributes.stride[i] < outer.attributes.size[i] then return nil end
    geometry.size[i], geometry.stride[i] = size * outer.attributes.size[i], size * outer.attributes.stride[i]
  end
  return graph.product(geometry.size) <= MOST_JOINED_TAPS and
    reshape(pool_like(node, inner.inputs[1], geometry), node.shape) or nil
end

return pooling

-- Pools and convolutions of small groups over channels-last maps, and the moments of a map that no layer makes.
local layer = require "templates.channels_last.layer"

local COPY = { size = { 1, 1 }, stride = { 1, 1 }, padding = { 0, 0 }, value = 0 }
local MOST_HELD = 56 -- values in one row of a tile's inputs
local FULL_LANES = 8 -- vectors in a line of the cache
local MOST_WEIGHTS = 8 << 10 -- in a block's shared memory

---@param region Region
---@return { size: integer[], stride: integer[], padding: integer[], dilation: integer[]?, value: number? }
local function window_of(region)
  local operator = layer.operator(region.match.source)
  if not operator or operator.op == "reduce" then return operator and operator.inputs[1].attributes or COPY end
  local given = operator.attributes
  return { size = { table.unpack(operator.inputs[2].shape, 3) }, stride = given.stride, padding = given.padding,
           dilation = given.dilation }
end

---@param region Region
---@return integer channels that mix
local function group_of(region)
  local operator = layer.operator(region.match.source)
  return operator and operator.op == "conv" and operator.inputs[2].shape[2] or 1
end

---A plain matrix is taken as one column, so that a thread's rows are those of a tile.
---@param node Node
---@return integer[]
local function as_map(node)
  return #node.shape == 4 and node.shape or { 1, node.shape[1], 1, node.shape[2] }
end

---@param region Region
---@param tile_h integer
---@param tile_w integer
---@return integer tiles
---@return integer loads of each
---@return integer across those in one row
local function tiling(region, tile_h, tile_w)
  local window, loads, images, height, width = window_of(region), 1, table.unpack(as_map(region.match.source))
  local across
  for axis, outputs in ipairs { tile_h, tile_w } do
    local reach = (window.size[axis] - 1) * (window.dilation or COPY.size)[axis]
    across = math.min((outputs - 1) * window.stride[axis] + reach + 1, outputs * window.size[axis])
    loads = loads * across
  end
  return images * ceil_div(height, tile_h) * ceil_div(width, tile_w), loads, across
end

---@param region Region
---@param channels integer
---@return integer
local function width_of(region, channels)
  return math.min(layer.width(region, channels), region.operands[2] and 4 or 8)
end

---@param tile_h integer
---@param tile_w integer
---@param channels integer
---@param region Region
---@return boolean
local function fits_registers(tile_h, tile_w, channels, region)
  local shape, width = as_map(region.match.source), width_of(region, channels)
  return tile_h * tile_w * width <= 32 and tile_h <= shape[2] and tile_w <= shape[3] and
    (tile_w == 1 or select(3, tiling(region, tile_h, tile_w)) * width <= MOST_HELD)
end

---The largest tile that leaves `warps` warps for each SM.
---@param s Values
---@param device Values
---@param region Region
---@param warps integer
---@return Values
local function start(s, device, region, warps)
  local vectors, best = s.channels // width_of(region, s.channels), { block = 128, tile_h = 1, tile_w = 1, turns = 1 }
  local mixes = group_of(region) > 1 -- a block then has many weights to load
  best.lanes = vectors % (2 * FULL_LANES) == 0 and not mixes and 2 * FULL_LANES or vectors <= 4 and 4 or FULL_LANES
  -- Narrow vectors take more lanes to fill a line.
  while best.lanes * s.channels // vectors < 4 * FULL_LANES and best.lanes < vectors do best.lanes = 2 * best.lanes end
  local least = math.huge
  for _, tile in ipairs { { 1, 1 }, { 1, 2 }, { 2, 1 }, { 2, 2 }, { 1, 4 }, { 4, 1 }, { 2, 4 } } do
    local tiles, loads = tiling(region, tile[1], tile[2])
    local cost = tiles * (loads + 2)
    if tiles * vectors >= 32 * warps * device.sm_count and cost < least and
      fits_registers(tile[1], tile[2], s.channels, region) then
      best.tile_h, best.tile_w, least = tile[1], tile[2], cost
      local waves = tiles * vectors // (512 * device.sm_count)
      best.turns = not (region.match.rows or mixes) and 1 or waves >= 32 and 4 or waves >= 8 and 2 or 1
    end
  end
  return best
end

local direct = {
  params = { block = { 128, 256 }, lanes = { 4, 8, 16, 32 }, tile_h = { 1, 2, 4 }, tile_w = { 1, 2, 4 },
             turns = { 1, 2, 4, 8 } },
  constraints = {
    has_channels = function(lanes, channels, region)
      return lanes == 4 or lanes * width_of(region, channels) < 2 * channels
    end,
    fits_registers = fits_registers,
    holds_weights = function(lanes, channels, taps, region)
      return group_of(region) == 1 or lanes * width_of(region, channels) * taps <= MOST_WEIGHTS
    end,
    turns_leave_blocks = function(block, tile_h, tile_w, turns, channels, region, device)
      local threads = tiling(region, tile_h, tile_w) * channels // width_of(region, channels)
      return turns == 1 or threads >= 2 * turns * block * device.sm_count
    end,
  },
  default = function(s, device, _, region) return start(s, device, region, 8) end,
  hints = function(s, device, _, region) return { start(s, device, region, 3), start(s, device, region, 32) } end,
  plan = function(p, s, region)
    local match, code, width, window = region.match, region:functors(), width_of(region, s.channels), window_of(region)
    local operator, x, y = layer.operator(match.source), as_map(region.operands[1]), as_map(match.source)
    local weight = operator and operator.op == "conv" and region.operands[2]
    local kind = operator and operator.attributes.kind
    code:load("input", region.operands[1], { shape = x, width = width })
    if weight then code:load("weight", weight, { shape = { s.channels, s.taps } }) end
    layer.add_results(code, region, width)
    local defines = {
      TERM = "float", KIND = kind == "max" and kind or "sum", DIVISOR = kind == "mean" and s.taps or 1,
      OUTSIDE = (window.value or 0) == 0 and "0.0f" or "-fused::infinity()", WEIGHTED = weight and true or false,
      BLOCK = p.block, LANES = p.lanes, WIDTH = width, TILE_H = p.tile_h, TILE_W = p.tile_w, RESIDENT = 512 // p.block,
      GROUP = group_of(region), IN_H = x[2], IN_W = x[3], OUT_H = y[2], OUT_W = y[3], WITH_MOMENTS = match.rows ~= nil,
      LEADS = region.role == "leads", FOLLOWS = region.role == "follows",
      EARLY = not weight or region:is_constant(weight), INPUT_VALUES = layer.values_for(region, s.channels),
    }
    for axis, name in ipairs { "Y", "X" } do
      defines["TAPS_" .. name], defines["STRIDE_" .. name] = window.size[axis], window.stride[axis]
      defines["PAD_" .. name], defines["DILATION_" .. name] = window.padding[axis], (window.dilation or COPY.size)[axis]
    end
    local parts = ceil_div(tiling(region, p.tile_h, p.tile_w), p.turns * p.block // p.lanes)
    local partials, merge = layer.moments(region, parts)
    return {
      launch {
        code = code:source "templates/channels_last/channelwise.cuh", kernel = "channelwise",
        grid = parts * ceil_div(s.channels, p.lanes * width), block = p.block, dependent = true, defines = defines,
        args = { partials, x[1], s.channels, p.turns, table.unpack(region.arguments) },
      },
      merge,
    }
  end,
}

---It comes after conv_channels_last, which has taken the other layers.
---@param node Node
---@param context table
---@return LayerMatch?
local function match(node, context)
  local found, operator = layer.match(node, context)
  if not found then return nil end
  local channels, terms = node.shape[#node.shape], operator and (operator.inputs[2] or operator.inputs[1])
  local taps = terms and terms.count // (operator.op == "conv" and channels or operator.count) or 1
  found.sizes = { pixels = found.source.count // channels, channels = channels, taps = taps }
  found.can_lead, found.can_follow = true, true
  return found
end

return { dimensions = { "pixels", "channels", "taps" }, match = match, families = { direct = direct },
         default_family = "direct" }

-- Maximum and average pools in one to three dimensions. Those whose windows are long lines go to `reduce`.
local statistics = require "templates.statistics"
local window_tiles = require "templates.window_tiles"

local KINDS = { max = "max", mean = "sum" }
local MOST_TAPS, LONG_LINE = 256, 16
-- Loads of one thread that keep the memory busy, and how many it has registers for.
local ENOUGH_LOADS, MOST_LOADS = 16, 64

---Whether each input is in so many windows that it pays to stage it.
---@param axes Axis[]
---@return boolean
local function overlaps_much(axes)
  for _, axis in ipairs(axes) do
    if axis.taps >= 2 * axis.stride then return true end
  end
  return false
end

local direct = {
  params = { block = { 128, 256, 512, 1024 }, unroll = { 1, 2, 4, 8 } },
  constraints = {
    fits_registers = function(unroll, taps) return unroll == 1 or unroll * taps <= MOST_LOADS end,
    can_beat_tiles = function(region, device)
      return not overlaps_much(region.match.axes) or not window_tiles.can_run(region, device)
    end,
  },
  default = function(s, device)
    local unroll = 1
    while unroll * s.taps < ENOUGH_LOADS and s.count >= 2 * unroll * device.sm_count * device.max_threads_per_sm do
      unroll = 2 * unroll
    end
    return { block = 256, unroll = unroll }
  end,
  hints = { { block = 1024, unroll = 1 }, { block = 256, unroll = 2 }, { block = 512, unroll = 4 } },
  plan = function(p, s, region, device)
    local code, width = region:functors(), region.match.axes[3].taps
    code:load("load", region.anchor.inputs[1], { shape = { s.count, s.taps }, width = width })
    code:epilogue("finish", { shape = { s.count } })
    code:store("store", { shape = { s.count } })
    local defines = { BLOCK = p.block, UNROLL = p.unroll, TAPS = s.taps, WIDTH = width }
    for name, value in pairs(region.match.defines) do defines[name] = value end
    return launch {
      code = code:source "templates/pool.cuh",
      kernel = "pool",
      grid = ceil_div(s.count, p.block * p.unroll),
      block = p.block,
      dependent = device.arch >= 90,
      defines = defines,
      args = { i64(s.count), table.unpack(region.arguments) },
    }
  end,
}

local tiles = {}
for name, field in pairs(window_tiles.family) do tiles[name] = field end
tiles.constraints = {
  windows_overlap = function(region)
    for _, axis in ipairs(region.match.axes) do
      if window_tiles.span(axis, 1) > axis.stride then return true end
    end
    return false
  end,
}
for name, constraint in pairs(window_tiles.family.constraints) do tiles.constraints[name] = constraint end

---@param node Node
---@param context table
---@return WindowMatch?
local function match(node, context)
  local windows, kind = node.inputs[1], KINDS[node.attributes.kind]
  if node.op ~= "reduce" or not kind or windows.op ~= "windows" or node.attributes.dim < #node.shape then return nil end
  local geometry, x, taps = windows.attributes, windows.inputs[1], windows.shape[#node.shape]
  local axes, arithmetic = window_tiles.axes(x, windows, geometry.size, geometry), context.arithmetic(node)
  local is_line = axes[3].outputs == 1 and taps > LONG_LINE or math.min(axes[3].taps, axes[3].stride) > LONG_LINE
  if taps == 1 or taps > MOST_TAPS or is_line then return nil end
  statistics.only_reduced(context, x)
  return {
    sizes = { count = node.count, taps = taps }, operands = { x }, fuses_before = true, fuses_after = true,
    axes = axes, stacks = x.shape[1] * x.shape[2], channels = 1, filters = 1, arithmetic = arithmetic,
    defines = { KIND = kind, DIVISOR = kind == "sum" and taps or 1, TERM = arithmetic == "f64" and "double" or "float",
                OUTSIDE = geometry.value == 0 and 0 or "-fused::infinity()" },
  }
end

return { dimensions = { "count", "taps" }, match = match, families = { direct = direct, tiles = tiles },
         default_family = "direct" }

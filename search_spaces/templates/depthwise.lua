-- Convolutions whose groups have one input channel, or are too small in another way for the tensor cores.
local window_tiles = require "templates.window_tiles"

local SMALL_GROUP = 16 -- input times output channels
-- Numbers in shared memory for one line of 32 outputs, and lines of a window, which are unrolled.
local MOST_STAGED, MOST_LINES = 6 << 10, 32

---@param node Node
---@param context table
---@return WindowMatch?
local function match(node, context)
  if node.op ~= "conv" then return nil end
  local x, weight, groups = node.inputs[1], node.inputs[2], node.attributes.groups
  local channels, filters, arithmetic = weight.shape[2], weight.shape[1] // groups, context.arithmetic(node)
  local axes = window_tiles.axes(x, node, { table.unpack(weight.shape, 3) }, node.attributes)
  local staged = channels
  for i, axis in ipairs(axes) do staged = staged * window_tiles.span(axis, i == 3 and 32 or 1) end
  if channels > 1 and channels * filters > SMALL_GROUP or staged + weight.count // groups > MOST_STAGED or
    axes[2].taps > MOST_LINES then return nil end
  return {
    sizes = { count = node.count, taps = weight.count // weight.shape[1] }, fuses_before = true, fuses_after = true,
    axes = axes, stacks = x.shape[1] * groups, channels = channels, filters = filters, groups = groups,
    arithmetic = arithmetic, defines = { TERM = arithmetic == "f64" and "double" or "float", OUTSIDE = 0 },
  }
end

return {
  dimensions = { "count", "taps" }, match = match, families = { tiles = window_tiles.family }, default_family = "tiles",
  work = function(_, s, region)
    local unit = region.value_type == "f64" and "fp64" or "fp32"
    return { bytes = region.bytes, flops = 2 * s.count * s.taps, unit = unit }
  end,
}

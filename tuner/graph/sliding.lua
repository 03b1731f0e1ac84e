-- The nodes that slide a window over an input. A "windows" node has an extra last dimension that runs over one window,
-- with `value` in the padding.
local check = require "tuner.base.check"
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"

local join, part, show = graph.join, graph.part, graph.show
local permute, reshape = operators.permute, operators.reshape
local sliding = {}

---The shape that sliding a window over `x` gives.
---@param name string
---@param x Node
---@param size integer[]
---@param geometry { stride: integer[], padding: integer[], dilation?: integer[] }
---@param ceil_mode? boolean adds a last window that hangs over the end, unless it would start in the padding
---@return integer[]
function sliding.shape(name, x, size, geometry, ceil_mode)
  local shape, extents = graph.copy(x.shape), {}
  for i, taps in ipairs(size) do extents[i] = (taps - 1) * (geometry.dilation and geometry.dilation[i] or 1) + 1 end
  for i, extent in ipairs(extents) do
    local length, stride, padding = x.shape[i + 2], geometry.stride[i], geometry.padding[i]
    local steps = (length + 2 * padding - extent + (ceil_mode and stride - 1 or 0)) // stride
    if steps < 0 then
      check.fail("ref.%s: a window of %s does not fit in %s with padding %s", name, show(extents), show(x.shape),
                 show(geometry.padding))
    end
    shape[i + 2] = ceil_mode and steps * stride >= length + padding and steps or steps + 1
  end
  return shape
end

---@param x Node
---@param shape integer[] without the last dimension
---@param geometry table
---@return Node
function sliding.windows(x, shape, geometry)
  return graph.node("windows", join(shape, { graph.product(geometry.size) }), { x }, geometry)
end

---A convolution in three dimensions is one in two, whose images are the output's planes and whose channels are those of
---the planes under a window.
---@param x Node
---@param weight Node
---@param shape integer[] the result's
---@param geometry table
---@return Node
local function by_planes(x, weight, shape, geometry)
  local images, channels, depth, height, width = table.unpack(x.shape)
  local planes = sliding.windows(reshape(x, images, channels, depth, -1),
                                 { images, channels, shape[3], height * width }, {
    size = { weight.shape[3], 1 }, stride = { geometry.stride[1], 1 }, padding = { geometry.padding[1], 0 },
    dilation = { geometry.dilation[1], 1 }, value = 0.0,
  })
  local y = sliding.conv(reshape(permute(planes, 1, 3, 2, 5, 4), images * shape[3], -1, height, width),
                         reshape(weight, shape[2], -1, weight.shape[4], weight.shape[5]), {
    stride = part(geometry.stride, 2), padding = part(geometry.padding, 2), dilation = part(geometry.dilation, 2),
    groups = geometry.groups,
  })
  return permute(reshape(y, images, shape[3], shape[2], shape[4], shape[5]), 1, 3, 2, 4, 5)
end

---@param x Node
---@param weight Node
---@param geometry { stride: integer[], padding: integer[], dilation: integer[], groups: integer }
---@return Node
function sliding.conv(x, weight, geometry)
  local shape = graph.copy(sliding.shape("conv", x, part(weight.shape, 3), geometry), 2, weight.shape[1])
  local definition = #shape == 5 and by_planes(x, weight, shape, geometry) or nil
  return graph.node("conv", shape, { x, weight }, geometry, definition)
end

return sliding

-- Convolutions in one to three dimensions. Each image and group is a product of the filters with the windows, which the
-- GEMM cores can form; on Hopper, `patches` reads each input far fewer times.
local geometry = require "templates.conv.geometry"
local product = require "templates.matmul.product"

-- The Hopper core needs every window written out.
local MOST_WINDOW_BYTES = 256 << 20

local operands = product.described_by(function(region)
  local s = region.match.sizes
  return ref.reshape(region.operands[2], -1, s.m, s.k), ref.transpose(ref.reshape(region:windows(), s.batch, s.k, s.n))
end)

local hopper = require("templates.matmul.hopper")(operands)
function hopper.constraints.windows_are_few(batch, n, k, region)
  return 4 * batch * n * k <= math.max(MOST_WINDOW_BYTES, 4 * region.operands[1].count)
end

return {
  dimensions = product.DIMENSIONS,
  match = function(node, context) return node.op == "conv" and geometry.match(node, context) or nil end,
  families = {
    patches = require "templates.conv.patches",
    hopper = hopper,
    mma = require("templates.matmul.mma")(operands),
    simt = require("templates.matmul.simt").family(operands),
    skinny = require("templates.matmul.skinny")(operands),
  },
  default_family = "patches",
}

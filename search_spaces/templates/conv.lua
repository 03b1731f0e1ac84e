-- Convolutions in one to three dimensions. Each image and group is a product of the filters with the windows, which the
-- GEMM cores can form; on Hopper, `patches` reads each input far fewer times.
local geometry = require "templates.conv.geometry"
local product = require "templates.matmul.product"

local operands = product.described_by(function(region)
  local s = region.match.sizes
  return ref.reshape(region.operands[2], -1, s.m, s.k), ref.transpose(ref.reshape(region:windows(), s.batch, s.k, s.n))
end)

return {
  dimensions = product.DIMENSIONS,
  match = function(node, context) return node.op == "conv" and geometry.match(node, context) or nil end,
  families = {
    patches = require "templates.conv.patches",
    hopper = require("templates.matmul.hopper")(operands),
    mma = require("templates.matmul.mma")(operands),
    simt = require("templates.matmul.simt").family(operands),
    skinny = require("templates.matmul.skinny")(operands),
  },
  default_family = "patches",
}

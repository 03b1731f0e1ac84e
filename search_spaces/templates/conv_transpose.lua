-- Transposed convolutions, by output phase. Other GPUs than Hopper get the definition, an ordinary convolution.
local geometry = require "templates.conv.geometry"
local product = require "templates.matmul.product"

return {
  dimensions = product.DIMENSIONS,
  match = function(node, context)
    return node.op == "conv_transpose" and context.device.arch == 90 and geometry.match(node, context) or nil
  end,
  families = { patches = require("templates.conv.patches").family },
}

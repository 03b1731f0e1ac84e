-- Transposed convolutions, by output phase. Other GPUs than Hopper get the definition, an ordinary convolution.
local geometry = require "templates.conv.geometry"
local product = require "templates.matmul.product"
local reducing = require "templates.conv.reducing"

return {
  dimensions = product.DIMENSIONS,
  match = function(node, context)
    return node.op == "conv_transpose" and context.device.arch == 90 and geometry.match(node, context) or
      reducing.match(node, context, "conv_transpose")
  end,
  families = { patches = require("templates.conv.patches").family },
}

-- Transposed convolutions, by output phase. What is not taken here gets the definition, an ordinary convolution with a
-- filter for each phase.
local geometry = require "templates.conv.geometry"
local pipeline = require "templates.conv.pipeline"
local product = require "templates.matmul.product"
local reducing = require "templates.conv.reducing"

local LEAST_FILTERS, MANY_PHASES = 8, 16

---With few filters and wide strides, as in an inverse STFT, the phases are better off as the columns of one product.
---@param node Node
---@return boolean
local function suits_patches(node)
  local weight, phases = node.inputs[2], 1
  for _, stride in ipairs(node.attributes.stride) do phases = phases * stride end
  return math.max(weight.count // (weight.shape[1] * weight.shape[2]), phases) <= pipeline.MOST_TABLE_ROWS and
    (weight.shape[2] >= LEAST_FILTERS or phases < MANY_PHASES)
end

return {
  dimensions = product.DIMENSIONS,
  match = function(node, context)
    return node.op == "conv_transpose" and context.device.arch == 90 and suits_patches(node) and
      geometry.match(node, context) or reducing.match(node, context, "conv_transpose")
  end,
  families = { patches = require("templates.conv.patches").family },
}

-- Convolutions in one to three dimensions. Each image and group is a product of the filters with the windows, which the
-- GEMM cores can form; on Hopper, `patches` reads each input far fewer times.
local geometry = require "templates.conv.geometry"
local patches = require "templates.conv.patches"
local product = require "templates.matmul.product"
local ranking = require "templates.matmul.ranking"
local reducing = require "templates.conv.reducing"

local MOST_SLOWDOWN = 2.5 -- beside the other Hopper family, by their estimates
-- Where the GEMM core reads an image in place, it has been the faster even with an estimate this much higher.
local PESSIMISM = 1.5

local operands = product.described_by(function(region)
  local s = region.match.sizes
  local windows = geometry.is_pointwise(geometry.of(region)) and region.operands[1] or region:windows()
  return ref.reshape(region.operands[2], -1, s.m, s.k), ref.transpose(ref.reshape(windows, s.batch, s.k, s.n))
end)

---@param family table
---@param own Ranking
---@param rival Ranking
---@return table family that is left out where its rival is far ahead
local function unless_behind(family, own, rival)
  local function is_near_rival(region, device, precision)
    if region.match.stages then return own == patches.ranked end
    return own:least(region, device, precision) <= MOST_SLOWDOWN * rival:least(region, device, precision)
  end
  return ranking.with(family, { constraints = ranking.with(family.constraints, { is_near_rival = is_near_rival }) })
end

---@param family table
---@return table family that is left out where reductions follow
local function unless_reduced(family)
  local constraints = { stores_every_output = function(region) return not region.match.stages end }
  return ranking.with(family, { constraints = ranking.with(family.constraints, constraints) })
end

local hopper, hopper_ranked = require("templates.matmul.hopper")(operands)

return {
  dimensions = product.DIMENSIONS,
  match = function(node, context)
    return node.op == "conv" and geometry.match(node, context) or reducing.match(node, context, "conv")
  end,
  families = {
    patches = unless_behind(patches.family, patches.ranked, hopper_ranked),
    hopper = unless_behind(hopper, hopper_ranked, patches.ranked),
    mma = unless_reduced(require("templates.matmul.mma")(operands)),
    simt = unless_reduced(require("templates.matmul.simt").family(operands)),
    skinny = unless_reduced(require("templates.matmul.skinny")(operands)),
  },
  default_family = "patches",
  prefers = function(region, ...)
    local best = not region.match.stages and geometry.is_pointwise(geometry.of(region)) and
      hopper_ranked:best(region, ...)[1]
    return best and best.core == "general" and best.swapped and
      hopper_ranked:least(region, ...) <= PESSIMISM * patches.ranked:least(region, ...) and "hopper"
  end,
}

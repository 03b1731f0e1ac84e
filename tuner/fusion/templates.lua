-- How each kind of region is run. A template adds its kernels to the plan, and returns where the result is.
local Builder = require "tuner.fusion.plan_builder"
local expression = require "tuner.fusion.expression"
local graph = require "tuner.graph.graph"
local kernels = require "tuner.fusion.kernels"
local lines = require "tuner.fusion.lines"
local operators = require "tuner.graph.operators"
local product = require "tuner.fusion.product"
local recurrence = require "tuner.fusion.recurrence"
local types = require "tuner.graph.types"

---@type table<string, fun(lowering: Lowering, region: Cut): Storage>
local templates = {}

function templates.library(lowering, region)
  return lowering.calls[region.anchor.op](lowering, region.anchor)
end

function templates.map(lowering, region)
  local node = region.result
  local channels_last = lowering.channels_last and expression.contiguous_dims(lowering.locate, node)[2]
  local inner = channels_last and #node.shape > 2 and 2 or nil
  return lowering:compute(node, Builder.allocate(lowering:real_of(node), node.shape, inner))
end

function templates.concat(lowering, region)
  local node = region.result
  for position, input in ipairs(node.inputs) do
    local home = lowering.homes[input]
    if home and home.parent == node and home.position == position then
      lowering.locate(input)
    else
      lowering:compute(input, lowering:part_of(node, position))
    end
  end
  return lowering:place(node)
end

---@param lowering Lowering
---@param node Node a reduction
---@return Storage
local function reduce(lowering, node)
  local share = kernels.share_reduction(lowering, node)
  local result = Builder.allocate(lowering:real_of(node), graph.copy(node.shape, node.attributes.dim, share.parts))
  lowering.builder:add(kernels.reduce(lowering, node, share, result))
  if share.parts == 1 then return result end
  return reduce(lowering, graph.node("reduce", node.shape, { lowering:stored(result, node.type) }, node.attributes))
end

function templates.reduce(lowering, region)
  return reduce(lowering, region.result)
end

function templates.matmul(lowering, region)
  local node, result = region.anchor, region.result
  local tiling = product.tiling(lowering, node)
  lowering.storages[node] = product.TOTAL
  local target = Builder.allocate(lowering.output_types[result] or lowering:real_of(result), result.shape)
  if tiling.parts == 1 then
    lowering.builder:add(product.kernel(lowering, node, tiling, result, target))
    return target
  end
  local parts = Builder.allocate(lowering:real_of(node), { tiling.parts, node.count })
  lowering.builder:add(product.kernel(lowering, node, tiling, node, parts))
  local sums = graph.node("reduce", { 1, node.count }, { lowering:stored(parts, node.type) }, { kind = "sum", dim = 1 })
  lowering.storages[node] = Builder.allocate(lowering:real_of(node), node.shape)
  lowering.storages[node].buffer = reduce(lowering, sums).buffer
  return lowering:compute(result, target)
end

for _, name in ipairs { "scan", "solve", "sort" } do
  templates[name] = function(lowering, region)
    local node = region.result
    local target = Builder.allocate(lowering:real_of(node), node.shape)
    lowering.builder:add(lines[name](lowering, node, target))
    return target
  end
end

function templates.recurrent(lowering, region)
  local node = region.result
  local real, start = lowering:real_of(node), node.inputs[4]
  local states = Builder.allocate(real, node.shape)
  lowering:compute(start, { buffer = states.buffer, offset = 0, shape = start.shape, strides = states.strides })
  local batch = node.shape[2]
  local arrivals = lowering.cooperates and recurrence.sharers(node, lowering.sm_count) > 1 and
    lowering:compute(operators.full(0, batch), Builder.allocate("u32", { batch })) or nil
  lowering.builder:add(recurrence.kernel(lowering, node, lowering:dense(node.inputs[2], real), states, arrivals))
  return states
end

-- Sums are in float64, since all the terms may meet in one place, in any order.
function templates.scatter(lowering, region)
  local node = region.result
  local is_whole = node.attributes.kind == "max" and types.is_integer(node.type)
  local target = Builder.allocate(is_whole and "i64" or "f64", node.shape)
  lowering.builder:add(lines.scatter(lowering, node, lowering:compute(node.inputs[1], target)))
  return target
end

return templates

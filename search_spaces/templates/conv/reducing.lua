-- Decides whether a convolution's region goes on through the reductions after it (see stages.lua). It does where that
-- is estimated to be quicker than storing the values and reading them again.
local depthwise = require "templates.depthwise"
local geometry = require "templates.conv.geometry"
local patches = require "templates.conv.patches"
local product = require "templates.matmul.product"
local stages = require "templates.conv.stages"

local reducing = {}

-- Below so many outputs for each SM a convolution needs its freedom of tiling more. With longer sums its stores are
-- little of its time, and with more channels one of a single tap is better off on the GEMM cores.
local LEAST_OUTPUTS, MOST_TERMS, MOST_POINTWISE_INPUTS = 4096, 16384, 128
-- The time of a region that is bound by memory. The best rate is for the choice to compute something twice. Both are
-- low, since the estimate of a convolution with stages is often a tenth to a half too high.
local REGION_US, BEST_BYTES_PER_SM_US, USUAL_BYTES_PER_SM_US = 3, 29e3, 19e3

---@type table<table, table<Node, number>> by context
local known = setmetatable({}, { __mode = "k" })

---@param node Node
---@return integer
local function bytes_of(node)
  return node.count * product.bytes_of(node.type)
end

---@param chain Chain
---@param count integer of its stages that are fused
---@return table as much of that region as its estimates look at
local function sketch_of(chain, count)
  local conv, following = chain.conv, chain.stages[count + 1]
  local last = following and following.given or chain.last
  return { anchor = conv, pattern = last, operands = conv.inputs, result = following and following.terms or last,
           match = { stages = count > 0 and { table.unpack(chain.stages, 1, count) } or nil },
           bytes = bytes_of(conv.inputs[1]) + bytes_of(conv.inputs[2]) + bytes_of(last) }
end

---@param sketch table
---@param context table
---@return number microseconds infinite if no tile suits its stages
local function time_of(sketch, context)
  known[context] = known[context] or {}
  local times = known[context]
  times[sketch.pattern] = times[sketch.pattern] or patches.ranked:least(sketch, context.device, context.precision)
  return times[sketch.pattern]
end

---@param chain Chain
---@param count integer
---@param context table
---@return number microseconds for so many stages, if the last is a region of its own
local function time_apart(chain, count, context)
  local before = time_of(sketch_of(chain, count - 1), context)
  if count > 1 then before = math.min(before, time_apart(chain, count - 1, context)) end
  local stage = chain.stages[count]
  local bytes = bytes_of(stage.terms) + (stage.keeps_terms and 0 or bytes_of(sketch_of(chain, count).pattern))
  return before + REGION_US + bytes / (USUAL_BYTES_PER_SM_US * context.device.sm_count)
end

---@param chain Chain
---@param context table
---@return boolean
local function may_gain(chain, context)
  local conv, g = chain.conv, geometry.of(sketch_of(chain, 0))
  local phases = g.axes[1].out_stride * g.axes[2].out_stride * g.axes[3].out_stride
  return conv.count >= LEAST_OUTPUTS * context.device.sm_count and g.inputs * g.taps <= MOST_TERMS * phases and
    not (geometry.is_pointwise(g) and g.inputs > MOST_POINTWISE_INPUTS) and not depthwise.match(conv, context)
end

---@param node Node
---@param context table
---@param op "conv"|"conv_transpose"
---@return Match?
function reducing.match(node, context, op)
  local chain = context.device.arch == 90 and not context.is_literal and stages.ending_in(node, context)
  if not chain or chain.conv.op ~= op or chain.conv == node or not may_gain(chain, context) then return nil end
  local match, count = geometry.match(chain.conv, context), #chain.stages
  local time = match and time_of(sketch_of(chain, count), context)
  if not match or time >= time_apart(chain, count, context) then return nil end
  match.anchor, match.stages, match.fuses_after = chain.conv, chain.stages, not chain.stages[count].keeps_terms
  match.cost_bytes = time * BEST_BYTES_PER_SM_US * context.device.sm_count
  match.operands = product.joined(chain.conv.inputs, chain.sides)
  return match
end

return reducing

-- Attention in one pass, without storing the scores. What no family serves is left to its products and its softmax.
local Problem = require "templates.attention.problem"
local form = require "templates.attention.form"

local WIDEST = 256

---Whether a family takes those sizes. `narrow` is the operands' 16-bit type, if tensor cores may take it as it is.
---@alias Serves fun(s: Values, narrow: string?, precision: string, device: Values, has_gain: boolean): boolean

local DESIGNS = {
  decode = require "templates.attention.decode", direct = require "templates.attention.direct",
  flash = require "templates.attention.flash", hopper = require "templates.attention.hopper",
}

---@param operands Node[]
---@param context table
---@return string?
local function narrow_type(operands, context)
  local type = operands[1].type
  local is_served = type == "f16" or type == "bf16" and context.precision == "bf16" and context.device.arch >= 80
  return is_served and operands[2].type == type and operands[3].type == type and type or nil
end

---@param node Node
---@param context table
---@return Match?
local function match(node, context)
  local found = form.of(node, function(other) return context.uses(other) or 1 end)
  if not found or context.arithmetic(node) ~= "f32" or not (found.scale > 1e-20 and found.scale < 1e20) or
    math.max(found.sizes.width, found.sizes.value_width) > WIDEST then
    return nil
  end
  local narrow, served = narrow_type(found.operands, context), {}
  for name, design in pairs(DESIGNS) do
    served[name] = design.serves(found.sizes, narrow, context.precision, context.device, found.gain ~= nil) or nil
  end
  return next(served) and { sizes = found.sizes, operands = found.operands, fuses_before = true, fuses_after = true,
                            narrow = narrow, served = served, precision = context.precision } or nil
end

---A mask's values may hide any share of the scores, and a causal query reads no later key.
---@param s Values
---@param region Region
---@return table
local function work(_, s, region)
  local problem, square = Problem.of(region), math.min(s.queries, s.keys)
  local scores = problem.is_causal and square * (square + 1) // 2 + (s.queries - square) * s.keys or s.queries * s.keys
  if problem.mask and not problem.masks_keys then scores = s.queries end
  return { bytes = s.keys > s.queries and problem.is_causal and region.output.bytes or region.bytes,
           flops = 2.0 * s.matrices * scores * (s.width + s.value_width), unit = "fp16" }
end

local families = {}
for name, design in pairs(DESIGNS) do
  families[name] = design.family
  design.family.constraints.serves = function(region) return region.match.served[name] == true end
end

return { dimensions = { "matrices", "queries", "keys", "width", "value_width" }, match = match, work = work,
         families = families, default_family = "hopper" }

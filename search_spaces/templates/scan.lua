-- Running sums and products.
local statistics = require "templates.statistics"
local teams = require "templates.teams"

local NEUTRAL = { sum = 0, prod = 1 }

local template = teams.template {
  name = "scan",
  operand = function(region) return region.operands[1] end,
  functors = function(code, access, region)
    code:epilogue("finish", access)
    code:store("store", access)
    return { KIND = region.anchor.attributes.kind, EXCLUSIVE = region.match.is_exclusive == true }
  end,
}

---An exclusive scan is written as one of terms that are moved along by one. Left where they are, they stay aligned.
---@param scan Node
---@return Node?
local function unmoved_terms(scan)
  local pad, dim = scan.inputs[1], scan.attributes.dim
  local slice = pad.op == "pad" and pad.inputs[1]
  if not slice or slice.op ~= "slice" or pad.attributes.dim ~= dim or slice.attributes.dim ~= dim then return nil end
  local terms = slice.inputs[1]
  return pad.attributes.before == 1 and pad.attributes.value == NEUTRAL[scan.attributes.kind] and
    slice.attributes.start == 0 and not slice.attributes.step and slice.shape[dim] == scan.shape[dim] - 1 and
    terms.count == scan.count and terms or nil
end

---@param node Node
---@param context table
---@return TeamMatch?
function template.match(node, context)
  if node.op ~= "scan" then return nil end
  local terms = unmoved_terms(node)
  return { sizes = statistics.sizes(node.shape, node.attributes.dim), operands = { terms or node.inputs[1] },
           fuses_before = true, fuses_after = true, is_exclusive = terms ~= nil, state_terms = 4,
           arithmetic = context.arithmetic(node) }
end

return template

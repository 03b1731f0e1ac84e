-- The positions of a few largest or least elements of each line. Longer lists are left to the plain merge sort.
local statistics = require "templates.statistics"
local teams = require "templates.teams"

local MOST_RANKS = 64

local template = teams.template {
  name = "topk",
  operand = function(region) return region.operands[1] end,
  functors = function(code, access, region)
    local attributes, outer, inner = region.anchor.attributes, access.shape[1], access.shape[3]
    local ranks = region.anchor.shape[attributes.dim]
    local results = { shape = { outer, ranks, inner }, width = access.along == 3 and access.width or 1 }
    code:epilogue("finish", results)
    code:store("store", results)
    return { RANKS = ranks, LARGEST = attributes.largest }
  end,
}

---@param node Node
---@param context table
---@return TeamMatch?
function template.match(node, context)
  local x, dim = node.inputs[1], node.attributes.dim
  if node.op ~= "topk" or node.shape[dim] > MOST_RANKS or x.shape[dim] >= 1 << 31 then return nil end
  return { sizes = statistics.sizes(x.shape, dim), fuses_before = true, fuses_after = true, state_terms = 4,
           arithmetic = context.arithmetic(x) }
end

return template

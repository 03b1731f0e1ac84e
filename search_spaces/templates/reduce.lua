-- A statistic of each line: a sum, product, mean, extreme or its place, variance or logsumexp, and a batch's moments.
local statistics = require "templates.statistics"
local teams = require "templates.teams"

-- A sum this short is better off inside the kernel that reads it, unless that would read many lines with a stride.
local SHORT, SHORT_IF_MANY, MANY = 16, 7, 1 << 20

local template = teams.template {
  name = "reduce",
  operand = function(region)
    return region.match.run and ref.permute(region.operands[1], 2, 1, 3) or region.operands[1]
  end,
  functors = function(code, access, region)
    local defines, outer, inner = statistics.defines(region.match), access.shape[1], access.shape[3]
    defines.WITH_MEAN = region.anchor.op == "moments"
    local results = { shape = { defines.WITH_MEAN and 2 or 1, outer, inner },
                      width = access.along == 3 and access.width or 1 }
    code:epilogue("finish", results)
    code:store("store", results)
    return defines
  end,
}

---@param node Node
---@param context table
---@return TeamMatch?
function template.match(node, context)
  local found = statistics.of(node)
  if not found then return nil end
  local sizes, operand = found.sizes, found.operand
  local is_strided = sizes.inner == 1 and operand.count >= MANY and operand.op ~= "windows"
  local is_expression = found.state_terms == 1 and sizes.length <= (is_strided and SHORT_IF_MANY or SHORT)
  if sizes.length > 1 then statistics.only_reduced(context, operand) end
  if is_expression or sizes.length == 1 then return nil end
  return { sizes = sizes, operands = { operand }, fuses_before = true, fuses_after = true, state = found.state,
           state_terms = found.state_terms, divisor = found.divisor,
           arithmetic = context.arithmetic(node.op:find "^arg" and operand or node),
           run = statistics.is_broken(node) and operand.shape[3] or nil }
end

return template

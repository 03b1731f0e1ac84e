-- A statistic of each line: a sum, product, mean, extreme or its place, variance or logsumexp, and a batch's moments.
local statistics = require "templates.statistics"
local teams = require "templates.teams"

-- A sum this short is better off inside the kernel that reads it, unless that would read many lines with a stride.
local SHORT, SHORT_IF_MANY, MANY = 16, 7, 1 << 20

---The operands, one after the other along a new first dimension. A constant coordinate there leaves only its own.
---@param operands Node[]
---@return Node
local function stacked(operands)
  local all = nil
  for i, operand in ipairs(operands) do
    local padded = ref.pad(ref.reshape(operand, 1, table.unpack(operand.shape)), 1, i - 1, #operands - i, -0.0)
    all = all and ref.add(all, padded) or padded
  end
  return all
end

local template = teams.template {
  name = "reduce",
  operand = function(region)
    return region.match.run and ref.permute(region.operands[1], 2, 1, 3) or region.operands[1]
  end,
  functors = function(code, access, region)
    local defines, outer, inner = statistics.defines(region.match), access.shape[1], access.shape[3]
    defines.WITH_MEAN, defines.SIBLINGS = region.anchor.op == "moments", #region.operands
    if defines.SIBLINGS > 1 then
      code:load("load_sibling", stacked(region.operands),
                { shape = { defines.SIBLINGS, table.unpack(access.shape) }, width = access.width,
                  along = access.along + 1, is_peeled = access.is_peeled })
    end
    local results = { shape = { defines.WITH_MEAN and 2 or defines.SIBLINGS, outer, inner },
                      width = access.along == 3 and access.width or 1 }
    code:epilogue("finish", results)
    code:store("store", results)
    return defines
  end,
}

---@param node Node of the operator `sums`
---@param context table
---@return TeamMatch
local function match_siblings(node, context)
  local sizes = statistics.sizes(node.inputs[1].shape, node.attributes.dim)
  for _, operand in ipairs(node.inputs) do statistics.only_reduced(context, operand) end
  return { sizes = sizes, fuses_before = true, fuses_after = true, state = "Fold<Kind::sum>",
           state_terms = #node.inputs, divisor = node.attributes.kind == "mean" and sizes.length or 1,
           arithmetic = context.arithmetic(node) }
end

---@param node Node
---@param context table
---@return TeamMatch?
function template.match(node, context)
  if node.op == "sums" then return match_siblings(node, context) end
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

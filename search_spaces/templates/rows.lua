-- Elements that are changed by a statistic of their line: softmax, and any norm, be it an operator or spelled out.
local statistics = require "templates.statistics"
local teams = require "templates.teams"

local FORMS = { softmax = "Softmax", log_softmax = "LogSoftmax" }
-- From this length, storing the statistics and reading a line again beats storing a result that is only reduced.
local LONG = 64
-- An operator is matched in its definition, by which time only its input is still the same node.
local feeds_reduced_norm = setmetatable({}, { __mode = "kv" })

---The anchor, with one division for a line. A largest element must still come to exactly 1, so there it stays.
---@param region Region
---@return Node
local function without_division(region)
  local anchor, kind = region.anchor, region.match.statistic.attributes.kind
  if anchor.attributes.formula ~= "div" or kind == "max" or kind == "min" or region.value_type == "f64" then
    return anchor
  end
  return ref.mul(anchor.inputs[1], ref.reciprocal(anchor.inputs[2]))
end

local template = teams.template {
  name = "rows",
  operand = function(region) return region.operands[1] end,
  functors = function(code, access, region)
    local match, held, defines = region.match, region.operands[1], statistics.defines(region.match)
    defines.FORM = FORMS[region.anchor.op] or "Generated"
    defines.IS_GENERATED, defines.WITH_MEAN = match.statistic ~= nil, match.mean ~= nil
    if match.statistic then
      code:load("term", match.terms, { shape = access.shape, given = { held } })
      local given = { held, match.statistic, match.mean }
      code:load("apply", without_division(region), { shape = access.shape, given = given })
    end
    code:epilogue("finish", access)
    code:store("store", access)
    return defines
  end,
}

---The statistic that `node` repeats along lines. One that others read too is stored anyway, and is left to them.
---@param node Node
---@param context table
---@return Node?, Statistic?
local function repeated_statistic(node, context)
  local function is_private(member) return (context.uses(member) or 1) == 1 end
  for _, input in ipairs(node.inputs) do
    local small = input.op == "expand" and input.inputs[1] or input
    local sizes = is_private(small) and statistics.repeated_along(small, node.shape)
    for _, member in ipairs(sizes and statistics.cone(small, is_private) or {}) do
      local is_variance = member.op == "slice" and member.inputs[1].op == "moments" and member.attributes.start == 1
      local source = is_variance and member.inputs[1] or member
      local found = (is_variance or source.op == "reduce" or source.op == "var") and statistics.of(source)
      if found and statistics.same_lines(sizes, found.sizes) and not statistics.is_broken(source) then
        return member, found
      end
    end
  end
end

---@param node Node
---@param target Node
---@param seen table<Node, boolean>
---@return boolean
local function depends_on(node, target, seen)
  if seen[node] == nil then
    seen[node] = node == target
    for _, input in ipairs(node.inputs) do seen[node] = seen[node] or depends_on(input, target, seen) end
  end
  return seen[node]
end

---Finds where the pattern ends. The kernel gives the functors `held`, the statistic and the mean for the place that it
---is at, so nothing may read those elsewhere.
---@param node Node
---@param held Node
---@param match table gains `operands` and `mean`
---@return boolean
local function delimit(node, held, match)
  local depends, visited, operands, is_sound = {}, {}, { held }, true
  local function visit(member, is_aligned)
    if member == held or visited[member] and is_aligned then
      is_sound = is_sound and is_aligned
    elseif not depends_on(member, held, depends) then
      operands[#operands + 1], visited[member] = not visited[member] and member or nil, true
    elseif not is_aligned then
      is_sound = false
    elseif match.state == "Moments" and statistics.is_mean(member, held, match.sizes) then
      is_sound, match.mean = is_sound and (match.mean or member) == member, member
    elseif member ~= match.statistic then
      visited[member], is_sound = true, is_sound and statistics.is_elementwise(member)
      for _, input in ipairs(is_sound and member.inputs or {}) do
        visit(input, input.count == member.count or member.count == node.count and
          statistics.same_lines(statistics.repeated_along(input, member.shape), match.sizes))
      end
    end
  end
  visit(node, true)
  visit(match.terms, true)
  match.operands = operands
  return is_sound
end

---@param node Node
---@param context table
---@return TeamMatch?
local function match_norm(node, context)
  local statistic, found = repeated_statistic(node, context)
  if not found then return nil end
  local is_only_reduced = statistics.only_reduced(context)[node] or
    feeds_reduced_norm[statistics.unshaped(found.operand)] == context
  if is_only_reduced and found.sizes.length >= LONG then return nil end
  -- A line that no cache holds is read twice anyway, and a reduction and a map each do that faster.
  if 4 * found.sizes.length > context.device.l2_bytes then return nil end
  local terms = found.state == "Moments" and statistics.unshaped(found.operand) or found.operand
  local _, behind = statistics.cone(terms, found.state == "Moments" and function() return false end or nil)
  for _, held in ipairs(statistics.cone(node)) do
    local match = behind[held] and {
      sizes = found.sizes, state = found.state, state_terms = found.state_terms, divisor = found.divisor,
      statistic = statistic, terms = terms,
    }
    if match and context.arithmetic(held) == context.arithmetic(node) and
      context.arithmetic(statistic) == context.arithmetic(node) and delimit(node, held, match) then return match end
  end
end

---@param node Node
---@param context table
---@return TeamMatch?
function template.match(node, context)
  if (node.op == "norm" and node.attributes.centres or node.op == "batch_norm") and
    statistics.only_reduced(context)[node] then
    feeds_reduced_norm[statistics.unshaped(node.inputs[1])] = context
  end
  local match = node.op == "map" and match_norm(node, context) or FORMS[node.op] and {
    sizes = statistics.sizes(node.shape, node.attributes.dim), operands = { node.inputs[1] }, state = "Powers",
    state_terms = 2, divisor = 1,
  }
  if not match then return nil end
  statistics.only_reduced(context, match.operands[1])
  match.fuses_before, match.fuses_after, match.arithmetic = true, true, context.arithmetic(node)
  return match
end

return template

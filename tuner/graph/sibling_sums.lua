-- Sums along the same lines of expressions that read the same tensor, as the two distances of a triplet loss and the
-- three sums of a cosine do, become one operator, `sums`, which needs one reading of that tensor.
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"
local rewrite = require "tuner.graph.rewrite"

local sibling_sums = {}

-- Shorter sums are expressions, or cost little. More at once would not fit in a thread's registers.
local LEAST_LENGTH, MOST_SIBLINGS = 64, 4
-- How many nodes are looked at behind a sum.
local LARGEST_CONE = 48

---@param node Node
---@return boolean
local function is_elementwise(node)
  return node.op == "map" or node.op == "reshape"
end

---@param x Node
---@return Node[] the values that `x` is computed from, element for element
local function sources_of(x)
  local cone, seen, sources = { x }, {}, {}
  for _, member in ipairs(cone) do
    if not is_elementwise(member) then sources[#sources + 1] = member end
    for _, input in ipairs(is_elementwise(member) and #cone < LARGEST_CONE and member.inputs or {}) do
      if input.count == x.count and not seen[input] then cone[#cone + 1], seen[input] = input, true end
    end
  end
  return sources
end

---@param order Node[]
---@return table<Node, boolean> the nodes that are repeated along lines again, as a norm's statistics are
local function repeated_nodes(order)
  local is_repeated = {}
  for i = #order, 1, -1 do
    local node = order[i]
    for _, input in ipairs((is_elementwise(node) or node.op == "expand") and node.inputs or {}) do
      is_repeated[input] = is_repeated[input] or is_repeated[node] or input.count < node.count
    end
  end
  return is_repeated
end

---Siblings have equally many reductions behind them, so none needs another, and no two groups need each other.
---@param roots Node[]
---@return table<Node, Node[]> for each sum, its group
local function groups_of(roots)
  local order, depths, readers, group_of = graph.order(roots), {}, {}, {}
  local is_repeated = repeated_nodes(order)
  for _, node in ipairs(order) do
    local depth, x, kind, dim = 0, node.inputs[1], node.attributes.kind, node.attributes.dim
    for _, input in ipairs(node.inputs) do depth = math.max(depth, depths[input]) end
    depths[node] = depth + (node.op == "reduce" and 1 or 0)
    if node.op == "reduce" and (kind == "sum" or kind == "mean") and x.shape[dim] >= LEAST_LENGTH and
      not is_repeated[node] then
      local lines = table.concat({ kind, node.type, x.type, dim, depth, graph.show(x.shape) }, " ")
      local by_source, sources, group = readers[lines] or {}, sources_of(x), nil
      for _, source in ipairs(sources) do group = group or by_source[source] end
      group = group and #group < MOST_SIBLINGS and group or {}
      group[#group + 1], group_of[node], readers[lines] = node, group, by_source
      for _, source in ipairs(sources) do by_source[source] = group end
    end
  end
  return group_of
end

---@param roots Node[]
---@return Node[]
function sibling_sums.merge(roots)
  local group_of, merged = groups_of(roots), {}
  return rewrite.substitute(roots, function(node, mapped)
    local group, operands, parts = group_of[node] or {}, {}, {}
    if #group < 2 or merged[node] then return merged[node] end
    for i, member in ipairs(group) do
      operands[i] = mapped(member.inputs[1])
      parts[i] = operators.reshape(operators[node.attributes.kind](operands[i], node.attributes.dim), 1, -1)
    end
    local sums = graph.composite("sums", operands, node.attributes, operators.concat(parts, 1))
    for i, member in ipairs(group) do
      merged[member] = operators.reshape(operators.slice(sums, 1, i - 1, 1), member.shape)
    end
    return merged[node]
  end)
end

return sibling_sums

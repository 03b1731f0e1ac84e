-- Cuts a graph into regions. A region's result gets memory of its own, and a template writes the kernel for it; every
-- other node is fused into the regions that use it.
local graph = require "tuner.graph.graph"
local types = require "tuner.graph.types"

---@class Cut where one region ends
---@field template string
---@field result Node
---@field anchor Node what the template computes; the nodes from there to the result are its epilogue

---@class Partition
---@field regions Cut[] each after those that it reads
---@field region_of table<Node, Cut> by result
---@field uses table<Node, integer>

local partition = {}

-- Costs count operations and reads for one element.
partition.UNROLLED_LENGTH = 16 -- a reduction this short, such as a pool's, is part of an expression
local REPEATED_COST = 12 -- computing this much again is cheaper than a round trip through memory
local FUSED_COST = 200 -- bounds the size of one kernel
local SLOW_FORMULAS = { sin = true, cos = true, tan = true } -- a table of them is worth storing

local TEMPLATES = { concat = "concat", matmul = "matmul", solve = "solve", scan = "scan", scatter = "scatter",
                    merge = "sort", recurrence = "recurrent" }
local REARRANGEMENTS = setmetatable({ pad = true, triangle = true, windows = true, flip = true },
                                    { __index = graph.VIEWS })
local COMPUTATIONS = { constant = true, arange = true, map = true, reduce = true, gather = true }

---@param node Node
---@return boolean
function partition.is_long_reduction(node)
  return node.op == "reduce" and node.inputs[1].shape[node.attributes.dim] > partition.UNROLLED_LENGTH
end

---Whether a node can be computed inside any kernel that reads it.
---@param node Node
---@return boolean
function partition.is_expression(node)
  local op = node.op
  return op == "tensor" or (REARRANGEMENTS[op] or COMPUTATIONS[op] or false) and not partition.is_long_reduction(node)
end

---Whether each of the anchor's elements still makes one element of `node`, and neighbours stay neighbours.
---@param node Node
---@param anchor Node
---@param is_cut boolean whether all that follows from the anchor passes through `node`
---@return boolean
local function continues_epilogue(node, anchor, is_cut)
  local op = node.op
  if op == "permute" or op == "flip" then
    return is_cut and anchor.op == "anchor" and (op == "flip" or node.attributes.dims[#node.shape] == #node.shape)
  end
  return node.count == anchor.count and (op == "map" or op == "reshape" or op == "expand" or op == "triangle")
end

---@param node Node
---@param start Node
---@return boolean
local function keeps_coordinates(node, start)
  return node.op == "map" and node.count == start.count and #node.shape == #start.shape
end

---The anchor and the elementwise operators after it, up to the last node that all their uses lead through.
---@param anchor Node
---@param users table<Node, Node[]>
---@param uses table<Node, integer>
---@param places table<Node, integer> in the graph's order; nil for those in another epilogue
---@param continues fun(node: Node, anchor: Node, is_cut: boolean): boolean
---@return Node[]
local function epilogue_of(anchor, users, uses, places, continues)
  local members, length, open, costs = { anchor }, 1, uses[anchor], { [anchor] = 1 }
  local waiting = graph.copy(users[anchor])
  while waiting[1] do
    table.sort(waiting, function(a, b) return (places[a] or 0) > (places[b] or 0) end)
    local node, cost = table.remove(waiting), 1
    if not costs[node] then
      for _, input in ipairs(node.inputs) do
        open, cost = open - (costs[input] and 1 or 0), cost + (costs[input] or 0)
      end
      if not places[node] or cost > FUSED_COST or not continues(node, anchor, open == 0) then break end
      members[#members + 1], costs[node] = node, cost
      length, open, waiting = open == 0 and #members or length, open + uses[node], graph.join(waiting, users[node])
    end
  end
  return graph.part(members, 1, length)
end

---@param order Node[]
---@return table<Node, Node[]> users, table<Node, integer> places
local function users_in(order)
  local users, places = {}, {}
  for place, node in ipairs(order) do
    users[node], places[node] = {}, place
    for _, input in ipairs(node.inputs) do table.insert(users[input], node) end
  end
  return users, places
end

---Where two anchors meet, the later one takes the operator.
---@param order Node[]
---@param uses table<Node, integer>
---@param calls table<string, function>
---@return table<Node, Cut> region_of, table<Node, boolean> inside those that come before the result
local function anchor_regions(order, uses, calls)
  local region_of, inside, users, places = {}, {}, users_in(order)
  for place = #order, 1, -1 do
    local node = order[place]
    local template = node.template or calls[node.op] and "library" or TEMPLATES[node.op] or
      partition.is_long_reduction(node) and "reduce"
    if template then
      local fuses = node.match and node.match.fuses_after or not node.match and template == "matmul"
      local members = fuses and epilogue_of(node, users, uses, places, continues_epilogue) or { node }
      for i, member in ipairs(members) do inside[member], places[member] = i < #members, nil end
      region_of[members[#members]] = { template = template, result = members[#members], anchor = node }
    end
  end
  return region_of, inside
end

---The nodes that are stored unless they are mere reads: what an anchor reads many times over, and what is
---compared with another value and also used elsewhere, since a compiler may round two copies of an expression
---differently.
---@param order Node[]
---@param uses table<Node, integer>
---@param calls table<string, function>
---@return table<Node, boolean>
local function not_to_repeat(order, uses, calls)
  local operand, compared, found = {}, {}, {}
  for i = #order, 1, -1 do
    local node = order[i]
    local formula, rearranges = node.attributes.formula, REARRANGEMENTS[node.op]
    local passes = rearranges or node.op == "gather" or formula == "rounded" or formula == "key"
    local rereads = node.op == "matmul" and not calls.matmul or node.match and not node.match.fuses_before
    local compares = node.op == "merge" or
      types.TESTS[formula] and node.inputs[2] and node.inputs[1].op ~= "constant" and node.inputs[2].op ~= "constant"
    for _, input in ipairs(node.inputs) do
      operand[input] = operand[input] or rereads or rearranges and operand[node]
      compared[input] = compared[input] or compares or passes and compared[node]
    end
    found[node] = operand[node] and not rearranges or compared[node] and uses[node] > 1 and types.is_float(node.type)
  end
  return found
end

---@param node Node
---@param costs table<Node, number>
---@return number
local function cost_of(node, costs)
  local formula = node.attributes.formula
  local is_free = formula == "rounded" or formula == "key" or formula == "cast"
  local cost = SLOW_FORMULAS[formula] and REPEATED_COST or
    (node.op == "map" and not is_free or node.op == "arange") and 1 or 0
  for _, input in ipairs(node.inputs) do cost = cost + costs[input] end
  return node.op == "reduce" and (cost + 1) * node.inputs[1].shape[node.attributes.dim] - 1 or cost
end

---@param roots Node[] from rewrite.for_kernels or matching.run
---@param calls table<string, function> by op, what the libraries run
---@return Partition
function partition.of(roots, calls)
  local order, uses, regions, costs = graph.order(roots), graph.count_uses(roots), {}, {}
  local region_of, inside = anchor_regions(order, uses, calls)
  for _, node in ipairs(order) do
    for _, input in ipairs((node.op == "map" or node.op == "expand") and node.inputs or {}) do
      if input.count < node.count then uses[input] = uses[input] + 1 end -- broadcasting repeats it too
    end
  end
  local unrepeated, users, places = not_to_repeat(order, uses, calls), users_in(order)
  for _, node in ipairs(order) do
    local cost, is_open = cost_of(node, costs), not region_of[node] and not inside[node]
    -- Uses that meet again at the same element, as in x * sigmoid(x), share one copy. A reference's marks of
    -- rounding would make such kernels slow to compile.
    local is_shared = is_open and not next(calls) and uses[node] > 1 and cost > 1 and
      #epilogue_of(node, users, uses, places, keeps_coordinates) > 1
    local limit = unrepeated[node] and 1 or uses[node] > 1 and not is_shared and REPEATED_COST or FUSED_COST
    if is_open and (cost > limit or node.attributes.is_stored) then
      region_of[node] = { template = "map", result = node, anchor = node }
    end
    regions[#regions + 1] = region_of[node]
    costs[node] = (region_of[node] or node.tensor) and 1 or is_shared and cost / uses[node] or cost
  end
  return { regions = regions, region_of = region_of, uses = uses }
end

return partition

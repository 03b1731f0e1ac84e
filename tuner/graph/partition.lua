-- Cuts a graph into regions. A region's result gets memory of its own, and a template writes the kernel for it; every
-- other node is fused into the regions that use it.
local graph = require "tuner.graph.graph"
local types = require "tuner.graph.types"

---@class Region
---@field template string
---@field result Node
---@field anchor Node what the template computes; the nodes from there to the result are its epilogue

---@class Partition
---@field regions Region[] each after those that it reads
---@field region_of table<Node, Region> by result
---@field uses table<Node, integer>

local partition = {}

-- Costs count operations and reads for one element.
local UNROLLED_LENGTH = 16 -- a reduction this short, such as a pool's, is part of an expression
local REPEATED_COST = 12 -- computing this much again is cheaper than a round trip through memory
local FUSED_COST = 200 -- bounds the size of one kernel
local EPILOGUE_LENGTH = 16

local TEMPLATES = { concat = "concat", matmul = "matmul", solve = "solve", scan = "scan", scatter = "scatter",
                    merge = "sort", recurrence = "recurrent" }
local REARRANGEMENTS = setmetatable({ pad = true, triangle = true, windows = true, flip = true },
                                    { __index = graph.VIEWS })
local COMPUTATIONS = { constant = true, arange = true, map = true, reduce = true, gather = true }

---@param node Node
---@return boolean
function partition.is_long_reduction(node)
  return node.op == "reduce" and node.inputs[1].shape[node.attributes.dim] > UNROLLED_LENGTH
end

---A generated product takes on the elementwise operators that follow it, as far as each is the only user of the last.
---@param order Node[]
---@param uses table<Node, integer>
---@param calls table<string, function>
---@return table<Node, Region> region_of, table<Node, boolean> inside those that come before the result
local function anchor_regions(order, uses, calls)
  local user, region_of, inside = {}, {}, {}
  for _, node in ipairs(order) do
    for _, input in ipairs(node.inputs) do user[input] = uses[input] == 1 and node or nil end
  end
  for _, node in ipairs(order) do
    local template = calls[node.op] and "library" or TEMPLATES[node.op]
    local result = node
    for _ = 1, template == "matmul" and EPILOGUE_LENGTH or 0 do
      local next = user[result]
      if not next or next.op ~= "map" and next.op ~= "reshape" or next.count ~= node.count or inside[next] or
        region_of[next] then
        break
      end
      inside[result], result = true, next
    end
    template = template or partition.is_long_reduction(node) and "reduce"
    if template then region_of[result] = { template = template, result = result, anchor = node } end
  end
  return region_of, inside
end

---The nodes that are stored unless they are mere reads: what a generated product reads many times over, and what is
---compared and also used elsewhere, since a compiler may round two copies of an expression differently.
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
    for _, input in ipairs(node.inputs) do
      operand[input] = operand[input] or node.op == "matmul" and not calls.matmul or rearranges and operand[node]
      compared[input] = compared[input] or types.TESTS[formula] or node.op == "merge" or passes and compared[node]
    end
    found[node] = operand[node] and not rearranges or compared[node] and uses[node] > 1 and types.is_float(node.type)
  end
  return found
end

---@param node Node
---@param costs table<Node, integer>
---@return integer
local function cost_of(node, costs)
  local formula = node.attributes.formula
  local is_free = formula == "rounded" or formula == "key" or formula == "cast"
  local cost = (node.op == "map" and not is_free or node.op == "arange") and 1 or 0
  for _, input in ipairs(node.inputs) do cost = cost + costs[input] end
  return node.op == "reduce" and (cost + 1) * node.inputs[1].shape[node.attributes.dim] - 1 or cost
end

---@param roots Node[] from rewrite.for_kernels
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
  local unrepeated = not_to_repeat(order, uses, calls)
  for _, node in ipairs(order) do
    local cost, limit = cost_of(node, costs), unrepeated[node] and 1 or uses[node] > 1 and REPEATED_COST or FUSED_COST
    if not region_of[node] and not inside[node] and cost > limit then
      region_of[node] = { template = "map", result = node, anchor = node }
    end
    regions[#regions + 1] = region_of[node]
    costs[node] = (region_of[node] or node.tensor) and 1 or cost
  end
  return { regions = regions, region_of = region_of, uses = uses }
end

---The operators that a region runs, in their order, by the names that the script used.
---@param region Region
---@param region_of table<Node, Region>
---@return string[]
local function operators_of(region, region_of)
  local names, seen = {}, {}
  local function visit(node)
    if seen[node] or node.tensor or node.op == "constant" or region_of[node] and node ~= region.result then return end
    seen[node] = true
    for _, input in ipairs(node.inputs) do visit(input) end
    local name = node.origin or graph.name(node)
    if not seen[name] and name ~= "reshape" then names[#names + 1], seen[name] = name, true end
  end
  visit(region.result)
  return names
end

---The partition as plain data, with a last region for each output that is not already some region's result.
---@param roots Node[] from rewrite.for_kernels
---@return { regions: { template: string, operators: string[], shape: integer[], type: string }[], uncovered: string[] }
function partition.describe(roots)
  local cut, regions, uncovered = partition.of(roots, {}), {}, {}
  for _, root in ipairs(roots) do
    local base = root
    while base.op == "reshape" and not cut.region_of[base] do base = base.inputs[1] end
    if not cut.region_of[base] then table.insert(cut.regions, { template = "map", result = root, anchor = root }) end
  end
  for i, region in ipairs(cut.regions) do
    regions[i] = { template = region.template, operators = operators_of(region, cut.region_of),
                   shape = region.result.shape, type = region.result.type }
  end
  for _, node in ipairs(graph.order(roots)) do
    local op = node.op
    if not (node.tensor or TEMPLATES[op] or REARRANGEMENTS[op] or COMPUTATIONS[op]) then table.insert(uncovered, op) end
  end
  return { regions = regions, uncovered = uncovered }
end

return partition

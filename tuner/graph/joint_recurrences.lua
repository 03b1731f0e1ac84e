-- A recurrent layer leaves most of a GPU idle. So layers that can run at once become slices of one concatenation, where
-- a template takes that whole: a stack, in which each feeds the next, or independent ones, such as two directions.
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"
local rewrite = require "tuner.graph.rewrite"

local joint_recurrences = {}

local MOST_LAYERS = 8
local LINKS = { reshape = true, slice = true, map = true, matmul = true }

---@class Joint
---@field layers Node[]
---@field is_inner table<Node, boolean> the layers, and the nodes from one to the next

---@param order Node[]
---@return table<Node, integer> the most recurrences on a way to each node, itself included
local function depths_of(order)
  local depths = {}
  for _, node in ipairs(order) do
    local depth = 0
    for _, input in ipairs(node.inputs) do depth = math.max(depth, depths[input]) end
    depths[node] = depth + (node.op == "recurrence" and 1 or 0)
  end
  return depths
end

---The nodes from `layer` back to the one below it, if all else that it needs is there before depth `first`.
---@param layer Node
---@param below Node
---@param depths table<Node, integer>
---@param first integer
---@return Node[]?
local function link_between(layer, below, depths, first)
  local link, node = {}, layer
  while node == layer or LINKS[node.op] do
    for i = 2, #node.inputs do
      if depths[node.inputs[i]] >= first then return nil end
    end
    link[#link + 1], node = node, node.inputs[1]
  end
  return node == below and link or nil
end

---@param joint Joint
---@param outer fun(node: Node): Node what stands for a node that is not the joint's own
---@return Node
local function concatenated(joint, outer)
  local copies, parts = {}, {}
  local function copied(node)
    local inputs = {}
    for i, input in ipairs(copies[node] and {} or node.inputs) do
      inputs[i] = joint.is_inner[input] and copied(input) or outer(input)
    end
    copies[node] = copies[node] or graph.with_inputs(node, inputs)
    return copies[node]
  end
  for i, layer in ipairs(joint.layers) do parts[i] = copied(layer) end
  return operators.concat(parts, 1)
end

---@param first Node
---@param others Node[] recurrences like it that are in no joint yet
---@param depths table<Node, integer>
---@param is_taken fun(joint: Joint): boolean
---@return Joint
local function joint_from(first, others, depths, is_taken)
  local joint, is_stack = { layers = { first }, is_inner = { [first] = true } }, true
  for _, other in ipairs(others) do is_stack = is_stack and depths[other] ~= depths[first] end
  for _, other in ipairs(others) do
    local link = is_stack and link_between(other, joint.layers[#joint.layers], depths, depths[first]) or
      depths[other] == depths[first] and { other }
    if link and #joint.layers < MOST_LAYERS then
      local grown = { layers = graph.join(joint.layers, { other }),
                      is_inner = setmetatable({}, { __index = joint.is_inner }) }
      for _, node in ipairs(link) do grown.is_inner[node] = true end
      joint = is_taken(grown) and grown or joint
    end
  end
  return joint
end

---@param roots Node[]
---@param is_taken_apart fun(node: Node): boolean whether a template takes the nodes behind one with it
---@return Node[]
function joint_recurrences.merge(roots, is_taken_apart)
  local order, layers, places = graph.order(roots), {}, {}
  for _, node in ipairs(order) do layers[#layers + 1] = node.op == "recurrence" and node or nil end
  if not layers[2] then return roots end
  local depths, wholes = depths_of(order), {}
  local function is_taken(joint) return is_taken_apart(concatenated(joint, function(node) return node end)) end
  for i, first in ipairs(layers) do
    local others = {}
    for _, other in ipairs(places[first] and {} or graph.part(layers, i + 1)) do
      others[#others + 1] = not places[other] and graph.show(other.shape) == graph.show(first.shape) and other or nil
    end
    local joint = joint_from(first, others, depths, is_taken)
    for place, layer in ipairs(joint.layers[2] and joint.layers or {}) do
      places[layer] = { joint = joint, start = (place - 1) * layer.shape[1] }
    end
  end
  return rewrite.substitute(roots, function(node, mapped)
    local place = places[node]
    if not place then return nil end
    wholes[place.joint] = wholes[place.joint] or concatenated(place.joint, mapped)
    return operators.slice(wholes[place.joint], 1, place.start, node.shape[1])
  end)
end

return joint_recurrences

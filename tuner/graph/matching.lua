-- Offers a graph's nodes to the templates, from the outputs back. What a template takes becomes one node, an anchor.
-- A composite operator that none takes gives way to its definition, whose nodes are offered in turn. What is left is
-- an expression, which any kernel can fuse, or goes to the template "plain".
local concats = require "tuner.graph.concats"
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"
local partition = require "tuner.graph.partition"
local product_moments = require "tuner.graph.product_moments"
local rewrite = require "tuner.graph.rewrite"

---What a template says of a node that it can run. Further fields are the template's own.
---@class Match
---@field sizes table<string, integer> one for each of the template's dimensions
---@field operands? Node[] where the pattern ends; the node's inputs by default
---@field fuses_before? boolean whether an operand may be an expression, and not only a rearrangement of stored values
---@field fuses_after? boolean whether the elementwise operators that follow join the region
---@field anchor? Node the product at which the pattern starts, where it goes on to reduce that
---@field cost_bytes? number with `anchor`: the traffic that takes as long as computing the region
---@field updates? boolean whether the result may be written over the first operand
---@field can_lead? boolean whether its kernels can take these roles; see branches.lua
---@field can_follow? boolean
---@field [string] any

---@alias Matcher { name: string, match: fun(node: Node, context: table): Match? }

local matching = {}

-- As an expression, a concatenation reads every one of its inputs for each element.
local FUSED_PARTS = 4
-- Their definitions are many kernels that no template has a better way for.
local PLAIN_COMPOSITES = { topk = true, scatter_last = true }

---A sum of the inputs, each padded with minus zero, which changes no number that it is added to.
---@param node Node
---@return Node?
local function concat_as_sum(node)
  if #node.inputs > FUSED_PARTS then return nil end
  local dim, before, sum = node.attributes.dim, 0, nil
  for _, input in ipairs(node.inputs) do
    local padded = operators.pad(input, dim, before, node.shape[dim] - before - input.shape[dim], -0.0)
    sum, before = sum and operators.add(sum, padded) or padded, before + input.shape[dim]
  end
  return sum
end

---The definition of a norm reads its rows once for the mean, and again for the variance.
---@param node Node
---@return Node?
local function norm_from_moments(node)
  return node.attributes.centres and product_moments.norm_from(node) or nil
end

local EQUIVALENTS = { concat = concat_as_sum, matmul = rewrite.thin_product_as_sum, norm = norm_from_moments,
                      scatter_last = rewrite.slices_as_gather }

---@param node Node
---@return Node? the same value in simpler nodes
local function simpler(node)
  local equivalent = EQUIVALENTS[node.op] and EQUIVALENTS[node.op](node)
  return equivalent or not PLAIN_COMPOSITES[node.op] and node.definition or nil
end

---@param node Node
---@return Match
local function plain_match(node)
  local is_product = node.op == "matmul" or node.op == "conv"
  return { sizes = { count = node.count }, fuses_before = not is_product,
           fuses_after = is_product or node.op == "reduce" }
end

---@param last Node that follows from a product
---@param uses table<Node, integer>
---@param matchers Matcher[]
---@param context table
---@return number? the `cost_bytes` of a template that takes both
local function cost_from_product(last, uses, matchers, context)
  context.uses = function(node) return uses[node] end
  for _, matcher in ipairs(matchers) do
    local match = matcher.match(last, context)
    if match then return match.cost_bytes end
  end
end

---Whether the template that would take a new node has a pattern that goes on behind its last input.
---@param node Node
---@param matchers Matcher[]
---@param context table
---@return boolean
function matching.is_taken_apart(node, matchers, context)
  local all_shared = setmetatable({ uses = function() return math.maxinteger end }, { __index = context })
  for _, matcher in ipairs(matchers) do
    local match = matcher.match(node, all_shared)
    if match then return (match.operands or node.inputs)[#node.inputs] ~= node.inputs[#node.inputs] end
  end
  return false
end

---@param roots Node[]
---@param matchers Matcher[] the first that takes a node has it
---@param context table what they are told; it gains `uses`
---@return Node[] roots of a graph of tensors, expressions and anchors
function matching.run(roots, matchers, context)
  roots = product_moments.run(roots, function(node, uses) return cost_from_product(node, uses, matchers, context) end)
  local uses, done, others, origins = graph.count_uses(roots), {}, {}, {}
  context.uses = function(node) return uses[node] end
  local function take(node)
    for _, matcher in ipairs(node.inputs[1] and matchers or {}) do
      local match = matcher.match(node, context)
      if match then return matcher.name, match end
    end
    if concats.is_in_place(node) then return nil end
    others[node] = simpler(node)
    if not others[node] and not partition.is_expression(node) then return "plain", plain_match(node) end
  end
  -- Counts the new nodes behind `node` as users of their inputs.
  local function adopt(node, count, origin)
    if not uses[node] then
      origins[node] = origin
      for _, input in ipairs(node.inputs) do adopt(input, 1, origin) end
    end
    uses[node] = (uses[node] or 0) + count
  end
  local function mapped(node)
    if done[node] then return done[node] end
    local template, match = take(node)
    if others[node] then
      adopt(others[node], uses[node] or 1, origins[node] or graph.name(node))
      for _, input in ipairs(node.inputs) do uses[input] = uses[input] - 1 end
      done[node] = mapped(others[node])
      return done[node]
    end
    local inputs = {}
    for i, input in ipairs(match and match.operands or node.inputs) do inputs[i] = mapped(input) end
    local copy = match and graph.node("anchor", node.shape, inputs, { type = node.type }) or
      graph.with_inputs(node, inputs)
    copy.origin, copy.template, copy.match, copy.pattern = origins[node], template, match, match and node
    done[node] = copy
    return copy
  end
  local result = {}
  for i, root in ipairs(roots) do result[i] = mapped(root) end
  return result
end

return matching

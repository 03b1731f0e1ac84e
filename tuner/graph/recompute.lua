-- Takes the statistics of a norm from a copy of the cheap product before it. One region then computes that copy and
-- stores only the statistics, and the product's own region applies the norm, so its input is never written.
local element_types = require "tuner.base.element_types"
local graph = require "tuner.graph.graph"
local norms = require "tuner.graph.norms"
local operators = require "tuner.graph.operators"

local recompute = {}

local ELEMENTWISE = { map = true, reshape = true, batch_norm = true }
local PRODUCTS = { conv = true, conv_transpose = true }
local MOST_OPERATORS = 32

---@param node Node a norm that centres its rows
---@param rows? Node the same values as those, from which the statistics are taken
---@return Node normalised, Node moments which take one reading
function recompute.norm_from_moments(node, rows)
  local mean, variance = norms.batch_statistics(operators.reshape(rows or node.inputs[1], 1, table.unpack(node.shape)))
  local scale = operators.rsqrt(operators.add(operators.reshape(variance, -1, 1), node.attributes.epsilon))
  local moments = mean
  while moments.op ~= "moments" do moments = moments.inputs[1] end
  return operators.mul(operators.sub(node.inputs[1], operators.reshape(mean, -1, 1)), scale), moments
end

---A copy of the nearest product behind `x`, and of the elementwise operators from there.
---@param x Node
---@return Node?
local function copied_from_product(x)
  local copies, product, visited = {}, nil, 0
  local function visit(node)
    if copies[node] then return copies[node] end
    local inputs, passes = {}, ELEMENTWISE[node.op] and node.count == x.count and visited < MOST_OPERATORS
    visited = visited + (passes and 1 or 0)
    for i, input in ipairs(node.inputs) do inputs[i] = passes and visit(input) or input end
    copies[node] = graph.rebuilt(node, inputs)
    if PRODUCTS[node.op] and node.count == x.count and not product then
      product, copies[node] = node, graph.node(node.op, node.shape, node.inputs, node.attributes, node.definition)
    end
    return copies[node]
  end
  visit(x)
  return product and copies[x]
end

---@param moments Node
---@param originals table<Node, any>
---@return table<Node, integer> how often each of the new nodes behind it is used
local function uses_of_copies(moments, originals)
  local uses = { [moments] = 1 }
  local function visit(node)
    for _, input in ipairs(node.inputs) do
      uses[input] = (uses[input] or 0) + 1
      if uses[input] == 1 and not originals[input] then visit(input) end
    end
  end
  visit(moments)
  return uses
end

---The nodes that another product reads through elementwise operators. What it reads is written in any case.
---@param order Node[]
---@return table<Node, boolean>
local function feeding_products(order)
  local feeds = {}
  for i = #order, 1, -1 do
    local node = order[i]
    for _, input in ipairs(node.inputs) do
      feeds[input] = feeds[input] or PRODUCTS[node.op] or node.op == "matmul" or
        feeds[node] and (ELEMENTWISE[node.op] or node.op == "norm" or node.op == "slice" and input.op == "moments")
    end
  end
  return feeds
end

---@param roots Node[]
---@param cost fun(moments: Node, uses: table<Node, integer>): number? the bytes of traffic that take as long as a
---region that computes them from the product on; nothing if no template can
---@return Node[]
function recompute.run(roots, cost)
  local order, done, originals = graph.order(roots), {}, {}
  local feeds = feeding_products(order)
  for _, node in ipairs(order) do
    local inputs = {}
    for i, input in ipairs(node.inputs) do inputs[i] = done[input] end
    done[node] = graph.rebuilt(node, inputs)
    local copy = (node.op == "moments" or node.op == "norm" and node.attributes.centres) and
      copied_from_product(inputs[1])
    if copy then
      local other = graph.rebuilt(done[node], { copy })
      local moments = other
      if node.op == "norm" then other, moments = recompute.norm_from_moments(done[node], copy) end
      -- A norm reads and writes in one region, but a batch's moments are a reading of their own.
      local passes = feeds[node] and 1 or node.op == "norm" and 2 or 3
      local bytes = cost(moments, uses_of_copies(moments, originals))
      if bytes and bytes < passes * copy.count * element_types[copy.type].bytes then done[node] = other end
    end
    originals[done[node]] = true
  end
  local result = {}
  for i, root in ipairs(roots) do result[i] = done[root] end
  return result
end

return recompute

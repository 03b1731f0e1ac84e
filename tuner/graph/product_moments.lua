-- Takes the statistics of a norm from the region of the product before it, in one of two ways. That region may store
-- them after its own result. Or a cheap product is computed twice: a copy of it stores only the statistics, and its own
-- region then applies the norm, so the norm's input is never written.
local element_types = require "tuner.base.element_types"
local graph = require "tuner.graph.graph"
local norms = require "tuner.graph.norms"
local operators = require "tuner.graph.operators"

local reshape = operators.reshape
local product_moments = {}

---The bytes of traffic that take as long as a region from the product to `node`; nothing if no template has one.
---@alias RegionCost fun(node: Node, uses: table<Node, integer>): number?

local ELEMENTWISE = { map = true, reshape = true, batch_norm = true }
local PRODUCTS = { conv = true, conv_transpose = true }
local READERS = { conv = "whole", conv_transpose = "whole", matmul = "whole", concat = "whole", windows = "reduction",
                  reduce = "reduction" }
local MOST_OPERATORS = 32
local ALIGNED_COUNT = 4 -- a region's tensor starts at a multiple of so many floats

---@param node Node moments, or a norm that centres its rows
---@param x Node the values of its input, in any shape
---@return Node the moments that it takes of them
local function moments_like(node, x)
  local shape = node.op == "norm" and graph.join({ 1 }, node.shape) or node.inputs[1].shape
  return (norms.batch_statistics(reshape(x, shape))).inputs[1].inputs[1]
end

---A norm that centres its rows, with one reading for both statistics.
---@param node Node
---@param moments? Node
---@return Node
function product_moments.norm_from(node, moments)
  moments = moments or moments_like(node, node.inputs[1])
  local mean, variance = operators.slice(moments, 1, 0, 1), operators.slice(moments, 1, 1, 1)
  local scale = operators.rsqrt(operators.add(reshape(variance, -1, 1), node.attributes.epsilon))
  return operators.mul(operators.sub(node.inputs[1], reshape(mean, -1, 1)), scale)
end

---A copy of the nearest product behind `x`, and of the elementwise operators from there.
---@param x Node
---@param of_columns boolean whether the statistics are those of a matrix's columns, which a `matmul` can take too
---@return Node?
local function copied_from_product(x, of_columns)
  local copies, product, visited = {}, nil, 0
  local function visit(node)
    if copies[node] then return copies[node] end
    local inputs, passes = {}, ELEMENTWISE[node.op] and node.count == x.count and visited < MOST_OPERATORS
    visited = visited + (passes and 1 or 0)
    for i, input in ipairs(node.inputs) do inputs[i] = passes and visit(input) or input end
    copies[node] = graph.rebuilt(node, inputs)
    if (PRODUCTS[node.op] or of_columns and node.op == "matmul") and node.count == x.count and not product then
      product, copies[node] = node, graph.node(node.op, node.shape, node.inputs, node.attributes, node.definition)
    end
    return copies[node]
  end
  visit(x)
  return product and copies[x]
end

---@param root Node a new node
---@param known table<Node, integer> the uses of the others
---@param taken? Node one of those, which only new nodes will read
---@return table<Node, integer> the uses of all
local function uses_with(root, known, taken)
  local uses = { [root] = 1 }
  local function visit(node)
    for _, input in ipairs(node.inputs) do
      local is_first = not uses[input]
      if not known[input] or input == taken then uses[input] = (uses[input] or 0) + 1 end
      if is_first and not known[input] then visit(input) end
    end
  end
  visit(root)
  return setmetatable(uses, { __index = known })
end

---What reads each node in the end, through elementwise operators and norms: "whole" if that needs it in memory, or else
---"reduction". Other nodes are read by neither.
---@param order Node[]
---@return table<Node, string> readers, table<Node, boolean> joined the parts of concatenations
local function readers_in(order)
  local readers, joined = {}, {}
  for i = #order, 1, -1 do
    local node = order[i]
    local reader = READERS[node.op] or (ELEMENTWISE[node.op] or node.op == "norm") and readers[node] or nil
    for _, input in ipairs(node.inputs) do
      readers[input] = readers[input] ~= "whole" and reader or readers[input]
      joined[input] = joined[input] or node.op == "concat" or node.op == "reshape" and joined[node]
    end
  end
  return readers, joined
end

---@param whole Node
---@param start integer
---@param shape integer[]
---@return Node which regions read as a tensor of its own
local function piece_of(whole, start, shape)
  local skipped, count = start % ALIGNED_COUNT, graph.product(shape)
  local piece = graph.node("slice", { skipped + count }, { whole },
                           { dim = 1, start = start - skipped, is_piece = true })
  return reshape(skipped > 0 and operators.slice(piece, 1, skipped, count) or piece, shape)
end

---@param x Node
---@param statistic Node moments or a norm of it
---@param reader string? of `x`
---@param is_joined boolean whether `x` has its place in a concatenation
---@param uses table<Node, integer>
---@param cost RegionCost
---@return Node x, Node? moments as they are best computed, unless that is from the stored `x`
local function arranged(x, statistic, reader, is_joined, uses, cost)
  local copy = copied_from_product(x, statistic.inputs[1].shape[3] == 1)
  if not copy then return x end
  local apart, moments = moments_like(statistic, copy), moments_like(statistic, x)
  local both = graph.composite("with_moments", moments.inputs, {},
                               operators.concat({ reshape(moments.inputs[1], -1), reshape(moments, -1) }, 1))
  -- Statistics of whole rows cost no reading of their own, unless a later region applies the norm.
  local is_read = moments.inputs[1].shape[1] > 1 or reader ~= nil
  local storing = is_read and not is_joined and x.type == "f32" and cost(both, uses_with(both, uses, x))
  local passes = (reader == "whole" and 0 or reader == "reduction" and 1 or 2) + (is_read and not storing and 1 or 0)
  local twice = passes > 0 and cost(apart, uses_with(apart, uses))
  local spared = twice and reader == "reduction" and storing and storing - twice or 0
  if twice and twice - spared < passes * x.count * element_types[x.type].bytes then return x, apart end
  if not storing then return x end
  return piece_of(both, 0, x.shape), piece_of(both, x.count, moments.shape)
end

---@param roots Node[]
---@param cost RegionCost
---@return Node[]
function product_moments.run(roots, cost)
  local order, given_uses, statistics = graph.order(roots), graph.count_uses(roots), {}
  for _, node in ipairs(order) do
    local x, is_shared = (node.op == "moments" or node.op == "norm" and node.attributes.centres) and node, false
    while x and (x == node or x.op == "reshape") do
      x = x.inputs[1]
      is_shared = is_shared or given_uses[x] > 1
    end
    if x and (is_shared or node.op == "norm") then statistics[x] = statistics[x] or node end
  end
  local done, uses, moments, readers, joined = {}, {}, {}, readers_in(order)
  for _, node in ipairs(order) do
    local inputs = {}
    for i, input in ipairs(node.inputs) do inputs[i] = done[input] end
    local copy, statistic = graph.rebuilt(node, inputs), statistics[node]
    uses[copy] = given_uses[node]
    if statistic then copy, moments[statistic] = arranged(copy, statistic, readers[node], joined[node], uses, cost) end
    local given = moments[node]
    if given then copy = node.op == "norm" and product_moments.norm_from(copy, given) or given end
    done[node], uses[copy] = copy, given_uses[node]
  end
  local result = {}
  for i, root in ipairs(roots) do result[i] = done[root] end
  return result
end

return product_moments

-- What validation needs to know of a reference's graph, to choose inputs that look for trouble.
local element_types = require "tuner.base.element_types"
local graph = require "tuner.graph.graph"
local rewrite = require "tuner.graph.rewrite"
local types = require "tuner.graph.types"

---@class Traits
---@field read table<table, boolean> the tensors that the graph reads
---@field indices table<table, integer> integer tensors that indices are made of, with the size of the least dimension
---that they index as they are
---@field jumps table<table, boolean> the outputs that a rounding can move by a whole step
---@field longest_sum integer
---@field has_products boolean
---@field summed_dimensions table<table, integer> for tensors that meet in a product; negated for its second operand

local traits = {}

-- Both operands' values differ from term to term of a product, so its sum can be longer before rounding is biased.
local PRODUCT_SLACK = 2

---The number of terms in each of a node's sums; nil when it has none.
---@param node Node
---@return integer?
function traits.terms(node)
  local first = node.inputs[1]
  if node.op == "matmul" or node.op == "solve" then return first.shape[#first.shape] end
  if node.op == "recurrence" then return node.inputs[2].shape[1] end
  if node.op == "conv" then return node.inputs[2].count // node.inputs[2].shape[1] end
  if node.attributes.kind ~= "sum" then return nil end
  return (node.op == "scatter" and node.inputs[2] or first).shape[node.attributes.dim]
end

---Whether a node's value jumps as an operand crosses a threshold.
---@param node Node
---@return boolean
function traits.is_discrete(node)
  local formula = node.attributes.formula
  return types.TESTS[formula] or types.ROUNDINGS[formula] or formula == "key" or formula == "fmod" or
    formula == "remainder"
end

---@param order Node[]
---@param has fun(node: Node): boolean
---@return table<Node, boolean> the nodes that have a property, or depend on one that does
function traits.downstream(order, has)
  local found = {}
  for _, node in ipairs(order) do
    found[node] = has(node)
    for _, input in ipairs(node.inputs) do found[node] = found[node] or found[input] end
  end
  return found
end

---@param order Node[]
---@return table<table, integer>
local function index_tensors(order)
  local limits, found = {}, {}
  local function limit(node, size) limits[node] = math.min(limits[node] or size, size) end
  for i = #order, 1, -1 do
    local node = order[i]
    local formula = node.attributes.formula
    if node.op == "gather" or node.op == "scatter" then
      limit(node.inputs[2], node.inputs[1].shape[node.attributes.dim])
    end
    local is_plain = node.op == "reshape" or node.op == "permute" or node.op == "expand" or formula == "cast"
    for _, input in ipairs(limits[node] and not types.TESTS[formula] and formula ~= "key" and node.inputs or {}) do
      limit(input, is_plain and limits[node] or math.maxinteger)
    end
    if node.tensor and types.is_integer(node.type) then found[node.tensor] = limits[node] end
  end
  return found
end

---The floating-point tensor, and the dimension of it, that one dimension of a node is a view of.
---@param node Node
---@param dim integer
---@return table? tensor, integer? dim
local function trace(node, dim)
  if node.tensor then
    return element_types[node.tensor.type].kind == "float" and not node.tensor.is_promised and node.tensor or nil, dim
  end
  local input = node.inputs[1]
  if node.op == "permute" then return trace(input, node.attributes.dims[dim]) end
  if node.op ~= "reshape" and (node.op ~= "expand" or input.count ~= node.count) then return nil end
  local inner = graph.product(table.move(node.shape, dim + 1, #node.shape, 1, {}))
  for from = #input.shape, 1, -1 do
    if inner == 1 and input.shape[from] == node.shape[dim] then return trace(input, from) end
    inner = inner / input.shape[from]
  end
  return nil
end

---@param node Node
---@param summed table<table, integer>
local function note_product(node, summed)
  local a, b = node.inputs[1], node.inputs[2]
  if node.op == "solve" or node.op == "recurrence" or (node.op == "conv" and node.attributes.groups > 1) then return end
  local left, left_dim = trace(a, node.op == "conv" and 2 or #a.shape)
  local right, right_dim = trace(b, node.op == "conv" and 2 or #b.shape - 1)
  if left and right and left ~= right and not summed[right] and (summed[left] or left_dim) == left_dim then
    summed[left], summed[right] = left_dim, -right_dim
  end
end

local POSITIVE_OPERAND = { log = 1, log2 = 1, log1p = 1, sqrt = 1, rsqrt = 1, pow = 1, reciprocal = 1, asin = 1,
                           acos = 1, div = 2, fmod = 2, remainder = 2 }
local VARIANCE = 5 -- of a batch norm's inputs

---What each node's values should be like, for `root` to be finite and of a moderate size.
---@param root Node
---@return table<Node, { is_positive: boolean?, terms: integer, positions: integer?, unknowns: integer? }> `terms` is
---the length of the sums of a product whose second operand it is, `positions` the size of a dimension that it indexes,
---and `unknowns` the order of a triangular system whose matrix it makes
function traits.needs(root)
  local order, needs = graph.order { root }, {}
  for _, node in ipairs(order) do needs[node] = { terms = 1 } end
  for i = #order, 1, -1 do
    local node, own = order[i], needs[order[i]]
    local positive = node.op == "batch_norm" and VARIANCE or POSITIVE_OPERAND[node.attributes.formula]
    for position, input in ipairs(node.inputs) do
      local need = needs[input]
      need.is_positive = need.is_positive or position == positive or
        own.is_positive and node.attributes.formula ~= "exp"
      need.unknowns = node.op == "solve" and position == 1 and traits.terms(node) or need.unknowns or own.unknowns
      if #node.inputs == 1 or node.op == "concat" then
        need.terms, need.positions = math.max(need.terms, own.terms), need.positions or own.positions
      elseif position == 2 and (node.op == "gather" or node.op:find("^scatter")) then
        need.positions = node.inputs[1].shape[node.attributes.dim]
      elseif position == 2 then
        need.terms = math.max(need.terms, traits.terms(node) or 1)
      end
    end
  end
  return needs
end

---Whether an infinity that the graph itself states, such as a masked score, may reach the result.
---@param root Node
---@return boolean
function traits.states_infinity(root)
  local infinite = {}
  for _, node in ipairs(graph.order { root }) do
    infinite[node] = math.abs(node.attributes.value or 0) == math.huge
    for _, input in ipairs(node.attributes.formula == "exp" and {} or node.inputs) do
      infinite[node] = infinite[node] or infinite[input] and types.is_float(node.type)
    end
  end
  return infinite[root]
end

---The bytes of those tensors that are surely read whole.
---@param roots Node[]
---@return integer
function traits.bytes_read(roots)
  local order, whole, bytes, counted = graph.order(roots), {}, 0, {}
  for _, root in ipairs(roots) do whole[root] = true end
  for i = #order, 1, -1 do
    local node = order[i]
    local selects = node.op == "slice" or node.op == "diagonal" or node.op == "gather" or node.op == "triangle" or
      node.op == "solve" or node.op:find("^scatter") or node.attributes.formula == "where"
    for dim, stride in ipairs(node.op ~= "conv_transpose" and node.attributes.stride or {}) do
      selects = selects or stride > (node.attributes.size or graph.part(node.inputs[2].shape, 3))[dim] or
        stride > 1 and (node.attributes.dilation or {})[dim] and node.attributes.dilation[dim] > 1
    end
    for position, input in ipairs(whole[node] and node.inputs or {}) do
      whole[input] = whole[input] or not selects or position == 1 and node.attributes.formula == "where"
    end
    if node.tensor and whole[node] and not counted[node.tensor] then
      bytes, counted[node.tensor] = bytes + node.tensor.bytes, true
    end
  end
  return bytes
end

---@param outputs Output[]
---@return Traits
function traits.of(outputs)
  local tensors, whole = graph.roots(outputs)
  local roots = rewrite.define(whole)
  local order = graph.order(roots)
  local found = { read = {}, indices = index_tensors(order), jumps = {}, longest_sum = 1, has_products = false,
                  summed_dimensions = {} }
  local jumps = traits.downstream(order, traits.is_discrete)
  for i, tensor in ipairs(tensors) do found.jumps[tensor] = jumps[roots[i]] end
  for _, node in ipairs(order) do
    local terms = traits.terms(node)
    if node.tensor then found.read[node.tensor] = true end
    if terms and not node.attributes.kind then
      found.has_products, terms = true, terms // PRODUCT_SLACK
      note_product(node, found.summed_dimensions)
    end
    found.longest_sum = math.max(found.longest_sum, terms or 1)
  end
  return found
end

return traits

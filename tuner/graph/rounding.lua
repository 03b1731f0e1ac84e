-- Marks where a plain evaluation of a graph would round. The reference's kernels pass through the marks unchanged, or,
-- when the GPU worker asks, move each value at random by as much as that rounding could. A few such runs show how far
-- from the truth honest arithmetic lands, element by element, on the very inputs that a variant is judged on.
--
-- The plain evaluation adds terms one after another, rounds the operands of products to its class, and stores narrow
-- intermediate values where separate library calls would.
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"
local rewrite = require "tuner.graph.rewrite"
local traits = require "tuner.graph.traits"

local rounding = {}

-- No plain kernel adds more terms in one chain: beyond that, it has a thread block or an atomic for each part.
local LONGEST_CHAIN = 1 << 18
-- Adding n terms in order errs by this many roundings times the root of n: of the sum, and of the terms' norm.
local SUM_GAIN, TERM_GAIN = 0.43, 0.3

-- Formulas that only select or negate, and those that are no less accurate if an operand is off by a rounding.
local EXACT = { neg = true, abs = true, relu = true, maximum = true, minimum = true, finite_or_zero = true }
local STABLE = { mul = true, div = true, sqrt = true, rsqrt = true, tanh = true, erf = true }
local VIEWS = { reshape = true, permute = true, slice = true, diagonal = true, expand = true }

---@param node Node
---@param place string a field of the kernels' Rounding, or "terms"
---@param salt integer makes this mark's errors independent of another's on the same value
---@param gain? number
---@param scale? Node what the error is relative to; the value itself by default
---@return Node
local function marked(node, place, salt, gain, scale)
  local attributes = { formula = "rounded", place = place, salt = salt, gain = gain or 1 }
  return graph.node("map", node.shape, { node, scale }, attributes)
end

---Whether a node only rearranges a tensor whose elements a narrow class holds as they are.
---@param node Node
---@return boolean
local function is_narrow_tensor(node)
  while VIEWS[node.op] do node = node.inputs[1] end
  return node.tensor ~= nil and node.tensor.bytes <= 2 * node.tensor.count
end

---@param node Node
---@return boolean
local function is_product(node)
  return node.op == "matmul" or node.op == "conv" or node.op == "solve"
end

---Those that feed a product, and those that feed a reduction without having come from one. A norm's statistics and
---what follows from them stay in registers.
---@param roots Node[]
---@return table<Node, boolean>
local function stored_nodes(roots)
  local order, to_product, to_reduction, from_reduction, stored = graph.order(roots), {}, {}, {}, {}
  for i = #order, 1, -1 do
    local node = order[i]
    for _, input in ipairs(node.inputs) do
      to_product[input] = to_product[input] or to_product[node] or is_product(node)
      to_reduction[input] = to_reduction[input] or to_reduction[node] or node.op == "reduce"
    end
  end
  for _, node in ipairs(order) do
    from_reduction[node] = node.op == "reduce"
    for _, input in ipairs(node.inputs) do from_reduction[node] = from_reduction[node] or from_reduction[input] end
    stored[node] = to_product[node] or (to_reduction[node] and not from_reduction[node])
  end
  return stored
end

---A sum halfway through, which is far larger than at its end where terms of one sign come first. Products of matrices,
---for which it would cost much, go without.
---@param node Node
---@param terms integer
---@return Node?
local function halfway(node, terms)
  local a, b, half = node.inputs[1], node.inputs[2], terms // 2
  if not rewrite.is_long_reduction(node) and (node.op ~= "matmul" or half == 0) then return nil end
  if node.op == "reduce" then
    return graph.node("reduce", node.shape, { operators.slice(a, node.attributes.dim, 0, half) }, node.attributes)
  end
  if math.min(a.shape[#a.shape - 1], b.shape[#b.shape]) > 1 then return nil end
  return graph.node("matmul", node.shape, { operators.slice(a, -1, 0, half), operators.slice(b, -2, 0, half) })
end

---@param node Node a copy, whose inputs are changed
---@param terms integer
---@return Node
local function round_sum(node, terms)
  local chain, half = math.sqrt(math.min(terms, LONGEST_CHAIN)), halfway(node, terms)
  for i, input in ipairs(is_product(node) and node.inputs or {}) do
    if not is_narrow_tensor(input) then node.inputs[i] = marked(input, "operands", i) end
  end
  -- The errors of the partial sums are laid on the smaller operand, or on a solve's right-hand side.
  local second = node.inputs[2]
  local carrier = second and (node.op == "solve" or second.count <= node.inputs[1].count) and 2 or 1
  node.inputs[carrier] = marked(node.inputs[carrier], "terms", 3, TERM_GAIN * chain)
  local scale = half and operators.maximum(operators.abs(node), operators.abs(half))
  return marked(node, "arithmetic", 4, math.max(1, SUM_GAIN * chain), scale)
end

---Another formula for the same function may round an operand first. GELU and the sigmoid are usually 1 + f(x), whose
---error does not shrink with the result.
---@param node Node a copy, whose inputs are changed
---@return Node
local function round_map(node)
  local formula, first = node.attributes.formula, node.inputs[1]
  for i, input in ipairs(STABLE[formula] and {} or node.inputs) do
    if input.op ~= "constant" then node.inputs[i] = marked(input, "arithmetic", 4 + i) end
  end
  local scale = formula == "gelu" and first or formula == "sigmoid" and graph.operand(formula, 1, "its scale") or nil
  return marked(node, "arithmetic", 7, 1, scale)
end

---@param roots Node[] with no composite operator
---@return Node[]
function rounding.mark(roots)
  local stored = stored_nodes(roots)
  return rewrite.transform(roots, function(node, original)
    local terms = traits.terms(node)
    if not terms and (node.op ~= "map" or EXACT[node.attributes.formula]) then return node end
    local result = terms and round_sum(node, terms) or round_map(node)
    return stored[original] and marked(result, "stored", 8) or result
  end)
end

return rounding

-- Marks where a plain evaluation of a graph would round. The reference's kernels pass through the marks unchanged, or,
-- when the GPU worker asks, move each value at random by as much as that rounding could. A few such runs show how far
-- from the truth honest arithmetic lands, element by element, on the very inputs that a variant is judged on.
--
-- The plain evaluation adds terms one after another, rounds the operands of products to its class, and stores narrow
-- intermediate values where separate library calls would.
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"
local partition = require "tuner.graph.partition"
local rewrite = require "tuner.graph.rewrite"
local traits = require "tuner.graph.traits"
local types = require "tuner.graph.types"

local rounding = {}

-- No plain kernel adds more terms in one chain: beyond that, it has a thread block or an atomic for each part.
local LONGEST_CHAIN = 1 << 18
-- Adding n terms in order errs by this many roundings times the root of n: of the sum, and of the terms' norm.
local SUM_GAIN, TERM_GAIN = 0.43, 0.3

-- A kernel's value is near a threshold when it is within this many roundings of it.
local THRESHOLD_GAIN = 4

-- Formulas that only select or negate, and those that are no less accurate if an operand is off by a rounding.
local EXACT = { neg = true, abs = true, relu = true, maximum = true, minimum = true, finite_or_zero = true,
                where = true }
local STABLE = { mul = true, div = true, sqrt = true, rsqrt = true, tanh = true, erf = true, reciprocal = true }
local NARROW = { f32 = true, f16 = true, bf16 = true }
local GATED = { gelu = true, gelu_tanh = true, silu = true }

---@param node Node
---@param place string a field of the kernels' Rounding, "terms", or an element type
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
  while graph.VIEWS[node.op] or node.op == "windows" or node.op == "flip" do node = node.inputs[1] end
  return node.tensor ~= nil and node.tensor.bytes <= 2 * node.tensor.count
end

---@param node Node
---@return boolean
local function is_product(node)
  return node.op == "matmul" or node.op == "conv" or node.op == "solve"
end

---Those that feed a product, and those that feed a reduction without having come from one. A norm's statistics and
---what follows from them stay in registers, and what is made from positions or was cast to a wide type stays wide.
---@param order Node[]
---@return table<Node, boolean>
local function stored_nodes(order)
  local to_product, to_reduction, from_reduction, stays_wide, stored = {}, {}, {}, {}, {}
  for i = #order, 1, -1 do
    local node = order[i]
    for _, input in ipairs(node.inputs) do
      to_product[input] = to_product[input] or to_product[node] or is_product(node)
      to_reduction[input] = to_reduction[input] or to_reduction[node] or node.op == "reduce"
    end
  end
  for _, node in ipairs(order) do
    from_reduction[node] = node.op == "reduce"
    local wide = node.op == "arange" or node.attributes.formula == "cast"
    for _, input in ipairs(node.inputs) do
      from_reduction[node] = from_reduction[node] or from_reduction[input]
      wide = wide or stays_wide[input] and (input.type == node.type or not types.is_float(node.type))
    end
    stays_wide[node] = wide and node.type ~= "f16" and node.type ~= "bf16" and not is_product(node)
    stored[node] = not stays_wide[node] and (to_product[node] or (to_reduction[node] and not from_reduction[node]))
  end
  return stored
end

---Integer arithmetic that makes an index, that a comparison or a floor depends on, or that follows from one.
---And sums of integers that were cast, such as 1 - mask.
---@param order Node[]
---@return table<Node, boolean>
local function exact_nodes(order)
  local decides, exact, decided = {}, {}, traits.downstream(order, traits.is_discrete)
  local whole = {}
  for _, node in ipairs(order) do
    local formula = node.attributes.formula
    whole[node] = graph.VIEWS[node.op] or formula == "cast" or formula == "add" or formula == "sub"
    for _, input in ipairs(node.inputs) do
      whole[node] = whole[node] and types.is_float(node.type) and (whole[input] or types.is_integer(input.type))
    end
  end
  for i = #order, 1, -1 do
    local node = order[i]
    exact[node] = whole[node] or decides[node] and not types.is_float(node.type) or
      decided[node] and types.is_integer(node.type)
    for position, input in ipairs(node.inputs) do
      local is_index = position == 2 and (node.op == "gather" or node.op == "scatter")
      decides[input] = decides[input] or is_index or traits.is_discrete(node) or
        decides[node] and not types.is_float(node.type)
    end
  end
  return exact
end

---A sum halfway through, which is far larger than at its end where terms of one sign come first. Products of matrices,
---for which it would cost much, go without.
---@param node Node
---@param terms integer
---@return Node?
local function halfway(node, terms)
  local a, b, half = node.inputs[1], node.inputs[2], terms // 2
  if not partition.is_long_reduction(node) and (node.op ~= "matmul" or half == 0) then return nil end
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

---Each term of a running or scattered sum takes an error in proportion to the sum that it is added to.
---@param node Node a copy, whose inputs are changed
---@param terms integer
---@return Node
local function round_accumulation(node, terms)
  local position, inputs = #node.inputs, node.inputs
  local sums = graph.with_inputs(node, graph.copy(inputs))
  if node.op == "scatter" then
    local squares = graph.with_inputs(node, { operators.pow(inputs[1], 2), inputs[2], operators.pow(inputs[3], 2) })
    local largest = operators.maximum(operators.abs(sums), operators.sqrt(squares))
    sums = graph.node("gather", inputs[2].shape, { largest, inputs[2] }, { dim = node.attributes.dim })
  end
  inputs[position] = marked(inputs[position], "terms", 3, math.sqrt(math.min(1, LONGEST_CHAIN / terms)), sums)
  return marked(node, "arithmetic", 4)
end

---The errors of each step are laid on what enters it, so that the later steps carry them on as they would. The weights
---take those of both operands, and of the partial sums, which grow with the state.
---@param node Node a copy, whose inputs are changed
---@param terms integer
---@return Node
local function round_recurrence(node, terms)
  local inputs = node.inputs
  local scale = operators.maximum(operators.abs(inputs[1]), 1)
  inputs[1] = marked(inputs[1], "arithmetic", 3, math.max(1, SUM_GAIN * math.sqrt(terms)), scale)
  inputs[2] = marked(marked(inputs[2], "operands", 2, math.sqrt(2)), "terms", 5, TERM_GAIN * math.sqrt(terms))
  return marked(node, "arithmetic", 4, 1, operators.maximum(operators.abs(node), 1))
end

---Another formula for the same function may round an operand first. GELU, the sigmoid and their kin are usually made
---of 1 + f(x), whose error does not shrink with the result.
---@param node Node a copy, whose inputs are changed
---@return Node
local function round_map(node)
  local formula, first = node.attributes.formula, node.inputs[1]
  for i, input in ipairs(STABLE[formula] and {} or node.inputs) do
    if input.op ~= "constant" then node.inputs[i] = marked(input, "arithmetic", 4 + i) end
  end
  local scale = GATED[formula] and first or formula == "sigmoid" and graph.operand(formula, 1, "its scale") or
    formula == "softplus" and operators.maximum(node, 1) or nil
  return marked(node, "arithmetic", 7, 1, scale)
end

---A computed operand may have been stored, and may lie on the other side of a threshold; so may a number that float32
---does not hold. Equal operands stay equal, since they have the same salt.
---@param node Node a copy, whose inputs are changed
---@param original Node
---@param computed table<Node, boolean>
---@return Node
local function round_discrete(node, original, computed)
  for i, input in ipairs(types.is_float(types.common(node.inputs)) and node.inputs or {}) do
    local number = input.op == "constant" and input.attributes.value
    if computed[original.inputs[i]] and types.is_float(input.type) then
      node.inputs[i] = marked(marked(input, "stored", 9), "arithmetic", 10, THRESHOLD_GAIN)
    elseif number and string.unpack("f", string.pack("f", number)) ~= number then
      node.inputs[i] = marked(input, "arithmetic", 10, THRESHOLD_GAIN)
    end
  end
  return node.attributes.formula == "remainder" and types.is_float(node.type) and marked(node, "arithmetic", 7) or node
end

---@param node Node
---@return boolean
local function rounds(node)
  local formula = node.attributes.formula
  if formula == "cast" then return types.is_float(node.inputs[1].type) and NARROW[node.type] end
  return formula and not EXACT[formula] and not traits.is_discrete(node) or node.attributes.kind == "prod" or
    traits.terms(node) ~= nil
end

---@param node Node a copy, whose inputs are changed
---@return Node
local function round(node)
  local terms = traits.terms(node)
  if node.attributes.kind == "prod" then
    node.inputs[1] = marked(node.inputs[1], "terms", 3)
    return marked(node, "arithmetic", 4)
  end
  if not terms then return round_map(node) end
  if node.op == "recurrence" then return round_recurrence(node, terms) end
  return (node.op == "scan" or node.op == "scatter") and round_accumulation(node, terms) or round_sum(node, terms)
end

---@param roots Node[] with no composite operator
---@return Node[]
function rounding.mark(roots)
  local order = graph.order(roots)
  local stored, exact = stored_nodes(order), exact_nodes(order)
  local computed = traits.downstream(order, function(node) return not exact[node] and rounds(node) end)
  return rewrite.transform(roots, function(node, original)
    if traits.is_discrete(node) then return round_discrete(node, original, computed) end
    if node.attributes.formula == "cast" then return NARROW[node.type] and marked(node, node.type, 11) or node end
    if exact[original] or not rounds(node) then return node end
    return stored[original] and marked(round(node), "stored", 8) or round(node)
  end)
end

return rounding

-- What a node computes, if it is attention: the operator, or two products with a softmax between them.
local form = {}

-- As the kernels' MASK.
form.NO_MASK, form.SELECTING, form.ADDED, form.FUNCTION = 0, 1, 2, 3

local LONGEST_CHAIN = 16
-- Formulas that change no more than an operand does.
local GENTLE = { add = true, sub = true, neg = true, abs = true, where = true, tanh = true, sigmoid = true, relu = true,
                 maximum = true, minimum = true, cast = true }

---How many nodes read one. What something outside the pattern reads is computed anyway.
---@alias Uses fun(node: Node): integer

---An operator between the first product and the softmax.
---@class Link
---@field node Node
---@field position integer of the input that comes from the product

---@class Form
---@field sizes table<string, integer>
---@field operands Node[] queries, keys and values, and then whatever else the scores depend on
---@field scale number
---@field is_causal boolean
---@field kind integer of the mask
---@field gain number? the most that a score changes with its product, where that is known
---@field chain Link[]? from the product on, where it is spelled out. The keys are then transposed
---@field product Node?

---@param node Node
---@return number?
local function number_of(node)
  while node.op == "expand" or node.op == "reshape" do node = node.inputs[1] end
  local value = node.op == "constant" and node.attributes.value or nil
  if node.attributes.formula ~= "cast" then return value end
  return number_of(node.inputs[1]) == -math.huge and node.type:find("f") and -math.huge or nil
end

---The number that `node` multiplies that input by, if that is all that it does.
---@param node Node
---@param position integer
---@return number?
function form.factor_of(node, position)
  local formula = node.attributes.formula
  local number = (formula == "mul" or formula == "div" and position == 1) and number_of(node.inputs[3 - position])
  return number and (formula == "mul" and number or 1 / number) or nil
end

---Whether `node` has the values of its input, in their order.
---@param node Node
---@return boolean
local function passes_on(node)
  return node.op == "reshape" or node.op == "expand" and node.count == node.inputs[1].count or
    node.attributes.formula == "cast" and node.type:find("f") ~= nil
end

---@param node Node
---@param uses Uses
---@param room integer
---@return Node? product, Link[]? chain the elementwise operators from there to `node`
local function chain_to(node, uses, room)
  if uses(node) > 1 or room == 0 then return nil end
  if node.op == "matmul" then return node, {} end
  if passes_on(node) then return chain_to(node.inputs[1], uses, room) end
  for position, input in ipairs(node.op == "map" and node.inputs or {}) do
    local product, chain
    if input.count == node.count then product, chain = chain_to(input, uses, room - 1) end
    if product and chain then
      chain[#chain + 1] = { node = node, position = position }
      return product, chain
    end
  end
end

---@param link Link
---@return integer? kind of the mask that it applies, if it is a simple one
local function kind_of(link)
  local node, position = link.node, link.position
  local formula = node.attributes.formula
  if formula == "where" and position > 1 and number_of(node.inputs[5 - position]) == -math.huge then
    return form.SELECTING
  end
  return formula == "add" and form.ADDED or nil
end

---@param chain Link[]
---@return integer kind, number scale, number? gain
local function classify(chain)
  local kind, scale, gain, is_bounded = form.NO_MASK, 1.0, 1.0, true
  for _, link in ipairs(chain) do
    local factor, own = form.factor_of(link.node, link.position), kind_of(link)
    gain = gain * math.abs(factor or 1)
    is_bounded = is_bounded and (factor ~= nil or GENTLE[link.node.attributes.formula] == true)
    if factor and factor > 0 and kind <= form.SELECTING then
      scale = scale * factor
    else
      kind = (kind == form.NO_MASK or kind == own) and own or form.FUNCTION
    end
  end
  return kind, kind == form.FUNCTION and 1.0 or scale, is_bounded and gain or nil
end

---The x of `formula(x, kind(x))`, where that reduces the last dimension.
---@param node Node
---@param formula string
---@param kind string
---@param uses Uses
---@return Node?
local function beside_its_reduction(node, formula, kind, uses)
  local x, reduced = node.inputs[1], node.inputs[2]
  return node.attributes.formula == formula and reduced.op == "reduce" and reduced.attributes.kind == kind and
    reduced.inputs[1] == x and reduced.attributes.dim == #x.shape and uses(reduced) <= 1 and uses(x) <= 2 and x or nil
end

---What `node` is the softmax of, along its last dimension.
---@param node Node
---@param uses Uses
---@return Node? scores, integer? readers how many of their uses that accounts for
local function scores_of(node, uses)
  if uses(node) > 1 then return nil end
  if passes_on(node) then return scores_of(node.inputs[1], uses) end
  if node.op == "softmax" and node.attributes.dim == #node.shape then return node.inputs[1], 1 end
  local powers = beside_its_reduction(node, "div", "sum", uses)
  local shifted = powers and powers.attributes.formula == "exp" and powers.inputs[1]
  return shifted and uses(shifted) <= 1 and beside_its_reduction(shifted, "sub", "max", uses) or nil, 2
end

---@param node Node a product
---@param uses Uses
---@return Form?
local function spelled_out(node, uses)
  local weights, v = node.inputs[1], node.inputs[2]
  local shape, scores, readers = weights.shape, scores_of(weights, uses)
  local queries, keys = shape[#shape - 1], shape[#shape]
  if not scores or scores.shape[#scores.shape] ~= keys then return nil end
  local product, chain = chain_to(scores, function(it) return uses(it) - (it == scores and readers - 1 or 0) end,
                                  LONGEST_CHAIN)
  if not (product and chain) or table.concat(product.shape, " ") ~= table.concat(shape, " ") then return nil end
  local q, kind, scale, gain = product.inputs[1], classify(chain)
  local operands = { q, product.inputs[2], v }
  for _, link in ipairs(chain) do
    for position, input in ipairs(link.node.inputs) do
      operands[#operands + 1] = position ~= link.position and not number_of(input) and input or nil
    end
  end
  return { sizes = { matrices = weights.count // (queries * keys), queries = queries, keys = keys,
                     width = q.shape[#q.shape], value_width = v.shape[#v.shape] }, operands = operands,
           scale = scale, is_causal = false, kind = kind, gain = gain, chain = chain, product = product }
end

---@param node Node
---@param uses Uses
---@return Form?
function form.of(node, uses)
  if node.op == "matmul" then return spelled_out(node, uses) end
  if node.op ~= "attention" then return nil end
  local q, k, v, mask = table.unpack(node.inputs)
  local queries, value_width, scale = q.shape[#q.shape - 1], v.shape[#v.shape], node.attributes.scale
  return { sizes = { matrices = node.count // (queries * value_width), queries = queries, keys = k.shape[#k.shape - 1],
                     width = q.shape[#q.shape], value_width = value_width },
           operands = node.inputs, scale = scale, gain = scale, is_causal = node.attributes.causal,
           kind = not mask and form.NO_MASK or mask.type == "bool" and form.SELECTING or form.ADDED }
end

---The mask of a chain that only selects, or only adds, with a value for each score.
---@param found Form
---@return Node?
function form.joined_mask(found)
  local joined
  for _, link in ipairs(found.chain) do
    local node, kind = link.node, kind_of(link)
    if kind then
      local part = kind == form.ADDED and node.inputs[3 - link.position] or
        link.position == 2 and node.inputs[1] or ref.logical_not(node.inputs[1])
      part = ref.reshape(ref.expand(part, node.shape), found.product.shape)
      joined = joined and (kind == form.ADDED and ref.add or ref.logical_and)(joined, part) or part
    end
  end
  return joined
end

return form

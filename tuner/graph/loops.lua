-- A loop that a model spells out, h = tanh(linear(h) + ...) over the slices of a sequence, becomes one recurrence. What
-- the steps add is computed for all of them beforehand, and what is made of each h and then joined, afterwards.
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"
local products = require "tuner.graph.products"
local recurrence = require "tuner.graph.recurrence"

local reshape, show = operators.reshape, graph.show
local loops = {}

local LEAST_STEPS = 4
-- Beyond these, a step is better off as a product on the whole GPU.
local MOST_UNITS, MOST_PRODUCTS = 512, 1 << 23

---@param node Node
---@return Node
local function unshaped(node)
  while node.op == "reshape" do node = node.inputs[1] end
  return node
end

---@param nodes Node[]
---@param position? integer
---@return boolean whether all are the same node, or have the same input there
local function share(nodes, position)
  for _, node in ipairs(nodes) do
    if position and node.inputs[position] ~= nodes[1].inputs[position] or not position and node ~= nodes[1] then
      return false
    end
  end
  return true
end

---Neighbouring slices of one value, with a new first dimension for which one.
---@param nodes Node[]
---@return Node?
local function stacked_slices(nodes)
  local first, dim = nodes[1], nodes[1].attributes.dim
  local size, start, dims = first.shape[dim], first.attributes.start, { dim }
  for i, node in ipairs(nodes) do
    local own = node.attributes
    if own.dim ~= dim or own.step or own.start ~= start + (i - 1) * size then return nil end
  end
  for other = 1, #first.shape + 1 do dims[#dims + 1] = other ~= dim and other or nil end
  local apart = graph.join(graph.part(first.shape, 1, dim - 1), { #nodes }, graph.part(first.shape, dim))
  return operators.permute(reshape(operators.slice(first.inputs[1], dim, start, #nodes * size), apart), dims)
end

---The nodes along a new first dimension, if they do the same to neighbouring slices.
---@param nodes Node[]
---@param known table<Node, { nodes: Node[], stack: Node? }> by the first node
---@return Node?
local function stacked(nodes, known)
  local first, seen = nodes[1], known[nodes[1]]
  local shape, is_seen = graph.join({ #nodes }, first.shape), seen ~= nil
  for i, node in ipairs(nodes) do
    if node.op ~= first.op or node.type ~= first.type or show(node.shape) ~= show(first.shape) or
      node.attributes.formula ~= first.attributes.formula then
      return nil
    end
    is_seen = is_seen and seen.nodes[i] == node
  end
  if is_seen then return seen.stack end
  local function input(position)
    local inputs = {}
    for i, node in ipairs(nodes) do inputs[i] = node.inputs[position] end
    return stacked(inputs, known)
  end
  local stack = nil
  if share(nodes) then
    stack = operators.expand(first, shape)
  elseif first.op == "slice" and share(nodes, 1) then
    stack = stacked_slices(nodes)
  elseif first.op == "reshape" or first.op == "matmul" and #first.shape == 2 and share(nodes, 2) then
    stack = input(1)
    stack = stack and reshape(first.op == "matmul" and products.matmul(stack, first.inputs[2]) or stack, shape)
  elseif first.op == "map" then
    local inputs = {}
    for i, own in ipairs(first.inputs) do
      inputs[i] = share(nodes, i) and own or #own.shape == #first.shape and input(i) or nil
      if not inputs[i] then return nil end
    end
    stack = graph.node("map", shape, inputs, first.attributes)
  end
  known[first] = { nodes = nodes, stack = stack }
  return stack
end

---@alias Addend { value: Node, weight: Node?, first_row: integer? } a value, or its product with some rows of a weight

---What is added up before a step's activation. A product with a concatenation is one term for each part.
---@param node Node
---@param shape integer[] of the step
---@param terms Addend[]
---@return Addend[]
local function terms_of(node, shape, terms)
  if node.attributes.formula == "add" and show(node.shape) == show(shape) then
    for _, input in ipairs(node.inputs) do terms_of(input, shape, terms) end
  elseif node.op == "matmul" and show(node.shape) == show(shape) then
    local left, first_row = node.inputs[1], 0
    for _, part in ipairs(left.op == "concat" and left.attributes.dim == 2 and left.inputs or { left }) do
      terms[#terms + 1] = { value = part, weight = node.inputs[2], first_row = first_row }
      first_row = first_row + part.shape[2]
    end
  else
    terms[#terms + 1] = { value = node }
  end
  return terms
end

---@param node Node
---@return boolean
local function may_be_step(node)
  local formula, units = node.attributes.formula, node.shape[2]
  return (formula == "tanh" or formula == "relu") and #node.shape == 2 and units <= MOST_UNITS and
    node.count * units <= MOST_PRODUCTS
end

---@param a Addend[]
---@param b Addend[]
---@return boolean
local function are_alike(a, b)
  for i, term in ipairs(a) do
    if #a ~= #b or term.weight ~= b[i].weight or term.first_row ~= b[i].first_row then return false end
  end
  return true
end

---@class Loop
---@field steps Node[]
---@field terms Addend[][] of each step
---@field own integer the term that has the step before

---@param order Node[]
---@return Loop[]
local function loops_in(order)
  local found, ending = {}, {}
  for _, node in ipairs(order) do
    local terms = may_be_step(node) and terms_of(node.inputs[1], node.shape, {}) or {}
    for own, term in ipairs(terms) do
      local before = term.weight and term.value.shape[2] == node.shape[2] and unshaped(term.value) or nil
      local loop = before and ending[before] and ending[before][own]
      if before and loop and before.attributes.formula == node.attributes.formula and
        are_alike(terms, loop.terms[1]) then
        ending[before][own] = nil
      elseif before then
        loop = { steps = {}, terms = {}, own = own }
        found[#found + 1] = loop
      end
      if loop then
        loop.steps[#loop.steps + 1], loop.terms[#loop.terms + 1], ending[node] = node, terms, ending[node] or {}
        ending[node][own] = loop
      end
    end
  end
  return found
end

---@param loop Loop
---@return Node? the hidden units after each step
local function rolled(loop)
  local shape, sum = graph.join({ #loop.steps }, loop.steps[1].shape), nil
  local function rows_of(term) return operators.slice(term.weight, 1, term.first_row, term.value.shape[2]) end
  for place, term in ipairs(loop.terms[1]) do
    local values = {}
    for step, terms in ipairs(loop.terms) do values[step] = terms[place].value end
    if place ~= loop.own then
      local all = share(values) and term.value or #term.value.shape == 2 and stacked(values, {})
      if not all then return nil end
      all = term.weight and products.matmul(all, rows_of(term)) or all
      sum = sum and operators.add(sum, all) or all
    end
  end
  local own = loop.terms[1][loop.own]
  local states = recurrence.recurrent(operators.expand(sum or 0, shape), operators.transpose(rows_of(own)),
                                      { cell = loop.steps[1].attributes.formula, hidden = own.value })
  return states.type == loop.steps[1].type and states or nil
end

---@param node Node a concatenation
---@return Node? the same from one computation for all its parts
local function joined_at_once(node)
  local stack, dims = #node.inputs >= LEAST_STEPS and stacked(node.inputs, {}), {}
  for dim = 1, #node.shape do dims[dim] = dim + 1 end
  table.insert(dims, node.attributes.dim, 1)
  return stack and reshape(operators.permute(stack, dims), node.shape) or nil
end

---@param roots Node[]
---@param loop Loop
---@param states Node
---@return Node[]
local function replaced(roots, loop, states)
  local done, result = {}, {}
  for i, step in ipairs(loop.steps) do done[step] = reshape(operators.slice(states, 1, i - 1, 1), step.shape) end
  for _, node in ipairs(graph.order(roots)) do
    local is_changed = false
    for _, input in ipairs(node.inputs) do is_changed = is_changed or done[input] ~= input end
    local copy = not done[node] and is_changed and graph.copy_until(node, done)
    done[node] = copy and copy.op == "concat" and joined_at_once(copy) or done[node] or node
  end
  for i, root in ipairs(roots) do result[i] = done[root] end
  return result
end

---@param roots Node[] in which equal nodes are one
---@return Node[]? roots with one loop fewer, if there was any
function loops.roll_one(roots)
  for _, loop in ipairs(loops_in(graph.order(roots))) do
    local states = #loop.steps >= LEAST_STEPS and rolled(loop)
    if states then return replaced(roots, loop, states) end
  end
end

return loops

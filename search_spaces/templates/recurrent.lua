-- Layers of an LSTM, a GRU or a plain recurrent network: one, several independent ones, or a stack.
local clusters = require "templates.recurrent.clusters"
local ranking = require "templates.matmul.ranking"
local spread = require "templates.recurrent.spread"
local statistics = require "templates.statistics"
local tensor = require "templates.recurrent.tensor"

local unshaped = statistics.unshaped

-- A design whose estimate is so many times another's is not tried.
local OUTRUN = 1.3

---@param node Node
---@param dim integer
---@param start integer
---@param count integer
---@return Node? what it is that slice of; itself, if it may be all of that
local function sliced_from(node, dim, start, count)
  local is_slice = node.op == "slice" and node.attributes.dim == dim
  if not is_slice then return start == 0 and node.shape[dim] == count and node or nil end
  local is_that = node.attributes.start == start and not node.attributes.step and node.shape[dim] == count
  return is_that and node.inputs[1] or nil
end

---Where all that a layer is given is a linear layer on the hidden units of the one below.
---@param layer Node
---@param below Node
---@param s Values
---@return Node? weight, Node? bias
local function projection_of(layer, below, s)
  local node, bias = unshaped(layer.inputs[1]), nil
  if node.attributes.formula == "add" and #node.inputs[2].shape == 1 and node.inputs[2].count == s.gates * s.units then
    node, bias = unshaped(node.inputs[1]), node.inputs[2]
  end
  if node.op ~= "matmul" or node.count ~= layer.inputs[1].count then return nil end
  local weight, later = node.inputs[2], sliced_from(unshaped(node.inputs[1]), 3, 0, s.units)
  local is_square = #weight.shape == 2 and weight.shape[1] == s.units and weight.shape[2] == s.gates * s.units
  if is_square and later and sliced_from(later, 1, 1, s.steps) == below then return weight, bias end
end

---@param s Values
---@param is_stack boolean
---@param device Values
---@param precision string
---@return number cycles of a step in the better of the families that use clusters; infinite if neither can run
local function in_clusters(s, is_stack, device, precision)
  return math.min(is_stack and math.huge or clusters.least(s, device), tensor.least(s, is_stack, precision, device))
end

---The operands are those of each layer in turn. In a stack, a later layer has the weight of its input for what it is
---given, and the biases of those inputs come last, at `bias_places`.
---@param node Node
---@param context table
---@return table?
local function match(node, context)
  local layers = node.op == "concat" and node.attributes.dim == 1 and node.inputs or { node }
  local first = layers[1]
  for _, layer in ipairs(layers) do
    if layer.op ~= "recurrence" or context.arithmetic(layer) ~= "f32" or layer.count ~= first.count or
      layer.attributes.cell ~= first.attributes.cell then
      return nil
    end
  end
  local given, units = first.inputs[1].shape, first.inputs[2].shape[1]
  local s = { steps = given[1], batch = given[2], gates = given[3] // units, units = units, layers = #layers }
  local found = { sizes = s, fuses_before = true, cell = first.attributes.cell, operands = {}, bias_places = {} }
  local biases, linked = {}, 0
  for i, layer in ipairs(layers) do
    local weight, bias = nil, nil
    if i > 1 then weight, bias = projection_of(layer, layers[i - 1], s) end
    table.move(layer.inputs, 1, 4, 4 * i - 3, found.operands)
    found.operands[4 * i - 3], linked = weight or layer.inputs[1], linked + (weight and 1 or 0)
    biases[#biases + 1], found.bias_places[i] = bias, bias and 4 * #layers + #biases + 1
  end
  table.move(biases, 1, #biases, 4 * #layers + 1, found.operands)
  found.is_stack = linked > 0
  local device, precision = context.device, context.precision
  local cycles = linked == 0 and math.min(in_clusters(s, false, device, precision), spread.least(s, device, precision))
    or linked == #layers - 1 and in_clusters(s, true, device, precision) or math.huge
  local apart = s.layers * spread.least(ranking.with(s, { layers = 1 }), device, precision)
  return cycles < math.huge and cycles <= OUTRUN * apart and found or nil
end

---@param design { family: table }
---@param is_spread boolean
---@return table its family, which is left out where it is far behind
local function contending(design, is_spread)
  local function contends(shape, region, device, precision)
    local others, own = in_clusters(shape, false, device, precision), spread.least(shape, device, precision)
    return region.match.is_stack or (is_spread and own / others or others / own) <= OUTRUN
  end
  return ranking.with(design.family, { constraints = ranking.with(design.family.constraints, { contends = contends }) })
end

return {
  dimensions = { "steps", "batch", "gates", "units", "layers" },
  families = { clusters = contending(clusters, false), tensor = contending(tensor, false),
               spread = contending(spread, true) },
  default_family = "tensor",
  match = match,
}

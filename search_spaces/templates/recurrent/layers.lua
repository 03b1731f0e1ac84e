-- The functors of kernels/templates/recurrent/cell.cuh, for each layer of a region.
local layers = {}

---@param region Region
---@param width integer neighbouring weights in one load
---@param units integer the layers' own, or more, whose weights are zeros
---@param file string the kernel's
---@return string code, Values defines
function layers.source(region, width, units, file)
  local code, match, s, visits = region:functors(), region.match, region.match.sizes, {}
  local kept = region.operands[4].count // (s.batch * s.units)
  local function load(name, node, shape, unit_dims)
    node = ref.reshape(node, shape)
    for dim = #shape - unit_dims + 1, #shape do
      node = units > s.units and ref.pad(node, dim, 0, units - s.units) or node
    end
    code:load(name, node, { shape = node.shape, width = unit_dims == 2 and width or 1 })
  end
  local weights, biases = { s.gates, s.units, s.units }, { s.gates, s.units }
  for layer = 0, s.layers - 1 do
    local input, weight, bias, start = table.unpack(region.operands, 4 * layer + 1, 4 * layer + 4)
    load("given" .. layer, match.is_stack and region.operands[1] or input, { s.steps, s.batch, s.gates, s.units }, 1)
    load("weight" .. layer, ref.transpose(weight), weights, 2)
    load("bias" .. layer, bias, biases, 1)
    load("start" .. layer, start, { s.batch, kept, s.units }, 1)
    if match.is_stack then
      load("input_weight" .. layer, layer > 0 and ref.transpose(input) or ref.full(0, weight.count), weights, 2)
      load("input_bias" .. layer, region.operands[match.bias_places[layer + 1]] or ref.full(0, bias.count), biases, 1)
    end
    visits[layer + 1] = (" VISIT(NAME, %d)"):format(layer)
  end
  code:store("store", { shape = { s.layers, s.steps + 1, s.batch, kept, s.units } })
  return ("#define FOR_LAYERS(VISIT, NAME)%s\n%s"):format(table.concat(visits), code:source(file)),
         { CELL = match.cell, UNITS = units, LAYERS = s.layers }
end

return layers

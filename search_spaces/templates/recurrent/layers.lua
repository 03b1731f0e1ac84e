-- The functors of kernels/templates/recurrent/cell.cuh, for each layer of a region.
local layers = {}

---@param region Region
---@param width integer neighbouring weights in one load
---@param file string the kernel's
---@return string code, Values defines
function layers.source(region, width, file)
  local code, match, s, visits = region:functors(), region.match, region.match.sizes, {}
  local weights, biases = { shape = { s.gates, s.units, s.units }, width = width }, { shape = { s.gates, s.units } }
  local kept = region.operands[4].count // (s.batch * s.units)
  for layer = 0, s.layers - 1 do
    local input, weight, bias, start = table.unpack(region.operands, 4 * layer + 1, 4 * layer + 4)
    code:load("given" .. layer, match.is_stack and region.operands[1] or input,
              { shape = { s.steps, s.batch, s.gates, s.units } })
    code:load("weight" .. layer, ref.transpose(weight), weights)
    code:load("bias" .. layer, bias, biases)
    code:load("start" .. layer, start, { shape = { s.batch, kept, s.units } })
    if match.is_stack then
      code:load("input_weight" .. layer, layer > 0 and ref.transpose(input) or ref.full(0, weight.count), weights)
      code:load("input_bias" .. layer, region.operands[match.bias_places[layer + 1]] or ref.full(0, bias.count), biases)
    end
    visits[layer + 1] = (" VISIT(NAME, %d)"):format(layer)
  end
  code:store("store", { shape = { s.layers, s.steps + 1, s.batch, kept, s.units } })
  return ("#define FOR_LAYERS(VISIT, NAME)%s\n%s"):format(table.concat(visits), code:source(file)),
         { CELL = match.cell, UNITS = s.units, LAYERS = s.layers }
end

return layers

-- LeNet-5's layers: their tensors, named as in a PyTorch state dict, their references and their work.
local layers = {}

---@class LenetLayer
---@field name string
---@field shape integer[] of the weight
---@field places integer where each weight is used in one image
---@field is_linear? boolean no ReLU follows

layers.PIXELS, layers.FEATURES = 32 * 32, 400

---@type LenetLayer[]
layers.CONVOLUTIONS = {
  { name = "conv1", shape = { 6, 1, 5, 5 }, places = 28 * 28 },
  { name = "conv2", shape = { 16, 6, 5, 5 }, places = 10 * 10 },
}

---@param classes integer
---@return LenetLayer[]
function layers.dense(classes)
  return {
    { name = "fc1", shape = { 120, layers.FEATURES }, places = 1 },
    { name = "fc2", shape = { 84, 120 }, places = 1 },
    { name = "fc3", shape = { classes, 84 }, places = 1, is_linear = true },
  }
end

---@param classes integer
---@return LenetLayer[]
function layers.all(classes)
  return { layers.CONVOLUTIONS[1], layers.CONVOLUTIONS[2], table.unpack(layers.dense(classes)) }
end

---@param layer LenetLayer
---@return integer
local function fan_in(layer)
  return layer.shape[2] * (layer.shape[3] or 1) * (layer.shape[4] or 1)
end

local BIAS = uniform(-0.5, 0.5)

-- He's range keeps the signal's size from layer to layer, so the image and every weight and bias show in the logits.
---@param list LenetLayer[]
---@param tensors table<string, table> the others
---@return table<string, table>
function layers.declare(list, tensors)
  for _, layer in ipairs(list) do
    local bound = math.sqrt(6 / fan_in(layer))
    tensors[layer.name .. ".weight"] = input("f32", table.unpack(layer.shape)):from(uniform(-bound, bound)):weight()
    tensors[layer.name .. ".bias"] = input("f32", layer.shape[1]):from(BIAS):weight()
  end
  return tensors
end

-- Beside ordinary biases, a tiny image would not show at all.
---@param list LenetLayer[]
---@param precision string
---@return table
function layers.input_sets(list, precision)
  local tiny = {}
  for _, layer in ipairs(list) do
    tiny[layer.name .. ".bias"] = BIAS:times(precision == "fp16" and 1e-3 or 1e-12)
  end
  return { tiny = tiny }
end

---@param list LenetLayer[]
---@param t table
---@return table outputs
function layers.reference(list, t)
  local x = t.x
  for _, layer in ipairs(list) do
    local weight, bias = t[layer.name .. ".weight"], t[layer.name .. ".bias"]
    if layer.places > 1 then
      x = ref.max_pool(ref.relu(ref.conv(x, weight, bias)), { size = 2 })
    else
      x = ref.linear(ref.reshape(x, -1, layer.shape[2]), weight, bias)
      x = layer.is_linear and x or ref.relu(x)
    end
  end
  return { y = x }
end

-- A kernel's arguments: x, each layer's weight and bias, y, and then the rest.
---@param list LenetLayer[]
---@param t table
---@return table
function layers.arguments(list, t, ...)
  local arguments = { t.x }
  for _, layer in ipairs(list) do
    table.move({ t[layer.name .. ".weight"], t[layer.name .. ".bias"] }, 1, 2, #arguments + 1, arguments)
  end
  return table.move({ t.y, ... }, 1, 1 + select("#", ...), #arguments + 1, arguments)
end

---@param list LenetLayer[]
---@param batch integer
---@param parts integer of the tensor cores' operands; 0 without them
---@return table
function layers.work(list, batch, parts)
  local first, last = list[1], list[#list]
  local values = batch * (first.places > 1 and layers.PIXELS or first.shape[2])
  values = values + batch * (last.places > 1 and layers.FEATURES or last.shape[1])
  local products = 0
  for _, layer in ipairs(list) do
    values = values + layer.shape[1] * (fan_in(layer) + 1)
    products = products + batch * layer.places * layer.shape[1] * fan_in(layer)
  end
  local unit = parts == 0 and "fp32" or first.places > 1 and "fp16" or "tf32"
  return { bytes = 4 * values, flops = 2 * products * (parts == 2 and 3 or 1), unit = unit }
end

return layers

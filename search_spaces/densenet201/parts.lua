-- What the stages of densenet201 share: the layout of feature maps, weights, batch norms and ways to multiply.
-- Every stage's shape has `n` images, the `size` of its square input, and `half`, which is 1 for fp16 feature maps.

local statistics = require "batch_norm.statistics"

local parts = {}

-- A feature map is [chunk][image][row][column][channel of the chunk], as in features.cuh.
local CHUNK = 16
parts.CHUNK, parts.GROWTH = CHUNK, 32

-- The methods of operands.cuh. `products` is for one chunk, and `cost` the operations for each one of the layer's.
parts.METHODS = {
  fp16 = { products = 1, unit = "fp16", cost = 1 },
  tf32 = { products = 2, unit = "tf32", cost = 1 },
  split = { products = 4, unit = "tf32", cost = 2 },
  split_tf32 = { products = 4, unit = "tf32", cost = 3 },
  fma = { products = 2, unit = "fp32", cost = 1 },
}

---The fastest method of a class for the dense layers. tf32 serves bf16, whose range it has.
---@param device table
---@param precision string
---@return string
function parts.method(device, precision)
  if precision == "fp16" then
    return "fp16"
  end
  return device.arch < 80 and "fma" or (precision == "tf32" or precision == "bf16") and "tf32" or "split"
end

---The same for the stem and the transitions.
---@param device table
---@param precision string
---@return string
function parts.joint_method(device, precision)
  local method = parts.method(device, precision)
  return method == "split" and "split_tf32" or method
end

---@param method string
---@param flops number
---@return table
function parts.work(method, flops)
  return { flops = flops * parts.METHODS[method].cost, unit = parts.METHODS[method].unit }
end

---@param into table
---@param from table
---@return table into
function parts.merge(into, from)
  for name, value in pairs(from) do
    into[name] = value
  end
  return into
end

---@param declare function input, output or scratch
---@param s table
---@param channels integer
---@param size integer
---@return table
function parts.features(declare, s, channels, size)
  return declare(s.half == 1 and "f16" or "f32", channels // CHUNK, s.n, size, size, CHUNK)
end

---@param features table
---@return table the same values in NCHW
function parts.to_planes(features)
  local chunks, n, size = table.unpack(features.shape)
  return ref.reshape(ref.permute(features, 2, 1, 5, 3, 4), n, chunks * CHUNK, size, size)
end

---@param planes table in NCHW
---@return table the same values as a feature map
function parts.from_planes(planes)
  local n, channels, size = table.unpack(planes.shape)
  return ref.permute(ref.reshape(planes, n, channels // CHUNK, CHUNK, size, size), 2, 1, 4, 5, 3)
end

---A weight with PyTorch's initial values.
---@param fan_in integer
---@param ... integer its sizes
---@return table
function parts.weight(fan_in, ...) return input("f32", ...):from(uniform(-fan_in ^ -0.5, fan_in ^ -0.5)):weight() end

-- PyTorch's names for a batch norm's tensors, in the order that the kernels take them.
local NORM_FIELDS = { "weight", "bias", "running_mean", "running_var" }

---Adds the tensors of the batch norm `name`.
---@param tensors table<string, table>
---@param name string
---@param channels integer
function parts.declare_norm(tensors, name, channels)
  local drawn = statistics.declare({}, channels)
  for i, tensor in ipairs { drawn.gamma, drawn.beta, drawn.mean, drawn.variance } do
    tensors[name .. "." .. NORM_FIELDS[i]] = tensor:weight()
  end
end

---@param t table<string, table>
---@param name string
---@return table ... the batch norm's four tensors
local function norm(t, name)
  local tensors = {}
  for i, field in ipairs(NORM_FIELDS) do
    tensors[i] = t[name .. "." .. field]
  end
  return table.unpack(tensors)
end
parts.norm = norm

---Binds a stage's batch norm `name` to the task's `given`.
---@param bound table<string, table>
---@param name string
---@param t table<string, table>
---@param given string
---@return table<string, table> bound
function parts.bind_norm(bound, name, t, given)
  for _, field in ipairs(NORM_FIELDS) do
    bound[name .. "." .. field] = t[given .. "." .. field]
  end
  return bound
end

---The reference's batch norm and ReLU.
---@param x table
---@param t table<string, table>
---@param name string
---@return table
function parts.activate(x, t, name)
  local gamma, beta, mean, variance = norm(t, name)
  return ref.relu(statistics.normalise { x = x, gamma = gamma, beta = beta, mean = mean, variance = variance })
end

---Launches a kernel of the network, which overlaps the one before where the GPU can do that.
---@param s table
---@param device table
---@param fields table as for `launch`, with `source` inside the network's folder
---@return table
function parts.launch(s, device, fields)
  fields.source, fields.dependent = "tasks/densenet201/" .. fields.source, device.arch >= 90
  fields.defines = parts.merge({ HALF_FEATURES = s.half }, fields.defines or {})
  return launch(fields)
end

---The arguments of a kernel that takes a batch norm between two lists of others.
---@param before any[]
---@param t table<string, table>
---@param after any[]
---@return any[]
function parts.around_norm(before, t, after)
  local gamma, beta, mean, variance = norm(t, "norm")
  for _, list in ipairs { { gamma, beta, mean, variance, statistics.EPSILON }, after } do
    table.move(list, 1, #list, #before + 1, before)
  end
  return before
end

return parts

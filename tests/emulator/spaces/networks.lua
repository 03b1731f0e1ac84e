-- Small convolutional networks, one for each `kind`. With `training`, batch norms take the batch's statistics.
local KINDS = {}

---A stack of channels that grows, and is also the output.
function KINDS.dense(layers, x, s)
  local features = { x }
  for _ = 1, s.layers do
    features[#features + 1] = layers.conv(ref.relu(layers.norm(x)), s.growth, 3)
    x = ref.concat(features, 2)
  end
  return x
end

---Nested concatenations, a part that is used twice, and a part that is no region's result.
function KINDS.branches(layers, x, s)
  local narrow = ref.relu(layers.conv(x, s.growth, 1, { bias = true }))
  local pooled = ref.max_pool(narrow, { size = 3, stride = 1, padding = 1 })
  local inner = ref.concat({ narrow, layers.conv(narrow, 16, 5) }, 2)
  return ref.avg_pool(ref.concat({ ref.neg(narrow), inner, pooled, narrow }, 2), { size = 2 })
end

function KINDS.residual(layers, x)
  x = ref.relu(layers.norm(layers.conv(x, 24, 7, { stride = 2 })))
  local y = layers.norm(layers.conv(ref.relu(layers.norm(layers.conv(x, 40, 1))), 24, 3, { bias = true }))
  x = ref.relu(ref.add(y, x))
  return layers.linear(ref.reshape(ref.mean(ref.reshape(x, x.shape[1], 24, -1), 3), -1, 24), 5)
end

---Groups, a shuffle, a depthwise layer and a gate from the whole map.
function KINDS.mobile(layers, x)
  local images, _, height, width = table.unpack(x.shape)
  x = layers.conv(x, 24, 1, { groups = 2 })
  x = ref.reshape(ref.permute(ref.reshape(x, images, 2, 12, height, width), 1, 3, 2, 4, 5), images, 24, height, width)
  x = ref.silu(layers.norm(layers.conv(x, 24, 3, { groups = 24, stride = 2 })))
  local gate = ref.sigmoid(layers.conv(ref.adaptive_avg_pool(x, { size = 1 }), 24, 1, { bias = true }))
  return ref.slice(ref.mul(x, gate), 2, 4, 16)
end

---Two layers that need not wait for a third.
function KINDS.shortcuts(layers, x, s)
  local narrow = layers.conv(x, 8, 1)
  local long = narrow
  for _ = 1, s.layers do long = layers.conv(long, 8, 3) end
  local sum = ref.add(long, layers.conv(narrow, 8, 1))
  return ref.concat({ sum, ref.max_pool(narrow, { size = 3, stride = 1, padding = 1 }) }, 2)
end

---One layer, as the shape says.
function KINDS.layer(layers, x, s)
  local options = { stride = s.stride, dilation = s.dilation, groups = s.groups, padding = s.padding, bias = true }
  return ref.relu(layers.norm(layers.conv(s.prologue > 0 and ref.neg(x) or x, s.outputs, s.taps, options)))
end

---Operators that follow the layout, and others that read across it, in an order that `seed` picks.
function KINDS.random(layers, x, s)
  local state, earlier = s.seed, {}
  local function pick(count)
    state = state * 2862933555777941757 + 3037000493
    return (state >> 40) % count + 1
  end
  local function alike(y)
    for _, other in ipairs(earlier) do
      if other.shape[3] == y.shape[3] and other.shape[4] == y.shape[4] and pick(2) == 1 then return other end
    end
    return ref.neg(y)
  end
  local moves = {
    function(y) return layers.conv(y, ({ 5, 8, 12, 136 })[pick(4)], pick(4), { stride = pick(2), bias = true }) end,
    function(y) return layers.conv(y, y.shape[2], 3, { groups = y.shape[2], dilation = pick(2), padding = 2 }) end,
    function(y) return ref.relu(layers.norm(y)) end,
    function(y) return layers.norm(ref.concat({ alike(y), y }, 2)) end,
    function(y) return ref.concat({ y, ref.tanh(y) }, pick(4)) end,
    function(y) return ref.add(y, layers.conv(alike(y), y.shape[2], 1)) end,
    function(y) return ref.max_pool(y, { size = 3, stride = pick(2), padding = 1, ceil_mode = true }) end,
    function(y) return ref.avg_pool(y, { size = 2, stride = 1, padding = 1, count_padding = false }) end,
    function(y) return ref.mul(y, ref.sigmoid(ref.mean(y, pick(4)))) end,
    function(y) return ref.flip(ref.pad(y, 1 + pick(3), 1, 2), pick(4)) end,
    function(y) return ref.slice(y, 2, 0, (y.shape[2] + 1) // 2, 2) end,
    function(y) return ref.softmax(y, 1 + pick(3)) end,
    function(y) return ref.group_norm(y, { groups = 1 }) end,
    function(y) return ref.transpose(y) end,
    function(y)
      return ref.sub(y, ref.permute(layers.linear(ref.permute(y, 1, 3, 4, 2), y.shape[2]), 1, 4, 2, 3))
    end,
  }
  x = layers.conv(x, 8, 3)
  for _ = 1, 6 do earlier[#earlier + 1], x = x, moves[pick(3) == 1 and pick(4) or pick(#moves)](x) end
  return x
end

local NAMES = { "dense", "branches", "residual", "mobile", "layer", "shortcuts", "random" }

---@param s Values
---@param tensor fun(name: string, distribution: table, ...: integer): Value
---@return Node
local function network(s, tensor)
  local layers, count = {}, 0
  local function weight(distribution, ...)
    count = count + 1
    return tensor("weight" .. count, distribution, ...)
  end
  function layers.conv(x, outputs, taps, options)
    options = options or {}
    local inputs = x.shape[2] // (options.groups or 1)
    return ref.conv(x, weight(normal(0, (inputs * taps * taps) ^ -0.5), outputs, inputs, taps, taps),
                    options.bias and weight(normal(0, 1), outputs) or nil,
                    { stride = options.stride, groups = options.groups, dilation = options.dilation,
                      padding = options.padding or taps // 2 })
  end
  function layers.norm(x)
    local channels, mean, variance = x.shape[2], ref.batch_statistics(x)
    return ref.batch_norm(x, {
      weight = weight(uniform(0.5, 1.5), channels), bias = weight(normal(0, 1), channels),
      mean = s.training > 0 and mean or weight(normal(0, 1), channels),
      variance = s.training > 0 and variance or weight(uniform(0.5, 1.5), channels),
    })
  end
  function layers.linear(x, outputs) return ref.linear(x, weight(normal(0, 0.2), outputs, x.shape[#x.shape])) end
  return KINDS[NAMES[s.kind]](layers, tensor("x", normal(0, 1), s.images, s.inputs, s.height, s.width), s)
end

return task {
  name = "networks",
  shapes = { dense = { kind = 1 }, branches = { kind = 2 }, residual = { kind = 3, inputs = 3 }, mobile = { kind = 4 },
             layer = { kind = 5 }, shortcuts = { kind = 6 }, random = { kind = 7 } },
  shape_defaults = { images = 2, inputs = 16, height = 7, width = 9, bits = 32, training = 1, outputs = 24, taps = 3,
                     stride = 1, padding = 1, dilation = 1, groups = 1, prologue = 1, layers = 2, seed = 1,
                     growth = 8 },
  tensors = function(s)
    local tensors, type = {}, s.bits == 16 and "bf16" or "f32"
    local y = network(s, function(name, distribution, ...)
      local tensor = input(type, ...):from(distribution)
      tensors[name] = name == "x" and tensor or tensor:weight()
      return ref.full(1, ...)
    end)
    tensors.y = output(type, y.shape)
    return tensors
  end,
  reference = function(t, s) return { y = network(s, function(name) return t[name] end) } end,
}

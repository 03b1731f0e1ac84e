-- A convolution and the reductions after it, which `after` chooses.
local function with_channels(vector, x)
  return ref.reshape(vector, -1, table.unpack({ 1, 1, 1 }, 1, #x.shape - 2))
end

local function places(x) return ref.reshape(x, x.shape[1], x.shape[2], -1) end

local function batch_norm(y, t)
  local mean, variance = ref.batch_statistics(y)
  return ref.batch_norm(y, { weight = t.scale, mean = mean, variance = variance })
end

local AFTER = {
  function(y, _, s) return ref.max_pool(ref.gelu(y), { size = s.window }) end,
  function(y, _, s) return ref.exp(ref.avg_pool(ref.tanh(y), { size = s.window })) end,
  function(y) return ref.tanh(ref.min(y, 2)) end,
  function(y, t) return ref.mul(ref.softmax(y, 2), with_channels(t.scale, y)) end,
  function(y) return ref.mean(places(ref.relu(y)), 3) end,
  function(y, t) return ref.relu(batch_norm(ref.add(y, 100), t)) end,
  function(y, t) return ref.logsumexp(ref.add(y, ref.group_norm(y, { groups = 2, weight = t.scale })), 2) end,
  function(y, _, s) return ref.avg_pool(ref.gelu(ref.layer_norm(y)), { size = s.window }) end,
  function(y, _, s) return ref.max(ref.silu(ref.log_softmax(ref.max_pool(y, { size = s.window }), 2)), 2) end,
  function(y, _, s) return ref.max(places(ref.avg_pool(ref.softmax(y, 2), { size = s.window })), 3) end,
  function(y) return ref.softmax(ref.min(y, 3), -1) end,
  function(y) return ref.var(y, 2) end,
  function(y, t) return ref.mean(places(ref.group_norm(ref.relu(y), { groups = 2, weight = t.scale })), 3) end,
  function(y, t, s) return ref.max_pool(ref.tanh(batch_norm(y, t)), { size = s.window }) end,
  function(y) return ref.var(places(ref.add(ref.gelu(ref.layer_norm(y)), 100)), 3) end,
  function(y, t) return ref.conv(ref.relu(batch_norm(y, t)), ref.reshape(t.scale, 1, -1, 1, 1)) end,
  -- Identities take these before the convolution.
  function(y, _, s) return ref.tanh(ref.avg_pool(y, { size = s.window })) end,
  function(y) return ref.mean(places(y), 3) end,
  function(y) return ref.sum(y, 3) end,
}

local function result(t, s)
  local convolve = s.transposed > 0 and ref.conv_transpose or ref.conv
  return AFTER[s.after](convolve(t.x, t.weight, t.bias, { stride = s.stride, padding = 1, groups = s.groups }), t, s)
end

return task {
  name = "reductions",
  shapes = { tiny = { after = 1 } },
  shape_defaults = { images = 2, inputs = 3, outputs = 12, size = 19, rank = 2, stride = 1, groups = 1, transposed = 0,
                     window = 2, bits = 32 },
  tensors = function(s)
    local type, x = s.bits == 16 and "bf16" or "f32", { s.images, s.inputs }
    local weight = s.transposed > 0 and { s.inputs, s.outputs // s.groups } or { s.outputs, s.inputs // s.groups }
    for dim = 3, 2 + s.rank do x[dim], weight[dim] = s.size + 2 * (dim - 3), 3 end
    local t = { x = input(type, x), weight = input(type, weight):from(normal(0, 0.2)):weight(),
                bias = input(type, s.outputs):from(normal(0, 1)), scale = input(type, s.outputs):from(normal(0, 1)) }
    t.y = output(type, result(t, s).shape)
    return t
  end,
  reference = function(t, s) return { y = result(t, s) } end,
}

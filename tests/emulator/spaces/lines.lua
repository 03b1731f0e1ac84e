-- Graphs for the templates reduce, rows and scan. Each works along the middle of x, which is [outer, length, inner].
local function centred(x) return ref.sub(x, ref.mean(x, 2)) end
local function squared(x) return ref.mul(x, x) end
local function images(x) return ref.reshape(x, x.shape[1], x.shape[2], x.shape[3], 1) end

local GRAPHS = {
  sum = function(x, w) return ref.tanh(ref.mean(ref.mul(x, w), 2)) end,
  entropy = function(x) return ref.sum(ref.mul(x, ref.log(ref.add(ref.softplus(x), 0.25))), 2) end,
  cosine = function(x, w) return ref.div(ref.sum(ref.mul(x, w), 2), ref.sqrt(ref.sum(squared(x), 2))) end,
  product = function(x) return ref.prod(ref.add(ref.scale(ref.tanh(x), 0.01), 1), 2) end,
  least = function(x) return ref.min(x, 2) end,
  argmax = function(x) return ref.argmax(ref.floor(x), 2) end,
  argmin = function(x) return ref.argmin(x, 2) end,
  logsumexp = function(x) return ref.logsumexp(x, 2) end,
  variance = function(x) return ref.var(x, 2) end,
  transposed = function(x) return ref.max(ref.permute(x, 1, 3, 2), 3) end,
  batch_norm = function(x)
    local mean, variance = ref.batch_statistics(images(x))
    return ref.batch_norm(images(x), { mean = mean, variance = variance })
  end,
  softmax = function(x, w) return ref.mul(ref.softmax(ref.add(x, w), 2), w) end,
  log_softmax = function(x) return ref.log_softmax(x, 2) end,
  layer_norm = function(x, w) return ref.layer_norm(x, { dims = 2, weight = w }) end,
  spelled_norm = function(x, w)
    return ref.div(ref.mul(w, centred(x)), ref.sqrt(ref.add(ref.mean(squared(centred(x)), 2), 1e-5)))
  end,
  l2_norm = function(x) return ref.div(x, ref.expand(ref.clamp(ref.sqrt(ref.sum(squared(x), 2)), 1e-12), x.shape)) end,
  mirrored_norm = function(x) return ref.div(ref.add(x, ref.flip(x, 2)), ref.max(ref.abs(x), 2)) end,
  cumsum = function(x, w) return ref.abs(ref.cumsum(ref.mul(x, ref.gt(w, 0)), 2)) end,
  cumprod = function(x) return ref.cumprod(ref.add(ref.scale(ref.tanh(x), 0.01), 1), 2) end,
  reversed = function(x) return ref.flip(ref.cumsum(ref.flip(x, 2), 2), 2) end,
  exclusive = function(x) return ref.pad(ref.cumsum(ref.slice(x, 2, 0, x.shape[2] - 1), 2), 2, 1, 0) end,
  largest = function(x) return (select(2, ref.topk(ref.floor(x), 7, 2))) end,
  sorted = function(x) return (select(2, ref.topk(ref.floor(x), x.shape[2], 2, { largest = false }))) end,
  smallest = function(x) return (select(2, ref.topk(x, 3, 2, { largest = false }))) end,
  chain = function(x)
    x = ref.conv(ref.avg_pool(ref.transpose(x), { size = 2, padding = 1 }), ref.full(0.5, 1, 1, 3))
    return (select(2, ref.topk(ref.logsumexp(ref.softmax(ref.cumsum(x, 3), 3), 3), 1, 1)))
  end,
  pooled_norm = function(x) return ref.max(ref.tanh(ref.layer_norm(x, { dims = 2 })), 2) end,
}

local TYPES, names, shapes = { "f32", "bf16", "f64" }, {}, {}
for name in pairs(GRAPHS) do
  names[#names + 1] = name
  shapes[name] = { graph = #names, outer = 3, length = 200, inner = 1, type = 1 }
end

local function operands(s)
  return input(TYPES[s.type], s.outer, s.length, s.inner), input(TYPES[s.type], s.length, s.inner)
end

return task {
  name = "lines",
  shapes = shapes,
  tensors = function(s)
    local x, w = operands(s)
    local y = GRAPHS[names[s.graph]](x, w)
    return { x = x, w = w, y = output(y.type, y.count) }
  end,
  reference = function(t, s) return { y = GRAPHS[names[s.graph]](t.x, t.w) } end,
}

-- Graphs that exercise the lowering. Each takes a set of operators and `new(type, sizes...)`, which makes an input,
-- and returns its outputs. `new.inout(name, sizes...)` makes the input that the output of that name replaces.
local graphs = {}

function graphs.elementwise(r, new)
  local x, row, column = new("f32", 6, 20), new("f32", 20), new("f32", 6, 1)
  local positive, odd, chain = r.add(r.abs(x), 0.5), new("f32", 3, 7, 5), x
  for _ = 1, 40 do chain = r.scale(r.add(chain, r.tanh(chain)), 0.6) end
  return {
    arithmetic = r.div(r.sub(r.mul(x, row), r.neg(column)), r.add(2, r.sigmoid(x))),
    functions = r.add(r.mul(r.log(positive), r.rsqrt(positive)), r.mul(r.sqrt(positive), r.exp(r.erf(x)))),
    clipped = r.minimum(r.maximum(r.gelu(odd), r.relu(new("f32", 7, 1))), 0.75),
    chain = chain, plain = x, twice = chain,
  }
end

function graphs.rearranging(r, new)
  local x, square = new("f32", 2, 8, 3, 32), new("f32", 2, 5, 7)
  local inner = r.concat({ square, r.neg(square) }, 3)
  return {
    permuted = r.permute(x, 1, 3, 4, 2), transposed = r.add(r.transpose(new("f32", 64, 12)), new("f32", 12, 64)),
    sliced = r.slice(r.slice(x, 4, 2, 12), 2, 1, 4), padded = r.pad(r.pad(x, 4, 3, 1, -2), 2, 0, 2),
    scrambled = r.transpose(r.reshape(r.permute(x, 3, 1, 4, 2), 12, 128)),
    triangles = r.sub(r.tril(square, -1), r.triu(square, 2)), diagonal = r.diagonal(square),
    inner = inner, nested = r.concat({ new("f32", 2, 1, 14), inner, inner }, 2),
  }
end

function graphs.reductions(r, new)
  local x, long, tall = new("f32", 5, 36, 17), new("f32", 2, 9001), new("f32", 4200, 8)
  return {
    first = r.sum(x, 1), middle = r.mean(x, 2), last = r.max(x, 3), everything = r.min(x),
    softmax = r.exp(r.sub(x, r.logsumexp(x, 2))), large = r.logsumexp(r.scale(x, 900), 3),
    long = r.sum(r.abs(long), 2), tall = r.mean(r.exp(tall), 1), whole = r.sum(r.abs(tall)),
    turned = r.max(r.transpose(new("f32", 40, 12)), 1),
  }
end

function graphs.types(r, new)
  local half, brain, bytes = new("f16", 8, 16), new("bf16", 8, 16), new("u8", 16)
  return {
    mixed = r.add(r.mul(half, brain), r.sub(bytes, new("i16", 8, 1))), halves = r.linear(half, new("f16", 8, 16)),
    brains = r.linear(brain, new("bf16", 8, 16), new("f32", 8)), unlike = r.linear(half, brain),
    f16 = r.relu(brain), bf16 = r.neg(half), i8 = r.neg(bytes),
  }
end

function graphs.wide_types(r, new)
  return { i64 = r.add(new("i32", 9), 1 << 40), f64 = r.linear(new("f64", 3, 5), new("f32", 4, 5), new("u32", 4)) }
end

function graphs.products(r, new)
  local x, weight, bias, stack = new("f32", 12, 20), new("f32", 8, 20), new("f32", 8), new("f32", 3, 7, 20)
  local shared = r.linear(x, weight, bias)
  return {
    relu = r.relu(r.linear(x, weight, bias)), gelu = r.gelu(r.linear(x, weight, bias)),
    shared = r.add(r.relu(shared), shared), rows = r.add(r.matmul(x, r.transpose(x)), new("f32", 12, 1)),
    turned = r.matmul(r.transpose(x), r.slice(x, 2, 3, 5)), flat = r.linear(stack, weight, bias),
    stacked = r.matmul(stack, r.transpose(stack)), spread = r.matmul(new("f32", 2, 1, 4, 7), stack),
    repeated = r.matmul(x, r.transpose(stack)), vector = r.matmul(x, new("f32", 20)), across = r.matmul(bias, weight),
    thin = r.linear(new("f32", 5, 1), new("f32", 3, 1), new("f32", 3)),
    gemm_gelu = r.add(x, r.gelu(r.logsumexp(r.mean(r.sub(r.linear(x, weight, bias), new("f32", 8)), 2), 2))),
  }
end

function graphs.solves(r, new)
  local function regular(a) return r.add(r.scale(a, 0.25), r.tril(r.triu(r.add(r.abs(a), 2), 0), 0)) end
  local a, x, mu = regular(new("f32", 6, 6)), new("f32", 9, 6), new("f32", 6)
  local right = r.sub(r.mul(x, r.sqrt(r.diagonal(a))), r.matmul(r.sub(x, mu), r.transpose(r.triu(a, 1))))
  return {
    gibbs = r.add(r.solve_triangular(r.transpose(r.tril(a)), right, { upper = true, left = false }), mu),
    lower_right = r.solve_triangular(a, x, { upper = false, left = false }),
    upper_left = r.solve_triangular(a, r.transpose(x), { upper = true }),
    stacked = r.solve_triangular(regular(new("f32", 2, 4, 4)), new("f32", 4, 3), { upper = false }),
  }
end

local function normalised(r, new, x)
  local channels = x.shape[2]
  return r.relu(r.batch_norm(x, { weight = new("f32", channels), bias = new("f32", channels),
                                  mean = new("f32", channels), variance = r.add(r.abs(new("f32", channels)), 0.5) }))
end

function graphs.norms_and_pools(r, new)
  local x, statistic = new("f32", 2, 6, 7, 7), r.exp(new("f32", 5))
  return {
    norm = normalised(r, new, x),
    bare = r.batch_norm(new("f32", 3, 5), { mean = statistic, variance = statistic, epsilon = 0.1 }),
    max = r.max_pool(r.sub(x, 3), { size = 3, stride = 2, padding = 1 }), global = r.avg_pool(x, { size = 7 }),
    average = r.avg_pool(x, { size = { 2, 3 }, stride = { 2, 1 }, padding = { 0, 1 } }),
    line = r.max_pool(new("f32", 2, 3, 16), { size = 2 }),
  }
end

function graphs.convolutions(r, new)
  local line, image = new("f32", 2, 8, 32), new("f32", 3, 4, 7, 6)
  local options = { stride = { 2, 1 }, padding = { 1, 2 }, dilation = { 1, 2 }, groups = 2 }
  return {
    dilated = r.add(line, r.conv(normalised(r, new, line), new("f32", 8, 8, 3), new("f32", 8),
                                 { padding = 4, dilation = 4 })),
    grouped = r.conv(image, new("f32", 6, 2, 3, 2), nil, options),
    pooled = r.max_pool(r.relu(r.conv(image, new("f32", 5, 4, 2, 3), new("f32", 5))), { size = 2 }),
  }
end

function graphs.dense_network(r, new)
  local function convolve(x, filters, size)
    return r.conv(x, r.scale(new("f32", filters, x.shape[2], size, size), 0.125), nil, { padding = size // 2 })
  end
  local x = normalised(r, new, convolve(new("f32", 2, 3, 8, 8), 8, 3))
  x = r.max_pool(x, { size = 3, stride = 2, padding = 1 })
  for block = 1, 2 do
    for _ = 1, 2 do x = r.concat({ x, convolve(normalised(r, new, x), 8, 3) }, 2) end
    x = normalised(r, new, x)
    if block == 1 then x = r.avg_pool(convolve(x, 8, 1), { size = 2 }) end
  end
  return { logits = r.linear(r.reshape(r.avg_pool(x, { size = 2 }), 2, 24), new("f32", 5, 24), new("f32", 5)) }
end

function graphs.in_place(r, new)
  local a, b, c, d = new.inout("a", 1200), new.inout("b", 1200), new.inout("c", 40, 40), new.inout("d", 8, 8)
  local e, f = new.inout("e", 1200), new.inout("f", 1200)
  return { a = r.add(a, b), b = r.sub(a, b), c = r.transpose(c), d = r.matmul(d, d), e = f, f = e }
end

function graphs.functions(r, new)
  local x, y, outputs = new("f32", 3, 7), new("f32", 7), {}
  for name in ("sin cos atan sinh cosh exp2 expm1 erfc floor ceil trunc sign silu gelu_tanh softplus"):gmatch("%S+") do
    outputs[name] = r[name](x)
  end
  for _, name in ipairs { "tan", "asin", "acos", "log1p" } do outputs[name] = r[name](r.scale(x, 0.25)) end
  local coarse, tests = r.round(r.scale(x, 16)), r.isinf(r.reciprocal(r.floor(x)))
  for name in ("eq ne lt le gt ge logical_and logical_or logical_xor"):gmatch("%S+") do
    tests = r.add(r.scale(tests, 2), r[name](r.floor(x), r.ceil(y)))
  end
  outputs.tests, outputs.nan = tests, r.add(r.isnan(r.sqrt(x)), r.scale(r.logical_not(r.trunc(x)), 2))
  outputs.powers = r.add(r.pow(r.add(r.abs(x), 1), y), r.mul(r.pow(x, 3), r.log2(r.add(r.pow(y, 2), 1))))
  outputs.divisions = r.concat({ r.fmod(coarse, 5), r.remainder(coarse, -5), r.floor_div(coarse, 4), r.atan2(x, y) }, 1)
  outputs.chosen = r.where(r.gt(x, y), r.clamp(x, -0.5, 1), r.where(r.trunc(y), r.clamp(x, nil, y), 3))
  outputs.quantized = r.cast(r.cast(r.pow(r.scale(x, 4), 5), "f8e4m3"), "f32")
  outputs.casts = r.add(r.cast(r.scale(x, 3), "i32"), r.mul(r.cast(r.cast(x, "bf16"), "f32"), r.cast(y, "bool")))
  outputs.made = r.add(r.mul(r.arange(7, 2, -0.5), r.full(1.5, 3, 1)), r.expand(r.flip(y, 1), 2, 3, 7))
  outputs.strided = r.slice(r.flip(new("f32", 4, 24), 1), 2, 1, 8, 3)
  return outputs
end

-- Integers that float32 would round, beside narrow values that must not be widened with them.
function graphs.integers(r, new)
  local wide, bytes = r.add(new("i32", 12, 10), 1 << 25), new("i8", 10, 9)
  local table = r.index_select(new("bf16", 64, 16), 1, new("i64", 2, 5))
  return {
    i64 = r.remainder(r.add(r.matmul(wide, bytes), r.cumsum(r.slice(wide, 2, 0, 9), 1)), 61),
    embedded = r.linear(table, new("bf16", 8, 16)), mixed = r.mul(r.sub(wide, 1 << 25), new("f32", 10)),
  }
end

function graphs.indexing(r, new)
  local x, index = new("f32", 5, 9, 4), r.sub(r.remainder(new("i32", 4, 12, 3), 18), 9)
  local long, holed = new("f32", 2, 150), r.sqrt(r.add(new("f32", 6, 20), 1.75))
  local values, indices = r.topk(long, 40, 2)
  local greatest = r.scatter_max(x, 2, index, r.log(r.add(new("f32", 4, 12, 3), 1.75)))
  return {
    gathered = r.gather(x, 2, index), selected = r.index_select(new("f32", 3, 64, 4), 2, new("u8", 2, 5)),
    scattered = r.scatter(x, 2, index, new("f32", 4, 12, 3)), marked = r.scatter(x, 2, index, 7),
    added = r.scatter_add(x, 2, index, new("f32", 4, 12, 3)), values = values, i64 = indices,
    greatest = r.where(r.isnan(greatest), 9, greatest),
    sorted = select(2, r.topk(r.floor(x), 9, 2, { largest = false })), nan_first = select(2, r.topk(holed, 3, 2)),
    first = r.argmax(r.floor(long), 2), least = r.argmin(x, 2), nan = r.argmin(holed, 2), overall = r.argmax(x),
  }
end

function graphs.scans(r, new)
  local near_one = r.add(r.scale(new("f32", 140, 3), 0.125), 1)
  return {
    short = r.cumsum(new("f32", 3, 20, 4), 2), chunked = r.cumsum(new("f32", 2, 300), 2),
    running = r.cumprod(near_one, 1), whole = r.prod(near_one, 1), few = r.prod(near_one, 2),
  }
end

function graphs.recurrences(r, new)
  local lstm, memory = r.recurrent(new("f32", 4, 2, 12), new("f32", 12, 3), {
    cell = "lstm", hidden = new("f32", 2, 3), memory = new("f32", 2, 3), bias = new("f32", 12), reverse = true,
  })
  return {
    lstm = lstm, memory = memory,
    gru = r.recurrent(new("f32", 3, 1, 15), new("f32", 15, 5), { cell = "gru", bias = new("f32", 15) }),
    wide = r.recurrent(new("f32", 2, 67, 36), r.scale(new("f32", 36, 36), 0.125), { cell = "tanh" }),
    relu = r.recurrent(new("f32", 1, 2, 1), new("f32", 1, 1), { cell = "relu", hidden = new("f32", 2, 1) }),
  }
end

function graphs.normalising(r, new)
  local x, image = new("f32", 3, 4, 20), new("f32", 2, 6, 3, 5)
  local mean, variance = r.batch_statistics(image)
  local q, k, v = new("f32", 1, 4, 9, 8), new("f32", 1, 2, 11, 8), new("f32", 1, 2, 11, 10)
  local hidden = r.where(r.tril(r.full(1, 9, 11), -1), new("f32", 11), -math.huge)
  return {
    softmax = r.softmax(x, 3), log = r.log_softmax(x, 2), var = r.var(x, 3), biased = r.var(x, 1, 0),
    layer = r.layer_norm(x, { weight = new("f32", 4, 20), bias = new("f32", 4, 20), dims = 2 }),
    rms = r.rms_norm(x, { weight = new("f32", 20), epsilon = 0.5 }),
    group = r.group_norm(image, { groups = 2, weight = new("f32", 6), bias = new("f32", 6) }),
    batch = r.batch_norm(image, { mean = mean, variance = variance }),
    causal = r.attention(q, k, v, { causal = true }), masked = r.attention(q, k, v, { mask = hidden, scale = 0.25 }),
  }
end

function graphs.windows(r, new)
  local line, image, volume = new("f32", 2, 4, 9), new("f32", 1, 4, 5, 6), new("f32", 2, 4, 4, 5, 3)
  return {
    volume = r.conv(volume, new("f32", 16, 2, 2, 3, 2), new("f32", 16),
                    { stride = { 2, 1, 1 }, padding = { 1, 1, 0 }, dilation = { 2, 1, 1 }, groups = 2 }),
    up = r.conv_transpose(image, new("f32", 4, 3, 3, 4), new("f32", 6),
                          { stride = { 2, 3 }, padding = { 1, 4 }, output_padding = { 1, 0 }, groups = 2 }),
    sparse = r.conv_transpose(line, new("f32", 4, 2, 3), nil, { stride = 3, dilation = 2, output_padding = 2 }),
    deep = r.conv_transpose(volume, new("f32", 4, 2, 2, 2, 3), nil,
                            { stride = { 2, 1, 1 }, padding = { 0, 1, 3 }, dilation = { 1, 3, 2 } }),
    max = r.max_pool(volume, { size = 2, stride = { 1, 2, 2 }, padding = 1, dilation = { 2, 1, 1 }, ceil_mode = true }),
    hanging = r.avg_pool(image, { size = 3, stride = 2, padding = 1, ceil_mode = true }),
    inside = r.avg_pool(volume, { size = 3, stride = 2, padding = 1, count_padding = false }),
    adaptive = r.adaptive_avg_pool(volume, { size = { 3, 3, 1 } }),
  }
end

-- Several tiles with ragged edges, an epilogue, and sums that are cut into parts.
function graphs.tiles(r, new)
  local x = new("f32", 2, 70, 19)
  return {
    ragged = r.add(r.silu(r.linear(x, new("f32", 67, 19), new("f32", 67))), new("f32", 2, 70, 1)),
    turned = r.matmul(r.transpose(x), r.tanh(x)), long = r.relu(r.linear(new("f32", 8, 1100), new("f32", 9, 1100))),
    convolved = r.relu(r.conv(new("f32", 2, 3, 6, 7), new("f32", 9, 3, 2, 3), new("f32", 9), { padding = 1 })),
  }
end

local function picker(seed)
  return function(count)
    seed = seed * 6364136223846793005 + 1442695040888963407
    return (seed >> 33) % count + 1
  end
end

-- Chains of rearrangements, which are what the index arithmetic has to get right.
function graphs.random(r, new, seed)
  local pick, sizes = picker(seed), { 1, 2, 3, 4, 4, 6, 8, 20 }
  local moves = {
    function(x, dim) return r.permute(x, dim, dim % 3 + 1, (dim + 1) % 3 + 1) end,
    function(x) return r.transpose(x) end,
    function(x, dim) return r.reshape(x, x.shape[dim], x.shape[(dim + 1) % 3 + 1], x.shape[dim % 3 + 1]) end,
    function(x, dim)
      local count = pick(x.shape[dim])
      return r.slice(x, dim, pick(x.shape[dim] - count + 1) - 1, count)
    end,
    function(x, dim) return r.pad(x, dim, pick(5) - 1, pick(3) - 1, 0.5) end,
    function(x, dim) return r.concat({ r.neg(x), x }, dim) end,
    function(x, dim) return r.add(x, r.mean(x, dim)) end,
    function(x) return r.mul(r.tril(x, pick(3) - 1), new("f32", x.shape[2], 1)) end,
    function(x) return r.matmul(x, new("f32", x.shape[3], 4)) end,
  }
  local outputs = {}
  for i = 1, 12 do
    local x = new("f32", sizes[pick(6)], sizes[pick(8)], sizes[pick(8)])
    for _ = 1, 5 do x = moves[pick(#moves)](x, pick(3)) end
    outputs["chain" .. i] = x
  end
  return outputs
end

-- Graphs of every kind of region, in which a step may take any earlier value, and so values have several users.
-- Each way for `auto` to cut a graph and to place its regions' results.
function graphs.regions(r, new)
  local x, weight, state = new("f32", 12, 16), new("f32", 16, 16), new.inout("state", 3, 7)
  local function layer(input)
    local product = r.scale(r.linear(input, weight), 0.25)
    return r.mul(product, r.sigmoid(product))
  end
  local heads = r.flip(r.permute(r.reshape(r.triu(layer(layer(layer(x)))), 3, 4, 2, 8), 3, 1, 2, 4), 4)
  local joined = r.concat({ r.slice(x, 2, 4, 8), r.pad(r.gelu(x), 2, 4, 0, 1) }, 2)
  return { heads = r.add(heads, new("f32", 2, 1, 1, 8)), joined = joined, state = r.add(state, new("f32", 7)) }
end

-- Sums that share a reading: a cosine's three along rows, two means down columns, and two that need each other.
function graphs.sibling_sums(r, new)
  local a, b, c = new("f32", 5, 72), new("f32", 5, 72), new("f32", 64, 8)
  local lengths = r.sqrt(r.mul(r.sum(r.mul(a, a), 2), r.sum(r.mul(b, b), 2)))
  return { cosine = r.div(r.sum(r.mul(a, b), 2), lengths), spread = r.sub(r.mean(r.abs(c), 1), r.mean(r.relu(c), 1)),
           again = r.sum(r.mul(b, r.sum(r.abs(b), 2)), 2) }
end

-- A cache that is written in place and then read, one that is still needed as it was, and transpositions.
function graphs.moving(r, new)
  local cache, kept, places = new.inout("cache", 2, 5, 6), new.inout("kept", 2, 5, 6), new("i32", 1, 7, 1)
  local index = r.expand(r.sub(r.remainder(places, 10), 5), 2, 7, 6)
  local written = r.scatter(cache, 2, index, r.sin(new("f32", 2, 7, 6)))
  return { cache = written, kept = r.scatter(kept, 2, index, new("f32", 2, 7, 6)), both = r.add(written, kept),
           turned = r.add(r.permute(new("f32", 2, 70, 3, 12), 1, 3, 4, 2), new("f32", 70)) }
end

-- Small outputs that share a launch: two that swap, one that is updated where it is, and one that turns itself.
function graphs.side_by_side(r, new)
  local left, right = new.inout("left", 300), new.inout("right", 300)
  local own, square = new.inout("own", 5), new.inout("square", 3, 3)
  return { left = r.neg(right), right = r.add(left, 1), own = r.mul(own, new("f32", 5)), square = r.transpose(square),
           i64 = r.add(new("i32", 1), 1) }
end

function graphs.random_regions(r, new, seed)
  local pick, sizes = picker(seed), { 1, 3, 8, 9, 12, 20 }
  local function index(size, ...) return r.remainder(new("i32", ...), size) end
  local moves = {
    function(x, dim) return r.permute(x, dim, dim % 3 + 1, (dim + 1) % 3 + 1) end,
    function(x, dim) return r.slice(r.flip(x, dim), dim, 0, (x.shape[dim] + 1) // 2, 2) end,
    function(x, dim) return r.mul(x, r.softmax(x, dim)) end,
    function(x, dim) return r.add(r.sin(x), r.cumsum(r.scale(x, 0.25), dim)) end,
    function(x, dim) return r.index_select(x, dim, index(x.shape[dim], sizes[pick(6)])) end,
    function(x, dim)
      local scatter = pick(2) == 1 and r.scatter or r.scatter_add
      return scatter(x, dim, index(x.shape[dim], table.unpack(x.shape)), r.cos(x))
    end,
    function(x, dim) return (r.topk(x, pick(x.shape[dim]), dim)) end,
    function(x) return r.where(r.gt(new("f32", x.shape[3]), 0), x, r.rms_norm(x, { epsilon = 1 })) end,
    function(x) return r.tanh(r.scale(r.linear(x, new("f32", sizes[pick(6)], x.shape[3])), 0.125)) end,
    function(x) return r.scale(r.matmul(r.transpose(x), r.sigmoid(x)), 0.125) end,
    function(x)
      local options = { stride = pick(3), padding = 2, dilation = pick(2) }
      return r.conv(x, r.scale(new("f32", sizes[pick(6)], x.shape[2], pick(3)), 0.125), nil, options)
    end,
    function(x)
      local options = { stride = pick(3), padding = pick(2) - 1, dilation = pick(2), output_padding = pick(2) - 1 }
      return r.conv_transpose(x, r.scale(new("f32", x.shape[2], 3, 2 + pick(2)), 0.125), nil, options)
    end,
    function(x) return r.avg_pool(x, { size = 3, stride = 2, padding = 1, ceil_mode = true }) end,
    function(x, dim) return r.concat({ r.silu(x), r.mean(x, dim) }, dim) end,
    function(x, dim) return r.mean(r.linear(x, new("f32", 20, x.shape[3]), new("f32", 20)), dim) end,
    function(x) return r.layer_norm(x, { weight = new("f32", x.shape[3]), epsilon = 0.5 }) end,
  }
  -- A value is an output unless a later step takes it.
  local made, outputs = { new("f32", pick(3), sizes[1 + pick(5)], sizes[1 + pick(5)]) }, {}
  for step = 1, 5 do
    local from = math.max(1, step - pick(3) // 3)
    made[step + 1], outputs["value" .. from] = moves[pick(#moves)](made[from], pick(3)), nil
    outputs["value" .. step + 1] = r.add(made[step + 1], new("f32", made[step + 1].shape[3]))
  end
  return outputs
end

return graphs

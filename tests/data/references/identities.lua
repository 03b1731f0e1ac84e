-- The property of every rewrite: on seeded random graphs that it applies to, naive.lua finds the same values before and
-- after. This runs among the tuner's own modules, and is given naive.lua.
local naive = ...
local buffers = require "tuner.script.api.buffers"
local graph = require "tuner.graph.graph"
local joint_recurrences = require "tuner.graph.joint_recurrences"
local loops = require "tuner.graph.loops"
local matching = require "tuner.graph.matching"
local product_moments = require "tuner.graph.product_moments"
local ref = require "tuner.graph.ref"
local rewrite = require "tuner.graph.rewrite"
local sibling_products = require "tuner.graph.sibling_products"
local sibling_sums = require "tuner.graph.sibling_sums"
local simplify = require "tuner.graph.simplify"
local slicing = require "tuner.graph.slicing"
local transposed_in_one_call = require("tuner.graph.transposed").in_one_call

local SEEDS = 40

local state, arrays
local function pick(count)
  state = state * 6364136223846793005 + 1442695040888963407
  return (state >> 33) % count + 1
end

local function one_of(...) return (select(pick(select("#", ...)), ...)) end

local function typed(type, ...)
  local tensor = buffers.adopt(buffers.input(type, ...), "x" .. pick(1 << 30), 0)
  arrays[tensor] = naive.build({ ... }, function() return (pick(4001) - 2001.5) / 1000 end)
  return graph.operand("test", tensor, "a tensor")
end

local function new(...) return typed("f32", ...) end

local function windows(x, a, shape)
  return naive.build(shape, function(at)
    local within, from = at[#at], { at[1], at[2] }
    for i = #a.size, 1, -1 do
      from[i + 2] = at[i + 2] * a.stride[i] - a.padding[i] + within % a.size[i] * (a.dilation and a.dilation[i] or 1)
      within = within // a.size[i]
    end
    local position = 0
    for dim, size in ipairs(x.shape) do
      if from[dim] < 0 or from[dim] >= size then return a.value end
      position = position * size + from[dim]
    end
    return x.data[position + 1]
  end)
end

local function evaluate(node, known)
  if known[node] then return known[node] end
  local a, shape, inputs = node.attributes, node.shape, {}
  for i, input in ipairs(node.inputs) do inputs[i] = evaluate(input, known) end
  local x, y = inputs[1], inputs[2]
  local ways = {
    tensor = function() return arrays[node.tensor] end,
    constant = function() return { data = { a.value } } end,
    map = function()
      if a.formula == "finite_or_zero" then return naive.where(naive.isinf(x), 0, x) end
      return naive[a.formula](x, y or a.type, inputs[3])
    end,
    triangle = function()
      local kept = naive[a.upper and "triu" or "tril"](naive.build(shape, function() return 1 end), a.offset)
      return naive.where(kept, x, a.value)
    end,
    reduce = function() return naive[a.kind](x, a.dim) end,
    gather = function() return naive.gather(x, a.dim, naive.expand(y, table.unpack(shape))) end,
    scatter_last = function() return naive.scatter(x, a.dim, y, inputs[3]) end,
    arange = function() return naive.arange(node.count) end,
    scan = function() return naive["cum" .. a.kind](x, a.dim) end,
    reshape = function() return x end,
    expand = function() return naive.expand(x, table.unpack(shape)) end,
    permute = function() return naive.permute(x, table.unpack(a.dims)) end,
    slice = function() return naive.slice(x, a.dim, a.start, shape[a.dim], a.step) end,
    pad = function() return naive.pad(x, a.dim, a.before, shape[a.dim] - a.before - x.shape[a.dim], a.value) end,
    concat = function() return naive.concat(inputs, a.dim) end,
    windows = function() return windows(x, a, shape) end,
    matmul = function() return naive.matmul(x, y) end,
    conv = function() return naive.conv(x, y, nil, a) end,
    conv_transpose = function() return naive.conv_transpose(x, y, nil, a) end,
    flip = function() return naive.flip(x, a.dim) end,
    solve = function() return naive.solve_triangular(x, y, a) end,
    softmax = function() return naive.softmax(x, a.dim) end,
    recurrence = function()
      local start = naive.reshape(inputs[4], shape[2], shape[3])
      local later = naive.recurrent(x, naive.permute(y, 2, 1), { cell = a.cell, hidden = start, bias = inputs[3] })
      return naive.concat({ inputs[4], later }, 1)
    end,
  }
  known[node] = { shape = shape, data = (ways[node.op] and ways[node.op]() or evaluate(node.definition, known)).data }
  assert(#known[node].data == node.count, node.op .. " has the wrong number of elements")
  return known[node]
end

local function permuted(x) return ref.permute(x, one_of({ 2, 1, 3 }, { 3, 1, 2 }, { 2, 3, 1 }, { 1, 3, 2 })) end

local function scaled(x)
  local number = one_of(3, -0.5, 7.25)
  return one_of(ref.mul(x, number), ref.mul(number, x), ref.div(x, number))
end

-- Scales, and additions that are broadcast in any way.
local function affine(x)
  for _ = 1, pick(4) - 1 do
    local shape = {}
    for dim, size in ipairs(x.shape) do shape[dim] = one_of(1, size) end
    local other = new(table.unpack(shape))
    x = one_of(scaled(x), ref.add(x, other), ref.sub(other, x), ref.sub(x, other), ref.div(x, new(1)))
  end
  return x
end

-- An ordinary or transposed one of any geometry, with at least `least` places in each dimension.
local function convolution(rank, least, options)
  local groups, is_transposed = pick(2), pick(2) == 1
  local x, weight = { pick(2), 2 * groups }, is_transposed and { 2 * groups, pick(2) } or { groups * pick(2), 2 }
  options.groups, options.stride, options.padding = groups, {}, {}
  options.output_padding = is_transposed and {} or nil
  for i = 1, rank do
    local stride = pick(2)
    weight[i + 2], options.stride[i], options.padding[i] = 1 + pick(2), stride, pick(2) - 1
    x[i + 2] = (is_transposed and least // stride or least * stride + 1) + pick(3) + 1
    if is_transposed then options.output_padding[i] = pick(stride) - 1 end
  end
  local convolve = is_transposed and ref.conv_transpose or ref.conv
  return convolve(new(table.unpack(x)), new(table.unpack(weight)), nil, options)
end

local function for_each_channel(x) return graph.along(new(x.shape[2]), x, 2) end

local function batch_normed(x)
  local channels = x.shape[2]
  return ref.batch_norm(x, { weight = new(channels), bias = new(channels), mean = new(channels),
                             variance = ref.exp(new(channels)) })
end

local function scaled_and_shifted(x)
  return one_of(scaled(x), batch_normed(x), one_of(ref.add, ref.sub, ref.mul, ref.div)(x, for_each_channel(x)),
                one_of(ref.add, ref.sub, ref.mul)(for_each_channel(x), x))
end

local function summed_places()
  local sum, rank = one_of(ref.sum, ref.mean), one_of(1, 2, 2)
  local y = scaled_and_shifted(convolution(rank, 12, { dilation = rank == 1 and pick(2) or 1 }))
  return one_of(sum(y, 2 + pick(rank)), sum(ref.reshape(y, y.shape[1], y.shape[2], -1), 3))
end

-- For each rule, graphs that it must change.
local applying = {
  no_effect = function()
    local x = new(pick(3), 1, pick(4))
    return ref.softmax(one_of(ref.cast(x, "f32"), ref.mul(x, 1), ref.div(x, 1), ref.permute(x, 1, 2, 3), ref.max(x, 2),
                              ref.logsumexp(x, 2), ref.slice(x, 3, 0, x.shape[3])), 3)
  end,
  joined_views = function()
    local x = new(pick(3), 4, pick(4))
    return one_of(permuted(permuted(x)), ref.reshape(ref.reshape(x, 2, -1), -1, 2, 1, 2))
  end,
  picked_before_softmax = function()
    local x, dim = new(1 + pick(3), 4, 1 + pick(4)), pick(3)
    local index = ref.cast(ref.abs(new(table.unpack(graph.copy(x.shape, dim, 1)))), "i64")
    return ref.gather(ref.log_softmax(x, dim), dim, index)
  end,
  idle_permutation = function() return ref.permute(new(pick(3), 1, 3), one_of({ 2, 1, 3 }, { 1, 3, 2 })) end,
  zeros_before_scan = function()
    local dim, before = pick(2), pick(2)
    local sums = ref.cumsum(new(pick(4), pick(4)), dim)
    local zeros = ref.cast(ref.full(0, graph.copy(sums.shape, dim, before)), "f32")
    return one_of(ref.concat({ zeros, sums }, dim), ref.pad(sums, dim, before, 0))
  end,
  score_order = function()
    local queries, keys, dims, back = 2 * pick(2), 1 + pick(3), { 1, 2, 3, 4, 5 }, {}
    local scores = ref.reshape(ref.matmul(new(4, queries, 3), new(4, 3, keys)), 2, 2, 2, -1, keys)
    if pick(2) == 1 then
      scores = ref.reshape(ref.transpose(ref.matmul(new(4, keys, 3), new(4, 3, queries))), scores.shape)
    end
    for i = 5, 1, -1 do
      local other = pick(i)
      dims[i], dims[other] = dims[other], dims[i]
      back[dims[i]] = i
    end
    local weights = ref.permute(ref.softmax(affine(ref.permute(scores, dims)), back[5]), back)
    if pick(2) == 1 then return ref.matmul(new(4, 3, keys), ref.transpose(ref.reshape(weights, 4, -1, keys))) end
    return ref.matmul(ref.reshape(ref.permute(weights, 2, 1, 4, 3, 5), 4, -1, keys), new(4, keys, 3))
  end,
  temperature = function()
    local queries, keys = pick(4), 1 + pick(3)
    local scores = ref.matmul(new(2, 3, queries, 5), new(2, 3, 5, keys))
    local factor = one_of(new(1), new(3, 1, 1), new(2, 1, queries, 1))
    scores = one_of(scores, ref.mul(scores, 0.25))
    scores = one_of(ref.mul(factor, scores), ref.div(scores, ref.exp(factor)))
    return ref.matmul(ref.softmax(one_of(scores, ref.add(scores, new(queries, keys))), -1), new(2, 3, keys, 2))
  end,
  folded_scales = function() return scaled(scaled(new(pick(5)))) end,
  tiling_windows = function()
    local size = pick(3) + 1
    local n = size * pick(4) + pick(size) - 1
    local product = one_of(ref.linear(new(2, 3, 5), new(n, 5), new(n)), ref.matmul(new(2, 3, 5), new(2, 5, n)))
    local x = one_of(new(pick(2), pick(3), size * pick(4)), affine(product), ref.reshape(product, 6, 1, n))
    return one_of(ref.max_pool, ref.avg_pool)(x, { size = size })
  end,
  sum_before_product = function()
    local batch, m, k, n, sum = pick(3), 2 * pick(3), 1 + pick(4), 4 * pick(2), one_of(ref.sum, ref.mean)
    local y = affine(one_of(ref.matmul(new(batch, m, k), new(batch, k, n)), ref.linear(new(batch, m, k), new(n, k))))
    local image = affine(ref.conv(new(batch, k, m + 2, 5), new(n, k, 2, 3), nil, { stride = pick(2), padding = 1 }))
    local spread = affine(ref.conv_transpose(new(batch, k, 3), new(k, n, 2), nil, { stride = 2 }))
    local normed = ref.group_norm(new(batch, 4, 16 + m), { groups = pick(2), weight = new(4), bias = new(4) })
    if pick(2) == 1 then return one_of(summed_places(), summed_places(), sum(spread, 2), sum(normed, 3)) end
    return one_of(sum(y, 2), sum(y, 3), sum(ref.reshape(y, batch, m, 2, -1), 2 + pick(2)),
                  sum(ref.reshape(y, batch, 2, -1, n), 2), sum(image, 2))
  end,
  pool_before_elementwise = function()
    local x = new(pick(2), 2, 3 + pick(3), 5)
    local rising = one_of(ref.relu(x), ref.tanh(x), ref.sigmoid(x), ref.mul(3, x), ref.div(x, 2), ref.clamp(x, -1, 1),
                          ref.add(for_each_channel(x), x), ref.sub(x, for_each_channel(x)))
    return one_of(ref.max_pool(rising, { size = 1 + pick(2), stride = 2, padding = pick(2) - 1 }),
                  ref.avg_pool(scaled_and_shifted(x), { size = 1 + pick(2), stride = pick(2) }))
  end,
  pool_in_filter = function()
    local y = convolution(pick(2), 4, {})
    local stride = y.attributes.stride
    local size = { 2 * (y.op == "conv" and 1 or stride[1]), stride[2] and 2 }
    return ref.avg_pool(y, { size = size })
  end,
  joined_pools = function()
    local pool = one_of(ref.max_pool, ref.avg_pool)
    return pool(pool(new(1, 2, 8 + pick(5), 9), { size = { pick(3), 2 } }), { size = 2, stride = 1 + pick(2) })
  end,
  pool_before_conv = function()
    local groups = pick(2)
    local x, weight = new(pick(2), 2 * groups, 4 + pick(3), 6), new(groups * pick(3), 2, 1, 1)
    local y = ref.conv(x, weight, nil, { groups = groups })
    return ref.avg_pool(y, { size = 1 + pick(2), stride = 2, padding = pick(2) - 1 })
  end,
}

-- Graphs that look much like those, and that no rule may change.
local function near_misses()
  local y, x = ref.matmul(new(4, 3), new(3, 6)), new(3, 3)
  local image = new(1, 2, 8, 8)
  local pointwise = ref.conv(new(1, 2, 4, 4), new(3, 2, 1, 1))
  return {
    ref.max(y, 2), ref.sum(ref.relu(y), 2), ref.sum(ref.mul(y, new(6)), 2), ref.sum(ref.div(new(1), y), 2),
    ref.matmul(ref.softmax(y, 2), new(6, 2)), ref.matmul(ref.transpose(ref.softmax(y, 2)), new(4, 2)),
    ref.matmul(new(2, 6), ref.transpose(ref.exp(y))), ref.matmul(ref.transpose(ref.softmax(x, 1)), x),
    ref.sum(ref.reshape(y, 6, 4), 2), ref.add(ref.sum(y, 2), y),
    ref.sum(ref.matmul(typed("bf16", 4, 3), typed("bf16", 3, 6)), 2),
    ref.sum(ref.conv(new(1, 4, 5), new(4, 2, 2), nil, { groups = 2 }), 2), ref.max_pool(pointwise, { size = 2 }),
    ref.avg_pool(ref.conv(image, new(3, 2, 1, 1), nil, { stride = 2 }), { size = 2 }),
    ref.avg_pool(ref.conv(image, new(3, 2, 2, 2)), { size = 2, padding = 1 }),
    ref.avg_pool(ref.conv_transpose(image, new(2, 3, 3, 3), nil, { stride = 3 }), { size = 2 }),
    ref.max_pool(ref.mul(image, -2), { size = 2 }), ref.max_pool(ref.mul(image, new(1)), { size = 2 }),
    ref.max_pool(ref.sub(1, image), { size = 2 }), ref.max_pool(ref.gelu(image), { size = 2 }),
    ref.max_pool(ref.add(image, new(8)), { size = 2 }), ref.max_pool(batch_normed(image), { size = 2 }),
    ref.avg_pool(ref.relu(image), { size = 2 }), ref.avg_pool(ref.div(1, image), { size = 2 }),
    ref.avg_pool(ref.add(image, 1), { size = 2, padding = 1 }), ref.floor(ref.max_pool(ref.exp(image), { size = 2 })),
    ref.max_pool(ref.avg_pool(image, { size = 2 }), { size = 2 }),
    ref.avg_pool(ref.avg_pool(image, { size = 3, stride = 2 }), { size = 2 }),
    ref.sum(ref.mul(ref.conv(image, new(3, 2, 1, 1)), new(8)), 4), ref.sum(ref.rms_norm(new(2, 16)), 2),
    ref.floor(ref.reshape(ref.div(x, 49), 9)), ref.div(2, x), ref.transpose(x), ref.cast(x, "bf16"),
    ref.avg_pool(new(1, 2, 7), { size = 2 }), ref.pad(ref.cumsum(x, 2), 2, 1, 1), ref.pad(ref.cumsum(x, 2), 1, 1, 0),
    ref.pad(ref.cumsum(x, 2), 2, 1, 0, 1), ref.pad(ref.cumprod(x, 2), 2, 1, 0), ref.concat({ x, ref.cumsum(x, 2) }, 2),
  }
end

local function for_kernels(root) return rewrite.for_kernels({ root }, {})[1] end

local function always() return true end

-- The rewrites that leave only what plain kernels run: a graph, the pass, and the operator that must be gone.
local lowerings = {
  function()
    return ref.conv(new(pick(2), 4, 3 + pick(3), 5), new(2 * pick(2), 2, pick(2), 2), nil,
                    { groups = 2, stride = pick(2), padding = pick(2) - 1, dilation = pick(2) }), for_kernels, "conv"
  end,
  function()
    local y = ref.relu(scaled_and_shifted(ref.conv(new(2, 2, 3 + pick(3)), new(4, 2, 2))))
    local mean, variance = ref.batch_statistics(y)
    local normed = one_of(ref.group_norm(y, { groups = pick(2) }),
                          ref.batch_norm(y, { mean = mean, variance = variance }))
    local way = normed.op == "batch_norm" and "with_moments" or one_of("moments", "with_moments")
    local function cost(node) return node.op == way and 0 or nil end
    return ref.max(ref.add(y, normed), 3), function(it) return product_moments.run({ it }, cost)[1] end, "norm"
  end,
  function()
    local dim, slices = pick(3), 1 + pick(4)
    local x, places = new(5, 4, 4), ref.cast(new(slices), "i64")
    local source = new(table.unpack(graph.copy(x.shape, dim, slices)))
    return ref.scatter(x, dim, ref.expand(graph.along(places, x, dim), source.shape), source), rewrite.slices_as_gather
  end,
  function() return ref.matmul(new(pick(2), pick(7), 5), new(5, pick(9))), for_kernels, "matmul" end,
  function() return one_of(ref.cumsum, ref.cumprod)(new(128 + pick(70), pick(2)), 1), for_kernels end,
  function()
    return ref.solve_triangular(new(3, 3), new(pick(4), 3), { upper = pick(2) == 1, left = false }), for_kernels
  end,
  function()
    local dim, sum = pick(2), one_of(ref.sum, ref.mean)
    local x, y = new(table.unpack(graph.copy({ 3, 2 }, dim, 64 + pick(5)))), new(1)
    local root = ref.sub(sum(ref.mul(x, x), dim), sum(ref.relu(ref.add(x, y)), dim))
    return root, function(it) return sibling_sums.merge({ it })[1] end, "reduce"
  end,
  function()
    local x, parts = new(one_of(2, 17), 3), {}
    for i = 1, 1 + pick(2) do
      local n = pick(3)
      parts[i] = ref.linear(x, new(n, 3), ({ new(n) })[pick(2)])
    end
    return ref.concat(parts, 2), function(it) return sibling_products.merge(simplify.run { it }, always)[1] end
  end,
  function()
    local function layer(x, reverse)
      return ref.recurrent(ref.linear(x, new(6, 2), new(6)), new(6, 2), { cell = "gru", reverse = reverse })
    end
    local x = new(pick(3), pick(2), 2)
    local first = layer(x, false)
    return ref.sub(first, one_of(layer(layer(first, false), false), layer(x, true))),
           function(it) return joint_recurrences.merge({ it }, always)[1] end
  end,
  function()
    local steps, dim, cell, is_joined, outputs = 3 + pick(3), pick(2), one_of(ref.tanh, ref.relu), pick(2) == 1, {}
    local x, h, bias, after = new(table.unpack(graph.copy({ 2, 2, 4 }, dim, steps))), new(2, 3), new(3), new(2, 3)
    local joint, of_input, of_hidden = new(3, 7), new(3, 4), new(3, 3)
    for step = 1, steps do
      local input = ref.reshape(ref.slice(x, dim, step - 1, 1), 2, 4)
      h = cell(is_joined and ref.linear(ref.concat({ input, h }, 2), joint, bias) or
        ref.add(ref.linear(h, of_hidden), ref.linear(input, of_input, bias)))
      outputs[step] = ref.reshape(ref.exp(ref.mul(ref.linear(h, after), 1e-4)), graph.copy({ 2, 2, 2 }, dim, 1))
    end
    return ref.concat(outputs, dim), function(it) return loops.roll_one(simplify.run { it })[1] end, "concat"
  end,
  function()
    local mask = ({ new(2, 1, 1, 4), ref.gt(new(3, 4), -1) })[pick(3)]
    local root = ref.attention(new(2, 2, 3, 2), new(2, 1, 4, 2), new(2, 1, 4, 3), { causal = pick(2) > 1, mask = mask })
    local most = one_of(3, 8, 12, 36)
    return rewrite.define({ root })[1], function(it)
      local sliced = slicing.run({ it }, most)
      for _, node in ipairs(graph.order(sliced)) do
        assert(node.attributes.formula ~= "exp" or node.count <= math.max(most, 4), "a piece has too many scores")
      end
      return sliced[1]
    end
  end,
  function()
    local parts = {}
    for i = 1, pick(4) do parts[i] = new(2, pick(3), 3) end
    return ref.concat(parts, 2), function(root) return matching.run({ root }, {}, {})[1] end, "concat"
  end,
}

local function text_of(root)
  return graph.identity { { tensor = { name = "y", type = "f32", count = root.count }, value = root } }
end

local function assert_rewritten(what, before, after)
  assert(text_of(before) ~= text_of(after), what .. ": it did not apply")
  assert(graph.show(before.shape) == graph.show(after.shape) and before.type == after.type, what .. ": shape or type")
  local found = evaluate(after, {}).data
  for i, wanted in ipairs(evaluate(before, {}).data) do
    assert(math.abs(found[i] - wanted) <= 1e-9 * (1 + math.abs(wanted)), ("%s: element %d"):format(what, i - 1))
  end
end

for seed = 1, SEEDS do
  for name in pairs(simplify.rules) do
    state, arrays = seed, {}
    local root, what = applying[name](), ("%s, seed %d"):format(name, seed)
    assert_rewritten(what, root, simplify.run({ root }, { name })[1])
    assert_rewritten(what .. ", with all rules", root, simplify.run({ root })[1])
  end
  for i, make in ipairs(lowerings) do
    state, arrays = seed, {}
    local root, pass, gone = make()
    assert_rewritten(("lowering %d, seed %d"):format(i, seed), root, pass(root))
    for _, node in ipairs(graph.order { pass(root) }) do assert(node.op ~= gone, gone) end
  end
end

-- A NaN among a transposed convolution's inputs reaches only the outputs that it has a tap for.
for seed = 1, 3 * SEEDS do
  state, arrays = seed, {}
  local options = { stride = { pick(4), pick(2) }, dilation = { pick(4), 1 }, padding = { pick(2) - 1, 0 },
                    output_padding = { pick(2) - 1, 0 }, groups = pick(2) }
  local x, weight = new(1, 2, 2 + pick(2), pick(2)), new(2, pick(2), pick(5), pick(3))
  local root, inputs = ref.conv_transpose(x, weight, nil, options), arrays[x.tensor]
  assert_rewritten("in one call, seed " .. seed, root, transposed_in_one_call(root))
  inputs.data[pick(x.count)] = 0 / 0
  local found = evaluate(root.definition, {}).data
  for i, wanted in ipairs(naive.conv_transpose(inputs, arrays[weight.tensor], nil, options).data) do
    assert(wanted ~= wanted and found[i] ~= found[i] or math.abs(found[i] - wanted) <= 1e-9,
           ("transposed convolution, seed %d: element %d"):format(seed, i - 1))
  end
end

for i, root in ipairs(near_misses()) do
  assert(text_of(root) == text_of(simplify.run({ root })[1]), ("near miss %d was changed"):format(i))
end

-- A convolution that is computed anyway is repeated only where its result is far larger than its input.
for _, case in ipairs { { outputs = 64, convolutions = 2 }, { outputs = 4, convolutions = 1 } } do
  local function unread(name, ...) return buffers.adopt(buffers.input("f32", ...), name, 0) end
  local y = ref.add(ref.conv(unread("x", 16, 4, 258, 258), unread("w", case.outputs, 4, 3, 3)), 1)
  local count = 0
  for _, node in ipairs(graph.order(simplify.run { y, ref.avg_pool(y, { size = 2 }) })) do
    count = count + (node.op == "conv" and 1 or 0)
  end
  assert(count == case.convolutions, ("%d filters, %d convolutions"):format(case.outputs, count))
end

local x = new(3, 4)
local twice = simplify.run { ref.exp(ref.softmax(x, 2)), ref.exp(ref.softmax(x, 2)), ref.exp(ref.softmax(x, 1)) }
assert(twice[1] == twice[2] and twice[1] ~= twice[3], "equal nodes, and only those, become one")

-- The `ref` operators once more, eagerly and straight from their formulas, sharing nothing with the real ones.
-- An array is { shape, data } in row-major order; coordinates count from 0.
local naive = {}

local function with(list, position, value)
  local copy = { table.unpack(list) }
  copy[position] = value
  return copy
end

function naive.build(shape, element)
  local data, at = {}, {}
  local function walk(dim)
    if dim > #shape then
      data[#data + 1] = element(at)
      return
    end
    for i = 0, shape[dim] - 1 do
      at[dim] = i
      walk(dim + 1)
    end
  end
  walk(1)
  return { shape = shape, data = data }
end
local build = naive.build

-- Broadcasts: `at` may be longer than the shape.
local function get(x, at)
  if type(x) == "number" then return x end
  local position = 0
  for dim, size in ipairs(x.shape) do position = position * size + (size > 1 and at[#at - #x.shape + dim] or 0) end
  return x.data[position + 1]
end

local function joint_shape(a, b)
  a, b = type(a) == "table" and a.shape or {}, type(b) == "table" and b.shape or {}
  local shape, rank = {}, math.max(#a, #b)
  for back = 0, rank - 1 do shape[rank - back] = math.max(a[#a - back] or 1, b[#b - back] or 1) end
  return shape
end

-- The series with positive terms only, which loses no digits.
local function erf(x)
  if math.abs(x) > 6 then return x > 0 and 1 or -1 end
  local term, sum = x, x
  for n = 1, 150 do
    term = term * 2 * x * x / (2 * n + 1)
    sum = sum + term
  end
  return 2 / math.sqrt(math.pi) * math.exp(-x * x) * sum
end

for name, formula in pairs {
  add = function(a, b) return a + b end, sub = function(a, b) return a - b end,
  mul = function(a, b) return a * b end, scale = function(a, b) return b * a end,
  div = function(a, b) return a / b end, maximum = math.max, minimum = math.min,
  neg = function(a) return -a end, abs = math.abs, exp = math.exp, sqrt = math.sqrt, erf = erf,
  log = function(a) return math.log(a) end, rsqrt = function(a) return a ^ -0.5 end,
  tanh = function(a) return 1 - 2 / (math.exp(2 * a) + 1) end,
  sigmoid = function(a) return 1 - 1 / (math.exp(a) + 1) end,
  sin = math.sin, cos = math.cos, tan = math.tan, asin = math.asin, acos = math.acos, atan2 = math.atan,
  atan = function(a) return math.atan(a) end, sinh = function(a) return (math.exp(a) - math.exp(-a)) / 2 end,
  cosh = function(a) return (math.exp(a) + math.exp(-a)) / 2 end, exp2 = function(a) return 2 ^ a end,
  log2 = function(a) return math.log(a, 2) end, log1p = function(a) return math.log(1 + a) end,
  expm1 = function(a) return math.exp(a) - 1 end, erfc = function(a) return 1 - erf(a) end,
  floor = math.floor, ceil = math.ceil, trunc = function(a) return (math.modf(a)) end,
  round = function(a) return a % 2 == 0.5 and a - 0.5 or math.floor(a + 0.5) end,
  sign = function(a) return a == 0 and 0 or a / math.abs(a) end, reciprocal = function(a) return 1 / a end,
  silu = function(a) return a - a / (math.exp(a) + 1) end, softplus = function(a) return math.log(1 + math.exp(a)) end,
  gelu_tanh = function(a) return a * (1 - 1 / (math.exp(math.sqrt(8 / math.pi) * (a + 0.044715 * a ^ 3)) + 1)) end,
  pow = function(a, b) return a ^ b end, fmod = math.fmod, remainder = function(a, b) return a % b end,
  floor_div = function(a, b) return a // b end, isnan = function(a) return a ~= a end,
  isinf = function(a) return math.abs(a) == math.huge end, logical_not = function(a) return a == 0 end,
  eq = function(a, b) return a == b end, ne = function(a, b) return a ~= b end, lt = function(a, b) return a < b end,
  le = function(a, b) return a <= b end, gt = function(a, b) return a > b end, ge = function(a, b) return a >= b end,
  logical_and = function(a, b) return a * b ~= 0 end, logical_or = function(a, b) return a ~= 0 or b ~= 0 end,
  logical_xor = function(a, b) return (a == 0) ~= (b == 0) end,
  relu = function(a) return math.max(a, 0) end, gelu = function(a) return a * (1 + erf(a / math.sqrt(2))) / 2 end,
} do
  naive[name] = function(a, b)
    return build(joint_shape(a, b), function(at)
      local value = formula(get(a, at), b and get(b, at))
      return value == true and 1 or value or 0
    end)
  end
end

function naive.where(condition, a, b)
  local shape = joint_shape(condition, { shape = joint_shape(a, b) })
  return build(shape, function(at) return get(get(condition, at) ~= 0 and a or b, at) end)
end

function naive.clamp(x, low, high)
  return naive.minimum(naive.maximum(x, low or -math.huge), high or math.huge)
end

local function nearest_e4m3(a)
  local best = 0
  for code = 1, 126 do
    local value = code < 8 and code / 512 or (8 + code % 8) * 2.0 ^ (code // 8 - 10)
    local gain = math.abs(math.abs(a) - best) - math.abs(math.abs(a) - value)
    best = (gain > 0 or gain == 0 and code % 2 == 0) and value or best
  end
  return a < 0 and -best or best
end

function naive.cast(x, type)
  if type == "f8e4m3" then
    local data = {}
    for i, a in ipairs(x.data) do data[i] = nearest_e4m3(a) end
    return { shape = x.shape, data = data }
  end
  return type == "bool" and naive.ne(x, 0) or type:find("f") and x or naive.trunc(x)
end

function naive.arange(count, start, step)
  return build({ count }, function(at) return (start or 0) + at[1] * (step or 1) end)
end

function naive.expand(x, ...)
  return build({ ... }, function(at) return get(x, at) end)
end
naive.full = naive.expand

local function total(list)
  local sum = 0
  for _, value in ipairs(list) do sum = sum + value end
  return sum
end

local function product(list)
  local result = 1.0
  for _, value in ipairs(list) do result = result * value end
  return result
end

local function squares_about_mean(list)
  local sum, mean = 0, total(list) / #list
  for _, value in ipairs(list) do sum = sum + (value - mean) ^ 2 end
  return sum
end

-- Positions from 0, the best first. NaN is the largest, and equals stay in order.
local function ranking(list, largest)
  local order = {}
  for i = 1, #list do order[i] = i - 1 end
  table.sort(order, function(i, j)
    local a, b = list[i + 1], list[j + 1]
    if a == b or a ~= a and b ~= b then return i < j end
    return (a > b or a ~= a) == largest
  end)
  return order
end

local function line_of(x, dim, at, count)
  local list = {}
  for i = 1, count or x.shape[dim] do list[i] = get(x, with(at, dim, i - 1)) end
  return list
end

local folds = {
  sum = total,
  prod = product,
  var = function(list, correction) return squares_about_mean(list) / (#list - (correction or 1)) end,
  argmax = function(list) return ranking(list, true)[1] end,
  argmin = function(list) return ranking(naive.neg({ shape = { #list }, data = list }).data, true)[1] end,
  mean = function(list) return total(list) / #list end,
  max = function(list) return math.max(table.unpack(list)) end,
  min = function(list) return math.min(table.unpack(list)) end,
  logsumexp = function(list)
    local top, sum = math.max(table.unpack(list)), 0
    for _, value in ipairs(list) do sum = sum + math.exp(value - top) end
    return top + math.log(sum)
  end,
}
for name, fold in pairs(folds) do
  naive[name] = function(x, dim, correction)
    if not dim then return { shape = { 1 }, data = { fold(x.data) } } end
    return build(with(x.shape, dim, 1), function(at) return fold(line_of(x, dim, at), correction) end)
  end
end

for name, fold in pairs { cumsum = total, cumprod = product } do
  naive[name] = function(x, dim)
    return build(x.shape, function(at) return fold(line_of(x, dim, at, at[dim] + 1)) end)
  end
end

function naive.topk(x, k, dim, options)
  local indices = build(with(x.shape, dim, k), function(at)
    return ranking(line_of(x, dim, at), not options or options.largest)[at[dim] + 1]
  end)
  return naive.gather(x, dim, indices), indices
end

function naive.gather(x, dim, index)
  return build(index.shape, function(at) return get(x, with(at, dim, get(index, at) % x.shape[dim])) end)
end

function naive.index_select(x, dim, index)
  local flat = build(with(x.shape, dim, #index.data), function(at)
    return get(x, with(at, dim, index.data[at[dim] + 1] % x.shape[dim]))
  end)
  local shape = table.move(index.shape, 1, #index.shape, dim, { table.unpack(x.shape, 1, dim - 1) })
  return { shape = table.move(x.shape, dim + 1, #x.shape, #shape + 1, shape), data = flat.data }
end

for name, joined in pairs {
  scatter = function(_, new) return new end, scatter_add = function(old, new) return old + new end,
  scatter_max = function(old, new) return (old ~= old or old > new) and old or new end,
} do
  naive[name] = function(x, dim, index, source)
    local data = table.move(x.data, 1, #x.data, 1, {})
    build(index.shape, function(at)
      local position = 0
      for i, size in ipairs(x.shape) do position = position * size + (i == dim and get(index, at) % size or at[i]) end
      data[position + 1] = joined(data[position + 1], get(source, at))
    end)
    return { shape = x.shape, data = data }
  end
end

function naive.flip(x, dim)
  return build(x.shape, function(at) return get(x, with(at, dim, x.shape[dim] - 1 - at[dim])) end)
end

function naive.reshape(x, ...)
  return { shape = { ... }, data = x.data }
end

function naive.permute(x, ...)
  local dims, shape = { ... }, {}
  for i, dim in ipairs(dims) do shape[i] = x.shape[dim] end
  return build(shape, function(at)
    local from = {}
    for i, dim in ipairs(dims) do from[dim] = at[i] end
    return get(x, from)
  end)
end

local function swap_last(list)
  return with(with(list, #list, list[#list - 1]), #list - 1, list[#list])
end

function naive.transpose(x)
  return build(swap_last(x.shape), function(at) return get(x, swap_last(at)) end)
end

function naive.slice(x, dim, start, count, step)
  return build(with(x.shape, dim, count), function(at)
    return get(x, with(at, dim, at[dim] * (step or 1) + start))
  end)
end

function naive.concat(parts, dim)
  local size = 0
  for _, part in ipairs(parts) do size = size + part.shape[dim] end
  return build(with(parts[1].shape, dim, size), function(at)
    local i = at[dim]
    for _, part in ipairs(parts) do
      if i < part.shape[dim] then return get(part, with(at, dim, i)) end
      i = i - part.shape[dim]
    end
  end)
end

function naive.pad(x, dim, before, after, value)
  return build(with(x.shape, dim, before + x.shape[dim] + after), function(at)
    local i = at[dim] - before
    return i >= 0 and i < x.shape[dim] and get(x, with(at, dim, i)) or value or 0
  end)
end

function naive.tril(x, offset)
  return build(x.shape, function(at) return at[#at] <= at[#at - 1] + (offset or 0) and get(x, at) or 0 end)
end

function naive.triu(x, offset)
  return naive.transpose(naive.tril(naive.transpose(x), -(offset or 0)))
end

function naive.diagonal(x)
  local rank = #x.shape
  local shape = with(with(x.shape, rank, nil), rank - 1, math.min(x.shape[rank - 1], x.shape[rank]))
  return build(shape, function(at) return get(x, with(at, rank, at[rank - 1])) end)
end

function naive.matmul(a, b)
  if #a.shape == 1 then a = naive.reshape(a, 1, #a.data) end
  if #b.shape == 1 then b = naive.reshape(b, #b.data, 1) end
  local shape = joint_shape({ shape = with(a.shape, #a.shape, 1) }, { shape = with(b.shape, #b.shape - 1, 1) })
  return build(shape, function(at)
    local sum = 0
    for k = 0, a.shape[#a.shape] - 1 do sum = sum + get(a, with(at, #at, k)) * get(b, with(at, #at - 1, k)) end
    return sum
  end)
end

function naive.linear(x, weight, bias)
  return naive.add(naive.matmul(x, naive.transpose(weight)), bias or 0)
end

-- Jacobi's iteration, which is exact for a triangular matrix after as many rounds as it has rows.
function naive.solve_triangular(a, b, options)
  if options.left == false then
    local flipped = naive.solve_triangular(naive.transpose(a), naive.transpose(b), { upper = not options.upper })
    return naive.transpose(flipped)
  end
  local rest, x = options.upper and naive.triu(a, 1) or naive.tril(a, -1), b
  local pivots = build(with(a.shape, #a.shape, 1), function(at) return get(a, with(at, #at, at[#at - 1])) end)
  for _ = 1, a.shape[#a.shape] do x = naive.div(naive.sub(b, naive.matmul(rest, x)), pivots) end
  return x
end

function naive.recurrent(gates, weight, options)
  local n, steps, batch, units = naive, gates.shape[1], gates.shape[2], weight.shape[2]
  local h, c, states = options.hidden or n.full(0, batch, units), options.memory or 0, {}
  for i = 1, steps do
    local step = options.reverse and steps + 1 - i or i
    local given = n.reshape(n.slice(gates, 1, step - 1, 1), batch, gates.shape[3])
    local own = n.linear(h, weight, options.bias)
    local function gate(number, of) return n.slice(of or n.add(given, own), 2, (number - 1) * units, units) end
    if options.cell == "lstm" then
      c = n.add(n.mul(n.sigmoid(gate(2)), c), n.mul(n.sigmoid(gate(1)), n.tanh(gate(3))))
      h = n.mul(n.sigmoid(gate(4)), n.tanh(c))
    elseif options.cell == "gru" then
      local z, new = n.sigmoid(gate(2)), n.tanh(n.add(gate(3, given), n.mul(n.sigmoid(gate(1)), gate(3, own))))
      h = n.add(n.mul(n.sub(1, z), new), n.mul(z, h))
    else
      h = n[options.cell](gate(1))
    end
    states[step] = n.reshape(h, 1, batch, units)
  end
  return n.concat(states, 1), options.cell == "lstm" and c or nil
end

local function option(value, i, default)
  return type(value) == "table" and value[i] or value or default
end

-- `combine(at, taps)` gets the input coordinates of each tap, or false in the padding, in the window's order.
-- Taps beyond the padding are left out.
local function slide(x, channels, window, options, combine)
  local shape = { x.shape[1], channels }
  for i, size in ipairs(window) do
    local reach = option(options.dilation, i, 1) * (size - 1) + 1
    local length, padding, stride = x.shape[i + 2], option(options.padding, i, 0), option(options.stride, i, 1)
    local count = (options.ceil_mode and math.ceil or math.floor)((length + 2 * padding - reach) / stride) + 1
    shape[i + 2] = options.ceil_mode and math.min(count, math.ceil((length + padding) / stride)) or count
  end
  return build(shape, function(at)
    return combine(at, build(window, function(tap)
      local from, inside = { at[1], at[2] }, true
      for i = 1, #window do
        from[i + 2] = at[i + 2] * option(options.stride, i, 1) + tap[i] * option(options.dilation, i, 1)
          - option(options.padding, i, 0)
        if from[i + 2] >= x.shape[i + 2] + option(options.padding, i, 0) then return nil end
        inside = inside and from[i + 2] >= 0 and from[i + 2] < x.shape[i + 2]
      end
      return inside and from
    end).data)
  end)
end

function naive.conv(x, weight, bias, options)
  options = options or {}
  local filters, depth = weight.shape[1], weight.shape[2]
  return slide(x, filters, { table.unpack(weight.shape, 3) }, options, function(at, taps)
    local sum, group = bias and bias.data[at[2] + 1] or 0, at[2] // (filters // (options.groups or 1))
    for channel = 0, depth - 1 do
      for tap, from in ipairs(taps) do
        if from then
          from[2] = group * depth + channel
          sum = sum + get(x, from) * weight.data[(at[2] * depth + channel) * #taps + tap]
        end
      end
    end
    return sum
  end)
end

-- Each input element is spread over the outputs.
function naive.conv_transpose(x, weight, bias, options)
  local groups, window = options.groups or 1, { table.unpack(weight.shape, 3) }
  local shape = { x.shape[1], weight.shape[2] * groups }
  for i, size in ipairs(window) do
    shape[i + 2] = (x.shape[i + 2] - 1) * option(options.stride, i, 1) - 2 * option(options.padding, i, 0)
      + option(options.dilation, i, 1) * (size - 1) + option(options.output_padding, i, 0) + 1
  end
  local y = build(shape, function(at) return bias and bias.data[at[2] + 1] or 0 end)
  build(x.shape, function(at)
    build({ table.unpack(weight.shape, 2) }, function(tap)
      local position = at[1] * shape[2] + at[2] // (x.shape[2] // groups) * weight.shape[2] + tap[1]
      for i = 1, #window do
        local to = at[i + 2] * option(options.stride, i, 1) + tap[i + 1] * option(options.dilation, i, 1)
          - option(options.padding, i, 0)
        if to < 0 or to >= shape[i + 2] then return end
        position = position * shape[i + 2] + to
      end
      y.data[position + 1] = y.data[position + 1] + get(x, at) * get(weight, { at[2], table.unpack(tap) })
    end)
  end)
  return y
end

for name, fold in pairs { max_pool = folds.max, avg_pool = folds.mean } do
  naive[name] = function(x, options)
    local window, pads = {}, name == "avg_pool" and options.count_padding ~= false
    for i = 1, #x.shape - 2 do window[i] = option(options.size, i) end
    local geometry = setmetatable({ stride = options.stride or options.size }, { __index = options })
    return slide(x, x.shape[2], window, geometry, function(_, taps)
      local list = {}
      for _, from in ipairs(taps) do list[#list + 1] = from and get(x, from) or pads and 0 or nil end
      return fold(list)
    end)
  end
end

function naive.adaptive_avg_pool(x, options)
  local shape = { x.shape[1], x.shape[2] }
  for dim = 3, #x.shape do shape[dim] = option(options.size, dim - 2) end
  return build(shape, function(at)
    local box = naive.slice(naive.slice(x, 1, at[1], 1), 2, at[2], 1)
    for dim = 3, #shape do
      local start = at[dim] * x.shape[dim] // shape[dim]
      box = naive.slice(box, dim, start, math.ceil((at[dim] + 1) * x.shape[dim] / shape[dim]) - start)
    end
    return folds.mean(box.data)
  end)
end

function naive.log_softmax(x, dim)
  return naive.sub(x, naive.logsumexp(x, dim))
end

function naive.softmax(x, dim)
  return naive.exp(naive.log_softmax(x, dim))
end

local function normalise(x, length, epsilon, centres)
  local rows = naive.reshape(x, #x.data // length, length)
  local spread = centres and naive.var(rows, 2, 0) or naive.mean(naive.pow(rows, 2), 2)
  local y = naive.div(naive.sub(rows, centres and naive.mean(rows, 2) or 0), naive.sqrt(naive.add(spread, epsilon)))
  return { shape = x.shape, data = y.data }
end

for name, epsilon in pairs { layer_norm = 1e-5, rms_norm = 1e-6 } do
  naive[name] = function(x, options)
    options = options or {}
    local length = product { table.unpack(x.shape, #x.shape - (options.dims or 1) + 1) }
    local y = normalise(x, math.tointeger(length), options.epsilon or epsilon, name == "layer_norm")
    return naive.add(naive.mul(y, options.weight or 1), options.bias or 0)
  end
end

function naive.group_norm(x, options)
  local y = normalise(x, #x.data // x.shape[1] // options.groups, options.epsilon or 1e-5, true)
  return build(x.shape, function(at)
    return get(y, at) * get(options.weight or 1, { at[2] }) + get(options.bias or 0, { at[2] })
  end)
end

function naive.batch_statistics(x)
  local function of_channels(fold)
    return build({ x.shape[2] }, function(at) return fold(naive.slice(x, 2, at[1], 1).data, 0) end)
  end
  return of_channels(folds.mean), of_channels(folds.var)
end

-- On [batch, heads, positions, width].
function naive.attention(q, k, v, options)
  options = options or {}
  local heads = naive.floor_div(naive.arange(q.shape[2]), q.shape[2] // k.shape[2])
  local scores = naive.matmul(q, naive.transpose(naive.index_select(k, 2, heads)))
  scores = naive.add(naive.mul(scores, options.scale or 1 / math.sqrt(q.shape[4])), options.mask or 0)
  local weights = naive.exp(scores)
  weights = options.causal and naive.tril(weights) or weights
  local totals = naive.sum(weights, 4)
  return naive.matmul(naive.where(totals, naive.div(weights, totals), 0), naive.index_select(v, 2, heads))
end

function naive.batch_norm(x, options)
  return build(x.shape, function(at)
    local c = at[2] + 1
    local normal = (get(x, at) - options.mean.data[c]) / math.sqrt(options.variance.data[c] + (options.epsilon or 1e-5))
    return normal * (options.weight and options.weight.data[c] or 1) + (options.bias and options.bias.data[c] or 0)
  end)
end

return naive

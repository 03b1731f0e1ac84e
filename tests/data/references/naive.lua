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
  relu = function(a) return math.max(a, 0) end, gelu = function(a) return a * (1 + erf(a / math.sqrt(2))) / 2 end,
} do
  naive[name] = function(a, b)
    return build(joint_shape(a, b), function(at) return formula(get(a, at), b and get(b, at)) end)
  end
end

local function total(list)
  local sum = 0
  for _, value in ipairs(list) do sum = sum + value end
  return sum
end

local folds = {
  sum = total,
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
  naive[name] = function(x, dim)
    if not dim then return { shape = { 1 }, data = { fold(x.data) } } end
    return build(with(x.shape, dim, 1), function(at)
      local list = {}
      for i = 1, x.shape[dim] do list[i] = get(x, with(at, dim, i - 1)) end
      return fold(list)
    end)
  end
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

function naive.slice(x, dim, start, count)
  return build(with(x.shape, dim, count), function(at) return get(x, with(at, dim, at[dim] + start)) end)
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

local function option(value, i, default)
  return type(value) == "table" and value[i] or value or default
end

-- `combine(at, taps)` gets the input coordinates of each tap, or false in the padding, in the window's order.
local function slide(x, channels, window, options, combine)
  local shape = { x.shape[1], channels }
  for i, size in ipairs(window) do
    local reach = option(options.dilation, i, 1) * (size - 1) + 1
    shape[i + 2] = (x.shape[i + 2] + 2 * option(options.padding, i, 0) - reach) // option(options.stride, i, 1) + 1
  end
  return build(shape, function(at)
    return combine(at, build(window, function(tap)
      local from = { at[1], at[2] }
      for i = 1, #window do
        from[i + 2] = at[i + 2] * option(options.stride, i, 1) + tap[i] * option(options.dilation, i, 1)
          - option(options.padding, i, 0)
        if from[i + 2] < 0 or from[i + 2] >= x.shape[i + 2] then return false end
      end
      return from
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

for name, pool in pairs { max_pool = { folds.max, -math.huge }, avg_pool = { folds.mean, 0 } } do
  naive[name] = function(x, options)
    local window = { option(options.size, 1), #x.shape == 4 and option(options.size, 2) or nil }
    return slide(x, x.shape[2], window, { stride = options.stride or options.size, padding = options.padding },
      function(_, taps)
        for tap, from in ipairs(taps) do taps[tap] = from and get(x, from) or pool[2] end
        return pool[1](taps)
      end)
  end
end

function naive.batch_norm(x, options)
  return build(x.shape, function(at)
    local c = at[2] + 1
    local normal = (get(x, at) - options.mean.data[c]) / math.sqrt(options.variance.data[c] + (options.epsilon or 1e-5))
    return normal * (options.weight and options.weight.data[c] or 1) + (options.bias and options.bias.data[c] or 0)
  end)
end

return naive
